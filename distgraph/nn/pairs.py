"""Dot products between chosen rows of two matrices, without gathering the rows."""

from typing import Any

import numpy as np
import torch

from distgraph.arrays import Array, Floats
from distgraph.jit import float_kernel, prefetch_row
from distgraph.nn.handover import kernel_arrays, put
from distgraph.threads import VECTORS_PER_THREAD, in_parts


def pair_dots(left: torch.Tensor, lefts: Array, right: torch.Tensor, rights: Array) -> torch.Tensor:
    """left[lefts[i]] · right[rights[i]] for each i."""
    if left.is_cpu:
        return _PairDots.apply(left, right, lefts.astype(np.int64), rights.astype(np.int64))
    at_left, at_right = (put(rows, left.device) for rows in (lefts, rights))
    return (left[at_left] * right[at_right]).sum(1)


class _PairDots(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, left: torch.Tensor, right: torch.Tensor, lefts: Array, rights: Array
    ) -> torch.Tensor:
        a, b = kernel_arrays(left, right)
        ctx.state, dots = (a, b, lefts, rights), np.empty(len(lefts), np.float32)
        in_parts(
            lambda i, j: _dots(a, b, lefts[i:j], rights[i:j], dots[i:j]),
            len(dots),
            VECTORS_PER_THREAD,
        )
        return torch.from_numpy(dots)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (a, b, lefts, rights), weights = ctx.state, gradient.contiguous().numpy()
        to_a, to_b = np.zeros_like(a), np.zeros_like(b)
        sides = (to_a, lefts, b, rights, weights), (to_b, rights, a, lefts, weights)
        in_parts(lambda i, j: [_scatter(*side) for side in sides[i:j]], 2, 1)
        return torch.from_numpy(to_a), torch.from_numpy(to_b), None, None


@float_kernel
def _dots(a: Floats, b: Floats, lefts: Array, rights: Array, dots: Floats) -> None:
    for i in range(len(lefts)):
        prefetch_row(b, rights[min(i + 6, len(lefts) - 1)])
        left, right, total = np.uint64(lefts[i]), np.uint64(rights[i]), np.float32(0)
        for column in range(a.shape[1]):
            total += a[left, column] * b[right, column]
        dots[i] = total


@float_kernel
def _scatter(sums: Floats, targets: Array, values: Floats, sources: Array, weights: Floats) -> None:
    for i in range(len(targets)):
        ahead = min(i + 6, len(targets) - 1)
        prefetch_row(sums, targets[ahead])
        prefetch_row(values, sources[ahead])
        target, source, weight = np.uint64(targets[i]), np.uint64(sources[i]), weights[i]
        for column in range(sums.shape[1]):
            sums[target, column] += weight * values[source, column]
