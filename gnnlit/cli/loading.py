"""Loading a run according to the values of `flags.LOADING_FLAGS`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import gnnlit
from gnnlit.cli.flags import LOCALE_FLAGS, NEW_ENTITY_FLAGS
from gnnlit.cli.printing import report_notes

if TYPE_CHECKING:
    from gnnlit import Run


def load_run_with_options(path: Path, load_options: dict[str, Any]) -> "Run":
    """Load the run at `path` on `--device`, and add the unseen entities of the `--new-*` flags."""
    run = gnnlit.load_run(path, device=load_options.get("device", "auto"))
    new_entity_sources = {
        name.removeprefix("new_"): value
        for name, value in load_options.items()
        if name in NEW_ENTITY_FLAGS
    }
    if new_entity_sources:
        run = run.with_entities(**new_entity_sources, **select_locale_options(load_options))
    report_notes(run.notes)
    return run


def select_locale_options(load_options: dict[str, Any]) -> dict[str, Any]:
    """Return the text encoding, decimal mark and date order, as far as the user passed them."""
    return {name: value for name, value in load_options.items() if name in LOCALE_FLAGS}


def get_encoding(load_options: dict[str, Any]) -> str:
    """Return the text encoding of the input files: the value of `--encoding`, or UTF-8."""
    return load_options.get("encoding", "utf-8")
