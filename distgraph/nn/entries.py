"""Attention in separate steps, with a score for each entry of a neighbour list and each head.

Vectors are [rows, heads, size], or [rows, 1, size] where all heads read the whole vector.
"""

from typing import Any

import numpy as np
import torch

from distgraph.arrays import Array, Floats, Nodes, Offsets
from distgraph.jit import float_kernel, prefetch
from distgraph.lanes import LANES, load, load_number, store, sum_of
from distgraph.nn.handover import kernel_arrays
from distgraph.nn.sparse import SparseMatrix

AHEAD = 8
"""How many entries ahead a kernel asks for a neighbour's vectors."""


def entry_dots(own: torch.Tensor, theirs: torch.Tensor, links: SparseMatrix) -> torch.Tensor:
    """[entries, heads]: each row's vector times that of each of its neighbours."""
    return _Dots.apply(own.cpu(), theirs.cpu(), links).to(own.device)


def entry_sums(weights: torch.Tensor, theirs: torch.Tensor, links: SparseMatrix) -> torch.Tensor:
    """[rows, heads, size]: the neighbours' vectors, summed with [entries, heads] weights."""
    return _Sums.apply(weights.cpu(), theirs.cpu(), links).to(weights.device)


def entry_softmax(scores: torch.Tensor, owners: Array, rows: int) -> torch.Tensor:
    """For each head, over the entries that have the same owner among `rows`."""
    return _Softmax.apply(scores.cpu(), owners, rows).to(scores.device)


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: torch.Tensor, theirs: torch.Tensor, links: SparseMatrix) -> Any:
        ctx.vectors, ctx.lists = kernel_arrays(own, theirs), (links.offsets, links.columns)
        return torch.from_numpy(_dots(*ctx.vectors, *ctx.lists))

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        (own, theirs), (flow,) = ctx.vectors, kernel_arrays(gradient)
        to_own, to_theirs = _sums(flow, theirs, *ctx.lists), _spread(flow, own, theirs, *ctx.lists)
        return torch.from_numpy(to_own), torch.from_numpy(to_theirs), None


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: torch.Tensor, theirs: torch.Tensor, links: SparseMatrix) -> Any:
        ctx.factors, ctx.lists = kernel_arrays(weights, theirs), (links.offsets, links.columns)
        return torch.from_numpy(_sums(*ctx.factors, *ctx.lists))

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        (weights, theirs), (flow,) = ctx.factors, kernel_arrays(gradient)
        to_theirs = _spread(weights, flow, theirs, *ctx.lists)
        return torch.from_numpy(_dots(flow, theirs, *ctx.lists)), torch.from_numpy(to_theirs), None


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: torch.Tensor, owners: Array, rows: int) -> torch.Tensor:
        powers = torch.from_numpy(_less_peak(*kernel_arrays(scores), owners, rows)).exp_()
        weights = powers.div_(torch.from_numpy(_totals(powers.numpy(), owners, rows)))
        ctx.owners = owners, rows
        ctx.save_for_backward(weights)
        return weights

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        (weights,) = ctx.saved_tensors
        flow = weights * gradient
        totals = torch.from_numpy(_totals(*kernel_arrays(flow), *ctx.owners))
        return flow.addcmul_(weights, totals, value=-1), None, None


@float_kernel
def _dots(own: Floats, theirs: Floats, offsets: Offsets, slots: Nodes) -> Floats:
    heads, kept = own.shape[1], theirs.shape[1]
    dots = np.empty((len(slots), heads), np.float32)
    for i in range(len(own)):
        for entry in range(offsets[i], offsets[i + 1]):
            prefetch_neighbour(theirs, slots, entry)
            for head in range(heads):
                at = slots[np.uint64(entry)] * kept + head * (kept > 1)
                dots[np.uint64(entry), head] = _dot(own, i * heads + head, theirs, at)
    return dots


@float_kernel
def _sums(weights: Floats, theirs: Floats, offsets: Offsets, slots: Nodes) -> Floats:
    heads, kept = weights.shape[1], theirs.shape[1]
    sums = np.zeros((len(offsets) - 1, heads, theirs.shape[2]), np.float32)
    for i in range(len(sums)):
        for entry in range(offsets[i], offsets[i + 1]):
            prefetch_neighbour(theirs, slots, entry)
            for head in range(heads):
                at = slots[np.uint64(entry)] * kept + head * (kept > 1)
                _add(sums, i * heads + head, weights[np.uint64(entry), head], theirs, at)
    return sums


@float_kernel
def _spread(weights: Floats, own: Floats, like: Floats, offsets: Offsets, slots: Nodes) -> Floats:
    """The transpose of `_sums`: from the rows to their neighbours, in the shape of `like`."""
    heads, kept, spread = own.shape[1], like.shape[1], np.zeros(like.shape, np.float32)
    for i in range(len(own)):
        for entry in range(offsets[i], offsets[i + 1]):
            prefetch_neighbour(spread, slots, entry)
            for head in range(heads):
                at = slots[np.uint64(entry)] * kept + head * (kept > 1)
                _add(spread, at, weights[np.uint64(entry), head], own, i * heads + head)
    return spread


@float_kernel
def prefetch_neighbour(vectors: Floats, slots: Nodes, entry: int) -> None:
    width = vectors.shape[1] * vectors.shape[2]
    first = slots[np.uint64(min(entry + AHEAD, len(slots) - 1))] * width
    for column in range(0, width, 16):  # one cache line
        prefetch(vectors, first + column)


@float_kernel
def _dot(a: Floats, i: int, b: Floats, j: int) -> np.float32:
    """Vectors are numbered over the first two axes. Numba would not vectorise so few columns."""
    size, total = a.shape[2], np.float32(0)
    if size % LANES:
        for column in range(size):
            total += load_number(a, i * size + column) * load_number(b, j * size + column)
        return total
    parts = size // LANES
    products = load(a, i * parts) * load(b, j * parts)
    for part in range(1, parts):
        products = products + load(a, i * parts + part) * load(b, j * parts + part)
    return sum_of(products)


@float_kernel
def _add(sums: Floats, i: int, weight: float, values: Floats, j: int) -> None:
    size = sums.shape[2]
    if size % LANES:
        for column in range(size):
            sums.flat[i * size + column] += weight * load_number(values, j * size + column)
        return
    parts = size // LANES
    for part in range(parts):
        at = i * parts + part
        store(sums, at, load(sums, at) + weight * load(values, j * parts + part))


@float_kernel
def _less_peak(scores: Floats, owners: Array, rows: int) -> Floats:
    heads = scores.shape[1]
    peak, lowered = np.full((rows, heads), -np.inf, np.float32), np.empty(scores.shape, np.float32)
    for entry in range(len(owners)):
        row = np.uint64(owners[entry])
        for head in range(heads):
            peak[row, head] = max(peak[row, head], scores[entry, head])
    for entry in range(len(owners)):
        for head in range(heads):
            lowered[entry, head] = scores[entry, head] - peak[np.uint64(owners[entry]), head]
    return lowered


@float_kernel
def _totals(values: Floats, owners: Array, rows: int) -> Floats:
    """For each entry, the sum over its owner's entries."""
    heads = values.shape[1]
    sums, totals = np.zeros((rows, heads), np.float32), np.empty(values.shape, np.float32)
    for entry in range(len(owners)):
        for head in range(heads):
            sums[np.uint64(owners[entry]), head] += values[entry, head]
    for entry in range(len(owners)):
        for head in range(heads):
            totals[entry, head] = sums[np.uint64(owners[entry]), head]
    return totals
