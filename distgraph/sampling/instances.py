"""A bounded sample of the instances of a metapath that start at each node."""

import numpy as np

from distgraph.arrays import Array, Nodes, Offsets, offsets_from
from distgraph.jit import kernel
from distgraph.sampling.client import ShardClient
from distgraph.sampling.hiding import Hidden
from distgraph.sampling.keys import below, derive_key
from distgraph.sampling.queries import Degrees, NeighbourAt
from distgraph.sampling.ragged import Ragged
from distgraph.schema.graph import Metapath


def sample_instances(
    client: ShardClient, nodes: Nodes, path: Metapath, most: int, key: int
) -> Ragged:
    """A row for each node, an entry for each instance, and a column for each step's end.

    Instances grow a step at a time. Where a node's could go on in more than `most` ways, that
    many are drawn without replacement, each equally likely. Only degrees and the drawn neighbours
    are read, never a whole list. Hidden edges are dropped after the draw.
    """
    shown = client.hiding(Hidden(horizon=client.hidden.horizon))
    offsets, trail = np.arange(len(nodes) + 1), [nodes]
    for hop, step in enumerate(path):
        degrees = shown.ask(Degrees(step), trail[-1])
        offsets, parents, positions = _extend(nodes, offsets, degrees, most, derive_key(key, hop))
        trail = [column[parents] for column in trail]
        trail.append(shown.ask(NeighbourAt(step), trail[-1], positions))
        if client.hidden.affects(step):
            kept = ~client.hidden.covers(step, *trail[-2:])
            offsets, trail = offsets_from(kept)[offsets], [column[kept] for column in trail]
    return Ragged(offsets, tuple(trail[1:]))


@kernel
def _extend(
    nodes: Nodes, offsets: Offsets, degrees: Array, most: int, key: int
) -> tuple[Offsets, Array, Array]:
    """New offsets; for each new instance, the one that it extends and its position in that list.

    A node's ways to go on are laid end to end, and taken at equal distances from a random start.
    """
    ways, bounds = np.zeros(len(nodes), np.int64), np.zeros(len(offsets), np.int64)
    for row in range(len(nodes)):
        for parent in range(offsets[row], offsets[row + 1]):
            ways[row] += degrees[parent]
        bounds[row + 1] = bounds[row] + min(ways[row], most)
    parents, positions = np.empty(bounds[-1], np.int64), np.empty(bounds[-1], np.int64)
    for row in range(len(nodes)):
        count, start = bounds[row + 1] - bounds[row], below(key, nodes[row], ways[row])
        parent, passed = offsets[row], 0
        for pick in range(count):
            way = (start + pick * ways[row]) // count
            while way >= passed + degrees[parent]:
                passed += degrees[parent]
                parent += 1
            parents[bounds[row] + pick], positions[bounds[row] + pick] = parent, way - passed
    return bounds, parents, positions
