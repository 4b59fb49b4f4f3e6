"""Inference of undeclared foreign keys from the names and the values of columns."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnlit.data.arrow_columns import count_members, find_indices, get_codes, get_distinct_values
from gnnlit.data.schema.edge_layout import MIN_SAMPLE_SIZE
from gnnlit.data.schema.keys import (
    ForeignKey,
    KeySchema,
    RelationalTable,
    join_key_columns,
    normalise_key_values,
)
from gnnlit.data.schema.primary_keys import (
    ENDPOINT_NAME_PATTERN,
    KEY_AFFIXES,
    KEY_SUFFIX_PATTERN,
    NUMBER_PATTERN,
    ORDINAL_PATTERN,
    PRIMARY_KEY_NAMES,
    is_named_after_table,
)
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError
from gnnlit.utils.names import list_singular_forms, normalise_column_name

_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\WA-Z_]+")
# A column that is named for a role does not name its target table.
_SELF_REFERENCE_ROLE_PATTERN = re.compile(
    "(parent|reportsto|manager|supervisor|boss|mentor|father|mother)(id)?"
)
_PERSON_ROLE_PATTERN = re.compile(
    r".*(rep|manager|owner|author|writer|assignee|agent|seller|buyer|sender|recipient|receiver"
    r"|follower|followee|friend|reviewer|(created|updated|approved)by)(id)?"
)
_PERSON_TABLE_NAMES = {"employee", "staff", "user", "person", "member"}

_MIN_INCLUSION_FRACTION = 0.9  # of a column's values in a key, if its name is no evidence
_MIN_COPY_FRACTION = 0.9  # of a column's cells that equal the key of their own row
_MIN_ADJACENT_COVERAGE = 0.75  # of a key's values in a column beside another reference to it
_MIN_DISTINCT_NUMBER_COUNT = 3  # fewer numbers may match a key by coincidence
_SAMPLE_SIZE = 1_000


def infer_foreign_keys(tables: dict[str, RelationalTable], keys: KeySchema) -> None:
    """Add the likely foreign keys to `keys`, and to `tables` any target that is only implied.

    Raises:
        GnnlitError: A column's target is ambiguous.
    """
    inference = _ForeignKeyInference(tables, keys)
    inference.add_foreign_keys(inference.find_target_by_name, includes_primary_keys=True)
    inference.add_composite_foreign_keys()
    inference.add_foreign_keys(inference.find_target_by_values)
    inference.add_foreign_keys(inference.find_target_by_adjacent_column)


class _ForeignKeyInference:
    """A search for inclusion dependencies: columns whose values are in a table's primary key.

    Small integers are in almost any key, so they need further evidence.

    Attributes:
        tables: The tables, by name.
        keys: Their keys, to which foreign keys are added.
        key_columns: The key column of each table whose primary key is a single column.
    """

    def __init__(self, tables: dict[str, RelationalTable], keys: KeySchema) -> None:
        self.tables = tables
        self.keys = keys
        self.key_columns = {
            name: keys.primary_keys[name][0]
            for name in tables
            if len(keys.primary_keys.get(name, ())) == 1
        }
        self._value_cache: dict[tuple[str, int], pa.Array] = {}

    def add_foreign_keys(
        self, find_target: Callable[[str, int], str | None], includes_primary_keys: bool = False
    ) -> None:
        """Add a foreign key for each unresolved column for which `find_target` returns a table.

        The keys are added together at the end, so one column's result does not affect another's.
        A table's own primary key is skipped unless `includes_primary_keys`.
        """
        new_keys = []
        for table in list(self.tables):  # `find_target` may add an implied table
            for column in self._list_unresolved_columns(table):
                if column == self.key_columns.get(table) and not includes_primary_keys:
                    continue
                if target := find_target(table, column):
                    new_keys.append(ForeignKey(table, (column,), target))
        self.keys.foreign_keys += new_keys

    def add_composite_foreign_keys(self) -> None:
        """Add a reference to each composite key from the tables with its names and most values."""
        for target, key_columns in self.keys.primary_keys.items():
            if len(key_columns) == 1 or target not in self.tables:
                continue
            target_table = self.tables[target]
            key_values = get_distinct_values(join_key_columns(target_table.body, key_columns))
            for name, table in self.tables.items():
                columns = table.find_columns(target_table.header[index] for index in key_columns)
                if (
                    name == target
                    or set(columns).isdisjoint(self._list_unresolved_columns(name))
                    or any((name, column) in self.keys.overridden_columns for column in columns)
                    or any(key.target == name for key in self.keys.get_foreign_keys(target))
                ):
                    continue
                values = get_distinct_values(join_key_columns(table.body, columns))
                values = normalise_key_values(values).drop_null()
                if count_members(values, key_values) > len(values) / 2:
                    self.keys.foreign_keys.append(ForeignKey(name, columns, target))

    def find_target_by_name(self, table: str, column: int) -> str | None:
        """Return the table that the column is named after and whose key has most of its values.

        album_id refers to Albums, and home_team_id to Teams. The longest matching suffix wins.
        """
        words = _WORD_PATTERN.findall(ORDINAL_PATTERN.sub("", self.tables[table].header[column]))
        for start in range(len(words)):
            suffix = normalise_column_name("".join(words[start:]))
            is_whole_name = start == 0
            for target in self.key_columns:
                if not self._is_name_match(table, column, suffix, is_whole_name, target):
                    continue
                # A column "flight" of the table Flights is its number, not a self-reference.
                is_table_name = is_whole_name and suffix in list_singular_forms(table)
                if target == table and (is_table_name or self._is_copy_of_key(table, column)):
                    continue
                if self._compute_inclusion_fraction(table, column, target) > 0.5:
                    return target
        return None

    def find_target_by_values(self, table: str, column: int) -> str | None:
        """Return the table whose key has nearly all the column's values, or None.

        A role name, such as parent or author, selects among several such tables.
        """
        column_name = self.tables[table].header[column]
        if any(
            len(key_columns) > 1 and is_named_after_table(column_name, name, KEY_AFFIXES)
            for name, key_columns in self.keys.primary_keys.items()
        ):
            return None  # one column of a composite key refers to no other table
        role = normalise_column_name(column_name)
        is_self_role = _SELF_REFERENCE_ROLE_PATTERN.fullmatch(role) is not None
        is_person_role = _PERSON_ROLE_PATTERN.fullmatch(role) is not None
        is_endpoint_role = ENDPOINT_NAME_PATTERN.fullmatch(role) is not None

        candidates = [
            target
            for target in self.key_columns
            if self._compute_inclusion_fraction(table, column, target) >= _MIN_INCLUSION_FRACTION
        ]
        if is_self_role and table in candidates:
            return table
        if table in candidates and self._is_copy_of_key(table, column):
            candidates.remove(table)
        person_tables = [
            target for target in candidates if list_singular_forms(target) & _PERSON_TABLE_NAMES
        ]
        if is_person_role and len(person_tables) == 1:
            return person_tables[0]
        if self._is_numeric(table, column):
            candidates = [target for target in candidates if target != table]
            if not (is_self_role or is_person_role or is_endpoint_role):
                return self._select_numeric_target(table, column, candidates)
        return self._select_unique_target(table, column, candidates)

    def find_target_by_adjacent_column(self, table: str, column: int) -> str | None:
        """Return the target of an adjacent foreign key, if this column has most of its key values.

        This finds "away" beside "home". The adjacent column must not be named after the target,
        and every value of this column must be in the target's key.
        """
        value_count = len(self._get_values(table, column))
        if value_count < MIN_SAMPLE_SIZE:
            return None
        for key in self.keys.get_foreign_keys(table):
            other_column = key.columns[0]
            if (
                abs(other_column - column) == 1
                and key.target in self.key_columns
                and key.target != table
                and not self.find_target_by_name(table, other_column)
                and value_count >= _MIN_ADJACENT_COVERAGE * len(self._get_key_values(key.target))
                and self._compute_inclusion_fraction(table, column, key.target) == 1
            ):
                return key.target
        return None

    def _is_name_match(
        self, table: str, column: int, suffix: str, is_whole_name: bool, target: str
    ) -> bool:
        """Return whether `suffix`, the normalised end of the column's name, denotes `target`.

        It may be the target's name with a key affix, the distinctive name of the target's key, or
        the target's name alone. `is_whole_name` says that `suffix` is the entire column name.
        """
        key_name = normalise_column_name(self.tables[target].header[self.key_columns[target]])
        if is_named_after_table(suffix, target, (*KEY_AFFIXES, "ids", key_name)):
            return True
        is_key_name_distinctive = key_name not in (*PRIMARY_KEY_NAMES, "name")
        if suffix == key_name and is_key_name_distinctive and column != self.key_columns.get(table):
            return True
        singular_forms = list_singular_forms(target)
        if suffix not in singular_forms:
            return False
        # A numeric column that is named albums, or total_album, is a count.
        is_singular = suffix != normalise_column_name(target) or len(singular_forms) == 1
        return (is_singular and is_whole_name) or not self._is_numeric(table, column)

    def _select_numeric_target(self, table: str, column: int, candidates: list[str]) -> str | None:
        """Select the target of a numeric column among `candidates`, whose keys contain its values.

        Almost any small integer is in some key, so the match must be improbable by coincidence, or
        the column must be named as a key.

        Raises:
            GnnlitError: The column is named as a key, and its target is ambiguous.
        """
        header = self.tables[table].header
        has_key_name = KEY_SUFFIX_PATTERN.search(header[column]) is not None
        significant_targets = [
            target
            for target in candidates
            if self._is_significant_match(table, column, target, has_key_name)
        ]
        if len(significant_targets) == 1:
            return significant_targets[0]
        if not has_key_name:
            return None

        has_unlinked_candidate = not set(candidates) <= self.keys.get_linked_tables()
        if not has_unlinked_candidate:
            has_duplicates = len(self._get_values(table, column)) < len(self.tables[table].body)
            if has_duplicates and self._is_incomplete_junction_table(table):
                return self._add_implied_table(table, column)
            if len(candidates) == 1:
                raise self._build_ambiguity_error(table, column, candidates)
        return self._select_unique_target(table, column, candidates)

    def _is_significant_match(
        self, table: str, column: int, target: str, has_key_name: bool
    ) -> bool:
        """Return whether it is improbable that a numeric column is in `target`'s key by accident.

        Either all key values have at least three digits, and the column is named as a key or
        covers half of them; or it covers all of them and nothing else links `target`.
        """
        value_count = len(self._get_values(table, column))
        if value_count < _MIN_DISTINCT_NUMBER_COUNT:
            return False
        key_values = self._get_key_values(target)
        coverage = value_count / len(key_values)
        has_long_ids = pc.min(pc.binary_length(key_values)).as_py() >= 3
        if has_long_ids and (has_key_name or coverage >= 0.5):
            return True
        return coverage == 1 and target not in self.keys.get_linked_tables()

    def _is_incomplete_junction_table(self, table: str) -> bool:
        """Return whether `table` has no primary key, one foreign key, and one other id column."""
        header = self.tables[table].header
        unresolved_id_count = sum(
            KEY_SUFFIX_PATTERN.search(header[column]) is not None
            for column in self._list_unresolved_columns(table)
        )
        return (
            table not in self.keys.primary_keys
            and len(self.keys.get_foreign_keys(table)) == 1
            and unresolved_id_count == 1
        )

    def _select_unique_target(self, table: str, column: int, candidates: list[str]) -> str | None:
        """Return the only candidate table, or the only one that no foreign key links yet.

        The result is None if there is no candidate. Any other case raises `GnnlitError`.
        """
        if len(candidates) <= 1:
            return candidates[0] if candidates else None
        linked_tables = self.keys.get_linked_tables()
        unlinked_tables = [target for target in candidates if target not in linked_tables]
        if len(unlinked_tables) != 1:
            raise self._build_ambiguity_error(table, column, candidates)
        return unlinked_tables[0]

    def _add_implied_table(self, table: str, column: int) -> str | None:
        """Create or extend a one-column table of the ids in `column`, and return its name.

        Ratings link users to films even if only the films have a table. The result is None if a
        real table already has that name.
        """
        column_name = self.tables[table].header[column]
        name = KEY_SUFFIX_PATTERN.sub("", column_name)
        ids = self._get_values(table, column).unique()
        if name in self.tables:
            if self.tables[name].header != [column_name]:
                return None
            ids = pa.concat_arrays([self.tables[name].body.columns[0].dictionary, ids]).unique()
        source = self.tables[table].body.source
        body = Table(source, [ids.dictionary_encode()], np.arange(1, len(ids) + 1))
        self.tables[name] = RelationalTable([column_name], body)
        self.keys.primary_keys[name] = (0,)
        return name

    def _list_unresolved_columns(self, table: str) -> list[int]:
        """List the non-empty columns of `table` that are in no foreign key and no user override."""
        foreign_key_columns = self.keys.get_foreign_key_columns(table)
        return [
            column
            for column in range(len(self.tables[table].header))
            if column not in foreign_key_columns
            and (table, column) not in self.keys.overridden_columns
            and len(self._get_values(table, column)) > 0
        ]

    def _get_values(self, table: str, column: int) -> pa.Array:
        """Return the distinct non-null values or list items of a column, normalised and cached."""
        if (table, column) not in self._value_cache:
            items = self.tables[table].body.select_columns([column]).explode_lists()
            values = normalise_key_values(items.get_distinct_values(0)).drop_null()
            self._value_cache[table, column] = values
        return self._value_cache[table, column]

    def _get_key_values(self, table: str) -> pa.Array:
        """Return the distinct values of the single-column primary key of `table`."""
        return self._get_values(table, self.key_columns[table])

    def _compute_inclusion_fraction(self, table: str, column: int, target: str) -> float:
        """Estimate, from a sample, the fraction of a column's distinct values in `target`'s key."""
        values = self._get_values(table, column)
        sample = values.take(np.arange(0, len(values), len(values) // _SAMPLE_SIZE + 1))
        return count_members(self._get_key_values(target), sample) / len(sample)

    def _is_copy_of_key(self, table: str, column: int) -> bool:
        """Return whether `column` nearly always equals the primary key of its own row.

        An id from another system may do so. As a foreign key, it would link each row to itself.
        """
        body = self.tables[table].body
        cells = body.columns[column]
        key = body.columns[self.key_columns[table]]
        is_equal = find_indices(cells.dictionary, key.dictionary)[get_codes(cells)] == get_codes(
            key
        )
        return is_equal.sum() > _MIN_COPY_FRACTION * (~body.mask_empty(column)).sum()

    def _is_numeric(self, table: str, column: int) -> bool:
        """Return whether the first distinct values of a column are all numbers."""
        sample = self._get_values(table, column)[:_SAMPLE_SIZE]
        return pc.match_substring_regex(sample, NUMBER_PATTERN).false_count == 0

    def _build_ambiguity_error(self, table: str, column: int, candidates: list[str]) -> GnnlitError:
        """Build the error that asks the user to choose a column's target among `candidates`."""
        column_name = self.tables[table].header[column]
        qualified_name = f"{table}.{column_name}"
        return GnnlitError(
            f"{self.tables[table].body.source}: cannot tell whether {column_name!r} refers to "
            f"{' or '.join(map(repr, candidates))}, whose keys have its values. Declare it with "
            f"--key {qualified_name}={candidates[0]}, or give --key {qualified_name}= if it refers "
            "to no table."
        )
