"""Products of many rows with a small matrix, a tile of rows at a time.

A tile's dropout, bias and ReLU happen while it is in the nearest cache, and the next tile is
fetched during its arithmetic. The widths of results are multiples of PANEL.
"""

from typing import Any

import numpy as np

from distgraph.arrays import Array, Floats
from distgraph.jit import float_kernel, kernel, prefetch_from, prefetch_row
from distgraph.lanes import PANEL, if_greater, load_number, load_panel, panel_of, store_panel
from distgraph.nn.dropout import Drop, keep, stream_of

BLOCK = 6
"""The rows of a result that are summed in registers."""
TILE, ROWS_AHEAD = 8 * BLOCK, 3 * BLOCK
SMALLEST = np.finfo(np.float32).tiny
Source = tuple[Floats, Array, Floats, Floats]
"""A matrix; then, unless it is read as it is, the `starts` of StoredRows, their shift and scale."""


@kernel
def forward(
    source: Source,
    before: Drop,
    weight: Floats,
    bias: Floats,
    relu: bool,
    after: Drop,
    out: Floats,
    first: int,
    last: int,
) -> None:
    """out = after(relu(before(source) @ weight + bias)). An empty bias stands for `out` itself,
    and an empty weight for the identity."""
    depth, width = source[0].shape[1], out.shape[1]
    left, sums = aligned_zeros(BLOCK, depth), aligned_zeros(BLOCK, width)
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        _read(source, start, count, before, left)
        for row in range(count):
            _prefetch(source, start + row + ROWS_AHEAD)
            prefetch_row(out, start + row + ROWS_AHEAD)
            for column in range(0, width, PANEL):
                at = row * width + column
                given = (
                    load_panel(bias, column) if len(bias) else load_panel(out, start * width + at)
                )
                store_panel(sums, at, given if len(weight) else given + load_panel(left, at))
        if len(weight):
            _add_block(left, depth, 1, weight, depth, sums, 0, count)
        for row in range(count):
            stream = stream_of(after, start + row)
            for column in range(0, width, PANEL):
                total = load_panel(sums, row * width + column)
                total = if_greater(0, total, 0, total) if relu else total
                total = keep(total, stream, column, after[2]) if after[2] else total
                store_panel(out, (start + row) * width + column, total)


@kernel
def backward(
    source: Source,
    before: Drop,
    transposed: Floats,
    relu: bool,
    after: Drop,
    out: Floats,
    gradient: Floats,
    to_values: Floats,
    first: int,
    last: int,
) -> Floats:
    """The gradient of the weight, with that of the bias as a last row. `to_values` may be empty."""
    depth, width = source[0].shape[1], gradient.shape[1]
    mapped = depth if len(transposed) else 0
    totals = aligned_zeros(mapped + 1, width)
    left, flow = aligned_zeros(TILE, depth), aligned_zeros(TILE, width)
    share = -(-TILE * BLOCK // depth)
    for start in range(first, last, TILE):
        count = min(TILE, last - start)
        for column in range(0, width, PANEL):
            total = panel_of(0)
            for row in range(count):
                at, stream = (start + row) * width + column, stream_of(after, start + row)
                part = load_panel(gradient, at)
                part = keep(part, stream, column, after[2]) if after[2] else part
                part = if_greater(SMALLEST, load_panel(out, at), 0, part) if relu else part
                store_panel(flow, row * width + column, part)
                total = total + part
            _add_row(totals, mapped, mapped + 1, column, total)
        if mapped:
            _read(source, start, count, before, left)
        ahead = start + TILE
        for block in range(0, mapped, BLOCK):
            for row in range(ahead, min(ahead + share, start + 2 * TILE)):
                _prefetch(source, row)
                prefetch_row(gradient, row)
                if relu:
                    prefetch_row(out, row)
            ahead += share
            _add_block(left, 1, depth, flow, count, totals, block, depth)
        if not len(to_values):
            continue
        for at in range(0, count * mapped, PANEL):
            store_panel(left, at, panel_of(0))
        for block in range(0, count if mapped else 0, BLOCK):
            for row in range(start + block, start + block + BLOCK):
                prefetch_row(to_values, row)
            _add_block(flow, width, 1, transposed, width, left, block, count)
        for row in range(count):
            stream = stream_of(before, start + row)
            for column in range(0, depth, PANEL):
                at = row * depth + column
                part = load_panel(left, at) if mapped else load_panel(flow, at)
                part = keep(part, stream, column, before[2]) if before[2] else part
                store_panel(to_values, start * depth + at, part)
    return totals


@kernel
def aligned_zeros(rows: int, width: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    room = np.zeros(rows * width + 16, np.float32)
    start = np.int64(-room.ctypes.data % np.uint64(64)) // 4
    return room[start : start + rows * width].reshape(rows, width)


@float_kernel
def _read(source: Source, start: int, count: int, drop: Drop, tile: Floats) -> None:
    (matrix, starts, shift, scale), depth, rate = source, tile.shape[1], drop[2]
    whole = depth - depth % PANEL
    for i in range(count):
        row = start + i
        at, stream = starts[row] if len(starts) else row * depth, stream_of(drop, row)
        for column in range(0, whole, PANEL):
            part = load_panel(matrix, at + column)
            if len(starts):
                part = (part - load_panel(shift, column)) * load_panel(scale, column)
            store_panel(
                tile, i * depth + column, keep(part, stream, column, rate) if rate else part
            )
        for column in range(np.uint64(whole), np.uint64(depth)):
            value = load_number(matrix, at + np.int64(column))
            value = (value - shift[column]) * scale[column] if len(starts) else value
            tile[i, column] = keep(value, stream, column, rate) if rate else value


@float_kernel
def _prefetch(source: Source, row: int) -> None:
    matrix, starts = source[:2]
    prefetch_from(
        matrix, starts[min(row, len(starts) - 1)] if len(starts) else row * matrix.shape[1]
    )


@float_kernel
def _add_block(
    left: Floats, across: int, down: int, right: Floats, depth: int, out: Floats, row: int, end: int
) -> None:
    """Add Σ_k left(i, k) right[k], for k below `depth`, to BLOCK rows of `out` from `row` on.

    left(i, k) is the number at i * across + k * down, so `left` can be read transposed.
    """
    width, top = out.shape[1], end - 1
    # From `end` on, the last row is computed again and not stored.
    r0, r1, r2 = row * across, min(row + 1, top) * across, min(row + 2, top) * across
    r3, r4, r5 = min(row + 3, top) * across, min(row + 4, top) * across, min(row + 5, top) * across
    for column in range(0, width, PANEL):
        s0 = s1 = s2 = s3 = s4 = s5 = panel_of(0)
        for k in range(depth):
            factor, at = load_panel(right, k * width + column), k * down
            s0 = s0 + factor * load_number(left, r0 + at)
            s1 = s1 + factor * load_number(left, r1 + at)
            s2 = s2 + factor * load_number(left, r2 + at)
            s3 = s3 + factor * load_number(left, r3 + at)
            s4 = s4 + factor * load_number(left, r4 + at)
            s5 = s5 + factor * load_number(left, r5 + at)
        _add_row(out, row, end, column, s0)
        _add_row(out, row + 1, end, column, s1)
        _add_row(out, row + 2, end, column, s2)
        _add_row(out, row + 3, end, column, s3)
        _add_row(out, row + 4, end, column, s4)
        _add_row(out, row + 5, end, column, s5)


@float_kernel
def _add_row(out: Floats, row: int, end: int, column: int, sums: Any) -> None:
    if row < end:
        at = row * out.shape[1] + column
        store_panel(out, at, load_panel(out, at) + sums)
