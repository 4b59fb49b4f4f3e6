import math

import pytest
import torch

from gnnlit import Settings
from gnnlit.calibration.calibrator import CalibrationParameters
from gnnlit.calibration.cardinality import CardinalityPrior
from gnnlit.calibration.temperature import fit_temperatures
from gnnlit.evaluation import Scorer
from gnnlit.inference import tasks
from gnnlit.inference.answers import find_top_answers, score_answers
from gnnlit.inference.tasks import EntityTask
from gnnlit.nn import DistMult, Sizes

NO_TRIPLES = torch.empty(0, 3, dtype=torch.int64)


def build_dot_product_scorer(embeddings, relation_count=1):
    """Build a scorer under which (h, r, t) scores embeddings[h] · embeddings[t]."""
    sizes = Sizes(len(embeddings), 2 * relation_count)
    decoder = DistMult(sizes, Settings(dim=embeddings.shape[1]))
    torch.nn.init.ones_(decoder.relations)
    return Scorer(decoder, embeddings)


def test_softmax_excludes_other_known_answers():
    # For (0, 0, ?), exp(score / 2) is e^0.5, 2, 3 and 5; entities 0 and 3 are known answers.
    embeddings = torch.tensor([[1.0, 0], *([2 * math.log(odds), 0] for odds in (2, 3, 5))])
    known_triples = torch.tensor([[0, 0, 0], [0, 0, 3]])
    task = EntityTask(build_dot_product_scorer(embeddings), known_triples, torch.tensor([2.0, 9.0]))
    answers = score_answers(task, torch.tensor([[0, 0, 1], [0, 0, 2], [0, 0, 3]]))
    assert answers.softmax_probabilities.tolist() == pytest.approx([2 / 5, 3 / 5, 5 / 10])
    assert answers.is_known.tolist() == [False, False, True]


@pytest.mark.parametrize("entity_count", [5, 1280, 1999])
def test_top_answers_match_full_sort(entity_count, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_SCORES_PER_BATCH", 1)
    embeddings = torch.randn(entity_count, 8, generator=torch.Generator().manual_seed(0))
    heads = torch.arange(70) % entity_count
    queries = torch.stack([heads, torch.zeros_like(heads)], dim=1)
    task = EntityTask(build_dot_product_scorer(embeddings), NO_TRIPLES)
    answers = find_top_answers(task, queries, top=10)
    expected = (embeddings[heads] @ embeddings.T).softmax(1).topk(min(entity_count, 10))
    assert answers.answer_ids.tolist() == expected.indices.flatten().tolist()
    torch.testing.assert_close(answers.softmax_probabilities, expected.values.flatten())


def test_fit_recovers_generating_temperatures():
    generator = torch.Generator().manual_seed(0)
    embeddings = torch.nn.functional.normalize(torch.randn(1000, 4, generator=generator)) * 4
    relations = torch.arange(1000) % 2
    expected = torch.tensor([1.5, 4.0])
    probabilities = (embeddings @ embeddings.T / expected[relations, None]).softmax(1)
    tails = torch.multinomial(probabilities, 1, generator=generator)[:, 0]
    valid = torch.stack([torch.arange(1000), relations, tails], dim=1)
    scorer = build_dot_product_scorer(embeddings, relation_count=3)
    fitted = fit_temperatures(scorer, NO_TRIPLES, valid)["entity"]
    assert fitted[:2] == pytest.approx(expected.tolist(), rel=0.1)
    assert fitted[0] < fitted[2] < fitted[1]  # a relation without triples gets the shared one


def test_single_correct_answer_does_not_give_certainty():
    scorer = build_dot_product_scorer(torch.tensor([[1.0, 0], [0, 1], [0, -1]]))
    valid = torch.tensor([[0, 0, 0]])
    temperatures = torch.tensor(fit_temperatures(scorer, NO_TRIPLES, valid)["entity"])
    answers = score_answers(EntityTask(scorer, valid, temperatures), valid)
    assert 0.5 < answers.softmax_probabilities < 0.9


def test_calibrated_probability_matches_formula():
    parameters = CalibrationParameters(
        log_missing_probability=torch.tensor([0.8]).log(),
        log_draw_count=torch.tensor([3.0]).log(),
        sharpness=torch.tensor([0.5]),
    )
    probability = parameters.compute_log_probabilities(torch.tensor([0.25]).log()).exp()
    assert probability.item() == pytest.approx(0.8 * (1 - 0.5**3))


def test_functional_relation_caps_probability_of_second_answer():
    """People 0 to 98 have one home each under relation 0, and person 99 has none."""
    homes = torch.tensor([[person, 0, 100 + person % 3] for person in range(99)])
    prior = CardinalityPrior(homes, NO_TRIPLES, relation_count=1)
    caps = prior.compute_max_probability(torch.tensor([5, 99, 100]), torch.tensor([0, 0, 1]))
    assert caps.tolist() == pytest.approx([20 * 0.5 / 100, 1, 1])
