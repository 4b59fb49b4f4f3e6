import numpy as np

from gnnlit.features import screening


def test_attribute_matching_skips_attributes_that_heads_and_tails_lack(monkeypatch):
    positions = np.full((60, 1000), np.nan)
    positions[:30, 700] = positions[30:, 900] = np.linspace(0, 1, 30)
    positions[:, 5] = np.random.default_rng(0).random(60)
    triples = np.column_stack([np.arange(30), np.zeros(30, int), np.arange(30, 60)])
    column_counts = []
    compute_correlations = screening._compute_correlations

    def record_column_counts(left, right):
        column_counts.append((left.shape[1], right.shape[1]))
        return compute_correlations(left, right)

    monkeypatch.setattr(screening, "_compute_correlations", record_column_counts)
    (match,) = screening.screen_attribute_matches(triples, positions)
    assert (match.columns, match.target_column) == ((700,), 900)
    assert column_counts == [(2, 2)]
    assert screening.screen_attribute_matches(triples, np.full((60, 3), np.nan)) == []
