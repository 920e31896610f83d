"""What a worker puts in front of a shard on another machine: a meter, and a cache of hot rows."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from distgraph.arrays import Floats, Nodes, chunks
from distgraph.sampling.features import (
    FeatureMeans,
    FeatureQuery,
    Features,
    HottestRows,
    Means,
    means_of,
)
from distgraph.sampling.hiding import Hidden
from distgraph.sampling.shard import Part, Reply, Shard
from distgraph.store.reader import Store
from distgraph.traffic import Traffic, array_bytes

FILL_NUMBERS = 1 << 20


def front_remote_shards(
    store: Store,
    shards: Sequence[Shard],
    remote: Sequence[bool],
    cache_bytes: int,
    traffic: Traffic,
) -> list[Shard]:
    """The cache is divided so that each type with dense features has the same share cached."""
    dense = {
        info.name: (info.count, info.features.width)
        for info in store.manifest.nodes
        if info.features and not info.features.sparse
    }
    total = sum(4 * count * width for count, width in dense.values())
    share = cache_bytes / max(1, total * sum(remote))
    sizes = {name: (int(n * share), width) for name, (n, width) in dense.items() if n * share >= 1}
    return [
        CachedShard(MeteredShard(shard, traffic), sizes, traffic) if far else shard
        for shard, far in zip(shards, remote, strict=True)
    ]


class MeteredShard:
    """Counts requests, and the bytes of their arrays in both directions."""

    def __init__(self, shard: Shard, traffic: Traffic) -> None:
        self._shard, self._traffic = shard, traffic

    def submit(self, parts: Sequence[Part], kind: str = "") -> Callable[[], list[Reply]]:
        self._traffic.add("requests", 1)
        hidden = {id(keys): keys for part in parts for keys in part.hidden.pairs.values()}
        self._traffic.add("structure_bytes", array_bytes(list(hidden.values())))
        wait = self._shard.submit(parts)

        def count() -> list[Reply]:
            replies = wait()
            for part, reply in zip(parts, replies, strict=True):
                usual = "feature" if isinstance(part.query, FeatureQuery) else "structure"
                carried = [part.rows, part.nodes, part.extra, *vars(part.query).values(), reply]
                self._traffic.add(f"{kind or usual}_bytes", array_bytes(carried))
            return replies

        return count


class CachedShard:
    """Keeps the features of the shard's nodes with most edges. Replies are the same to the bit."""

    def __init__(
        self, shard: MeteredShard, sizes: dict[str, tuple[int, int]], traffic: Traffic
    ) -> None:
        """`sizes` has the rows to cache and their width, by node type."""
        self._shard, self._sizes, self._traffic = shard, sizes, traffic
        self._cached: dict[str, tuple[Nodes, Floats]] = {}
        self._filling = threading.Lock()

    def submit(self, parts: Sequence[Part]) -> Callable[[], list[Reply]]:
        missing, completions = zip(*map(self._divide, parts), strict=True)
        wait = self._shard.submit(missing)
        return lambda: [
            complete(reply) for complete, reply in zip(completions, wait(), strict=True)
        ]

    def _divide(self, part: Part) -> tuple[Part, Callable[[Any], Reply]]:
        """What the shard must still be asked, and how its reply becomes the whole one."""
        query = part.query
        if not isinstance(query, Features | FeatureMeans) or query.node_type not in self._sizes:
            return part, lambda reply: reply
        slot_of_row, matrix = self._rows_of(part)
        slots = slot_of_row.take(part.rows, mode="clip")
        hit = slots >= 0
        if part.extra is not None:
            # A mean with one row missing costs a row anyway, so the shard computes all of it.
            hit = ~np.isin(part.extra, part.extra[~hit], kind="table")
        self._traffic.add("cache_hits", int(hit.sum()))
        self._traffic.add("cache_misses", int((~hit).sum()))

        def select(mask: Any, rows: Nodes) -> Part:
            extra = None if part.extra is None else part.extra[mask]
            return part._replace(rows=rows[mask], nodes=part.nodes[:0], extra=extra)

        if isinstance(query, FeatureMeans):
            return select(~hit, part.rows), partial(_with_means, matrix, select(hit, slots))
        return select(~hit, part.rows), partial(_with_rows, matrix, slots)

    def _rows_of(self, part: Part) -> tuple[Nodes, Floats]:
        """Each row's place in the cache or -1, with one more -1 for all later rows; the cache."""
        kind = part.query.node_type
        with self._filling:
            if kind not in self._cached:
                none = part._replace(
                    rows=part.rows[:0], nodes=part.nodes[:0], extra=None, hidden=Hidden()
                )
                rows = self._fill(none._replace(query=HottestRows(kind, self._sizes[kind][0])))
                matrix = np.empty((len(rows), self._sizes[kind][1]), np.float32)
                # In pieces, because Ray's shared memory stays resident in both processes.
                size = max(1, FILL_NUMBERS // matrix.shape[1])
                for piece, out in zip(chunks(rows, size), chunks(matrix, size), strict=True):
                    out[:] = self._fill(none._replace(query=Features(kind), rows=piece))
                slots = np.full(rows.max(initial=0) + 2, -1, np.int32)
                slots[rows] = np.arange(len(rows))
                self._cached[kind] = slots, matrix
        return self._cached[kind]

    def _fill(self, part: Part) -> Any:
        return self._shard.submit([part], "cache_fill")()[0]


def _with_rows(matrix: Floats, slots: Nodes, fetched: Floats) -> Floats:
    rows = np.empty((len(slots), fetched.shape[1]), fetched.dtype)
    rows[slots >= 0], rows[slots < 0] = matrix[slots[slots >= 0]], fetched
    return rows


def _with_means(matrix: Floats, cached: Part, fetched: Means) -> Means:
    return Means(*map(np.concatenate, zip(means_of(matrix, cached), fetched, strict=True)))
