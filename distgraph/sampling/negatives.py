"""Random nodes of the right type, to set against real neighbours."""

from functools import cache
from typing import Literal

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import uniforms
from distgraph.sampling.splits import hidden_nodes

Distribution = Literal["uniform", "log-uniform"]


class Negatives:
    """Draws among the nodes that the client's view shows.

    Log-uniform gives the node of rank k by degree, from 0, a chance in proportion to
    log((k + 2) / (k + 1)).
    """

    def __init__(self, client: ShardClient, distribution: Distribution = "uniform") -> None:
        self._client, self._by_rank = client, distribution == "log-uniform"
        self._pools = cache(self._pool)

    def draw(self, node_type: str, key: int, counters: Array) -> Nodes:
        """One node for each counter, in an array of the same shape."""
        pool, chances = self._pools(node_type), uniforms(key, counters)
        ranks = np.expm1(chances * np.log1p(len(pool))) if self._by_rank else chances * len(pool)
        return pool.take(ranks.astype(np.int64), mode="clip")

    def _pool(self, node_type: str) -> Nodes:
        client = self._client
        shown = ~hidden_nodes(client.store, client.view, node_type) | (
            client.view.edges != "training"
        )
        pool = np.flatnonzero(shown).astype(np.int32)
        if not self._by_rank:
            return pool
        degrees = np.sum([client.degrees(step) for step in client.schema.steps_from(node_type)], 0)
        return pool[np.argsort(-degrees[pool], kind="stable")]
