"""Reads a table once, and sets its rows aside by relation, or only those of sampled nodes."""

import contextlib
import tempfile
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array
from distgraph.errors import InputError, suggestion
from distgraph.ingest.cells import is_number, is_text, is_true, without_nan
from distgraph.ingest.discovery import EACH
from distgraph.ingest.edges import edge_columns
from distgraph.ingest.ids import read_ids
from distgraph.ingest.limits import MAX_NAME_LETTERS, check_relation_count
from distgraph.ingest.part import Part, Stretch, numbered_batch
from distgraph.ingest.rows import Rows
from distgraph.ingest.table import Table
from distgraph.sampling.keys import derive_key, hash_ids, uniforms
from distgraph.store.buffers import to_arrow, to_numpy
from distgraph.store.crew import Desk
from distgraph.store.scratch import Scratch
from distgraph.store.transfer import local_place

Share = Callable[[Callable[[Desk, Table], Any], Iterable[Table]], list[Any]]
"""Runs a task for each piece, as `Crew.map` does."""
_SAMPLE_KEY = derive_key("graph.sample")
_HELD_BYTES = 1 << 26


@dataclass(frozen=True)
class Sieve:
    name: str
    """Of the table that is wanted. For relations, `EACH` means all."""
    by_relation: bool
    shares: dict[str, float]
    """For each column of ids that is sampled, the share of nodes to keep."""

    @property
    def passes_all(self) -> bool:
        return not self.by_relation and not self.shares


@dataclass(frozen=True)
class Sifted:
    tables: dict[str, Table]
    kept: Counter[str]
    rows_read: int


def sift(share: Share, notes: list[str], table: Table, sieve: Sieve) -> Sifted:
    shown = table.noting(notes).without("relation") if sieve.by_relation else table.noting(notes)
    names = edge_columns(shown) if table.is_of_edges else shown.columns
    parts: dict[str, list[Part]] = defaultdict(list)
    kept, rows_read = Counter[str](), 0
    pieces = table.pieces()
    results = share(partial(_sift_piece, sieve, names), pieces)
    for piece, (stretches, counts, rows) in zip(pieces, results, strict=True):
        for name, own in stretches.items():
            parts[name].append(piece.parts[0].set_aside(own, names))
        kept.update(counts)
        rows_read += rows
    check_relation_count(len(kept), f"{table.place}, column relation,")
    _check_spelling(table, sorted(kept))
    if sieve.name != EACH and kept and sieve.name not in kept:
        hint = suggestion(sieve.name, kept)
        raise InputError(f"No row of {table.place} has the relation {sieve.name!r}. {hint}")
    wanted = sorted(parts) if sieve.name == EACH else [sieve.name]
    tables = {name: table.divided(name, parts[name], names) for name in wanted}
    return Sifted(tables, kept, rows_read)


@contextlib.contextmanager
def in_this_process(notes: list[str], memory: int = 1 << 29) -> Iterator[Share]:
    """For reading tables outside a build. Sifted ones can be read until it ends."""
    with tempfile.TemporaryDirectory(prefix="distgraph-") as name:
        folder = Path(name)
        desk = Desk(folder, folder, Scratch(local_place(folder), memory), notes)
        yield lambda task, pieces: [task(desk, piece) for piece in pieces]


def _sift_piece(
    sieve: Sieve, names: list[str], desk: Desk, piece: Table
) -> tuple[dict[str, list[Stretch]], Counter[str], int]:
    """Also returns the rows kept of every relation that it met, and the rows read."""
    shelf, kept, rows_read = _Shelf(desk.scratch), Counter[str](), 0
    for rows in piece.noting(desk.notes).batches([*names, *["relation"] * sieve.by_relation]):
        rows_read += len(rows)
        labels, codes = [sieve.name], np.zeros(len(rows), np.int32)
        if sieve.by_relation:
            labels, codes = _read_relations(rows)
        kept.update(dict.fromkeys(labels, 0))
        check_relation_count(len(kept), f"{piece.place}, column relation,")
        chosen = np.array([sieve.name in (label, EACH) for label in labels])[codes]
        for column, share in sieve.shares.items():
            chosen &= uniforms(_SAMPLE_KEY, hash_ids(read_ids(rows, column))) < share
        order = np.flatnonzero(chosen)
        order = order[np.argsort(codes[order].astype(np.int16), kind="stable")]
        numbers = rows.numbers
        numbers = np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers
        batch = numbered_batch({name: rows.columns[name] for name in names}, to_arrow(numbers))
        batch, start = batch.take(to_arrow(order)), 0
        for code, count in enumerate(np.bincount(codes[order]).tolist()):
            if count:
                shelf.add(labels[code], batch.slice(start, count))
                kept[labels[code]] += count
            start += count
    return shelf.finish(), kept, rows_read


def _read_relations(rows: Rows) -> tuple[list[str], Array]:
    column = without_nan(rows.columns["relation"])
    if not is_text(column.type) and not is_number(column.type):
        raise rows.wrong_type("relation", "text")
    text = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    named = is_true(pc.match_substring_regex(text, rf"^[^\pC*]{{1,{MAX_NAME_LETTERS}}}$"))
    problem = f"{{}} is not a relation's name. Write 1 to {MAX_NAME_LETTERS} characters, without *."
    rows.refuse(~named, "relation", problem)
    encoded = pc.dictionary_encode(text)
    return encoded.dictionary.to_pylist(), to_numpy(encoded.indices)


def _check_spelling(table: Table, names: list[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(unicodedata.normalize("NFKC", name).lower(), name)) != name:
            raise InputError(
                f"{table.place} has the relations {other!r} and {name!r}. "
                "Spell them alike, or they would be two."
            )


class _Shelf:
    """Collects rows by name, so that they are read back in batches that are not too small."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._held_bytes = scratch, 0
        self._held: dict[str, list[pa.RecordBatch]] = defaultdict(list)
        self._stretches: dict[str, list[Stretch]] = defaultdict(list)

    def add(self, name: str, batch: pa.RecordBatch) -> None:
        self._held[name].append(batch)
        self._held_bytes += batch.nbytes
        if self._held_bytes > min(self._scratch.bulk_bytes, _HELD_BYTES):
            self._flush()

    def finish(self) -> dict[str, list[Stretch]]:
        if self._held:
            self._flush()
        return dict(self._stretches)

    def _flush(self) -> None:
        sink, spans = pa.BufferOutputStream(), []
        for name, batches in self._held.items():
            rows = pa.Table.from_batches(batches).combine_chunks()
            size = max(len(rows) * self._scratch.batch_values * 8 // (rows.nbytes or 1), 1)
            for batch in rows.to_batches(size):
                start = sink.tell()
                with pa.ipc.new_stream(sink, batch.schema) as writer:
                    writer.write_batch(batch)
                spans.append((name, start, sink.tell()))
        block = self._scratch.put({"byte": np.frombuffer(sink.getvalue(), np.uint8)})
        for name, start, stop in spans:
            self._stretches[name].append(Stretch(block, start, stop))
        self._held.clear()
        self._held_bytes = 0
