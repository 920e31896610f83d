"""The training labels that walks from a node meet at the far end of a metapath."""

import numpy as np

from distgraph.arrays import Array, Floats, Nodes
from distgraph.jit import kernel
from distgraph.sampling.client import ShardClient
from distgraph.schema.graph import Metapath
from distgraph.tasks.classes.labels import Labels
from distgraph.tasks.nodes.neighbours import TrainingNeighbours


class Votes(TrainingNeighbours):
    def __init__(self, client: ShardClient, labels: Labels, walks: int) -> None:
        super().__init__(client, labels.node_type, labels.train, walks)
        # The last entry answers for dead ends. Few bytes, since every walk looks one up.
        kind = np.int8 if len(labels.classes) < 128 else np.int32
        self._codes = np.full(len(labels.codes) + 1, -1, kind)
        self._codes[labels.train] = labels.codes[labels.train]

    def along(self, path: Metapath, nodes: Nodes) -> tuple[Array, Array]:
        """For each vote, the position in `nodes` that it is for, and its class."""
        voters, met = super().along(path, nodes)
        return voters, self._codes[met].astype(np.int64)

    def write_shares(self, path: Metapath, nodes: Nodes, shares: Floats) -> None:
        """Each class's share of the votes, into zeros of [nodes, classes]."""
        _shares(nodes, self.ends(path, nodes), self._codes, shares)


@kernel
def _shares(nodes: Nodes, ends: Nodes, codes: Array, shares: Floats) -> None:
    for row in range(len(nodes)):
        # One more in the divisor, so that a lone vote counts for less than a landslide.
        own, votes = shares[row], np.float32(1)
        for end in ends[row]:
            if codes[end] >= 0 and end != nodes[row]:
                own[np.uint64(codes[end])] += np.float32(1)
                votes += np.float32(1)
        own /= votes
