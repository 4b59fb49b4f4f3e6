"""Detection of the attributes that name their entities, and extraction of display names."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import to_numpy
from gnnlit.data.parsing.attribute_values import AttributeValues, ValuesByAttribute
from gnnlit.utils.names import get_local_name, list_singular_forms, normalise_column_name

# The attribute of the rows of names.txt. Its NUL prefix cannot occur in a column name.
EXPLICIT_NAME_ATTRIBUTE = "\0name"
# The keywords of name attributes, in order of preference, with the fraction of the values that
# must be distinct. That excludes categories such as job titles.
_MIN_DISTINCT_FRACTION_BY_KEYWORD = {
    EXPLICIT_NAME_ATTRIBUTE: 0.0,
    "preflabel": 0.0,
    "label": 0.5,
    "name": 0.5,
    "title": 0.75,
}
_TEXT_FEATURE_KEYWORDS = ("name", "title")
_FIRST_NAME_COLUMNS = ("firstname", "namefirst", "givenname", "forename")
_LAST_NAME_COLUMNS = ("lastname", "namelast", "familyname", "surname")
_FULL_NAME_COLUMNS = ("fullname", "namefull", "displayname")


class DisplayNames(NamedTuple):
    """The result of `extract_display_names`.

    Attributes:
        names: The display name of each entity, which defaults to its identifier.
        remaining_values: The attribute values that remain as input to the model.
        text_attributes: The attributes that supplied names and also remain, as text.
    """

    names: list[str]
    remaining_values: dict[str, list[AttributeValues]]
    text_attributes: list[str]


def get_name_keyword(values: AttributeValues) -> str | None:
    """Return the keyword that marks the attribute as a name or label, or None if it has none.

    The keyword is "name" for Name, for foaf:name, and for ProductName in the table Products.
    """
    if table_name := values.source_table.table_name:
        keyword = _strip_table_prefix(values.attribute.removeprefix(table_name), table_name)
    else:
        keyword = get_local_name(values.attribute).lower()
    return keyword if keyword in _MIN_DISTINCT_FRACTION_BY_KEYWORD else None


def has_distinctive_names(values: AttributeValues) -> bool:
    """Return whether an attribute with a name keyword has enough distinct values to be names."""
    min_fraction = _MIN_DISTINCT_FRACTION_BY_KEYWORD[get_name_keyword(values) or ""]
    if min_fraction == 0 or values.attribute.endswith("rdf-schema#label"):
        return True
    nonempty_values = values.drop_rows(values.mask_empty())
    return nonempty_values.count_distinct_strings() > min_fraction * len(nonempty_values)


def find_name_columns(table_name: str, header: Sequence[str], key_name: str) -> list[int]:
    """Return the columns that together name the rows of a table with no name or label column.

    They are a full name, a column such as franchName beside the primary key `key_name` franchID,
    or a first and a last name. The list is empty if there are none, or if they are not needed.
    """
    keywords = [_strip_table_prefix(column_name, table_name) for column_name in header]
    if not {"preflabel", "label", "name"}.isdisjoint(keywords):
        return []

    def find_column(accepted: Sequence[str]) -> int | None:
        return next((index for index, word in enumerate(keywords) if word in accepted), None)

    key_based_name = normalise_column_name(key_name).removesuffix("id") + "name"
    full_name = find_column([*_FULL_NAME_COLUMNS, key_based_name])
    if full_name is not None:
        return [full_name]
    first_name = find_column(_FIRST_NAME_COLUMNS)
    last_name = find_column(_LAST_NAME_COLUMNS)
    return [] if first_name is None or last_name is None else [first_name, last_name]


def extract_display_names(
    attributes: ValuesByAttribute,
    name_attributes: Sequence[str],
    entities: Sequence[str],
    retained: Collection[str] = (),
    text_keywords: Collection[str] = _TEXT_FEATURE_KEYWORDS,
) -> DisplayNames:
    """Name each entity by the most preferred of `name_attributes` for which it has a value.

    Args:
        attributes: The values of all attributes.
        name_attributes: The attributes that may supply display names.
        entities: The identifier of each entity.
        retained: Attributes whose values remain literals even where they are used as names.
        text_keywords: Name keywords whose attributes are retained in the same way.
    """
    names = np.array(entities, dtype=object)
    name_priorities = np.full(len(entities), len(_MIN_DISTINCT_FRACTION_BY_KEYWORD))  # 0 is best
    remaining_values = {attribute: list(chunks) for attribute, chunks in attributes.items()}
    text_attributes = []
    for priority, keyword in enumerate(_MIN_DISTINCT_FRACTION_BY_KEYWORD):
        candidates = []
        for attribute in name_attributes:
            if get_name_keyword(attributes[attribute][0]) != keyword:
                continue
            is_retained = keyword in text_keywords or attribute in retained
            for index, chunk in enumerate(attributes[attribute]):
                is_empty = chunk.mask_empty()
                is_name = ~is_empty & (name_priorities[chunk.entity_ids] >= priority)
                candidates.append(chunk.drop_rows(~is_name))
                is_dropped = is_empty if is_retained else is_empty | is_name
                remaining_values[attribute][index] = chunk.drop_rows(is_dropped)
                if is_retained and is_name.any():
                    text_attributes.append(attribute)
        if candidates:
            entity_ids, texts = _select_name_per_entity(AttributeValues.concatenate(candidates))
            names[entity_ids] = to_numpy(texts)
            name_priorities[entity_ids] = priority
    return DisplayNames(names.tolist(), remaining_values, text_attributes)


def _strip_table_prefix(column_name: str, table_name: str) -> str:
    """Normalise `column_name` and remove its table's name: ProductName in Products gives "name"."""
    normalised_name = normalise_column_name(column_name)
    prefixes = list_singular_forms(table_name)
    return min((normalised_name.removeprefix(prefix) for prefix in prefixes), key=len)


def _select_name_per_entity(candidates: AttributeValues) -> tuple[np.ndarray, pa.Array]:
    """Return the distinct entity ids and one text each: English if possible, then the smallest."""
    entity_ids = candidates.entity_ids
    texts = candidates.decode_texts()
    if np.bincount(entity_ids).max(initial=0) <= 1:
        return entity_ids, texts
    is_non_english = candidates.is_non_english[candidates.codes]
    rows = pa.table({"entity": entity_ids, "is_non_english": is_non_english, "text": texts})
    order = pc.sort_indices(rows, [(name, "ascending") for name in rows.column_names]).to_numpy()
    distinct_ids, first_indices = np.unique(entity_ids[order], return_index=True)
    return distinct_ids, texts.take(order[first_indices])
