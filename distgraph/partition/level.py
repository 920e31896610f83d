"""An undirected graph to partition: the whole graph, or clusters of a finer level."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from distgraph.arrays import Array, Floats, Offsets

UNIT_STRENGTHS = np.empty(0, np.float32)
"""Stands for a strength of 1 on every entry."""


class Span(NamedTuple):
    """The neighbour lists of consecutive nodes."""

    first: int
    offsets: Offsets
    """Positions in the whole level, one more than the span has nodes."""
    neighbours: Array
    strengths: Floats
    """How many edges each entry stands for."""


@dataclass(frozen=True)
class Level:
    loads: Floats
    """[nodes, measures]: each node's share of everything that is balanced. A column sums to 1."""
    entries: int
    spans: Callable[[], Iterable[Span]]
    """All nodes in order. Where the spans are cut never changes a result."""
    strength: float | None = None
    """Of all entries together, unless each has 1."""

    @classmethod
    def in_memory(cls, loads: Floats, whole: Span) -> Self:
        return cls(
            loads, len(whole.neighbours), lambda: [whole], whole.strengths.sum(dtype=np.float64)
        )

    @property
    def mean_strength(self) -> float:
        """Of a node's entries together."""
        return (self.strength or self.entries) / len(self)

    def shard_loads(self, owner: Array, shards: int) -> Array:
        """[shards, measures], where 1 is the mean."""
        totals = [np.bincount(owner, column, shards) for column in self.loads.T]
        return np.stack(totals, axis=1) * shards

    def held(self) -> Self:
        """The same level, read once and kept in memory."""
        spans = list(self.spans())
        return replace(self, spans=lambda: spans)

    def __len__(self) -> int:
        return len(self.loads)
