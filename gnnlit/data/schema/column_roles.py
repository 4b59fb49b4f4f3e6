"""Assignment of the roles head, relation, tail, label and entity type to an edge list's columns."""

from collections.abc import Mapping

import numpy as np

from gnnlit.data.arrow_columns import count_members, get_codes
from gnnlit.data.parsing.numbers import is_number
from gnnlit.data.schema import edge_column_names as names
from gnnlit.data.schema.edge_column_names import (
    is_edge_metadata,
    normalise_role_name,
    parse_truth_value,
)
from gnnlit.data.schema.edge_layout import (
    MIN_SAMPLE_SIZE,
    EdgeLayout,
    find_conventional_header,
    split_header,
)
from gnnlit.data.schema.layout import COLUMN_NAME_SUFFIXES, is_row_counter, reject_extra_cells
from gnnlit.data.table import Table
from gnnlit.kernels.keys import pack_pairs
from gnnlit.utils.formatting import format_examples
from gnnlit.utils.names import normalise_column_name

# The user's --columns: a column name or 1-based position by role. None or "" means no column.
RequestedColumns = Mapping[str, str | int | None]


def assign_column_roles(table: Table, requested: RequestedColumns) -> EdgeLayout:
    """Find the header of an edge list, and assign the roles that `requested` does not specify.

    `table` must be stripped, but keep its empty columns so that positions are as in the source.

    Raises:
        GnnlitError: The roles are ambiguous.
    """
    specified = {role: name for role, name in requested.items() if name is not None and name != ""}
    layout = split_header(table, list(specified.values()))
    layout.roles = {role: layout.resolve_column(name) for role, name in specified.items()}
    if len(set(layout.roles.values())) < len(layout.roles):
        raise layout.build_ambiguity_error("the roles, as --columns names one column twice")
    if not len(layout.body):
        return layout

    if "head" in requested or "tail" in requested:
        if not {"head", "tail"} <= layout.roles.keys():
            raise layout.build_ambiguity_error("both head and tail from --columns")
    elif not _assign_roles_by_name(layout, requested):
        _assign_roles_by_position(layout, requested)

    label_columns = [
        column for column in layout.list_unassigned_columns() if _is_label_column(layout, column)
    ]
    if label_columns and "label" not in requested:
        layout.roles["label"] = label_columns[0]
    type_columns = _find_entity_type_columns(layout)
    if len(type_columns) == 2 and type_columns.keys().isdisjoint(requested):
        layout.roles |= type_columns
    return layout


def has_endpoint_header(table: Table) -> bool:
    """Return whether a stripped table has a header that names a head and a tail column."""
    layout = find_conventional_header(table)
    return layout is not None and bool(_find_endpoint_pairs(layout))


def _find_endpoint_pairs(layout: EdgeLayout) -> list[tuple[int, int]]:
    """Return the (head, tail) column pairs that are named in the highest tier that has any.

    Pairs of text, and then of integers, are preferred, since "start" and "end" may be times.
    """
    for tier in names.ENDPOINT_NAME_TIERS:
        matches = (_find_column_pair(layout, head_name, tail_name) for head_name, tail_name in tier)
        pairs = list(dict.fromkeys(pair for pair in matches if pair is not None))
        if pairs:
            text_pairs = [(head, tail) for head, tail in pairs if not layout.is_numeric(head)]
            id_pairs = [(head, tail) for head, tail in pairs if not layout.is_measurement(head)]
            return text_pairs or id_pairs or pairs
    return []


def _find_column_pair(layout: EdgeLayout, head_name: str, tail_name: str) -> tuple[int, int] | None:
    """Find the unassigned columns with these two names, preferably with the same suffix.

    So source_id pairs with target_id even if there is also a column named source.
    """
    column_by_name = {
        normalise_role_name(layout.header[column]): column
        for column in reversed(layout.list_unassigned_columns())  # the first duplicate wins
    }
    for suffix in COLUMN_NAME_SUFFIXES:
        if head_name + suffix in column_by_name and tail_name + suffix in column_by_name:
            return column_by_name[head_name + suffix], column_by_name[tail_name + suffix]
    columns = layout.find_named_columns([head_name, tail_name])
    return (columns[0], columns[1]) if len(columns) == 2 else None


def _assign_roles_by_name(layout: EdgeLayout, requested: RequestedColumns) -> bool:
    """Assign head, relation and tail from the column names; return False if too few are named."""
    heads = layout.find_named_columns(names.HEAD_NAMES)
    relations = layout.find_named_columns(names.RELATION_NAMES)
    tails = layout.find_named_columns(names.TAIL_NAMES)
    pairs = _find_endpoint_pairs(layout) or [(head, tail) for head in heads for tail in tails]
    if len(pairs) > 1:
        raise layout.build_ambiguity_error("which pair of columns is head and tail")
    if pairs:
        layout.roles["head"], layout.roles["tail"] = pairs[0]
        _reject_provenance_as_head(layout)
        if "relation" not in requested:
            _assign_relation(layout)
        return True
    if not (relations and (heads or tails)):
        return False

    named_role, unnamed_role = ("head", "tail") if heads else ("tail", "head")
    layout.roles |= {named_role: (heads or tails)[0], "relation": relations[0]}
    unassigned = layout.list_unassigned_columns()
    if len(unassigned) != 1 or _is_label_column(layout, unassigned[0]):
        raise layout.build_ambiguity_error(f"which column is the {unnamed_role}")
    layout.roles[unnamed_role] = unassigned[0]
    return True


