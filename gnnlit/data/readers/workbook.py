"""The reader of Excel workbooks."""

import io
import warnings
import zipfile
from dataclasses import replace
from typing import Any

import numpy as np

from gnnlit.data import files
from gnnlit.data.file_limits import IN_MEMORY_SIZE_LIMIT, check_size
from gnnlit.data.parsing.typed_cells import build_typed_table, transpose_rows
from gnnlit.data.readers.components import ComponentFormat
from gnnlit.data.table import Table
from gnnlit.utils.limits import check_limit


class Workbook(ComponentFormat, name="xlsx"):
    """An Excel workbook, with one table on each sheet. A formula is read as its cached value."""

    suffixes = (".xlsx", ".xlsm")
    errors = (KeyError, SyntaxError, TypeError)

    def check_limits(self) -> None:
        check_size(self.source, IN_MEMORY_SIZE_LIMIT)

    def parse_tables(self) -> dict[str, Table]:
        """Check the workbook's decompressed size, and read each sheet as a table, by title."""
        import openpyxl  # slow to import

        content = io.BytesIO(files.read_bytes(self.source))
        byte_count = sum(member.file_size for member in zipfile.ZipFile(content).infolist())
        check_limit(self.label, IN_MEMORY_SIZE_LIMIT, byte_count, "decompresses to")
        with warnings.catch_warnings(action="ignore"):  # about styles and other unread features
            workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
            return {sheet.title: self._parse_sheet(sheet) for sheet in workbook.worksheets}

    def _parse_sheet(self, sheet: Any) -> Table:
        """Read the non-empty rows of an openpyxl worksheet, with their row numbers."""
        source = f"{self.label}, sheet {sheet.title}"
        sheet.reset_dimensions()  # some programs store wrong dimensions
        rows = []
        row_numbers = []
        column_count = 0
        for row_number, row in enumerate(sheet.iter_rows(values_only=True), 1):
            if row.count(None) < len(row):
                rows.append(row)
                row_numbers.append(row_number)
                column_count = max(column_count, len(row))
            cell_count = max(column_count * len(rows), row_number)
            check_limit(source, "cells in one sheet", cell_count, "has at least")
        table = build_typed_table(source, transpose_rows(rows), None)
        return replace(table, line_numbers=np.array(row_numbers), is_freeform=True)
