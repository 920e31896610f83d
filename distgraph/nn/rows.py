"""A vector for every node of a type, split across workers: node i lives on worker i % size."""

from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Floats, Nodes
from distgraph.jit import kernel, prefetch_row
from distgraph.lanes import PANEL, load_panel, store_panel
from distgraph.nn.group import Group
from distgraph.sampling.compaction import compact
from distgraph.threads import VECTORS_PER_THREAD, in_parts

ROWS_AHEAD = 16


def owned_nodes(count: int, group: Group) -> Nodes:
    return np.arange(group.rank, count, group.size, dtype=np.int32)


class Exchange:
    """One round of asking other workers for their rows. Collective, like its methods."""

    def __init__(self, nodes: Nodes, group: Group) -> None:
        self.group = group
        self.rows = nodes
        """The local rows that workers asked this one for."""
        if group.size > 1:
            parcel = group.parcel(nodes.shape, np.int32)
            self.order, asked = _by_owner(nodes, group.size, parcel)
            """The positions of the nodes, by owner."""
            self.asked: list[int] = asked.tolist()
            wanted = group.deliver(parcel, self.asked)
            self.rows, self.served = np.concatenate(wanted), list(map(len, wanted))

    def fetch(self, local: Floats) -> Floats:
        """The nodes' rows, given this worker's part of the matrix."""
        if self.group.size == 1:
            return take_rows(local, self.rows)
        pieces = self._deliver(local, self.rows, self.served, self.asked)
        fetched = np.empty((len(self.order), *local.shape[1:]), np.float32)
        _merge(fetched, self.order, pieces)
        return fetched

    def send_back(self, values: Floats) -> tuple[Nodes, Floats]:
        """Given a value for each distinct node: distinct local rows, and their sums."""
        if self.group.size == 1:
            return self.rows, values
        rows, slots = self.distinct()
        sums = np.empty((len(rows), values.shape[1]), np.float32)
        _merge(sums, slots, self._deliver(values, self.order, self.asked, self.served))
        return rows, sums

    def distinct(self) -> tuple[Nodes, Nodes]:
        """Of `rows`, and where each of those is among them."""
        return compact(self.rows, int(self.rows.max(initial=0)) + 1)

    def _deliver(
        self, matrix: Floats, rows: Nodes, send: list[int], receive: list[int]
    ) -> list[Floats]:
        parcel = self.group.parcel((len(rows), *matrix.shape[1:]), np.float32)
        return self.group.deliver(take_rows(matrix, rows, parcel), send, receive)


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


def take_rows(matrix: Floats, rows: Nodes, taken: Floats | None = None) -> Floats:
    taken = np.empty((len(rows), *matrix.shape[1:]), np.float32) if taken is None else taken
    if len(rows):
        source, target = matrix.reshape(len(matrix), -1), taken.reshape(len(rows), -1)
        in_parts(lambda a, b: _take(source, rows[a:b], target[a:b]), len(rows), VECTORS_PER_THREAD)
    return taken


def add_rows(sums: Floats, rows: Nodes, values: Floats) -> None:
    _add(sums, np.ones(len(sums), np.bool_), rows, values)


def _merge(sums: Floats, places: Nodes, pieces: list[Floats]) -> None:
    """Row p of `sums` becomes the sum of the pieces' rows whose place is p. No row lacks one."""
    seen, start = np.zeros(len(sums), np.bool_), 0
    for piece in filter(len, pieces):
        own = places[start : (start := start + len(piece))]
        _add(sums.reshape(len(sums), -1), seen, own, piece.reshape(len(piece), -1))


@kernel
def _add(sums: Floats, seen: Array, places: Nodes, values: Floats) -> None:
    width = values.shape[1]
    whole = width - width % PANEL
    for i in range(len(places)):
        prefetch_row(sums, places[min(i + ROWS_AHEAD, len(places) - 1)])
        row = np.int64(places[i])
        again, seen[row] = seen[row], True
        for column in range(0, whole, PANEL):
            at, part = row * width + column, load_panel(values, i * width + column)
            store_panel(sums, at, load_panel(sums, at) + part if again else part)
        for column in range(np.uint64(whole), np.uint64(width)):
            sums[row, column] = (
                sums[row, column] + values[i, column] if again else values[i, column]
            )


@kernel
def _take(matrix: Floats, rows: Nodes, taken: Floats) -> None:
    width = matrix.shape[1]
    whole = width - width % PANEL
    for i in range(len(rows)):
        prefetch_row(matrix, rows[min(i + ROWS_AHEAD, len(rows) - 1)])
        row = np.int64(rows[i])
        for column in range(0, whole, PANEL):
            store_panel(taken, i * width + column, load_panel(matrix, row * width + column))
        for column in range(np.uint64(whole), np.uint64(width)):
            taken[i, column] = matrix[np.uint64(row), column]


@kernel
def _by_owner(nodes: Nodes, size: int, rows: Nodes) -> tuple[Nodes, Array]:
    """A stable order, and each owner's count. `rows` gets the nodes' local rows in that order."""
    workers, counts = np.uint32(size), np.zeros(size, np.int64)
    for node in nodes:
        counts[np.uint32(node) % workers] += 1
    free, order = np.cumsum(counts) - counts, np.empty(len(nodes), np.int32)
    for i, node in enumerate(nodes):
        owner = np.uint32(node) % workers
        order[free[owner]], rows[free[owner]] = i, np.uint32(node) // workers
        free[owner] += 1
    return order, counts
