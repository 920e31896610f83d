"""Random nodes of the right type, to set against real neighbours."""

from functools import cache
from typing import Literal

import numpy as np

from distgraph.arrays import Array, Nodes, offsets_from
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import uniforms
from distgraph.sampling.splits import hidden_nodes

Distribution = Literal["uniform", "log-uniform", "degree"]
DEGREE_POWER = 0.75


class Negatives:
    """Draws among the nodes that the client's view shows.

    Log-uniform gives the node of rank k by degree, from 0, a chance in proportion to
    log((k + 2) / (k + 1)). Degree is word2vec's distribution: in proportion to degree ** 0.75.
    """

    def __init__(self, client: ShardClient, distribution: Distribution = "uniform") -> None:
        self._client, self._distribution = client, distribution
        self._pools = cache(self._pool)

    def draw(self, node_type: str | None, key: int, counters: Array) -> Nodes:
        """One node for each counter, in an array of the same shape.

        Without a type, among the nodes of all types, laid end to end.
        """
        (pool, *curve), chances = self._pools(node_type), uniforms(key, counters)
        if self._distribution == "uniform":
            ranks = chances * len(pool)
        elif self._distribution == "log-uniform":
            ranks = np.expm1(chances * np.log1p(len(pool)))
        else:
            ranks = np.interp(chances * curve[0][-1], curve[0], curve[1])
        return pool.take(ranks.astype(np.int64), mode="clip")

    def _pool(self, node_type: str | None) -> tuple[Array, ...]:
        """The nodes by rank; then, where each run of equal degrees begins, weight and rank."""
        client = self._client
        kinds = client.schema.node_types if node_type is None else [node_type]
        hidden = np.concatenate([hidden_nodes(client.store, client.view, kind) for kind in kinds])
        pool = np.flatnonzero(~hidden | (client.view.edges != "training")).astype(np.int32)
        if client.view.before is not None:
            # A node that is yet to come would learn to be nobody's neighbour.
            present = np.concatenate([self._degrees(kind) for kind in kinds]) > 0
            pool = pool[present] if present.any() else pool
        if self._distribution == "uniform":
            return (pool,)
        degrees = np.concatenate([self._degrees(kind) for kind in kinds])[pool]
        negated, counts = np.unique(-degrees, return_counts=True)
        weights = np.r_[0, np.cumsum(counts * np.abs(negated) ** DEGREE_POWER)]
        return pool[np.argsort(-degrees, kind="stable")], weights, offsets_from(counts)

    def _degrees(self, node_type: str) -> Array:
        client = self._client
        steps, none = client.schema.steps_from(node_type), np.zeros(client.count(node_type), int)
        return sum((client.degrees(step) for step in steps), none)
