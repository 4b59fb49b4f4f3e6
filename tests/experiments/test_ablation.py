import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import gnnlit
from gnnlit import GnnlitError
from gnnlit.experiments.ablation import study
from gnnlit.experiments.ablation.conclusion import format_conclusion
from gnnlit.experiments.ablation.plot import save_plot
from gnnlit.experiments.ablation.results import TripleGroup, VariantRanks, group_test_triples
from gnnlit.experiments.ablation.variants import build_variant_settings
from gnnlit.nn import Decoder
from gnnlit.training import Trainer
from gnnlit.training.recipes import RECIPES

QUICK_OPTIONS = {"dim": 8, "epochs": 2, "device": "cpu", "progress": False}
FIRST_HALF = np.arange(40)
SECOND_HALF = np.arange(40, 80)
GROUPS = [
    TripleGroup("all", "all", np.arange(80)),
    TripleGroup("relation", "near", FIRST_HALF),
    TripleGroup("relation", "far", SECOND_HALF),
    TripleGroup("degree", "1", FIRST_HALF),
    TripleGroup("degree", "2", SECOND_HALF),
]


def build_ranks(seed_count=3, groups=GROUPS, **rank_pairs):
    """Give each variant one constant rank in the first 40 triples, and one in the last 40."""
    ranks = {
        variant: np.tile(np.repeat(np.array(pair, float), 40)[:, None], (seed_count, 1, 2))
        for variant, pair in rank_pairs.items()
    }
    return VariantRanks(ranks, groups)


@pytest.fixture
def run_ablation(town, tmp_path, monkeypatch):
    """A function that runs a small ablation in tmp_path/study, without drawing its plot."""

    def touch_plot_files(table, title, paths):
        for path in paths:
            path.touch()

    def run_ablation(source=town, **options):
        defaults = {"out": tmp_path / "study", "seeds": 1, "variants": ["lookup"]}
        return gnnlit.ablate(source, **QUICK_OPTIONS | defaults | options)

    monkeypatch.setattr(study, "save_plot", touch_plot_files)
    return run_ablation


def test_progress_mentions_validation_sample(run_ablation, capsys):
    run_ablation(validation_triples=3, progress=True)
    assert "ranks a fixed sample of 3 of the" in capsys.readouterr().err


def test_variant_settings_override_recipe():
    variants = build_variant_settings(gnnlit.Settings(recipe="paper"), None, {})
    keys = ("encoder", "fusion", "shuffle_literals", "presence_only")
    explicit_values = {
        name: tuple(map(settings.get_explicit_values().get, keys))
        for name, settings in variants.items()
    }
    assert explicit_values == {
        "lookup": ("lookup", "none", None, None),
        "gate": ("lookup", "gate", None, None),
        "linear": ("lookup", "linear", None, None),
        "messages": ("mp", "none", None, None),
        "edges": ("mp", "edges", None, None),
        "full": ("mp", None, None, None),
        "shuffled": ("mp", None, True, None),
        "presence": ("mp", None, None, True),
    }


def test_table_matches_metrics_of_runs_on_shared_split(run_ablation, town):
    ablation = run_ablation(town / "train.txt", seeds=2, seed=5, literals=town / "literals.txt")
    runs = [gnnlit.load_run(ablation.path / f"lookup-{seed}") for seed in (5, 6)]
    assert runs[0].triples["test"].tolist() == runs[1].triples["test"].tolist()
    mrrs = [run.metrics["test"]["mrr"] for run in runs]
    assert mrrs[0] != mrrs[1]
    table = ablation.table.set_index(["by", "group"])
    assert table.loc[("all", "all"), "mrr_by_seed"] == pytest.approx(mrrs)
    assert table.loc[("all", "all"), "std"] == pytest.approx(np.std(mrrs, ddof=1))
    by_relation = pd.concat(run.evaluate_relations() for run in runs).groupby("relation")["mrr"]
    assert table.loc["relation", "mrr"].to_dict() == pytest.approx(by_relation.mean().to_dict())
    assert json.loads((ablation.path / "ablation.json").read_text()) == ablation.summary()


