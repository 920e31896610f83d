"""Finds the edges that would give a held-out edge away: its duplicates and reverses."""

from collections.abc import Iterator

import numpy as np

from distgraph.arrays import Array
from distgraph.schema.graph import Split
from distgraph.store.edges import Edges
from distgraph.store.scratch import Scratch


def pair_keys(src: Array, dst: Array, either_way: bool) -> Array:
    if either_way:
        src, dst = np.minimum(src, dst), np.maximum(src, dst)
    return src.astype(np.int64) << 32 | dst


def mark_echoes(edges: Edges, scratch: Scratch) -> tuple[int, int]:
    """Rewrite their split as ECHO. Returns the numbers of held-out edges and of echoes."""
    either_way = edges.relation.src == edges.relation.dst
    held = echoes = 0
    for keys in _held_out_keys(edges, either_way, scratch.window_bytes // 16):
        held += len(keys)
        for start, batch in edges.spool.batches("src", "dst", "split"):
            visible = np.flatnonzero(batch["split"] < Split.VALID)
            wanted = pair_keys(batch["src"][visible], batch["dst"][visible], either_way)
            order = np.argsort(wanted)  # searches in order stay in the cache
            wanted = wanted[order]
            found = visible[order[keys.take(np.searchsorted(keys, wanted), mode="clip") == wanted]]
            if len(found):
                batch["split"][found] = Split.ECHO
                edges.spool.overwrite("split", start, batch["split"])
                echoes += len(found)
    return held, echoes


def _held_out_keys(edges: Edges, either_way: bool, limit: int) -> Iterator[Array]:
    """Sorted, and about `limit` at a time."""
    parts, count = [], 0
    for _, batch in edges.held_out.batches("src", "dst", "exists") if edges.held_out else ():
        parts.append(pair_keys(batch["src"], batch["dst"], either_way)[batch["exists"]])
        count += len(parts[-1])
        if count > limit:
            yield np.sort(np.concatenate(parts))
            parts, count = [], 0
    if count:
        yield np.sort(np.concatenate(parts))
