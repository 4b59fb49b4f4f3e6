"""Tests of training and inference on a simulated GPU, against the results on the CPU."""

import pandas as pd
import pytest
import torch

import gnnlit
from gnnlit.evidence.ranker import Ranker

from .simulated import simulate_gpu

PERSON_COUNT = 120
TRIPLES = pd.DataFrame(
    [(f"p{i}", "lives in", f"t{i % 6}") for i in range(PERSON_COUNT)]
    + [
        (f"p{i}", "knows", f"p{(i + 6 * k) % PERSON_COUNT}")
        for i in range(PERSON_COUNT)
        for k in (1, 2, 3)
    ],
    columns=["head", "relation", "tail"],
)
AGES = pd.DataFrame(
    [(f"p{i}", 20 + i % 6 * 5 + i / 99) for i in range(PERSON_COUNT)], columns=["id", "age"]
)
TRAIN_OPTIONS = {"literals": AGES, "dim": 16, "epochs": 2, "cases": 200, "progress": False}


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """A run that was trained on the simulated GPU."""
    with simulate_gpu():
        run = gnnlit.train(TRIPLES, out=tmp_path_factory.mktemp("gpu") / "run", **TRAIN_OPTIONS)
    assert run.settings.device == "cuda"
    return run.path


def predict_for_unseen_entity(run):
    triples = pd.DataFrame([("new", "knows", "p1")], columns=TRIPLES.columns)
    return run.with_entities(triples=triples).predict(head="new", relation="lives in", top=1)


QUERIES = {
    "tails": lambda run: run.predict(head="p1", relation="lives in", include_known=True, top=2),
    "relations": lambda run: run.predict(head="p1", tail="t2"),
    "candidates": lambda run: run.predict(head="p1", relation="knows", candidates=["p2", "p25"]),
    "scores": lambda run: run.score(TRIPLES[:9]),
    "explanation": lambda run: run.explain(head="p1", relation="lives in", tail="t1").head(1),
    "ranks": lambda run: run.ranks(),
    "unseen entity": predict_for_unseen_entity,
}


@pytest.mark.parametrize("run_query", QUERIES.values(), ids=QUERIES)
def test_gpu_results_match_cpu_results(run_directory, run_query):
    with simulate_gpu():
        actual = run_query(gnnlit.load_run(run_directory, device="cuda"))
    expected = run_query(gnnlit.load_run(run_directory, device="cpu"))
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-3, atol=1e-4)


def test_rankers_and_their_scores_stay_on_gpu(run_directory, monkeypatch):
    device_types = set()
    original_method = Ranker.score_standardized_batch

    def record_device(ranker, batch, *arguments, **options):
        device_types.add(batch.features.device.type)
        return original_method(ranker, batch, *arguments, **options)

    monkeypatch.setattr(Ranker, "score_standardized_batch", record_device)
    with simulate_gpu():
        run = gnnlit.load_run(run_directory, device="cuda")
        run.predict(head="p1", relation="knows")
        assert run.stages.reranker.score_entities(torch.tensor([0]), torch.tensor([0])).is_cuda
    assert device_types == {"cuda"}


def test_sampled_training_learns_on_gpu(tmp_path):
    with simulate_gpu():
        run = gnnlit.train(TRIPLES, out=tmp_path, sampled=True, **TRAIN_OPTIONS)
    assert run.metrics["test"]["mrr"] > 0.85


def test_simulated_gpu_rejects_what_cuda_rejects():
    with simulate_gpu():
        on_gpu = torch.arange(3, device="cuda")
        on_cpu = torch.arange(3)
        assert (on_gpu[on_cpu].cpu() + on_cpu).tolist() == [0, 2, 4]
        with pytest.raises(RuntimeError, match="same device"):
            on_gpu[1:] + on_cpu[1:]
        with pytest.raises(RuntimeError, match="same device"):
            on_cpu[on_gpu]
        with pytest.raises(TypeError):
            (on_gpu * 2).numpy()
