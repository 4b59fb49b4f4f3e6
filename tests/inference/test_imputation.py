"""`Run.fill` and `Run.audit(values=True)`, on trained runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gnnlit
from gnnlit import GnnlitError

from ..valley import CRAFTS, build_valley_tables, train_valley

LINKS, OBSERVED_VALUES, HELD_OUT_VALUES = build_valley_tables()


def fill_and_join_truth(run, attribute):
    """Return the imputed rows with the held-out value in a column "truth", and the error report."""
    truth = HELD_OUT_VALUES[HELD_OUT_VALUES["attribute"] == attribute].rename(
        columns={"value": "truth"}
    )
    filled = run.fill(attribute)
    return filled.merge(truth), filled.attrs["errors"][0]


def test_fill_imputes_exactly_the_held_out_values(valley):
    filled = valley.fill()
    assert list(filled) == ["entity", "name", "attribute", "value", "low", "high", "probability"]
    filled_cells, held_out_cells = (
        sorted(zip(table["entity"], table["attribute"], strict=True))
        for table in (filled, HELD_OUT_VALUES)
    )
    assert filled_cells == held_out_cells
    assert "fewer than 10 entities have a value for 'height'" in filled.attrs["notes"][0]
    json.dumps(filled.attrs, allow_nan=False)


def test_dates_keep_their_format_and_the_reported_error_is_accurate(valley):
    rows, error_report = fill_and_join_truth(valley, "born")
    assert rows["value"].str.fullmatch(r"\d\d/\d\d/\d{4}").all()
    value, truth, low, high = (
        pd.to_datetime(rows[name], format="%d/%m/%Y") for name in ("value", "truth", "low", "high")
    )
    # Within a school, births are uniform over five years: the least mean error is 1.25.
    assert (value - truth).abs().dt.days.mean() / 365.25 == pytest.approx(1.25, abs=0.3)
    assert error_report["error"] == pytest.approx(1.25, abs=0.2)
    assert error_report["simple_error"] == pytest.approx(12.5, abs=1.5)
    assert (error_report["unit"], error_report["method"]) == ("years", "model")
    assert 0.8 <= truth.between(low, high).mean() < 1


def test_integers_stay_integers_and_intervals_scale_with_the_value(valley):
    rows, _ = fill_and_join_truth(valley, "income")
    assert {type(value) for value in rows["value"]} == {int}
    assert np.abs(np.log(rows["value"].astype(int) / rows["truth"].astype(int))).mean() < 0.12
    assert ((rows["high"] - rows["low"]) / rows["value"]).between(0.1, 0.9).all()


def test_category_keeps_its_spelling_and_gets_a_calibrated_probability(valley):
    rows, error_report = fill_and_join_truth(valley, "craft")
    villages = LINKS[LINKS["relation"] == "lives in"].set_index("head")["tail"].str[1:].astype(int)
    assert list(rows["value"]) == [CRAFTS[village % 3] for village in villages[rows["entity"]]]
    assert rows["probability"].mean() == pytest.approx(0.9, abs=0.05)
    assert error_report["error"] == pytest.approx(0.1, abs=0.05)
    assert rows["low"].isna().all()


def test_unpredictable_attribute_falls_back_to_the_median(valley):
    rows, error_report = fill_and_join_truth(valley, "luck")
    observed = OBSERVED_VALUES.loc[OBSERVED_VALUES["attribute"] == "luck", "value"].astype(float)
    assert error_report["method"] == "median"
    assert error_report["error"] == error_report["simple_error"]
    assert rows["value"].tolist() == pytest.approx([observed.median()] * len(rows), abs=0.006)
    assert (rows["low"][0], rows["high"][0]) == pytest.approx((-1.64, 1.64), abs=0.25)


def test_entity_filter_selects_rows_of_the_full_table(valley):
    all_rows = valley.fill()
    name = HELD_OUT_VALUES["entity"].iloc[0]
    expected = all_rows[all_rows["entity"] == name].reset_index(drop=True)
    pd.testing.assert_frame_equal(valley.fill(entities=name), expected)
    assert list(valley.fill(entities=["v3"])) == list(expected)
    assert valley.fill(entities=["v3"]).empty


def test_new_entities_are_imputed_from_their_triples(valley):
    links = pd.DataFrame({"head": "new", "relation": ["lives in", "went to"], "tail": ["v2", "s4"]})
    extended = valley.with_entities(
        triples=links, literals=pd.DataFrame({"entity": ["new"], "craft": ["Cook"]})
    )
    filled = extended.fill(["born", "craft"], entities="new")
    assert list(filled["attribute"]) == ["born"]
    assert 1970 <= int(filled["value"][0][-4:]) < 1975


def test_censored_end_date_is_imputed_only_for_a_requested_entity(tmp_path):
    """A shop lasts 18 to 22 years, and the data ends in 2020. Every tenth closing is unrecorded."""
    shops = pd.DataFrame({"entity": [f"shop{i}" for i in range(300)]})
    opened = 1920 + shops.index // 3
    closed = opened + 18 + shops.index % 5
    is_recorded = (closed <= 2020) & (shops.index % 10 != 3)
    shops["from"], shops["to"] = (years.astype(str) + "-06-01" for years in (opened, closed))
    shops["to"] = shops["to"].where(is_recorded)
    links = pd.DataFrame({"head": shops["entity"], "relation": "in", "tail": "town"})
    run = train_valley(links, shops, tmp_path)

    filled = run.fill()
    assert set(filled["entity"]) <= set(shops["entity"][(opened + 18 <= 2020) & ~is_recorded])
    assert set(filled["entity"]) >= set(shops["entity"][(closed <= 2010) & ~is_recorded])
    assert filled.attrs["errors"][0]["filled"] == len(filled)
    censored_count = (~is_recorded).sum() - len(filled)
    assert f"to: {censored_count} entities may well have none yet" in filled.attrs["notes"][0]
    requested_rows = run.fill(entities="shop299")
    assert list(requested_rows["attribute"]) == ["to"]
    assert requested_rows["probability"][0] < 0.05


def test_fill_works_without_literal_fusion(tmp_path):
    run = train_valley(LINKS, OBSERVED_VALUES, tmp_path, fusion="none")
    assert fill_and_join_truth(run, "born")[1]["error"] < 1.5


def test_format1_run_is_imputed_from_its_encoded_features(tmp_path):
    fixture_directory = Path(__file__).parents[1] / "storage/format1/default/finished"
    run = gnnlit.load_run(shutil.copytree(fixture_directory, tmp_path / "run"))
    links = pd.DataFrame({"head": ["new"], "relation": ["knows"], "tail": ["p1"]})
    literals_path = fixture_directory.parents[1] / "village/numerical_literals.txt"
    ages = pd.read_csv(literals_path, sep="\t", header=None)[2]
    filled = run.with_entities(triples=links).fill()
    assert list(filled["entity"]) == ["new"]
    assert ages.min() <= filled["value"][0] <= ages.max()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"attributes": "incme"}, "no attribute 'incme'. Did you mean 'income'"),
        ({"attributes": ["height"]}, "too little to learn from"),
        ({"entities": "nobody"}, "no entity 'nobody'"),
    ],
)
def test_fill_rejects_invalid_arguments(valley, arguments, message):
    with pytest.raises(GnnlitError, match=message):
        valley.fill(**arguments)


def test_value_audit_ranks_corrupted_values_first_and_predicts_the_originals(tmp_path):
    links, values, _ = build_valley_tables()
    values = values[values["attribute"] != "luck"]
    rows = values.drop_duplicates("attribute").set_index("attribute")
    truth = rows["value"]
    corruptions = {"income": truth["income"] + "00", "born": truth["born"].replace("/19", "/18")}
    for attribute, corrupted_value in corruptions.items():
        is_target_cell = (values["attribute"] == attribute) & (
            values["entity"] == rows["entity"][attribute]
        )
        values.loc[is_target_cell, "value"] = corrupted_value
    run = train_valley(links, values, tmp_path)

    outliers = run.audit(values=True, top=2).set_index("attribute")
    assert outliers["entity"].to_dict() == rows["entity"][list(corruptions)].to_dict()
    assert outliers["value"].map(str).to_dict() == corruptions
    assert outliers["instead"]["income"] == pytest.approx(int(truth["income"]), rel=0.3)
    assert int(outliers["instead"]["born"][-4:]) == pytest.approx(int(truth["born"][-4:]), abs=4)
    assert outliers["swapped_with"].isna().all()

    crafts = run.audit(values=True, top=1000).query("attribute == 'craft'")
    assert len(crafts) > 5
    assert (crafts["value"] != crafts["instead"]).all()
    with pytest.raises(GnnlitError, match="top"):
        run.audit(values=True, top=0)
