import numpy as np
import pandas as pd
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import gnnlit
from gnnlit.cleaning.audit.dataset import OBSERVED_LABEL, AuditDataset
from gnnlit.cleaning.audit.detection import estimate_log_error_probabilities
from gnnlit.cleaning.audit.folds import assign_audit_folds
from gnnlit.cleaning.audit.prevalence import (
    PRIOR_ERROR_RATE,
    estimate_error_rates,
    mark_separable_types,
)

TRIPLE_COLUMNS = ["head", "relation", "tail"]
WRONG_COUNTRIES = {"p3": "land4", "p77": "land0", "p140": "land2", "p201": "land1"}
FALSE_LABEL_PERSON = "p77"  # the person whose true citizenship is labelled false
OBSERVED_COUNT = 6000
CORRUPTIONS_PER_TYPE = 3000


def get_true_country(person):
    return f"land{int(person[1:]) // 40}"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """People are citizens of the country that their town is in, except for four errors."""
    people = [f"p{i}" for i in range(240)]
    rows = [(f"town{i}", "in", f"land{i // 4}", 1) for i in range(24)]
    rows += [(person, "lives in", f"town{i // 10}", 1) for i, person in enumerate(people)]
    rows += [(person, "born in", f"town{i // 10}", 1) for i, person in enumerate(people)]
    rows += [
        (person, "citizen of", WRONG_COUNTRIES.get(person, get_true_country(person)), 1)
        for person in people
    ]
    rows += [(FALSE_LABEL_PERSON, "citizen of", get_true_country(FALSE_LABEL_PERSON), 0)]
    triples = pd.DataFrame(rows, columns=[*TRIPLE_COLUMNS, "label"])
    output_directory = tmp_path_factory.mktemp("run")
    return gnnlit.train(
        triples, out=output_directory, dim=8, epochs=2, device="cpu", progress=False
    )


def test_errors_rank_first_with_their_corrections(run):
    suspects = run.audit(top=10)
    assert list(suspects)[:5] == [*TRIPLE_COLUMNS, "probability", "instead"]
    errors = suspects.head(4).set_index("head")
    assert errors["tail"].to_dict() == WRONG_COUNTRIES
    corrections = errors["instead"].drop(FALSE_LABEL_PERSON).to_dict()
    assert corrections == {person: get_true_country(person) for person in corrections}
    excluded = (get_true_country(FALSE_LABEL_PERSON), WRONG_COUNTRIES[FALSE_LABEL_PERSON])
    assert errors["instead"][FALSE_LABEL_PERSON] not in excluded
    assert suspects["probability"].is_monotonic_increasing
    assert errors["probability"].max() < 0.2
    assert suspects["probability"][4] > 0.8


def test_audit_is_independent_of_default_generator(run):
    """A draw at each optimizer step simulates another thread that uses the default generator."""
    reloaded_run = gnnlit.load_run(run.path)
    reloaded_run.predict(head="p0", relation="lives in")  # loads the model
    draws = []
    torch.manual_seed(5)
    with register_optimizer_step_post_hook(lambda *_: draws.append(torch.rand(()))):
        suspects = reloaded_run.audit(top=10)
    draws.append(torch.rand(()))
    torch.manual_seed(5)
    assert len(draws) > 100
    assert draws == [torch.rand(()) for _ in draws]
    pd.testing.assert_frame_equal(suspects, run.audit(top=10))


def test_every_triple_is_scored_once(run):
    suspects = run.audit(top=10_000)
    distinct_count = len(suspects.drop_duplicates(TRIPLE_COLUMNS))
    assert distinct_count == len(suspects) == suspects.attrs["facts"] == 744
    assert suspects.attrs["expected"] == pytest.approx((1 - suspects["probability"]).sum())
    with pytest.raises(gnnlit.GnnlitError, match="at least 1"):
        run.audit(top=0)


