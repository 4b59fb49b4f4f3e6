"""End-to-end tests of the reranking stage, on small trained runs."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import gnnlit
from gnnlit.evaluation.ranking import evaluate_splits
from gnnlit.evidence import Signal
from gnnlit.evidence.attribution import DECODER_SIGNAL_NAME, attribute_triple_score
from gnnlit.evidence.ensemble import STACKING_FOLD_COUNT, assign_folds
from gnnlit.evidence.feature_extractor import FeatureExtractor
from gnnlit.evidence.learning import stacking
from gnnlit.evidence.learning.ranker_training import fit_ranker
from gnnlit.evidence.retrieval import build_ranking_batch
from gnnlit.kernels import SparseRows

from .graphs import QUICK_SETTINGS, TRIPLE_COLUMNS, build_family_splits, build_triple_frame


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return gnnlit.train(build_family_splits(), out=tmp_path_factory.mktemp("run"), **QUICK_SETTINGS)


def retrieve_candidates(run, heads, relations):
    decoder_scores = run.scorer.score_entities(heads, relations)
    return build_ranking_batch(run.stages.reranker.extractor, heads, relations, decoder_scores)


def refit_stacked_rankers(run):
    reranker = run.stages.reranker
    with torch.no_grad():
        return stacking.fit_stacked_rankers(
            reranker.extractor, reranker.ensemble, run.scorer, run.triples["valid"]
        )


def test_path_signal_answers_queries_that_embeddings_cannot(run):
    metrics = run.metrics
    assert metrics["decoder_test"]["mrr"] < 0.2
    assert metrics["test"]["mrr"] == metrics["baseline_test"]["mrr"] == 1
    assert metrics["baseline"].startswith("rules of")
    assert run.evaluate() == {split: metrics[split] for split in ("valid", "test")}
    heads = run.predict(tail="c299", relation="grandparent", include_known=True)
    assert heads["entity"][0] == "a299"
    assert run.predict(head="a299", tail="c299", include_known=True)["relation"][0] == "grandparent"


def test_training_triple_is_not_penalized_for_being_in_graph(run):
    triples = build_family_splits()["train"].query("relation == 'grandparent'")[:40]
    answers = run.predict_many(triples[["head", "relation"]], top=1, include_known=True)
    assert (answers["answer"] == triples["tail"].to_numpy()).mean() >= 0.9


def test_requested_pair_has_same_score_in_score_and_predict(run):
    query = {"head": "a299", "relation": "grandparent", "include_known": True}
    full_ranking = run.predict(**query, top=900).set_index("entity")
    best = full_ranking.index[0]
    unretrieved = full_ranking.index[-50]
    triples = build_triple_frame([("a299", "grandparent", tail) for tail in (best, unretrieved)])
    scored = run.score(triples)
    predicted = run.predict(**query, candidates=[best, unretrieved])
    for column in ("score", "probability", "share"):
        assert scored[column].tolist() == pytest.approx(predicted[column].tolist(), rel=1e-4)
        assert scored[column][0] == pytest.approx(full_ranking[column][best], rel=1e-4)
    assert scored["score"][1] != pytest.approx(full_ranking["score"][unretrieved])


def test_unretrieved_entities_follow_candidates_in_decoder_order(run):
    heads = torch.tensor([run.entities.find("b7")])
    relations = torch.tensor([run.relations.find("grandparent")])
    retrieved = retrieve_candidates(run, heads, relations).candidates.tails
    answers = run.predict(head="b7", relation="grandparent", top=900)["entity"]
    order = np.array([run.entities.find(name) for name in answers])
    assert set(order[: len(retrieved)]) == set(retrieved)
    unretrieved_scores = run.scorer.score_entities(heads, relations)[0, order[len(retrieved) :]]
    assert (unretrieved_scores.diff() <= 1e-5).all()
    for index in (3, 500):
        ranks = run.ranks(build_triple_frame([("b7", "grandparent", answers[index])]))
        assert ranks["tail_rank"][0] == pytest.approx(index + 1, abs=2)


def test_train_ignores_test_split(run, tmp_path):
    splits = build_family_splits()
    splits["test"] = splits["test"].assign(tail=splits["test"]["tail"][::-1].to_numpy())[:25]
    other_run = gnnlit.train(splits, out=tmp_path, **QUICK_SETTINGS)
    assert other_run.metrics["test"]["mrr"] < 0.2
    for stem in ("model", "entities", "signals", "rankers", "inputs"):
        expected = load_file(run.path / f"{stem}.safetensors")
        actual = load_file(other_run.path / f"{stem}.safetensors")
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    heads, relations, _ = run.triples["test"].T
    expected = retrieve_candidates(run, heads, relations)
    actual = retrieve_candidates(other_run, heads, relations)
    assert np.array_equal(actual.candidates.tails, expected.candidates.tails)
    assert torch.equal(actual.features, expected.features)


def test_each_stacked_ranker_is_fitted_outside_its_fold(run, monkeypatch):
    training_folds = []

    def record_fit(ranker, dataset, is_target, hyperparameters):
        training_folds.append((ranker, set(dataset.labels[is_target].tolist())))
        return fit_ranker(ranker, dataset, is_target, hyperparameters)

    def select_linear_model(dataset, relation_count):
        return {"linear": fit_stacking_models(dataset, relation_count)["linear"]}

    fit_stacking_models = stacking.fit_stacking_models
    monkeypatch.setattr(stacking, "fit_ranker", record_fit)
    monkeypatch.setattr(stacking, "fit_stacking_models", select_linear_model)
    ensemble, _ = refit_stacked_rankers(run)
    folds_by_ranker = dict(training_folds)
    assert [folds_by_ranker[ranker] for ranker in ensemble.stacked] == [{1, 2}, {0, 2}, {0, 1}]


def test_validation_triple_is_scored_by_ranker_of_its_fold(run):
    reranker = run.stages.reranker
    valid = run.triples["valid"]
    assert len(set(reranker.ensemble.stacked)) == STACKING_FOLD_COUNT
    scorers_by_row = {
        row: scorer
        for rows, scorer in reranker.iter_out_of_fold_scorers(
            torch.cat([valid, run.triples["test"]])
        )
        for row in rows.tolist()
    }
    folds = assign_folds(valid, STACKING_FOLD_COUNT).tolist()
    assert set(folds) == set(range(STACKING_FOLD_COUNT))
    actual = [scorers_by_row[row].ensemble.stacked for row in range(len(valid))]
    assert actual == [(reranker.ensemble.stacked[fold],) for fold in folds]
    assert scorers_by_row[len(valid)] is reranker


@pytest.mark.parametrize("good_name", ["first", "last"])
def test_model_with_best_out_of_fold_mrr_is_selected(run, monkeypatch, good_name):
    """On this graph the decoder alone ranks badly, and the fitted linear rankers rank well."""
    competitors = {}

    def build_competitors(dataset, relation_count):
        models = fit_stacking_models(dataset, relation_count)
        competitors.update(first=models["decoder"], last=models["decoder"])
        competitors[good_name] = models["linear"]
        return competitors

    fit_stacking_models = stacking.fit_stacking_models
    monkeypatch.setattr(stacking, "fit_stacking_models", build_competitors)
    ensemble, selection_metrics = refit_stacked_rankers(run)
    assert selection_metrics["ranker"] == good_name
    assert ensemble.stacked is competitors[good_name]
    mrrs = selection_metrics["shortlist_mrr"]
    assert mrrs.pop(good_name) > 0.9
    assert mrrs.popitem()[1] < 0.3


def test_attributions_sum_to_score_difference_from_mean_candidate(run):
    reranker = run.stages.reranker
    (triple_batch,) = reranker.iter_triple_batches(run.triples["test"][:1])
    with torch.no_grad():
        attributions = attribute_triple_score(reranker, triple_batch)
    assert list(attributions) == [*reranker.extractor.columns, DECODER_SIGNAL_NAME]
    assert max(attributions, key=attributions.get) in ("paths", "chains")

    # Replace two unretrieved pairs' features by the two ends of the integration path.
    heads, relations, _ = run.triples["test"][:1].T
    batch = triple_batch.batch
    unretrieved = torch.from_numpy(np.setdiff1d(np.arange(900), batch.candidates.tails)[:2])
    extra_candidates = SparseRows(torch.tensor([0, 2]), unretrieved)
    decoder_scores = run.scorer.score_entities(heads, relations)
    probe = build_ranking_batch(
        reranker.extractor, heads, relations, decoder_scores, extra_candidates
    )
    start, end = probe.find_pairs(extra_candidates)
    probe.features[start] = batch.features[batch.is_retrieved].mean(0)
    probe.features[end] = batch.features[int(triple_batch.pair_indices)]
    log_softmax = reranker.compute_log_softmax(probe, reranker.extractor.graph)
    expected = (log_softmax[end] - log_softmax[start]).item()
    assert expected > 1
    assert sum(attributions.values()) == pytest.approx(expected, rel=0.02)


def test_explain_works_in_inference_mode(run):
    triple = {"head": "a299", "relation": "grandparent", "tail": "c299"}
    with torch.inference_mode():
        actual = gnnlit.load_run(run.path).explain(**triple)
    pd.testing.assert_frame_equal(actual, run.explain(**triple))


def test_paths_lead_from_and_between_unseen_entities(run):
    births = build_triple_frame([("baby", "parent", "b7"), ("newborn", "parent", "baby")])
    extended_run = run.with_entities(triples=births)
    assert extended_run.predict(head="baby", relation="grandparent")["entity"][0] == "c7"
    assert extended_run.predict(head="newborn", relation="grandparent")["entity"][0] == "b7"
    with pytest.raises(gnnlit.GnnlitError, match="without new entities"):
        gnnlit.report(extended_run)


def test_run_transfers_to_graph_of_other_entities(run):
    other_splits = {
        name: triples.replace(r"^([abc])(\d)", r"x\1\2", regex=True)
        for name, triples in build_family_splits(45).items()
    }
    other_splits["train"].loc[1000] = "xa1", "cousin", "xa2"
    transferred_run = run.on(other_splits)
    assert transferred_run.evaluate()["test"]["mrr"] == 1
    answers = transferred_run.predict(head="xa44", relation="grandparent", include_known=True)
    assert answers["entity"][0] == "xc44"
    assert "cousin" in transferred_run.notes[-1]
    with pytest.raises(gnnlit.GnnlitError, match="no trained vectors"):
        transferred_run.neighbors("xa1")
    with pytest.raises(gnnlit.GnnlitError, match="none of the run's relations"):
        run.on(build_triple_frame([("a", "likes", "b")]), holdout=0)


def test_run_with_generated_split_answers_from_all_triples(tmp_path):
    triples = pd.concat(build_family_splits(100).values())
    triples = triples[(triples["relation"] == "parent") | ~triples["head"].str.endswith("0")]
    run = gnnlit.train(triples, out=tmp_path, **QUICK_SETTINGS)
    assert run.metrics["answers_from"] == ["train", "valid", "test"]
    assert len(run.inputs.train) == len(triples) > len(run.measured.inputs.train)
    assert not torch.equal(run.scorer.entities, run.measured.scorer.entities)
    held_out = torch.cat([run.triples["valid"], run.triples["test"]])
    assert run.stages.reranker.contains_triples(held_out).all()
    assert not run.measured.stages.reranker.contains_triples(held_out).any()
    assert run.evaluate()["test"] == run.metrics["test"]
    assert run.evaluate(run.ranks("test")[TRIPLE_COLUMNS])["test"] == run.metrics["test"]
    families = range(0, 100, 10)
    queries = pd.DataFrame({"head": [f"a{i}" for i in families], "relation": "grandparent"})
    assert run.predict_many(queries, top=1)["answer"].tolist() == [f"c{i}" for i in families]


def test_missing_validation_split_is_generated_and_test_split_stays_held_out(tmp_path):
    splits = build_family_splits(60)
    del splits["valid"]
    run = gnnlit.train(splits, out=tmp_path, **QUICK_SETTINGS)
    assert run.metrics["answers_from"] == ["train", "valid"]
    assert len(run.inputs.train) == len(splits["train"])


def test_reranking_requires_validation_triples(tmp_path, capsys):
    triples = build_family_splits(15)["train"]
    with pytest.raises(gnnlit.GnnlitError, match="validation triples"):
        gnnlit.train(triples, holdout=0, out=tmp_path, evidence=True, **QUICK_SETTINGS)
    capsys.readouterr()
    run = gnnlit.train(triples, holdout=0, out=tmp_path, **QUICK_SETTINGS | {"progress": True})
    assert not run.is_ranked
    assert "there is no second stage" in capsys.readouterr().err


def test_custom_signal_adds_features_and_candidates(tmp_path, monkeypatch):
    monkeypatch.setattr(Signal, "registry", dict(Signal.registry))

    class Opposite(Signal, name="opposite"):
        def measure(self, pairs):
            return pairs.heads + pairs.tails == self.known.entity_count - 1

        def propose(self, queries, count):
            return self.known.entity_count - 1 - queries.heads[:, None]

    triples = build_triple_frame([(f"{i:03}", "faces", f"{399 - i:03}") for i in range(200)])
    splits = {"train": triples[:140], "valid": triples[140:180], "test": triples[180:]}
    run = gnnlit.train(splits, out=tmp_path / "run", **QUICK_SETTINGS)
    assert gnnlit.load_run(run.path).evaluate()["test"]["mrr"] == 1
    reasons = run.explain(head="190", relation="faces", tail="209")
    assert reasons.query("weight > 0")["signal"].iloc[0] == "opposite"
    ablated_run = gnnlit.train(
        splits, out=tmp_path / "ablated", without_signals=["opposite"], **QUICK_SETTINGS
    )
    assert ablated_run.metrics["test"]["mrr"] < 0.3
    del Signal.registry["opposite"]
    with pytest.raises(gnnlit.GnnlitError, match="--plugin"):
        gnnlit.load_run(run.path).evaluate()


def test_error_names_signal_that_returns_wrong_shape(run, monkeypatch):
    monkeypatch.setattr(Signal.registry["linked"], "measure", lambda self, pairs: np.zeros(3))
    graph = run.stages.reranker.extractor.graph
    extractor = FeatureExtractor.fit(graph, run.settings, ["room", "linked"])
    heads, relations, _ = run.triples["test"].T
    with pytest.raises(gnnlit.GnnlitError, match=r"'linked' returned values of shape \(3,\)"):
        build_ranking_batch(extractor, heads, relations)


def test_run_without_reranking_returns_decoder_scores(tmp_path):
    run = gnnlit.train(build_family_splits(30), out=tmp_path, evidence=False, **QUICK_SETTINGS)
    metrics = json.loads((run.path / "metrics.json").read_text())
    assert metrics["test"] == metrics["decoder_test"] != metrics["baseline_test"]
    heads, relations, tails = run.triples["test"].T
    expected = run.scorer.score_entities(heads, relations)[0, tails[0]].item()
    assert run.score(run.ranks("test")[TRIPLE_COLUMNS])["score"][0] == pytest.approx(expected)
    with pytest.raises(gnnlit.GnnlitError, match="no second stage"):
        run.on(build_family_splits(30))


@pytest.fixture(scope="module")
def shelf_predictions(tmp_path_factory):
    """An item's colour determines its shelf, and the validation triples have another relation."""
    items = pd.DataFrame({"id": [f"i{i}" for i in range(200)], "colour": list("abcde") * 40})
    splits = build_family_splits(30)
    shelves = [(item, "shelf", f"shelf {colour}") for item, colour in items.to_numpy()[5:]]
    splits["train"] = pd.concat([splits["train"], build_triple_frame(shelves)])
    splits["valid"] = pd.concat([splits["valid"], splits.pop("test")])
    output_directory = tmp_path_factory.mktemp("shop")
    run = gnnlit.train(splits, literals=items, out=output_directory, **QUICK_SETTINGS)
    return run.predict_many(pd.DataFrame({"head": items["id"][:5], "relation": "shelf"}), top=5)


