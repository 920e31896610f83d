"""Finds the edges that would give a held-out edge away: its duplicates and reverses."""

from collections.abc import Iterable, Iterator

import numpy as np

from distgraph.arrays import Nodes, Offsets, pair_keys
from distgraph.schema.graph import Split
from distgraph.store.edges import EdgePiece, other_end
from distgraph.store.scratch import Columns


def held_out_pairs(piece: EdgePiece, end: str, either_way: bool) -> Iterator[tuple[Nodes, Nodes]]:
    """The nodes at `end` of the held-out edges, and their neighbours."""
    for block in piece.held_out:
        rows = block.read("src", "dst", "exists")
        own, other = rows[end][rows["exists"]], rows[other_end(end)][rows["exists"]]
        yield own, other
        if either_way:
            yield other, own


def mark_echoes(offsets: Offsets, entries: Columns, held_out: Iterable[Columns]) -> None:
    """In rows that are ordered by neighbour, rewrite the split of echoes as ECHO.

    `held_out` has batches of pairs, as `row` and `neighbour`.
    """
    rows = np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))
    keys = pair_keys(rows, entries["neighbour"], False)
    is_held = np.zeros(len(keys), np.bool_)
    for pairs in held_out if len(keys) else ():
        wanted = np.sort(pair_keys(pairs["row"], pairs["neighbour"], False))
        firsts = np.searchsorted(keys, wanted)
        is_held[firsts[keys.take(firsts, mode="clip") == wanted]] = True
    repeats = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    is_held[repeats] = is_held[np.searchsorted(keys, keys[repeats])]
    entries["split"][is_held & (entries["split"] < Split.VALID)] = Split.ECHO
