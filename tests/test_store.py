"""What a store holds equals its tables, for any shard count and budget."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from table_files import (
    build,
    stored_edges,
    stored_features,
    stored_scaling,
    stored_targets,
    write_tables,
)

from distgraph.building import memory
from distgraph.errors import InputError
from distgraph.ingest import parquet
from distgraph.schema.graph import Split
from distgraph.store import layout
from distgraph.store.buffers import to_numpy
from distgraph.store.edges import EdgePiece
from distgraph.store.placement import Placement
from distgraph.store.scratch import Scratch
from distgraph.store.shuffle import gather, plan_rows, scatter
from distgraph.store.transfer import local_place
from distgraph.store.writer import write_batches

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


def test_rows_are_sorted_past_32_bits(tmp_path):
    """The middle row stands for 4.3 billion entries that are never made."""
    edges, scratch = 4_300_000_000, Scratch(local_place(tmp_path), 1 << 20)
    owner = np.array([0, 0, 0, 1], np.uint16)
    placement = Placement.write(tmp_path / "placement", owner, 2, scratch)
    offsets = placement.write_offsets(lambda s: tmp_path / str(s), np.array([1, edges, 2, 1]))
    assert mapped(tmp_path / "0" / layout.OFFSETS, "offset").tolist() == [
        0,
        1,
        edges + 1,
        edges + 3,
    ]
    plan = plan_rows(offsets, placement.bounds, {"edge": np.int64}, scratch)
    assert (plan.shard_entries, plan.bounds.tolist()) == ([edges + 3, 1], [0, 1, 2, 3, 4])
    batch = {"src": np.array([2, 3, 2], np.int32), "dst": np.zeros(3, np.int32)}
    (numbered,) = EdgePiece([scratch.put(batch)], [], first_row=edges).batches()
    run = scatter(numbered["src"], {"edge": numbered["edge"]}, plan, scratch)
    assert gather([run], plan, 2, {"edge": np.int64})[1]["edge"].tolist() == [edges, edges + 2]


def test_columns_are_written_past_32_bits(tmp_path):
    """Only the first entries are written, so the file is mostly a hole."""
    edges, path = 2_300_000_000, tmp_path / "holes.arrow"
    types = {"neighbour": np.int32, "edge": np.int64}
    write_batches(path, types, edges, [{"neighbour": np.array([7]), "edge": np.array([edges - 1])}])
    for name, first in (("neighbour", 7), ("edge", edges - 1)):
        column = mapped(path, name)
        assert (len(column), column[0], column[-1]) == (edges, first, 0)
    path.unlink()


def mapped(path, column):
    return to_numpy(pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)[column])


def test_a_table_in_many_pieces_gives_the_same_store(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    values = random.integers(0, 9, (300, 40)) * (np.arange(300) < 60)[:, None]
    src, dst = random.integers(0, 300, (2, 2000))
    split = random.choice(["train", "test"], 2000)
    tables = {
        "nodes/n.parquet": {"id": random.permutation(300), "x": values.tolist()},
        "nodes/m.parquet": {
            "id": np.arange(300),
            "x": (values * (np.arange(300) < 20)[:, None]).tolist(),
        },
        "edges/n__to__n.parquet": {"src": src, "dst": dst, "split": split, "exists": src % 5 > 0},
        "edges/n__to__m.parquet": {"src": src, "dst": dst},
    }
    whole = build(tmp_path / "whole", tables, 3)
    monkeypatch.setattr(parquet, "PIECE_VALUES", 1000)
    write_tables(tmp_path / "cut" / "tables", tables, row_group_size=37)
    cut = build(tmp_path / "cut", shards=3)
    assert [cut.node_info(name).features.sparse for name in "mn"] == [True, False]
    assert cut.manifest.files == whole.manifest.files
    assert cut.manifest.fingerprint == whole.manifest.fingerprint
    assert cut.manifest.notes == whole.manifest.notes
    tables["edges/n__to__m.parquet"]["dst"] = np.where(np.arange(2000) == 1500, 300, dst)
    write_tables(tmp_path / "cut" / "tables", tables, row_group_size=37)
    with pytest.raises(InputError, match="row 1501, column dst: 300"):
        build(tmp_path / "cut")


def test_a_truncated_file_is_reported(tmp_path):
    store = build(tmp_path, {"edges/a__to__b.csv": "src,dst\n1,2\n"})
    (tmp_path / "store" / store.manifest.build / layout.ids(0)).write_bytes(b"ARROW1")
    with pytest.raises(InputError, match="damaged"):
        store.ids("a")


@pytest.mark.parametrize("name", ["v", "value", "a much longer name"])
def test_values_start_on_a_cache_line(tmp_path, name):
    path, values = tmp_path / "file.arrow", np.arange(100, dtype=np.float32)
    write_batches(path, {name: np.float32}, len(values), [{name: values}])
    column = mapped(path, name)
    assert (column.tolist(), column.ctypes.data % 64) == (values.tolist(), 0)
