"""Write embeddings and predictions as Parquet under the user's ids. Each worker writes its own."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distgraph.arrays import chunks
from distgraph.errors import RunError
from distgraph.files import Place
from distgraph.nn.rows import NodeRows
from distgraph.output import folder_name
from distgraph.store.buffers import text_array, to_arrow

NUMBERS_AT_ONCE = 1 << 23


def embedding_tables(rows: NodeRows, ids: pa.Array, relations: Sequence[str]) -> Iterator[pa.Table]:
    """With `relations`, which name the middle axis of multi-embeddings, a row for each of them."""
    width, copies = rows.local.shape[-1], max(1, len(relations))
    size = max(1, NUMBERS_AT_ONCE // (width * copies))
    for nodes, vectors in zip(chunks(rows.nodes, size), chunks(rows.local, size), strict=True):
        if not np.isfinite(vectors).all():
            raise RunError(
                "Some embeddings are not finite, so nothing was exported. "
                "Lower train.learning_rate and train into a new output."
            )
        columns = {"id": ids.take(to_arrow(np.repeat(nodes, copies)))}
        if relations:
            names = to_arrow(np.tile(np.arange(copies), len(nodes)))
            columns["relation"] = text_array(relations).take(names)
        offsets = np.arange(len(nodes) * copies + 1, dtype=np.int32) * width
        columns["embedding"] = pa.ListArray.from_arrays(
            to_arrow(offsets), to_arrow(vectors.ravel())
        )
        yield pa.table(columns)


@contextmanager
def part_files(place: Place, rank: int) -> Iterator[Callable[..., None]]:
    """A function that appends a table to this worker's file in the folder of the given name."""
    writers: dict[str, pq.ParquetWriter] = {}

    def append(name: str, table: pa.Table, row_group_size: int | None = None) -> None:
        if name not in writers:
            part = place / folder_name(name) / f"part-{rank:05d}.parquet"
            file = stack.enter_context(part.open_for_writing())
            # Learned floats neither repeat nor compress.
            writer = pq.ParquetWriter(file, table.schema, use_dictionary=False, compression=None)
            writers[name] = stack.enter_context(writer)
        writers[name].write_table(table, row_group_size)

    with ExitStack() as stack:
        yield append
