"""A FAISS index that proposes partners, which the trained scorer then ranks.

Near pairs and the most popular items are always scored too, since the pair features favour them.
"""

import math

import numpy as np

from distgraph.arrays import Array, Floats, chunks, offsets_from, pair_keys
from distgraph.errors import InputError
from distgraph.sampling.keys import derive_key, shuffled
from distgraph.sampling.ragged import Ragged, interleave
from distgraph.serving.ranking.block import Block, stacked
from distgraph.serving.ranking.ranker import Ranker
from distgraph.serving.ranking.records import CONTACTS, Best, Lists, Queries
from distgraph.threads import thread_count

FEWEST_ITEMS = 4096
"""A smaller catalogue is ranked exactly."""
POPULAR_SHARE = 1 / 128
PILOTS, WANTED_RECALL = 256, 0.975
POINTS_PER_LIST = 40


class Index:
    """It searches as many lists as a sample of nodes needs for WANTED_RECALL against exact."""

    def __init__(self, ranker: Ranker, k: int) -> None:
        self._ranker, self._k, count = ranker, k, len(ranker.items.nodes)
        self.recall: float | None = None
        """On the sample. None where the index would not help, and ranking is exact."""
        if count < FEWEST_ITEMS:
            return
        self._popular = math.ceil(count * POPULAR_SHARE)
        sources = ranker.links.client.count(ranker.step.start)
        pilots = shuffled(derive_key("pilots"), 0, min(PILOTS, sources), sources)
        block = Block(ranker.links, np.sort(pilots).astype(np.int32))
        queries = ranker.queries(block.nodes)
        truth = ranker.exact(block, queries, k)
        self._build(queries, truth)
        self.probes = 4
        while self.probes <= self._index.nlist // 2:
            recall = np.isin(_keys(truth), _keys(self._search(block, queries, -np.inf))).mean()
            if recall >= WANTED_RECALL:
                self.recall = float(recall)
                break
            self.probes += self.probes // 2

    @property
    def leading(self) -> int:
        """The items that every query is compared with."""
        return len(self._ranker.items.nodes) if self.recall is None else self._popular

    def best(self, block: Block, queries: Queries, floor: float) -> Best:
        ranker = self._ranker
        if self.recall is None:
            return ranker.exact(block, queries, self._k, floor)
        best = self._search(block, queries, floor)
        short = np.flatnonzero((best.scores == -np.inf).any(axis=1))
        for rows in chunks(short, PILOTS) if len(short) else ():
            few = Block(ranker.links, block.nodes[rows])
            own = ranker.queries(few.nodes)._replace(after=queries.after[rows])
            best.scores[rows], best.nodes[rows] = ranker.exact(few, own, self._k, floor)
        return best

    def _search(self, block: Block, queries: Queries, floor: float) -> Best:
        proposed = self._propose(block, queries)
        return self._ranker.among(block, queries, self._k, floor, self._popular, proposed)

    def _propose(self, block: Block, queries: Queries) -> Lists:
        """A node's known partners are its most similar too, so it asks for that many more."""
        rows, self._index.nprobe = len(block.nodes), self.probes
        known = np.diff(block.known(self._ranker.known_steps).offsets).reshape(-1, rows).sum(0)
        extra = 2 ** np.ceil(np.log2(known.clip(min=8))).astype(np.int64)
        vectors = self._padded(queries.vectors / self._length, np.ones(rows, np.float32))
        places, parts = [np.flatnonzero(extra == size) for size in np.unique(extra)], []
        for own in places:
            wanted = min(2 * self._k + self.probes + int(extra[own[0]]), self._index.ntotal)
            found = self._index.search(vectors[own], wanted)[1]
            nodes = self._ranker.items.nodes[found[found >= 0] + self._popular]
            parts.append(Ragged(offsets_from((found >= 0).sum(1)), (nodes,)))
        return stacked([interleave(parts, places, rows)])

    def _build(self, queries: Queries, truth: Best) -> None:
        try:
            import faiss
        except ImportError:
            raise InputError(
                "An approximate ranking needs FAISS: pip install 'distgraph[index]'."
            ) from None
        faiss.omp_set_num_threads(thread_count())
        vectors, bonus = self._ranker.items.vectors[self._popular :], self._bonus(queries, truth)
        self._length = np.linalg.norm(queries.vectors, axis=1).mean() + np.float32(1e-20)
        lists = min(2 * math.isqrt(len(vectors)), len(vectors) // POINTS_PER_LIST)
        chosen = shuffled(derive_key("centres"), 0, lists * POINTS_PER_LIST, len(vectors))
        sample = self._padded(vectors[chosen] * self._length, bonus[chosen])
        means = faiss.Kmeans(sample.shape[1], lists, niter=6, seed=0)
        means.train(sample)
        self._centres = faiss.IndexFlatL2(sample.shape[1])
        self._centres.add(np.asarray(means.centroids))
        kind = faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT
        self._index = faiss.IndexIVFScalarQuantizer(
            self._centres, sample.shape[1], lists, *kind, False
        )
        self._index.train(sample)
        for part, own in zip(chunks(vectors, 1 << 16), chunks(bonus, 1 << 16), strict=True):
            self._index.add(self._padded(part * self._length, own))
        # Items join the nearest centre, but a query wants the centres with the largest product.
        self._centres.metric_type = faiss.METRIC_INNER_PRODUCT

    def _bonus(self, queries: Queries, truth: Best) -> Floats:
        """What an item's degrees are worth in similarity, at a usual query's last place."""
        ranker, facts = self._ranker, self._ranker.items.facts[self._popular :]
        changes = np.append(True, (facts[1:] != facts[:-1]).any(axis=1))
        kinds, usual = facts[changes], np.argsort(queries.facts[:, CONTACTS])[len(truth.nodes) // 2]
        floors = np.full(len(kinds), np.median(truth.scores[:, 0]), np.float32)
        grid = np.linspace(-2, 2, 1025) * ranker.reach(queries)
        least = ranker.least_dots(queries.facts[usual], kinds, kinds, floors, grid)
        return -least.clip(grid[0], grid[-1]).astype(np.float32)[np.cumsum(changes) - 1]

    @staticmethod
    def _padded(vectors: Floats, last: Floats) -> Floats:
        """FAISS is quick on multiples of 16 columns."""
        padded = np.zeros((len(vectors), vectors.shape[1] // 16 * 16 + 16), np.float32)
        padded[:, : vectors.shape[1]], padded[:, -1] = vectors, last
        return padded


def _keys(best: Best) -> Array:
    return pair_keys(np.arange(len(best.nodes))[:, None], best.nodes)
