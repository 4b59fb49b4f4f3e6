"""Sources made of named components: the files of a directory, sheets, or dictionary entries.

A component is a split, such as "train", or a table of literals, such as "descriptions".
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa

from gnnlit.data.options import ReadContext
from gnnlit.data.parsing.display_names import EXPLICIT_NAME_ATTRIBUTE
from gnnlit.data.parsing.literal_builder import DESCRIPTION_ATTRIBUTE
from gnnlit.data.readers.format import Format, MultiTableFormat
from gnnlit.data.schema.table_collections import parse_table_collection
from gnnlit.data.source_tables import SPLITS, LiteralTable, SourceTables
from gnnlit.data.table import Table
from gnnlit.errors import GnnlitError

_LITERAL_COMPONENTS = ("numerical_literals", "text_literals", "literals", "descriptions", "names")
_TEXT_ONLY_COMPONENTS = ("descriptions", "text_literals")
# These components have rows of an entity and a text, which is its value of the attribute.
_ATTRIBUTE_BY_COMPONENT = {"names": EXPLICIT_NAME_ATTRIBUTE, "descriptions": DESCRIPTION_ATTRIBUTE}
_COMPONENT_ALIASES = {
    "dev": "valid",
    "val": "valid",
    "validation": "valid",
    "numeric_literals": "numerical_literals",
}


def identify_component(name: str) -> str | None:
    """Return the split or literal component that a file, sheet or key `name` denotes, or None."""
    component = _COMPONENT_ALIASES.get(name.lower(), name.lower())
    return component if component in (*SPLITS, *_LITERAL_COMPONENTS) else None


def read_components(readers: Mapping[str, Format], context: ReadContext) -> SourceTables:
    """Read a graph with a predefined split from `readers`, which are keyed by component."""
    source_tables = SourceTables([], is_split=True)
    for split in SPLITS:
        if split in readers:
            source_tables.add_split(split, readers[split].read_as_split(context))
        else:
            context.add_note(f"There is no {split} split.")
    defer_literal_components(source_tables, readers, context)
    return source_tables


def defer_literal_components(
    source_tables: SourceTables, readers: Mapping[str, Format], context: ReadContext
) -> None:
    """Register the literal components among `readers`, to be read once the entities are known."""
    source_tables.deferred_readers += [
        partial(_read_literal_component, component, reader, context)
        for component, reader in readers.items()
        if component in _LITERAL_COMPONENTS
    ]


def _read_literal_component(
    component: str, reader: Format, context: ReadContext, entities: pa.Array
) -> list[LiteralTable]:
    """Read the literal tables of a component such as "names", with the layout that it implies."""
    if component in _ATTRIBUTE_BY_COMPONENT:
        tables = [reader.read_text_table(_ATTRIBUTE_BY_COMPONENT[component], context)]
    else:
        tables = reader.read_literal_tables(entities, (), context)
    return [replace(table, is_text=component in _TEXT_ONLY_COMPONENTS) for table in tables]


class _ParsedTable(Format):
    """A reader whose source is a `Table` that is already in memory."""

    @property
    def label(self) -> str:
        return self.source.source

    def parse_table(self) -> Table:
        return self.source


class ComponentFormat(MultiTableFormat):
    """A multi-table format whose tables may be named as splits and literal components."""

    def read_graph(self, context: ReadContext) -> SourceTables:
        return self.interpret_tables(self.read_tables(), context)

    def interpret_tables(self, tables: Mapping[str, Table], context: ReadContext) -> SourceTables:
        """Read `tables` as components if all are named so, and otherwise infer their roles."""
        components = {
            identify_component(name): table for name, table in tables.items() if len(table)
        }
        if "train" not in components or None in components:
            return parse_table_collection(self.label, tables, context)
        readers = {
            str(component): _ParsedTable(table, self.encoding)
            for component, table in components.items()
        }
        return read_components(readers, context)


class TableMapping(ComponentFormat, name="dictionary"):
    """A mapping from names to tables, each in any readable format."""

    label = "data frames"

    @classmethod
    def can_read(cls, source: object) -> bool:
        return isinstance(source, Mapping)

    def parse_tables(self) -> dict[str, Table]:
        tables = {}
        for name, source in self.source.items():
            table = Format.open(source, self.encoding).read_table()
            tables[str(name)] = replace(table, source=f"the table {name}")
        return tables

    def read_graph(self, context: ReadContext) -> SourceTables:
        """Read the entries as components if any key names a split, and else infer their roles."""
        sources = {identify_component(str(name)): source for name, source in self.source.items()}
        if sources.keys().isdisjoint(SPLITS):
            return super().read_graph(context)
        if "train" not in sources or None in sources or len(sources) < len(self.source):
            raise GnnlitError(
                f"Expected the key train and optionally valid and test; found {list(self.source)}."
            )
        readers = {
            str(component): Format.open(source, self.encoding)
            for component, source in sources.items()
        }
        return read_components(readers, context)
