"""The subcommand `gnnlit inspect`."""

from typing import Annotated, Any

import typer

import gnnlit
from gnnlit.cli import flags
from gnnlit.cli.printing import print_json, print_table, print_text
from gnnlit.utils.formatting import (
    format_count,
    format_duration,
    format_graph_summary,
    format_sample_triples,
)


@flags.add_flag_groups(options=flags.INPUT_FLAGS)
def inspect_data(
    data: flags.DataArgument,
    *,
    estimate: Annotated[
        bool, typer.Option("--estimate", help="Time a few steps, and say what training will take.")
    ] = False,
    as_json: flags.JsonOption = False,
    options: dict[str, Any],
    settings: dict[str, Any],
) -> None:
    """Say what is read from the data."""
    summary = gnnlit.inspect_data(data, estimate=estimate, **options, **settings)
    if as_json:
        print_json(summary)
        return
    print_text(format_graph_summary(summary))
    print_text(f"{format_count(summary['named'], 'entity')} with a display name.")
    print_text("\n" + format_sample_triples(summary))
    if summary["coverage"]:
        print_text()
        print_table(summary["coverage"])
    for lines in (summary["notes"], _format_leakage(summary["leakage"])):
        if lines:
            print_text("\n" + "\n".join(lines))
    if estimate:
        print_text("\n" + _format_cost_estimate(summary["estimate"]))


def _format_leakage(leakage_by_split: dict[str, Any]) -> list[str]:
    """Describe, for each held-out split, the triples whose inverse is in the training split."""
    lines = []
    for split, leakage in leakage_by_split.items():
        if not leakage["triples"]:
            continue
        leaked_triples = format_count(leakage["triples"], f"{split} triple")
        lines.append(
            f"Leakage: train has the reverse of {leaked_triples} ({leakage['share']:.1%}), which "
            "makes them easy."
        )
        lines += [
            f"  {pair['triples']:,} of {pair['relation']}, reversed as {pair['inverse']}"
            for pair in leakage["pairs"]
        ]
    return lines


def _format_cost_estimate(estimate: dict[str, Any]) -> str:
    """Describe the estimated time and memory of training, and the size of the model."""
    return (
        f"Training will take about {format_duration(estimate['seconds'])} and "
        f"{estimate['memory_bytes'] / 1e9:.1f} GB on {estimate['device']}: up to "
        f"{format_count(estimate['epochs'], 'epoch')} in batches of {estimate['batch_size']:,}, "
        f"for {estimate['parameters']:,} weights. Fitting the second stage comes on top of that "
        "time."
    )
