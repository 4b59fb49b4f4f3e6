"""The subcommand `gnnlit export`."""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

import gnnlit
from gnnlit.cli import flags
from gnnlit.cli.loading import load_run_with_options
from gnnlit.cli.printing import print_text
from gnnlit.utils.formatting import format_count

_create_link_flag = functools.partial(flags.create_flag, section="Links")
LINK_FLAGS = {
    "relations": _create_link_flag(
        list[str], "NAME", "Only this relation. Repeatable.", name="--relation"
    ),
    "top": _create_link_flag(int, "N", "The most links to write; 1000 by default."),
    "min_probability": _create_link_flag(float, "P", "Leave out less likely links."),
    "base_iri": _create_link_flag(str, "IRI", "In N-Triples, for identifiers that are not IRIs."),
}


@flags.add_flag_groups(link_options=LINK_FLAGS, load_options=flags.LOADING_FLAGS)
def export_run(
    run_path: flags.RunArgument,
    *,
    file_format: Annotated[
        str,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="npz, parquet or word2vec for vectors; csv or nt (N-Triples) for new links.",
        ),
    ] = "npz",
    output_directory: Annotated[
        Path | None, typer.Option("--out", metavar="DIRECTORY", help="RUN/export by default.")
    ] = None,
    overwrite: flags.OverwriteOption = False,
    link_options: dict[str, Any],
    load_options: dict[str, Any],
) -> None:
    """Write the entity and relation vectors by name, or the likeliest new links."""
    run = load_run_with_options(run_path, load_options)
    files = gnnlit.export(
        run, output_directory, format=file_format, overwrite=overwrite, **link_options
    )
    for path, row_count in files.items():
        print_text(f"Wrote {format_count(row_count, 'row')} to {path}")
    if files.expected is not None:
        print_text(f"About {files.expected:,.0f} of them should be true.")
    if files.is_truncated:
        probability = files.lowest_probability
        cutoff = "" if probability is None else f" at probability {probability:.2g}"
        print_text(f"--top cut the list{cutoff}. Raise it for more links.")
