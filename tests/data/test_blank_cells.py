"""Joint hold-out of the cells of foreign key columns that are blank in the same rows."""

import numpy as np
import pandas as pd
import pytest

from gnnlit.data import load_graph, verbatim
from gnnlit.data.blank_cells import group_columns_by_blanks
from gnnlit.data.splitting import merge_groups

ROW_COUNT = 300
SPLITS = ("train", "valid", "test")


def build_mask(rows):
    return np.isin(np.arange(ROW_COUNT), list(rows))


def build_tables(depot_blanks, pickup_blanks, has_weight=True):
    """Build parcels whose pickup depot copies their depot, with blanks in these rows."""
    rng = np.random.default_rng(0)
    depots = pd.Series(rng.choice(list("ABCDEF"), ROW_COUNT))
    parcels = pd.DataFrame(
        {
            "id": [f"p{index}" for index in range(ROW_COUNT)],
            "depot": depots.mask(build_mask(depot_blanks)),
            "pickup_depot": depots.mask(build_mask(pickup_blanks)),
        }
    )
    if has_weight:
        parcels["weight"] = rng.random(ROW_COUNT)
    return {"parcels": parcels, "depots": pd.DataFrame({"code": list("ABCDEF"), "size": range(6)})}


@pytest.mark.parametrize(
    ("blank_rows", "expected"),
    [
        ([range(30), range(30)], [[0, 1]]),
        ([range(30), range(5, 35)], [[0, 1]]),
        ([range(10), range(90)], [[0, 1]]),
        ([range(30), range(100, 130), range(30), range(100, 130)], [[0, 2], [1, 3]]),
        ([range(30), range(20, 50)], []),
        ([range(30), range(30, 60)], []),
        ([range(2), range(2)], []),
        ([range(10), range(280)], []),
        ([(), ()], []),
        ([range(ROW_COUNT), range(30)], []),
    ],
)
def test_columns_are_grouped_if_blanks_coincide_significantly(blank_rows, expected):
    assert group_columns_by_blanks(list(map(build_mask, blank_rows))) == expected


def test_independent_blanks_are_not_grouped():
    rng = np.random.default_rng(0)
    for rate in (0.01, 0.1, 0.5, 0.9):
        assert group_columns_by_blanks(list(rng.random((6, ROW_COUNT)) < rate)) == []


def test_merge_groups_is_transitive():
    group_ids = np.array([0, 1, 1, 3, 3, 5, 6])
    keys = np.array([7, -1, 9, 9, 7, -1, 4])
    assert merge_groups(group_ids, keys).tolist() == [0, 0, 0, 0, 0, 5, 6]


@pytest.mark.parametrize("has_weight", [True, False])
def test_held_out_cell_lacks_its_duplicate(has_weight):
    graph = load_graph(build_tables(range(30), range(30), has_weight))
    assert graph.relations == ["parcels.depot", "parcels.pickup_depot"]
    assert [len(getattr(graph, split)) for split in SPLITS] == [432, 54, 54]
    train, valid, test = (set(getattr(graph, split)[:, 0]) for split in SPLITS)
    assert len(train | valid | test) == len(train) + len(valid) + len(test)
    assert "'parcels.depot', 'parcels.pickup_depot' tend to be blank" in graph.notes[-1]


@pytest.mark.parametrize("blanks", [((), ()), (range(30), range(100, 130))])
def test_split_is_unchanged_without_coinciding_blanks(blanks):
    tables = build_tables(*blanks)
    graph = load_graph(tables, seed=3)
    expected = verbatim.load_graph_ignoring_blanks(tables, seed=3)
    for split in SPLITS:
        np.testing.assert_array_equal(getattr(graph, split), getattr(expected, split))
    assert graph.notes == expected.notes
