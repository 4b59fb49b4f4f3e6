"""The subcommand `gnnlit predict`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gnnlit.cli import flags
from gnnlit.cli.loading import get_encoding, load_run_with_options
from gnnlit.cli.printing import print_answer_frame, report_failed_rows
from gnnlit.errors import GnnlitError
from gnnlit.utils.formatting import format_examples
from gnnlit.utils.progress import report_status

NameOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="An identifier or a display name.")
]


@flags.add_flag_groups(load_options=flags.LOADING_FLAGS)
def predict_answers(
    run_path: flags.RunArgument,
    *,
    head: NameOption = None,
    relation: NameOption = None,
    tail: NameOption = None,
    queries_path: Annotated[
        Path | None,
        typer.Option(
            "--queries", metavar="FILE", help="Many queries: triples with one slot empty or '?'."
        ),
    ] = None,
    top: flags.TopOption = 10,
    include_known: Annotated[
        bool, typer.Option("--include-known", help="Show the facts of the three splits too.")
    ] = False,
    candidate_names: Annotated[
        list[str] | None,
        typer.Option("--candidate", metavar="NAME", help="A possible answer. Repeatable."),
    ] = None,
    candidates_path: Annotated[
        Path | None,
        typer.Option("--candidates", metavar="FILE", help="The possible answers, one a row."),
    ] = None,
    as_json: flags.JsonOption = False,
    as_csv: flags.CsvOption = False,
    load_options: dict[str, Any],
) -> None:
    """Given two of head, relation and tail, list the best answers for the third."""
    if queries_path and (head, relation, tail) != (None, None, None):
        raise GnnlitError("Give either --queries or two of --head, --relation and --tail.")
    if candidate_names and candidates_path:
        raise GnnlitError("Give either --candidate or --candidates.")
    run = load_run_with_options(run_path, load_options)
    predict_options: dict[str, Any] = {
        "top": top,
        "include_known": include_known,
        "candidates": candidate_names or candidates_path,
        "encoding": get_encoding(load_options),
    }
    if queries_path:
        answers = run.predict_many(queries_path, **predict_options)
        report_failed_rows(answers, queries_path)
    else:
        answers = run.predict(head=head, relation=relation, tail=tail, **predict_options)
        if not include_known and (filtered := run.known(head=head, relation=relation, tail=tail)):
            report_status(
                f"Known already, and left out without --include-known: {format_examples(filtered)}."
            )
    print_answer_frame(answers, as_json, as_csv)
