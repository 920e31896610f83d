"""PyTorch Geometric: `pip install '.[pyg]'`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Unpack

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError
from distgraph.interop.batches import Growth, Links, Loader, Options
from distgraph.interop.incoming import NODE, RELATION, edge_table, node_table
from distgraph.interop.outgoing import EdgeType, Outlet, as_array, as_index
from distgraph.sampling.graph import Graph
from distgraph.sampling.keys import derive_key


def from_pyg(data: Data | HeteroData) -> dict[str, dict[str, Any]]:
    """Tables for `distgraph.build` or `graph.tables`. A node's id is its index."""
    if isinstance(data, HeteroData):
        nodes, edges = dict(data.node_items()), dict(data.edge_items())
        edge_values = edges
    else:
        nodes, edges = {NODE: data}, {(NODE, RELATION, NODE): data}
        edge_values = {key: {k: data[k] for k in ("edge_weight",) if k in data} for key in edges}
    return {
        "nodes": {kind: node_table(own.num_nodes, own, "x", "y") for kind, own in nodes.items()},
        "edges": {
            "__".join(key): edge_table(own.edge_index, edge_values[key], "edge_weight")
            for key, own in edges.items()
        },
    }


def to_pyg(graph: Graph, reverse: bool = False, scaled: bool = False) -> Data | HeteroData:
    """The whole graph, without its held-out edges.

    Args:
        reverse: add an edge type `rev_NAME` for each relation.
        scaled: give features as distgraph's models read them, not as stored.
    """
    outlet = Outlet(graph, reverse, scaled)
    nodes = {kind: np.arange(count, dtype=np.int32) for kind, count in outlet.counts.items()}
    data = _with_nodes(outlet, nodes)
    for edge_type in outlet.steps:
        pairs, weights = outlet.edges(edge_type)
        _part(data, edge_type).edge_index = torch.from_numpy(pairs)
        if weights is not None:
            _part(data, edge_type).edge_weight = torch.from_numpy(weights)
    return data


class NeighborLoader(Loader):
    """Yields what PyG's loader of this name does: a subgraph whose first nodes are the seeds."""

    def __init__(
        self,
        graph: Graph,
        num_neighbors: Sequence[int],
        input_nodes: Any = None,
        **options: Unpack[Options],
    ) -> None:
        """`input_nodes` is indices or a mask, a type, or a pair of both."""
        super().__init__(graph, num_neighbors, **options)
        if isinstance(input_nodes, str):
            input_nodes = input_nodes, None
        typed = isinstance(input_nodes, tuple) and isinstance(input_nodes[0], str)
        self._type, self._seeds = self.outlet.checked(
            *input_nodes if typed else (None, input_nodes)
        )
        self.examples = len(self._seeds)

    def batch(self, chosen: Array, key: int) -> Data | HeteroData:
        growth = Growth(self.outlet, self.outlet.client, {self._type: self._seeds[chosen]})
        data = _subgraph(self, growth, key)
        _part(data, self._type).update({"batch_size": len(chosen), "input_id": as_index(chosen)})
        return data


class LinkNeighborLoader(Loader):
    """Subgraphs around pairs, with `edge_label_index` and `edge_label`."""

    def __init__(
        self,
        graph: Graph,
        num_neighbors: Sequence[int],
        edge_label_index: Any = None,
        edge_label: Any = None,
        neg_sampling_ratio: float = 0,
        **options: Unpack[Options],
    ) -> None:
        """`edge_label_index` is [2, pairs], an edge type, or a pair of both."""
        super().__init__(graph, num_neighbors, **options)
        given = edge_label_index
        if not isinstance(given, tuple):
            given = (given, None) if isinstance(given, str) else (None, given)
        self._links = Links(self.outlet, *((given, None) if len(given) == 3 else given))
        self.examples, self._negatives = len(self._links.src), int(neg_sampling_ratio)
        self._labels = None if edge_label is None else as_array(edge_label)
        if self._negatives != abs(neg_sampling_ratio):
            raise InputError("neg_sampling_ratio must be a whole number of negatives a pair.")
        if self._labels is not None and (self._negatives or len(self._labels) != self.examples):
            raise InputError("edge_label needs one value a pair, and no neg_sampling_ratio.")

    def batch(self, chosen: Array, key: int) -> Data | HeteroData:
        growth, positives, negatives = self._links.batch(chosen, self._negatives, key)
        pairs, data = np.hstack([positives, negatives]), _subgraph(self, growth, key)
        exist = (np.arange(pairs.shape[1]) < len(chosen)).astype(np.float32)
        labels = exist if self._labels is None else self._labels[chosen]
        own = _part(data, self._links.edge_type)
        own.edge_label_index, own.edge_label = as_index(pairs), torch.from_numpy(labels)
        own.input_id = as_index(chosen)
        return data


def _subgraph(loader: Loader, growth: Growth, key: int) -> Data | HeteroData:
    sizes, hops = [dict.fromkeys(growth.nodes, 0), growth.sizes()], []
    for hop, fanout in enumerate(loader.fanouts):
        hops.append(growth.hop(fanout, derive_key(key, hop), skip=sizes[-2]))
        sizes.append(growth.sizes())
    data = _with_nodes(loader.outlet, growth.nodes)
    for kind, nodes in growth.nodes.items():
        _part(data, kind).n_id = as_index(nodes)
        _part(data, kind).num_sampled_nodes = [b[kind] - a[kind] for a, b in pairwise(sizes)]
    for edge_type in loader.outlet.steps:
        parts = [edges[edge_type] for edges in hops]
        _part(data, edge_type).edge_index = as_index(np.hstack([np.empty((2, 0), int), *parts]))
        _part(data, edge_type).num_sampled_edges = [part.shape[1] for part in parts]
    return data


def _with_nodes(outlet: Outlet, nodes: dict[str, Nodes]) -> Data | HeteroData:
    data = Data() if outlet.is_plain else HeteroData()
    for kind, own in nodes.items():
        values = outlet.features(kind, own, "x") | outlet.targets(kind, own, "y")
        _part(data, kind).update({"num_nodes": len(own), **values})
    return data


def _part(data: Data | HeteroData, key: str | EdgeType) -> Any:
    return data[key] if isinstance(data, HeteroData) else data.stores[0]
