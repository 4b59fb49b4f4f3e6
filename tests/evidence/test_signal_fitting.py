"""A signal's life cycle: construction, the explicit fitting step, and saved state."""

from dataclasses import replace

import numpy as np
import pytest

from gnnlit.evidence import CandidateBatch, QueryBatch, Signal
from gnnlit.evidence.signals import per_relation
from gnnlit.evidence.workspace import Workspace

from .graphs import SignalHarness, build_album_triples

PER_RELATION_SIGNALS = ["classes", "embedding"]


@pytest.fixture(scope="module")
def harness():
    return SignalHarness(build_album_triples(), ("linked",))


@pytest.fixture(scope="module")
def graph(harness):
    graph = harness.extractor.graph
    embeddings = np.random.default_rng(0).normal(size=(graph.entity_count, 4)).astype(np.float32)
    return replace(graph, embeddings=embeddings)


@pytest.fixture(scope="module")
def settings(harness):
    return harness.extractor.settings


@pytest.fixture(scope="module")
def candidates(harness):
    return CandidateBatch.from_triple(*harness.get_ids("t5", "genre", "g0"))


def test_only_first_fit_calls_learn(graph, settings):
    class CountingSignal(Signal):
        call_count = 0

        def learn(self):
            self.call_count += 1
            return {"total": np.array([len(self.known.triples)])}

    signal = CountingSignal(graph, settings)
    assert signal.call_count == 0
    assert signal.ensure_fitted().ensure_fitted([0]).learned == {"total": 171}
    assert signal.call_count == 1
    assert CountingSignal(graph, settings, {}).ensure_fitted().call_count == 0


@pytest.mark.parametrize("name", PER_RELATION_SIGNALS)
def test_measure_raises_for_unfitted_relation(name, graph, settings, candidates):
    signal = Signal.registry[name](graph, settings).ensure_fitted()
    with pytest.raises(RuntimeError, match=f"no model for relation {candidates.relations[0]}"):
        signal.measure(candidates)


@pytest.mark.parametrize("name", PER_RELATION_SIGNALS)
def test_restored_signal_uses_saved_models(name, graph, settings, candidates, monkeypatch):
    signal_class = Signal.registry[name]
    signal = signal_class(graph, settings)
    state = signal.export_state()
    monkeypatch.setattr(signal_class, "fit_relation_model", lambda *_: pytest.fail("refitted"))
    restored = signal_class.from_state(graph, settings, state).ensure_fitted(
        range(2 * graph.relation_count)
    )
    np.testing.assert_array_equal(restored.measure(candidates), signal.measure(candidates))


@pytest.mark.parametrize("name", PER_RELATION_SIGNALS)
def test_saved_models_do_not_leak_into_masked_graph(name, graph, settings, candidates):
    signal_class = Signal.registry[name]
    signal = signal_class(graph, settings)
    state = signal.export_state()
    masked_graph = graph.without_triples(graph.triples[:, 0] == candidates.heads[0])
    reused = signal_class(masked_graph, settings, state).ensure_fitted(candidates.relations)
    fresh = signal_class(masked_graph, settings).ensure_fitted(candidates.relations)
    relation = candidates.relations[0]
    weights = reused.get_relation_model(relation)["weights"]
    np.testing.assert_array_equal(weights, fresh.get_relation_model(relation)["weights"])
    assert not np.array_equal(weights, state[f"relation.{relation}.weights"])


def test_export_keeps_frequent_relations_within_byte_limit(harness, graph, settings, monkeypatch):
    model_bytes = 4 * 5 * 4
    monkeypatch.setattr(per_relation, "MAX_SAVED_MODEL_BYTES", 2 * model_bytes)
    state = Signal.registry["embedding"](graph, settings).export_state()
    album = harness.graph.relations.index("album")
    assert set(state) == {"centre", f"relation.{album}.weights", f"relation.{album + 3}.weights"}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("embedding", {"relation.2.weights": np.zeros((4, 4), np.float32)}, r"float32 \[4, 5\]"),
        ("embedding", {"relation.6.weights": np.zeros((4, 5), np.float32)}, "IDs below 6"),
        ("embedding", {"relation.2.extra": np.zeros(1)}, "relation 2, array 'extra' is unknown"),
        ("classes", {"relation.2.classes": np.array([0, 10_000])}, "outside the range"),
        ("classes", {"relation.2.classes": np.array([1, 0])}, "not strictly increasing"),
        ("classes", {"relation.2.classes": np.zeros(0, np.int64)}, "is empty"),
        ("classes", {"relation.0.classes": np.array([0, 1])}, "'features' is missing"),
    ],
)
def test_from_state_rejects_invalid_model(name, changes, message, graph, settings):
    signal_class = Signal.registry[name]
    state = signal_class(graph, settings).export_state() | changes
    with pytest.raises(ValueError, match=message):
        signal_class.from_state(graph, settings, state)


def test_candidate_batch_expands_queries_and_skips_padding():
    queries = QueryBatch(np.array([7, 8, 9]), np.array([0, 1, 2]))
    batch = CandidateBatch.from_padded(queries, np.array([[4, -1, 5], [-1, -1, -1], [-1, 6, -1]]))
    assert batch.offsets.tolist() == [0, 2, 2, 3]
    assert batch.query_indices.tolist() == [0, 0, 2]
    triples = np.column_stack([batch.heads, batch.relations, batch.tails])
    assert triples.tolist() == [[7, 0, 4], [7, 0, 5], [9, 2, 6]]


def test_workspace_reuses_only_idle_buffers_of_sufficient_length():
    workspace = Workspace()
    with workspace.borrow_buffers(4) as first, workspace.borrow_buffers(4) as concurrent:
        assert concurrent is not first
    with workspace.borrow_buffers(3) as reused:
        assert reused is first
    with workspace.borrow_buffers(5) as longer:
        assert len(longer.slots) == len(longer.flags) == 5


def test_workspace_discards_buffers_after_exception():
    workspace = Workspace()

    def interrupt_kernel():
        with workspace.borrow_buffers(4) as buffers:
            buffers.slots[0] = 1
            raise RuntimeError("interrupted")

    with pytest.raises(RuntimeError, match="interrupted"):
        interrupt_kernel()
    with workspace.borrow_buffers(4) as buffers:
        assert not buffers.slots.any()
