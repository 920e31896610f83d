"""The skip-gram loss of walks, with its gradients, in one pass and without listing the pairs.

A place in a walk has one draw of negatives, which all centres in its window are scored against
(Ji et al., 2016). Each pair still meets as many negatives, but their rows are loaded only once.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import softplus

from distgraph.arrays import Array, Floats, Nodes
from distgraph.jit import float_kernel, kernel, prefetch_row
from distgraph.nn.handover import kernel_arrays, put
from distgraph.threads import in_parts

PAIRS_PER_ROW = 4
"""A thread sums into gradients of its own, which pays only with this many pairs for each row."""


class Windows(NamedTuple):
    centres: Nodes
    """[walks, places]: rows of the embeddings; -1 after a dead end."""
    contexts: Nodes
    """[walks, places, 1 + negatives]: rows of the context table, the walk's own node first."""
    reach: int

    def pairs(self) -> int:
        lengths = (self.centres >= 0).sum(1)
        reaches = np.minimum(self.reach, lengths - 1)
        return int((reaches * (2 * lengths - reaches - 1)).sum())


def window_loss(
    vectors: torch.Tensor, table: torch.Tensor, windows: Windows, offset: float
) -> torch.Tensor:
    """The sum over pairs of softplus(-z·c - offset) + Σ softplus(z·n + offset)."""
    if vectors.is_cpu:
        return _FusedLoss.apply(vectors, table, windows, offset)
    return gathered_loss(vectors, table, windows, offset)


def gathered_loss(
    vectors: torch.Tensor, table: torch.Tensor, windows: Windows, offset: float
) -> torch.Tensor:
    """The same in torch's operators, for any device."""
    centres, contexts = (put(rows, vectors.device) for rows in windows[:2])
    left, right, real = vectors[centres], table[contexts], centres >= 0
    total = vectors.new_zeros(())
    for gap in range(1, windows.reach + 1):
        for near, far in ((slice(gap, None), slice(-gap)), (slice(-gap), slice(gap, None))):
            logits = (right[:, far] @ left[:, near, :, None])[..., 0] + offset
            total = total + ((softplus(logits).sum(2) - logits[..., 0]) * real[:, gap:]).sum()
    return total


