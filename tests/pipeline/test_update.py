"""Updating a finished run to changed data."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gnnlit
from gnnlit import GnnlitError
from gnnlit.evidence.ensemble import STACKING_FOLD_COUNT
from gnnlit.pipeline.updating.split_assignment import restore_splits

from ..storage.editing import read_all_files
from .interruption import InterruptAfterEpoch

REMOVED_TRIPLE = ("p20", "lives in", "house3")


def get_named_triples(run, split):
    entities = run.entities.identifiers
    relations = run.relations.identifiers
    return {(entities[h], relations[r], entities[t]) for h, r, t in run.triples[split].tolist()}


def get_embedding(run, identifier):
    return run.model.entities[run.entities.ids[identifier]]


def build_corrections(*rows):
    return pd.DataFrame(rows, columns=["head", "relation", "tail", "label"])


def copy_with_edits(data_path, output_directory, removed_prefixes=(), **added_rows):
    """Copy a data directory without rows that start with a prefix, and with rows added by file."""
    shutil.copytree(data_path, output_directory)
    for path in output_directory.iterdir():
        rows = [tuple(line.split("\t")) for line in path.read_text("utf-8").split("\n")[:-1]]
        rows = [
            row
            for row in rows
            if not any(row[: len(prefix)] == prefix for prefix in removed_prefixes)
        ]
        rows += added_rows.get(path.stem, [])
        path.write_text("".join("\t".join(row) + "\n" for row in rows), "utf-8")
    return output_directory


def update_run(run, data, out, **options):
    return gnnlit.update(run, data, out=out, **{"progress": False, "device": "cpu"} | options)


@pytest.fixture(scope="module")
def changed_town(town, tmp_path_factory):
    """Ada's identifier sorts early, so that nearly all IDs shift."""
    return copy_with_edits(
        town,
        tmp_path_factory.mktemp("changed") / "town",
        removed_prefixes=[REMOVED_TRIPLE, ("p30", "age")],
        train=[("Ada", "knows", "p1"), ("p2", "knows", "Ada"), ("Ada", "lives in", "house1")],
        literals=[("Ada", "age", "9"), ("p30", "age", "47")],
    )


@pytest.fixture(scope="module")
def updated_run(run, changed_town):
    files_before = read_all_files(run.path)
    new_run = update_run(run, changed_town, changed_town.with_name("run"))
    assert read_all_files(run.path) == files_before
    return new_run


def test_metrics_record_changes(run, updated_run):
    record = updated_run.metrics["update"]
    assert record["changes"] == {
        "facts": {"added": 3, "removed": 1},
        "held-out facts": {"added": 0, "removed": 0},
        "entities": {"added": 1, "removed": 0, "changed": 0},
        "relations": {"added": 0, "removed": 0},
        "attributes": {"added": 0, "removed": 0},
        "values": {"added": 1, "removed": 0, "changed": 1},
    }
    assert record["before"]["test"] == run.metrics["test"]
    assert get_named_triples(updated_run, "test") == get_named_triples(run, "test")
    assert updated_run.evaluate()["test"] == pytest.approx(updated_run.metrics["test"])
    assert len(updated_run.metrics["history"]) == 2
    assert updated_run.settings == run.settings


def test_only_affected_embeddings_change(run, updated_run):
    changed_entities = {
        identifier
        for identifier in run.entities.identifiers
        if not torch.equal(get_embedding(run, identifier), get_embedding(updated_run, identifier))
    }
    assert changed_entities == {"p1", "p2", "p20", "p30", "house1", "house3"}
    assert updated_run.predict(head="Ada", relation="goes to")["entity"][0] == "school"


def test_rankers_and_fold_assignment_are_kept(run, updated_run):
    old_ensemble = run.stages.reranker.ensemble
    new_ensemble = updated_run.stages.reranker.ensemble
    assert torch.equal(
        new_ensemble.inductive.relation_weights, old_ensemble.inductive.relation_weights
    )
    assert not torch.equal(run.triples["valid"], updated_run.triples["valid"])
    assert torch.equal(
        old_ensemble.assign_folds(run.triples["valid"], STACKING_FOLD_COUNT),
        new_ensemble.assign_folds(updated_run.triples["valid"], STACKING_FOLD_COUNT),
    )


