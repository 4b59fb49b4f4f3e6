"""Tests of reading rules from tables, and of the synthetic process generator."""

import numpy as np
import pandas as pd
import pytest

from gnnlit import GnnlitError
from gnnlit.procedural import generate_process, generate_rules, read_rules

from .conftest import build_rules

HEADER = "quality,parameter,value\n"
ROWS = "warp,temp,2.5\nwarp,fan,-1\ngaps,temp,4\n"
EXPECTED = [["gaps", "temp", 4], ["warp", "fan", -1], ["warp", "temp", 2.5]]


@pytest.fixture
def read_rules_text(tmp_path):
    """A function that writes text to rules.csv, and reads it back as a frame of rules."""

    def write_and_read_rules(text, encoding="utf-8", **options):
        (tmp_path / "rules.csv").write_bytes(text.encode(encoding))
        return read_rules(tmp_path / "rules.csv", encoding=encoding, **options).frame()

    return write_and_read_rules


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROWS,
        ROWS,
        (HEADER + ROWS).replace(",", "\t"),
        (HEADER + ROWS).replace(",", ";").replace(".", ","),
        "\ufeff" + (HEADER + ROWS).replace("\n", "\r\n"),
        "Rules of line 4\n\n" + HEADER + ROWS.replace("\n", "\n,,\n\n"),
        "Change,Defect,PROCESS PARAMETER,who\n+2.5,warp,temp,a\n−1, warp ,fan,b\n4,gaps,temp,\n",
        ",quality,parameter,value\n0,gaps,temp,4\n1,warp,temp,2.5\n2,warp,fan,-1\n",
    ],
)
def test_read_rules_accepts_common_csv_dialects(read_rules_text, text):
    assert read_rules_text(text).to_numpy().tolist() == EXPECTED


def test_data_frame_is_read_by_column_name_and_not_modified():
    frame = pd.DataFrame(EXPECTED, columns=["Quality", "Parameter", "Value"]).iloc[::-1, ::-1]
    original = frame.copy()
    assert read_rules(frame).frame().to_numpy().tolist() == EXPECTED
    assert frame.equals(original)


def test_names_are_read_as_strings(read_rules_text):
    rules = read_rules_text("NA,007,1\nnull,7,2\nÅ,1e3,3\n", "cp1252")
    assert rules.to_numpy().tolist() == [["NA", "007", 1], ["null", "7", 2], ["Å", "1e3", 3]]


@pytest.mark.parametrize(
    ("row", "expected_count"),
    [
        (("WARP", "flow", 1), "2 qualities"),
        (("warp.", "flow", 1), "2 qualities"),
        (("\uff57arp", "flow", 1), "2 qualities"),
        (("warp", "Temp", 1), "2 parameters"),
    ],
)
def test_near_duplicate_names_get_note(row, expected_count):
    assert build_rules(*EXPECTED).notes == []
    rules = build_rules(*EXPECTED, row)
    (note,) = rules.notes
    assert len(rules) == 4
    assert note.startswith(f"Kept apart {expected_count} whose names differ only in letter case")


def test_ambiguous_decimal_mark_requires_option(read_rules_text):
    with pytest.raises(GnnlitError, match=r"line 1: cannot tell whether '1,500'.*--decimal"):
        read_rules_text("warp;temp;1,500\n")
    assert [read_rules_text("warp;temp;1,500\n", decimal=mark)["value"][0] for mark in ".,"] == [
        1500,
        1.5,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + ROWS + "\nwarp,fan,3\n", r"line 6: the rule for 'warp' and 'fan' repeats line 3"),
        (ROWS + "warp,temp,2.5\n", r"line 4: the rule for 'warp' and 'temp' repeats line 1"),
        (HEADER + ROWS + "gaps,fan,a lot\n", r"line 5: the value 'a lot' is not a number"),
        (HEADER + "gaps,fan,n/a\n", r"line 2: the value 'n/a' is not a number.* -2\.5\.$"),
        (ROWS + "gaps,fan,nan\n", r"line 4: the value 'nan' is not a number"),
        (ROWS + "gaps,fan,1e999\n", r"line 4: the value '1e999' is not a number"),
        (ROWS + "gaps,fan,\n", r"line 4: the value is missing"),
        ("Fehler,Größe,Wert\n" + ROWS, r"line 1: the value 'Wert'.*If this row is a header"),
        ("quality,parameter\nwarp,temp\n", r"line 1: the header has no column for the value"),
        ("", r"has no rules: it is empty"),
        ("\n ,,\n", r"has no rules: it is empty"),
        (HEADER, r"has no rules: it is empty, or has only a header"),
    ],
)
def test_invalid_file_error_names_line_and_cause(read_rules_text, text, message):
    with pytest.raises(GnnlitError, match=r"rules\.csv,? " + message):
        read_rules_text(text)


@pytest.mark.parametrize("seed", range(5))
def test_generator_defaults_match_paper_sizes(seed):
    process = generate_process(seed)
    effects = process.effects
    rules = process.rules.frame()
    values = effects.to_numpy()[effects != 0]
    assert (effects.shape, len(values), len(rules)) == ((14, 46), 64, 48)
    assert (effects != 0).any(axis=1).all()
    assert 20.4 <= abs(values).min() < abs(values).max() <= 25.5
    assert 16 < (values > 0).sum() < 48
    assert [effects.loc[quality, parameter] for quality, parameter, _ in rules.to_numpy()] == rules[
        "value"
    ].tolist()
    assert process.get_rule_effects().to_numpy().sum() == pytest.approx(rules["value"].sum())


def test_generated_rules_are_determined_by_seed():
    assert generate_rules(1).frame().equals(generate_rules(1).frame())
    assert not generate_rules(1).frame().equals(generate_rules(2).frame())


def test_generator_accepts_and_validates_custom_sizes():
    assert len(generate_process(qualities=3, parameters=2, density=1, known=1).rules) == 6
    with pytest.raises(GnnlitError, match="must be at least 1"):
        generate_process(qualities=2, parameters=2)


def test_sampled_runs_follow_effects_with_stated_noise():
    process = generate_process()
    ratings, changes = process.sample_runs(2000, seed=0)
    assert set((ratings > 0).sum(1)) == {1, 2, 3}
    assert set(ratings.flat) == set(range(11))
    noiseless_changes = ratings @ process.effects.loc[process.rules.qualities].to_numpy()
    has_single_effect = ((ratings > 0).sum(1) == 1)[:, None] & (noiseless_changes != 0)
    ratios = changes[has_single_effect] / noiseless_changes[has_single_effect]
    assert (ratios.mean(), ratios.std()) == pytest.approx((1, 0.1), abs=0.01)
    assert np.allclose(process.sample_runs(2000, seed=0, noise=0)[1], noiseless_changes)
