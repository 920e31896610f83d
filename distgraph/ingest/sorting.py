"""Sorts a stream of ids and drops repeats, through files when they exceed the budget."""

import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.ingest.cells import is_text
from distgraph.store.buffers import text_bytes, to_arrow, to_numpy

_MOST_RANGES = 32
_SAMPLES = 64
_HASHED_BYTES = 40
"""What Arrow's hash table takes for each text id, beside its bytes."""


class Pile:
    """Arrays of ids on disk. If any is text, all are read as text."""

    def __init__(self, folder: Path, parts: Iterable[pa.Array] = ()) -> None:
        self.paths: list[Path] = []
        self.length = self.text_bytes = 0
        self.type = pa.int64()
        self._folder = folder
        for ids in parts:
            self.append(ids)

    def append(self, ids: pa.Array) -> None:
        if not len(ids):
            return
        if is_text(ids.type):
            self.type = ids.type
            self.text_bytes += len(text_bytes(ids)[1])
        self.length += len(ids)
        self.paths.append(self._folder / uuid.uuid4().hex)
        batch = pa.record_batch({"id": ids})
        with pa.OSFile(str(self.paths[-1]), "wb") as sink, pa.ipc.new_file(sink, batch.schema) as w:
            w.write_batch(batch)

    def __iter__(self) -> Iterator[pa.Array]:
        for path in self.paths:
            with pa.OSFile(str(path)) as source:
                ids = pa.ipc.open_file(source).get_batch(0)["id"]
            yield ids.cast(self.type)

    def drain(self) -> Iterator[pa.Array]:
        for ids, path in zip(self, self.paths, strict=True):
            path.unlink()
            yield ids


def sorted_ids(batches: Iterable[pa.Array], folder: Path, limit: int) -> Pile:
    """Ascending and distinct, in parts of about `limit` bytes at most."""
    return Pile(folder, _sorted_parts(batches, folder, limit))


def _sorted_parts(batches: Iterable[pa.Array], folder: Path, limit: int) -> Iterator[pa.Array]:
    chunks, samples = Pile(folder), []
    for ids in _distinct_chunks(batches, limit):
        chunks.append(ids)
        samples.append(ids.take(to_arrow(np.arange(0, len(ids), len(ids) // _SAMPLES + 1))))
        del ids
    if len(chunks.paths) <= 1:
        yield from map(_ascending, chunks.drain())
        return
    sample = _ascending(_distinct(samples))
    count = min(2 * len(chunks.paths), _MOST_RANGES, len(sample))
    splitters = [sample[len(sample) * number // count] for number in range(1, count)]
    for pile in _divide(chunks.drain(), splitters, folder):
        yield from _sorted_parts(pile.drain(), folder, limit)


def _divide(chunks: Iterable[pa.Array], splitters: list[pa.Scalar], folder: Path) -> list[Pile]:
    piles = [Pile(folder) for _ in range(len(splitters) + 1)]
    for ids in chunks:
        for pile, part in zip(piles, _ranges(ids, splitters), strict=True):
            pile.append(part)
    return piles


def _ranges(ids: pa.Array, splitters: list[pa.Scalar]) -> Iterator[pa.Array]:
    if not splitters:
        yield ids
        return
    middle = len(splitters) // 2
    below = pc.less(ids, splitters[middle])
    yield from _ranges(ids.filter(below), splitters[:middle])
    yield from _ranges(ids.filter(pc.invert(below)), splitters[middle + 1 :])


def _distinct_chunks(batches: Iterable[pa.Array], limit: int) -> Iterator[pa.Array]:
    """None has repeats within it. All but the last hold enough ids to be divided."""
    parts, held, enough = [], 0, min(limit, 1 << 26)
    for batch in batches:
        parts.append(batch)
        held += _cost(batch)
        if held > enough:
            parts = [_distinct(parts)]
            held = _cost(parts[0])
            enough = min(limit, max(enough, 3 * held))
            if held > limit // 2 and len(parts[0]) >= _SAMPLES:
                held = 0
                yield parts.pop()
    yield _distinct(parts)


def _cost(ids: pa.Array) -> int:
    return ids.nbytes + len(ids) * _HASHED_BYTES * is_text(ids.type)


def _distinct(parts: list[pa.Array]) -> pa.Array:
    if any(is_text(part.type) for part in parts):
        return pc.unique(pa.chunked_array([part.cast(pa.large_string()) for part in parts]))
    ids = np.concatenate([np.empty(0, np.int64), *map(to_numpy, parts)])
    ids.sort()
    return to_arrow(np.append(ids[:1], ids[1:][ids[1:] != ids[:-1]]))


def _ascending(distinct: pa.Array) -> pa.Array:
    """Integers were sorted to find their repeats."""
    return distinct.take(pc.sort_indices(distinct)) if is_text(distinct.type) else distinct
