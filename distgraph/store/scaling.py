"""The shift and scale of feature columns.

Sums run row after row in table order, so batches, shards and threads cannot change a bit.
"""

from pathlib import Path

import numpy as np

from distgraph.arrays import Array, Floats
from distgraph.jit import kernel
from distgraph.store.buffers import read_only, to_arrow
from distgraph.store.writer import write_file


class DenseScaling:
    """To mean 0 and standard deviation 1."""

    def __init__(self, width: int) -> None:
        self._rows = 0
        self._origin, self._sums, self._squares = np.zeros((3, width))

    def add(self, block: Floats) -> None:
        if not self._rows:
            # Sums about the first row keep their digits when the mean dwarfs the spread.
            self._origin[:] = block[0]
        _add_moments(read_only(block), self._origin, self._sums, self._squares)
        self._rows += len(block)

    def write(self, path: Path) -> None:
        mean = self._sums / self._rows
        _write(path, self._origin + mean, self._squares / self._rows - mean**2)


class SparseScaling:
    """Zeros stay zero, and the other values get a root mean square of 1."""

    def __init__(self, width: int) -> None:
        self._counts, self._squares = np.zeros((2, width))

    def add(self, columns: Array, values: Floats) -> None:
        self._counts += np.bincount(columns, minlength=len(self._counts))
        np.add.at(self._squares, columns, values.astype(np.float64) ** 2)

    def write(self, path: Path) -> None:
        _write(path, np.zeros_like(self._squares), self._squares / np.maximum(self._counts, 1))


@kernel
def _add_moments(block: Floats, origin: Array, sums: Array, squares: Array) -> None:
    for row in range(block.shape[0]):
        for column in range(block.shape[1]):
            difference = block[row, column] - origin[column]
            sums[column] += difference
            squares[column] += difference * difference


def _write(path: Path, shift: Array, mean_square: Array) -> None:
    scale = 1 / np.sqrt(np.where(mean_square > 0, mean_square, 1))
    columns = {"shift": shift, "scale": np.minimum(scale, np.finfo(np.float32).max)}
    write_file(path, {name: to_arrow(part.astype(np.float32)) for name, part in columns.items()})
