"""Every built-in signal still computes what it did when `frozen_signals.npz` was written."""

from pathlib import Path

import numpy as np
import pytest

from gnnlit.evidence import CandidateBatch, QueryBatch, Signal
from gnnlit.evidence.graph_index import GraphIndex
from gnnlit.evidence.signals import cardinality, regression
from gnnlit.features.inputs import Inputs
from gnnlit.features.literals import CategoricalAttribute, Literals
from gnnlit.settings import Settings

from . import hub_graph
from .graphs import BUILT_IN_SIGNALS

SETTINGS = Settings.from_values(signals=BUILT_IN_SIGNALS, device="cpu", neighbourhoods=1)
# Other CPUs round differently. That shows most after a PCA, an SVD or SGD, and in float16 weights.
DEFAULT_TOLERANCE = 1e-4
TOLERANCES = {
    "classes": 1e-3,
    "text": 2e-3,
    "profile": 2e-3,
    "embedding": 1e-3,
    "ridge": 2e-2,
    "literal-ridge": 2e-2,
}
MIN_PROPOSAL_OVERLAP = 0.99  # rounding can swap near ties at the end of a list


def build_hub_graph_index():
    data = hub_graph.generate_hub_graph()
    categories = {}
    for name, codes in data.categories.items():
        entities = np.flatnonzero(codes >= 0)
        values = [f"v{code:03}" for code in range(codes.max() + 1)]
        categories[name] = CategoricalAttribute(values, entities, codes[entities])
    attribute_types = {"east": "number", "north": "number", "year": "date"}
    attribute_types |= dict.fromkeys(categories, "category")
    numbers = np.column_stack(list(data.numbers.values()))
    literals = Literals(list(data.numbers), attribute_types, numbers, categories, data.texts)
    inputs = Inputs.from_graph_data(
        data.triples, hub_graph.RELATION_COUNT, literals, data.names, data.vectors, SETTINGS
    )
    return GraphIndex.from_inputs(inputs, data.embeddings)


@pytest.fixture(scope="module")
def frozen():
    with np.load(Path(__file__).with_name("frozen_signals.npz")) as arrays:
        return dict(arrays)


@pytest.fixture(scope="module")
def candidates(frozen):
    return CandidateBatch.from_padded(QueryBatch(*frozen["queries"].T), frozen["candidates"])


@pytest.fixture(scope="module")
def signals(candidates):
    graph = build_hub_graph_index()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(regression, "MAX_FIT_ROWS", hub_graph.REDUCED_MAX_FIT_ROWS)
        monkeypatch.setattr(cardinality, "MAX_RELATIONS", hub_graph.REDUCED_MAX_RELATIONS)
        return {
            name: Signal.registry[name](graph, SETTINGS).ensure_fitted(candidates.queries.relations)
            for name in BUILT_IN_SIGNALS
        }


def test_registry_has_the_frozen_signals_in_the_same_order(frozen):
    frozen_names = [key.removesuffix("/features") for key in frozen if key.endswith("/features")]
    assert list(BUILT_IN_SIGNALS) == frozen_names


@pytest.mark.parametrize("name", BUILT_IN_SIGNALS)
def test_features_match_frozen_values(name, signals, candidates, frozen):
    expected = frozen[f"{name}/features"]
    assert (expected.std(0) > 0).all()
    assert list(signals[name].columns) == frozen[f"{name}/columns"].tolist()
    tolerance = TOLERANCES.get(name, DEFAULT_TOLERANCE)
    np.testing.assert_allclose(signals[name].measure(candidates), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("count", hub_graph.PROPOSAL_COUNTS)
@pytest.mark.parametrize("name", BUILT_IN_SIGNALS)
def test_proposals_match_frozen_values(name, count, signals, candidates, frozen):
    proposals = signals[name].propose(candidates.queries, count)
    expected = frozen.get(f"{name}/proposals_{count}")
    if expected is None:
        assert proposals is None
        return
    if count == max(hub_graph.PROPOSAL_COUNTS):
        proposals = proposals[::6]  # only every sixth of the long lists is stored
    assert proposals.shape == expected.shape
    np.testing.assert_array_equal(proposals < 0, expected < 0)
    is_retrieved = (expected[:, :, None] == proposals[:, None, :]).any(2)
    assert is_retrieved[expected >= 0].mean() >= MIN_PROPOSAL_OVERLAP


@pytest.mark.parametrize("name", BUILT_IN_SIGNALS)
def test_restored_signal_computes_identical_features(name, signals, candidates):
    signal = signals[name]
    state = {key: array.copy() for key, array in signal.export_state().items()}
    restored = type(signal).from_state(signal.known, SETTINGS, state)
    restored.ensure_fitted(candidates.queries.relations)
    np.testing.assert_array_equal(restored.measure(candidates), signal.measure(candidates))


@pytest.mark.parametrize("name", BUILT_IN_SIGNALS)
def test_from_state_rejects_unknown_key(name, signals):
    signal = signals[name]
    with pytest.raises(ValueError, match="array 'extra' is unknown"):
        type(signal).from_state(signal.known, SETTINGS, signal.learned | {"extra": np.zeros(1)})


@pytest.mark.parametrize("name", BUILT_IN_SIGNALS)
def test_kernels_leave_scratch_buffers_zeroed(name, signals, candidates):
    signal = signals[name]
    signal.measure(candidates)
    signal.propose(candidates.queries, 3)
    with signal.known.workspace.borrow_buffers(0) as buffers:
        assert not buffers.slots.any()
        assert not buffers.flags.any()
