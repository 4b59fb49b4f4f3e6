"""Tests of the segment operations and of top-k selection, against hand-computed values."""

import math

import pytest
import torch

from gnnlit import kernels

# Segment 1 is empty.
SEGMENT_IDS = torch.tensor([0, 0, 0, 2, 2])
VALUES = torch.tensor([1.0, 5.0, 2.0, 3.0, 3.0]).log()


def test_segment_max_is_negative_infinity_for_empty_segment():
    maxima = kernels.segment_max(VALUES, SEGMENT_IDS, 3)
    assert maxima.tolist() == pytest.approx([math.log(5), -math.inf, math.log(3)])


def test_segment_logsumexp_does_not_overflow_and_is_zero_for_empty_segment():
    logsumexps = kernels.segment_logsumexp(VALUES.double() + 1000, SEGMENT_IDS, 3)
    assert logsumexps.tolist() == pytest.approx([1000 + math.log(8), 0, 1000 + math.log(6)])


def test_segment_log_softmax_normalises_each_segment():
    probabilities = kernels.segment_log_softmax(VALUES, SEGMENT_IDS, 3).exp()
    assert probabilities.tolist() == pytest.approx([1 / 8, 5 / 8, 2 / 8, 1 / 2, 1 / 2])


def test_segment_log_softmax_weights_only_the_denominator():
    values = VALUES.clone().requires_grad_()
    log_weights = torch.tensor([2.0, 0.0, 1.0, 0.0, 0.0]).log()
    log_softmax = kernels.segment_log_softmax(values, SEGMENT_IDS, 3, log_weights)
    assert log_softmax.exp().tolist() == pytest.approx([1 / 4, 5 / 4, 2 / 4, 3, 3])
    (log_softmax[0] + log_softmax[3]).backward()
    assert values.grad.tolist() == pytest.approx([1 / 2, 0, -1 / 2, 1, 0])


def test_segment_weighted_sum_is_zero_for_empty_segment():
    values = torch.arange(10.0).view(5, 2)
    weights = torch.tensor([1.0, 0.0, 2.0, 0.5, 1.0])
    sums = kernels.segment_weighted_sum(values, weights, SEGMENT_IDS, 3)
    assert sums.tolist() == [[8, 11], [0, 0], [11, 12.5]]


def test_segment_orderings_are_descending_and_stable():
    assert kernels.segment_argsort(VALUES, SEGMENT_IDS).tolist() == [1, 2, 0, 3, 4]
    assert kernels.segment_rank(VALUES, SEGMENT_IDS).tolist() == [2, 0, 1, 0, 1]
    assert kernels.segment_top_k(VALUES, SEGMENT_IDS, 3, 2).tolist() == [[1, 2], [-1, -1], [3, 4]]


def test_segment_argsort_keeps_infinite_values_in_their_segment():
    values = torch.tensor([-math.inf, 0.0, 1.0, 0.0, math.inf])
    assert kernels.segment_argsort(values, SEGMENT_IDS).tolist() == [2, 1, 0, 4, 3]


def test_segment_softmax_runs_on_the_device_of_its_inputs():
    log_softmax = kernels.segment_log_softmax(VALUES.to("meta"), SEGMENT_IDS.to("meta"), 3)
    assert log_softmax.is_meta


@pytest.mark.parametrize(("column_count", "k"), [(3, 5), (70, 2), (5003, 7)])
def test_select_top_k_matches_topk(column_count, k):
    torch.manual_seed(0)
    scores = torch.randn(4, column_count)
    scores[0, -1] = 10  # in the columns that remain after grouping
    expected_scores, expected_columns = scores.topk(min(k, column_count))
    top_scores, top_columns = kernels.select_top_k(scores, k)
    assert torch.equal(top_scores, expected_scores)
    assert torch.equal(top_columns, expected_columns)
