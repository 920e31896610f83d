"""Tables and matrices from Python give the graph that files give."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from table_files import build

import distgraph
from distgraph.building import given
from distgraph.files import Place
from distgraph.store.manifest import read_manifest

FILES = {
    "nodes/u.csv": "id,x,y\n0,1,0\n1,0,0\n2,3,4\n",
    "nodes/i.csv": "id\n0\n1\n2\n3\n",
    "edges/u__to__i.csv": "src,dst,weight\n0,1,2\n2,0,1\n",
}
X = np.array([[1, 0], [0, 0], [3, 4]])
EDGES = {"src": [0, 2], "dst": [1, 0], "weight": [2, 1]}
ITEMS = {"i": {"id": range(4)}}
MATRIX = scipy.sparse.coo_array(([1, 1, 0, 1], ([2, 0, 1, 0], [0, 1, 1, 1])), shape=(3, 4))


@pytest.mark.parametrize(
    ("nodes", "edges"),
    [
        ({"u": pd.DataFrame(X), **ITEMS}, pd.DataFrame(EDGES, index=[5, 9])),
        ({"u": pd.DataFrame({"id": [2, 1, 0], "v": list(X[::-1])}), **ITEMS}, pa.table(EDGES)),
        ({"u": {"id": range(3), "x": X}, **ITEMS}, pd.DataFrame(EDGES).set_index(["src", "dst"])),
        ({"u": X}, MATRIX),
        ({"u": scipy.sparse.csr_matrix(X)}, MATRIX.tocsc()),
    ],
)
def test_tables_from_python(tmp_path, monkeypatch, nodes, edges):
    monkeypatch.setattr(given, "_VALUES_AT_ONCE", 4)
    distgraph.build({"nodes": nodes, "edges": {"u__to__i": edges}}, tmp_path / "given")
    expected = build(tmp_path, FILES).manifest.fingerprint
    assert read_manifest(Place.at(tmp_path / "given")).fingerprint == expected


def test_training_on_a_frame_with_mapped_columns(tmp_path):
    a, b, kind = np.random.default_rng(0).integers(0, [[60], [60], [2]], (3, 600))
    frame = pd.DataFrame({"a": [f"{i:03}" for i in a], "b": [f"{i:03}" for i in b], "k": kind})
    graph = {
        "tables": {"edges": {"n__*__n": frame}},
        "edges": {"n__*__n": {"columns": {"src": "a", "dst": "b", "relation": "k"}}},
    }
    config = {"graph": graph, "model": {"name": "r-graphsage"}, "task": {"kind": "link-prediction"}}
    metrics = distgraph.train(config | {"output": tmp_path}, "train.epochs=1", progress=False)
    assert sorted(metrics["relations"]) == ["0", "1"]
    assert distgraph.open_graph(tmp_path / "graph").ids("n", [7]).tolist() == ["007"]


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"u__to__i": EDGES}, "Give tables as"),
        ({"edges": {"../u__to__i": EDGES}}, "cannot name"),
        ({"edges": {"u__to__i": X}}, "it is a ndarray"),
        ({"edges": {"u__to__u": MATRIX}}, "has the shape"),
        ({"edges": {"u__to__i": {"src": [1, "a"], "dst": [1, 2]}}}, "one type in each column"),
        ({"edges": {"u__to__i": {"src": [1, None], "dst": [1, 2]}}}, "^edges/u__to__i, row 2"),
    ],
)
def test_bad_tables_from_python(tmp_path, tables, words):
    with pytest.raises(distgraph.InputError, match=words):
        distgraph.build(tables, tmp_path / "store")
