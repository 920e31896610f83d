"""A sample of a table's rows, spread over its files, and what it says about the whole."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.ingest.cells import is_text
from distgraph.ingest.parquet import ParquetPart
from distgraph.ingest.part import Part
from distgraph.ingest.table import Table
from distgraph.ingest.text import TextPart
from distgraph.store.buffers import to_numpy

SAMPLE_VALUES, SAMPLE_TEXT_BYTES = 1 << 22, 1 << 24
_PLACES = 8


@dataclass(frozen=True)
class Sample:
    table: Table
    """Reading it gives the first rows of a few pieces. A small table is read in full."""
    rows: int
    """Of the whole table: exact for Parquet, and judged by the files' sizes for text."""


def sample_table(table: Table, scale: float = 1) -> Sample:
    values, size = int(SAMPLE_VALUES * scale), int(SAMPLE_TEXT_BYTES * scale)
    pieces = [piece for part in table.parts for piece in part.pieces()]
    parquet = [piece for piece in pieces if isinstance(piece, ParquetPart)]
    texts = [piece for piece in pieces if isinstance(piece, TextPart)]
    heads: list[Part] = [
        parquet[i].head(values // min(len(parquet), _PLACES)) for i in _spread(len(parquet))
    ]
    sizes = [part.file.fs.size(part.file.path) for part in texts]
    text_rows, text_bytes = 0, 0.0
    for i in _spread(len(texts)):
        head, share = texts[i].head(size // min(len(texts), _PLACES))
        heads.append(head)
        text_rows += sum(map(len, table.restricted([head]).batches([])))
        text_bytes += share * sizes[i]
    rows = sum(sum(piece.group_rows) for piece in parquet)
    return Sample(table.restricted(heads), rows + round(sum(sizes) * text_rows / (text_bytes or 1)))


def _spread(count: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, _PLACES)).round().astype(int).tolist()


def joined_ids(parts: Sequence[pa.Array]) -> pa.Array:
    kind = pa.large_string() if any(is_text(part.type) for part in parts) else pa.int64()
    return pa.concat_arrays([pa.nulls(0, kind), *(part.cast(kind) for part in parts)])


def estimate_distinct(ids: pa.Array, rows: int) -> int:
    """The distinct ids in a column of `rows`, by Chao's estimator from how often ids recur.

    Recurrence is counted between stretches of the sample, not between rows, so that a sorted
    column is seen to keep bringing new ids.
    """
    if rows <= len(ids):
        return len(pc.unique(ids))
    step = -(-len(ids) // _PLACES)
    stretches = [pc.unique(ids[start : start + step]) for start in range(0, len(ids), step)]
    counts = to_numpy(pc.value_counts(pa.concat_arrays(stretches)).field("counts"))
    once, twice = int((counts == 1).sum()), int((counts == 2).sum())
    unseen = once**2 / (2 * twice + 1)
    return round(len(counts) - unseen * np.expm1((1 - rows / len(ids)) * once / (unseen or 1)))
