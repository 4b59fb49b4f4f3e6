"""An update never drops or moves a correction silently, and a row keeps its identity."""

import json

import numpy as np
import pandas as pd
import pytest

import gnnlit
from gnnlit import GnnlitError

from ..storage.editing import edit_file_entry
from .interruption import InterruptAfterEpoch
from .test_update import REMOVED_TRIPLE, build_corrections, copy_with_edits, get_named_triples

OPTIONS = {"progress": False, "device": "cpu"}
SETTINGS = OPTIONS | {"dim": 8, "epochs": 2, "evidence": False}
SHIP_NAMES = [f"Ship {first}{second}" for first in "ABCDEFGH" for second in "klmno"]


def build_tables():
    """Return ports, ships with the key `name`, and voyages without a key. Ship Ak has no port."""
    rng = np.random.default_rng(0)
    ports = ["Bergen", "Cadiz", "Derry", "Emden", "Faro"]
    ship_ports = [None, *(ports[index % 5] for index in range(1, 40))]
    return {
        "Ports": pd.DataFrame({"port": ports, "depth": [9, 12, 7, 11, 8]}),
        "Ships": pd.DataFrame(
            {"name": SHIP_NAMES, "port": ship_ports, "masts": rng.integers(1, 4, 40)}
        ),
        "Voyages": pd.DataFrame(
            {
                "port": [ports[index % 5] for index in range(80)],
                "cargo": rng.choice(["salt", "tea", "wool"], 80),
                "days": rng.integers(1, 40, 80),
            }
        ),
    }


@pytest.fixture
def write_tables(tmp_path_factory):
    def write_tables(**replaced_tables):
        directory = tmp_path_factory.mktemp("tables")
        for name, table in (build_tables() | replaced_tables).items():
            table.to_csv(directory / f"{name}.csv", index=False)
        return directory

    return write_tables


@pytest.fixture
def update(tmp_path_factory):
    def update(run, data, **options):
        out = tmp_path_factory.mktemp("update") / "run"
        return gnnlit.update(run, data, **OPTIONS | {"out": out, "epochs": 1} | options)

    return update


@pytest.fixture
def fleet_run(write_tables, tmp_path):
    return gnnlit.train(write_tables(), out=tmp_path / "fleet", **SETTINGS)


@pytest.fixture
def corrected_run(fleet_run, write_tables, update):
    """Voyage 31 goes to Faro instead of Bergen, and Ship Ak is based in Derry."""
    corrections = build_corrections(
        ("Voyages/31", "Voyages.port", "Ports/Bergen", 0),
        ("Voyages/31", "Voyages.port", "Ports/Faro", 1),
        ("Ships/Ship Ak", "Ships.port", "Ports/Derry", 1),
    )
    return update(fleet_run, write_tables(), corrections=corrections)


def write_decisions(path, *lines):
    path.write_text("\n".join(["head,relation,tail,label", *lines, ""]))
    return path


def build_ships_with_repeated_name():
    ships = build_tables()["Ships"]
    ships.loc[len(ships)] = ["Ship Cl", "Faro", 2]
    return ships


def test_repeated_key_value_is_rejected_by_key_and_value(fleet_run, write_tables, update):
    with pytest.raises(GnnlitError, match=r"rows of Ships by the key 'name'.*'name' 'Ship Cl'"):
        update(fleet_run, write_tables(Ships=build_ships_with_repeated_name()))


def test_changed_key_is_rejected_for_run_without_stored_keys(fleet_run, write_tables, update):
    edit_file_entry(fleet_run.path / "run.json", "table_keys", lambda _: {})
    assert update(fleet_run.path, write_tables()).metrics["update"]["in_full"]
    with pytest.raises(GnnlitError, match=r"rows of Ships by another key.*--key Ships\.COLUMN"):
        update(fleet_run.path, write_tables(Ships=build_ships_with_repeated_name()))


def test_key_added_to_keyless_table_is_rejected(fleet_run, write_tables, update):
    voyages = build_tables()["Voyages"]
    voyages.insert(0, "voyage_id", np.arange(80, 0, -1))
    with pytest.raises(GnnlitError, match="rows of Voyages by their row numbers"):
        update(fleet_run, write_tables(Voyages=voyages))


def test_renamed_key_column_keeps_entities(fleet_run, write_tables, update):
    ships = build_tables()["Ships"].rename(columns={"name": "ship_id"})
    run = update(fleet_run, write_tables(Ships=ships))
    assert run.entities.identifiers == fleet_run.entities.identifiers


@pytest.mark.parametrize(
    "reorder",
    [
        lambda table: table.drop(0),
        lambda table: table.drop(78),
        lambda table: table.sort_values("days"),
        lambda table: pd.concat([table[5:6].assign(days=99), table]),
        lambda table: table.iloc[[1, 0, *range(2, 80)]],
        lambda table: table.drop(3).assign(crew=np.arange(79) % 7),
    ],
    ids=["first deleted", "last but one deleted", "sorted", "inserted", "swapped", "new column"],
)
def test_moved_rows_of_keyless_table_are_rejected(corrected_run, write_tables, update, reorder):
    data_path = write_tables(Voyages=reorder(build_tables()["Voyages"]))
    with pytest.raises(GnnlitError, match="Voyages has no key"):
        update(corrected_run, data_path)


