"""What a store holds equals its tables, for any shard count and budget."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_files import build, stored_edges, stored_features, stored_scaling, stored_targets

from distgraph.building import memory
from distgraph.errors import InputError
from distgraph.schema.graph import Split
from distgraph.store import layout
from distgraph.store.buffers import to_numpy
from distgraph.store.grouping import claim_positions, row_ranges
from distgraph.store.writer import ShardedColumns

NODE = st.integers(0, 9)
ROW = st.tuples(NODE, NODE, st.sampled_from([0, 1, 1, 2, 3]), st.booleans(), st.integers(0, 3))


@pytest.fixture(autouse=True)
def tiny_budgets(monkeypatch):
    monkeypatch.setattr(memory, "SMALLEST", 1)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(ROW, max_size=50), st.integers(1, 5), st.sampled_from(["0.5KiB", "4KiB", "1GiB"]))
def test_edges_equal_brute_force(rows, shards, budget):
    rows = [(0, 1, 1, True, 1), *rows]
    names = ["src", "dst", "split", "exists", "weight"]
    columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    columns["split"] = [[None, "train", "valid", "test"][code] for code in columns["split"]]
    tables = {"nodes/n.parquet": {"id": list(range(10))}, "edges/n__to__n.parquet": columns}
    hidden = [{a, b} for a, b, split, exists, _ in rows if exists and split >= Split.VALID]
    expected = [
        (a, b, edge, Split.ECHO if split < Split.VALID and {a, b} in hidden else split, weight)
        for edge, (a, b, split, exists, weight) in enumerate(rows)
        if exists
    ]
    with tempfile.TemporaryDirectory() as folder:
        store = build(Path(folder), tables, shards, memory=budget)
        assert stored_edges(store) == sorted(expected)
        assert stored_edges(store, reverse=True) == sorted((b, a, *r) for a, b, *r in expected)
        held = [tuple(row.values()) for row in store.columns(layout.held_out(0)).to_pylist()]
    assert held == [(*row[:4], edge) for edge, row in enumerate(rows) if row[2] >= Split.VALID]
    info = store.manifest.relations[0]
    assert info.held_out == sum(edge[3] >= Split.VALID for edge in expected)
    assert info.max_degree == tuple(np.bincount([e[end] for e in expected]).max() for end in (0, 1))


@pytest.mark.parametrize(
    ("width", "density", "sparse"), [(64, 0.08, 1), (64, 0.12, 0), (3, 0.05, 0)]
)
def test_layout_changes_neither_features_nor_scaling(tmp_path, width, density, sparse):
    random = np.random.default_rng(0)
    values = random.normal(3, 2, (200, width)) * (random.random((200, width)) < density)
    values = values.astype(np.float32)
    values[:20] = 0
    ids = [f"n{i}" for i in random.permutation(200)]
    vectors = [[None, *row[1:]] if i == 30 else row for i, row in enumerate(values.tolist())]
    values[30, 0] = np.delete(values[:, 0], 30).mean(dtype=np.float64)
    tables = {
        "nodes/n.parquet": {"id": ids, "label": ids, "x": vectors},
        "edges/n__to__n.parquet": {"src": ids, "dst": ids[1:] + ids[:1]},
    }
    results = []
    for shards, budget in ((1, None), (3, "1KiB"), (7, "300KiB")):
        store = build(tmp_path, tables, shards, memory=budget, missing_features="mean")
        assert store.node_info("n").features.sparse == sparse
        assert stored_features(store, "n") == dict(zip(ids, values.tolist(), strict=True))
        assert stored_targets(store, "n")["label"] == sorted(ids)
        results.append((store.manifest.fingerprint, stored_scaling(store, "n")))
    assert results[0] == results[1] == results[2]
    spread = np.sqrt((values**2).sum(0) / (values != 0).sum(0)) if sparse else values.std(0)
    np.testing.assert_allclose(results[0][1]["scale"], 1 / spread, rtol=1e-5)


def test_a_hub_longer_than_a_sorting_range(tmp_path):
    dst = np.random.default_rng(0).integers(0, 50_000, 140_000)
    src = (np.arange(len(dst)) % 10 == 0).astype(np.int64)
    store = build(tmp_path, {"edges/a__to__b.parquet": {"src": src, "dst": dst}})
    entries = f"{layout.adjacency(0, 0, False)}/{layout.ENTRIES}"
    assert (store.array(entries, "edge") == np.lexsort((dst, src))).all()


def test_positions_past_32_bits(tmp_path):
    edges = 2_300_000_000
    offsets = np.array([0, 5, edges - 2, edges])
    assert row_ranges(offsets, 10) == [(0, 1), (1, 2), (2, 3)]
    positions = claim_positions(np.array([2, 2], np.int32), offsets[:-1].copy())
    assert positions.tolist() == [edges - 2, edges - 1]
    path = tmp_path / "holes.arrow"
    with ShardedColumns([path], {"split": np.int8}, np.array([0, edges])) as file:
        file.write(edges - 2, {"split": np.array([2, 3])})
    column = to_numpy(pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)["split"])
    assert (len(column), column[-3:].tolist()) == (edges, [0, 2, 3])
    path.unlink()


def test_a_truncated_file_is_reported(tmp_path):
    store = build(tmp_path, {"edges/a__to__b.csv": "src,dst\n1,2\n"})
    (tmp_path / "store" / store.manifest.build / layout.ids(0)).write_bytes(b"ARROW1")
    with pytest.raises(InputError, match="damaged"):
        store.ids("a")