def _reject_provenance_as_head(layout: EdgeLayout) -> None:
    """Raise `GnnlitError` if the head column "source" may instead record each row's provenance.

    In the header drug,target,source it follows the tail, shares no value with it, and has fewer
    distinct values than an earlier column of names.
    """
    head, tail = layout.roles["head"], layout.roles["tail"]
    if normalise_role_name(layout.header[head]) != "source" or head < tail:
        return
    sources = layout.body.get_distinct_values(head)
    if count_members(sources, layout.body.get_distinct_values(tail)) > 0:
        return
    relation_columns = layout.find_named_columns(names.RELATION_NAMES)
    for column in layout.list_unassigned_columns():
        if column > tail or column in relation_columns:
            continue
        if is_edge_metadata(layout.header[column]) or layout.is_measurement(column):
            continue
        if layout.count_distinct_values(column) > len(sources):
            raise layout.build_ambiguity_error(
                f"whether the head is {layout.describe_column(column)!r} or "
                f"{layout.describe_column(head)!r}"
            )


def _assign_relation(layout: EdgeLayout) -> None:
    """Assign the relation column, if there is one, once head and tail have been assigned.

    The best tier of names wins, but any column with no empty cell beats all that have some.
    Several columns of one tier must be equivalent, as a relation's id and its name are.
    """
    head_name = normalise_role_name(layout.header[layout.roles["head"]])
    conventional_names = [
        relation_name
        for prefix, relation_name in names.RELATION_NAME_BY_HEAD_NAME.items()
        if head_name.startswith(prefix)
    ]
    tiers = []
    for tier_names in (conventional_names, names.EXPLICIT_RELATION_NAMES, names.EDGE_TYPE_NAMES):
        columns = layout.find_named_columns(tier_names)
        tiers.append([column for column in columns if not _is_label_column(layout, column)])
    columns = layout.find_named_columns(names.AMBIGUOUS_RELATION_NAMES)
    tiers.append([column for column in columns if _is_plausible_relation(layout, column)])
    complete_tiers = [
        [column for column in tier if not layout.has_empty_cells(column)] for tier in tiers
    ]

    candidates = next((tier for tier in complete_tiers + tiers if tier), None)
    if candidates is None:
        candidates = _find_unconventional_relation(layout)
    if not all(_is_one_to_one(layout, candidates[0], other) for other in candidates[1:]):
        choices = format_examples(map(layout.describe_column, candidates))
        raise layout.build_ambiguity_error(f"which of {choices} is the relation")
    if candidates:
        layout.roles["relation"] = candidates[0]


def _is_plausible_relation(layout: EdgeLayout, column: int) -> bool:
    """Return False if `column` is Gephi's direction, unique per row, a label or a measurement."""
    row_count = len(layout.body)
    sample = {cell.lower() for cell in layout.body.sample_cells(column)}
    is_unique = row_count >= MIN_SAMPLE_SIZE and layout.count_distinct_values(column) == row_count
    return not (
        sample <= names.GEPHI_DIRECTIONS
        or is_unique
        or _is_label_column(layout, column)
        or layout.is_measurement(column)
    )


def _find_unconventional_relation(layout: EdgeLayout) -> list[int]:
    """Return the only remaining named column, as a list, if its text can be the relation.

    Raises:
        GnnlitError: A plausible column is numeric, or is one of several remaining columns.
    """
    type_columns = _find_entity_type_columns(layout).values()
    remaining_columns = [
        column
        for column in layout.list_unassigned_columns()
        if layout.header[column] and column not in type_columns
    ]
    plausible_columns = [
        column
        for column in remaining_columns
        if not is_edge_metadata(layout.header[column])
        and _is_plausible_relation(layout, column)
        and not (layout.header[column] == "key" and layout.is_numeric(column))  # from NetworkX
    ]
    if plausible_columns and (
        len(remaining_columns) > 1 or layout.is_numeric(plausible_columns[0])
    ):
        name = layout.describe_column(plausible_columns[0])
        raise layout.build_ambiguity_error(f"whether {name!r} is the relation")
    return plausible_columns


def _is_one_to_one(layout: EdgeLayout, first_column: int, second_column: int) -> bool:
    """Return whether the value in either column determines the value in the other."""
    first_codes = get_codes(layout.body.columns[first_column]).astype(np.int64)
    second_codes = get_codes(layout.body.columns[second_column])
    pair_count = len(np.unique(pack_pairs(first_codes, second_codes)))
    return (
        pair_count
        == layout.count_distinct_values(first_column)
        == layout.count_distinct_values(second_column)
    )


