"""Sorts entries into rows through scratch blocks, in steps that different processes can take.

`plan_rows` cuts the rows into windows that fit the budget, `scatter` orders a batch of entries by
window, and `gather` collects one window from all batches.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Array, Nodes, Offsets, offsets_from
from distgraph.jit import kernel, prefetch
from distgraph.store.scratch import Block, Columns, Scratch, Types, row_bytes


@dataclass(frozen=True)
class RowPlan:
    offsets: Block
    """`offset`: where each row's entries start, and where the last one's end."""
    bounds: Offsets
    """Window w has rows [bounds[w], bounds[w + 1])."""
    shard_windows: list[range]
    shard_entries: list[int]

    def window_offsets(self, window: int) -> Offsets:
        first, last = self.bounds[window : window + 2]
        return self.offsets.read(start=first, stop=last + 1)["offset"]


@dataclass(frozen=True)
class Run:
    """A batch of entries, ordered by window. Each has its `row`."""

    block: Block
    starts: Offsets
    bases: dict[str, int]
    """What was subtracted from 64-bit columns, to keep them in 32 bits."""

    def window(self, number: int) -> Columns:
        columns = self.block.read(start=self.starts[number], stop=self.starts[number + 1])
        return columns | {name: columns[name] + np.int64(base) for name, base in self.bases.items()}


def plan_rows(offsets: Offsets, shard_bounds: Offsets, types: Types, scratch: Scratch) -> RowPlan:
    """No window spans two shards."""
    limit = scratch.bulk_bytes // row_bytes(types)
    bounds, shard_windows = [0], []
    for start, stop in itertools.pairwise(shard_bounds.tolist()):
        ranges = row_ranges(offsets[start : stop + 1], limit)
        shard_windows.append(range(len(bounds) - 1, len(bounds) - 1 + len(ranges)))
        bounds += [start + last for _, last in ranges]
    entries = np.diff(offsets[shard_bounds]).tolist()
    return RowPlan(scratch.put({"offset": offsets}), np.array(bounds), shard_windows, entries)


def row_ranges(offsets: Offsets, entries: int) -> list[tuple[int, int]]:
    """Consecutive ranges of rows with at most `entries` each. A longer row stands alone."""
    ranges, first = [], 0
    while first < len(offsets) - 1:
        last = int(np.searchsorted(offsets, offsets[first] + entries, side="right")) - 1
        ranges.append((first, max(last, first + 1)))
        first = ranges[-1][1]
    return ranges


def scatter(rows: Nodes, entries: Columns, plan: RowPlan, scratch: Scratch) -> Run:
    """Keeps the order of the entries within each window."""
    columns, bases = _narrowed({"row": rows, **entries})
    if len(plan.bounds) == 2:
        return Run(scratch.put(columns), np.array([0, len(rows)]), bases)
    windows, counts = np.empty(len(rows), np.int32), np.zeros(len(plan.bounds) - 1, np.int64)
    _find_windows(rows, plan.bounds, windows, counts)
    starts = offsets_from(counts)
    positions = claim_positions(windows, starts[:-1].copy())
    ordered = {name: np.empty_like(values) for name, values in columns.items()}
    for name, values in columns.items():
        ordered[name][positions] = values
    return Run(scratch.put(ordered), starts, bases)


def _narrowed(columns: Columns) -> tuple[Columns, dict[str, int]]:
    wide = {name: v for name, v in columns.items() if v.dtype == np.int64 and len(v)}
    bases = {name: int(values.min()) for name, values in wide.items() if np.ptp(values) < 2**32}
    narrow = {name: (columns[name] - base).astype(np.uint32) for name, base in bases.items()}
    return columns | narrow, bases


def window_parts(runs: Sequence[Run], plan: RowPlan, window: int) -> Iterator[Columns]:
    """What each run holds of a window, with rows counted from the window's first."""
    for run in runs:
        if run.starts[window] < run.starts[window + 1]:
            part = run.window(window)
            part["row"] -= int(plan.bounds[window])
            yield part


def gather(
    runs: Sequence[Run], plan: RowPlan, window: int, types: Types
) -> tuple[Offsets, Columns]:
    """A window's offsets, from 0, and entries. Those of a row are in the order of the runs."""
    offsets = plan.window_offsets(window)
    offsets -= offsets[0]
    columns: Columns = {name: np.empty(offsets[-1], kind) for name, kind in types.items()}
    cursor = offsets[:-1].copy()
    for part in window_parts(runs, plan, window):
        positions = claim_positions(part["row"], cursor)
        for name in types:
            columns[name][positions] = part[name]
    if not np.array_equal(cursor, offsets[1:]):
        raise OSError("its scratch files are damaged")
    return offsets, columns


def claim_positions(rows: Nodes, cursor: Offsets) -> Offsets:
    """Give each entry the next free position of its row, and advance `cursor`."""
    positions = np.empty(len(rows), np.int64)
    _claim(rows, cursor, positions)
    return positions


@kernel
def _claim(rows: Nodes, cursor: Offsets, positions: Offsets) -> None:
    for i in range(len(rows)):
        if i + 16 < len(rows):
            prefetch(cursor, rows[i + 16])
        positions[i] = cursor[rows[i]]
        cursor[rows[i]] += 1


@kernel
def _find_windows(rows: Nodes, bounds: Offsets, windows: Nodes, counts: Array) -> None:
    """A binary search without branches, several times faster than NumPy's on random rows."""
    for i in range(len(rows)):
        window, size = 0, len(counts)
        while size > 1:
            half = size >> 1
            window += half & ((bounds[window + half] - rows[i] - 1) >> 63)
            size -= half
        windows[i] = window
        counts[window] += 1
