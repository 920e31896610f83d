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
from distgraph.store.transforms import Column, Transform
from distgraph.store.writer import write_file

MOST_WEIGHT = 16
"""A long text or list weighs no more than this many numeric columns."""


class Moments:
    """Of each column, in one piece."""

    def __init__(self, width: int) -> None:
        self.rows = 0
        self.origin, self.sums, self.squares, self.non_zeros = np.zeros((4, width))

    def add(self, block: Floats) -> None:
        """The first features of some rows."""
        if not self.rows:
            # Sums about the first row keep their digits when the mean dwarfs the spread.
            self.origin[: block.shape[1]] = block[0]
        _add_moments(read_only(block), self.origin, self.sums, self.squares, self.non_zeros)
        self.rows += len(block)

    def add_entries(self, columns: Array, values: Floats) -> None:
        """The other features of those rows."""
        np.add.at(self.squares, columns, values.astype(np.float64) ** 2)
        self.non_zeros += np.bincount(columns, minlength=len(self.non_zeros))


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


def fit_scaling(
    pieces: Sequence[Moments], columns: Sequence[Column], sparse: bool
) -> tuple[Floats, Floats]:
    """Numbers get mean 0 and deviation 1. Where that would fill sparse rows, because a column
    is mostly zeros, its non-zeros get mean square 1 instead."""
    pieces = [piece for piece in pieces if piece.rows]
    rows = sum(piece.rows for piece in pieces)
    non_zeros = np.sum([piece.non_zeros for piece in pieces], axis=0)
    sums, squares = _sums_about(pieces[0].origin, pieces)
    shift, mean_square = pieces[0].origin + sums / rows, squares / rows - (sums / rows) ** 2
    _, squares = _sums_about(np.zeros_like(shift), pieces)
    stop = 0
    for column in columns:
        part = slice(stop, stop := stop + column.width)
        if column.is_symbolic:
            shift[part] = 0
            mean_square[part] = _symbol_weights(column, rows, non_zeros[part], squares[part]) ** -2
        elif sparse and non_zeros[part].mean() <= rows / 2:
            shift[part], mean_square[part] = 0, squares[part] / np.maximum(non_zeros[part], 1)
    scale = 1 / np.sqrt(np.where(mean_square > 0, mean_square, 1))
    return shift.astype(np.float32), np.minimum(scale, np.finfo(np.float32).max).astype(np.float32)


def _sums_about(origin: Array, pieces: Sequence[Moments]) -> tuple[Array, Array]:
    sums, squares = np.zeros((2, len(origin)))
    for piece in pieces:
        move = piece.origin - origin
        sums += piece.sums + piece.rows * move
        squares += piece.squares + 2 * move * piece.sums + piece.rows * move**2
    return sums, squares


def _symbol_weights(column: Column, rows: int, non_zeros: Array, squares: Array) -> Array:
    """Rare words weigh more. Entries get mean square 1, or less where rows have very many."""
    if not non_zeros.any():
        return np.ones(column.width)
    rarity = 1 + np.log((1 + rows) / (1 + non_zeros)) * (column.kind == "text")
    filled_rows = squares.sum()  # each has length 1
    total = min(non_zeros.sum(), MOST_WEIGHT * filled_rows)
    return rarity * np.sqrt(total / (rarity**2 * squares).sum())


def write_scaling(path: Path, transform: Transform) -> None:
    columns = {"shift": transform.shift, "scale": transform.scale}
    write_file(path, {name: to_arrow(np.array(part, np.float32)) for name, part in columns.items()})
