"""Prediction, scoring, evaluation and nearest neighbours, by name."""

import numpy as np
import pandas as pd
import pytest
import torch

from gnnlit import GnnlitError


def list_named_triples(run, split):
    entities = run.entities.identifiers
    relations = run.relations.identifiers
    return [(entities[h], relations[r], entities[t]) for h, r, t in run.triples[split].tolist()]


def build_triple_table(*rows):
    return pd.DataFrame(rows, columns=["head", "relation", "tail"])


def compute_filtered_rank(answers, target):
    score = answers.score[answers.entity == target].item()
    negative_scores = answers.score[~answers.known]
    return 1 + (negative_scores > score).sum() + (negative_scores == score).sum() / 2


@pytest.mark.parametrize("decoder", ["distmult", "complex", "conve"])
def test_ranks_from_predict_match_the_evaluator(train, decoder):
    run = train(decoder=decoder)
    options = {"top": 1000, "include_known": True}
    ranks = [
        [
            compute_filtered_rank(run.predict(head=head, relation=relation, **options), tail),
            compute_filtered_rank(run.predict(tail=tail, relation=relation, **options), head),
        ]
        for head, relation, tail in list_named_triples(run, "test")
    ]
    assert run.ranks()[["tail_rank", "head_rank"]].to_numpy().tolist() == ranks
    assert run.metrics["test"]["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))


def test_scores_without_reranking_match_the_distmult_formula(train):
    run = train(evidence=False)
    ida = run.entities.find("Ida")
    mill = run.entities.find("mill")
    entities = run.scorer.entities
    relations = run.scorer.decoder.relations.detach()
    directed_scores = (entities[ida] * relations * entities[mill]).sum(1).view(2, 3)
    [answer] = run.predict(head="Ida", relation="goes to", candidates=["mill"]).itertuples()
    assert answer.score == pytest.approx(directed_scores[0, 0].item(), abs=1e-5)
    answers = run.predict(head="Ida", tail="mill").sort_values("relation")
    assert list(answers.relation) == ["goes to", "knows", "lives in"]  # and no reciprocal
    torch.testing.assert_close(torch.tensor(answers.score.tolist()), directed_scores.mean(0))


def test_predict_filters_the_triples_of_all_splits(run):
    for split in ("train", "valid", "test"):
        head, relation, tail = list_named_triples(run, split)[0]
        filtered = run.predict(head=head, relation=relation, top=1000)
        unfiltered = run.predict(head=head, relation=relation, top=1000, include_known=True)
        assert tail in set(unfiltered.entity[unfiltered.known])
        assert sorted(unfiltered.entity[unfiltered.known]) == run.known(
            head=head, relation=relation
        )
        assert list(filtered.entity) == list(unfiltered.entity[~unfiltered.known])
        assert list(filtered.columns) == ["entity", "name", "score", "probability", "share"]
        assert filtered.score.is_monotonic_decreasing
        assert filtered.share.sum() == pytest.approx(1, abs=1e-5)
        # An answer's held-out triples lower its probability, but not its score.
        held_out = list_named_triples(run, "valid") + list_named_triples(run, "test")
        held_out_tails = {answer for _, other, answer in held_out if other == relation}
        assert filtered.probability[~filtered.entity.isin(held_out_tails)].is_monotonic_decreasing


def test_held_out_answer_of_a_functional_relation_suppresses_others(run):
    held_out = list_named_triples(run, "valid") + list_named_triples(run, "test")
    person, _, home = next(triple for triple in held_out if triple[1] == "lives in")
    other = next(house for house in ("house0", "house1") if house != home)
    query = {"relation": "lives in", "tail": other, "candidates": [person]}
    assert run.predict(**query).probability.item() < 0.01
    reasons = run.explain(head=person, relation="lives in", tail=other)
    assert [person, "lives in", home] in reasons.query("signal == 'gap'").facts.sum()


def test_candidates_change_neither_scores_nor_probabilities(run, tmp_path):
    query = {"head": "Ida", "relation": "lives in", "include_known": True}
    all_answers = run.predict(**query, top=1000)
    expected = all_answers[all_answers.entity.isin(["house3", "school"])].reset_index(drop=True)
    (tmp_path / "plain.txt").write_text("house3\n\nThe School\nhouse3\n")
    (tmp_path / "headed.csv").write_text("Places,2026\nsize,Entity\n1,house3\n2,school\n")
    for candidates in (["house3", "The School"], tmp_path / "plain.txt", tmp_path / "headed.csv"):
        pd.testing.assert_frame_equal(run.predict(**query, candidates=candidates), expected)
    (tmp_path / "wrong.txt").write_text("mill\nmil\n")
    with pytest.raises(GnnlitError, match=r"wrong.txt, line 2: .* Did you mean 'mill'"):
        run.predict(**query, candidates=tmp_path / "wrong.txt")
    (tmp_path / "comma.txt").write_text("mill, the old one\n")
    with pytest.raises(GnnlitError, match="in quotes if it holds a comma"):
        run.predict(**query, candidates=tmp_path / "comma.txt")


@pytest.mark.parametrize(
    ("text", "identifier"),
    [
        ("Bo Berg", "p0"),
        (" bo\u00a0berg", "p0"),
        ("Zoe\u0308", "http://x.example/people#Zoë"),
        ("<http://x.example/people#Zoë>", "http://x.example/people#Zoë"),
        ("NA", "NA"),
    ],
)
def test_entity_is_resolved_from_alternative_spellings(run, text, identifier):
    assert run.entities.identifiers[run.entities.find(text)] == identifier


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"head": "Idda", "relation": "knows"}, "Did you mean 'Ida'"),
        ({"head": "Berg", "relation": "knows"}, "Did you mean 'Bo Berg'"),
        ({"head": "Ida", "relation": "age"}, "'age' is an attribute .*, not a relation"),
        ({"head": "Ida", "relation": "zzz"}, "Choose from 'goes to', 'knows', 'lives in'"),
        ({"head": "Twin", "relation": "knows"}, "ambiguous. Use one of these 2: 'p1', 'p2'"),
        ({"head": "Ida"}, "Give two of"),
        ({"head": "Ida", "relation": "knows", "tail": "NA"}, "Give two of"),
        ({"head": "Ida", "relation": "knows", "top": 0}, "at least 1"),
        ({"head": "Ida", "relation": "knows", "candidates": []}, "empty"),
    ],
)
def test_invalid_query_raises_an_error_with_suggestions(run, query, message):
    with pytest.raises(GnnlitError, match=message):
        run.predict(**query)


