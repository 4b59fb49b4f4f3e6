"""`Run.explain`, and the sentences and citations of the signals' reasons."""

import numpy as np
import pandas as pd
import pytest
import torch

import gnnlit
from gnnlit.evidence.reasons import OPPOSING, SUPPORTING, TripleFormatter, format_percent

from ..evidence.graphs import BUILT_IN_SIGNALS, SignalHarness

TRIPLE_COLUMNS = ["head", "relation", "tail"]
INCOMPLETE_TOWNS = range(3, 240, 20)


def get_land(town):
    return f"land{town // 40}"


def get_market(town):
    """Return the market of the town's region, or another one for every fifth town."""
    offset = 1 + town % 3 if town % 5 == 0 else 0
    return f"market{(town // 10 + offset) % 7}"


def build_atlas():
    """Build the triples and literals of towns on a line, ten per region and forty per land."""
    towns = range(240)
    triples = [(f"town{i}", "region", f"region{i // 10}") for i in towns]
    triples += [(f"town{i}", "land", get_land(i)) for i in towns if i not in INCOMPLETE_TOWNS]
    triples += [(f"town{i}", "faces", f"town{i ^ 1}") for i in towns]
    triples += [(f"region{i}", "part of", f"land{i // 4}") for i in range(24)]
    triples += [(f"town{i}", "market", get_market(i)) for i in towns if i not in INCOMPLETE_TOWNS]
    literals = pd.DataFrame(
        {
            "entity": [f"town{i}" for i in towns],
            "east": [i + 0.5 for i in towns],
            "crop": [("rye", "oats", "rice")[i // 80] for i in towns],
            "description": [f"a town by the river {'abcdef'[i // 40] * 3} mill {i}" for i in towns],
        }
    )
    return triples, literals


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    triples, literals = build_atlas()
    options = {"dim": 8, "epochs": 2, "device": "cpu", "progress": False, "literals": literals}
    return gnnlit.train(
        pd.DataFrame(triples, columns=TRIPLE_COLUMNS), out=tmp_path_factory.mktemp("run"), **options
    )


def test_citations_are_stored_triples_other_than_the_explained_one(run):
    triples = set(build_atlas()[0])
    all_citations = set()
    for triple_names in [
        ("town3", "land", "land0"),
        ("town3", "land", "land4"),
        ("town50", "land", "land1"),
        ("town50", "land", "land2"),
        ("town8", "faces", "town9"),
        ("land0", "faces", "land0"),
    ]:
        reasons = run.explain(**dict(zip(TRIPLE_COLUMNS, triple_names, strict=True)))
        assert reasons["weight"].abs().is_monotonic_decreasing
        assert "decoder" in reasons["signal"].tolist()
        citations = {tuple(triple) for cited in reasons["facts"] for triple in cited}
        assert citations <= triples - {triple_names}
        all_citations |= citations
    assert len(all_citations) > 30


def test_removing_the_top_citations_lowers_the_probability(run):
    def resolve_ids(head, relation, tail):
        return run.entities.ids[head], run.relations.ids[relation], run.entities.ids[tail]

    scorer = run.stages
    reranker = scorer.reranker
    graph = reranker.extractor.graph
    for town in INCOMPLETE_TOWNS[::2]:
        query = {"head": f"town{town}", "relation": "market", "tail": get_market(town)}
        reasons = run.explain(**query)
        top_reason = reasons[reasons["facts"].map(len) > 0].iloc[0]
        assert top_reason.weight > 0
        citations = [resolve_ids(*triple) for triple in top_reason["facts"]]
        is_cited = np.array([tuple(triple) in citations for triple in graph.triples.tolist()])
        extractor = reranker.extractor.with_graph(graph.without_triples(is_cited))
        ablated = scorer.with_reranker(reranker.with_extractor(extractor, reranker.decoder_scorer))
        query_ids = torch.tensor([resolve_ids(**query)])
        probability = scorer.score_triples(query_ids).log_probabilities.exp()
        ablated_probability = ablated.score_triples(query_ids).log_probabilities.exp()
        assert probability.item() == pytest.approx(reasons.attrs["probability"], abs=1e-4)
        assert ablated_probability < probability


def test_existing_answer_is_a_negative_reason(run):
    reason = (
        run.explain(head="town50", relation="land", tail="land2").set_index("signal").loc["gap"]
    )
    assert reason.weight < -2
    assert reason.text.startswith('town50 has "land: land1" already.')
    assert reason.facts == [["town50", "land", "land1"]]


def test_higher_ranked_answer_is_a_negative_reason(run):
    false_reasons = run.explain(head="town3", relation="land", tail="land1").set_index("signal")
    assert false_reasons.loc["rivals", "weight"] < -2
    assert false_reasons.loc["rivals", "text"].startswith("land0 ")
    true_reasons = run.explain(head="town3", relation="land", tail="land0")
    assert "rivals" not in true_reasons["signal"].tolist()


@pytest.fixture(scope="module")
def harness():
    triples, literals = build_atlas()
    return SignalHarness(triples, settings={"neighbourhoods": 1}, literals=literals)


def compute_reason(harness, signal, *triple):
    formatter = TripleFormatter(harness.graph.names, harness.graph.relations)
    head, relation, tail = harness.get_ids(*triple)
    return (
        harness.extractor.signals[signal]
        .ensure_fitted([relation])
        .reason(head, relation, tail, formatter)
    )


@pytest.mark.parametrize("name", BUILT_IN_SIGNALS)
def test_each_signal_cites_only_stored_triples(harness, name):
    graph = harness.extractor.graph
    for triple in [
        ("town3", "land", "land0"),
        ("town3", "land", "land5"),
        ("town3", "faces", "town4"),
    ]:
        if name in harness.extractor.signals and (reason := compute_reason(harness, name, *triple)):
            assert reason.text.endswith(".")
            assert graph.holds(*np.array(reason.facts, int).reshape(-1, 3).T).all()


@pytest.mark.parametrize(
    ("signal", "tail", "text", "polarity"),
    [
        (
            "nearest",
            "land0",
            '10 of the 10 closest to town3 in east and crop have "land: land0".',
            SUPPORTING,
        ),
        (
            "nearest",
            "land5",
            'None of the 10 closest to town3 in east and crop has "land: land5", and 10 have '
            '"land: land0".',
            OPPOSING,
        ),
        (
            "peers",
            "land0",
            'town3 has "region: region0". So do 9 others with some "land" link, and all of them '
            'have "land: land0".',
            SUPPORTING,
        ),
        ("linked", "land0", "Both are linked to town2 and region0.", SUPPORTING),
    ],
)
def test_reason_text_reports_exact_counts(harness, signal, tail, text, polarity):
    reason = compute_reason(harness, signal, "town3", "land", tail)
    assert (reason.text, reason.polarity) == (text, polarity)


def test_formatter_phrases_relations_as_nouns_or_verbs():
    formatter = TripleFormatter(
        ["Lyon", "Bron", "Rhône", "France"], ["address", "borders", "locatedIn"]
    )
    assert formatter.having(3, 0, plural=False) == 'is the "address" of Lyon'
    assert formatter.having(4, 0) == 'are what Lyon "borders"'
    assert formatter.format_path([(0, 2, 2), (2, 5, 1), (1, 0, 3)]) == (
        'Lyon has the same "locatedIn" (Rhône) as Bron, which has "address: France"'
    )
    assert formatter.format_path([(2, 5, 1), (1, 1, 0)]) == (
        'Rhône is what Bron "locatedIn", which has "borders: Lyon"'
    )
    assert list(map(format_percent, (-0.2, 0.001, 0.5, 0.999))) == [
        "0%",
        "under 1%",
        "50%",
        "over 99%",
    ]
