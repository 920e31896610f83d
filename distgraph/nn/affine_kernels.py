"""Products of many rows with a small matrix, a tile of rows at a time.

A tile's dropout, bias and ReLU happen while it is in the nearest cache, and the next tile is
fetched during its arithmetic. The widths of results are multiples of PANEL.
"""

from typing import Any

import numpy as np

from distgraph.arrays import Array, Floats, Nodes, Offsets
from distgraph.jit import kernel, lean_kernel, prefetch_address, prefetch_row
from distgraph.lanes import (
    PANEL,
    add_panel,
    load_number,
    load_panel,
    masked,
    panel_of,
    positive,
    store_panel,
)
from distgraph.nn.dropout import Drop, keep, stream_of

BLOCK = 6
"""The rows of a result that are summed in registers."""
TILE, ROWS_AHEAD = 8 * BLOCK, 3 * BLOCK
LINES = 2048
"""The most cache lines that are asked for during one tile."""
Source = tuple[Floats, Array, Floats, Floats]
"""A matrix; then, unless it is read as it is, the `starts` of StoredRows, their shift and scale."""
Pool = tuple[Offsets, Nodes, Floats]
"""Unless empty: for each row, the rows of the result that it is added to, with its weights."""
Finish = tuple[Array, Drop, Pool]
"""What follows the sum: ReLU, if there is room for its signs as [rows, panels]; dropout; a pool."""


def forward(
    source: Source,
    before: Drop,
    weight: Floats,
    bias: Floats,
    finish: Finish,
    out: Floats,
    first: int,
    last: int,
) -> None:
    """out = finish(before(source) @ weight + bias). An empty bias stands for `out` itself, and an
    empty weight for the identity. A pool adds to `out`."""
    tiles = aligned_zeros(BLOCK, source[0].shape[1]), aligned_zeros(BLOCK, out.shape[1])
    _forward(
        source, before, weight, bias, finish, out, *tiles, np.empty(LINES, np.int64), first, last
    )


def backward(
    source: Source,
    before: Drop,
    transposed: Floats,
    finish: Finish,
    gradient: Floats,
    to_values: Floats,
    first: int,
    last: int,
) -> Floats:
    """The gradient of the weight, with that of the bias as a last row. `to_values` may be empty."""
    tiles = aligned_zeros(TILE, source[0].shape[1]), aligned_zeros(TILE, gradient.shape[1])
    totals = aligned_zeros(transposed.shape[1] + 1, gradient.shape[1])
    _backward(
        source,
        before,
        transposed,
        finish,
        gradient,
        to_values,
        *tiles,
        totals,
        np.empty(LINES, np.int64),
        first,
        last,
    )
    return totals


