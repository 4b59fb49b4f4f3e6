"""The baselines, the protocols and the paper's recipe, in combination with the other commands."""

import pandas as pd
import pytest

import gnnlit
from gnnlit import GnnlitError

CHILD_LITERALS = pd.DataFrame({"id": ["kid"], "age": [7]})


def test_undirected_run_treats_reversed_triples_as_known(train):
    run = train(protocol="undirected", epochs=1)
    pupils = run.known(relation="goes to", tail="school")
    assert run.known(head="school", relation="goes to") == pupils
    assert not set(run.predict(head="school", relation="goes to", top=99).entity) & set(pupils)


def test_mtkgnn_cannot_embed_unseen_entity(train):
    with pytest.raises(GnnlitError, match="Nothing that this model uses"):
        train(baseline="mtkgnn", epochs=1).with_entities(literals=CHILD_LITERALS)


def test_minmax_scaling_does_not_treat_missing_value_as_literal(train):
    debts = pd.DataFrame({"id": ["Ida", "p0"], "debt": [-1, 1]})
    run = train(recipe="paper", literals=debts, epochs=1)
    assert "school" not in set(run.neighbors("Ida", space="literals", top=99).entity)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decoder": "conve", "reciprocal": False}, "only through reciprocal"),
        ({"loss": "margin", "negatives": 0}, "Set negatives"),
        ({"evidence": True, "protocol": "undirected"}, "standard protocol"),
        ({"recipe": "best", "dim": 33}, "32 or 34"),
    ],
)
def test_conflicting_settings_are_rejected_before_data_is_read(train, options, message):
    with pytest.raises(GnnlitError, match=message):
        train(source="no such file.csv", **options)


def test_ablation_of_baseline_is_rejected(town, tmp_path):
    with pytest.raises(GnnlitError, match="in every variant"):
        gnnlit.ablate(town, out=tmp_path, baseline="kbln")
