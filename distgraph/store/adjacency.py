"""Writes a relation's CSR in both directions, and its held-out rows."""

from pathlib import Path

import numpy as np

from distgraph.arrays import Offsets
from distgraph.store import layout
from distgraph.store.edges import Edges
from distgraph.store.grouping import claim_positions, row_ranges, windows
from distgraph.store.placement import Placement
from distgraph.store.scratch import Columns, Scratch, Spool, Types
from distgraph.store.writer import ShardedColumns

_POSITION_BITS = 16


def write_adjacency(
    folders: list[Path], edges: Edges, reverse: bool, placement: Placement, scratch: Scratch
) -> None:
    """`folders` has one folder a shard, and `placement` is that of the rows' node type."""
    own, other = ("dst", "src") if reverse else ("src", "dst")
    optional = {name: edges.spool.types[name] for name in edges.optional_columns}
    types: Types = {"neighbour": np.int32, "edge": np.int64, **optional}
    offsets = placement.write_offsets(folders, edges.degrees[reverse])
    cursor = offsets[placement.slot]
    placed = (
        (claim_positions(batch[own], cursor), {**batch, "neighbour": batch[other]})
        for batch in edges.batches()
    )
    paths = [folder / layout.ENTRIES for folder in folders]
    with ShardedColumns(paths, types, offsets[placement.bounds]) as files:
        for window in windows(placed, offsets, types, scratch):
            _sort_rows(offsets[window.first : window.last + 1], window.columns)
            files.write(int(offsets[window.first]), window.columns)


def _sort_rows(offsets: Offsets, columns: Columns) -> None:
    """Order each row by neighbour, in place. Parallel edges stay in table order."""
    offsets = offsets - offsets[0]
    for first, last in row_ranges(offsets, 1 << _POSITION_BITS):
        start, stop = offsets[first], offsets[last]
        # Row, neighbour and position share one key, as a plain sort is far faster than argsort.
        # A longer range is a single row, whose positions take over the row's bits.
        bits = max(_POSITION_BITS, int(stop - start).bit_length())
        lengths = np.diff(offsets[first : last + 1])
        keys = np.repeat((offsets[first:last] - start).astype(np.uint64) << 31, lengths)
        keys |= columns["neighbour"][start:stop].view(np.uint32)
        if (keys[1:] >= keys[:-1]).all():
            continue
        keys <<= bits
        keys |= np.arange(stop - start, dtype=np.uint64)
        keys.sort()
        order = (keys & np.uint64((1 << bits) - 1)).view(np.int64)
        for values in columns.values():
            values[start:stop] = values[start:stop][order]


def write_held_out(path: Path, rows: Spool) -> None:
    step = 1 << 18  # a multiple of 8, for the bits of `exists`
    with ShardedColumns([path], rows.types, np.array([0, rows.length])) as file:
        for start in range(0, rows.length, step):
            stop = min(start + step, rows.length)
            file.write(start, {name: rows.read(name, start, stop) for name in rows.types})
