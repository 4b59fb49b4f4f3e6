"""Train the models of the LiteralE paper's Tables 3 to 6, and print those tables in Markdown."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import gnnlit
from gnnlit.cli import flags
from gnnlit.process import keep_freed_memory

DECODERS = {"DistMult": "distmult", "ComplEx": "complex", "ConvE": "conve"}
SHARED_SETTINGS = {
    "encoder": "lookup",
    "modalities": ("numbers",),
    "evidence": False,
    "sparse": False,
}


def _list_decoder_variants(suffix: str, fusion: str) -> dict[str, dict[str, Any]]:
    """Return the settings of each decoder with `fusion`, keyed by its row name plus `suffix`."""
    return {name + suffix: {"decoder": DECODERS[name], "fusion": fusion} for name in DECODERS}


MODELS = {
    **_list_decoder_variants("", "none"),
    "KBLN": {"baseline": "kbln"},
    "MTKGNN": {"baseline": "mtkgnn"},
    **_list_decoder_variants("-LiteralE", "gate"),
    **_list_decoder_variants("-glin", "linear"),
    "DistMult-LiteralE-text": {"modalities": ("numbers", "text")},
}
TABLES = {
    "Table 3: numeric literals": list(MODELS)[:8],
    "Table 4: a linear fusion": list(MODELS)[8:11],
    "Table 5: text": ["DistMult", "DistMult-LiteralE", "DistMult-LiteralE-text"],
}
SPACES = {
    "DistMult": ("DistMult", "model"),
    "KBLN": ("KBLN", "model"),
    "MTKGNN": ("MTKGNN", "model"),
    "Numbers only": ("DistMult-LiteralE", "literals"),
    "LiteralE": ("DistMult-LiteralE", "model"),
}
# By identifier, as the display names of FB15k-237 are not all the paper's.
PAPER_ENTITIES = {
    "North America": "/m/059g4",
    "Philippines": "/m/05v8c",
    "Roman Republic": "/m/06frc",
}
METRIC_FORMATS = {"mr": ".0f", "mrr": ".3f", "hits@1": ".3f", "hits@3": ".3f", "hits@10": ".3f"}


@flags.add_flag_groups(reading=flags.READING_FLAGS, settings=flags.build_setting_flags())
def main(
    data: flags.DataArgument = "fb15k237",
    *,
    out: Annotated[Path | None, typer.Option(help="By default, under runs/reproduce.")] = None,
    model: Annotated[
        list[str] | None, typer.Option(help=f"Train only this row: {', '.join(MODELS)}.")
    ] = None,
    entity: Annotated[
        list[str] | None, typer.Option(help="For Table 6; by default the paper's three.")
    ] = None,
    reading: dict[str, Any],
    settings: dict[str, Any],
) -> None:
    """Train the rows, reusing finished runs and resuming stopped ones. Settings apply to all."""
    requested = gnnlit.Settings.from_values(**settings)
    out = out or Path(
        "runs/reproduce", f"{Path(data).name}-{requested.recipe}-{requested.protocol}"
    )
    selected_rows = {name.lower() for name in model or MODELS}
    if unknown := selected_rows - set(map(str.lower, MODELS)):
        raise gnnlit.GnnlitError(f"There is no row {min(unknown)}. Choose from {list(MODELS)}.")
    graph = gnnlit.load_graph(data, seed=requested.seed, **reading)
    runs = {}
    for name, row_settings in MODELS.items():
        run_directory = out / name.lower()
        options = SHARED_SETTINGS | row_settings | settings
        is_requested = name.lower() in selected_rows or (run_directory / "metrics.json").exists()
        if is_requested and _has_literals(graph, row_settings):
            runs[name] = gnnlit.train(graph, out=run_directory, resume=True, **options)
    print(
        f"{data}: recipe {requested.recipe}, {requested.protocol} protocol, seed {requested.seed}"
    )
    for title, names in TABLES.items():
        header = ["Model", *(name.upper() for name in METRIC_FORMATS), "Epochs", "Training"]
        _print_table(title, header, [[name, *_format_metrics(runs.get(name))] for name in names])
    entities = {name: name for name in entity or ()} or {
        name: identifier
        for name, identifier in PAPER_ENTITIES.items()
        if identifier in graph.entities
    }
    if not entities:
        print("\nFor Table 6, name some entities with --entity: this graph lacks the paper's.")
        return
    rows = [
        [name, label, _format_neighbours(runs.get(row), identifier, space)]
        for name, identifier in entities.items()
        for label, (row, space) in SPACES.items()
    ]
    _print_table("Table 6: nearest neighbours", ["Entity", "Space", "Nearest"], rows)


def _has_literals(graph: gnnlit.KnowledgeGraph, options: dict[str, Any]) -> bool:
    """Return whether `graph` has the literals that a row uses; otherwise it repeats another row."""
    if "text" in options.get("modalities", ()):
        return any(graph.literals.texts)
    return options.get("fusion") == "none" or bool(graph.literals.attributes)


def _format_metrics(run: gnnlit.Run | None) -> list[str]:
    """Return the table cells of a run: its test metrics, epoch count and training time."""
    if run is None:
        return ["not run", *[""] * (len(METRIC_FORMATS) + 1)]
    metrics = run.metrics
    cells = [
        format(metrics["test"][name], format_spec) for name, format_spec in METRIC_FORMATS.items()
    ]
    return [*cells, str(len(metrics["history"])), f"{metrics['train_seconds']:.0f} s"]


def _format_neighbours(run: gnnlit.Run | None, entity: str, space: str) -> str:
    """Return the names of the three nearest neighbours of `entity` in `space`."""
    try:
        return "; ".join(run.neighbors(entity, top=3, space=space)["name"]) if run else "not run"
    except gnnlit.GnnlitError as error:
        return str(error)


def _print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    """Print a Markdown table under a heading."""
    print(f"\n## {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(cell.replace("|", r"\|") for cell in row), "|")


if __name__ == "__main__":
    keep_freed_memory()
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    try:
        app()
    except gnnlit.GnnlitError as error:
        sys.exit(f"Error: {error}")
