"""The encoding of numbers, categories, texts and vectors as node features."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gnnlit.errors import GnnlitError
from gnnlit.features import controls
from gnnlit.features.inputs import Inputs
from gnnlit.features.literals import CategoricalAttribute
from gnnlit.features.space import FeatureSpace
from gnnlit.settings import Settings
from gnnlit.storage.schema.inputs import StoredInputs, decode_inputs, encode_input_arrays
from gnnlit.storage.schema.manifest import StoredSizes
from gnnlit.utils.limits import LIMITS

from ..graphs import build_literals

NAN = np.nan
COLOURS = {
    "colour": CategoricalAttribute(["blue", "red"], np.array([0, 1, 1, 2]), np.array([1, 0, 1, 1]))
}


def encode_literals(numbers, categories=None, texts=None, vectors=None, **options):
    literals = build_literals(np.column_stack([numbers]), categories, texts)
    return FeatureSpace.fit(literals, vectors, Settings(**options)).encode(literals, vectors)


def test_quantile_encoding_interpolates_between_bins():
    features = encode_literals([5, 1000, -3, 5]).literals
    assert features.tolist() == [[0.5, 0.5], [0.125, 0.875], [0.875, 0.125], [0.5, 0.5]]


def test_minmax_encoding_matches_literale():
    features = encode_literals([[-10, 2], [NAN, 4], [30, NAN]], literal_encoding="minmax").literals
    assert features.tolist() == [[0, 0.5], [0.25, 1], [1, 0]]


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(-1000, 1000), min_size=1, max_size=300))
def test_quantile_encoding_is_invariant_to_monotone_transforms(values):
    values = np.array(values, float)
    for transformed in (1e9 + values, 1e-3 * values, 1000 * values, values**3, np.exp(values / 10)):
        np.testing.assert_array_equal(
            encode_literals(transformed).literals, encode_literals(values).literals
        )


def test_close_and_huge_values_stay_distinct():
    features = encode_literals([20240100, 20240101, 1e39, 1e-3]).literals
    assert features[:, 1].tolist() == [0.375, 0.625, 0.875, 0.125]


def test_zero_is_not_missing():
    assert encode_literals([0, NAN, 1]).literals.tolist() == [[0.75, 0.25], [0, 0], [0.25, 0.75]]


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [("quantile", [[1, 1, 0], [1, 0, 0]]), ("minmax", [[0, 1, 0], [0, 0, 0]])],
)
def test_constant_single_and_empty_columns(encoding, expected):
    numbers = [[7, 3, NAN], [7, NAN, NAN]]
    assert encode_literals(numbers, literal_encoding=encoding).literals.tolist() == expected


def test_restored_space_encodes_single_entity_as_in_training():
    numbers = np.arange(101.0)[:, None]
    texts = [f"a {'red' if row % 2 else 'blue'} thing" for row in range(101)]
    no_triples = np.empty((0, 3), np.int64)
    literals = build_literals(numbers, texts=texts)
    inputs = Inputs.from_graph_data(
        no_triples, 1, literals, [""] * 101, None, Settings(neighbourhoods=0)
    )
    training_encoding = inputs.encoded
    sizes = StoredSizes(
        entities=101,
        relations=2,
        literals=training_encoding.literals.shape[1],
        vectors=training_encoding.vectors.shape[1],
        literal_edge_types=0,
        attributes=1,
    )
    record_json = StoredInputs.from_inputs(inputs).model_dump_json(by_alias=True)
    record = StoredInputs.model_validate_json(record_json)
    tensors = encode_input_arrays(inputs)
    restored_space = decode_inputs(record, tensors, sizes, no_triples, no_triples).space
    single_encoding = restored_space.encode(build_literals([[50]], texts=[texts[50]]))
    for matrix, row in zip(training_encoding, single_encoding, strict=True):
        np.testing.assert_array_equal(matrix[50:51], row)
    assert single_encoding.literals.tolist() == [[0.5, 0.5]]
    assert numbers[:, 0].tolist() == list(range(101))


def test_categories_are_multi_hot_in_order_of_frequency():
    features = encode_literals(np.empty((4, 0)), COLOURS)
    assert features.literals.tolist() == [[1, 0], [1, 1], [1, 0], [0, 0]]
    np.testing.assert_array_equal(features.positions[:, 0], [0.25, 0.75, 0.25, NAN])


def test_texts_with_shared_words_are_close():
    texts = ["river in Spain", "River in Peru", "jazz singer", "blues singer", "", "東京", "京都"]
    vectors = encode_literals(np.empty((7, 0)), texts=texts).vectors
    topics = np.array([0, 0, 1, 1, NAN, 2, 2])
    np.testing.assert_allclose(vectors @ vectors.T, topics[:, None] == topics, atol=1e-5)


def test_texts_without_shared_words_have_no_features():
    assert encode_literals(np.empty((2, 0)), texts=["one", "two"]).vectors.shape == (2, 0)


@pytest.mark.parametrize(
    ("modality", "widths"),
    [("numbers", (2, 0)), ("categories", (2, 0)), ("text", (0, 1)), ("vectors", (0, 3))],
)
def test_modalities_setting_selects_feature_blocks(modality, widths):
    features = encode_literals([1, 2, 3], COLOURS, ["a", "a", ""], np.eye(3), modalities=[modality])
    assert (features.literals.shape[1], features.vectors.shape[1]) == widths


def test_shuffle_preserves_missingness_and_value_distribution():
    values = np.where(np.arange(30) % 3, np.arange(30.0), NAN)
    texts = ["" if np.isnan(value) else str(value) for value in values]
    original = build_literals(values[:, None].copy(), COLOURS, texts)
    literals, vectors = controls.shuffle_literals(original, np.nan_to_num(values)[:, None], seed=1)
    text_values = np.array([float(text or NAN) for text in literals.texts])
    for column in (literals.numbers[:, 0], text_values, np.where(vectors, vectors, NAN)[:, 0]):
        np.testing.assert_array_equal(np.isnan(column), np.isnan(values))
        np.testing.assert_array_equal(np.sort(column), np.sort(values))
        assert (column == values).sum() < 5
    assert set(literals.categories["colour"].entities) == {0, 1, 2}
    np.testing.assert_array_equal(original.numbers[:, 0], values)


def test_presence_only_leaves_one_feature_for_each_attribute():
    literals, _ = controls.reduce_to_presence(build_literals([[1], [NAN], [3], [4]], COLOURS), None)
    features = FeatureSpace.fit(literals, None, Settings()).encode(literals)
    assert features.literals.tolist() == [[1, 1], [0, 1], [1, 1], [1, 0]]


def test_categorical_attributes_divide_fixed_feature_budget():
    rows = np.arange(50)
    category = CategoricalAttribute([f"v{row:02}" for row in rows], rows, rows)
    features = encode_literals(np.empty((50, 0)), {f"c{index}": category for index in range(128)})
    assert features.literals.shape == (50, 128 * 16)


def test_encode_rejects_feature_matrix_over_limit(monkeypatch):
    monkeypatch.setitem(LIMITS, "cells in the table of entities by literal features", 5)
    with pytest.raises(GnnlitError, match="has 6 cells"):
        encode_literals([1, 2, 3])
