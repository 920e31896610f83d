"""The training nodes that walks from a node meet at the far end of a metapath."""

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import derive_key
from distgraph.sampling.walks import random_walks
from distgraph.schema.graph import Metapath
from distgraph.schema.views import default_views


class TrainingNeighbours:
    """A walk that returns to its start is void."""

    def __init__(self, client: ShardClient, node_type: str, train: Nodes, walks: int) -> None:
        self.paths, self.walks = default_views(client.schema, node_type), walks
        self._client = client
        # The last entry answers for dead ends.
        self._trains = np.zeros(client.count(node_type) + 1, np.bool_)
        self._trains[train] = True

    def along(self, path: Metapath, nodes: Nodes) -> tuple[Array, Array]:
        """For each meeting, the position in `nodes` that it is for, and the node met."""
        starts, repetitions = np.repeat(nodes, self.walks), np.tile(range(self.walks), len(nodes))
        key = derive_key("vote", *path)
        walks = random_walks(self._client, starts, path, len(path), key, repetitions=repetitions)
        ends = walks[:, -1]
        counted = np.flatnonzero(self._trains[ends] & (ends != starts))
        return counted // self.walks, ends[counted]
