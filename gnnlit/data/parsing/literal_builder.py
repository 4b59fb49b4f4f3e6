"""Conversion of the attributes' unparsed values into `Literals`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import to_numpy
from gnnlit.data.options import ReadContext
from gnnlit.data.parsing.attribute_types import parse_values
from gnnlit.data.parsing.attribute_values import AttributeValues, ValuesByAttribute
from gnnlit.data.parsing.value_formats import infer_value_format
from gnnlit.features.literals import CategoricalAttribute, Literals
from gnnlit.kernels.keys import pack_pairs, sort_unique_keys, unpack_pairs
from gnnlit.utils.formatting import MAX_EXAMPLE_COUNT, format_count, format_examples
from gnnlit.utils.limits import check_limit
from gnnlit.utils.names import get_local_name

DESCRIPTION_ATTRIBUTE = "description"


class _EntityMedians(NamedTuple):
    """One number per entity, with the counts of duplicate rows and of entities in conflict."""

    entity_ids: np.ndarray
    numbers: np.ndarray
    duplicate_count: int = 0
    conflict_count: int = 0


def build_literals(
    attributes: ValuesByAttribute,
    attribute_types: Mapping[str, str],
    entity_count: int,
    context: ReadContext,
) -> Literals:
    """Parse `attributes` into a numeric matrix, categories and texts, by `attribute_types`.

    Every attribute in `attribute_types` is in the result, even if it has no values.
    """
    attribute_types = dict(sorted(attribute_types.items()))
    numeric_types = {
        attribute: attribute_type
        for attribute, attribute_type in attribute_types.items()
        if attribute_type in ("number", "date")
    }
    cell_count = entity_count * len(numeric_types)
    check_limit("The graph", "cells in the table of entities by numeric attributes", cell_count)
    attributes = _drop_missing_values(attributes, attribute_types, context)

    numbers, value_formats = _build_numeric_matrix(attributes, numeric_types, entity_count, context)
    categories = {
        attribute: _build_category(attributes.get(attribute, []))
        for attribute, attribute_type in attribute_types.items()
        if attribute_type == "category"
    }
    text_values = {
        attribute: AttributeValues.concatenate(attributes[attribute])
        for attribute, attribute_type in attribute_types.items()
        if attribute_type == "text" and attributes.get(attribute)
    }
    text_coverage = {
        attribute: int(np.count_nonzero(np.bincount(values.entity_ids)))
        for attribute, values in text_values.items()
    }
    texts = _join_texts_by_entity(text_values, entity_count)
    return Literals(
        list(numeric_types),
        attribute_types,
        numbers,
        categories,
        texts,
        text_coverage,
        value_formats,
    )


def _drop_missing_values(
    attributes: ValuesByAttribute, attribute_types: Mapping[str, str], context: ReadContext
) -> dict[str, list[AttributeValues]]:
    """Remove null markers such as "n/a" from each attribute, and note how many there were."""
    remaining: dict[str, list[AttributeValues]] = {attribute: [] for attribute in attributes}
    missing_counts: Counter[str] = Counter()
    for attribute, chunks in attributes.items():
        for chunk in chunks:
            is_missing = chunk.mask_missing(attribute_types.get(attribute, "number"))
            if is_missing.any():
                missing_counts[attribute] += int(is_missing.sum())
            if not is_missing.all():
                remaining[attribute].append(chunk.drop_rows(is_missing))
    if missing_counts:
        context.add_note(
            f"Counted {format_count(missing_counts.total(), 'value')} as missing (empty, NaN, "
            f"n/a), in {format_examples(sorted(missing_counts))}."
        )
    return remaining


def _build_numeric_matrix(
    attributes: ValuesByAttribute,
    numeric_types: Mapping[str, str],
    entity_count: int,
    context: ReadContext,
) -> tuple[np.ndarray, dict[str, str]]:
    """Parse the attributes in `numeric_types`, taking the median where an entity has several.

    Returns:
        float64 [entity_count, len(numeric_types)] with NaN where missing, and the format template
        of each attribute that is a date or a percentage.
    """
    matrix = np.full((entity_count, len(numeric_types)), np.nan)
    value_formats = {}
    duplicate_count = 0
    conflict_count = 0
    for column, (attribute, attribute_type) in enumerate(numeric_types.items()):
        chunks = attributes.get(attribute)
        if not chunks:
            continue
        entity_ids = np.concatenate([chunk.entity_ids for chunk in chunks])
        numbers = np.concatenate(
            [_parse_numeric_values(chunk, attribute_type, context) for chunk in chunks]
        )
        if value_format := infer_value_format(chunks[0], numbers, attribute_type):
            value_formats[attribute] = value_format
        medians = _compute_entity_medians(entity_ids, numbers)
        matrix[medians.entity_ids, column] = medians.numbers
        duplicate_count += medians.duplicate_count
        conflict_count += medians.conflict_count
    if duplicate_count:
        context.add_note(f"Merged {format_count(duplicate_count, 'repeated value')}.")
    if conflict_count:
        context.add_note(
            f"Took the median for {format_count(conflict_count, 'entity-attribute pair')} with "
            "several values."
        )
    return matrix, value_formats


def _parse_numeric_values(
    values: AttributeValues, attribute_type: str, context: ReadContext
) -> np.ndarray:
    """Parse `values` as `attribute_type`, a number or date type, with NaN for the invalid rows.

    Those are reported in one message, which is added to the notes of `context`.
    """
    numbers = parse_values(values, attribute_type, context)
    invalid_rows = np.flatnonzero(np.isnan(numbers))
    if len(invalid_rows):
        example_rows = invalid_rows[: MAX_EXAMPLE_COUNT + 1]  # one more, to show an ellipsis
        examples = format_examples(values.take_rows(example_rows).decode_texts().to_pylist())
        context.add_note(
            f"{values.format_location(invalid_rows[0])}: not a valid {attribute_type}; left out "
            f"{format_count(len(invalid_rows), 'value')} of {values.attribute!r} ({examples})."
        )
    return numbers


def _compute_entity_medians(entity_ids: np.ndarray, numbers: np.ndarray) -> _EntityMedians:
    """Reduce each entity's distinct non-NaN `numbers` to their median, whatever the row order."""
    is_valid = ~np.isnan(numbers)
    entity_ids, numbers = entity_ids[is_valid], numbers[is_valid]
    if np.bincount(entity_ids).max(initial=0) <= 1:
        return _EntityMedians(entity_ids, numbers)
    distinct_rows = pd.DataFrame({"entity": entity_ids, "number": numbers}).drop_duplicates()
    groups = distinct_rows.groupby("entity")["number"]
    medians = groups.median()
    return _EntityMedians(
        medians.index.to_numpy(),
        medians.to_numpy(),
        duplicate_count=len(entity_ids) - len(distinct_rows),
        conflict_count=int((groups.size() > 1).sum()),
    )


