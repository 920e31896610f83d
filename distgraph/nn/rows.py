"""A vector for every node of a type, split across workers: node i lives on worker i % size."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from distgraph.arrays import Array, Floats, Nodes
from distgraph.jit import kernel, prefetch_row
from distgraph.lanes import PANEL, load_panel, store_panel
from distgraph.nn.group import Group
from distgraph.nn.sparse import SparseMatrix
from distgraph.nn.weighted_rows import Piece, WeightedRows
from distgraph.sampling.compaction import compact
from distgraph.threads import VECTORS_PER_THREAD, in_parts

ROWS_AHEAD = 16
Matrix = Floats | WeightedRows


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
        fetched = np.empty((len(self.order), *local.shape[1:]), np.float32)
        pieces = self._deliver(local, _split(self.rows, self.served), self.asked)
        for places, piece in zip(_split(self.order, self.asked), pieces, strict=True):
            _move(*piece, fetched, places)
        return fetched

    def fetch_pooled(self, local: Floats, pool: SparseMatrix) -> Floats:
        """pool @ fetch(local), reading each row where it lies."""
        if self.group.size == 1:
            columns = self.rows.take(pool.columns)
            return WeightedRows.of(pool.offsets, columns, pool.weights, local).read()
        pieces = self._deliver(local, _split(self.rows, self.served), self.asked)
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places), dtype=np.int32)
        return WeightedRows.over(
            pool.offsets, places.take(pool.columns), pool.weights, pieces
        ).read()

    def send_back(self, values: Matrix) -> tuple[Nodes, Matrix]:
        """Given a value for each of the nodes: distinct local rows, and their sums.

        Those last until the next delivery.
        """
        if self.group.size == 1:
            return self.rows, values
        pieces = self._deliver(values, _split(self.order, self.asked), self.served)
        rows, slots = self.distinct()
        return rows, WeightedRows.over(*SparseMatrix.picking(slots, len(rows)).by_column, pieces)

    def distinct(self) -> tuple[Nodes, Nodes]:
        """Of `rows`, and where each of those is among them."""
        return compact(self.rows, int(self.rows.max(initial=0)) + 1)

    def _deliver(self, matrix: Matrix, rows: list[Nodes], receive: list[int]) -> list[Piece]:
        """Send each worker its `rows` of the matrix. This one's stay where they are."""
        group, own = self.group, rows[self.group.rank]
        rows[group.rank] = own[:0]
        sent, receive = np.concatenate(rows), [n * (r != group.rank) for r, n in enumerate(receive)]
        parcel = take_rows(matrix, sent, group.parcel((len(sent), *matrix.shape[1:]), np.float32))
        received = group.deliver(parcel, list(map(len, rows)), receive)
        pieces = list(map(_whole, received))
        if isinstance(matrix, WeightedRows):
            pieces[group.rank] = _whole(take_rows(matrix, own))
        else:
            pieces[group.rank] = matrix, own
        return pieces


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


def take_rows(matrix: Matrix, rows: Nodes, taken: Floats | None = None) -> Floats:
    taken = np.empty((len(rows), *matrix.shape[1:]), np.float32) if taken is None else taken
    if isinstance(matrix, WeightedRows):
        matrix.take(rows, taken)
    else:
        _move(matrix, rows, taken, np.arange(len(rows), dtype=np.int32))
    return taken


def add_rows(sums: Floats, rows: Nodes, values: Floats) -> None:
    """`rows` may repeat."""
    _copy(values, np.arange(len(rows), dtype=np.int32), sums, rows, True)


def _split(items: Nodes, counts: list[int]) -> list[Nodes]:
    return [items[start:stop] for start, stop in pairwise(accumulate(counts, initial=0))]


def _whole(matrix: Floats) -> Piece:
    return matrix, np.arange(len(matrix), dtype=np.int32)


def _move(matrix: Floats, rows: Nodes, out: Floats, places: Nodes) -> None:
    """To distinct places."""
    if len(rows):
        source, target = matrix.reshape(len(matrix), -1), out.reshape(len(out), -1)
        in_parts(
            lambda a, b: _copy(source, rows[a:b], target, places[a:b], False),
            len(rows),
            VECTORS_PER_THREAD,
        )


@kernel
def _copy(matrix: Floats, rows: Nodes, out: Floats, places: Nodes, add: bool) -> None:
    width = matrix.shape[1]
    whole = width - width % PANEL
    for i in range(len(rows)):
        ahead, row, place = min(i + ROWS_AHEAD, len(rows) - 1), rows[i], places[i]
        prefetch_row(matrix, rows[ahead])
        prefetch_row(out, places[ahead])
        for column in range(0, whole, PANEL):
            at, part = place * width + column, load_panel(matrix, row * width + column)
            store_panel(out, at, load_panel(out, at) + part if add else part)
        for column in range(np.uint64(whole), np.uint64(width)):
            value = matrix[np.uint64(row), column]
            out[np.uint64(place), column] = out[np.uint64(place), column] + value if add else value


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