def test_inductive_ranker_scores_relation_absent_from_validation(shelf_predictions):
    top_answers = shelf_predictions.query("rank == 1")
    assert top_answers["answer"].tolist() == [f"shelf {colour}" for colour in "abcde"]
    assert top_answers["share"].min() > 0.9


def test_functional_relation_gets_only_one_probable_answer(shelf_predictions):
    assert shelf_predictions.query("rank == 1")["probability"].min() > 0.8
    assert shelf_predictions.query("rank > 1")["probability"].max() < 0.1


def test_only_final_model_favours_missing_inverses_under_generated_split(tmp_path):
    """People write within groups of six, and three in four messages have a reply."""
    rng = np.random.default_rng(0)
    pairs = [(a, b) for a in range(300) for b in range(a // 6 * 6, a) if rng.random() < 0.7]
    pairs += [(b, a) for a, b in pairs if rng.random() < 0.75]
    triples = build_triple_frame([(f"p{a}", "writes to", f"p{b}") for a, b in pairs])
    run = gnnlit.train(triples, out=tmp_path, **QUICK_SETTINGS)
    assert run.stages.reranker.ensemble.inverse_relations.tolist() == [1, 0]
    assert run.measured.stages.reranker.ensemble.inverse_relations.tolist() == [-1, -1]
    assert run.evaluate() == {split: run.metrics[split] for split in ("valid", "test")}
    with_inverses = replace(run.measured.stages.reranker, ensemble=run.stages.reranker.ensemble)
    mrr_with_inverses = evaluate_splits(with_inverses, run.triples)["test"]["mrr"]
    assert run.metrics["test"]["mrr"] > mrr_with_inverses + 0.05
    assert run.metrics["test"]["mrr"] > run.metrics["baseline_test"]["mrr"] - 0.02


def test_measured_model_favours_missing_inverses_under_given_test_split(tmp_path):
    pairs = [(f"p{i}", f"p{i ^ 1}") for i in range(400)]
    homes = [(f"p{i}", "lives in", f"town{i % 7}") for i in range(400)]
    triples = build_triple_frame([(a, "married to", b) for a, b in pairs] + homes)
    splits = {"train": triples.drop(range(0, 40, 2)), "test": triples[:40:2]}
    run = gnnlit.train(splits, out=tmp_path, **QUICK_SETTINGS)
    inverse_relations = run.measured.stages.reranker.ensemble.inverse_relations
    assert inverse_relations[run.relations.find("married to")] >= 0
    assert run.metrics["test"]["mrr"] > 0.9
