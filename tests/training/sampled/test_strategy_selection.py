"""Tests of when training is sampled, and of the memory check that rejects a job in advance."""

import re

import numpy as np
import pytest

import gnnlit
from gnnlit import GnnlitError, Settings
from gnnlit.training import memory, system_memory
from gnnlit.training.distributed import DistributedContext
from gnnlit.training.planning import plan_training
from gnnlit.training.recipes import resolve_settings, sampling
from scripts.benchmarks.synthetic import generate_graph

from ..graph_statistics import build_statistics

SMALL_STATISTICS = build_statistics(50_000, 250_000, 250_000, redundancy=0.0)
LARGE_STATISTICS = build_statistics(200_000, 1_000_000, 1_000_000, redundancy=0.0)
UNSUPPORTED_SETTINGS = [
    {"baseline": "kbln"},
    {"negatives": 4},
    {"recipe": "paper"},
    {"label_smoothing": 0.1},
]


def resolve_on_cpu(statistics, worker_count=1, **settings):
    return resolve_settings(
        Settings.from_values(device="cpu", **settings), statistics, worker_count
    )


def test_graph_size_and_worker_count_select_sampling_unless_overridden():
    assert not resolve_on_cpu(SMALL_STATISTICS).sampled
    assert resolve_on_cpu(LARGE_STATISTICS).sampled
    assert resolve_on_cpu(SMALL_STATISTICS, worker_count=2).sampled
    assert resolve_on_cpu(SMALL_STATISTICS, sampled=True).sampled
    assert not resolve_on_cpu(LARGE_STATISTICS, sampled=False).sampled
    explicit_values = {
        "batch_size": 7,
        "validation_triples": 0,
        "learning_rate": 0.5,
        "hide_batch": False,
    }
    assert (
        resolve_on_cpu(LARGE_STATISTICS, **explicit_values).model_dump(include=set(explicit_values))
        == explicit_values
    )
    assert resolve_on_cpu(LARGE_STATISTICS).hide_batch
    saved = resolve_on_cpu(LARGE_STATISTICS)
    assert resolve_settings(saved.to_requested(), LARGE_STATISTICS) == saved  # as on resuming
    with pytest.raises(GnnlitError, match="without torchrun"):
        resolve_on_cpu(SMALL_STATISTICS, worker_count=2, sampled=False)


@pytest.mark.parametrize("options", UNSUPPORTED_SETTINGS, ids=str)
def test_unsupported_objectives_use_full_training_or_are_rejected(options):
    assert not resolve_on_cpu(LARGE_STATISTICS, **options).sampled
    for forcing_option in ({"sampled": True}, {"worker_count": 2}):
        with pytest.raises(GnnlitError, match=r"Sampled training .* --no-sampled"):
            resolve_on_cpu(SMALL_STATISTICS, **options, **forcing_option)


def test_oversized_job_is_rejected_with_flags_that_fit(tmp_path):
    graph = generate_graph(50_000, 5, 50_000)
    options = {"dim": 4096, "device": "cpu"}
    with pytest.raises(GnnlitError, match=r"needs about .* 2\.0 GB is available") as error:
        gnnlit.train(graph, out=tmp_path / "run", memory=2, progress=False, **options)
    assert not (tmp_path / "run").exists()
    dim = int(re.search(r"or with --dim (\d+)", str(error.value))[1])
    assert (
        plan_training(graph, Settings.from_values(**options | {"dim": dim}), 2).memory.total <= 2e9
    )
    with pytest.raises(GnnlitError):
        plan_training(graph, Settings.from_values(**options | {"dim": 2 * dim}), 2)


def test_memory_estimate_without_reranking_matches_measurement():
    """This job's peak was measured at 1.81 GB, of which 0.79 GB is the idle process."""
    sizes = gnnlit.nn.Sizes(200_000, 40, literals=6)
    estimate = memory.estimate_memory(
        sizes, 10**6, resolve_on_cpu(LARGE_STATISTICS, dim=128, evidence=False)
    )
    assert estimate.total - memory.PROCESS_BYTES == pytest.approx(1.02e9, rel=0.1)


