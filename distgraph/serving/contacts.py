"""Pair counts for an explanation: from the neighbourhood alone, and without each relation."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distgraph.arrays import Array, Floats, Nodes, chunks, key_pairs, pair_keys, sole_holders
from distgraph.sampling.client import ShardClient
from distgraph.sampling.pair_features import PairCounter
from distgraph.sampling.queries import Neighbours
from distgraph.schema.graph import Relation

NODES_AT_ONCE = 1024


class _Tally(NamedTuple):
    nodes: Nodes
    contacts: Floats
    sole: Floats
    """[nodes, relations]: the contacts that no other relation has."""


class NearbyCounter(PairCounter):
    """It counts the contacts of the nodes that it meets once, and never those of all nodes."""

    def __init__(self, client: ShardClient, whole: "NearbyCounter | None" = None) -> None:
        """`whole` is the counter of the graph from which `client` lacks a relation."""
        super().__init__(client)
        self._whole = whole or self
        self._tallies: dict[str, _Tally] = {}

    def overall_without(
        self, removed: Relation, relation: Relation, src: Nodes, dst: Nodes
    ) -> Floats:
        client = copy.copy(self._client)
        others = tuple(other for other in client.schema.relations if other != removed)
        client.schema = replace(client.schema, relations=others)
        return NearbyCounter(client, self).overall(client, relation.src, relation.dst, src, dst)

    def busyness(self, client: ShardClient, node_type: str, nodes: Nodes) -> Floats:
        if client.view.before is not None:
            return super().busyness(client, node_type, nodes)
        tally, present = self._whole._tally(node_type, nodes), set(client.schema.relations)
        lacking = [n for relation, n in client.store.relation.items() if relation not in present]
        return (tally.contacts - tally.sole[:, lacking].sum(1))[np.searchsorted(tally.nodes, nodes)]

    def _tally(self, node_type: str, nodes: Nodes) -> _Tally:
        """Of these nodes and perhaps more."""
        known = self._tallies.get(node_type)
        if known is None or not np.isin(nodes, known.nodes).all():
            nodes = np.unique(nodes)
            parts = [self._count(node_type, part) for part in chunks(nodes, NODES_AT_ONCE)]
            known = _Tally(nodes, *map(np.concatenate, zip(*parts, strict=True)))
        self._tallies[node_type] = known
        return known

    def _count(self, node_type: str, nodes: Nodes) -> tuple[Floats, Floats]:
        client, rows = self._client, np.arange(len(nodes))
        contacts = np.zeros(len(nodes), np.float32)
        sole = np.zeros((len(nodes), len(client.store.relation)), np.float32)
        for end in client.schema.node_types:
            keys: list[Array] = []
            numbers = []
            for step in self._between(node_type, end):
                offsets, (others,) = client.ask(Neighbours(step), nodes)
                owners = np.repeat(rows, np.diff(offsets))
                proper = (nodes[owners] != others) | (end != node_type)
                keys.append(pair_keys(owners, others)[proper])
                numbers.append(client.store.relation[step.relation])
            if keys:
                distinct, holders = sole_holders(keys, numbers)
                met = key_pairs(distinct)[0]
                np.add.at(contacts, met, 1)
                np.add.at(sole, (met[holders >= 0], holders[holders >= 0]), 1)
        return contacts, sole
