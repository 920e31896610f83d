"""The distinct nodes of a batch, so that each is embedded once however many pairs it is in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.sampling.client import ShardClient
from distgraph.sampling.compaction import compact_together


class Seeds(NamedTuple):
    nodes: dict[str, Nodes]
    repeats: dict[str, Array]
    slots: list[Array]
    """For each array given, where its nodes are once the types' rows are laid end to end."""


def gather_seeds(
    client: ShardClient, node_types: Sequence[str], wanted: Sequence[tuple[str, Nodes]]
) -> Seeds:
    seeds, first = Seeds({}, {}, [np.empty(0)] * len(wanted)), 0
    for kind in node_types:
        positions = [n for n, (node_type, _) in enumerate(wanted) if node_type == kind]
        nodes, slots = compact_together(
            [wanted[n][1].ravel() for n in positions], client.count(kind)
        )
        seeds.nodes[kind], seeds.repeats[kind] = nodes, np.zeros(len(nodes), np.int64)
        for position, found in zip(positions, slots, strict=True):
            seeds.repeats[kind] += np.bincount(found, minlength=len(nodes))
            seeds.slots[position] = (found + first).reshape(wanted[position][1].shape)
        first += len(nodes)
    return seeds
