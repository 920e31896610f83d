"""The shift and scale of feature columns.

Sums run row after row within a piece of the table, and then piece after piece. Pieces depend on
the table's files alone, so batches, shards and workers cannot change a bit.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from distgraph.arrays import Array, Floats
from distgraph.jit import kernel
from distgraph.store.buffers import read_only, to_arrow
from distgraph.store.writer import write_file


class Moments:
    """Of each column, in one piece."""

    def __init__(self, width: int) -> None:
        self.rows = 0
        self.origin, self.sums, self.squares, self.non_zeros = np.zeros((4, width))

    def add(self, block: Floats) -> None:
        if not self.rows:
            # Sums about the first row keep their digits when the mean dwarfs the spread.
            self.origin[:] = block[0]
        _add_moments(read_only(block), self.origin, self.sums, self.squares, self.non_zeros)
        self.rows += len(block)


@kernel
def _add_moments(
    block: Floats, origin: Array, sums: Array, squares: Array, non_zeros: Array
) -> None:
    for row in range(block.shape[0]):
        for column in range(block.shape[1]):
            difference = block[row, column] - origin[column]
            sums[column] += difference
            squares[column] += difference * difference
            non_zeros[column] += block[row, column] != 0


def write_scaling(path: Path, pieces: Sequence[Moments], sparse: bool) -> None:
    """Dense columns get mean 0 and deviation 1. In sparse ones, non-zeros get mean square 1."""
    origin = np.zeros_like(pieces[0].origin) if sparse else pieces[0].origin
    rows = sum(piece.rows for piece in pieces)
    sums, squares, non_zeros = np.zeros((3, len(origin)))
    for piece in pieces:
        move = piece.origin - origin
        sums += piece.sums + piece.rows * move
        squares += piece.squares + 2 * move * piece.sums + piece.rows * move**2
        non_zeros += piece.non_zeros
    if sparse:
        shift, mean_square = origin, squares / np.maximum(non_zeros, 1)
    else:
        shift, mean_square = origin + sums / rows, squares / rows - (sums / rows) ** 2
    scale = 1 / np.sqrt(np.where(mean_square > 0, mean_square, 1))
    columns = {"shift": shift, "scale": np.minimum(scale, np.finfo(np.float32).max)}
    write_file(path, {name: to_arrow(part.astype(np.float32)) for name, part in columns.items()})
