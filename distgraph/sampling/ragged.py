"""Rows of varying length: the shape of neighbour lists and of sparse features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distgraph.arrays import Array, Offsets, offsets_from
from distgraph.jit import kernel, prefetch

AHEAD = 80
"""How many rows ahead a kernel asks for memory."""


class Ragged(NamedTuple):
    offsets: Offsets
    columns: tuple[Array, ...]

    def take(self, rows: Array) -> "Ragged":
        starts, offsets = locate_rows(self.offsets, rows, np.iinfo(np.int64).max)[::2]
        positions = spread(starts, offsets)
        return Ragged(offsets, tuple(column.take(positions) for column in self.columns))


def concatenate(parts: Sequence[Ragged]) -> Ragged:
    """The rows of each part in turn."""
    if len(parts) == 1:
        return parts[0]
    offsets = offsets_from(np.concatenate([np.diff(part.offsets) for part in parts]))
    columns = zip(*(part.columns for part in parts), strict=True)
    return Ragged(offsets, tuple(np.concatenate(column) for column in columns))


def interleave(parts: Sequence[Ragged], places: Sequence[Array], size: int) -> Ragged:
    """Put row j of parts[p] at row places[p][j]."""
    counts = np.empty(size, np.int64)
    for part, rows in zip(parts, places, strict=True):
        counts[rows] = np.diff(part.offsets)
    offsets = offsets_from(counts)
    columns = tuple(np.empty(offsets[-1], column.dtype) for column in parts[0].columns)
    for part, rows in zip(parts, places, strict=True):
        positions = spread(offsets[rows], part.offsets)
        for whole, column in zip(columns, part.columns, strict=True):
            whole[positions] = column
    return Ragged(offsets, columns)


@kernel
def locate_rows(offsets: Offsets, rows: Array, most: int) -> tuple[Array, Array, Offsets]:
    """Each row's start and length, and offsets for up to `most` entries from each."""
    size = len(rows)
    starts, lengths = np.empty(size, np.int64), np.empty(size, np.int64)
    taken = np.empty(size + 1, np.int64)
    taken[0] = total = 0
    for i in range(size):
        prefetch(offsets, rows[min(i + AHEAD, size - 1)])
        row = np.uint64(rows[i])
        start = offsets[row]
        length = offsets[row + np.uint64(1)] - start
        total += min(length, most)
        starts[i], lengths[i], taken[i + 1] = start, length, total
    return starts, lengths, taken


@kernel
def spread(starts: Array, offsets: Offsets) -> Array:
    """starts[i], starts[i] + 1, ... for the entries of each row i."""
    positions = np.empty(offsets[-1], np.int64)
    for i in range(len(starts)):
        shift = starts[i] - offsets[i]
        for entry in range(offsets[i], offsets[i + 1]):
            positions[np.uint64(entry)] = entry + shift
    return positions


@kernel
def running_sums(offsets: Offsets, values: Array) -> Array:
    """Cumulative sums that start again in each row, so that none depends on the partition."""
    sums = np.empty(len(values))
    for row in range(len(offsets) - 1):
        total = 0.0
        for entry in range(offsets[row], offsets[row + 1]):
            sums[entry] = total = total + values[entry]
    return sums