def test_model_memory_is_divided_among_workers():
    sizes = gnnlit.nn.Sizes(5_000_000, 40)
    settings = resolve_on_cpu(LARGE_STATISTICS)
    single_worker_bytes, four_worker_bytes = (
        memory.estimate_memory(sizes, 10**7, settings, count).model for count in (1, 4)
    )
    assert single_worker_bytes > 3 * 4 * 5_000_000 * settings.dim
    assert four_worker_bytes == pytest.approx(single_worker_bytes / 4, rel=0.01)


def test_only_main_machine_needs_memory_for_reranker():
    estimate = memory.MemoryEstimate(host=2, model=1, ranker=9)
    main_context, remote_context = (
        DistributedContext(rank, world_size=8, local_world_size=4) for rank in (0, 4)
    )
    assert 4 * estimate.amortise_over_workers(main_context, "cpu").total == 4 * 2 + 3 * 1 + 9
    assert estimate.amortise_over_workers(main_context, "cuda").ranker == 9 / 4
    assert estimate.amortise_over_workers(remote_context, "cpu").total == 2 + 1
    assert estimate.amortise_over_workers(DistributedContext(), "cpu") == estimate


def test_memory_estimate_includes_neighbours_of_hub():
    sizes = gnnlit.nn.Sizes(5_000_000, 40)
    settings = resolve_on_cpu(LARGE_STATISTICS)
    uniform_bytes, hub_bytes = (
        memory.estimate_memory(sizes, 10**7, settings, 4, max_degree).model
        for max_degree in (9, 10**6)
    )
    assert hub_bytes - uniform_bytes == pytest.approx(3 * 4 * 10**6 * settings.dim, rel=0.05)


def test_available_memory_respects_cgroup_limit(tmp_path, monkeypatch):
    (tmp_path / "jobs/job1").mkdir(parents=True)
    (tmp_path / "jobs/job1/memory.max").write_text("max\n")
    (tmp_path / "jobs/memory.max").write_text("1000000\n")
    (tmp_path / "cgroup").write_text("0::/jobs/job1\n")
    monkeypatch.setattr(system_memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(system_memory, "_PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    assert system_memory.get_available_memory(process_count=2) == 500_000


def test_ablation_rejects_distributed_launch(monkeypatch, tmp_path):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(GnnlitError, match="without torchrun"):
        gnnlit.ablate("world", out=tmp_path)


@pytest.mark.parametrize("amount", [0, -1, float("nan"), "8"])
def test_memory_limit_must_be_positive_number(amount):
    with pytest.raises(GnnlitError, match="gigabytes above 0"):
        gnnlit.train("no such file.csv", memory=amount)


def test_memory_estimate_includes_vectors_and_advice_uses_valid_dims():
    graph = generate_graph(1000, 2, 3000)
    without_vectors = plan_training(graph, Settings(), 99)
    with_vectors = plan_training(graph, Settings(), 99, vectors=np.zeros((1000, 5000), np.float32))
    assert with_vectors.memory.total - without_vectors.memory.total > 4 * 1000 * 5000
    block_settings = Settings(encoder="rgcn", rgcn_form="block", rgcn_bases=50, dim=200)
    with pytest.raises(GnnlitError, match="GB is available"):
        plan_training(graph, block_settings, 0.1)


def test_resumed_ablation_keeps_strategy_of_first_run(monkeypatch, tmp_path):
    graph = generate_graph(100, 2, 400, attributes=1)
    options = {"seeds": 1, "dim": 8, "epochs": 1, "device": "cpu", "progress": False, "memory": 9}
    gnnlit.ablate(graph, out=tmp_path, variants=["lookup"], **options)
    monkeypatch.setitem(sampling.MAX_FULL_GRAPH_ENTITIES, "cpu", 10)
    gnnlit.ablate(graph, out=tmp_path, variants=["lookup", "full"], **options)
    assert not gnnlit.load_run(tmp_path / "full-0").settings.sampled
