"""The best new pairs: for each of some nodes, or overall."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array, Floats, Nodes, chunks
from distgraph.errors import InputError
from distgraph.schema.graph import Relation, Step
from distgraph.serving.links import Links
from distgraph.serving.nodes import Directory
from distgraph.serving.pairs import MixedPairs
from distgraph.serving.ranking.block import Block
from distgraph.serving.ranking.index import Index
from distgraph.serving.ranking.ranker import Ranker
from distgraph.serving.ranking.records import NOBODY, Best
from distgraph.store.buffers import to_arrow

MOST_NODES, FEWEST_NODES = 8192, 32
"""In a block. Between these, the two bounds below decide."""
MOST_RESULTS, MOST_PAIRS = 1 << 21, 1 << 29
MOST_LISTED = 1 << 22
LARGEST_K = 100_000


class Ranked:
    def __init__(self, pairs: MixedPairs, ranks: Array, scores: Floats) -> None:
        self.pairs, self.ranks, self.scores = pairs, ranks, scores

    def table(self, directory: Directory, links: Links) -> pa.Table:
        scores = {"rank": to_arrow(self.ranks.astype(np.int32)), "score": to_arrow(self.scores)}
        known_in = self.pairs.flags(links.client)["known_in"]
        return pa.table(self.pairs.columns(directory) | scores | {"known_in": known_in})


class Recommender:
    """It holds the catalogues and indexes, which further questions of the same kind reuse."""

    def __init__(
        self,
        links: Links,
        relations: Sequence[Relation],
        k: int,
        *,
        reverse: bool,
        novel: bool,
        approximate: bool,
    ) -> None:
        if not isinstance(k, int | np.integer) or not 1 <= k <= LARGEST_K:
            raise InputError(f"k is {k!r}. Ask for 1 to {LARGEST_K:,} partners.")
        self.links, self._relations, self._k, self._reverse = links, relations, int(k), reverse
        self._rankers = [Ranker(links, Step(r, reverse), novel=novel) for r in relations]
        self._indexes = [Index(ranker, self._k) for ranker in self._rankers if approximate]

    @property
    def recall(self) -> float | None:
        """The lowest that an index had on its sample. None if the ranking is exact."""
        return min((i.recall for i in self._indexes if i.recall is not None), default=None)

    def each(self, node_type: str, nodes: Nodes) -> Iterator[Ranked]:
        """By node, in the order given, and then by relation."""
        numbers = self._from(node_type)
        for part in chunks(nodes, self._block_size(numbers, len(numbers))):
            block = Block(self.links, part)
            found = [self._best(number, block, -np.inf, one_way=False) for number in numbers]
            scores, others = (np.stack(side, axis=1) for side in zip(*found, strict=True))
            order = np.lexsort((others, -scores))
            scores, others = (np.take_along_axis(a, order, axis=2) for a in (scores, others))
            found_at = np.nonzero(others != NOBODY)
            # A pair's row also lists the other relations that have it.
            size = max(1, MOST_LISTED // len(self.links.client.schema.relations))
            for at in zip(*(chunks(axis, size) for axis in found_at), strict=True):
                rows, which, ranks = at
                pairs = self._pairs(np.array(numbers)[which], part[rows], others[at])
                yield Ranked(pairs, ranks + 1, scores[at])

    def overall(self) -> Ranked:
        """An undirected pair is ranked once, with its lower id first, as it is tested."""
        undirected, floor = self.links.client.view.undirected, -np.inf
        kept: list[Array] = [np.empty(0, np.float32), *np.empty((3, 0), np.int32)]
        for node_type in self.node_types():
            numbers = self._from(node_type)
            everyone = np.arange(self.links.client.count(node_type), dtype=np.int32)
            for part in chunks(everyone, self._block_size(numbers, 1)):
                block = Block(self.links, part)
                for number in numbers:
                    one_way = self._relations[number] in undirected
                    scores, others = self._best(number, block, floor, one_way=one_way)
                    at = np.nonzero(others != NOBODY)
                    new = scores[at], np.full(len(at[0]), number), part[at[0]], others[at]
                    kept = list(map(np.concatenate, zip(kept, new, strict=True)))
                    order = np.lexsort((*kept[:0:-1], -kept[0]))[: self._k]
                    kept = [column[order] for column in kept]
                    floor = kept[0][-1] if len(order) == self._k else floor
        return Ranked(self._pairs(*kept[1:]), np.arange(len(kept[0])) + 1, kept[0])

    def node_types(self) -> list[str]:
        return list(dict.fromkeys(ranker.step.start for ranker in self._rankers))

    def _from(self, node_type: str) -> list[int]:
        return [n for n, ranker in enumerate(self._rankers) if ranker.step.start == node_type]

    def _block_size(self, numbers: Sequence[int], held: int) -> int:
        compared = (
            self._indexes[n].leading if self._indexes else len(self._rankers[n].items.nodes)
            for n in numbers
        )
        size = min(MOST_NODES, max(FEWEST_NODES, MOST_PAIRS // max(1, *compared)))
        return max(1, min(size, MOST_RESULTS // (self._k * held)))

    def _best(self, number: int, block: Block, floor: float, *, one_way: bool) -> Best:
        ranker = self._rankers[number]
        queries = ranker.queries(block.nodes, one_way=one_way)
        if self._indexes and len(block.nodes):
            return self._indexes[number].best(block, queries, floor)
        return ranker.exact(block, queries, self._k, floor)

    def _pairs(self, numbers: Array, nodes: Nodes, others: Nodes) -> MixedPairs:
        ends = (others, nodes) if self._reverse else (nodes, others)
        return MixedPairs(self._relations, numbers, *ends)


def rank(
    recommender: Recommender, directory: Directory, ids: Any, *, each: bool
) -> Iterator[Ranked]:
    kinds = recommender.node_types()
    if ids is None and not each:
        yield recommender.overall()
    elif ids is None:
        for kind in kinds:
            everyone = np.arange(directory.store.node_info(kind).count, dtype=np.int32)
            yield from recommender.each(kind, everyone)
    elif len(kinds) > 1:
        raise InputError(f"Say what the ids are of, with --relation or --type: {', '.join(kinds)}.")
    else:
        yield from recommender.each(kinds[0], directory.nodes(ids, kinds[0]))
