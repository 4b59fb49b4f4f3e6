"""The notebooks that build.py writes, run in the quick mode."""

import importlib.util
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jupytext
import matplotlib.pyplot as plt
import pytest

from ..cli.conftest import reset_plugins  # noqa: F401

EXERCISES = Path(__file__).parents[2] / "exercises"
BUILD = runpy.run_path(str(EXERCISES / "build.py"))
SOURCES = {source.stem: source.read_text(encoding="utf-8") for source in BUILD["SOURCES"]}
URL = "file:///the teacher's/clone"
CHECK_PATTERN = re.compile(r"^check\((\w+)\)$", re.MULTILINE)

# Each row: a task, a piece of its solution, a wrong replacement, and the expected hint.
MUTATIONS = [
    ("build_graph", "relations + relation_count", "relations", "a type of its own"),
    ("build_graph", ", num_nodes=entity_count", "", "still a node"),
    ("get_successors", "return destinations", "return edges", "the edge's id"),
    ("compute_quantiles", "len(sorted_values)", "len(values)", "values that are present"),
    ("score_distmult", "dim=1", "dim=0", "summed over the triples"),
    ("score_distmult", "return ", "", "`return` missing"),
    ("score_all_tails", "entities.T", "entities.detach().T", "no gradient reaches `entities`"),
    (
        "compute_one_to_n_loss",
        "(scores, answers)\n",
        "(scores.exp().log(), answers)\n",
        "NaN or infinity",
    ),
    ("compute_filtered_rank", "[known_answers]", "[answer]", "raw rank"),
    ("compute_filtered_rank", ".sum() / 2", ".sum() * 0", "wins every tie"),
    ("apply_affine", "[e, literals]", "[literals, e]", "embedding comes first"),
    ("apply_gate", "z * h + (1 - z) * e", "z * e + (1 - z) * h", "swapped"),
    ("compute_logit", " / (1 - gate_value)", "", "inverts exp"),
    ("average_neighbours", "fn.mean", "fn.sum", "That is the sum"),
    ("average_neighbours", "graph.local_scope()", "torch.enable_grad()", "changed its argument"),
    ("compute_edge_norm", 'graph.edata["relation"] *', "0 *", "each relation separately"),
    ("apply_rgcn", "sources, _", "_, sources", "from the source's features"),
    ("apply_rgcn", "x @ weights", "x @ weights.mT", "transposed"),
    ("combine_bases", "->rij", "->rji", "transposed"),
    ("shuffle_columns", "~column.isnan()", "slice(None)", "missing values moved"),
    ("shuffle_columns", "numbers.clone()", "numbers", "changed its argument"),
    ("compute_paired_gain", "1 / ranks - 1 / baseline", "ranks - baseline", "differences in rank"),
    ("build_chained_triples", " (rule {number})", "", "share a node"),
    ("sum_tail_vectors", ".sum(dim=0)", ".mean(dim=0)", "That is the mean"),
    ("compute_matches_at_k", ".masked_fill(is_diagonal, torch.inf)", "", "its own neighbour"),
    ("find_nearest_neighbours", "np.inf", "0", "not its own neighbour"),
    ("compute_votes", "has_triple.mean", "has_triple.sum", "These are the counts"),
    (
        "compute_bidirectional_votes",
        "known.reciprocal(relations)",
        "relations",
        "reciprocal relation",
    ),
    ("compute_reliability_curve", "bin_count - 1", "bin_count", "not to one of its own"),
    (
        "compute_posterior_if_unrecorded",
        " / (1 - recorded_fraction)",
        "",
        "Divide by the fraction that has no record",
    ),
    ("remove_triples", "not in cited", "in cited", "Give the others"),
    (
        "compute_precision_at_k",
        "probabilities.argsort()",
        "(-probabilities).argsort()",
        "lowest probability",
    ),
]


