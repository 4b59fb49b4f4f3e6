"""Tests of the mask that removes likely false negatives from a relation's softmax."""

import numpy as np
import pytest
import torch

from gnnlit.settings import Settings
from gnnlit.training import create_trainer

from ...graphs import build_classification_graph

GRAPH = build_classification_graph(lambda weight: weight > 50, width=1)
RECIPROCAL_CLASS_RELATION = 2  # the reciprocal of relation 0, which items answer


def test_only_items_without_class_are_masked():
    mask = create_trainer(GRAPH, Settings(dim=8, device="cpu")).objective.false_negative_mask
    unlabelled_items = np.setdiff1d(np.arange(400), GRAPH.train[GRAPH.train[:, 1] == 0, 0])
    actual = mask.is_masked[:, 0].nonzero().flatten().tolist()
    assert mask.relations.tolist() == [RECIPROCAL_CLASS_RELATION]
    assert actual == unlabelled_items.tolist()


def test_mask_affects_only_its_relation():
    mask = create_trainer(GRAPH, Settings(dim=8, device="cpu")).objective.false_negative_mask
    entity_count = len(mask.is_masked)
    is_unmasked = 1 - mask.is_masked[:, 0]
    relations = torch.tensor([RECIPROCAL_CLASS_RELATION, 0])
    offsets = mask.compute_logit_offsets(relations)
    probabilities = (offsets.query_factors @ offsets.candidate_factors.T).softmax(1)
    assert probabilities[0].tolist() == pytest.approx((is_unmasked / is_unmasked.sum()).tolist())
    assert probabilities[1].tolist() == pytest.approx([1 / entity_count] * entity_count)
