import numpy as np
import pytest
from table_files import build, notes, places, stored_edges, stored_features

from distgraph.partition import coarsening, multilevel


def communities(count, nodes=4000, edges=40_000, mixing=0.05):
    random = np.random.default_rng(1)
    src, dst = random.integers(0, nodes, (2, edges))
    dst = np.where(random.random(edges) < mixing, dst, dst // count * count + src % count)
    name = random.permutation(nodes + count)
    return {"edges/n__to__n.parquet": {"src": name[src], "dst": name[dst]}}


@pytest.mark.parametrize(("count", "shards"), [(16, 4), (3, 4), (7, 8), (40, 13)])
def test_shards_are_balanced_and_figures_are_true(tmp_path, count, shards):
    tables = communities(count)
    store = build(tmp_path, tables, shards)
    owner = np.array([shard for shard, _ in places(store, "n")])
    ids = store.ids("n").to_numpy()
    src, dst = (owner[np.searchsorted(ids, end)] for end in next(iter(tables.values())).values())
    manifest = store.manifest
    assert manifest.edge_cut == pytest.approx((src != dst).mean())
    assert manifest.edge_cut < 0.6 * (1 - 1 / shards)
    assert sum(manifest.shard_edges) == len(src)
    assert not manifest.notes
    np.testing.assert_allclose(manifest.shard_edges, np.bincount(np.append(src, dst)) / 2, atol=1)
    np.testing.assert_allclose(manifest.shard_edges, len(src) / shards, rtol=0.1)


@pytest.mark.parametrize("has_split", [True, False])
@pytest.mark.parametrize("shards", [2, 4, 9])
def test_features_and_training_nodes_are_balanced_against_the_cut(tmp_path, has_split, shards):
    """The best cut would put all training nodes on one shard, and most feature bytes on another."""
    random, ids = np.random.default_rng(0), np.arange(4000)
    src = random.integers(0, 4000, 30_000)
    dst = src // 1000 * 1000 + random.integers(0, 1000, len(src))
    trains = ids < 600
    values = random.random((4000, 64)) < np.where(ids >= 3000, 0.25, 0.01)[:, None]
    nodes = {"id": ids, "x": values.astype(float).tolist()}
    nodes["label"] = [0 if has_split or flag else None for flag in trains]
    if has_split:
        nodes["split"] = np.where(trains, "train", "test")
    tables = {"nodes/n.parquet": nodes, "edges/n__to__n.parquet": {"src": src, "dst": dst}}
    store = build(tmp_path, tables, shards)
    owner = np.array([shard for shard, _ in places(store, "n")])
    assert store.node_info("n").features.sparse
    for load in (np.bincount(np.append(src, dst)), trains, 1 + values.sum(axis=1)):
        np.testing.assert_allclose(np.bincount(owner, load), load.sum() / shards, rtol=0.1)


def test_a_grid_is_cut_nearly_as_well_as_by_straight_lines(tmp_path):
    grid = np.random.default_rng(0).permutation(3600).reshape(60, 60)
    src, dst = np.append(grid[1:], grid[:, 1:]), np.append(grid[:-1], grid[:, :-1])
    store = build(tmp_path, {"edges/n__to__n.parquet": {"src": src, "dst": dst}}, 4)
    assert store.manifest.edge_cut * len(src) < 1.4 * 120


@pytest.mark.parametrize("sampled", [False, True])
def test_the_budget_does_not_change_a_byte(tmp_path, monkeypatch, sampled):
    if sampled:  # as for a large graph
        monkeypatch.setattr(coarsening, "MOST_ENTRIES", 15_000)
        monkeypatch.setattr(multilevel, "MOST_ENTRIES", 15_000)
    small = build(tmp_path / "small", communities(16), 4, memory="1MiB")
    large = build(tmp_path / "large", communities(16), 4, memory="1GiB")
    assert small.manifest.files == large.manifest.files
    assert small.manifest.edge_cut < 0.1


def test_shards_without_a_type_or_relation_load(tmp_path):
    tables = {
        "nodes/shop.csv": "id,size\na,1\nb,2\n",
        "edges/shop__sells__item.csv": "src,dst\nb,x",
    }
    store = build(tmp_path, tables, shards=4)
    for file in store.manifest.files:
        store.columns(file).validate(full=True)
    assert sum("/entries" in file for file in store.manifest.files) == 4 * 3
    assert {info.name: info.count for info in store.manifest.nodes} == {"item": 1, "shop": 2}
    assert stored_edges(store) == [("b", "x", 0)]
    assert stored_features(store, "shop") == {"a": [1], "b": [2]}
    assert sum(store.manifest.shard_edges) == 1
    assert "from the mean" in notes(store)
