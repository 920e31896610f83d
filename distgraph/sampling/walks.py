"""Random walks across shards. All walkers advance together, one request a shard a step."""

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.jit import kernel
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import draw
from distgraph.sampling.queries import NextNode
from distgraph.schema.graph import Metapath


def random_walks(client: ShardClient, starts: Nodes, path: Metapath, steps: int, key: int) -> Nodes:
    """[len(starts), steps + 1] nodes along `path`, repeated; -1 after a dead end."""
    keys = _walker_keys(key, starts, np.argsort(starts, kind="stable"))
    walks = np.empty((steps + 1, len(starts)), np.int32)
    walks[0] = starts
    for position in range(steps):
        query = NextNode(path[position % len(path)], position)
        walks[position + 1] = client.ask(query, walks[position], keys)
    return walks.T


@kernel
def _walker_keys(key: int, starts: Nodes, order: Array) -> Array:
    """A key for each (start, repetition), so that walkers who meet still go their own ways."""
    keys = np.empty(len(starts), np.int64)
    repetition, previous = 0, -1
    for walker in order:
        repetition = repetition + 1 if starts[walker] == previous else 0
        previous = starts[walker]
        keys[walker] = np.int64(draw(draw(key, previous), repetition))
    return keys
