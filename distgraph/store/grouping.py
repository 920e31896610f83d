"""A counting sort of entries into rows, through scratch files when they exceed the budget."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Offsets, offsets_from
from distgraph.jit import kernel, prefetch
from distgraph.store.scratch import Columns, Scratch, Types

Placed = Iterable[tuple[Offsets, Columns]]
"""Batches of entries, each with its final position."""


@dataclass(frozen=True)
class Window:
    """The entries of rows [first, last)."""

    first: int
    last: int
    columns: Columns


def claim_positions(rows: Array, cursor: Offsets) -> Offsets:
    """Give each entry the next free position of its row, and advance `cursor`."""
    positions = np.empty(len(rows), np.int64)
    _claim(rows, cursor, positions)
    return positions


@kernel
def _claim(rows: Array, cursor: Offsets, positions: Offsets) -> None:
    for i in range(len(rows)):
        if i + 16 < len(rows):
            prefetch(cursor, rows[i + 16])
        positions[i] = cursor[rows[i]]
        cursor[rows[i]] += 1


def row_ranges(offsets: Offsets, entries: int) -> list[tuple[int, int]]:
    """Consecutive ranges of rows with at most `entries` each. A longer row stands alone."""
    ranges, first = [], 0
    while first < len(offsets) - 1:
        last = int(np.searchsorted(offsets, offsets[first] + entries, side="right")) - 1
        ranges.append((first, max(last, first + 1)))
        first = ranges[-1][1]
    return ranges


def windows(placed: Placed, offsets: Offsets, types: Types, scratch: Scratch) -> Iterator[Window]:
    """All rows in order, as many at a time as the budget allows."""
    entry_bytes = sum(np.dtype(kind).itemsize for kind in types.values())
    ranges = row_ranges(offsets, scratch.window_bytes // entry_bytes)
    starts = offsets[[first for first, _ in ranges]]
    parts = [placed] if len(ranges) == 1 else _distribute(placed, starts, types, scratch)
    for (first, last), part in zip(ranges, parts, strict=True):
        size = offsets[last] - offsets[first]
        columns: Columns = {name: np.empty(size, kind) for name, kind in types.items()}
        for positions, entries in part:
            for name in types:
                columns[name][positions] = entries[name]
        yield Window(first, last, columns)


def _distribute(placed: Placed, starts: Offsets, types: Types, scratch: Scratch) -> list[Placed]:
    spools = [scratch.spool({"position": np.int64, **types}) for _ in starts]
    for positions, entries in placed:
        window = np.searchsorted(starts, positions, side="right") - 1
        # NumPy sorts 16-bit keys by radix.
        order = np.argsort(window.astype(np.min_scalar_type(len(starts))), kind="stable")
        counts = np.bincount(window, minlength=len(starts))
        bounds = offsets_from(counts)
        for number in np.flatnonzero(counts):
            chosen = order[bounds[number] : bounds[number + 1]]
            batch = {name: entries[name][chosen] for name in types}
            spools[number].append({"position": positions[chosen] - starts[number], **batch})

    def drain(number: int) -> Placed:
        for _, batch in spools[number].batches():
            yield batch["position"], batch
        spools[number].discard()

    return [drain(number) for number in range(len(starts))]