def _assign_roles_by_position(layout: EdgeLayout, requested: RequestedColumns) -> None:
    """Assign two columns as head and tail, or three as head, relation and tail.

    A leading row counter, and trailing weights, times and labels, are not counted. A column that
    is named as the relation takes that role in any of the three positions.
    """
    has_header = any(layout.header)
    columns = layout.list_unassigned_columns() if has_header else _list_populated_columns(layout)
    if columns and is_row_counter(layout.body, columns[0]):
        first_name = normalise_column_name(layout.header[columns[0]])
        if (has_header and first_name in ("", "unnamed0")) or len(columns) == 4:
            layout.candidate_columns.remove(columns.pop(0))
    relation_columns = [
        column
        for column in layout.find_named_columns(names.RELATION_NAMES)
        if column in columns[:3] and not _is_label_column(layout, column)
    ]
    min_column_count = 3 if relation_columns else 2
    while len(columns) > min_column_count and _is_last_column_metadata(layout, columns):
        columns.pop()
    if len(columns) == 3 and "relation" not in requested:
        layout.roles["relation"] = relation_columns[0] if relation_columns else columns[1]
        layout.is_positional = not relation_columns
        columns.remove(layout.roles["relation"])
    if len(columns) != 2:
        raise layout.build_ambiguity_error("which columns are head, relation and tail")
    layout.roles["head"], layout.roles["tail"] = columns


def _list_populated_columns(layout: EdgeLayout) -> list[int]:
    """List the unassigned columns up to the last one that at least half of the rows fill.

    Raises:
        GnnlitError: A row has a cell in a later column.
    """
    populated_columns = [
        column
        for column in layout.candidate_columns
        if layout.body.mask_empty(column).mean() <= 0.5
    ]
    last_column = (populated_columns or layout.candidate_columns)[-1]
    reject_extra_cells(layout.body, max(last_column + 1, 2))
    return [column for column in layout.list_unassigned_columns() if column <= last_column]


def _is_last_column_metadata(layout: EdgeLayout, columns: list[int]) -> bool:
    """Return whether the last of `columns` is an edge's weight, time or label, and not its tail.

    Without a name that says so, it must be a measurement after two columns that share entities.
    """
    last_column = columns[-1]
    if name := layout.header[last_column]:
        if is_edge_metadata(name) and (len(columns) > 3 or layout.is_numeric(last_column)):
            return True
        if _is_label_column(layout, last_column):
            return True
    if len(columns) != 3:
        return False
    if layout.is_measurement(columns[0]) or not layout.is_measurement(last_column):
        return False
    first_values = layout.body.get_distinct_values(columns[0])
    return count_members(first_values, layout.body.get_distinct_values(columns[1])) > 0


def _is_label_column(layout: EdgeLayout, column: int) -> bool:
    """Return whether `column` labels each row as true or false.

    An unnamed column must contain exactly the values 1 and 0, or 1 and -1.
    """
    values = layout.body.get_distinct_values(column)[:MIN_SAMPLE_SIZE].to_pylist()
    name = layout.header[column]
    if not name:
        return set(values) in ({"1", "-1"}, {"1", "0"})
    if normalise_column_name(name) not in (*names.LABEL_NAMES, *names.NEGATED_LABEL_NAMES):
        return False
    if any(is_number(value) and parse_truth_value(value) is None for value in values):
        return False
    sample = layout.body.sample_cells(column) or values
    truth_values = [parse_truth_value(cell) for cell in sample if cell]
    return truth_values.count(None) < len(truth_values) / 2


def _find_entity_type_columns(layout: EdgeLayout) -> dict[str, int]:
    """Find the columns for the roles "head_type" and "tail_type", as head_type beside head_id."""
    type_columns = {}
    for role in ("head", "tail"):
        prefix = normalise_role_name(layout.header[layout.roles[role]])
        for suffix in ("id", "index", "name"):
            prefix = prefix.removesuffix(suffix)
        if not prefix:
            continue
        columns = layout.find_named_columns(
            [prefix + suffix for suffix in names.ENTITY_TYPE_SUFFIXES]
        )
        if columns and _is_plausible_entity_type(layout, columns[0], layout.roles[role]):
            type_columns[f"{role}_type"] = columns[0]
    return type_columns


def _is_plausible_entity_type(layout: EdgeLayout, column: int, entity_column: int) -> bool:
    """Return whether `column` can hold the types of the entities in `entity_column`.

    It must have no empty cell. A "...label" column whose values few entities share holds names.
    """
    if layout.has_empty_cells(column):
        return False
    if not normalise_role_name(layout.header[column]).endswith("label"):
        return True
    max_type_count = max(layout.count_distinct_values(entity_column) / 2, 1)
    return layout.count_distinct_values(column) <= max_type_count