@pytest.fixture(scope="module")
def build_directory(tmp_path_factory):
    """The directory of the built notebooks, with `course` importable and in quick mode."""
    directory = tmp_path_factory.mktemp("course")
    BUILD["build_notebooks"](directory, URL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COURSE_QUICK", "1")
        patch.syspath_prepend(directory / "student")
        plt.switch_backend("agg")
        yield directory
    for name in [name for name in sys.modules if name.split(".")[0] == "course"]:
        del sys.modules[name]


@pytest.fixture
def check_failed_type(build_directory):
    return importlib.import_module("course").CheckFailed


def read_code_cells(directory, name):
    """Return the sources of a notebook's code cells, without the installation cell."""
    notebook = jupytext.read(directory / f"{name}.ipynb")
    return [cell.source for cell in notebook.cells[1:] if cell.cell_type == "code"]


def read_first_cell(directory, name="1_graph"):
    return jupytext.read(directory / f"{name}.ipynb").cells[0].source


def find_task_cells(cells):
    """Map the name of each task to the cell that defines and checks it."""
    return {match[1]: cell for cell in cells if (match := CHECK_PATTERN.search(cell))}


def test_each_task_of_eight_notebooks_has_mutation():
    assert len(SOURCES) == 8
    assert set(CHECK_PATTERN.findall("".join(SOURCES.values()))) == {task for task, *_ in MUTATIONS}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.usefixtures("reset_plugins")
def test_solutions_pass_and_draw_plots(
    build_directory, name, capsys, monkeypatch, tmp_path_factory
):
    def record_figure():
        assert all(axes.has_data() for axes in plt.gcf().axes[:1])
        axes_counts.append(len(plt.gcf().axes))
        plt.close()

    axes_counts = []
    namespace = {"__name__": "__main__"}
    monkeypatch.setattr(plt, "show", record_figure)
    monkeypatch.chdir(directory := tmp_path_factory.mktemp("work"))
    for cell in read_code_cells(build_directory / "solutions", name):
        exec(cell, namespace)
    passed = re.findall(r"✓ (\w+)", capsys.readouterr().out)
    assert passed == CHECK_PATTERN.findall(SOURCES[name])
    assert len(passed) == SOURCES[name].count("BEGIN SOLUTION")
    assert len(axes_counts) >= 2
    assert all(axes_counts)
    assert not any(directory.iterdir())


@pytest.mark.parametrize("name", SOURCES)
def test_every_blank_task_fails(build_directory, name, check_failed_type):
    imports, *other_cells = read_code_cells(build_directory / "student", name)
    namespace = {}
    exec(imports, namespace)
    assert list(find_task_cells(other_cells)) == CHECK_PATTERN.findall(SOURCES[name])
    for task, cell in find_task_cells(other_cells).items():
        with pytest.raises(check_failed_type, match=f"{task} is not written yet"):
            exec(cell, namespace)
    text = (build_directory / "student" / f"{name}.ipynb").read_text(encoding="utf-8")
    assert "**Answer" not in text
    assert text.count("**Your answer.**") == text.count("**Question.**") > 0


@pytest.mark.parametrize("name", SOURCES)
def test_checker_gives_hint_for_each_mutation(build_directory, name, check_failed_type):
    imports, *other_cells = read_code_cells(build_directory / "solutions", name)
    namespace = {}
    exec(imports, namespace)
    for task, cell in find_task_cells(other_cells).items():
        for mutated_task, original, replacement, hint in MUTATIONS:
            if mutated_task != task:
                continue
            assert cell.count(original) == 1, (task, original)
            with pytest.raises(check_failed_type, match=re.escape(hint)):
                exec(cell.replace(original, replacement), namespace)
        exec(cell, namespace)  # later tasks call this one


@pytest.fixture
def installer(monkeypatch):
    """A fake of pip that records its commands, on a Python that lacks the modules `absent`."""

    def record_command(command, **_):
        installer.commands.append(command)
        return subprocess.CompletedProcess(command, installer.status, "", "no such repository")

    installer = SimpleNamespace(absent=(), status=0, commands=[])
    monkeypatch.setattr(subprocess, "run", record_command)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name not in installer.absent)
    return installer


def test_notebooks_share_first_cell(build_directory):
    first_cells = {
        read_first_cell(directory, name)
        for directory in build_directory.iterdir()
        for name in SOURCES
    }
    assert len(first_cells) == 1
    assert f"GNNLIT_URL = {URL!r}" in first_cells.pop()


@pytest.mark.parametrize("absent", ["gnnlit", "course", "dgl"])
def test_first_cell_installs_only_if_module_is_missing(build_directory, installer, absent):
    exec(cell := read_first_cell(build_directory / "student"), {})
    assert not installer.commands
    installer.absent = [absent]
    exec(cell, {})
    assert installer.commands == [
        [sys.executable, "-m", "pip", "install", f"git+{URL}", f"git+{URL}#subdirectory=exercises"],
        [sys.executable, "-m", "gnnlit.install_dgl"],
    ]


def test_first_cell_reports_installation_errors(build_directory, installer):
    installer.absent = ["gnnlit"]
    installer.status = 1
    with pytest.raises(RuntimeError, match="no such repository"):
        exec(read_first_cell(build_directory / "student"), {})
    with pytest.raises(RuntimeError, match="Set GNNLIT_URL"):
        exec(BUILD["FIRST_CELL"].read_text(encoding="utf-8"), {})
    assert len(installer.commands) == 1


def test_build_rejects_nonempty_directory(build_directory, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["build.py", str(build_directory)])
    with pytest.raises(SystemExit, match="2"):
        BUILD["main"]()
    assert "new or empty directory" in capsys.readouterr().err
