"""The subcommand `gnnlit explain`."""

from typing import Annotated, Any

import typer

from gnnlit.cli import flags
from gnnlit.cli.loading import load_run_with_options
from gnnlit.cli.printing import print_frame, print_text

NameOption = Annotated[str, typer.Option(metavar="NAME", help="An identifier or a display name.")]


@flags.add_flag_groups(load_options=flags.LOADING_FLAGS)
def explain_triple(
    run_path: flags.RunArgument,
    *,
    head: NameOption,
    relation: NameOption,
    tail: NameOption,
    as_json: flags.JsonOption = False,
    load_options: dict[str, Any],
) -> None:
    """Say why a fact is likely or not."""
    run = load_run_with_options(run_path, load_options)
    reasons = run.explain(head=head, relation=relation, tail=tail)
    if as_json:
        print_frame(reasons, as_json=True)
        return
    probability = reasons.attrs["probability"]
    prefix = "It is stored. Judged as if it were not, its" if reasons.attrs["known"] else "Its"
    print_text(f"({head}, {relation}, {tail}). {prefix} probability is {probability:.2f}.\n")
    signed_weights = reasons["weight"].map("{:+.2f}".format)
    print_frame(reasons.assign(weight=signed_weights)[["weight", "signal", "text"]])
