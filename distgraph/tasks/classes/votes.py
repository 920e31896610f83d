"""The training labels that walks from a node meet at the far end of a metapath."""

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import derive_key
from distgraph.sampling.walks import random_walks
from distgraph.schema.graph import Metapath
from distgraph.schema.views import default_views
from distgraph.tasks.classes.labels import Labels


class Votes:
    """Only training labels vote, and a walk that returns to its start is void."""

    def __init__(self, client: ShardClient, labels: Labels, walks: int) -> None:
        self.paths, self.walks = default_views(client.schema, labels.node_type), walks
        self._client = client
        # The last entry answers for dead ends.
        self._known = np.full(len(labels.codes) + 1, -1, np.int32)
        self._known[labels.train] = labels.codes[labels.train]

    def along(self, path: Metapath, nodes: Nodes) -> tuple[Array, Array]:
        """For each vote, the position in `nodes` that it is for, and its class."""
        starts, repetitions = np.repeat(nodes, self.walks), np.tile(range(self.walks), len(nodes))
        key = derive_key("vote", *path)
        ends = random_walks(self._client, starts, path, len(path), key, repetitions=repetitions)
        met = self._known[ends[:, -1]]
        counted = np.flatnonzero((met >= 0) & (ends[:, -1] != starts))
        return counted // self.walks, met[counted]
