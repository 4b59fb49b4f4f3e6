from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import gnnlit
from gnnlit import GnnlitError
from gnnlit.reporting import importance
from gnnlit.reporting.calibration import compute_reliability_diagram
from gnnlit.reporting.proposals import propose_links
from gnnlit.reporting.samples import sample_predictions
from gnnlit.reporting.signals import compute_mean_attributions
from gnnlit.utils.escaping import escape_control_characters

TRIPLE_COLUMNS = ["head", "relation", "tail"]


class ParsedPage(HTMLParser):
    """The tags, attributes and text nodes of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.attributes = []
        self.texts = []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text.strip())

    def get_texts_after(self, *markers):
        """Return the non-empty text nodes that follow `markers`, which are found in sequence."""
        texts = [text for text in self.texts if text]
        for marker in markers:
            texts = texts[texts.index(marker) + 1 :]
        return texts


def test_report_shows_run_results_and_has_no_external_links(run, tmp_path):
    page = ParsedPage(gnnlit.report(run, tmp_path / "report.html"))
    metrics = run.metrics
    assert f"{metrics['test']['mrr']:.3f}" in page.texts
    for row in run.evaluate_relations().itertuples():
        cells = page.get_texts_after("Results by relation", row.relation)
        assert cells[:2] == [str(row.triples), f"{row.mrr:.3f}"]
    assert page.get_texts_after("The decoder alone")[0] == f"{metrics['decoder_test']['mrr']:.3f}"
    baseline_mrr = page.get_texts_after(f"Counting: {metrics['baseline']}")[0]
    assert baseline_mrr == f"{metrics['baseline_test']['mrr']:.3f}"

    link = gnnlit.new_links(run, top=1).iloc[0]
    assert f"{link.probability:.2f}" in page.get_texts_after("Best new links")[:10]
    assert escape_control_characters(run.explain(**link[TRIPLE_COLUMNS])["text"][0]) in page.texts
    suspect = run.audit(top=1).iloc[0]
    assert page.get_texts_after("Likeliest other tail")[:4] == [
        *map(escape_control_characters, suspect[["head_name", "relation", "tail_name"]]),
        f"{suspect.probability:.2f}",
    ]
    assert {"Training loss", "Validation MRR", "age", "Bo Berg", "\\x1b[2Jy"} <= set(page.texts)
    urls = [value for name, value in page.attributes if name.endswith(("href", "src"))]
    assert all(url.startswith("#") for url in urls)
    with pytest.raises(GnnlitError, match="exists"):
        gnnlit.report(run, tmp_path / "report.html")


def test_markup_in_names_is_escaped(train):
    names = ["<script>x</script>", "=1+1", "$a$", '"><img src=x>', "{{ 7 * 7 }}", "</svg><u>"]
    triples = pd.DataFrame([(a, "<em>r", b) for a in names for b in names], columns=TRIPLE_COLUMNS)
    literals = pd.DataFrame({"entity": names, '"><s>': range(6)})
    page = ParsedPage(gnnlit.report(train(source=triples, literals=literals, epochs=1)))
    assert {*names, "<em>r", '"><s>'} <= set(page.texts)
    assert not page.tags & {"script", "img", "u", "em", "s"}


@pytest.mark.parametrize("fusion", ["gate", "none"])
def test_report_handles_one_triple_without_held_out_splits(train, fusion):
    triples = pd.DataFrame([("a", "r", "b")], columns=TRIPLE_COLUMNS)
    literals = pd.DataFrame({"entity": ["a", "b"], "size": [1, 2]})
    run = train(source=triples, literals=literals, holdout=0, epochs=1, fusion=fusion)
    texts = ParsedPage(gnnlit.report(run)).texts
    assert "No triples were held out, so there are no metrics." in texts
    assert ("This model uses no literals." in texts) == (fusion == "none")
    assert ("size" in texts) == (fusion == "gate")
    assert "A report leaves them out for a graph of this size." in texts


def test_report_omits_impossible_audit_with_warning(train, caplog):
    entities = [f"e{index}" for index in range(11)]
    complete_graph = [(head, "r", tail) for head in entities for tail in entities]
    run = train(source=pd.DataFrame(complete_graph, columns=TRIPLE_COLUMNS), epochs=1)
    with pytest.raises(GnnlitError) as audit_error:
        run.audit()
    texts = ParsedPage(gnnlit.report(run)).texts
    assert "Most suspect facts" not in texts
    assert {"Best new links", "Results by relation", "Sample predictions"} <= set(texts)
    assert f"The report has no section on suspect facts. {audit_error.value}" in caplog.messages


def test_permutation_importance_ranks_predictive_attribute_first(train, monkeypatch):
    rng = np.random.default_rng(0)
    items = pd.DataFrame(rng.random((600, 2)), columns=["noise", "weight"]).assign(constant=1)
    items.insert(0, "entity", [f"i{row}" for row in items.index])
    triples = pd.DataFrame(
        {
            "head": items["entity"],
            "relation": "is",
            "tail": np.where(items["weight"] > 0.5, "heavy", "light"),
        }
    )
    source = {"train": triples[:420], "valid": triples[420:]}
    run = train(source=source, literals=items, vectors=np.ones((602, 2)), epochs=12)
    features = importance.list_input_features(run)
    results = {
        result.feature.name: result
        for result in importance.compute_permutation_importance(run, features)
    }
    assert next(iter(results)) == "weight"
    assert results["weight"].mrr_drop.sign == 1
    assert results["weight"].mrr_drop.mean > 5 * abs(results["noise"].mrr_drop.mean)
    for name in ("constant", "Given vectors"):
        assert (results[name].mrr_drop, results[name].embedding_shift) == ((0, 0), 0)
    monkeypatch.setattr(importance, "EDGE_BUDGET", 0)
    assert len(importance.compute_permutation_importance(run, features)) == 3


def test_sample_predictions_match_predict_and_ranks(run):
    tail_ranks = run.ranks().set_index(TRIPLE_COLUMNS)["tail_rank"]
    # The samples have display names, so only those equal to their identifiers can be looked up.
    samples = [
        sample
        for sample in sample_predictions(run, "test")
        if (sample.head, sample.relation, sample.tail) in tail_ranks
    ]
    assert len(samples) > 5
    for head, relation, tail, rank, answers in samples:
        assert rank == tail_ranks[head, relation, tail]
        expected = run.predict(head=head, relation=relation, top=3, include_known=True)
        assert answers == list(zip(expected["name"], expected["known"], strict=True))


def test_reliability_diagram_counts_proposals_among_held_out_triples(run):
    train_triples = pd.DataFrame(run.triples["train"].numpy(), columns=TRIPLE_COLUMNS)
    proposals = propose_links(run.state.without_splits(["valid", "test"]))
    links = pd.DataFrame(proposals.triples.numpy(), columns=TRIPLE_COLUMNS)
    links = links[proposals.probabilities.numpy() > 0.01]
    assert links.merge(train_triples).empty
    hit_count = len(links.merge(pd.DataFrame(run.facts.numpy(), columns=TRIPLE_COLUMNS)))
    diagram = compute_reliability_diagram(run)
    assert diagram.bins["link_count"].sum() == len(links)
    assert diagram.bins["link_count"] @ diagram.bins["hit_rate"] == pytest.approx(hit_count)
    assert hit_count > 10
    assert diagram.held_out_fraction == pytest.approx(40 / (40 + len(run.facts) * 0.18 / 0.82))


def test_mean_attribution_matches_explain_weights(run):
    triples = run.ranks().query("relation == 'goes to'")[TRIPLE_COLUMNS].to_dict("records")
    weights = [run.explain(**triple).set_index("signal")["weight"]["decoder"] for triple in triples]
    table = compute_mean_attributions(run, "test")
    assert table.loc["goes to", "decoder"] == pytest.approx(np.mean(weights), abs=1e-4)
