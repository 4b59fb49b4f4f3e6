"""Export of embeddings and predicted links."""

import csv

import numpy as np
import pandas as pd
import pyoxigraph
import pytest
from scipy import sparse

import gnnlit
from gnnlit import GnnlitError
from gnnlit.cli import main
from gnnlit.data.vectors import read_vectors
from gnnlit.inference.export import query_selection
from gnnlit.inference.export.links import find_incomplete_tail_queries
from gnnlit.inference.export.ntriples import write_ntriples

TRIPLE_COLUMNS = ["head", "relation", "tail"]


@pytest.mark.parametrize("format", ["npz", "parquet", "word2vec"])
def test_exported_vectors_round_trip_exactly(run, tmp_path, format):
    entities, relations = gnnlit.export(run, tmp_path, format=format)
    vectors = read_vectors(entities, run.entities.identifiers, "utf-8", [])
    assert np.array_equal(vectors, run.scorer.entities)
    vectors = read_vectors(relations, ["goes to", "knows", "lives in"], "utf-8", [])
    assert np.array_equal(vectors, run.scorer.decoder.relations[:3].detach())


def test_export_omits_reciprocal_relations(run, tmp_path):
    for format in ("npz", "parquet", "word2vec"):
        gnnlit.export(run, tmp_path, format=format)
    relations = ["goes to", "knows", "lives in"]
    assert np.load(tmp_path / "relations.npz")["names"].tolist() == relations
    assert pd.read_parquet(tmp_path / "relations.parquet")["relation"].tolist() == relations
    lines = (tmp_path / "relations.txt").read_text().splitlines()
    assert [line.split()[0] for line in lines] == ["3", "goes_to", "knows", "lives_in"]
    entities = pd.read_parquet(tmp_path / "entities.parquet").set_index("entity")
    assert entities.loc["p0", "name"] == "Bo Berg"


def test_existing_files_are_replaced_only_with_overwrite(run, tmp_path):
    (tmp_path / "relations.npz").write_text("existing")
    with pytest.raises(GnnlitError, match=r"relations\.npz exists"):
        gnnlit.export(run, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]
    gnnlit.export(run, tmp_path, overwrite=True)
    assert np.load(tmp_path / "relations.npz")["vectors"].shape == (3, 16)


