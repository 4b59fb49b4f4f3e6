"""The imputation models, on graphs that need no training."""

import numpy as np
import pytest

from gnnlit.cleaning.imputation.applicability import find_missing_entities
from gnnlit.cleaning.imputation.categories import predict_categories
from gnnlit.cleaning.imputation.dataset import ImputationDataset
from gnnlit.cleaning.imputation.formatting import format_values
from gnnlit.cleaning.imputation.group_statistics import compute_group_quantiles
from gnnlit.cleaning.imputation.missing_values import impute_attribute
from gnnlit.cleaning.imputation.numbers import predict_numbers
from gnnlit.features.literals import CategoricalAttribute

from .features import build_features


def build_dataset(features, attribute):
    return ImputationDataset(
        features,
        attribute,
        features.find_observed_entities(attribute),
        find_missing_entities(features, attribute),
    )


def test_weighted_quantiles_match_hand_computed_values():
    group_ids = np.array([2, 0, 0, 2, 0])
    values = np.array([4.0, 9, 1, 2, 5])
    quantiles = compute_group_quantiles(group_ids, values, np.array([1, 6, 1, 1, 3]), 3, (0.2, 0.5))
    np.testing.assert_array_equal(quantiles, [[5, 9], [np.nan, np.nan], [2, 3]])


def test_value_is_predicted_from_a_neighbour_with_a_constant_offset():
    numbers = np.full((200, 2), np.nan)
    numbers[100:, 1] = np.random.default_rng(0).uniform(1900, 2000, 100)
    true_values = numbers[100:, 1] - 30
    numbers[:80, 0] = true_values[:80]
    dataset = build_dataset(build_features([(i, 0, 100 + i) for i in range(100)], numbers), "a00")
    assert list(dataset.missing_entities) == list(range(80, 100))
    assert np.abs(predict_numbers(dataset).value[80:] - true_values[80:]).mean() < 0.2


@pytest.mark.parametrize("is_correlate_missing", [False, True])
def test_interval_coverage_holds_when_correlated_values_are_missing_together(is_correlate_missing):
    true_values = np.random.default_rng(0).normal(size=600)
    numbers = np.column_stack(
        [true_values, true_values + 0.01 * np.random.default_rng(1).normal(size=600)]
    )
    numbers[400:, 0] = np.nan
    if is_correlate_missing:
        numbers[400:, 1] = np.nan
    predictions = predict_numbers(build_dataset(build_features([], numbers), "a00"))
    assert ((predictions.low <= true_values) & (true_values <= predictions.high))[
        400:
    ].mean() == pytest.approx(0.9, abs=0.06)
    assert predictions.error == pytest.approx(0.8 if is_correlate_missing else 0.008, rel=0.3)


