"""Outlier detection on features that need no training."""

import numpy as np

from gnnlit.cleaning.imputation.outliers import find_outliers

from .features import build_features


def test_swapped_coordinates_in_one_region_do_not_mask_each_other():
    generator = np.random.default_rng(0)
    regions = np.arange(240) % 8
    centres = np.column_stack([np.linspace(0, 35, 8), np.linspace(100, 60, 8)])
    numbers = np.vstack(
        [centres[regions] + generator.normal(size=(240, 2)), np.full((8, 2), np.nan)]
    )
    swapped = [0, 8, 16, 5]
    numbers[swapped] = numbers[swapped, ::-1]
    features = build_features([(city, 0, 240 + regions[city]) for city in range(240)], numbers)
    outliers = find_outliers(features, features.imputable_attributes).head(8)
    assert sorted(outliers["entity"]) == sorted(2 * swapped)
    detected_swaps = outliers.dropna(subset="swapped_with")
    assert len(detected_swaps) >= 4
    assert (detected_swaps["swapped_with"] != detected_swaps["attribute"]).all()
