"""The subcommand `gnnlit ablate`."""

import re
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gnnlit
from gnnlit.cli import flags
from gnnlit.cli.interruption import handle_experiment_interrupt
from gnnlit.cli.printing import PARAGRAPH_WIDTH, print_json, print_table, print_text
from gnnlit.errors import GnnlitError
from gnnlit.utils.formatting import format_count
from gnnlit.utils.progress import report_status

if TYPE_CHECKING:
    from gnnlit import Ablation


@flags.add_flag_groups(options=flags.TRAINING_FLAGS)
def run_ablation(
    data: flags.DataArgument,
    *,
    output_directory: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="DIRECTORY",
            help="For runs and results; runs/DATA-ablation by default.",
        ),
    ] = None,
    seed_count: Annotated[
        int, typer.Option("--seeds", min=1, help="How many runs of each variant.")
    ] = 3,
    variants: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,...",
            help="Some of lookup, gate, linear, messages, edges, full, shuffled and presence.",
        ),
    ] = None,
    extra_specs: Annotated[
        list[str] | None,
        typer.Option(
            "--extra",
            metavar="NAME:SETTING=VALUE,...",
            help="One more variant: full with these settings changed. Repeatable.",
        ),
    ] = None,
    as_json: flags.JsonOption = False,
    options: dict[str, Any],
    settings: dict[str, Any],
) -> None:
    """Find out whether your literals help, and where. Repeat the command to resume it."""
    with handle_experiment_interrupt():
        ablation = gnnlit.ablate(
            data,
            out=output_directory,
            seeds=seed_count,
            variants=None if variants is None else variants.replace(",", " ").split(),
            extra=_parse_extra_variants(extra_specs or []),
            **options,
            **settings,
        )
    report_status("")
    if as_json:
        print_json(ablation.summary())
    else:
        _print_ablation(ablation)


def _parse_extra_variants(specs: list[str]) -> dict[str, dict[str, Any]]:
    """Parse the values of `--extra`, such as "deep:layers=2", into settings by variant name."""
    variants: dict[str, dict[str, Any]] = {}
    setting_flags = flags.build_setting_flags()
    for spec in specs:
        name, _, overrides = spec.partition(":")
        # A value may contain a comma too, as in modalities=numbers,text.
        pairs = [pair.partition("=") for pair in re.split(r",\s*(?=[\w-]+=)", overrides)]
        if not all(setting and separator for setting, separator, _ in pairs):
            raise GnnlitError(
                "--extra takes NAME:SETTING=VALUE,... as in deep:encoder=rgcn,layers=2, not "
                f"{spec!r}."
            )
        if name in variants:
            raise GnnlitError(f"Two variants are called {name!r}. Give each --extra a unique name.")
        values = {setting.replace("-", "_"): value for setting, _, value in pairs}
        variants[name] = {
            setting: setting_flags[setting].convert(value) if setting in setting_flags else value
            for setting, value in values.items()
        }
    return variants


def _print_ablation(ablation: "Ablation") -> None:
    """Print each variant's test MRR overall, by relation and by degree, and the conclusion."""
    from gnnlit.experiments.ablation.plot import MAX_RELATIONS
    from gnnlit.utils.charts import truncate_label

    has_std = len(ablation.seeds) > 1
    rows: dict[str, list[dict[str, Any]]] = {"all": [], "relation": [], "degree": []}
    groups = ablation.table.groupby(["by", "group", "triples"], sort=False)
    for (grouping, group_name, triple_count), results in groups:
        cells = {
            result.variant: f"{result.mrr:.3f}" + (f" ±{result.std:.3f}" if has_std else "")
            for result in results.itertuples()
        }
        label = f"degree {group_name}" if grouping == "degree" else truncate_label(group_name)
        rows[grouping].append({"": label, "test triples": int(triple_count), **cells})
    statistic = "mean ± standard deviation of " if has_std else ""
    print_text(f"Test MRR, {statistic}{format_count(len(ablation.seeds), 'seed')}:")
    print_table([*rows["all"], *rows["relation"][:MAX_RELATIONS], *rows["degree"]])
    if omitted_rows := rows["relation"][MAX_RELATIONS:]:
        print_text(f"With --json, {format_count(len(omitted_rows), 'rarer relation')} too.")
    print_text(f"\n{textwrap.fill(ablation.verdict, PARAGRAPH_WIDTH)}")
    print_text(f"\nThe plot is {ablation.plot}")