def test_failed_write_keeps_the_existing_file(run, tmp_path, monkeypatch):
    def raise_disk_full(path, **arrays):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", raise_disk_full)
    (tmp_path / "entities.npz").write_text("existing")
    with pytest.raises(GnnlitError, match="No space left"):
        gnnlit.export(run, tmp_path, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


def test_new_links_match_the_top_answers_of_predict(run):
    links = gnnlit.new_links(run)
    assert len(links) == 1000
    assert links["probability"].is_monotonic_decreasing
    assert links.duplicated(["head", "relation"]).any()
    for link in links.head(8).itertuples():
        answer = (
            run.predict(head=link.head, relation=link.relation).set_index("entity").loc[link.tail]
        )
        assert (link.score, link.probability) == pytest.approx(
            (answer.score, answer.probability), 1e-4
        )
        assert link.tail not in run.known(head=link.head, relation=link.relation)
    assert gnnlit.new_links(run, top=3).equals(links.head(3))
    assert gnnlit.new_links(run, min_probability=links["probability"][4]).equals(links.head(5))
    assert gnnlit.new_links(run, relations=["lives in"]).empty


def test_new_links_score_only_incomplete_queries(train, tmp_path):
    triples = [(person, "born in", "Elm") for person in "abc"]
    triples += [(person, "works at", "mill") for person in "abcd"]
    triples += [("a", "owns", "cat"), ("a", "owns", "dog")]
    run = train(source=pd.DataFrame(triples, columns=TRIPLE_COLUMNS), holdout=0, epochs=1)
    names = run.entities.identifiers
    relations = run.relations.identifiers
    queries = [
        (names[head], relations[relation])
        for head, relation in find_incomplete_tail_queries(run.state)
    ]
    assert queries == [("a", "owns"), ("b", "owns"), ("c", "owns"), ("d", "born in"), ("d", "owns")]
    links = gnnlit.new_links(run)
    assert sorted(set(zip(links["head"], links["relation"], strict=True))) == queries
    assert not (links["head"] == links["tail"]).any()
    with pytest.raises(GnnlitError, match="has no probabilities"):
        gnnlit.new_links(run, min_probability=0.5)


@pytest.mark.parametrize(
    ("budget", "max_query_count", "expected_counts"),
    [
        (1000, 1000, [0, 2, 7, 9, 0]),
        (8, 1000, [0, 2, 7, 2, 0]),
        (0, 1000, [0, 2, 0, 0, 0]),
        (1000, 5, [0, 2, 0, 2, 0]),
    ],
)
def test_weak_rules_are_applied_by_confidence_within_the_budget(
    monkeypatch, budget, max_query_count, expected_counts
):
    """Entities 0 to 9 have relation 0, and 8, 3 and 1 of them have 1, 2 and 3. None has 4."""
    answer_counts = np.zeros((12, 5))
    answer_counts[:10, 0] = answer_counts[:8, 1] = answer_counts[8:10, 2] = 1
    answer_counts[0, 2] = answer_counts[9, 3] = answer_counts[10:, 4] = 1
    monkeypatch.setattr(query_selection, "MIN_WEAK_QUERY_BUDGET", budget)
    counts = [
        len(
            query_selection.select_incomplete_queries(
                sparse.csr_array(answer_counts), np.array([relation]), max_query_count
            )
        )
        for relation in range(5)
    ]
    assert counts == expected_counts


def test_relation_that_few_peers_have_is_completed(train):
    triples = [(f"p{i}", "lives in", f"town{i % 5}") for i in range(300)]
    triples += [(f"p{i}", "votes in", f"ward{i % 5}") for i in range(90)]
    links = gnnlit.new_links(train(source=triples), relations=["votes in"], top=210)
    expected = {(f"p{i}", f"ward{i % 5}") for i in range(90, 300)}
    assert set(zip(links["head"], links["tail"], strict=True)) == expected


def test_symmetric_pair_is_listed_once_with_its_higher_probability(train):
    pairs = [(f"p{i}", f"p{(i + step) % 12}") for i in range(12) for step in (1, 2)]
    triples = [(head, "meets", tail) for head, tail in pairs + [pair[::-1] for pair in pairs]]
    triples += [(head, "calls", tail) for head, tail in pairs]
    run = train(source=triples, epochs=1)
    links = gnnlit.new_links(run)
    assert links["relation"].value_counts().to_dict() == {"meets": 12 * 7 // 2, "calls": 12 * 9}
    symmetric_links = links[links["relation"] == "meets"]
    reversed_links = symmetric_links[TRIPLE_COLUMNS[::-1]].set_axis(TRIPLE_COLUMNS, axis=1)
    reverse_probabilities = run.score(reversed_links)["probability"].to_numpy()
    assert (symmetric_links["probability"] >= reverse_probabilities - 1e-5).all()
    assert not links.attrs["truncated"]
    assert not gnnlit.new_links(run, top=len(links)).attrs["truncated"]
    assert gnnlit.new_links(run, top=len(links) - 1).attrs["truncated"]


def test_export_command_reports_truncation(run, tmp_path, capsys):
    probabilities = gnnlit.new_links(run, top=4)["probability"]
    command = ["export", str(run.path), "--format", "csv", "--out", str(tmp_path), "--overwrite"]
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--top", "3"])
    assert f"--top cut the list at probability {probabilities[2]:.2g}." in capsys.readouterr().out
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--min-probability", str(probabilities[3])])
    assert "--top" not in capsys.readouterr().out


def test_csv_export_escapes_formulas(run, tmp_path):
    (path,) = gnnlit.export(run, tmp_path, format="csv")
    with path.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {"'=1+1", "NA", "http://x.example/people#Zoë"} <= {row["head"] for row in rows}
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


def test_ntriples_encode_arbitrary_identifiers(tmp_path):
    rows = [
        ("http://x.example/a.b#c", "lives in", "<script>x</script>"),
        ("_:b1", "<http://x.example/p>", 'Zoë "100%"'),
        ("http://x.example/a b", "_:r", "_:no good"),
    ]
    write_ntriples(tmp_path / "a.nt", pd.DataFrame(rows, columns=TRIPLE_COLUMNS), "urn:x:")
    assert [str(quad.triple) for quad in pyoxigraph.parse(path=tmp_path / "a.nt")] == [
        "<http://x.example/a.b#c> <urn:x:lives%20in> <urn:x:%3Cscript%3Ex%3C%2Fscript%3E>",
        "_:b1 <http://x.example/p> <urn:x:Zo%C3%AB%20%22100%25%22>",
        "<urn:x:http%3A%2F%2Fx.example%2Fa%20b> <urn:x:_%3Ar> <urn:x:_%3Ano%20good>",
    ]


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("", {"format": "xml"}, "no format 'xml'"),
        ("links.csv", {}, "looks like a file"),
        ("", {"top": 5}, "top is for links"),
        ("", {"format": "csv", "relations": ["know"]}, "Did you mean 'knows'"),
        ("", {"format": "csv", "min_probability": 50}, "from 0 to 1"),
        ("", {"format": "csv", "base_iri": "urn:x:"}, "is for N-Triples"),
        ("", {"format": "nt", "base_iri": "my things"}, "cannot start an IRI"),
    ],
)
def test_invalid_arguments_write_no_file(run, tmp_path, out, options, message):
    with pytest.raises(GnnlitError, match=message):
        gnnlit.export(run, tmp_path / out, **options)
    assert not any(tmp_path.iterdir())


def test_new_links_enforce_the_cpu_score_limit(run, monkeypatch):
    monkeypatch.setattr("gnnlit.inference.export.links.MAX_CPU_SCORES", 100)
    with pytest.raises(GnnlitError, match=r"score 68 entities for each of .* --relation"):
        gnnlit.new_links(run)
