"""Graph attention (Veličković et al., 2018) in one pass over the edges, storing nothing per edge.

The kernels give every column its own copy of its head's scores. That repeats some arithmetic,
but makes each edge one loop over the width, which vectorises whatever the number of heads.
"""

from typing import Annotated, Any

import msgspec
import numpy as np
import torch
from torch import nn

from distgraph.arrays import Array, Floats, Nodes, Offsets
from distgraph.errors import InputError
from distgraph.jit import float_kernel
from distgraph.nn.context import Context, Neighbourhood, keep_factor
from distgraph.nn.weights import glorot
from distgraph.sampling.keys import draw

Heads = Annotated[int, msgspec.Meta(ge=1, le=64)]
SLOPE = np.float32(0.2)
Edges = tuple[Offsets, Nodes, Nodes, Nodes]
"""Offsets, slots, the attending nodes and the nodes in the slots."""
Dropout = tuple[int, float, Array]
"""Key, rate and each column's head."""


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
            (values.unflatten(1, vector.shape) * vector).sum(2)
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
    size = neighbours.values.shape[1] // own_scores.shape[1]
    key = context.site_key(f"attention/{site}")
    head = np.arange(neighbours.values.shape[1], dtype=np.int32) // size
    edges = (neighbours.links.offsets, neighbours.links.columns, context.nodes, neighbours.nodes)
    own, their = (scores.repeat_interleave(size, dim=1) for scores in (own_scores, their_scores))
    drop = (0, 0.0, head) if key is None else (key, float(dropout), head)
    mixed = _Attend.apply(own.cpu(), their.cpu(), neighbours.values.cpu(), edges, drop)
    return mixed.to(own.device)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        own: torch.Tensor,
        their: torch.Tensor,
        values: torch.Tensor,
        edges: Edges,
        dropout: Dropout,
    ) -> torch.Tensor:
        inputs = [tensor.detach().contiguous().numpy() for tensor in (own, their, values)]
        mixed, peak, total = _forward(*inputs, edges, dropout)
        ctx.state = (*inputs, mixed.copy(), peak, total, edges, dropout)
        return torch.from_numpy(mixed)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        gradients = _backward(gradient.contiguous().numpy(), *ctx.state)
        return *map(torch.from_numpy, gradients), None, None


@float_kernel
def _leaky(score: np.float32) -> np.float32:
    return score if score > 0 else score * SLOPE


@float_kernel
def _exp(x: np.float32) -> np.float32:
    """exp(x) for x <= 0, to float32 precision. The library's call would not vectorise."""
    x = x if x > np.float32(-60) else np.float32(-60)
    power = np.floor(x * np.float32(1.442695041) + np.float32(0.5))
    rest = x - power * np.float32(0.6931471806)
    series = np.float32(1 / 720)
    for factorial in (120, 24, 6, 2, 1, 1):
        series = series * rest + np.float32(1 / factorial)
    return series * np.int32((np.int32(power) + 127) << 23).view(np.float32)


@float_kernel
def _forward(
    own: Floats, their: Floats, values: Floats, edges: Edges, dropout: Dropout
) -> tuple[Floats, Floats, Floats]:
    (offsets, slots, nodes, others), (key, rate, head) = edges, dropout
    mixed, total = np.zeros(own.shape, np.float32), np.zeros(own.shape, np.float32)
    peak = np.empty(own.shape, np.float32)
    width = own.shape[1]
    for i in range(len(own)):
        for c in range(width):
            peak[i, c] = -np.inf
        for entry in range(offsets[i], offsets[i + 1]):
            j = np.uint64(slots[entry])
            for c in range(width):
                peak[i, c] = their[j, c] if their[j, c] > peak[i, c] else peak[i, c]
        for c in range(width):
            peak[i, c] = _leaky(own[i, c] + peak[i, c])
        for entry in range(offsets[i], offsets[i + 1]):
            j = np.uint64(slots[entry])
            stream = draw(draw(key, nodes[i]), others[j])
            for c in range(width):
                weight = _exp(_leaky(own[i, c] + their[j, c]) - peak[i, c])
                total[i, c] += weight
                mixed[i, c] += weight * keep_factor(stream, head[c], rate) * values[j, c]
        for c in range(width):
            mixed[i, c] /= total[i, c] if total[i, c] > 0 else np.float32(1)
    return mixed, peak, total


@float_kernel
def _backward(
    gradient: Floats,
    own: Floats,
    their: Floats,
    values: Floats,
    mixed: Floats,
    peak: Floats,
    total: Floats,
    edges: Edges,
    dropout: Dropout,
) -> tuple[Floats, Floats, Floats]:
    (offsets, slots, nodes, others), (key, rate, head) = edges, dropout
    to_own = np.zeros(own.shape, np.float32)
    to_their, to_values = np.zeros(their.shape, np.float32), np.zeros(their.shape, np.float32)
    for i in range(len(own)):
        for entry in range(offsets[i], offsets[i + 1]):
            j = np.uint64(slots[entry])
            stream = draw(draw(key, nodes[i]), others[j])
            for c in range(own.shape[1]):
                score = own[i, c] + their[j, c]
                flow = gradient[i, c] * _exp(_leaky(score) - peak[i, c]) / total[i, c]
                kept = keep_factor(stream, head[c], rate)
                to_values[j, c] += flow * kept
                to_score = flow * (kept * values[j, c] - mixed[i, c])
                to_score *= np.float32(1) if score > 0 else SLOPE
                to_own[i, c] += to_score
                to_their[j, c] += to_score
    return to_own, to_their, to_values
