"""Lists in order of time, so that the edges before any moment are a prefix to draw from."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from distgraph.arrays import Array, Nodes, Offsets
from distgraph.jit import kernel
from distgraph.sampling.ragged import Ragged, running_sums
from distgraph.store.buffers import read_only
from distgraph.store.reader import Store
from distgraph.store.spill import large_zeros
from distgraph.store.times import node_times


@dataclass(frozen=True)
class Horizon:
    """Edges at or after `moment` are hidden."""

    moment: float
    arrivals: bool = False
    """Whether a later node still sees its edges up to its own time. No edge is earlier than its
    ends, so however far messages travel, none comes from after the time of the node they reach."""

    def limits(self, store: Store, node_type: str, nodes: Nodes) -> Array:
        if not self.arrivals:
            return np.full(len(nodes), self.moment)
        return np.maximum(self.moment, np.nextafter(node_times(store, node_type, nodes), np.inf))


class Chronicle(NamedTuple):
    lists: Ragged
    """Neighbours and, where they weigh messages, weights and their running sums."""
    times: Array

    @classmethod
    def of(cls, timed: Ragged, weights: Array | None) -> "Chronicle":
        offsets, (neighbours, times) = timed
        order = large_zeros((len(times),), np.int64)
        _order_rows(offsets, times, order)

        def ordered(values: Array) -> Array:
            # With "raise", NumPy would fill a buffer of its own first.
            result = large_zeros((len(values),), values.dtype)
            return read_only(values.take(order, out=result, mode="clip"))

        columns = [ordered(neighbours)]
        if weights is not None:
            columns.append(ordered(weights))
            columns.append(running_sums(offsets, columns[1]))
        return cls(Ragged(offsets, tuple(columns)), ordered(times))

    def before(self, rows: Nodes, limits: Array) -> tuple[Ragged, Nodes]:
        """Lists without a copy, and the rows in them. Only those rows mean anything: each has
        two offsets of its own. A row of -1, which is a finished walker, stays so."""
        offsets = read_only(_prefixes(self.lists.offsets, self.times, rows, limits))
        places = np.where(rows < 0, -1, 2 * np.arange(len(rows), dtype=np.int32))
        return Ragged(offsets, self.lists.columns), places


@kernel
def _order_rows(offsets: Offsets, times: Array, order: Array) -> None:
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        if stop - start > 32:
            positions = np.argsort(times[start:stop], kind="mergesort")
            for i in range(len(positions)):
                order[start + i] = start + positions[i]
            continue
        for entry in range(start, stop):
            place = entry
            while place > start and times[order[place - 1]] > times[entry]:
                order[place] = order[place - 1]
                place -= 1
            order[place] = entry


@kernel
def _prefixes(offsets: Offsets, times: Array, rows: Nodes, limits: Array) -> Offsets:
    bounds = np.zeros(2 * len(rows), np.int64)
    for i in range(len(rows)):
        if rows[i] >= 0:
            low, high = offsets[rows[i]], offsets[rows[i] + 1]
            bounds[2 * i] = low
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if times[middle] < limits[i] else (low, middle)
            bounds[2 * i + 1] = low
    return bounds
