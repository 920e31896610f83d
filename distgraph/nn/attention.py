"""Graph attention (Veličković et al., 2018) in one pass over the edges, storing nothing per edge.

The kernels work on eight heads at once. Fewer heads are each cut into pieces that share their
scores, and more take several calls.
"""

import math
from dataclasses import replace
from typing import Annotated, Any

import msgspec
import numpy as np
import torch
from torch import nn
from torch.nn.functional import pad

from distgraph.arrays import Floats, Nodes, Offsets
from distgraph.errors import InputError
from distgraph.jit import kernel
from distgraph.lanes import LANES, if_greater, load, store
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.entries import prefetch_neighbour
from distgraph.nn.handover import kernel_arrays
from distgraph.nn.weights import glorot
from distgraph.sampling.keys import draw

Heads = Annotated[int, msgspec.Meta(ge=1, le=64)]
SLOPE = 0.2
MASKS = 1024
"""Each call draws this many dropout masks over the heads, and an edge's hash picks one."""
Edges = tuple[Offsets, Nodes, Nodes, Nodes]
"""Offsets, slots, the attending nodes and the nodes in the slots."""
Dropout = tuple[int, Floats]
"""Key and masks."""


def head_count(given: int | None, width: int) -> int:
    """For heads that split the width: the user's, or as many as fit, up to eight."""
    heads = given or next(count for count in (8, 4, 2, 1) if width % count == 0)
    if width % heads:
        raise InputError(
            f"model.width ({width}) must be a multiple of model.heads ({heads}). Change either."
        )
    return heads


class GraphAttention(nn.Module):
    """`attend` with learned scores, on vectors that are already projected."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.own, self.their = glorot(heads, width // heads), glorot(heads, width // heads)

    def forward(
        self, context: Context, own: torch.Tensor, neighbours: Neighbourhood, site: str = ""
    ) -> torch.Tensor:
        scores = (
            values @ torch.block_diag(*vector).T
            for values, vector in ((own, self.own), (neighbours.values, self.their))
        )
        return attend(context, neighbours, next(scores), next(scores), self.dropout, site)


def attend(
    context: Context,
    neighbours: Neighbourhood,
    own_scores: torch.Tensor,
    their_scores: torch.Tensor,
    dropout: float,
    site: str,
) -> torch.Tensor:
    """Σ_j softmax_j(LeakyReLU(own_i + their_j)) values_j for each head; zero without neighbours.

    Scores are [rows, heads]. The columns of the values are split evenly among the heads.
    """
    heads, values, site = own_scores.shape[1], neighbours.values, f"attention/{site}"
    size, pieces = values.shape[1] // heads, LANES // math.gcd(heads, LANES)
    values = values.unflatten(1, (heads, size))
    if size % pieces:
        values = pad(values, (0, -size % pieces))
    values = values.unflatten(2, (pieces, -(-size // pieces))).flatten(1, 2)
    choices = replace(context, nodes=np.arange(MASKS, dtype=np.int32))
    masks = choices.dropout(torch.ones(MASKS, heads), dropout, f"{site}/masks")
    by_lane = (part.repeat_interleave(pieces, 1) for part in (own_scores, their_scores, masks))
    edges = (neighbours.links.offsets, neighbours.links.columns, context.nodes, neighbours.nodes)
    key = context.site_key(site) or 0
    mixed = [
        _Attend.apply(own, their, block.mT, edges, (key, mask.contiguous().numpy())).mT
        for own, their, mask, block in zip(
            *(part.cpu().split(LANES, 1) for part in (*by_lane, values)), strict=True
        )
    ]
    by_head = torch.cat(mixed, 1).unflatten(1, (heads, pieces)).flatten(2)
    return by_head[..., :size].flatten(1).to(own_scores.device)


class _Attend(torch.autograd.Function):
    """Scores are [rows, LANES], and values [rows, size, LANES]."""

    @staticmethod
    def forward(
        ctx: Any,
        own: torch.Tensor,
        their: torch.Tensor,
        values: torch.Tensor,
        edges: Edges,
        dropout: Dropout,
    ) -> torch.Tensor:
        inputs = kernel_arrays(own, their, values)
        mixed, peak, total = _forward(*inputs, edges, dropout)
        # The peak's own weight is one, so only a node without neighbours has a smaller total.
        total = torch.from_numpy(total).clamp_(min=0.5)[:, None]
        result = torch.from_numpy(mixed).div_(total)
        ctx.state, ctx.total = (*inputs, peak, edges, dropout), total
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        flow = gradient.contiguous() / ctx.total
        mean = (flow * ctx.saved_tensors[0]).sum(1)
        gradients = _backward(flow.numpy(), mean.numpy(), *ctx.state)
        return *map(torch.from_numpy, gradients), None, None


@kernel
def _leaky(score: Any) -> Any:
    return if_greater(score, 0, score, score * SLOPE)


@kernel
def _exp(x: Any) -> Any:
    """exp(x) for x <= 0, to five digits: a short series for x / 32, squared five times."""
    x = if_greater(-32, x, -32, x) * (1 / 32)
    series = x * (1 / 720) + 1 / 120
    for factorial in (24, 6, 2, 1, 1):
        series = series * x + 1 / factorial
    for _ in range(5):
        series = series * series
    return series


@kernel
def _forward(
    own: Floats, their: Floats, values: Floats, edges: Edges, dropout: Dropout
) -> tuple[Floats, Floats, Floats]:
    """The weighted sums, each node's highest score, and the sums of the weights."""
    (offsets, slots, nodes, others), (key, masks) = edges, dropout
    size = values.shape[1]
    mixed = np.zeros((len(own), size, LANES), np.float32)
    peaks, totals = np.full(own.shape, -np.inf, np.float32), np.zeros(own.shape, np.float32)
    for i in range(len(own)):
        entries = range(np.uint64(offsets[i]), np.uint64(offsets[i + 1]))
        mine, peak, total = load(own, i), load(peaks, i), load(totals, i)
        for entry in entries:
            score = load(their, slots[entry])
            peak = if_greater(score, peak, score, peak)
        peak, stream = _leaky(mine + peak), draw(key, nodes[i])
        for entry in entries:
            prefetch_neighbour(values, slots, np.int64(entry))
            j = slots[entry]
            weight = _exp(_leaky(mine + load(their, j)) - peak)
            total = total + weight
            if key:
                weight = weight * load(masks, draw(stream, others[np.uint64(j)]) % np.uint64(MASKS))
            for c in range(size):
                part = weight * load(values, j * size + c)
                store(mixed, i * size + c, load(mixed, i * size + c) + part)
        store(peaks, i, peak)
        store(totals, i, total)
    return mixed, peaks, totals


