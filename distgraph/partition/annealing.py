"""Improves a partition by streaming over its nodes, with noise that cools from pass to pass.

Each node moves to the shard that holds most of its neighbours, less a penalty for unbalancing any
load. The noise lets it climb out of the local minima in which plain restreaming stops.
"""

import numpy as np

from distgraph.arrays import Array, Floats, Offsets
from distgraph.jit import kernel, prefetch
from distgraph.partition.level import Level

FREE = 0.08
"""How far a shard's load may lie from the mean without a penalty."""
ALLOWED = 0.095
REPAIR_PASSES = 6
# Rounded, so that the last digit of a machine's logarithm cannot change the partition.
_GUMBEL = np.round(-np.log(-np.log((np.arange(256) + 0.5) / 256)), 3)


class Annealer:
    def __init__(self, level: Level, owner: Array, shards: int, mass: float, seed: int) -> None:
        """`owner` (uint16) is changed in place. `mass` is the number of entries in the graph."""
        self.owner = owner
        self.cut = 0.0
        """In entries, as counted during the last pass."""
        self._level, self._mass, self._salt = level, mass, seed << 12
        self._loads = level.shard_loads(owner, shards)

    @property
    def excess(self) -> float:
        """How far the worst load is beyond what is allowed."""
        return max(float(np.abs(self._loads - 1).max()) - ALLOWED, 0)

    def cool(self, temperature: float, passes: int, stiffness: float = 1) -> None:
        """The penalty stiffens as the noise falls, and the last pass has no noise."""
        for number in range(1, passes + 1):
            done = number / passes
            self._sweep(temperature * (1 - done) ** 2, stiffness * (1 + 9 * done * done))

    def repair(self) -> None:
        """Give up cut for balance."""
        stiffness = 10.0
        for _ in range(REPAIR_PASSES):
            if self.excess:
                stiffness *= 8
                self._sweep(0, stiffness)

    def _sweep(self, temperature: float, stiffness: float) -> None:
        shards = len(self._loads)
        votes, voted = np.zeros(shards), np.empty(shards + 2, np.int64)
        self._salt += 1
        state = self._level.loads, self.owner, self._loads, votes, voted, _GUMBEL * temperature
        penalty = stiffness * self._mass / shards
        cuts = (_move_nodes(*span, *state, penalty, self._salt) for span in self._level.spans())
        self.cut = sum(cuts)  # sums of halves, and so exact wherever the spans are cut


@kernel
def _move_nodes(
    first: int,
    offsets: Offsets,
    neighbours: Array,
    strengths: Floats,
    node_loads: Floats,
    owner: Array,
    loads: Array,
    votes: Array,
    voted: Array,
    noise: Array,
    penalty: float,
    salt: int,
) -> float:
    shards, measures = loads.shape
    cut = 0.0
    for row in range(len(offsets) - 1):
        node = first + row
        home, count, degree = owner[node], 0, 0.0
        random = (node + (salt << 32)) * 0x2545F4914F6CDD1D
        random = (random ^ (random >> 29)) * 0x2545F4914F6CDD1D
        for entry in range(offsets[row] - offsets[0], offsets[row + 1] - offsets[0]):
            if entry + 32 < len(neighbours):
                prefetch(owner, neighbours[entry + 32])
            if neighbours[entry] != node:
                shard, strength = owner[neighbours[entry]], 1.0
                if len(strengths):
                    strength = strengths[entry]
                voted[count] = shard
                count += votes[shard] == 0
                votes[shard] += strength
                degree += strength
        # A shard without neighbours may be the one that lacks load, so a random one is tried too.
        voted[count], voted[count + 1] = home, ((random >> 33) & 0x3FFFFFFF) % shards
        for measure in range(measures):
            loads[home, measure] -= node_loads[node, measure] * shards
        best, best_score = np.int64(home), -np.inf
        for i in range(count + 2):
            shard = voted[i]
            score = votes[shard] + noise[((random + shard) * 0x2545F4914F6CDD1D >> 48) & 255]
            for measure in range(measures):
                before = loads[shard, measure] - 1
                after = before + node_loads[node, measure] * shards
                before, after = max(abs(before) - FREE, 0), max(abs(after) - FREE, 0)
                score -= penalty * (after * after - before * before)
            if score > best_score or (score == best_score and shard == home):
                best, best_score = shard, score
        for measure in range(measures):
            loads[best, measure] += node_loads[node, measure] * shards
        owner[node] = best
        cut += degree - votes[best]
        for i in range(count):
            votes[voted[i]] = 0
    return cut
