"""Writes small tables for tests, and reads a store back into plain Python values."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from distgraph.building.build import build_store
from distgraph.building.settings import GraphSettings
from distgraph.files import Place
from distgraph.store import layout


def write_tables(folder, tables, **parquet_options):
    """`tables` maps a path to text, to bytes, or to columns for a Parquet file."""
    for name, content in tables.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            pq.write_table(pa.table(content), path, **parquet_options)
    return str(folder)


def build(folder, tables=None, shards=1, accept=None, **settings):
    """Write `tables` to folder/tables and build them into folder/store."""
    source = write_tables(folder / "tables", tables or {})
    settings = GraphSettings(tables=source, store=str(folder / "store"), **settings)
    return build_store(settings, shards, accept=accept)


def places(store, node_type):
    """(shard, row) of each node."""
    if store.manifest.shards == 1:
        return [(0, row) for row in range(store.node_info(node_type).count)]
    columns = store.columns(layout.placement(store.kind[node_type])).to_pydict()
    return list(zip(columns["shard"], columns["row"], strict=True))


def _row(store, folder, row):
    start, stop = store.array(f"{folder}/{layout.OFFSETS}", "offset")[row : row + 2]
    return store.columns(f"{folder}/{layout.ENTRIES}")[start:stop].to_pylist()


def stored_edges(store, number=0, reverse=False):
    """(own id, neighbour's id, edge, *optional columns) in stored order, node after node."""
    relation = store.schema.relations[number]
    own, other = (relation.dst, relation.src) if reverse else (relation.src, relation.dst)
    own_ids, other_ids = store.ids(own).to_pylist(), store.ids(other).to_pylist()
    return [
        (node, other_ids[entry.pop("neighbour")], *entry.values())
        for node, (shard, row) in zip(own_ids, places(store, own), strict=True)
        for entry in _row(store, layout.adjacency(shard, number, reverse), row)
    ]


def stored_features(store, node_type):
    """Each node's features as a list, by id."""
    info, features = store.node_info(node_type).features, {}
    ids = store.ids(node_type).to_pylist()
    for node, (shard, row) in zip(ids, places(store, node_type), strict=True):
        folder = layout.features(shard, store.kind[node_type])
        if info.sparse:
            vector, entries = np.zeros(info.width), _row(store, folder, row)
            columns = [entry["column"] for entry in entries]
            assert columns == sorted(set(columns))
            vector[columns] = [entry["value"] for entry in entries]
        else:
            vector = store.array(f"{folder}/{layout.ENTRIES}", "value").reshape(-1, info.width)[row]
        features[node] = vector.tolist()
    return features


def stored_targets(store, node_type):
    return store.columns(layout.targets(store.kind[node_type])).to_pydict()


def stored_scaling(store, node_type):
    return store.columns(layout.feature_scaling(store.kind[node_type])).to_pydict()


def notes(store):
    return "\n".join(store.manifest.notes)


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def varied_tables():
    """Text and integer ids, CSV and Parquet, sparse and dense features, splits and notes."""
    random = np.random.default_rng(0)
    users = [f"user-{number:030}" for number in random.permutation(30_000)]
    src, dst = random.integers(0, len(users), (2, 40_000))
    words = (random.random((200, 40)) < 0.05).astype(float).tolist()
    buys = {"src": [users[i] for i in src], "dst": dst % 200 * 7}
    buys["split"] = random.choice(["train", "train", "valid", "test"], len(src))
    knows = "".join(f"{users[a]},{users[b]},a\n" for a, b in zip(src[:900], dst, strict=False))
    return {
        "nodes/user.parquet": {"id": users, "label": np.arange(30_000) % 3, "age": src[:30_000]},
        "nodes/item.parquet": {"id": np.arange(200) * 7, "words": words, "name": ["a"] * 200},
        "edges/user__buys__item/0.parquet": {name: c[:25_000] for name, c in buys.items()},
        "edges/user__buys__item/1.parquet": {name: c[25_000:] for name, c in buys.items()},
        "edges/user__knows__user.csv": f"src,dst,since\n{knows}",
        "edges/item__in__shop.csv": "src,dst\n7,x\n14,y\n",
    }


def upload(folder, url):
    for path in Path(folder).rglob("*"):
        if path.is_file():
            (Place.at(url) / path.relative_to(folder).as_posix()).write(path.read_bytes())
    return url


def assert_same_store(store, reference):
    """All but the build's name and the stamp of its inputs. `files` has each file's checksum."""
    assert replace(store.manifest, build="", source="") == replace(
        reference.manifest, build="", source=""
    )
    for file in reference.manifest.files:
        assert store.columns(file).equals(reference.columns(file))
