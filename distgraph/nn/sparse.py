"""Products with a sparse matrix: means over neighbours, and linear maps of sparse features."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from distgraph.arrays import Floats, Nodes, Offsets
from distgraph.jit import float_kernel, kernel, prefetch_row
from distgraph.lanes import PANEL, add_panel, load_panel
from distgraph.nn.handover import for_kernels, put, rows_of
from distgraph.nn.weighted_rows import WeightedRows
from distgraph.sampling.ragged import Ragged, concatenate, spread
from distgraph.threads import in_parts

ENTRIES_AHEAD = 12
FEWEST_ENTRIES = 4096
"""Below this torch is as fast, and small graphs need not wait for a kernel to compile."""
ENTRIES_PER_THREAD = 50_000


class SparseMatrix:
    """A constant CSR matrix. Without `weights`, each row averages its columns."""

    def __init__(
        self, offsets: Offsets, columns: Nodes, width: int, weights: Floats | None = None
    ) -> None:
        self.offsets, self.columns, self.width = offsets, columns, width
        self.has_blocks = False
        self._sent: dict[torch.device, list[torch.Tensor]] = {}
        if weights is not None:
            self.weights = weights

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def weights(self) -> Floats:
        counts = np.diff(self.offsets)
        return np.repeat(1 / counts.clip(min=1).astype(np.float32), counts)

    @cached_property
    def averages(self) -> bool:
        """Whether every row is a plain mean."""
        plain = SparseMatrix(self.offsets, self.columns, self.width)
        return np.array_equal(self.weights, plain.weights)

    @cached_property
    def owners(self) -> Nodes:
        """The row of each entry."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.offsets))

    @cached_property
    def by_column(self) -> tuple[Offsets, Nodes, Floats]:
        """The transpose's offsets, columns and weights."""
        return _transpose(self.offsets, self.columns, self.weights, self.width)

    @classmethod
    def picking(cls, slots: Nodes, width: int) -> "SparseMatrix":
        """Row i is row `slots[i]` of what it multiplies."""
        return cls(np.arange(len(slots) + 1), slots, width, np.ones(len(slots), np.float32))

    def of_block(self, block: int, blocks: int) -> "SparseMatrix":
        """Multiplies `dense[:, block]`, given all of `dense`. A slice would cost a gradient of the
        whole one's size for each block."""
        columns = self.columns * np.int32(blocks) + np.int32(block)
        matrix = SparseMatrix(self.offsets, columns, self.width * blocks, self.weights)
        matrix.has_blocks = True
        return matrix

    def __matmul__(self, dense: torch.Tensor) -> torch.Tensor:
        if dense.requires_grad and for_kernels(dense):
            return _Product.apply(dense, self, getattr(dense.grad_fn, "sparse_sums", None))
        return self._multiply(dense)

    def on(self, device: torch.device) -> list[torch.Tensor]:
        """The columns, offsets and weights. They are sent once."""
        if device not in self._sent:
            # embedding_bag would widen every column to the type of the offsets.
            offsets = self.offsets.astype(np.int32) if len(self.columns) < 2**31 else self.offsets
            self._sent[device] = [put(a, device) for a in (self.columns, offsets, self.weights)]
        return self._sent[device]

    def _multiply(self, dense: torch.Tensor) -> torch.Tensor:
        dense = self._rows(dense)
        fits = len(dense) == self.width and not dense.shape[1:].numel() % PANEL
        if fits and for_kernels(dense) and len(self.columns) >= FEWEST_ENTRIES:
            sums = WeightedRows.of(self.offsets, self.columns, self.weights, rows_of(dense))
            return torch.from_numpy(sums.read()).view(len(self), *dense.shape[1:])
        columns, bounds, weights = self.on(dense.device)
        product = embedding_bag(
            columns,
            dense.reshape(len(dense), dense.shape[1:].numel()).contiguous(),
            bounds,
            mode="sum",
            per_sample_weights=weights.to(dense.dtype),
            include_last_offset=True,
        )
        return product.view(len(self), *dense.shape[1:])

    def _rows(self, dense: torch.Tensor) -> torch.Tensor:
        return dense.flatten(0, 1) if self.has_blocks else dense


