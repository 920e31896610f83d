"""A learnable vector for each node, kept in the workers' host memory with its Adam state."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from distgraph.arrays import Array, Floats, Nodes
from distgraph.jit import float_kernel, kernel, lean_kernel, prefetch_row
from distgraph.nn.adam import BETAS, EPSILON
from distgraph.nn.group import Group
from distgraph.nn.handover import array_of, put
from distgraph.nn.rows import Exchange, Matrix, owned_nodes
from distgraph.nn.sparse import SparseMatrix
from distgraph.nn.weighted_rows import Factors, WeightedRows, sum_row
from distgraph.sampling.keys import draw, uniform
from distgraph.sampling.stages import Learned
from distgraph.store.spill import large_zeros
from distgraph.threads import VECTORS_PER_THREAD, in_parts

ROWS_AHEAD = 8


class Pace(NamedTuple):
    step: int
    """Counted from 1."""
    rate: float
    decay: float


class Table:
    def __init__(self, node_type: str, count: int, read: Learned, key: int, group: Group) -> None:
        self.node_type, self.nodes = node_type, owned_nodes(count, group)
        self.weights = random_rows(self.nodes, read.width, read.spread, key)
        self.moments = large_zeros((len(self.nodes), 2 * read.width))
        """Adam's first moments, then its second."""

    def fetch(self, exchange: Exchange, device: torch.device) -> torch.Tensor:
        """Collective."""
        return put(exchange.fetch(self.weights), device)

    def update(self, exchange: Exchange, gradient: torch.Tensor, pace: Pace) -> None:
        """An Adam step on the rows that any worker fetched; others stay as they are. Collective.

        `gradient` is averaged over workers, as DDP does for dense weights.
        """
        self._learn(exchange, array_of(gradient.cpu()), pace)

    def update_pooled(
        self, exchange: Exchange, pool: SparseMatrix, gradient: torch.Tensor, pace: Pace
    ) -> None:
        """The same, from the gradient of `pool` times the rows. Theirs is never held whole."""
        self._learn(exchange, WeightedRows.of(*pool.by_column, array_of(gradient)), pace)

    def _learn(self, exchange: Exchange, gradient: Matrix, pace: Pace) -> None:
        self.apply(*exchange.send_back(gradient), 1 / exchange.group.size, pace)

    def flush(self) -> None:
        """Before `weights` and `moments` are read while training, in case a device is ahead."""

    def apply(self, rows: Nodes, sums: Matrix, share: float, pace: Pace) -> None:
        first, second = (1 - beta**pace.step for beta in BETAS)
        numbers = np.array([share, pace.decay, pace.rate / first, 1 / second], np.float32)
        given = self.weights, self.moments, rows, numbers
        if isinstance(sums, WeightedRows):
            work = partial(_adam_of_product, *given, sums.factors)
        else:
            work = partial(_adam, *given, sums)
        in_parts(work, len(rows), VECTORS_PER_THREAD)


def random_rows(nodes: Array, width: int, spread: float, key: int) -> Floats:
    """Uniform with standard deviation `spread`, and the same for a node on any worker."""
    rows = large_zeros((len(nodes), width))
    _initialise(rows, nodes, spread * math.sqrt(3), key)
    return rows


@kernel
def _initialise(weights: Floats, nodes: Nodes, bound: float, key: int) -> None:
    for row in range(len(nodes)):
        stream = draw(key, nodes[row])
        for column in range(weights.shape[1]):
            weights[row, column] = (2 * uniform(stream, column) - 1) * bound


@lean_kernel
def _adam(
    weights: Floats, moments: Floats, rows: Nodes, numbers: Floats, sums: Floats, a: int, b: int
) -> None:
    for i in range(a, b):
        _step_row(weights, moments, rows, i, numbers, sums, i)


@float_kernel
def _adam_of_product(
    weights: Floats, moments: Floats, rows: Nodes, numbers: Floats, sums: Factors, a: int, b: int
) -> None:
    """A row's gradient is added up while the next rows are on their way from memory."""
    gradient = np.empty((1, weights.shape[1]), np.float32)
    for i in range(a, b):
        sum_row(sums, i, gradient, 0)
        _step_row(weights, moments, rows, i, numbers, gradient, 0)


@lean_kernel
def _step_row(
    weights: Floats, moments: Floats, rows: Nodes, i: int, numbers: Floats, sums: Floats, at: int
) -> None:
    """Of rows[i], by sums[at]."""
    share, decay, rate, correction = numbers[0], numbers[1], numbers[2], numbers[3]
    fresh, fresh_square = np.float32(1 - BETAS[0]), np.float32(1 - BETAS[1])
    width, row = weights.shape[1], np.uint64(rows[i])
    ahead = rows[min(i + ROWS_AHEAD, len(rows) - 1)]
    prefetch_row(weights, ahead)
    prefetch_row(moments, ahead)
    for column in range(np.uint64(width)):
        square_column = column + np.uint64(width)
        gradient = sums[np.uint64(at), column] * share + decay * weights[row, column]
        mean = moments[row, column]
        square = moments[row, square_column]
        mean += fresh * (gradient - mean)
        square += fresh_square * (gradient * gradient - square)
        moments[row, column], moments[row, square_column] = mean, square
        weights[row, column] -= rate * mean / (np.sqrt(square * correction) + np.float32(EPSILON))
