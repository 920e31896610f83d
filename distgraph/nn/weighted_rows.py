"""The rows of a sparse product, computed when they are wanted and straight into their place."""

from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Floats, Nodes, Offsets
from distgraph.jit import lean_kernel, prefetch_from
from distgraph.lanes import PANEL, load_number, load_panel, panel_of, store_panel
from distgraph.threads import in_parts

ENTRIES_AHEAD = 16
ENTRIES_PER_THREAD = 20_000
Factors = tuple[Offsets, Array, Floats, Floats, int]
"""A CSR matrix's offsets, columns and weights; a dense matrix; and the numbers from the start of
that to an entry's row, for each unit of its column."""


@dataclass(frozen=True)
class WeightedRows:
    factors: Factors

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.factors[0]) - 1, self.factors[3].shape[1]

    def read(self) -> Floats:
        out, rows = np.empty(self.shape, np.float32), np.arange(self.shape[0], dtype=np.int32)
        self.move(rows, out, rows, add=False)
        return out

    def move(self, rows: Nodes, out: Floats, places: Nodes, *, add: bool) -> None:
        """To distinct places."""
        in_parts(
            lambda a, b: _sum_rows(self.factors, rows[a:b], out, places[a:b], add),
            len(rows),
            1 + ENTRIES_PER_THREAD * self.shape[0] // (1 + len(self.factors[1])),
        )


@lean_kernel
def _sum_rows(factors: Factors, rows: Nodes, out: Floats, places: Nodes, add: bool) -> None:
    for i in range(len(rows)):
        sum_row(factors, rows[i], out, places[i], add)


@lean_kernel
def sum_row(factors: Factors, row: int, out: Floats, place: int, add: bool) -> None:
    offsets, columns, weights, dense, stride = factors
    width, end = dense.shape[1], np.uint64(len(columns) - 1)
    whole = width - width % PANEL
    entries = range(np.uint64(offsets[np.uint64(row)]), np.uint64(offsets[np.uint64(row + 1)]))
    for column in range(0, whole, PANEL):
        total = load_panel(out, place * width + column) if add else panel_of(0)
        for entry in entries:
            if not column:
                prefetch_from(dense, columns[min(entry + np.uint64(ENTRIES_AHEAD), end)] * stride)
            total = total + load_panel(dense, columns[entry] * stride + column) * weights[entry]
        store_panel(out, place * width + column, total)
    if whole == width:
        return
    rest = range(np.uint64(whole), np.uint64(width))
    if not add:
        for column in rest:
            out[np.uint64(place), column] = 0
    for entry in entries:
        start, weight = columns[entry] * stride, weights[entry]
        for column in rest:
            out[np.uint64(place), column] += weight * load_number(dense, start + np.int64(column))
