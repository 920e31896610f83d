"""The two halves of RAHMeN's attention that touch every number of [nodes, relations, width]."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.functional import elu

from distgraph.nn import relational_kernels as kernels
from distgraph.nn.affine import ROWS_PER_THREAD, worth_kernels
from distgraph.nn.dropout import Drop, Dropout
from distgraph.nn.handover import kernel_arrays
from distgraph.threads import in_parts


def activate(
    totals: Sequence[torch.Tensor], norm: nn.LayerNorm, keys: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """g_r = ELU(norm(totals[r])) as [n, relations, width], and g_r keys[r] as [relations, a, n]."""
    if worth_kernels(len(totals[0]), keys.mT[0]):
        return _Activate.apply(norm.eps, norm.weight, norm.bias, keys.mT, *totals)
    vectors = elu(norm(torch.stack(list(totals))))
    return vectors.transpose(0, 1), keys.mT @ vectors.mT


def mix(weights: torch.Tensor, vectors: torch.Tensor, then: Dropout) -> torch.Tensor:
    """then(weights @ vectors), for each node's [outputs, sources] and [sources, width]."""
    if worth_kernels(len(vectors), vectors):
        return _Mix.apply(weights.contiguous(), vectors, then.plain)
    return then(weights @ vectors)


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, epsilon: float, *given: torch.Tensor) -> Any:
        scale, shift, keys, *totals = kernel_arrays(*given)
        count, size = len(totals), len(totals[0])
        vectors = given[0].new_empty((size, count, len(scale)))
        asked, moments = (given[0].new_empty((count, n, size)) for n in (keys.shape[1], 2))
        for r, total in enumerate(totals):
            results = vectors.numpy(), r, asked[r].numpy(), moments[r].numpy()
            work = partial(kernels.activate, total, scale, shift, epsilon, keys[r], *results)
            in_parts(work, size, ROWS_PER_THREAD)
        ctx.save_for_backward(vectors, moments, *given)
        return vectors, asked

    @staticmethod
    def backward(ctx: Any, to_vectors: torch.Tensor, to_asked: torch.Tensor) -> Any:
        vectors, moments, scale, _, keys, *totals = kernel_arrays(*ctx.saved_tensors)
        flow, asked = kernel_arrays(to_vectors, to_asked)
        to_totals, sums = [to_vectors.new_empty(total.shape) for total in totals], []
        for r, total in enumerate(totals):
            given = total, moments[r], scale, keys[r], vectors, r, flow, asked[r]
            work = partial(kernels.activate_back, *given, to_totals[r].numpy())
            sums.append(torch.from_numpy(sum(in_parts(work, len(total), ROWS_PER_THREAD))))
        each = torch.stack(sums)
        return None, each[:, -2].sum(0), each[:, -1].sum(0), each[:, :-2], *to_totals


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: torch.Tensor, vectors: torch.Tensor, then: Drop) -> torch.Tensor:
        ctx.then, out = then, vectors.new_empty(vectors.shape)
        ctx.save_for_backward(weights, vectors)
        work = partial(kernels.mix, *kernel_arrays(weights, vectors), then, out.numpy())
        in_parts(work, len(out), ROWS_PER_THREAD)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        given = ctx.saved_tensors
        results = [tensor.new_empty(tensor.shape) for tensor in given]
        work = partial(kernels.mix_back, *kernel_arrays(*given, gradient, *results), ctx.then)
        in_parts(work, len(gradient), ROWS_PER_THREAD)
        return *results, None