def shared(dense: torch.Tensor) -> torch.Tensor:
    """The same values. Their products with sparse matrices then add up their gradients in one
    array, where autograd would make one as large as `dense` for each."""
    return _Shared.apply(dense) if dense.requires_grad and for_kernels(dense) else dense


def stacked(parts: Sequence[SparseMatrix]) -> SparseMatrix:
    """The rows of each part in turn."""
    offsets, (columns, weights) = concatenate(
        [Ragged(m.offsets, (m.columns, m.weights)) for m in parts]
    )
    return SparseMatrix(offsets, columns, parts[0].width, weights)


def side_by_side(parts: Sequence[tuple[SparseMatrix, int]], width: int) -> SparseMatrix:
    """Each row lists that row of every part, whose columns are moved right by its number."""
    offsets = np.sum([part.offsets for part, _ in parts], axis=0)
    columns, free = np.empty(offsets[-1], np.int32), offsets[:-1].copy()
    for part, shift in parts:
        columns[spread(free, part.offsets)] = part.columns + shift
        free += np.diff(part.offsets)
    return SparseMatrix(offsets, columns, width)


class _Shared(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: torch.Tensor) -> torch.Tensor:
        ctx.sparse_sums = []  # the products put the sum here, and give autograd nothing
        ctx.set_materialize_grads(False)
        return dense.detach()

    @staticmethod
    def backward(ctx: Any, other: torch.Tensor | None) -> torch.Tensor | None:
        if not ctx.sparse_sums:
            return other
        return ctx.sparse_sums.pop() if other is None else ctx.sparse_sums.pop().add_(other)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, dense: torch.Tensor, matrix: SparseMatrix, total: list[torch.Tensor] | None
    ) -> torch.Tensor:
        ctx.matrix, ctx.shape, ctx.sums = matrix, dense.shape, total
        return matrix._multiply(dense.detach()).detach()  # not a view, so it may be changed

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, None, None]:
        sums, matrix = [] if ctx.sums is None else ctx.sums, ctx.matrix
        if not sums:
            sums.append(gradient.new_zeros(ctx.shape))
        entries = matrix.offsets, matrix.columns, matrix.weights
        rows = rows_of(matrix._rows(sums[0]))
        work = partial(_spread, *entries, rows_of(gradient), rows)
        parts = max(1, len(matrix.columns) // ENTRIES_PER_THREAD)
        in_parts(work, len(rows), max(1, len(rows) // parts))
        return sums[0] if ctx.sums is None else None, None, None


@float_kernel
def _spread(
    offsets: Offsets,
    columns: Nodes,
    weights: Floats,
    flow: Floats,
    sums: Floats,
    low: int,
    high: int,
) -> None:
    """Add the transposed product to rows low..high. Each row's order is the same on any threads."""
    width, last = flow.shape[1], len(columns) - 1
    whole = width - width % PANEL
    for row in range(len(flow)):
        for entry in range(offsets[row], offsets[row + 1]):
            ahead = columns[np.uint64(min(entry + ENTRIES_AHEAD, last))]
            if low <= ahead < high:
                prefetch_row(sums, ahead)
            column, weight = np.int64(columns[np.uint64(entry)]), weights[np.uint64(entry)]
            if low <= column < high:
                for place in range(0, whole, PANEL):
                    part = load_panel(flow, row * width + place)
                    add_panel(sums, column * width + place, part * weight)
                for place in range(np.uint64(whole), np.uint64(width)):
                    sums[np.uint64(column), place] += weight * flow[row, place]


@kernel
def _transpose(
    offsets: Offsets, columns: Nodes, weights: Floats, width: int
) -> tuple[Offsets, Nodes, Floats]:
    bounds = np.zeros(width + 2, np.int64)
    for entry in range(len(columns)):
        bounds[np.uint64(columns[entry] + 2)] += 1
    for column in range(width):
        bounds[column + 2] += bounds[column + 1]
    rows, moved = np.empty(len(columns), np.int32), np.empty(len(columns), np.float32)
    for row in range(len(offsets) - 1):
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            cursor = np.uint64(columns[entry] + 1)
            out = np.uint64(bounds[cursor])
            bounds[cursor] += 1
            rows[out], moved[out] = row, weights[entry]
    return bounds[:-1], rows, moved
