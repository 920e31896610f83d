"""Some of a run's saved rows, from only the row groups that hold them."""

import numpy as np
import pyarrow.parquet as pq

from distgraph.arrays import Floats, Nodes, offsets_from
from distgraph.files import Place
from distgraph.store.buffers import to_numpy


def read_some(folder: Place, count: int, nodes: Nodes, out: Floats) -> None:
    """Fill in `out`, but for nodes of -1. Each worker saved its nodes in order, in its own part."""
    parts = folder.children()
    if not parts:
        raise FileNotFoundError(f"{folder} is missing")
    for rank, part in enumerate(parts):
        places = np.flatnonzero((nodes >= 0) & (nodes % len(parts) == rank))
        places = places[np.argsort(nodes[places], kind="stable")]
        rows = nodes[places] // len(parts)
        with part.fs.open(part.path, "rb", cache_type="none") as opened:
            file = pq.ParquetFile(opened)
            if file.metadata.num_rows != len(range(rank, count, len(parts))):
                raise FileNotFoundError(f"{folder} lacks some of its rows")
            sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
            starts = offsets_from(np.array(sizes, np.int64))
            bounds = np.searchsorted(rows, starts)
            for group in np.flatnonzero(np.diff(bounds)).tolist():
                column = file.read_row_group(group, ["embedding"], use_threads=False)["embedding"]
                vectors = to_numpy(column.combine_chunks().flatten()).reshape(sizes[group], -1)
                span = slice(bounds[group], bounds[group + 1])
                out[places[span]] = vectors[rows[span] - starts[group]]
