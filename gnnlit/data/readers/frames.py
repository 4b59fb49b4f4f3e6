"""The readers of typed tables: data frames, arrays and lists in memory, and Parquet files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gnnlit.data import files
from gnnlit.data.file_limits import FILE_SIZE_LIMIT
from gnnlit.data.parsing.typed_cells import convert_records
from gnnlit.data.readers.format import Format, is_file_with_suffix
from gnnlit.data.table import Table
from gnnlit.utils.limits import check_limit


class PandasFrame(Format, name="data frame"):
    """A pandas data frame or series."""

    label = "the data frame"

    @classmethod
    def can_read(cls, source: object) -> bool:
        return isinstance(source, pd.DataFrame | pd.Series)

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.source)


class ArrowStream(Format, name="arrow"):
    """A table of Arrow, Polars, DuckDB or any library that implements the Arrow C stream."""

    label = "the table"

    @classmethod
    def can_read(cls, source: object) -> bool:
        return hasattr(source, "__arrow_c_stream__") and not PandasFrame.can_read(source)

    def frame(self) -> pd.DataFrame:
        return pa.table(self.source).to_pandas(types_mapper=pd.ArrowDtype)


class ColumnMapping(PandasFrame, name="columns"):
    """A mapping from column names to lists of scalars, such as {"head": [...], "tail": [...]}."""

    label = "the dictionary"

    @classmethod
    def can_read(cls, source: object) -> bool:
        if not isinstance(source, Mapping) or not source:
            return False
        return all(map(_is_scalar_sequence, source.values()))


def _is_scalar_sequence(value: object) -> bool:
    """Return whether `value` is a list, tuple or array whose first item is a string or number."""
    if not isinstance(value, list | tuple | np.ndarray):
        return False
    return isinstance(next(iter(value), None), str | int | float | np.number)


class NumpyArray(Format, name="array"):
    """A NumPy array with a row for each table row."""

    label = "the array"

    @classmethod
    def can_read(cls, source: object) -> bool:
        return isinstance(source, np.ndarray)

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.source)


class RowCollection(Format, name="rows"):
    """A list, tuple or set of rows, each a tuple, a list or a dictionary."""

    label = "the list"

    @classmethod
    def can_read(cls, source: object) -> bool:
        return isinstance(source, list | tuple | set | frozenset)

    def parse_table(self) -> Table:
        return convert_records(list(self.source), self.label)


class Parquet(Format, name="parquet"):
    """One Parquet file, or a directory of partitions as Spark and Dask write them."""

    suffixes = (".parquet", ".pq")

    @classmethod
    def can_read(cls, source: object) -> bool:
        if not (isinstance(source, Path) and source.is_dir()):
            return is_file_with_suffix(source, *cls.suffixes)
        if source.suffix.lower() in cls.suffixes:
            return True
        names = [path.name for path in source.glob("*.parquet")]
        return bool(names) and all(name.startswith("part") for name in names)

    def frame(self) -> pd.DataFrame:
        """Check the row count and the size in the Parquet metadata, and then read the rows."""
        import pyarrow.parquet as pq  # slow to import

        path = self.source
        source = pa.BufferReader(files.read_bytes(path)) if files.is_compressed(path) else path
        partitions = [fragment.metadata for fragment in pq.ParquetDataset(source).fragments]
        row_count = sum(partition.num_rows for partition in partitions)
        check_limit(self.label, "rows in one table", row_count)
        byte_count = sum(
            partition.row_group(index).total_byte_size
            for partition in partitions
            for index in range(partition.num_row_groups)
        )
        check_limit(self.label, FILE_SIZE_LIMIT, byte_count, "decompresses to")
        # Read as dictionaries, a long text that many rows share is stored once.
        schema = partitions[0].schema if partitions else ()
        text_columns = [column.path for column in schema if column.physical_type == "BYTE_ARRAY"]
        return pd.read_parquet(source, dtype_backend="pyarrow", read_dictionary=text_columns)
