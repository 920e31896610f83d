"""Neighbours for a weighted mean, each with its share of it."""

from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Floats, Nodes, Offsets, offsets_from
from distgraph.jit import kernel
from distgraph.sampling.keys import uniform
from distgraph.sampling.queries import Neighbours
from distgraph.sampling.ragged import Ragged, interleave, locate_rows, running_sums
from distgraph.sampling.shard import LocalShard, Part
from distgraph.sampling.stages import Along, Read
from distgraph.sampling.view import View
from distgraph.store.buffers import read_only


def is_weighed(read: Read, view: View) -> bool:
    """Far ends along several steps are a set, and a loop has no weight."""
    if not isinstance(read, Along) or read.loop:
        return False
    return len(read.path) == 1 and read.path[0].relation in view.weighted


@dataclass(frozen=True)
class WeightedNeighbours(Neighbours):
    """A list within the fan-out is taken whole, with shares in proportion to the weights. From a
    longer one, draws are in that proportion and share equally, so their mean is unbiased.

    Hidden edges go before the draw. Otherwise a heavy one would take the others' places.
    """

    def answer(self, shard: LocalShard, part: Part) -> Ragged:
        step, hidden = self.step, part.hidden
        lists, rows = shard.visible(part, step)
        if len(lists.columns) == 2:
            lists = Ragged(lists.offsets, (*lists.columns, shard.weight_sums(part.view, step)))
        if not hidden.affects(step):
            return self._draw(lists, rows, part.nodes)
        touched = hidden.touches(step, part.nodes)
        places = [np.flatnonzero(touched), np.flatnonzero(~touched)]
        nodes = part.nodes[touched]
        offsets, (others, weights, _) = lists.take(rows[touched])
        kept = ~hidden.covers(step, np.repeat(nodes, np.diff(offsets)), others)
        offsets, others, weights = map(
            read_only, (offsets_from(kept)[offsets], others[kept], weights[kept])
        )
        rest = Ragged(offsets, (others, weights, running_sums(offsets, weights)))
        drawn = [
            self._draw(rest, np.arange(len(nodes), dtype=np.int32), nodes),
            self._draw(lists, rows[~touched], part.nodes[~touched]),
        ]
        return interleave(drawn, places, len(rows))

    def _draw(self, lists: Ragged, rows: Nodes, nodes: Nodes) -> Ragged:
        starts, degrees, offsets = locate_rows(lists.offsets, rows, self.fanout)
        return Ragged(offsets, _draw(*lists.columns, starts, degrees, nodes, offsets, self.key))


@kernel
def _draw(
    neighbours: Nodes,
    weights: Floats,
    sums: Array,
    starts: Array,
    degrees: Array,
    nodes: Nodes,
    offsets: Offsets,
    key: int,
) -> tuple[Nodes, Floats]:
    """Draws lie at equal distances along the running sums, from a random start."""
    drawn, shares = np.empty(offsets[-1], np.int32), np.zeros(offsets[-1], np.float32)
    for i in range(len(nodes)):
        low, out, count = starts[i], offsets[i], offsets[i + 1] - offsets[i]
        last = low + degrees[i] - 1
        total = sums[last] if count else 0.0
        if count == degrees[i] or total == 0:
            for j in range(count):
                drawn[out + j] = neighbours[low + j]
                if total:
                    shares[out + j] = weights[low + j] / total
            continue
        start = uniform(key, nodes[i])
        for j in range(count):
            point, high = (start + j) / count * total, last
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if sums[middle] <= point else (low, middle)
            drawn[out + j], shares[out + j] = neighbours[low], 1 / count
    return drawn, shares
