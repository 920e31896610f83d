"""The Deep Graph Library: `pip install '.[dgl]'`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import torch

from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError
from distgraph.interop.batches import Growth, Links, Loader, Options
from distgraph.interop.incoming import NODE, RELATION, edge_table, node_table
from distgraph.interop.outgoing import EdgeType, Outlet, as_index
from distgraph.sampling.graph import Graph
from distgraph.sampling.keys import derive_key
from distgraph.settings import Count, parse_value

os.environ.setdefault("DGLBACKEND", "pytorch")  # or DGL writes its choice to ~/.dgl
import dgl

_UNTYPED = {"_N": NODE, "_E": RELATION}


def from_dgl(
    graph: dgl.DGLGraph, features: str = "feat", label: str = "label", weight: str = "weight"
) -> dict[str, dict[str, Any]]:
    """Tables for `distgraph.build` or `graph.tables`. A node's id is its index."""
    nodes = {
        _UNTYPED.get(kind, kind): node_table(
            graph.num_nodes(kind), graph.nodes[kind].data, features, label
        )
        for kind in graph.ntypes
    }
    edges = {}
    for key in graph.canonical_etypes:
        name = "__".join(_UNTYPED.get(word, word) for word in key)
        edges[name] = edge_table(graph.edges(etype=key), graph.edges[key].data, weight)
    return {"nodes": nodes, "edges": edges}


def to_dgl(graph: Graph, reverse: bool = False, scaled: bool = False) -> dgl.DGLGraph:
    """The whole graph, without its held-out edges.

    Args:
        reverse: add an edge type `rev_NAME` for each relation.
        scaled: give features as distgraph's models read them, not as stored.
    """
    outlet = Outlet(graph, reverse, scaled)
    edges = {edge_type: outlet.edges(edge_type) for edge_type in outlet.steps}
    whole = dgl.heterograph(_ends({key: pairs for key, (pairs, _) in edges.items()}), outlet.counts)
    for key, (_, weights) in edges.items():
        if weights is not None:
            whole.edges[key].data["weight"] = torch.from_numpy(weights)
    for kind, count in outlet.counts.items():
        nodes = np.arange(count, dtype=np.int32)
        values = outlet.features(kind, nodes, "feat") | outlet.targets(kind, nodes, "label")
        whole.nodes[kind].data.update(values)
    return whole


class DataLoader(Loader):
    """Yields `input_nodes, output_nodes, blocks`, as DGL's does with a NeighborSampler."""

    def __init__(
        self, graph: Graph, indices: Any, fanouts: Sequence[int], **options: Unpack[Options]
    ) -> None:
        """`indices` is indices or a mask, or a mapping from one type to those."""
        super().__init__(graph, fanouts, **options)
        by_type = indices if isinstance(indices, Mapping) else {None: indices}
        if len(by_type) != 1:
            raise InputError("A loader takes the nodes of one type. Make one for each type.")
        self._type, self._seeds = self.outlet.checked(*next(iter(by_type.items())))
        self.examples = len(self._seeds)

    def batch(self, chosen: Array, key: int) -> tuple[Any, Any, list[Any]]:
        seeds = {self._type: self._seeds[chosen]}
        growth = Growth(self.outlet, self.outlet.client, seeds)
        blocks = _blocks(self, growth, key)
        return _by_type(self.outlet, growth.nodes), _by_type(self.outlet, seeds), blocks


class EdgeDataLoader(Loader):
    """Yields `input_nodes, positive_graph, negative_graph, blocks`, as DGL's edge sampler does."""

    def __init__(
        self,
        graph: Graph,
        edge_type: str | EdgeType | None,
        fanouts: Sequence[int],
        negatives: int = 1,
        pairs: Any = None,
        **options: Unpack[Options],
    ) -> None:
        """`pairs` is [2, pairs]; by default all edges of the type."""
        super().__init__(graph, fanouts, **options)
        self._links = Links(self.outlet, edge_type, pairs)
        self._negatives: int = parse_value(negatives, Count, "negatives")
        self.examples = len(self._links.src)

    def batch(self, chosen: Array, key: int) -> tuple[Any, Any, Any, list[Any]]:
        growth, *pairs = self._links.batch(chosen, self._negatives, key)
        none = dict.fromkeys(self.outlet.steps, np.empty((2, 0), np.int64))
        positive, negative = (
            dgl.heterograph(_ends(none | {self._links.edge_type: own}), growth.sizes())
            for own in pairs
        )
        for kind, nodes in growth.nodes.items():
            for graph in (positive, negative):
                graph.nodes[kind].data[dgl.NID] = as_index(nodes)
        blocks = _blocks(self, growth, key)
        return _by_type(self.outlet, growth.nodes), positive, negative, blocks


def _blocks(loader: Loader, growth: Growth, key: int) -> list[Any]:
    """The first has the features of its sources, and the last the labels of its destinations."""
    blocks: list[Any] = []
    seeds = dict(growth.nodes)
    for hop, fanout in enumerate(reversed(loader.fanouts)):
        receivers = growth.sizes()
        edges = growth.hop(fanout, derive_key(key, hop), skip={})
        block = dgl.create_block(_ends(edges), growth.sizes(), receivers)
        for kind, nodes in growth.nodes.items():
            block.srcnodes[kind].data[dgl.NID] = as_index(nodes)
            block.dstnodes[kind].data[dgl.NID] = as_index(nodes[: receivers[kind]])
        blocks.insert(0, block)
    for kind, nodes in growth.nodes.items() if blocks else ():
        blocks[0].srcnodes[kind].data.update(loader.outlet.features(kind, nodes, "feat"))
        blocks[-1].dstnodes[kind].data.update(loader.outlet.targets(kind, seeds[kind], "label"))
    return blocks


def _ends(edges: Mapping[EdgeType, Array]) -> dict[EdgeType, tuple[torch.Tensor, torch.Tensor]]:
    return {key: (as_index(pairs[0]), as_index(pairs[1])) for key, pairs in edges.items()}


def _by_type(outlet: Outlet, nodes: Mapping[str, Nodes]) -> Any:
    indices = {kind: as_index(own) for kind, own in nodes.items()}
    return indices if len(outlet.counts) > 1 else next(iter(indices.values()))
