"""Dropout whose mask is a hash of the key, the node and the column, so it is never stored."""

from typing import Any, NamedTuple

import numpy as np
import torch
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from distgraph.arrays import Array, Floats, Nodes, Offsets
from distgraph.jit import Kernel, kernel, lean_kernel
from distgraph.lanes import PANEL, everywhere, load_panel, store_panel
from distgraph.nn.handover import for_kernels, put, rows_of, shifted, signed
from distgraph.sampling.keys import draw, draws
from distgraph.threads import VECTORS_PER_THREAD, in_parts

STRIDE, ROUNDS = 0x9E3779B9, ((16, 0x85EBCA6B), (13, 0xC2B2AE35))
"""The hash: the distance between columns, then shifts and factors."""
Drop = tuple[Nodes, int, float]


class Dropout(NamedTuple):
    nodes: Nodes
    key: int
    rate: float

    @property
    def plain(self) -> Drop:
        """For kernels."""
        return self.nodes, self.key, float(self.rate)

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        if not self.rate or not len(values):
            return values
        if len(values) != len(self.nodes):
            raise ValueError(
                f"Dropout takes a row for each of {len(self.nodes)} nodes, not {len(values)}."
            )
        if for_kernels(values):
            return _Dropped.apply(values, self)
        return values * self._kept(values).view_as(values) * (1 / (1 - self.rate))

    def _kept(self, values: torch.Tensor) -> torch.Tensor:
        """`keep`'s hash in torch's operators."""
        streams = put(draws(self.key, self.nodes).astype(np.int32), values.device)
        columns = torch.arange(values.shape[1:].numel(), dtype=torch.int32, device=values.device)
        bits = streams[:, None] + columns * signed(STRIDE, 32)
        for shift, factor in ROUNDS:
            bits = (bits ^ shifted(bits, shift)) * signed(factor, 32)
        return (bits ^ -(2**31)) >= int(self.rate * 2**32) - 2**31  # compared as unsigned


NO_DROPOUT = Dropout(np.empty(0, np.int32), 0, 0.0)


class _Dropped(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, dropout: Dropout) -> torch.Tensor:
        ctx.dropout = dropout
        return _dropped(values, dropout)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _dropped(gradient, ctx.dropout), None


def _dropped(values: torch.Tensor, dropout: Dropout) -> torch.Tensor:
    result = values.new_empty(values.shape)
    given, kept = rows_of(values), rows_of(result)
    in_parts(
        lambda a, b: _drop_rows(given[a:b], kept[a:b], a, dropout.plain),
        len(given),
        VECTORS_PER_THREAD,
    )
    return result


def _keep(_context: Any, values: Any, stream: Any, column: Any, rate: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        numbers, stream, column, rate = given
        count = getattr(numbers.type, "count", 0)

        def each(value: Any) -> Any:
            return everywhere(builder, value, count) if count else value

        word, single = ir.IntType(32), ir.FloatType()
        columns = each(context.cast(builder, column, signature.args[2], types.uint32))
        bits = builder.mul(columns, each(word(STRIDE)))
        bits = builder.add(bits, each(builder.trunc(stream, word)))
        if count:
            bits = builder.add(bits, bits.type([lane * STRIDE % 2**32 for lane in range(count)]))
        for shift, factor in ROUNDS:
            mixed = builder.xor(bits, builder.lshr(bits, each(word(shift))))
            bits = builder.mul(mixed, each(word(factor)))
        least = builder.fptoui(builder.fmul(rate, rate.type(2.0**32)), word)
        scale = builder.fptrunc(
            builder.fdiv(rate.type(1), builder.fsub(rate.type(1), rate)), single
        )
        kept = builder.icmp_unsigned(">=", bits, each(least))
        return builder.fmul(numbers, builder.select(kept, each(scale), each(single(0))))

    return values(values, types.uint64, column, types.float64), generate


keep: Kernel = intrinsic(_keep)
"""keep(values, stream, column, rate): a float32, or a panel that starts at the column, times 0 with
probability `rate` and else by 1 / (1 - rate). The hash has 32 bits, so that it vectorises."""


@lean_kernel
def stream_of(drop: Drop, row: int) -> np.uint64:
    return draw(drop[1], drop[0][row]) if drop[2] else np.uint64(0)


@kernel
def _drop_rows(given: Floats, kept: Floats, first: int, drop: Drop) -> None:
    """The rows are those of the nodes from `first` on."""
    rate, width = drop[2], given.shape[1]
    whole = width - width % PANEL
    for row in range(len(given)):
        stream = stream_of(drop, first + row)
        for column in range(0, whole, PANEL):
            at = row * width + column
            store_panel(kept, at, keep(load_panel(given, at), stream, column, rate))
        for column in range(np.uint64(whole), np.uint64(width)):
            kept[row, column] = keep(given[row, column], stream, column, rate)


@kernel
def ragged_mask(offsets: Offsets, nodes: Nodes, key: int, rate: float) -> Floats:
    mask = np.empty(offsets[-1], np.float32)
    for row in range(len(nodes)):
        stream, own = draw(key, nodes[row]), mask[offsets[row] : offsets[row + 1]]
        for position in range(len(own)):
            own[position] = keep(np.float32(1), stream, position, rate)
    return mask


@kernel
def sparse_mask(offsets: Offsets, columns: Array, nodes: Nodes, key: int, rate: float) -> Floats:
    mask = np.empty(len(columns), np.float32)
    for row in range(len(nodes)):
        stream = draw(key, nodes[row])
        for entry in range(offsets[row], offsets[row + 1]):
            mask[entry] = keep(np.float32(1), stream, columns[entry], rate)
    return mask
