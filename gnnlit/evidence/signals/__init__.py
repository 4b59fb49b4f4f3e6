"""The built-in signals, which compute the ranker's features. Importing them registers them."""

from gnnlit.evidence.signals.base import LearnedArrays, Signal

# The order of registration is the order of a new run's feature columns.
# isort: off
from gnnlit.evidence.signals import (  # noqa: F401
    long_paths,
    classifier,
    similarity,
    numeric_differences,
    nearest_neighbours,
    token_overlap,
    short_paths,
    common_neighbours,
    shared_features,
    ridge,
    cardinality,
)
# isort: on

__all__ = ["LearnedArrays", "Signal"]
