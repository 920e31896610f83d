"""Gather dense features from the store's matrices, scaled, or their means."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Floats, Nodes, Offsets
from distgraph.jit import kernel, prefetch_from
from distgraph.lanes import PANEL, load_number, load_panel, panel_of, rounded_product, store_panel
from distgraph.threads import VECTORS_PER_THREAD, in_parts

ROWS_AHEAD = 16


@dataclass(frozen=True)
class StoredRows:
    """Dense features where they lie, for a kernel to scale as it reads them."""

    matrices: Sequence[Floats]
    starts: Array
    """Of each row, in numbers from the start of the first matrix. It may lie in another."""
    shift: Floats
    scale: Floats

    @classmethod
    def of(cls, matrix: Floats, rows: Nodes, shift: Floats, scale: Floats) -> "StoredRows":
        return cls([matrix], rows.astype(np.int64) * matrix.shape[1], shift, scale)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.scale)

    def read(self) -> Floats:
        return self.means(np.arange(len(self) + 1))

    def means(self, offsets: Offsets) -> Floats:
        means = np.empty((len(offsets) - 1, len(self.scale)), np.float32)
        given = self.matrices[0], self.starts, self.shift, self.scale
        in_parts(
            lambda a, b: _average(*given, offsets[a : b + 1], means[a:b]),
            len(means),
            VECTORS_PER_THREAD // 4,
        )
        return means


@kernel
def _average(
    matrix: Floats, starts: Array, shift: Floats, scale: Floats, offsets: Offsets, means: Floats
) -> None:
    """Terms are rounded before they are added, so that rows scaled earlier give the same bits."""
    width, end = len(scale), len(starts) - 1
    whole = width - width % PANEL
    for group in range(len(means)):
        first, last = offsets[group], offsets[group + 1]
        share = np.float32(1 / max(1, last - first))
        for column in range(0, whole, PANEL):
            total, centre, factor = (
                panel_of(0),
                load_panel(shift, column),
                load_panel(scale, column),
            )
            for entry in range(first, last):
                if not column:
                    prefetch_from(matrix, starts[min(entry + ROWS_AHEAD, end)])
                values = load_panel(matrix, starts[entry] + column)
                total = total + rounded_product(values - centre, factor)
            store_panel(means, group * width + column, total * share)
        if whole == width:
            continue
        rest = range(np.uint64(whole), np.uint64(width))
        for place in rest:
            means[group, place] = 0
        for entry in range(first, last):
            if not whole:
                prefetch_from(matrix, starts[min(entry + ROWS_AHEAD, end)])
            start = starts[entry]
            for place in rest:
                value = load_number(matrix, start + np.int64(place))
                means[group, place] += (value - shift[place]) * scale[place]
        for place in rest:
            means[group, place] *= share