def test_predict_many_matches_predict(run):
    queries = build_triple_table(
        ("?", "knows", "Ida"),
        ("Idda", "knows", ""),
        ("Ida", "", "mill"),
        ("Ida", "knows", "NA"),
        ("Bo Berg", "lives in", None),
    )
    answers = run.predict_many(queries, top=2)
    assert list(answers.row) == [1, 1, 2, 3, 3, 4, 5, 5]
    assert list(answers["rank"].fillna(0)) == [1, 2, 0, 1, 2, 0, 1, 2]
    assert list(answers.row[answers.problem != ""]) == [2, 4]
    for row, query in {
        1: {"relation": "knows", "tail": "Ida"},
        3: {"head": "Ida", "tail": "mill"},
        5: {"head": "p0", "relation": "lives in"},
    }.items():
        single = run.predict(**query, top=2)
        batched = answers[answers.row == row]
        assert list(batched.answer) == list(single.iloc[:, 0])
        assert list(batched.probability) == pytest.approx(list(single.probability), abs=1e-5)


def test_query_without_remaining_candidates_keeps_its_row(run):
    head, relation, tail = list_named_triples(run, "train")[0]
    answers = run.predict_many(build_triple_table((head, relation, "")), candidates=[tail])
    assert list(answers.problem) == ["Every candidate is a known answer."]


def test_score_keeps_row_order_and_matches_predict(run):
    triple = list_named_triples(run, "test")[0]
    new_triple = ("Ida", "goes to", "mill")
    rows = [new_triple, triple, ("Idda", "knows", "NA"), new_triple, ("NA", "lives in", "house5")]
    scores = run.score(build_triple_table(*rows))
    assert list(scores[["head", "relation", "tail"]].itertuples(index=False)) == rows
    assert list(scores.score.isna()) == list(scores.problem != "") == [0, 0, 1, 0, 0]
    assert "Did you mean 'Ida'" in scores.problem[2]
    assert list(scores.known.dropna()) == [False, True, False, False]
    for row in scores.dropna().itertuples():
        query = {"relation": row.relation, "include_known": True}
        [tail] = run.predict(head=row.head, candidates=[row.tail], **query).itertuples()
        [head] = run.predict(tail=row.tail, candidates=[row.head], **query).itertuples()
        assert (row.score, row.probability, row.head_score, row.head_probability) == pytest.approx(
            (tail.score, tail.probability, head.score, head.probability), abs=1e-5
        )


def test_evaluate_skips_duplicate_training_and_unknown_rows(run):
    test = list_named_triples(run, "test")
    rows = build_triple_table(
        *test, test[0], list_named_triples(run, "train")[0], ("Nobody", "knows", "Ida")
    )
    assert run.evaluate(rows)["test"] == pytest.approx(run.metrics["test"])
    duplicate_problem, train_problem, unknown_problem = run.ranks(rows).problem[-3:]
    assert "repeat" in duplicate_problem
    assert "given" in train_problem
    assert "Nobody" in unknown_problem
    with pytest.raises(GnnlitError, match=r"No row can be used. the data frame, row 1"):
        run.evaluate(rows[-2:])


def test_weighted_relation_metrics_average_to_the_overall_metric(run):
    table = run.evaluate_relations("valid")
    assert sorted(table.relation) == ["goes to", "knows", "lives in"]
    assert np.average(table.mrr, weights=table.triples) == pytest.approx(
        run.metrics["valid"]["mrr"]
    )


def test_neighbors_in_model_space_are_ranked_by_cosine(run):
    vectors = run.scorer.entities
    cosines = torch.cosine_similarity(vectors, vectors[run.entities.find("p0")])
    neighbours = run.neighbors("Bo Berg", top=3)
    assert list(neighbours.columns) == ["entity", "name", "score"]
    assert list(neighbours.score) == pytest.approx(cosines.topk(4).values[1:].tolist(), abs=1e-6)


def test_neighbors_in_literal_space_are_closest_in_value(run):
    neighbours = run.neighbors("p20", top=1000, space="literals")
    assert set(neighbours.entity[:2]) == {"p19", "p21"}
    assert len(neighbours) == 59  # the other people, who alone have an age
    with pytest.raises(GnnlitError, match="no literals"):
        run.neighbors("mill", space="literals")


@pytest.mark.parametrize("separator", [",", ";"])
def test_names_with_commas_work_in_queries(train, tmp_path, separator):
    rows = [['"Vale, Ida"', "lives in", "Port Elm"], ["Bo", "lives in", "Port Elm"]]
    (tmp_path / "g.csv").write_text("".join(separator.join(row) + "\n" for row in rows))
    run = train(source=tmp_path / "g.csv", holdout=0, epochs=1)
    answers = run.predict(head="Vale, Ida", relation="lives in", include_known=True)
    known = dict(zip(answers.entity, answers.known, strict=True))
    assert known == {"Port Elm": True, "Bo": False, "Vale, Ida": False}