def test_interval_coverage_holds_when_a_category_is_missing_with_the_value():
    """The rarest makers build the smallest planes, which a missing maker must not imply."""
    makers = np.where(np.arange(600) % 20 == 0, 3 + np.arange(600) // 20, np.arange(600) % 3)
    true_values = np.where(makers < 3, 100 + 50 * makers, 4) + np.random.default_rng(0).normal(
        size=600
    )
    names = [f"maker {code:02}" for code in range(33)]
    category = CategoricalAttribute(names, np.arange(400), makers[:400], names)
    numbers = np.where(np.arange(600) < 400, true_values, np.nan)[:, None]
    predictions = predict_numbers(
        build_dataset(build_features([], numbers, {"maker": category}), "a00")
    )
    assert ((predictions.low <= true_values) & (true_values <= predictions.high))[
        400:
    ].mean() > 0.84
    assert predictions.error == pytest.approx(
        np.abs(predictions.value - true_values)[400:].mean(), rel=0.2
    )


def test_value_is_predicted_from_two_hop_indicators():
    planes = np.arange(200)
    flights = np.arange(200, 400)
    airlines = 400 + np.arange(200) % 4
    triples = np.column_stack([[*flights, *flights], np.repeat([0, 1], 200), [*planes, *airlines]])
    numbers = np.full((404, 1), np.nan)
    numbers[:160, 0] = 50 * (planes[:160] % 4 + 1)
    predictions = predict_numbers(
        ImputationDataset(build_features(triples, numbers), "a00", planes[:160], planes[160:])
    )
    assert predictions.value[160:] == pytest.approx(50 * (planes[160:] % 4 + 1), abs=5)


def test_type_relation_separates_entities_with_identical_relations():
    cycle_triples = [(i, 0, (i + 1) % 100) for i in range(100)]
    type_triples = [(i, 1, 100 + i % 2) for i in range(100)]
    numbers = np.full((102, 1), np.nan)
    numbers[:80:2, 0] = 1
    assert list(
        find_missing_entities(
            build_features(cycle_triples + type_triples, numbers, type_relations=[1]), "a00"
        )
    ) == [*range(80, 100, 2)]


def test_constant_attribute_is_predicted_exactly():
    numbers = np.where(np.arange(15) < 12, 7.0, np.nan)[:, None]
    features = build_features(
        [], numbers, {"c": CategoricalAttribute(["x"], np.arange(12), np.zeros(12, int))}
    )
    predictions = predict_numbers(build_dataset(features, "a00"))
    assert (predictions.low[-1], predictions.value[-1], predictions.high[-1]) == (7, 7, 7)
    assert predict_categories(build_dataset(features, "c")).probability[-1] == pytest.approx(
        12.5 / 13
    )


def test_rare_categories_are_predicted():
    """Each of 60 groups of five has its own value, which its last member lacks."""
    observed_entities = np.flatnonzero(np.arange(300) % 5 < 4)
    category = CategoricalAttribute(
        [f"v{i:02}" for i in range(60)], observed_entities, observed_entities // 5
    )
    features = build_features(
        [(i, 0, 300 + i // 5) for i in range(300)], np.empty((360, 0)), {"c": category}
    )
    predictions = predict_categories(build_dataset(features, "c"))
    assert list(predictions.codes[240:]) == list(range(60))
    assert predictions.probability[240:].min() > 0.9


def test_attribute_does_not_apply_to_entities_that_lack_common_relations():
    """0 to 59 are people, of whom 20 sing, and 60 to 79 are bands. Person 80 has one triple."""
    people = range(60)
    musicians = [*range(20), *range(60, 80)]
    triples = [(i, relation, 81 + relation) for i in people for relation in (0, 1, 2)]
    triples += [(i, relation, 81 + relation) for i in musicians for relation in (3, 4)]
    numbers = np.where((np.arange(86) < 60) & (np.arange(86) % 10 > 0), 1.0, np.nan)[:, None]
    assert list(find_missing_entities(build_features([*triples, (80, 0, 81)], numbers), "a00")) == [
        *people[::10],
        80,
    ]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("magnitude", [1e-300, 1e40, 1e160, 1e307])
@pytest.mark.parametrize("offset", [0, 8])
def test_extreme_magnitudes_are_imputed_as_accurately_as_ordinary_ones(magnitude, offset):
    groups = np.arange(200) % 4
    true_values = offset + 2 * groups - 3 + 0.1 * np.random.default_rng(0).normal(size=200)
    numbers = np.full((204, 2), np.nan)
    numbers[:160, 0] = true_values[:160] * magnitude
    numbers[:160, 1] = 1950 + groups[:160]  # years, so that the censoring model runs too
    numbers[:200:2, 0] = true_values[::2] * magnitude
    features = build_features([(i, 0, 200 + groups[i]) for i in range(200)], numbers)

    missing_entities = np.arange(161, 200, 2)
    table, report = impute_attribute(features, "a00", missing_entities)
    values = format_values(features.literals, "a00", table["value"].to_numpy(), is_stored=False)
    assert list(values / magnitude) == pytest.approx(list(true_values[missing_entities]), abs=0.4)
    assert report["error"] / magnitude == pytest.approx(0.08, abs=0.03)
    years, _ = impute_attribute(features, "a01", np.arange(160, 200))
    assert list(years["value"].round()) == list(1950 + groups[160:])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_one_huge_outlier_does_not_spoil_ordinary_values():
    groups = np.arange(200) % 4
    numbers = np.full((204, 1), np.nan)
    numbers[:160, 0] = 10 * groups[:160] - 15
    numbers[7, 0] = 1e308
    features = build_features([(i, 0, 200 + groups[i]) for i in range(200)], numbers)
    table, _ = impute_attribute(features, "a00", np.arange(160, 200))
    assert list(table["value"]) == pytest.approx(list(10 * groups[160:] - 15), abs=1)