@lean_kernel
def _forward(
    source: Source,
    before: Drop,
    weight: Floats,
    bias: Floats,
    finish: Finish,
    out: Floats,
    left: Floats,
    sums: Floats,
    lines: Array,
    first: int,
    last: int,
) -> None:
    depth, width = source[0].shape[1], out.shape[1]
    signs, after, (offsets, targets, shares) = finish
    for start in range(first, last, BLOCK):
        count = min(BLOCK, last - start)
        _read(source, start, count, before, left)
        ahead = start + ROWS_AHEAD
        queued = _queue(source, finish[2], out, ahead, min(ahead + count, last), lines, True)
        for row in range(count):
            for column in range(0, width, PANEL):
                at = row * width + column
                given = (
                    load_panel(bias, column) if len(bias) else load_panel(out, start * width + at)
                )
                store_panel(sums, at, given if len(weight) else given + load_panel(left, at))
        asked = (
            _add_block(left, depth, 1, weight, depth, sums, 0, count, lines, 0, queued)
            if len(weight)
            else 0
        )
        for line in range(asked, queued):
            prefetch_address(lines[line])
        for row in range(start, start + count):
            stream = stream_of(after, row)
            for column in range(0, width, PANEL):
                total = load_panel(sums, (row - start) * width + column)
                if len(signs):
                    signs[row, column // PANEL] = bits = positive(total)
                    total = masked(total, bits)
                total = keep(total, stream, column, after[2]) if after[2] else total
                if len(offsets):
                    for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                        add_panel(out, targets[entry] * width + column, total * shares[entry])
                else:
                    store_panel(out, row * width + column, total)


@lean_kernel
def _backward(
    source: Source,
    before: Drop,
    transposed: Floats,
    finish: Finish,
    gradient: Floats,
    to_values: Floats,
    left: Floats,
    flow: Floats,
    totals: Floats,
    lines: Array,
    first: int,
    last: int,
) -> None:
    depth, width = source[0].shape[1], gradient.shape[1]
    signs, after, (offsets, targets, shares) = finish
    mapped = transposed.shape[1]
    for start in range(first, last, TILE):
        count = min(TILE, last - start)
        for column in range(0, width, PANEL):
            total = panel_of(0)
            for row in range(start, start + count):
                if len(offsets):
                    part = panel_of(0)
                    for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                        part = (
                            part
                            + load_panel(gradient, targets[entry] * width + column) * shares[entry]
                        )
                else:
                    part = load_panel(gradient, row * width + column)
                part = keep(part, stream_of(after, row), column, after[2]) if after[2] else part
                part = masked(part, signs[row, column // PANEL]) if len(signs) else part
                store_panel(flow, (row - start) * width + column, part)
                total = total + part
            add_panel(totals, mapped * width + column, total)
        if mapped:
            _read(source, start, count, before, left)
        ahead, asked = start + TILE, 0
        queued = _queue(
            source, finish[2], gradient, ahead, min(ahead + TILE, last), lines, mapped > 0
        )
        for block in range(0, mapped, BLOCK):
            asked = _add_block(
                left, 1, depth, flow, count, totals, block, depth, lines, asked, queued
            )
        for line in range(asked, queued):
            prefetch_address(lines[line])
        if not len(to_values):
            continue
        for at in range(0, count * mapped, PANEL):
            store_panel(left, at, panel_of(0))
        for block in range(0, count if mapped else 0, BLOCK):
            for row in range(start + block, start + block + BLOCK):
                prefetch_row(to_values, row)
            _add_block(flow, width, 1, transposed, width, left, block, count, lines, 0, 0)
        for row in range(count):
            stream = stream_of(before, start + row)
            for column in range(0, depth, PANEL):
                at = row * depth + column
                part = load_panel(left, at) if mapped else load_panel(flow, at)
                part = keep(part, stream, column, before[2]) if before[2] else part
                store_panel(to_values, start * depth + at, part)


@kernel
def aligned_zeros(rows: int, width: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    room = np.zeros(rows * width + 16, np.float32)
    start = np.int64(-room.ctypes.data % np.uint64(64)) // 4
    return room[start : start + rows * width].reshape(rows, width)


@lean_kernel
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


@lean_kernel
def _queue(
    source: Source, pool: Pool, result: Floats, start: int, stop: int, lines: Array, reads: bool
) -> int:
    """List the cache lines that rows start..stop will touch, as far as there is room."""
    (matrix, starts), (offsets, targets, _), count = source[:2], pool, 0
    for row in range(start, stop):
        if reads:
            count = _queue_row(
                matrix, starts[row] if len(starts) else row * matrix.shape[1], lines, count
            )
        if len(offsets):
            for entry in range(offsets[row], offsets[row + 1]):
                count = _queue_row(result, targets[entry] * result.shape[1], lines, count)
        else:
            count = _queue_row(result, row * result.shape[1], lines, count)
    return count


@lean_kernel
def _queue_row(matrix: Floats, start: int, lines: Array, count: int) -> int:
    first = np.int64(matrix.ctypes.data) + 4 * start
    size = min(len(lines) - count, ((first + 4 * matrix.shape[1] - 1) >> 6) - (first >> 6) + 1)
    for line in range(np.uint64(size)):
        lines[np.uint64(count) + line] = first + 64 * np.int64(line)
    return count + size


@lean_kernel
def _add_block(
    left: Floats,
    across: int,
    down: int,
    right: Floats,
    depth: int,
    out: Floats,
    row: int,
    end: int,
    lines: Array,
    at_line: int,
    last_line: int,
) -> int:
    """Add Σ_k left(i, k) right[k], for k below `depth`, to BLOCK rows of `out` from `row` on.

    left(i, k) is the number at i * across + k * down, so `left` can be read transposed.
    Each k also asks for one of the `lines`, since a burst of requests would stall the arithmetic.
    Returns where it has got to in them.
    """
    width, top = out.shape[1], end - 1
    # From `end` on, the last row is computed again and not stored.
    r0, r1, r2 = row * across, min(row + 1, top) * across, min(row + 2, top) * across
    r3, r4, r5 = min(row + 3, top) * across, min(row + 4, top) * across, min(row + 5, top) * across
    for column in range(0, width, PANEL):
        s0 = s1 = s2 = s3 = s4 = s5 = panel_of(0)
        for k in range(depth):
            if at_line < last_line:
                prefetch_address(lines[np.uint64(at_line)])
                at_line += 1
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
    return at_line


@lean_kernel
def _add_row(out: Floats, row: int, end: int, column: int, sums: Any) -> None:
    if row < end:
        add_panel(out, row * out.shape[1] + column, sums)
