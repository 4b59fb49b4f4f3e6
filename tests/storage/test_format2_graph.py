"""Reading of a graph as the release of run format 2 did, so that its stopped runs resume."""

import pandas as pd
import torch

from gnnlit.data import load_graph
from gnnlit.dgl_import import dgl
from gnnlit.pipeline.resuming import load_matching_graph
from gnnlit.storage.fingerprints import compute_fingerprints
from gnnlit.storage.migrations.format2_graph import load_format2_graph


def write_tables(directory):
    """Write parcels with a duplicated depot column, and a table that format 2 did not read."""
    depots = [None if row % 10 == 0 else "ABC"[row % 3] for row in range(40)]
    parcels = {"id": [f"p{row}" for row in range(40)], "depot": depots, "pickup_depot": depots}
    tables = {
        "parcels": parcels | {"weight": range(40)},
        "depots": {"code": list("ABC"), "size": [5.5, 6.5, 7.5]},
        "licenses": {"id": ["x", "y"], "depot": ["A", "B"]},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(directory / f"{name}.csv", index=False)


def test_format2_run_resumes_on_its_original_split(tmp_path):
    write_tables(tmp_path)
    graph = load_format2_graph(tmp_path, seed=1)
    assert graph.source == str(tmp_path)
    assert graph.relations == ["parcels.depot", "parcels.pickup_depot"]
    # The released code computed these triples.
    assert graph.test.tolist() == [
        [18, 1, 1],
        [19, 0, 2],
        [26, 0, 0],
        [28, 0, 1],
        [30, 0, 0],
        [32, 0, 2],
        [35, 1, 2],
    ]
    assert "licenses.depot" in load_graph(tmp_path, seed=1).relations
    resumed_graph, _ = load_matching_graph(compute_fingerprints(graph, None), tmp_path, None, 1, {})
    assert resumed_graph.test.tolist() == graph.test.tolist()


def test_format2_ignores_edge_masks_and_leaves_them_in_place():
    source = dgl.graph(([0, 1], [1, 2]))
    source.edata["test_mask"] = torch.tensor([False, True])
    assert load_format2_graph(source, holdout=0).train.tolist() == [[0, 0, 1], [1, 0, 2]]
    assert "test_mask" in source.edata
