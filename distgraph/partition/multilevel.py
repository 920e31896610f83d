"""Coarsen, partition the coarsest level, then refine level by level on the way back.

Effort is counted in entries visited, never in time or memory, so the result depends only on the
graph and the number of shards.
"""

from collections.abc import Iterable

import numpy as np

from distgraph.arrays import Array
from distgraph.partition.annealing import Annealer
from distgraph.partition.coarsening import MOST_ENTRIES, cluster, contract
from distgraph.partition.level import Level

WORK = 30_000_000
"""Entries visited at each level: small levels get many passes, and large ones few."""
FEWEST_PASSES, MOST_PASSES = 4, 100
MOST_ATTEMPTS, STARTS = 2, 8
CLUSTERS_IN_A_SHARD = 24
GROWTH = 8
"""Of the limit on a cluster's size, from one level to the next."""
START_HEAT, REFINING_HEAT = 0.3, 0.25


def partition(graph: Level, shards: int) -> Array:
    """The shard (uint16) of each node."""
    if graph.entries <= 4 * MOST_ENTRIES:
        graph = graph.held()
    attempts = min(max(_passes(graph) // 20, 1), MOST_ATTEMPTS)
    return _best(_attempt(graph, shards, seed) for seed in range(attempts)).owner


def _attempt(graph: Level, shards: int, seed: int) -> Annealer:
    levels, clusterings = _coarsen(graph, shards, seed)
    coarsest = levels.pop()
    starts = STARTS if _passes(coarsest) == MOST_PASSES else 1
    state = _best(_start(coarsest, shards, graph.entries, seed * STARTS + n) for n in range(starts))
    while levels:
        level = levels.pop()
        state = Annealer(level, state.owner[clusterings.pop()], shards, graph.entries, seed)
        passes = _passes(level)
        # Few passes could not undo the damage of much noise.
        state.cool(REFINING_HEAT * (level.mean_strength * passes / MOST_PASSES) ** 0.5, passes)
    state.repair()
    return state


def _coarsen(graph: Level, shards: int, seed: int) -> tuple[list[Level], list[Array]]:
    levels, clusterings = [graph], []
    largest, limit = 1 / (CLUSTERS_IN_A_SHARD * shards), 1 / len(graph)
    while limit < largest:
        # A level that will be sampled has to shrink at once, or its sample would say little.
        limit = min(limit * GROWTH, largest) if levels[-1].entries <= 4 * MOST_ENTRIES else largest
        clusterings.append(cluster(levels[-1], limit, seed))
        levels.append(contract(levels[-1], clusterings[-1]))
    return levels, clusterings


def _start(level: Level, shards: int, mass: int, seed: int) -> Annealer:
    owner = (np.arange(len(level)) % shards).astype(np.uint16)
    state = Annealer(level, owner, shards, mass, seed)
    state.cool(START_HEAT * level.mean_strength, _passes(level))
    return state


def _best(states: Iterable[Annealer]) -> Annealer:
    return min(states, key=lambda state: (round(state.excess, 2), state.cut))


def _passes(level: Level) -> int:
    work = level.entries + 8 * len(level)  # a node costs about as much as eight entries
    return min(max(WORK // work, FEWEST_PASSES), MOST_PASSES)