def test_edited_and_appended_rows_keep_corrections(corrected_run, write_tables, update, capsys):
    voyages = build_tables()["Voyages"]
    voyages.loc[[2, 30, 60], "days"] += 50
    voyages = pd.concat([voyages, voyages[:3]])
    ships = build_tables()["Ships"][::-1]  # a table with a key may be reordered
    run = update(corrected_run, write_tables(Voyages=voyages, Ships=ships), progress=True)
    assert run.known(head="Voyages/31", relation="Voyages.port") == ["Ports/Faro"]
    assert run.corrections.equals(corrected_run.corrections)
    assert "Check 2 corrections ('Voyages/31 " in capsys.readouterr().err


def test_correction_on_deleted_numbered_row_does_not_pass_to_new_row(
    fleet_run, write_tables, update, capsys
):
    rejection = build_corrections(("Voyages/80", "Voyages.port", "Ports/Faro", 0))
    run = update(fleet_run, write_tables(), corrections=rejection)
    run = update(run, write_tables(Voyages=build_tables()["Voyages"][:-1]), progress=True)
    assert "Dropped 1 correction ('Voyages/80 " in capsys.readouterr().err
    assert run.corrections.empty


def test_cell_edited_after_acceptance_wins(corrected_run, write_tables, update, capsys):
    ships = build_tables()["Ships"]
    ships.loc[0, "port"] = "Emden"
    run = update(corrected_run, write_tables(Ships=ships), progress=True)
    assert run.known(head="Ships/Ship Ak", relation="Ships.port") == ["Ports/Emden"]
    assert run.known(head="Voyages/31", relation="Voyages.port") == ["Ports/Faro"]
    assert "the newer edit wins" in capsys.readouterr().err


def test_corrections_hold_when_entity_is_absent_for_one_update(train, town, update, tmp_path):
    accepted_triple = ("p20", "knows", "p45")
    corrections = build_corrections((*REMOVED_TRIPLE, 0), (*accepted_triple, 1))
    run = update(train(evidence=False), town, corrections=corrections)
    triples = set.union(*(get_named_triples(run, split) for split in run.triples))
    prefixes = [("p20",), *(triple for triple in triples if triple[2] == "p20")]
    run = update(run, copy_with_edits(town, tmp_path / "data", prefixes))
    assert "p20" not in run.entities.identifiers
    assert len(run.corrections) == 2
    run = update(run, town)
    assert run.known(head="p20", relation="lives in") == []
    assert "p45" in run.known(head="p20", relation="knows")


def test_decisions_resolve_display_names(fleet_run, write_tables, update, tmp_path):
    path = write_decisions(
        tmp_path / "decisions.csv",
        "Ship Ak,Ships.port,Ports/Derry,1",
        "Ship Al,Ships.port,Ports/Cadiz,0",
        "Ships/Ship Al,Ships.port,Ports/Cadiz,",
        "Ship Zz,Ships.port,Ports/Cadiz,1",
        "Ship Zz,Ships.port,Ports/Cadiz,",
    )
    run = update(fleet_run, write_tables(), decisions=path)
    assert json.loads((run.path / "corrections.json").read_text()) == [
        ["Ships/Ship Ak", "Ships.port", "Ports/Derry", True]
    ]


@pytest.mark.parametrize("label", ["1", ""])
def test_decision_with_unknown_name_is_rejected_by_line(run, town, update, tmp_path, label):
    path = write_decisions(
        tmp_path / "decisions.csv", "p1,knows,p40,1", "", f"7,goes to,mill,{label}"
    )
    with pytest.raises(GnnlitError, match=r"decisions\.csv, line 4: There is no entity '7'"):
        update(run, town, decisions=path)


def test_revoked_decision_removes_stored_correction(corrected_run, write_tables, update):
    path = corrected_run.path.with_name("run.decisions.csv")
    write_decisions(
        path, "Voyages/31,Voyages.port,Ports/Bergen,", "Voyages/31,Voyages.port,Ports/Faro,"
    )
    run = update(corrected_run, write_tables())
    assert run.known(head="Voyages/31", relation="Voyages.port") == ["Ports/Bergen"]
    assert run.corrections["head"].tolist() == ["Ships/Ship Ak"]


def test_stopped_update_advises_update_command(fleet_run, write_tables, update, tmp_path):
    data_path = write_tables()
    options = {"out": tmp_path / "new", "epochs": 3}
    with pytest.raises(KeyboardInterrupt):
        update(fleet_run, data_path, progress=InterruptAfterEpoch(1), **options)
    with pytest.raises(GnnlitError, match="`gnnlit update` command with --resume"):
        gnnlit.load_run(tmp_path / "new")
    with pytest.raises(GnnlitError, match="`gnnlit update` command with --resume"):
        gnnlit.train(data_path, out=tmp_path / "new", resume=True, progress=False)
    assert len(update(fleet_run, data_path, resume=True, **options).metrics["history"]) == 3
