"""Export of a run's embeddings and predicted links in standard file formats."""

from gnnlit.inference.export.files import export
from gnnlit.inference.export.links import new_links

__all__ = ["export", "new_links"]
