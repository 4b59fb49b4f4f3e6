"""`Run.with_entities`: inference for entities that were not in the training graph."""

import pandas as pd
import pytest
import torch

from gnnlit import GnnlitError, load_graph

AGES = pd.DataFrame({"id": ["kid", "elder"], "name": ["Kid", "Elder"], "age": [8, 60]})


def build_triple_table(*rows):
    return pd.DataFrame(rows, columns=["head", "relation", "tail"])


def predict_top_entity(run, head, relation, candidates):
    return run.predict(head=head, relation=relation, candidates=candidates).entity[0]


def test_new_entity_is_embedded_from_literals_alone(run):
    extended = run.with_entities(literals=AGES)
    destinations = [
        predict_top_entity(extended, name, "goes to", ["school", "mill"])
        for name in ("Kid", "Elder")
    ]
    assert destinations == ["school", "mill"]
    assert extended.neighbors("kid", top=1, space="literals").entity[0] == "nan"  # who is 8 too
    assert torch.equal(extended.scorer.entities[:-2], run.scorer.entities)
    assert not run.entities.find_matches("kid")


def test_new_entity_is_embedded_from_edges_alone(run):
    friends = {"a": ["p10", "p11", "p12"], "b": ["p40", "p41", "p42"]}
    rows = [(new, "knows", old) for new in friends for old in friends[new]]
    extended = run.with_entities(triples=build_triple_table(*rows, *(row[::-1] for row in rows)))
    assert [
        predict_top_entity(extended, new, "lives in", ["house2", "house5"]) for new in friends
    ] == [
        "house2",
        "house5",
    ]
    assert extended.known(head="a", relation="knows") == friends["a"]


def test_decoder_with_per_entity_weights_is_resized(train):
    run = train(decoder="conve", epochs=2, evidence=False)
    extended = run.with_entities(
        literals=AGES, triples=build_triple_table(("guest", "knows", "Bo Berg"))
    )
    query = {"head": "Ida", "relation": "knows", "top": 1000}
    original_scores = run.predict(**query).set_index("entity").score
    extended_scores = extended.predict(**query).set_index("entity").score
    assert set(extended_scores.index) - set(original_scores.index) == {"kid", "elder", "guest"}
    assert list(extended_scores[original_scores.index]) == pytest.approx(
        list(original_scores), abs=1e-5
    )
    assert (
        extended.evaluate(build_triple_table(("kid", "goes to", "school")))["test"]["triples"] == 1
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "No new entity"),
        ({"literals": pd.DataFrame({"id": ["Ida"], "age": [3]})}, "already has 'Ida'"),
        ({"literals": AGES[["id"]].assign(age=[8, None])}, "Nothing .* is given for 'elder'"),
        ({"triples": build_triple_table(("Ida", "knows", "NA"))}, "row 1: Both entities are known"),
        ({"triples": build_triple_table(("kid", "knws", "NA"))}, "row 1: .* Did you mean 'knows'"),
        ({"triples": build_triple_table(("kid", "knows", "Twin"))}, "ambiguous"),
        (
            {"literals": AGES, "triples": build_triple_table(("kid", "goes to", "schol"))},
            "row 1: There is no entity 'schol'",
        ),
    ],
)
def test_with_entities_rejects_invalid_input(run, arguments, message):
    with pytest.raises(GnnlitError, match=message):
        run.with_entities(**arguments)


def test_edges_alone_are_rejected_without_message_passing(train):
    with pytest.raises(GnnlitError, match="It uses no edges, and these attributes: 'age'"):
        train(encoder="lookup", epochs=1, evidence=False).with_entities(
            triples=build_triple_table(("kid", "knows", "Ida"))
        )


def test_vectors_are_read_for_training_and_for_new_entities(train, tmp_path):
    (tmp_path / "old.csv").write_text("Ida,1,0\nNA,0,1\np40,-1,0\n")
    (tmp_path / "new.csv").write_text("kid,0,1\n")
    run = train(vectors=tmp_path / "old.csv", modalities=["vectors"], epochs=1)
    extended = run.with_entities(
        triples=build_triple_table(("kid", "knows", "Ida")), vectors=tmp_path / "new.csv"
    )
    assert list(extended.neighbors("kid", space="literals").entity) == ["NA", "Ida", "p40"]
    with pytest.raises(GnnlitError, match="a row for each of the 68 entities"):
        train("other", vectors=[[1.0]])
    with pytest.raises(GnnlitError, match=r"not an array of numbers .*'Ida'"):
        train("other", vectors=[["Ida", 1.0]])


def test_unused_vectors_are_reported(run, town, train, tmp_path, capsys):
    (tmp_path / "v.csv").write_text("Ida,1,0\nkid,0,1\nIdda,1,1\n")
    graph = load_graph(town)
    train(source=graph, vectors=tmp_path / "v.csv", epochs=1, progress=True)
    note = "v.csv: left out 2 vectors with a name that matches no entity"
    assert f"{note} ('kid', 'Idda')" in capsys.readouterr().err
    assert graph.notes == load_graph(town).notes
    notes = "\n".join(run.with_entities(literals=AGES, vectors=tmp_path / "v.csv").notes)
    assert f"{note} ('Ida', 'Idda')" in notes
    assert "trained without vectors" in notes
