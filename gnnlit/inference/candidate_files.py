"""Reading a list of candidate answers from a file or a data frame."""

from gnnlit.data.readers.format import TableSource, read_table
from gnnlit.data.schema.layout import ENTITY_COLUMN_NAMES, strip_table
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.inference.vocabulary import Vocabulary
from gnnlit.utils.names import normalise_column_name

# In order of preference.
CANDIDATE_COLUMN_NAMES = (
    "candidate",
    "candidates",
    *ENTITY_COLUMN_NAMES,
    "entities",
    "relation",
    "relations",
    "name",
)
MAX_HEADER_SEARCH_ROWS = 20


def read_candidate_ids(source: TableSource, vocabulary: Vocabulary, encoding: str) -> list[int]:
    """Resolve to IDs the names in a table's only column, or in its column of candidates."""
    table = strip_table(read_table(source, encoding), [])
    if not len(table):
        raise GnnlitError(f"{table.source} has no candidates. Write one name per row.")
    first_row, column_index = _locate_candidate_column(table, vocabulary)
    names = table.columns[column_index].to_pylist()
    ids = []
    for row in range(first_row, len(table)):
        try:
            ids.append(vocabulary.find(names[row]))
        except GnnlitError as error:
            raise GnnlitError(f"{table.format_location(row)}: {error}") from None
    return ids


def _locate_candidate_column(table: Table, vocabulary: Vocabulary) -> tuple[int, int]:
    """Return the index of the first data row, and of the column that holds the candidates.

    A header row must come before the first row whose cells are all in `vocabulary`.

    Raises:
        GnnlitError: The table has several columns, and none has a recognised name.
    """
    for row in range(min(len(table), MAX_HEADER_SEARCH_ROWS)):
        cells = table.get_row(row)
        if all(vocabulary.find_matches(cell) for cell in cells if cell):
            break
        column_names = [normalise_column_name(cell) for cell in cells]
        for name in CANDIDATE_COLUMN_NAMES:
            if name in column_names:
                return row + 1, column_names.index(name)
    if len(table.columns) > 1:
        raise GnnlitError(
            f"{table.source} has {len(table.columns)} columns. Name the one to use 'candidate', "
            "or write one name per row, in quotes if it holds a comma or a semicolon."
        )
    return int(table.has_header), 0
