"""A vector for every node of a type, split across workers: node i lives on worker i % size."""

from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Floats, Nodes
from distgraph.jit import kernel, prefetch_row
from distgraph.nn.group import Group
from distgraph.sampling.compaction import compact
from distgraph.threads import VECTORS_PER_THREAD, in_parts


def owned_nodes(count: int, group: Group) -> Nodes:
    return np.arange(group.rank, count, group.size, dtype=np.int32)


class Exchange:
    """One round of asking other workers for their rows. Collective, like its methods."""

    def __init__(self, nodes: Nodes, group: Group) -> None:
        self.group = group
        self.rows = nodes
        """The local rows that workers asked this one for."""
        if group.size > 1:
            owner = (nodes % group.size).astype(np.uint16)
            self._order = np.argsort(owner, kind="stable")
            asked, ones = np.bincount(owner, minlength=group.size), [1] * group.size
            self._asked = asked.tolist()
            self._served = group.all_to_all(asked, ones, ones).tolist()
            self.rows = group.all_to_all(
                nodes[self._order] // group.size, self._asked, self._served
            )

    def fetch(self, local: Floats) -> Floats:
        """The nodes' rows, given this worker's part of the matrix."""
        served = take_rows(local, self.rows)
        if self.group.size == 1:
            return served
        received = self.group.all_to_all(served, self._served, self._asked)
        places = np.empty(len(received), np.int32)
        places[self._order] = np.arange(len(places), dtype=np.int32)
        return take_rows(received, places)

    def send_back(self, values: Floats) -> tuple[Nodes, Floats]:
        """Given a value for each distinct node: distinct local rows, and their sums."""
        if self.group.size == 1:
            return self.rows, values
        ordered = take_rows(values, self._order.astype(np.int32))
        received = self.group.all_to_all(ordered, self._asked, self._served)
        rows, slots = compact(self.rows, int(self.rows.max(initial=0)) + 1)
        sums = np.zeros((len(rows), values.shape[1]), np.float32)
        add_rows(sums, slots, received)
        return rows, sums


@dataclass(frozen=True)
class NodeRows:
    count: int
    local: Floats
    """The rows of `owned_nodes(count, group)`."""
    group: Group

    @property
    def nodes(self) -> Nodes:
        return owned_nodes(self.count, self.group)

    def fetch(self, nodes: Nodes) -> Floats:
        """Any nodes' rows. Collective."""
        return Exchange(nodes, self.group).fetch(self.local)


def take_rows(matrix: Floats, rows: Nodes) -> Floats:
    taken = np.empty((len(rows), *matrix.shape[1:]), np.float32)
    if len(rows):
        source, target = matrix.reshape(len(matrix), -1), taken.reshape(len(rows), -1)
        in_parts(lambda a, b: _take(source, rows[a:b], target[a:b]), len(rows), VECTORS_PER_THREAD)
    return taken


@kernel
def add_rows(sums: Floats, rows: Nodes, values: Floats) -> None:
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        for column in range(values.shape[1]):
            sums[row, column] += values[i, column]


@kernel
def _take(matrix: Floats, rows: Nodes, taken: Floats) -> None:
    for i in range(len(rows)):
        prefetch_row(matrix, rows[min(i + 8, len(rows) - 1)])
        row = np.uint64(rows[i])
        for column in range(matrix.shape[1]):
            taken[i, column] = matrix[row, column]
