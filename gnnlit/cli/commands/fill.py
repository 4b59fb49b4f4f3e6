"""The subcommand `gnnlit fill`."""

from typing import Annotated, Any

import typer

from gnnlit.cli import flags
from gnnlit.cli.loading import load_run_with_options
from gnnlit.cli.printing import print_literal_frame, validate_output_format
from gnnlit.utils.progress import report_status


@flags.add_flag_groups(load_options=flags.LOADING_FLAGS)
def impute_literals(
    run_path: flags.RunArgument,
    *,
    attributes: Annotated[
        list[str] | None,
        typer.Option("--attribute", metavar="NAME", help="Only this attribute. Repeatable."),
    ] = None,
    entities: Annotated[
        list[str] | None,
        typer.Option("--entity", metavar="NAME", help="Only this entity. Repeatable."),
    ] = None,
    as_json: flags.JsonOption = False,
    as_csv: flags.CsvOption = False,
    load_options: dict[str, Any],
) -> None:
    """Impute missing numbers, dates and categories."""
    validate_output_format(as_json, as_csv)
    run = load_run_with_options(run_path, load_options)
    imputed = run.fill(attributes or None, entities=entities or None)
    print_literal_frame(imputed, as_json, as_csv)
    for record in imputed.attrs["errors"]:
        report_status(_format_error_summary(record))


def _format_error_summary(record: dict[str, Any]) -> str:
    """Compare one attribute's held-out imputation error with that of its baseline, in a sentence.

    Args:
        record: An item of `attrs["errors"]` of the table that `Run.fill` returns.
    """
    prefix = (
        f"{record['attribute']}: filled {record['filled']:,}. "
        f"On {record['known']:,} held-out values"
    )
    baseline_error = _format_imputation_error(record["simple_error"], record["unit"])
    baseline_clause = f"the {record['simple']} is {baseline_error}"
    if record["method"] != "model":
        return f"{prefix}, {baseline_clause}. The model is no better, so it is not used."
    model_error = _format_imputation_error(record["error"], record["unit"])
    return f"{prefix}, the guess is {model_error}; {baseline_clause}."


def _format_imputation_error(error: float, unit: str) -> str:
    """Format a misclassification rate as "12.0% wrong", or an absolute error as "off by 3 days"."""
    if unit == "share wrong":
        return f"{error:.1%} wrong"
    number_format = ",.0f" if 100 <= error < 1e15 else ".3g"
    return f"off by {error:{number_format}} {unit}".rstrip()