@kernel
def _backward(
    flow: Floats,
    means: Floats,
    own: Floats,
    their: Floats,
    values: Floats,
    peaks: Floats,
    edges: Edges,
    dropout: Dropout,
) -> tuple[Floats, Floats, Floats]:
    """`flow` is the gradient over the sum of the weights, and `means` its dot with the result."""
    (offsets, slots, nodes, others), (key, masks) = edges, dropout
    to_own, to_their = np.zeros(own.shape, np.float32), np.zeros(their.shape, np.float32)
    to_values, size = np.zeros(values.shape, np.float32), values.shape[1]
    for i in range(len(own)):
        mine, peak, mean, to_mine = load(own, i), load(peaks, i), load(means, i), load(to_own, i)
        stream = draw(key, nodes[i])
        for entry in range(np.uint64(offsets[i]), np.uint64(offsets[i + 1])):
            prefetch_neighbour(values, slots, np.int64(entry))
            prefetch_neighbour(to_values, slots, np.int64(entry))
            j = slots[entry]
            score = mine + load(their, j)
            weight = _exp(_leaky(score) - peak)
            kept = weight * load(masks, draw(stream, others[np.uint64(j)]) % np.uint64(MASKS))
            dot = mean * 0
            for c in range(size):
                part, place = load(flow, i * size + c), j * size + c
                dot = dot + part * load(values, place)
                store(to_values, place, load(to_values, place) + kept * part)
            to_score = (kept * dot - weight * mean) * if_greater(score, 0, 1, SLOPE)
            to_mine = to_mine + to_score
            store(to_their, j, load(to_their, j) + to_score)
        store(to_own, i, to_mine)
    return to_own, to_their, to_values
