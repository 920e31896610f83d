"""A learnable vector for each node, kept in the workers' host memory with its Adam state."""

import math
from typing import NamedTuple

import numpy as np
import torch

from distgraph.arrays import Array, Floats, Nodes
from distgraph.jit import float_kernel, kernel, prefetch_row
from distgraph.nn.adam import BETAS, EPSILON
from distgraph.nn.group import Group
from distgraph.nn.handover import array_of, put
from distgraph.nn.rows import Exchange, owned_nodes
from distgraph.sampling.keys import draw, uniform
from distgraph.sampling.stages import Learned
from distgraph.store.spill import large_zeros
from distgraph.threads import VECTORS_PER_THREAD, in_parts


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
        for rows, sums in exchange.send_back(array_of(gradient.cpu())):
            self.apply(rows, sums, 1 / exchange.group.size, pace)

    def flush(self) -> None:
        """Before `weights` and `moments` are read while training, in case a device is ahead."""

    def apply(self, rows: Nodes, sums: Floats, share: float, pace: Pace) -> None:
        first, second = (1 - beta**pace.step for beta in BETAS)
        numbers = np.array([share, pace.decay, pace.rate / first, 1 / second], np.float32)
        in_parts(
            lambda a, b: _adam(self.weights, self.moments, rows[a:b], sums[a:b], numbers),
            len(rows),
            VECTORS_PER_THREAD,
        )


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


@float_kernel
def _adam(weights: Floats, moments: Floats, rows: Nodes, sums: Floats, numbers: Floats) -> None:
    share, decay, rate, correction = numbers[0], numbers[1], numbers[2], numbers[3]
    fresh, fresh_square = np.float32(1 - BETAS[0]), np.float32(1 - BETAS[1])
    width = weights.shape[1]
    for i in range(len(rows)):
        ahead = rows[min(i + 4, len(rows) - 1)]
        prefetch_row(weights, ahead)
        prefetch_row(moments, ahead)
        row = np.uint64(rows[i])
        for column in range(np.uint64(width)):
            square_column = column + np.uint64(width)
            gradient = sums[i, column] * share + decay * weights[row, column]
            mean = moments[row, column]
            square = moments[row, square_column]
            mean += fresh * (gradient - mean)
            square += fresh_square * (gradient * gradient - square)
            moments[row, column], moments[row, square_column] = mean, square
            weights[row, column] -= (
                rate * mean / (np.sqrt(square * correction) + np.float32(EPSILON))
            )
