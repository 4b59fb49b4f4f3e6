"""One `Format` subclass for each input format. Importing a subclass registers it."""

# A class that is registered later is tried earlier. So the general readers come first here, and
# those that recognise a special case by its content come last.
from gnnlit.data.readers import delimited, directory, json_tables, workbook  # noqa: F401

# isort: split
from gnnlit.data.readers import dgl_graph, frames, id_directories, rdf  # noqa: F401

# isort: split
from gnnlit.data.readers import node_link, sqlite  # noqa: F401
from gnnlit.data.readers.format import Format, TableSource, read_table

__all__ = ["Format", "TableSource", "read_table"]