def test_inverse_triple_shares_fold_only_if_relation_always_has_one():
    pairs = [(i, i + 1) for i in range(0, 200, 2)]
    symmetric = [(a, 0, b) for a, b in pairs], [(b, 0, a) for a, b in pairs]
    inverse = [(a, 1, b) for a, b in pairs], [(b, 2, a) for a, b in pairs]
    partial = [(a + 200, 3, b + 200) for a, b in pairs], [(b + 200, 3, a + 200) for a, b in pairs]
    partial[1][50:] = [(b + 400, 3, a + 400) for a, b in pairs[50:]]
    triples = np.array([*symmetric, *inverse, *partial]).reshape(-1, 3)
    folds = assign_audit_folds(triples, 4, 16, np.random.default_rng(0)).reshape(3, 2, -1)
    assert (folds[:2, 0] == folds[:2, 1]).all()
    assert (folds[0, 0] != folds[1, 0]).all()  # another statement about the pair is evidence
    assert (folds[2, 0, :50] != folds[2, 1, :50]).all()


def sample_gaussian_mixture(error_counts):
    """Sample true triples around (0, 0), and errors of two types around (4, 0) and (0, 4).

    Returns the dataset, and each row's exact log density ratio of the three components to the
    observed mixture.
    """
    centres = torch.tensor([[0.0, 0], [4, 0], [0, 4]])
    counts = [OBSERVED_COUNT - sum(error_counts), *error_counts, *[CORRUPTIONS_PER_TYPE] * 2]
    components = torch.tensor([0, 1, 2, 1, 2]).repeat_interleave(torch.tensor(counts))
    features = centres[components] + torch.randn(len(components), 2)
    rows = torch.arange(len(components))
    labels = torch.where(rows < OBSERVED_COUNT, OBSERVED_LABEL, components - 1)
    log_densities = -torch.cdist(features, centres).square() / 2
    mixture_weights = components[:OBSERVED_COUNT].bincount(minlength=3) / OBSERVED_COUNT
    log_observed_density = (log_densities + mixture_weights.log()).logsumexp(1, keepdim=True)
    dataset = AuditDataset(features.half(), torch.zeros_like(rows), labels, rows % 16)
    return dataset, log_densities - log_observed_density


def test_error_rate_of_each_type_is_recovered():
    torch.manual_seed(0)
    dataset, log_ratios = sample_gaussian_mixture([600, 120])
    is_separable = mark_separable_types(dataset, log_ratios[:, 1:])
    error_rates = estimate_error_rates(dataset, log_ratios[:, 1:], is_separable)
    assert error_rates[0].tolist() == pytest.approx([0.1, 0.02], rel=0.15)


def test_inseparable_relation_keeps_prior_rate_beside_separable_one():
    """Relation 1 is a copy of relation 0 whose corruptions look just like its observed triples."""
    torch.manual_seed(0)
    dataset, log_ratios = sample_gaussian_mixture([600, 120])
    copy = dataset._replace(relations=dataset.relations + 1)
    dataset = AuditDataset(*map(torch.cat, zip(dataset, copy, strict=True)))
    log_ratios = torch.cat([log_ratios[:, 1:], 0.5 * torch.randn(len(log_ratios), 2)])
    is_separable = mark_separable_types(dataset, log_ratios)
    assert is_separable[[0, -1]].tolist() == [[True, True], [False, False]]
    error_rates = estimate_error_rates(dataset, log_ratios, is_separable)
    assert error_rates[0].tolist() == pytest.approx([0.1, 0.02], rel=0.15)
    assert error_rates[-1].tolist() == pytest.approx([PRIOR_ERROR_RATE] * 2)


def test_unpredictable_triples_are_not_suspects(tmp_path):
    rng = np.random.default_rng(3)
    triples = pd.DataFrame(rng.integers([150, 3, 150], size=(900, 3)), columns=TRIPLE_COLUMNS)
    triples = triples.astype(str).radd(["e", "r", "e"])
    run = gnnlit.train(triples, out=tmp_path, dim=8, epochs=1, evidence=False, progress=False)
    suspects = run.audit(top=len(triples))
    assert (suspects["probability"] < 0.5).mean() < 0.02
    assert suspects.attrs["expected"] < 0.05 * len(suspects)


def test_error_probabilities_approximate_bayes_posterior():
    torch.manual_seed(0)
    dataset, log_ratios = sample_gaussian_mixture([600, 0])
    expected = 1 - 0.9 * log_ratios[:OBSERVED_COUNT, 0].exp()
    actual = estimate_log_error_probabilities(dataset, seed=0).exp()
    assert (actual - expected).abs().mean() < 0.025
    assert actual.sum().item() == pytest.approx(600, rel=0.12)
