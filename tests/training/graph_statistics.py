"""Graph statistics for the recipes' tests."""

from gnnlit.training import GraphStatistics


def build_statistics(entity_count, triple_count, query_count, redundancy):
    """Build the statistics of a graph that has one relation and a validation split."""
    return GraphStatistics(
        entity_count=entity_count,
        relation_count=1,
        triple_count=triple_count,
        query_count=query_count,
        valid_count=100,
        redundancy=redundancy,
    )


LARGE_DENSE = build_statistics(15_000, 270_000, 150_000, redundancy=0.4)  # like FB15k-237
