"""The kernels of `relational`, for the nodes from `first` to `last`. Widths are whole panels."""

from typing import Any

import numpy as np

from distgraph.arrays import Floats
from distgraph.jit import kernel, lean_kernel
from distgraph.lanes import PANEL, add_panel, if_greater, load_panel, panel_of, store_panel, sum_of
from distgraph.nn.affine_kernels import aligned_zeros
from distgraph.nn.dropout import Drop, keep, stream_of


@lean_kernel
def activate(
    totals: Floats,
    scale: Floats,
    shift: Floats,
    epsilon: float,
    keys: Floats,
    vectors: Floats,
    relation: int,
    asked: Floats,
    moments: Floats,
    first: int,
    last: int,
) -> None:
    """Fills one relation of `vectors`, `asked` [a, n], and each row's mean and 1 / deviation."""
    count, width = vectors.shape[1:]
    for node in range(first, last):
        row, own = node * width, (node * count + relation) * width
        total = squares = panel_of(0)
        for column in range(0, width, PANEL):
            total = total + load_panel(totals, row + column)
        mean = sum_of(total) / np.float32(width)
        for column in range(0, width, PANEL):
            centred = load_panel(totals, row + column) - mean
            squares = squares + centred * centred
        factor = np.float32(1) / np.sqrt(sum_of(squares) / np.float32(width) + np.float32(epsilon))
        moments[0, node], moments[1, node] = mean, factor
        for column in range(0, width, PANEL):
            normal = (load_panel(totals, row + column) - mean) * factor
            value = normal * load_panel(scale, column) + load_panel(shift, column)
            store_panel(vectors, own + column, if_greater(0, value, _expm1(value), value))
        for key in range(len(keys)):
            asked[key, node] = _dot(vectors, own, keys, key * width, width)


@kernel
def activate_back(
    totals: Floats,
    moments: Floats,
    scale: Floats,
    keys: Floats,
    vectors: Floats,
    relation: int,
    to_vectors: Floats,
    to_asked: Floats,
    to_totals: Floats,
    first: int,
    last: int,
) -> Floats:
    """Fills `to_totals`. Returns the gradients of the keys, then of the scale and the shift."""
    count, width = vectors.shape[1:]
    sums, end = aligned_zeros(len(keys) + 2, width), len(keys) * width
    for node in range(first, last):
        row, own = node * width, (node * count + relation) * width
        mean, factor = moments[0, node], moments[1, node]
        plain = along = panel_of(0)
        for column in range(0, width, PANEL):
            value, flow = load_panel(vectors, own + column), load_panel(to_vectors, own + column)
            for key in range(len(keys)):
                at, weight = key * width + column, to_asked[key, node]
                flow = flow + load_panel(keys, at) * weight
                add_panel(sums, at, value * weight)
            flow = flow * if_greater(value, 0, 1, value + 1)
            normal = (load_panel(totals, row + column) - mean) * factor
            add_panel(sums, end + column, flow * normal)
            add_panel(sums, end + width + column, flow)
            flow = flow * load_panel(scale, column)
            plain, along = plain + flow, along + flow * normal
            store_panel(to_totals, row + column, flow)
        level, slope = sum_of(plain) / np.float32(width), sum_of(along) / np.float32(width)
        for column in range(0, width, PANEL):
            normal = (load_panel(totals, row + column) - mean) * factor
            flow = load_panel(to_totals, row + column) - level - normal * slope
            store_panel(to_totals, row + column, flow * factor)
    return sums


@lean_kernel
def mix(weights: Floats, vectors: Floats, then: Drop, out: Floats, first: int, last: int) -> None:
    count, width = vectors.shape[1:]
    for node in range(first, last):
        start, stream = node * count * width, stream_of(then, node)
        for output in range(count):
            for column in range(0, width, PANEL):
                total, at = panel_of(0), output * width + column
                for source in range(count):
                    part = load_panel(vectors, start + source * width + column)
                    total = total + part * weights[node, output, source]
                store_panel(out, start + at, keep(total, stream, at, then[2]) if then[2] else total)


@kernel
def mix_back(
    weights: Floats,
    vectors: Floats,
    gradient: Floats,
    to_weights: Floats,
    to_vectors: Floats,
    then: Drop,
    first: int,
    last: int,
) -> None:
    count, width = vectors.shape[1:]
    flow = aligned_zeros(count, width)
    for node in range(first, last):
        start, stream = node * count * width, stream_of(then, node)
        for at in range(0, count * width, PANEL):
            part = load_panel(gradient, start + at)
            store_panel(flow, at, keep(part, stream, at, then[2]) if then[2] else part)
        for source in range(count):
            own = start + source * width
            for column in range(0, width, PANEL):
                total = panel_of(0)
                for output in range(count):
                    part = load_panel(flow, output * width + column)
                    total = total + part * weights[node, output, source]
                store_panel(to_vectors, own + column, total)
            for output in range(count):
                to_weights[node, output, source] = _dot(vectors, own, flow, output * width, width)


@lean_kernel
def _dot(left: Floats, left_at: int, right: Floats, right_at: int, width: int) -> np.float32:
    total = panel_of(0)
    for column in range(0, width, PANEL):
        total = total + load_panel(left, left_at + column) * load_panel(right, right_at + column)
    return sum_of(total)


@lean_kernel
def _expm1(x: Any) -> Any:
    """For x <= 0: a series for x / 32, then five times e^2y - 1 = (e^y - 1)(e^y + 1)."""
    y = if_greater(-20, x, -20, x) * (1 / 32)
    less = y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120)))))
    for _ in range(5):
        less = less * (less + 2)
    return less