def find_removed_triple(run):
    """Return whether `REMOVED_TRIPLE` is known, is cited in a reason, and is read by signals."""
    entity_ids = run.entities.ids
    triple_ids = [entity_ids["p20"]], [run.relations.ids["lives in"]], [entity_ids["house3"]]
    citations = run.explain(head="p20", relation="knows", tail="p21")["facts"]
    return [
        "house3" in run.known(head="p20", relation="lives in"),
        any(list(REMOVED_TRIPLE) in triples for triples in citations),
        bool(run.stages.reranker.extractor.graph.holds(*triple_ids)[0]),
    ]


def test_removed_triple_is_not_known_cited_or_counted(run, updated_run):
    assert find_removed_triple(run) == [True, True, True]
    assert find_removed_triple(updated_run) == [False, False, False]


def test_corrections_apply_and_persist(run, town, tmp_path):
    predicted_triple = ("p5", "knows", run.predict(head="p5", relation="knows")["entity"][0])
    added_triple = ("p0", "knows", "p40")
    corrections = build_corrections(
        (*predicted_triple, 1),
        ("Bo Berg", "knows", "p40", 1),
        (*REMOVED_TRIPLE, 0),
        (*predicted_triple, 0),
    )
    old_triples = get_named_triples(run, "train")
    first_run = update_run(run, town, tmp_path / "first", corrections=corrections)
    assert get_named_triples(first_run, "train") == old_triples - {REMOVED_TRIPLE} | {added_triple}
    for head, relation, tail in (predicted_triple, REMOVED_TRIPLE):
        assert tail not in set(first_run.predict(head=head, relation=relation, top=99)["entity"])
        assert head not in set(first_run.predict(tail=tail, relation=relation, top=99)["entity"])
        assert relation not in set(first_run.predict(head=head, tail=tail)["relation"])

    corrections = build_corrections((*REMOVED_TRIPLE, 1))
    second_run = update_run(first_run, town, tmp_path / "second", corrections=corrections)
    assert get_named_triples(second_run, "train") == old_triples | {added_triple}
    assert second_run.corrections.to_numpy().tolist() == [
        [*added_triple, True],
        [*predicted_triple, False],
    ]
    assert second_run.metrics["update"]["drift"] == pytest.approx(3 / 260)

    (second_run.path / "corrections.json").unlink()
    with pytest.raises(GnnlitError, match=r"corrections\.json is missing"):
        update_run(second_run, town, tmp_path / "third")


def test_unchanged_data_trains_further_and_resumes(train, town, tmp_path):
    old_run = train(epochs=1, evidence=False)
    with pytest.raises(KeyboardInterrupt):
        update_run(old_run, town, tmp_path / "new", epochs=8, progress=InterruptAfterEpoch(1))
    with pytest.raises(GnnlitError, match="the run or the epochs differ"):
        update_run(old_run, town, tmp_path / "new", resume=True)
    new_run = update_run(old_run, town, tmp_path / "new", epochs=8, resume=True)
    assert new_run.metrics["update"]["in_full"] == "nothing has changed"
    assert new_run.metrics["valid"]["mrr"] > old_run.metrics["valid"]["mrr"] + 0.05


def test_generated_split_is_kept_and_final_model_trains_on_all_triples(run, train, tmp_path):
    triples = sorted(set.union(*(get_named_triples(run, split) for split in run.triples)))
    old_run = train(source=triples, evidence=False)
    test_triples = sorted(get_named_triples(old_run, "test"))
    head, _, tail = next(triple for triple in test_triples if triple[1] == "goes to")
    inverse_triple = (tail, "teaches", head)
    unrelated_triple = ("mill", "teaches", "house0")
    remaining_triples = [triple for triple in triples if "p7" not in triple]
    new_run = update_run(
        old_run, [*remaining_triples, inverse_triple, unrelated_triple], tmp_path / "new"
    )
    added_by_split = {"train": {unrelated_triple}, "valid": set(), "test": {inverse_triple}}
    for split, added_triples in added_by_split.items():
        retained_triples = get_named_triples(old_run, split) & set(remaining_triples)
        assert get_named_triples(new_run, split) == retained_triples | added_triples
    assert len(new_run.inputs.train) == len(remaining_triples) + 2
    assert len(new_run.measured.inputs.train) == len(new_run.triples["train"])
    for before, after in ((old_run, new_run), (old_run.measured, new_run.measured)):
        assert torch.equal(get_embedding(before, "house5"), get_embedding(after, "house5"))


