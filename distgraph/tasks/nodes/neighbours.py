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
        ends = self.ends(path, nodes)
        voters, walks = np.nonzero(self._trains[ends] & (ends != nodes[:, None]))
        return voters, ends[voters, walks]

    def ends(self, path: Metapath, nodes: Nodes) -> Nodes:
        """[nodes, walks], with -1 for a dead end."""
        starts, key = np.repeat(nodes, self.walks), derive_key("vote", *path)
        repetitions = np.tile(np.arange(self.walks, dtype=np.int32), len(nodes))
        walks = random_walks(self._client, starts, path, len(path), key, repetitions=repetitions)
        return walks[:, -1].reshape(len(nodes), self.walks)
