"""Write embeddings and predictions as Parquet under the user's ids. Each worker writes its own."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distgraph.arrays import chunks
from distgraph.errors import RunError
from distgraph.files import Place
from distgraph.nn.rows import NodeRows
from distgraph.output import folder_name
from distgraph.store.buffers import to_arrow
from distgraph.store.reader import Store

NUMBERS_AT_ONCE = 1 << 23


def embedding_tables(
    embeddings: Mapping[str, NodeRows], store: Store
) -> Iterator[tuple[str, pa.Table]]:
    for node_type, rows in embeddings.items():
        width = rows.local.shape[-1]
        size = NUMBERS_AT_ONCE // width
        for nodes, vectors in zip(chunks(rows.nodes, size), chunks(rows.local, size), strict=True):
            if not np.isfinite(vectors).all():
                raise RunError(
                    f"Some {node_type!r} embeddings are not finite, so nothing was exported. "
                    "Lower train.learning_rate and train into a new output."
                )
            offsets = np.arange(len(nodes) + 1, dtype=np.int32) * width
            column = pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(vectors.ravel()))
            yield (
                node_type,
                pa.table({"id": store.ids(node_type).take(to_arrow(nodes)), "embedding": column}),
            )


def write_parts(tables: Iterable[tuple[str, pa.Table]], place: Place, rank: int) -> None:
    """Append each table to this worker's file in the folder of its name."""
    writers: dict[str, pq.ParquetWriter] = {}
    with ExitStack() as stack:
        for name, table in tables:
            if name not in writers:
                part = place / folder_name(name) / f"part-{rank:05d}.parquet"
                file = stack.enter_context(part.open_for_writing())
                # Learned floats neither repeat nor compress.
                writer = pq.ParquetWriter(
                    file, table.schema, use_dictionary=False, compression=None
                )
                writers[name] = stack.enter_context(writer)
            writers[name].write_table(table)
