"""Operations on Arrow string arrays and dictionary-encoded columns.

A dictionary-encoded column has a dictionary of strings, its entries, and for each row a code,
which is an index into the dictionary. An entry may be unused, such as a removed header.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.utils.names import normalise_name

# Text of common letters and punctuation with no space at either end is already normalised.
_MAY_NEED_NORMALISATION_PATTERN = (
    r"[^ -~\x{A1}-\x{2FF}\x{400}-\x{481}\x{2010}-\x{2027}\x{4E00}-\x{9FFF}]|^ | $"
)
_MIN_PRINTABLE_ASCII = ord(" ")
_MAX_PRINTABLE_ASCII = ord("~")


def to_numpy(array: pa.Array) -> np.ndarray:
    """Convert an Arrow array to NumPy, with a copy if its type requires one."""
    return array.to_numpy(zero_copy_only=False)


def get_codes(column: pa.DictionaryArray) -> np.ndarray:
    """Return the categorical codes of `column`: each row's index into its dictionary."""
    return column.indices.to_numpy()


def get_distinct_values(column: pa.DictionaryArray) -> pa.Array:
    """Return the dictionary entries that at least one row of `column` uses."""
    return column.dictionary.filter(mask_used_entries(column))


def mask_used_entries(column: pa.DictionaryArray) -> np.ndarray:
    """Return a mask over the dictionary of `column` that is true for entries that a row uses."""
    is_used = np.zeros(len(column.dictionary), dtype=bool)
    is_used[get_codes(column)] = True
    return is_used


def expand_entry_mask(column: pa.DictionaryArray, entry_mask: pa.BooleanArray) -> np.ndarray:
    """Convert a mask over the dictionary entries of `column` into a mask over its rows."""
    if not entry_mask.true_count:
        return np.zeros(len(column), dtype=bool)
    return to_numpy(entry_mask)[get_codes(column)]


def find_indices(texts: pa.Array, vocabulary: pa.Array) -> np.ndarray:
    """Return the index in `vocabulary` of each of `texts`, or -1 where it is absent or null."""
    return np.array(pc.index_in(texts, vocabulary, skip_nulls=True).fill_null(-1))


def count_members(texts: pa.Array, value_set: pa.Array) -> int:
    """Count the elements of `texts` that occur in `value_set`."""
    return pc.is_in(texts, value_set).true_count


def build_column(codes: np.ndarray, dictionary: pa.Array) -> pa.DictionaryArray:
    """Build a column whose row i is `dictionary[codes[i]]`, without checking bounds."""
    return pa.DictionaryArray.from_arrays(np.asarray(codes, np.int32), dictionary, safe=False)


def build_constant_column(text: str, row_count: int) -> pa.DictionaryArray:
    """Build a column with `text` in each of `row_count` rows."""
    return build_column(np.zeros(row_count, np.int32), pa.array([text]))


def encode_text_column(cells: pa.Array | pa.ChunkedArray | Sequence[str]) -> pa.DictionaryArray:
    """Dictionary-encode `cells` as text, with `normalise_name` applied and "" for null."""
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        cells = pa.array(cells, pa.string())
    column = pc.dictionary_encode(pc.fill_null(cells.cast(pa.string()), ""))
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    texts = column.dictionary
    normalised_texts = normalise_texts(texts)
    return column if normalised_texts is texts else replace_dictionary(column, normalised_texts)


def join_columns(columns: Sequence[pa.DictionaryArray], separator: str) -> pa.DictionaryArray:
    """Concatenate the cells of each row with `separator`: "person" and "7" give "person/7"."""
    texts = [column.dictionary_decode() for column in columns]
    return pc.binary_join_element_wise(*texts, separator).dictionary_encode()


def replace_dictionary(column: pa.DictionaryArray, dictionary: pa.Array) -> pa.DictionaryArray:
    """Replace entry i of `column` by `dictionary[i]`, and merge the entries that become equal."""
    merged = dictionary.dictionary_encode()
    return build_column(get_codes(merged)[get_codes(column)], merged.dictionary)


def normalise_texts(texts: pa.Array) -> pa.Array:
    """Apply `normalise_name` to each string. Return `texts` itself if none can change."""
    content = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    is_printable_ascii = (
        content.min(initial=_MAX_PRINTABLE_ASCII) >= _MIN_PRINTABLE_ASCII
        and content.max(initial=_MIN_PRINTABLE_ASCII) <= _MAX_PRINTABLE_ASCII
    )
    if is_printable_ascii:
        may_change = pc.or_(pc.starts_with(texts, " "), pc.ends_with(texts, " "))
    else:
        may_change = pc.match_substring_regex(texts, _MAY_NEED_NORMALISATION_PATTERN)
    if not may_change.true_count:
        return texts
    replacements = [normalise_name(text) for text in texts.filter(may_change).to_pylist()]
    return pc.replace_with_mask(texts, may_change, pa.array(replacements))


def strip_float_suffix(texts: pa.Array) -> pa.Array:
    """Rewrite "7.0" as "7". pandas writes integer ids as floats if their column has a null."""
    return pc.replace_substring_regex(texts, r"^(-?\d+)\.0$", r"\1")


def strip_column_float_suffix(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """Rewrite cells such as "7.0" as "7", and merge the dictionary entries that become equal."""
    return replace_dictionary(column, strip_float_suffix(column.dictionary))


def trim_bytes(texts: pa.Array, leading_count: int, trailing_count: int) -> pa.Array:
    """Remove a number of bytes from each end of each string. They must be whole characters."""
    stop = -trailing_count if trailing_count else np.iinfo(np.int32).max
    return pc.binary_slice(texts.cast(pa.binary()), leading_count, stop).view(pa.string())
