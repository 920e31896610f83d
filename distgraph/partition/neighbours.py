"""All relations as one undirected graph, over nodes numbered type after type."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from distgraph.arrays import Array, offsets_from
from distgraph.store.edges import Edges
from distgraph.store.grouping import Placed, claim_positions, windows
from distgraph.store.scratch import Scratch


class Neighbours:
    """A CSR that stays in memory if it fits the budget, and is read from disk if not."""

    def __init__(
        self, counts: Mapping[str, int], relations: Sequence[Edges], scratch: Scratch
    ) -> None:
        bounds = offsets_from(np.array(list(counts.values()))).tolist()
        self.span = {name: slice(bounds[i], bounds[i + 1]) for i, name in enumerate(counts)}
        degrees = np.zeros(bounds[-1], np.int64)
        for edges in relations:
            degrees[self.span[edges.relation.src]] += edges.degrees[0]
            degrees[self.span[edges.relation.dst]] += edges.degrees[1]
        self.offsets = offsets_from(degrees)
        self._type = np.uint32 if len(degrees) < 2**32 else np.int64
        self._spool = scratch.spool({"neighbour": self._type})
        self._ranges: list[tuple[int, int]] = []
        self._whole: Array | None = None
        for window in windows(self._placed(relations), self.offsets, self._spool.types, scratch):
            self._ranges.append((window.first, window.last))
            if window.last - window.first == len(degrees):
                self._whole = window.columns["neighbour"]
            else:
                self._spool.append(window.columns)

    def windows(self) -> Iterator[tuple[int, int, Array]]:
        """Nodes [first, last) and their neighbours."""
        for first, last in self._ranges:
            start, stop = self.offsets[first], self.offsets[last]
            whole = self._whole
            yield (
                first,
                last,
                self._spool.read("neighbour", start, stop) if whole is None else whole,
            )

    def discard(self) -> None:
        self._spool.discard()

    def _placed(self, relations: Sequence[Edges]) -> Placed:
        cursor = self.offsets[:-1].copy()
        for edges in relations:
            span = {"src": self.span[edges.relation.src], "dst": self.span[edges.relation.dst]}
            for _, batch in edges.spool.batches("src", "dst"):
                for own, other in (("src", "dst"), ("dst", "src")):
                    neighbours = batch[other].astype(self._type) + span[other].start
                    yield claim_positions(batch[own], cursor[span[own]]), {"neighbour": neighbours}
