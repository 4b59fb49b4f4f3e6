"""Conversion of an edge list into rows of head, relation and tail."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import (
    build_column,
    build_constant_column,
    encode_text_column,
    get_codes,
)
from gnnlit.data.options import COLUMN_ROLES, ReadContext
from gnnlit.data.schema.column_roles import assign_column_roles
from gnnlit.data.schema.edge_column_names import (
    NEGATED_LABEL_NAMES,
    get_neo4j_id_space,
    infer_endpoint_types,
    parse_truth_value,
)
from gnnlit.data.schema.edge_layout import EdgeLayout
from gnnlit.data.schema.layout import (
    TRIPLE_ROLES,
    drop_total_row,
    has_total_row,
    note_ignored_columns,
    require_nonempty_cells,
    strip_table,
)
from gnnlit.data.source_tables import (
    DEFAULT_RELATION,
    HEAD,
    HEAD_TYPE,
    RELATION,
    TAIL,
    TAIL_TYPE,
    EdgeTable,
)
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.utils.formatting import format_count, format_examples
from gnnlit.utils.names import normalise_column_name


def parse_edge_table(table: Table, context: ReadContext) -> EdgeTable:
    """Infer the column roles of an edge list, and return its triples with any labels and types.

    A list-valued cell gives one row for each item. An empty head, relation or tail is an error.
    """
    table = strip_table(_split_on_whitespace(table), context.notes, keep_empty_columns=True)
    require_triples(table)
    layout = assign_column_roles(table, context.options.columns)
    context.has_used_columns = True
    require_triples(layout.body)
    _note_column_roles(layout, context)

    body = layout.body
    if has_total_row(body) and not _has_both_endpoints(layout, row=len(body) - 1):
        body = drop_total_row(body, context.notes)
    roles = [role for role in COLUMN_ROLES if role in layout.roles]
    body = body.select_columns([layout.roles[role] for role in roles]).explode_lists()
    require_nonempty_cells(body, [role for role in roles if role in TRIPLE_ROLES])
    is_false = None
    if "label" in roles:
        label_name = layout.describe_column(layout.roles["label"])
        is_false = _mask_false_rows(body, roles.index("label"), label_name)

    defaults = {"relation": DEFAULT_RELATION} | _infer_constant_entity_types(layout, context)
    for role, text in defaults.items():
        if text and role not in roles:
            body = body.set_column(len(roles), build_constant_column(text, len(body)))
            roles.append(role)
    output_roles = list(TRIPLE_ROLES)
    if "head_type" in roles and "tail_type" in roles:
        output_roles += ["head_type", "tail_type"]
    rows = body.select_columns([roles.index(role) for role in output_roles])
    return EdgeTable(rows, is_false, may_contain_literals=True, is_positional=layout.is_positional)


def add_reverse_edges(
    edges: EdgeTable, undirected_edges: EdgeTable, context: ReadContext
) -> list[EdgeTable]:
    """Return `edges` and, if there are any, `undirected_edges` with head and tail swapped."""
    rows = undirected_edges.rows
    if not len(rows):
        return [edges]
    context.add_note(
        f"{rows.source}: read {format_count(len(rows), 'undirected edge')} in both directions."
    )
    reversed_columns = [TAIL, RELATION, HEAD, TAIL_TYPE, HEAD_TYPE][: len(rows.columns)]
    return [edges, replace(undirected_edges, rows=rows.select_columns(reversed_columns))]


def require_triples(rows: Table) -> None:
    """Raise `GnnlitError` if the table of triples is empty."""
    if len(rows) == 0:
        raise GnnlitError(f"{rows.source} has no triples. Write one a row: head, relation, tail.")


def _infer_constant_entity_types(layout: EdgeLayout, context: ReadContext) -> dict[str, str]:
    """Return "head_type" and "tail_type" as the column names imply them, or "" for unknown.

    They come from Neo4j's id spaces, or from names such as userId and movieId above numbers. A
    role that the user specified is omitted.
    """
    head, tail = layout.roles["head"], layout.roles["tail"]
    head_type = get_neo4j_id_space(layout.header[head])
    tail_type = get_neo4j_id_space(layout.header[tail])
    if not (head_type or tail_type) and layout.is_numeric(head) and layout.is_numeric(tail):
        head_type, tail_type = infer_endpoint_types(layout.header[head], layout.header[tail])
    types = {"head_type": head_type, "tail_type": tail_type}
    return {role: text for role, text in types.items() if role not in context.options.columns}


def _has_both_endpoints(layout: EdgeLayout, row: int) -> bool:
    """Return whether `row` of the body has a non-empty head and a non-empty tail."""
    cells = layout.body.get_row(row)
    return all(cells[layout.roles[role]] for role in ("head", "tail"))


def _split_on_whitespace(table: Table) -> Table:
    """Split a one-column text table at white space, if every row then has several fields.

    Names often contain spaces, so rows that differ in their field count are an error.
    """
    if len(table.columns) != 1 or not table.separator:
        return table
    table = table.drop_rows(table.mask_matching(0, "^([#%] |[#%]?$)"))  # comments and blank lines
    field_lists = pc.ascii_split_whitespace(table.columns[0].dictionary_decode())
    field_counts = pc.list_value_length(field_lists).to_numpy()
    if not len(table) or field_counts.min() == 1:
        return table
    column_count = np.bincount(field_counts).argmax()
    is_ragged = field_counts != column_count
    if is_ragged.any():
        raise GnnlitError(
            f"{table.format_location(int(is_ragged.argmax()))}: spaces seem to separate the "
            "fields, but this row has a different number of them. Correct it, or separate the "
            "fields with tabs or commas."
        )
    fields = encode_text_column(field_lists.flatten())
    for column in range(column_count):
        cells = build_column(get_codes(fields)[column::column_count], fields.dictionary)
        table = table.set_column(column, cells)
    return table


def _mask_false_rows(body: Table, label_column: int, label_name: str) -> np.ndarray:
    """Return a mask of the rows that `label_column` marks as false; raise for an invalid label.

    If `label_name` is a negation, such as "negated", a true value marks a false row, and an empty
    cell a true row.
    """
    is_negated = normalise_column_name(label_name) in NEGATED_LABEL_NAMES
    is_false = np.zeros(len(body), dtype=bool)
    for cell in body.get_distinct_values(label_column).to_pylist():
        label = False if is_negated and not cell else parse_truth_value(cell)
        if label is None:
            row = int(body.mask_equal(label_column, cell).argmax())
            raise GnnlitError(
                f"{body.format_location(row)}: the label column {label_name!r} contains "
                f"{format_examples([cell])}; expected true or false. Write 1 or 0, or give "
                "--columns label= if that column is not a label."
            )
        if label == is_negated:
            is_false |= body.mask_equal(label_column, cell)
    return is_false


def _note_column_roles(layout: EdgeLayout, context: ReadContext) -> None:
    """Note the role of each column, unless there are just three: unnamed, or named as the roles."""
    body = layout.body
    has_header = any(layout.header)
    unassigned = layout.list_unassigned_columns()
    has_standard_names = all(
        normalise_column_name(layout.header[column]) in ("", role)
        for role, column in layout.roles.items()
    )
    if not has_standard_names or layout.roles.keys() != TRIPLE_ROLES.keys() or unassigned:
        descriptions = []
        for role in sorted(layout.roles, key=layout.roles.__getitem__):
            name = layout.describe_column(layout.roles[role])
            descriptions.append(f"{name!r} as {role}" if has_header else f"{name} as {role}")
        if "relation" not in layout.roles:
            descriptions.append(f"with the one relation {DEFAULT_RELATION!r}")
        context.add_note(f"{body.source}: read {', '.join(descriptions)}.")
    note_ignored_columns(body, list(map(layout.describe_column, unassigned)), context.notes)
    if not has_header and body.is_freeform and _is_first_row_isolated(layout):
        context.add_note(
            f"{body.format_location(0)}: read as a triple, though none of its names "
            f"({format_examples(body.get_row(0))}) occurs again. If it is a header, give its "
            "column names to --columns."
        )


def _is_first_row_isolated(layout: EdgeLayout) -> bool:
    """Return whether there are later rows, and none has any name of row 0 in a role's column."""
    body = layout.body
    columns = layout.roles.values()
    first_row = body.get_row(0)
    names = [first_row[column] for column in columns]
    return len(body) > 1 and not any(
        body.mask_equal(column, name)[1:].any() for name in names for column in columns
    )
