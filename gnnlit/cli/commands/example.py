"""The subcommand `gnnlit example`."""

from pathlib import Path
from typing import Annotated

import typer

from gnnlit.cli import flags
from gnnlit.cli.printing import print_text
from gnnlit.errors import GnnlitError
from gnnlit.utils.files import write_output_files

DEFAULT_OUTPUT_PATH = Path("europe.xlsx")


def write_example_workbook(
    *,
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="Where to write it.")
    ] = DEFAULT_OUTPUT_PATH,
    overwrite: flags.OverwriteOption = False,
) -> None:
    """Write the tutorial's workbook of cities, with some blank cells and some wrong ones."""
    import pandas as pd

    from gnnlit.data.example_workbook import build_example_sheets

    if output_path.suffix != ".xlsx":
        raise GnnlitError(
            f"The example is a workbook, so --out must end in .xlsx, unlike {output_path}."
        )
    sheets = build_example_sheets()
    with (
        write_output_files([output_path], overwrite) as [temporary_path],
        pd.ExcelWriter(temporary_path, "openpyxl") as workbook,
    ):
        for name, sheet in sheets.items():
            sheet.to_excel(workbook, sheet_name=name, index=False)
    for name, sheet in sheets.items():
        print_text(f"{output_path}, sheet {name}: {len(sheet)} rows of {', '.join(sheet.columns)}")
