"""The subcommand `gnnlit audit`."""

from typing import Annotated, Any

import typer

from gnnlit.cli import flags
from gnnlit.cli.loading import load_run_with_options
from gnnlit.cli.printing import print_frame, print_literal_frame, validate_output_format
from gnnlit.utils.formatting import format_count
from gnnlit.utils.progress import report_status

# The columns of the printed table, and their titles. JSON and CSV have the identifiers too.
_COLUMN_TITLES = {
    "head_name": "head",
    "relation": "relation",
    "tail_name": "tail",
    "probability": "probability",
    "instead_name": "instead",
}


@flags.add_flag_groups(load_options=flags.LOADING_FLAGS)
def audit_run(
    run_path: flags.RunArgument,
    *,
    top: Annotated[int, typer.Option(min=1, help="How many to show.")] = 20,
    audit_literals: Annotated[
        bool, typer.Option("--values", help="Judge numbers, dates and categories instead.")
    ] = False,
    as_json: flags.JsonOption = False,
    as_csv: flags.CsvOption = False,
    load_options: dict[str, Any],
) -> None:
    """List the stored facts or values that are most likely to be wrong."""
    validate_output_format(as_json, as_csv)
    suspects = load_run_with_options(run_path, load_options).audit(top=top, values=audit_literals)
    if audit_literals:
        print_literal_frame(suspects, as_json, as_csv)
        return
    report_status(
        f"About {suspects.attrs['expected']:,.0f} of "
        f"{format_count(suspects.attrs['facts'], 'fact')} look wrong."
    )
    if not (as_json or as_csv):
        suspects = suspects[list(_COLUMN_TITLES)].rename(columns=_COLUMN_TITLES)
    print_frame(suspects, as_json, as_csv)
