"""A sum of linear maps with its dropout, bias and ReLU: most of a model's arithmetic."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import torch

from distgraph.arrays import Floats
from distgraph.lanes import PANEL
from distgraph.nn import affine_kernels as kernels
from distgraph.nn.dropout import NO_DROPOUT, Drop, Dropout
from distgraph.nn.handover import array_of, for_kernels, put, rows_of
from distgraph.nn.sparse import SparseMatrix
from distgraph.sampling.stored_rows import StoredRows
from distgraph.store.buffers import read_only
from distgraph.threads import in_parts, thread_count

FEWEST_ROWS = 512
"""Below this torch is as fast, and small graphs need not wait for the kernels to compile."""
LARGEST_WEIGHT = 1 << 17
"""A larger matrix does not stay in the processor's cache."""
ROWS_PER_THREAD = 2048
NOTHING, NO_NUMBERS = np.empty((0, 0), np.float32), np.empty(0, np.float32)
NO_STARTS, NO_SIGNS = np.empty(0, np.int64), np.empty((0, 0), np.uint64)
NO_POOL = NO_STARTS, np.empty(0, np.int32), NO_NUMBERS


class Term(NamedTuple):
    """dropout(values) @ weight or, without a weight, dropout(values)."""

    values: torch.Tensor | StoredRows
    weight: torch.Tensor | None
    dropout: Dropout = NO_DROPOUT


def affine(
    terms: Sequence[Term],
    bias: torch.Tensor,
    *,
    relu: bool = False,
    then: Dropout = NO_DROPOUT,
    pool: SparseMatrix | None = None,
) -> torch.Tensor:
    """pool @ then(relu(bias + Σ terms)). The bias may have a row for each row of the terms."""
    if terms and all(_suits_kernels(term, len(terms[0].values), bias, then) for term in terms):
        if pool and not relu and not then.rate and _can_average_first(terms, pool):
            return _mapped_means(terms[0], bias, pool)
        # Each thread adds to a result of its own, so a pool is fused only if it is much smaller.
        small = pool and len(terms) == 1 and 2 * thread_count() * len(pool) < pool.width
        pairs = (part for term in terms for part in term[:2])
        before = [term.dropout.plain for term in terms]
        total = _Affine.apply(before, relu, then.plain, pool if small else None, bias, *pairs)
        return total if pool is None or small else pool @ total
    total = bias
    for values, weight, dropout in terms:
        if isinstance(values, StoredRows):
            values = put(values.read(), bias.device).to(bias)
        values = dropout(values)
        total = total + values if weight is None else torch.addmm(total, values, weight)
    total = then(total.relu_() if relu else total)
    return total if pool is None else pool @ total


def product(
    values: torch.Tensor, weight: torch.Tensor, before: Dropout = NO_DROPOUT
) -> torch.Tensor:
    """before(values) @ weight, for two matrices or two stacks of them."""
    if (
        values.dim() == weight.dim() == 3
        and len(values) == len(weight)
        and worth_kernels(values.shape[1], weight)
    ):
        return torch.stack(list(map(product, values, weight)))
    if values.dim() == weight.dim() == 2 and worth_kernels(len(values), weight):
        return affine([Term(values, weight, before)], weight.new_zeros(weight.shape[1]))
    return before(values) @ weight


def worth_kernels(rows: int, like: torch.Tensor) -> bool:
    """For results of this many rows, with the device, type and last axis of `like`."""
    return rows >= FEWEST_ROWS and for_kernels(like) and not like.shape[-1] % PANEL


def _suits_kernels(term: Term, rows: int, bias: torch.Tensor, then: Dropout) -> bool:
    """Kernels check no bounds, so shapes that do not fit are left for torch to refuse."""
    values, weight, dropout = term
    if bias.dim() != 1 or not worth_kernels(rows, bias):
        return False
    depth = len(bias if weight is None else weight)
    return (
        values.shape == (rows, depth)
        and all(len(each.nodes) == rows for each in (dropout, then) if each.rate)
        and (
            weight is None or (weight.shape[1:] == bias.shape and weight.numel() <= LARGEST_WEIGHT)
        )
        and not (depth % PANEL and getattr(values, "requires_grad", False))
    )


def _can_average_first(terms: Sequence[Term], pool: SparseMatrix) -> bool:
    values, weight, dropout = terms[0]
    linear = len(terms) == 1 and weight is not None and not dropout.rate
    return linear and isinstance(values, StoredRows) and len(pool) < pool.width and pool.averages


def _mapped_means(term: Term, bias: torch.Tensor, pool: SparseMatrix) -> torch.Tensor:
    """A linear map commutes with means, which are far fewer than their rows."""
    assert isinstance(term.values, StoredRows)
    rows = replace(term.values, starts=term.values.starts.take(pool.columns))
    total = affine([Term(torch.from_numpy(rows.means(pool.offsets)), term.weight)], bias)
    return total * torch.from_numpy(np.diff(pool.offsets) > 0)[:, None]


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
        ctx: Any,
        before: list[Drop],
        relu: bool,
        then: Drop,
        pool: SparseMatrix | None,
        bias: torch.Tensor,
        *pairs: Any,
    ) -> torch.Tensor:
        rows, width, start = len(pairs[0]), len(bias), array_of(bias)
        signs = np.empty((rows, width // PANEL), np.uint64) if relu else NO_SIGNS
        ctx.rows, ctx.finish = rows, (signs, then, pool.by_column if pool else NO_POOL)
        ctx.terms = list(zip(map(_source, pairs[::2]), before, strict=True))
        ctx.save_for_backward(*pairs[1::2])
        out = bias.new_empty((0 if pool else rows, width))
        for term, weight in zip(ctx.terms, pairs[1::2], strict=True):
            finish = ctx.finish if term is ctx.terms[-1] else (NO_SIGNS, NO_DROPOUT.plain, NO_POOL)
            matrix = NOTHING if weight is None else array_of(weight)
            work = partial(kernels.forward, term[0], term[1], matrix, start, finish)
            if pool:
                part = partial(_pooled, work, (len(pool), width))
                return _total(in_parts(part, rows, ROWS_PER_THREAD))
            in_parts(partial(work, out.numpy()), rows, ROWS_PER_THREAD)
            start = NO_NUMBERS
        return out

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        flow, gradients = rows_of(gradient), []
        each = zip(ctx.terms, ctx.saved_tensors, ctx.needs_input_grad[5::2], strict=True)
        for term, weight, wanted in each:
            to_values = gradient.new_empty((ctx.rows * wanted, term[0][0].shape[1]))
            transposed = NOTHING if weight is None else array_of(weight.T)
            work = partial(
                kernels.backward, term[0], term[1], transposed, ctx.finish, flow, to_values.numpy()
            )
            totals = _total(in_parts(work, ctx.rows, ROWS_PER_THREAD))
            gradients += [to_values if wanted else None, None if weight is None else totals[:-1]]
        del ctx.terms  # as autograd frees what it saved
        return None, None, None, None, totals[-1], *gradients


def _pooled(work: Callable[..., None], shape: tuple[int, int], first: int, last: int) -> Floats:
    work(out := kernels.aligned_zeros(*shape), first, last)
    return out


def _total(parts: list[Floats]) -> torch.Tensor:
    return torch.from_numpy(reduce(operator.iadd, parts))
