"""Products with a sparse matrix: means over neighbours, and linear maps of sparse features."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from distgraph.arrays import Floats, Nodes, Offsets
from distgraph.jit import kernel
from distgraph.sampling.ragged import spread


class SparseMatrix:
    """A constant CSR matrix. Without `weights`, each row averages its columns."""

    def __init__(
        self, offsets: Offsets, columns: Nodes, width: int, weights: Floats | None = None
    ) -> None:
        self.offsets, self.columns, self.width = offsets, columns, width
        self.is_weighted = weights is not None
        if weights is not None:
            self.weights = weights

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def weights(self) -> Floats:
        counts = np.diff(self.offsets)
        return np.repeat(1 / counts.clip(min=1).astype(np.float32), counts)

    @cached_property
    def owners(self) -> Nodes:
        """The row of each entry."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.offsets))

    @cached_property
    def transposed(self) -> "SparseMatrix":
        # With the transpose at hand, the backward pass gathers too: parallel and deterministic.
        offsets, rows, weights = _transpose(self.offsets, self.columns, self.weights, self.width)
        return SparseMatrix(offsets, rows, len(self), weights)

    def __matmul__(self, dense: torch.Tensor) -> torch.Tensor:
        return _Product.apply(dense, self)

    def _multiply(self, dense: torch.Tensor) -> torch.Tensor:
        if not len(self.columns):
            return dense.new_zeros((len(self), *dense.shape[1:]))
        # embedding_bag would widen every column to the type of the offsets.
        offsets = self.offsets.astype(np.int32) if len(self.columns) < 2**31 else self.offsets
        columns, bounds, weights = (
            torch.from_numpy(array).to(dense.device)
            for array in (self.columns, offsets, self.weights)
        )
        product = embedding_bag(
            columns,
            dense.detach().reshape(len(dense), -1).contiguous(),
            bounds,
            mode="sum",
            per_sample_weights=weights.to(dense.dtype),
            include_last_offset=True,
        )
        return product.view(len(self), *dense.shape[1:])


def side_by_side(parts: Sequence[tuple[SparseMatrix, int]], width: int) -> SparseMatrix:
    """Each row lists that row of every part, whose columns are moved right by its number."""
    offsets = np.sum([part.offsets for part, _ in parts], axis=0)
    columns, free = np.empty(offsets[-1], np.int32), offsets[:-1].copy()
    for part, shift in parts:
        columns[spread(free, part.offsets)] = part.columns + shift
        free += np.diff(part.offsets)
    return SparseMatrix(offsets, columns, width)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: torch.Tensor, matrix: SparseMatrix) -> torch.Tensor:
        ctx.matrix = matrix
        return matrix._multiply(dense)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return ctx.matrix.transposed._multiply(gradient), None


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