def _build_category(chunks: Sequence[AttributeValues]) -> CategoricalAttribute:
    """Encode a categorical attribute as distinct (entity, label) pairs, ignoring letter case.

    Each label also keeps its most frequent original spelling, for display.
    """
    if not chunks:
        return CategoricalAttribute([], np.empty(0, np.int64), np.empty(0, np.int64))
    values = AttributeValues.concatenate(chunks)
    folded_texts = values.texts.to_pandas().str.normalize("NFKC").str.lower()
    label_by_entry, labels = pd.factorize(folded_texts, sort=True)
    pair_keys = pack_pairs(values.entity_ids.astype(np.int64), label_by_entry[values.codes])
    entity_ids, label_ids = unpack_pairs(sort_unique_keys(pair_keys))

    entry_counts = np.bincount(values.codes, minlength=len(folded_texts))
    by_frequency = np.argsort(-entry_counts, kind="stable")
    _, first_indices = np.unique(label_by_entry[by_frequency], return_index=True)
    spellings = values.texts.take(by_frequency[first_indices]).to_pylist()
    return CategoricalAttribute(labels.tolist(), entity_ids, label_ids, spellings)


def _join_texts_by_entity(
    attributes: Mapping[str, AttributeValues], entity_count: int
) -> list[str]:
    """Return one string per entity: its description and then its other texts, one a line."""
    if not attributes:
        return [""] * entity_count
    description_first = sorted(
        attributes, key=lambda name: get_local_name(name).lower() != DESCRIPTION_ATTRIBUTE
    )
    rows = pa.concat_tables([_deduplicate_texts(attributes[name]) for name in description_first])
    entity_ids = rows["entity"].to_numpy()
    texts = rows["text"].cast(pa.large_string()).take(np.argsort(entity_ids, kind="stable"))
    offsets = np.concatenate([[0], np.bincount(entity_ids, minlength=entity_count).cumsum()])
    texts_by_entity = pa.LargeListArray.from_arrays(offsets, texts.combine_chunks())
    return to_numpy(pc.binary_join(texts_by_entity, pa.scalar("\n", pa.large_string()))).tolist()


def _deduplicate_texts(values: AttributeValues) -> pa.Table:
    """Return the distinct (entity, text) rows, sorted by text if any entity has several."""
    rows = pa.table({"entity": values.entity_ids.astype(np.int64), "text": values.decode_texts()})
    if np.bincount(values.entity_ids).max() > 1:
        return rows.group_by(["entity", "text"]).aggregate([]).sort_by("text")
    return rows
