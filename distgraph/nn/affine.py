"""A sum of linear maps with its dropout, bias and ReLU: most of a model's arithmetic."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from distgraph.arrays import Floats
from distgraph.lanes import PANEL
from distgraph.nn import affine_kernels as kernels
from distgraph.nn.dropout import NO_DROPOUT, Drop, Dropout
from distgraph.nn.handover import array_of, for_kernels, put, rows_of
from distgraph.sampling.features import StoredRows
from distgraph.store.buffers import read_only
from distgraph.threads import in_parts

FEWEST_ROWS = 512
"""Below this torch is as fast, and small graphs need not wait for the kernels to compile."""
LARGEST_WEIGHT = 1 << 17
"""A larger matrix does not stay in the processor's cache."""
ROWS_PER_THREAD = 2048
NOTHING, NO_NUMBERS = np.empty((0, 0), np.float32), np.empty(0, np.float32)
NO_STARTS = np.empty(0, np.int64)


class Term(NamedTuple):
    """dropout(values) @ weight or, without a weight, dropout(values)."""

    values: torch.Tensor | StoredRows
    weight: torch.Tensor | None
    dropout: Dropout = NO_DROPOUT


def affine(
    terms: Sequence[Term], bias: torch.Tensor, *, relu: bool = False, then: Dropout = NO_DROPOUT
) -> torch.Tensor:
    """then(relu(bias + Σ terms)), [n, width]. The bias may have a row for each of the n."""
    if terms and bias.dim() == 1 and all(_suits_kernels(term, bias) for term in terms):
        pairs = (part for term in terms for part in term[:2])
        return _Affine.apply([term.dropout.plain for term in terms], relu, then.plain, bias, *pairs)
    total = bias
    for values, weight, dropout in terms:
        if isinstance(values, StoredRows):
            values = put(values.read(), bias.device).to(bias)
        values = dropout(values)
        total = total + values if weight is None else torch.addmm(total, values, weight)
    return then(total.relu_() if relu else total)


def product(
    values: torch.Tensor, weight: torch.Tensor, before: Dropout = NO_DROPOUT
) -> torch.Tensor:
    """before(values) @ weight, for two matrices or two stacks of them."""
    if weight.dim() == 3 and worth_kernels(values.shape[1], weight):
        return torch.stack(list(map(product, values, weight)))
    if values.dim() == 2 and worth_kernels(len(values), weight):
        return affine([Term(values, weight, before)], weight.new_zeros(weight.shape[1]))
    return before(values) @ weight


def worth_kernels(rows: int, like: torch.Tensor) -> bool:
    """For results of this many rows, with the device, type and last axis of `like`."""
    return rows >= FEWEST_ROWS and for_kernels(like) and not like.shape[-1] % PANEL


def _suits_kernels(term: Term, bias: torch.Tensor) -> bool:
    values, weight, _ = term
    return worth_kernels(len(values), bias) and (
        weight is None
        or (
            weight.numel() <= LARGEST_WEIGHT
            and not (getattr(values, "requires_grad", False) and len(weight) % PANEL)
        )
    )


def _source(values: torch.Tensor | StoredRows) -> kernels.Source:
    """Read-only, as the store's arrays are, so that the kernels are compiled once."""
    if isinstance(values, StoredRows):
        source = values.matrices[0], values.starts, values.shift, values.scale
    else:
        source = rows_of(values), NO_STARTS, NO_NUMBERS, NO_NUMBERS
    return tuple(map(read_only, source))  # type: ignore[return-value]


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, before: list[Drop], relu: bool, then: Drop, bias: torch.Tensor, *pairs: Any
    ) -> torch.Tensor:
        out = bias.new_empty((len(pairs[0]), len(bias)))
        start, weights = array_of(bias), pairs[1::2]
        ctx.terms, ctx.end = list(zip(map(_source, pairs[::2]), before, strict=True)), (relu, then)
        for number, term in enumerate(ctx.terms):
            end = ctx.end if number == len(before) - 1 else (False, NO_DROPOUT.plain)
            weight = NOTHING if weights[number] is None else array_of(weights[number])
            work = partial(kernels.forward, *term, weight, start, *end, out.numpy())
            in_parts(work, len(out), ROWS_PER_THREAD)
            start = NO_NUMBERS
        ctx.save_for_backward(out if relu else None, *weights)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        out, *weights = ctx.saved_tensors
        end = *ctx.end, NOTHING if out is None else rows_of(out), rows_of(gradient)
        gradients: list[torch.Tensor | None] = []
        for term, weight, wanted in zip(
            ctx.terms, weights, ctx.needs_input_grad[4::2], strict=True
        ):
            to_values = gradient.new_empty((len(gradient) * wanted, term[0][0].shape[1]))
            transposed = NOTHING if weight is None else array_of(weight.T)
            work = partial(kernels.backward, *term, transposed, *end, to_values.numpy())
            parts: list[Floats] = in_parts(work, len(gradient), ROWS_PER_THREAD)
            totals = torch.from_numpy(sum(parts[1:], parts[0]))
            gradients += [to_values if wanted else None, None if weight is None else totals[:-1]]
        del ctx.terms  # as autograd frees what it saved
        return None, None, None, totals[-1], *gradients