def test_triple_degree_is_minimum_of_entity_degrees():
    columns = ["head", "relation", "tail"]
    train = pd.DataFrame(
        [("hub", "r", leaf) for leaf in "abcd"] + [("a", "r", "b")], columns=columns
    )
    test = pd.DataFrame([("a", "s", "hub"), ("hub", "s", "c"), ("new", "r", "a")], columns=columns)
    groups = group_test_triples(gnnlit.load_graph({"train": train, "test": test}))
    assert [(grouping, name, rows.tolist()) for grouping, name, rows in groups[1:]] == [
        ("relation", "s", [0, 1]),
        ("relation", "r", [2]),
        ("degree", "0", [2]),
        ("degree", "1", [1]),
        ("degree", "2", [0]),
    ]


def test_resume_repeats_no_finished_epoch(run_ablation, monkeypatch, tmp_path):
    uninterrupted = run_ablation(out=tmp_path / "uninterrupted", variants=["lookup", "full"])
    started_epochs = []
    train_epoch = Trainer.train_epoch

    def interrupt_fourth_epoch(trainer):
        started_epochs.append((trainer.settings.encoder, len(trainer.history) + 1))
        if len(started_epochs) == 4:
            raise KeyboardInterrupt
        train_epoch(trainer)

    monkeypatch.setattr(Trainer, "train_epoch", interrupt_fourth_epoch)
    with pytest.raises(KeyboardInterrupt):
        run_ablation(variants=["lookup", "full"])
    resumed = run_ablation(variants=["lookup", "full"])
    assert started_epochs == [("lookup", 1), ("lookup", 2), ("mp", 1), ("mp", 2), ("mp", 2)]
    pd.testing.assert_frame_equal(resumed.table, uninterrupted.table)


def test_new_runs_inherit_recipe_values_of_earlier_release(run_ablation, monkeypatch):
    select_fast_values = RECIPES["fast"]
    earlier_values = {"validate_every": 8, "patience": 7, "learning_rate": 0.0625}

    def read_values(run_name):
        settings = gnnlit.load_run(ablation.path / run_name).settings
        return {name: getattr(settings, name) for name in earlier_values}

    options = {"recipe": "fast", "epochs": 8, "evidence": False}
    with monkeypatch.context() as patch:
        patch.setitem(RECIPES, "fast", lambda *args: select_fast_values(*args) | earlier_values)
        run_ablation(**options)
    extra = {"slow": {"learning_rate": 0.01}, "long": {"epochs": 24}}
    ablation = run_ablation(seeds=2, variants=["lookup", "gate"], extra=extra, **options)
    for run_name in ("lookup-0", "lookup-1", "gate-0", "gate-1"):
        assert read_values(run_name) == earlier_values
    assert read_values("slow-0") == earlier_values | {"learning_rate": 0.01}
    assert read_values("long-0")["learning_rate"] == earlier_values["learning_rate"]
    assert read_values("long-0")["validate_every"] != 8  # it depends on the variant's epochs
    assert read_values("long-1") == read_values("long-0")


def test_changed_data_or_settings_are_rejected_even_for_new_variant(run_ablation, town):
    run_ablation(penalty=0.1)
    with pytest.raises(GnnlitError, match=r"penalty was 0\.1 and is not given"):
        run_ablation(variants=["full"])
    graph = gnnlit.load_graph(town)
    with pytest.raises(GnnlitError, match="the train triples differ"):
        run_ablation(replace(graph, train=graph.train[1:]), variants=["full"], penalty=0.1)


def test_setup_file_keeps_released_keys_and_rejects_unknown_ones(run_ablation):
    path = run_ablation().path / "ablation-setup.json"
    setup = json.loads(path.read_text())
    shared = {"seed": 0, "dim": 8, "epochs": 2}
    assert setup == {
        "data": setup["data"],
        "settings": shared,
        "variants": {"lookup": shared | {"encoder": "lookup", "fusion": "none"}},
        "code": {"lookup": {}},
    }
    assert setup["data"]["train triples"]["count"] == 260

    del setup["code"]  # the first release did not write it
    path.write_text(json.dumps(setup))
    assert run_ablation().seeds == [0]
    path.write_text(json.dumps(setup | {"unknown": 1}))
    with pytest.raises(GnnlitError, match=r"ablation-setup\.json .*unknown"):
        run_ablation()


