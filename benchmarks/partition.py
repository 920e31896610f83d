"""Compare partitions with METIS's: python benchmarks/partition.py TABLES... [--metis].

--metis needs `pip install pymetis`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse

from distgraph.building.build import build_store
from distgraph.building.settings import GraphSettings
from distgraph.schema.graph import Split
from distgraph.store import layout
from distgraph.store.buffers import to_numpy
from distgraph.store.reader import Store


def lengths(store: Store, folder: str) -> np.ndarray:
    return np.diff(store.array(f"{folder}/{layout.OFFSETS}", "offset"))


def read_edges(store: Store) -> np.ndarray:
    """[2, edges] of a one-shard store, with nodes numbered type after type."""
    first = np.cumsum([0, *(info.count for info in store.manifest.nodes)])
    parts = []
    for relation, number in store.relation.items():
        folder = layout.adjacency(0, number, False)
        degrees = lengths(store, folder)
        src = np.repeat(np.arange(len(degrees)), degrees) + first[store.kind[relation.src]]
        dst = store.array(f"{folder}/{layout.ENTRIES}", "neighbour")
        parts.append([src, dst + first[store.kind[relation.dst]]])
    return np.concatenate(parts, axis=1)


def read_loads(store: Store) -> np.ndarray:
    """[2, nodes]: feature bytes, and whether the node trains."""
    parts = []
    for kind, info in enumerate(store.manifest.nodes):
        loads = np.zeros((2, info.count))
        if info.features and info.features.sparse:
            loads[0] = 8 + 8 * lengths(store, layout.features(0, kind))
        elif info.features:
            loads[0] = 4 * info.features.width
        if "label" in info.columns:
            loads[1] = to_numpy(store.columns(layout.targets(kind))["label"].is_valid())
        if "split" in info.columns:
            loads[1] *= store.array(layout.targets(kind), "split") == Split.TRAIN
        parts.append(loads)
    return np.concatenate(parts, axis=1)


def describe(owner: np.ndarray, edges: np.ndarray, loads: np.ndarray, shards: int) -> str:
    """The cut, and how far the worst shard is from the mean in each load."""
    words = [f"cut {(owner[edges[0]] != owner[edges[1]]).mean():.1%}"]
    degrees = np.bincount(edges.ravel(), minlength=len(owner))
    for name, load in zip(("edges", "features", "training"), (degrees, *loads), strict=True):
        if load.any():
            shares = np.bincount(owner, load, shards) * shards / load.sum()
            words.append(f"{name} {np.abs(shares - 1).max():.1%}")
    return ", ".join(words)


def compare(tables: str, shards: int, metis: bool, folder: Path) -> None:
    whole = build_store(GraphSettings(tables=tables, store=str(folder / "whole")), 1)
    edges, loads = read_edges(whole), read_loads(whole)
    store = build_store(GraphSettings(tables=tables, store=str(folder / "sharded")), shards)
    owner = np.concatenate([store.array(layout.placement(k), "shard") for k in store.kind.values()])
    print(f"{tables}: distgraph {describe(owner, edges, loads, shards)}")
    if metis:
        owner = metis_partition(edges, len(owner), shards)
        print(f"{tables}: METIS     {describe(owner, edges, loads, shards)}")


def metis_partition(edges: np.ndarray, nodes: int, shards: int) -> np.ndarray:
    """Parallel edges become weights. METIS balances only the number of nodes, which is easier."""
    import pymetis

    src, dst = edges[:, edges[0] != edges[1]]
    directed = scipy.sparse.csr_array((np.ones(len(src), np.int64), (src, dst)), (nodes, nodes))
    graph = directed + directed.T
    adjacency = pymetis.CSRAdjacency(graph.indptr, graph.indices)
    return np.array(pymetis.part_graph(shards, adjacency, eweights=graph.data, recursive=False)[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--shards", type=int, default=4)
    parser.add_argument("--metis", action="store_true")
    options = parser.parse_args()
    for tables in options.tables:
        with tempfile.TemporaryDirectory() as folder:
            compare(tables, options.shards, options.metis, Path(folder))


if __name__ == "__main__":
    main()
