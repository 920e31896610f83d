"""The rows of a sparse product, computed when they are wanted and straight into their place."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Floats, Nodes, Offsets
from distgraph.jit import lean_kernel, prefetch_from
from distgraph.lanes import PANEL, load_number, load_panel, panel_of, store_panel
from distgraph.threads import in_parts

ENTRIES_AHEAD = 32
ENTRIES_PER_THREAD = 20_000
Factors = tuple[Offsets, Array, Floats, Floats, int]
"""A CSR matrix's offsets, columns and weights; a dense matrix; and the numbers from the start of
that to an entry's row, for each unit of its column."""
Piece = tuple[Floats, Nodes]
"""Some rows of a matrix."""


@dataclass(frozen=True)
class WeightedRows:
    factors: Factors
    pieces: Sequence[Piece] = ()
    """Kept alive, since the columns point into them."""

    @classmethod
    def of(cls, offsets: Offsets, columns: Nodes, weights: Floats, dense: Floats) -> "WeightedRows":
        return cls((offsets, columns, weights, dense, dense.shape[1]))

    @classmethod
    def over(
        cls, offsets: Offsets, columns: Nodes, weights: Floats, pieces: Sequence[Piece]
    ) -> "WeightedRows":
        """The dense factor is the pieces, one under another. They stay where they are."""
        first = pieces[0][0]
        starts = [
            (matrix.ctypes.data - first.ctypes.data) // 4 + rows.astype(np.int64) * first.shape[1]
            for matrix, rows in pieces
        ]
        return cls((offsets, np.concatenate(starts).take(columns), weights, first, 1), pieces)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.factors[0]) - 1, self.factors[3].shape[1]

    def read(self) -> Floats:
        out = np.empty(self.shape, np.float32)
        self.take(np.arange(len(out), dtype=np.int32), out)
        return out

    def take(self, rows: Nodes, out: Floats) -> None:
        grain = 1 + ENTRIES_PER_THREAD * self.shape[0] // (1 + len(self.factors[1]))
        in_parts(lambda a, b: _sum_rows(self.factors, rows[a:b], out[a:b]), len(rows), grain)


@lean_kernel
def _sum_rows(factors: Factors, rows: Nodes, out: Floats) -> None:
    for i in range(len(rows)):
        sum_row(factors, rows[i], out, i)


@lean_kernel
def sum_row(factors: Factors, row: int, out: Floats, place: int) -> None:
    offsets, columns, weights, dense, stride = factors
    width, end = dense.shape[1], np.uint64(len(columns) - 1)
    whole = width - width % PANEL
    entries = range(np.uint64(offsets[np.uint64(row)]), np.uint64(offsets[np.uint64(row + 1)]))
    for column in range(0, whole, PANEL):
        total = panel_of(0)
        for entry in entries:
            if not column:
                prefetch_from(dense, columns[min(entry + np.uint64(ENTRIES_AHEAD), end)] * stride)
            total = total + load_panel(dense, columns[entry] * stride + column) * weights[entry]
        store_panel(out, place * width + column, total)
    if whole == width:
        return
    rest = range(np.uint64(whole), np.uint64(width))
    for column in rest:
        out[np.uint64(place), column] = 0
    for entry in entries:
        start, weight = columns[entry] * stride, weights[entry]
        for column in rest:
            out[np.uint64(place), column] += weight * load_number(dense, start + np.int64(column))