def test_custom_decoder_variant_is_trained_and_its_changes_are_rejected(run_ablation, monkeypatch):
    monkeypatch.setattr(Decoder, "registry", dict(Decoder.registry))

    class Shifted(Decoder, name="shifted"):
        def query(self, heads, relations):
            return heads + relations

    ablation = run_ablation(extra={"custom": {"decoder": "shifted"}})
    assert ablation.table["variant"].unique().tolist() == ["lookup", "custom"]
    assert gnnlit.load_run(ablation.path / "custom-0").settings.decoder == "shifted"
    with pytest.raises(GnnlitError, match="for custom: decoder was shifted and is complex"):
        run_ablation(extra={"custom": {"decoder": "complex"}})

    class Shifted(Decoder, name="shifted"):  # noqa: F811
        def query(self, heads, relations):
            return heads - relations

    with pytest.raises(GnnlitError, match="decoder 'shifted' has changed since custom was trained"):
        run_ablation(extra={"custom": {"decoder": "shifted"}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variants": ["gates"]}, "no variant 'gates'"),
        ({"variants": []}, "No variant is chosen"),
        ({"seeds": 0}, "at least 1"),
        ({"fusion": "none"}, "sets fusion='none' itself"),
        ({"fusion": "edges"}, "sets fusion='edges' itself"),
        ({"terms": ["kbln"]}, "The term kbln reads the numbers in every variant"),
        ({"extra": {"../x": {}}}, "cannot be called"),
        ({"extra": {"custom": {"decoder": "nothing"}}}, "no decoder 'nothing'"),
        ({"extra": {"custom": {"seed": 1}}}, "share their seeds"),
        ({"variants": ["full"]}, "has no literals"),
        ({"holdout": 0}, "has no test triples"),
    ],
)
def test_invalid_options_write_nothing(run_ablation, town, tmp_path, options, message):
    with pytest.raises(GnnlitError, match=message):
        run_ablation(town / "train.txt", **options)
    assert not any(tmp_path.iterdir())


def test_directory_with_unrelated_files_is_not_modified(run_ablation, tmp_path):
    (tmp_path / "ablation.png").write_text("original")
    with pytest.raises(GnnlitError, match="something other than an ablation"):
        run_ablation(out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original"]


def test_conclusion_uses_strongest_baseline_and_names_groups():
    ranks = build_ranks(lookup=(4, 4), messages=(2, 2), full=(1, 2), shuffled=(2, 2))
    assert format_conclusion(ranks) == (
        "Your literals help: full scores 0.750 test MRR, +0.250 ± 0.056 against messages, which "
        "uses no literals. The values themselves matter: +0.250 ± 0.056 against shuffled. The "
        "largest clear gain is for the relation near (+0.500 ± 0.000) and for entities of degree "
        "1 (+0.500 ± 0.000)."
    )


@pytest.mark.parametrize(
    ("ranks", "pattern"),
    [
        (build_ranks(messages=(2, 2), full=(2, 2)), "No clear effect .* No one relation"),
        (build_ranks(messages=(2, 1), full=(1, 2)), "No clear effect .* gain .*near.* loss .*far"),
        (build_ranks(lookup=(1, 1), gate=(2, 2)), "Your literals hurt: gate"),
        (build_ranks(messages=(2, 2), full=(1, 1), presence=(1, 1)), "may not be their values"),
        (build_ranks(lookup=(2, 2), full=(1, 1)), "messages alone may explain"),
        (build_ranks(1, messages=(2, 2), full=(1, 1)), "With one seed"),
        (build_ranks(full=(2, 2), deep=(1, 1)), r"^The variant deep is better than full: \+0.500"),
        (
            build_ranks(lookup=(4, 4), full=(1, 1), deep=(2, 2)),
            "literals help.* deep is worse than",
        ),
        (build_ranks(1, full=(1, 2), deep=(2, 1)), "not clearly different.* With one seed"),
        (build_ranks(edges=(2, 2), full=(1, 1)), "gate, it is better than the literal edges alone"),
        (build_ranks(lookup=(2, 2), messages=(1, 1)), "do not show whether literals help"),
    ],
)
def test_conclusion_claims_only_significant_differences(ranks, pattern):
    assert re.search(pattern, format_conclusion(ranks))


def test_plot_does_not_parse_names_as_markup(tmp_path):
    names = ["<script>x</script>", r"$\nonsense{$ 東"]
    groups = [
        GROUPS[0],
        TripleGroup("relation", names[0], FIRST_HALF),
        TripleGroup("relation", names[1], SECOND_HALF),
        *GROUPS[3:],
    ]
    ranks = build_ranks(groups=groups, messages=(2, 2), full=(2, 1))
    save_plot(ranks.build_table(), format_conclusion(ranks), [tmp_path / "plot.svg"])
    texts = [element.text for element in ElementTree.parse(tmp_path / "plot.svg").iter()]
    assert {*names, "0.750", "0.500"} <= set(texts)