class _FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, vectors: torch.Tensor, table: torch.Tensor, windows: Windows, offset: float
    ) -> torch.Tensor:
        a, b = kernel_arrays(vectors, table)
        centres, contexts, reach = windows
        parts: dict[int, tuple[float, Floats, Floats]] = {}

        def work(first: int, last: int) -> None:
            to_a, to_b, part = np.zeros_like(a), np.zeros_like(b), slice(first, last)
            loss = _walk_losses(a, b, centres[part], contexts[part], reach, offset, to_a, to_b)
            parts[first] = loss, to_a, to_b

        grain = PAIRS_PER_ROW * (len(a) + len(b)) // (2 * reach * centres.shape[1])
        in_parts(work, len(centres), max(1, grain))
        losses, *gradients = zip(*(parts[first] for first in sorted(parts)), strict=True)
        ctx.gradients = [torch.from_numpy(sum(each[1:], each[0])) for each in gradients]
        return torch.tensor(sum(losses), dtype=torch.float32)

    @staticmethod
    def backward(ctx: Any, scale: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        # Let go of them, or autograd would copy each before it keeps it.
        gradients, ctx.gradients = ctx.gradients, None
        return *(gradient.mul_(scale) for gradient in gradients), None, None


@float_kernel
def _walk_losses(
    a: Floats,
    b: Floats,
    centres: Nodes,
    contexts: Nodes,
    reach: int,
    offset: float,
    to_a: Floats,
    to_b: Floats,
) -> float:
    """Rows go three at a time, which shares loads and stores. Spare ones have a sign of zero."""
    places, drawn = contexts.shape[1:]
    most_near, width = _padded(2 * reach, 3), _padded(drawn, 3)
    near, far = np.zeros(most_near, np.uint64), np.zeros(width, np.uint64)
    logits = np.zeros(_padded(most_near * width, 64), np.float32)
    signs, total = np.zeros_like(logits), 0.0
    all_centres, all_contexts = centres.reshape(-1), contexts.reshape(-1, drawn)
    for walk in range(len(centres)):
        for place in range(places):
            if centres[walk, place] < 0:
                break
            following = min(walk * places + place + 1, len(all_centres) - 1)
            entering = all_centres[min(following + reach, len(all_centres) - 1)]
            prefetch_row(a, entering)
            prefetch_row(to_a, entering)
            for k in range(drawn):
                far[k] = contexts[walk, place, k]
            count = 0
            for other in range(max(0, place - reach), min(places, place + reach + 1)):
                if other != place and centres[walk, other] >= 0:
                    near[count] = centres[walk, other]
                    count += 1
            signs[:] = 0
            for i in range(count):
                # The next place's rows are asked for a few at a time: a burst stalls the processor.
                for k in range(i, drawn, count):
                    prefetch_row(b, all_contexts[following, k])
                for k in range(0, width, 3):
                    _three_dots(a, near[i], b, far, k, logits, i * width + k)
                for k in range(drawn):
                    signs[np.uint64(i * width + k)] = 1 if k else -1
            total += _logistic(logits, signs, np.float32(offset))
            for i in range(count):
                for k in range(i, drawn, count):
                    prefetch_row(to_b, all_contexts[following, k])
                for k in range(0, width, 3):
                    _add_three(to_a, near[i], b, far, k, logits, i * width + k, 1)
            for k in range(drawn):
                for i in range(0, count, 3):
                    _add_three(to_b, far[k], a, near, i, logits, i * width + k, width)
    return total


@kernel
def _padded(size: int, unit: int) -> int:
    return (size + unit - 1) // unit * unit


@float_kernel
def _three_dots(
    left: Floats, row: int, right: Floats, rows: Array, first: int, dots: Floats, at: int
) -> None:
    r0, r1, r2 = rows[np.uint64(first)], rows[np.uint64(first + 1)], rows[np.uint64(first + 2)]
    d0 = d1 = d2 = np.float32(0)
    for column in range(np.uint64(left.shape[1])):
        d0 += left[row, column] * right[r0, column]
        d1 += left[row, column] * right[r1, column]
        d2 += left[row, column] * right[r2, column]
    dots[np.uint64(at)], dots[np.uint64(at + 1)], dots[np.uint64(at + 2)] = d0, d1, d2


@float_kernel
def _add_three(
    sums: Floats,
    row: int,
    values: Floats,
    rows: Array,
    first: int,
    weights: Floats,
    at: int,
    stride: int,
) -> None:
    r0, r1, r2 = rows[np.uint64(first)], rows[np.uint64(first + 1)], rows[np.uint64(first + 2)]
    w0, w1 = weights[np.uint64(at)], weights[np.uint64(at + stride)]
    w2 = weights[np.uint64(at + 2 * stride)]
    for column in range(np.uint64(sums.shape[1])):
        sums[row, column] += (
            w0 * values[r0, column] + w1 * values[r1, column] + w2 * values[r2, column]
        )


@float_kernel
def _logistic(logits: Floats, signs: Floats, offset: np.float32) -> np.float32:
    """Σ softplus(sign · logit). Each logit is replaced by its derivative.

    Numba calls exp and log one number at a time. These series vectorise, and are good to 1e-6.
    """
    one, total = np.float32(1), np.float32(0)
    for i in range(np.uint64(len(logits))):
        value = signs[i] * (logits[i] + offset)
        x, decay = min(abs(value), np.float32(20)) * np.float32(-1 / 16), one
        for n in (9, 8, 7, 6, 5, 4, 3, 2, 1):
            decay = one + decay * x * np.float32(1 / n)
        for _ in range(4):
            decay *= decay  # ends as exp(-|value|)
        z, series = decay / (np.float32(2) + decay), np.float32(0)
        for n in (11, 9, 7, 5, 3, 1):
            series = series * z * z + np.float32(2 / n)  # times z, it is log(1 + decay)
        total += abs(signs[i]) * ((value + abs(value)) * np.float32(0.5) + series * z)
        logits[i] = signs[i] * (one if value > 0 else decay) / (one + decay)
    return total