def test_generated_test_split_with_user_valid_split_has_measured_model(train, town, tmp_path):
    old_run = train(source=town / "train.txt", evidence=False)
    valid_triples = get_named_triples(old_run, "valid")
    other_triples = get_named_triples(old_run, "train") | get_named_triples(old_run, "test")
    graph = gnnlit.load_graph({"train": sorted(other_triples), "valid": sorted(valid_triples)})
    new_run = update_run(old_run, graph, tmp_path / "new", epochs=1)
    assert new_run.learned_from == ("train", "test")
    assert len(new_run.measured.inputs.train) == len(new_run.triples["train"])
    assert new_run.evaluate()["test"] == pytest.approx(new_run.metrics["test"])


def test_new_attribute_is_encoded(run, town, tmp_path):
    size_rows = [(f"p{i}", "size", f"{i}") for i in range(40)]
    data_path = copy_with_edits(town, tmp_path / "data", literals=size_rows)
    new_run = update_run(run, data_path, tmp_path / "new", epochs=2)
    assert list(new_run.inputs.space.scales) == ["age", "size"]
    assert new_run.metrics["update"]["changes"]["attributes"] == {"added": 1, "removed": 0}
    assert new_run.metrics["decoder_test"]["mrr"] > run.metrics["decoder_test"]["mrr"] - 0.05


def test_triple_keeps_old_split_over_user_split():
    graph = gnnlit.load_graph(
        {"train": [("a", "r", "b"), ("b", "r", "c")], "test": [("c", "r", "d"), ("d", "r", "a")]}
    )
    old_splits = {
        "train": np.array([[0, 0, 1], [2, 0, 3]]),
        "valid": np.empty((0, 3), np.int64),
        "test": np.array([[1, 0, 2]]),
    }
    restored_graph = restore_splits(graph, old_splits)
    assert restored_graph.train.tolist() == old_splits["train"].tolist()
    assert restored_graph.test.tolist() == [[1, 0, 2], [3, 0, 0]]
    assert "Kept 2 triples in another split" in restored_graph.notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": [("p1", "knows", "Ada")]}, "none of the run's 260 train triples"),
        (
            {"corrections": build_corrections(("p1", "knows", "Nobody", 1))},
            "'Nobody'.* in the data itself",
        ),
        ({"corrections": build_corrections(("p1", "knows", "p2", "wrong"))}, "label"),
        ({"dim": 8}, "keeps the run's dim"),
        ({"holdout": 0.2}, "keeps the run's holdout"),
        ({"epochs": 0}, "epochs cannot be 0"),
    ],
)
def test_rejected_update_leaves_no_directory(run, town, tmp_path, options, message):
    with pytest.raises(GnnlitError, match=message):
        update_run(run, **{"data": town, "out": tmp_path / "new"} | options)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("subdirectory", ["", "inner"])
def test_output_inside_old_run_is_rejected(run, town, subdirectory):
    with pytest.raises(GnnlitError, match="never modifies"):
        update_run(run, town, Path(run.path, subdirectory), resume=True)


@pytest.mark.parametrize("run_name", ["evidence", "kbln", "sampled"])
def test_format1_run_updates(run_name, tmp_path):
    fixtures_path = Path(__file__).parents[1] / "storage" / "format1"
    old_run = gnnlit.load_run(fixtures_path / run_name / "finished")
    removed_triple = min(get_named_triples(old_run, "train"))
    data_path = copy_with_edits(fixtures_path / "village", tmp_path / "data", [removed_triple])
    new_run = update_run(old_run, data_path, tmp_path / "new")
    changes = new_run.metrics["update"]["changes"]
    assert changes["facts"] == {"added": 0, "removed": 1}
    assert not any(changes["values"].values())
    assert new_run.is_ranked == (run_name == "evidence")
    torch.testing.assert_close(new_run.model.entities, old_run.model.entities, atol=0.02, rtol=0)
