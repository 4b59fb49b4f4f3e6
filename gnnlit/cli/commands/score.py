"""The subcommand `gnnlit score`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gnnlit.cli import flags
from gnnlit.cli.loading import get_encoding, load_run_with_options
from gnnlit.cli.printing import print_frame, report_failed_rows


@flags.add_flag_groups(load_options=flags.LOADING_FLAGS)
def score_triples(
    run_path: flags.RunArgument,
    triples_path: Annotated[
        Path, typer.Argument(metavar="FILE", help="Rows of head, relation and tail.")
    ],
    *,
    as_json: flags.JsonOption = False,
    as_csv: flags.CsvOption = False,
    load_options: dict[str, Any],
) -> None:
    """Score each triple of a file."""
    run = load_run_with_options(run_path, load_options)
    scores = run.score(triples_path, encoding=get_encoding(load_options))
    report_failed_rows(scores, triples_path)
    print_frame(scores, as_json, as_csv)
