"""Tables and matrices from Python, written as Parquet for the time of a build."""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distgraph.errors import InputError
from distgraph.ingest.discovery import parse_relation

GivenTables = Mapping[str, Mapping[str, Any]]
"""`nodes` by type and `edges` by <src>__<relation>__<dst>."""
_VALUES_AT_ONCE = 1 << 22


@contextlib.contextmanager
def given_config(config: Any) -> Iterator[Any]:
    """The config with a folder as `graph.tables`, where it had the tables themselves."""
    graph = config.get("graph") if isinstance(config, Mapping) else None
    if not isinstance(graph, Mapping) or not isinstance(graph.get("tables"), Mapping):
        yield config
        return
    with tempfile.TemporaryDirectory(prefix="distgraph-") as folder:
        write_given(graph["tables"], Path(folder))
        try:
            yield {**config, "graph": {**graph, "tables": folder}}
        except InputError as error:
            named = re.sub(rf"{re.escape(folder)}/(.*?)\.parquet", r"\1", str(error))
            raise InputError(named) from None


def write_given(tables: GivenTables, folder: Path) -> None:
    kinds = {"nodes": {}, **tables}
    if set(kinds) != {"nodes", "edges"} or not all(isinstance(v, Mapping) for v in kinds.values()):
        raise InputError(
            'Give tables as {"nodes": {"user": ...}, "edges": {"user__buys__item": ...}}, '
            f"not with the keys {list(tables)} or without names."
        )
    for kind, named in (("nodes", _node_tables(kinds)), ("edges", kinds["edges"])):
        (folder / kind).mkdir()
        for name, content in named.items():
            if not isinstance(name, str) or not re.fullmatch(r"[^/\0._][^/\0]{0,240}", name):
                raise InputError(
                    f"{name!r} cannot name one of the {kind}. Use up to 240 characters, without a "
                    "slash, that start with a letter or a digit."
                )
            try:
                _write(folder / kind / f"{name}.parquet", _batches(content, kind))
            except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
                raise InputError(
                    f"{kind}/{name} cannot be read as a table: {error}. Give a pandas or Arrow "
                    "table, a mapping of columns or a SciPy matrix, with one type in each column."
                ) from None


def _node_tables(tables: GivenTables) -> dict[str, Any]:
    """Every row and column of an adjacency matrix is a node, even without edges."""
    counts: dict[str, int] = {}
    for name, content in tables["edges"].items():
        if _is_sparse(content):
            relation = parse_relation(str(name), f"edges/{name}")
            for kind, count in zip((relation.src, relation.dst), content.shape, strict=True):
                if counts.setdefault(kind, count) != count:
                    raise InputError(
                        f"edges/{name} has the shape {content.shape}, but {kind} has "
                        f"{counts[kind]:,} nodes elsewhere. Its rows are src, and its columns dst."
                    )
    return {kind: {"id": np.arange(count)} for kind, count in counts.items()} | {**tables["nodes"]}


def _write(path: Path, batches: Iterator[pa.Table]) -> None:
    first = next(batches)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch)


def _batches(content: Any, kind: str) -> Iterator[pa.Table]:
    if kind == "edges" and _is_sparse(content):
        yield _entries(content)
    elif kind == "nodes" and (_is_sparse(content) or isinstance(content, np.ndarray)):
        yield from _columns({"id": np.arange(content.shape[0]), "features": content})
    elif isinstance(content, Mapping):
        yield from _columns(content)
    elif hasattr(content, "reset_index"):
        yield _frame(content, kind)
    elif hasattr(content, "__arrow_c_stream__"):
        yield pa.table(content)
    else:
        raise TypeError(f"it is a {type(content).__name__}")


def _is_sparse(content: Any) -> bool:
    return hasattr(content, "tocsr")


def _entries(matrix: Any) -> pa.Table:
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    entries = rows.tocoo()
    weights = {} if (entries.data == 1).all() else {"weight": entries.data}
    return pa.table({"src": entries.row, "dst": entries.col, **weights})


def _frame(frame: Any, kind: str) -> pa.Table:
    """A named index is a column. An unnamed one is the id of nodes that have no other."""
    names = [str(name).strip().lower() for name in (*frame.columns, *frame.index.names)]
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    elif kind == "nodes" and "id" not in names:
        frame = frame.rename_axis("id").reset_index()
    return pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False, nthreads=1)


def _columns(columns: Mapping[Any, Any]) -> Iterator[pa.Table]:
    """In runs of rows, so that a sparse matrix of features is never dense as a whole."""
    given = {str(name): _column(values) for name, values in columns.items()}
    shapes = [getattr(values, "shape", None) or (len(values),) for values in given.values()]
    if len(lengths := {shape[0] for shape in shapes}) != 1:
        raise ValueError(f"its columns have the lengths {sorted(lengths)}")
    step = max(_VALUES_AT_ONCE // max(sum(int(np.prod(shape[1:])) for shape in shapes), 1), 1)
    for start in range(0, lengths.pop() or 1, step):
        yield pa.table({name: _arrow(v[start : start + step]) for name, v in given.items()})


def _column(values: Any) -> Any:
    """A matrix stays one."""
    if _is_sparse(values):
        return values.tocsr()
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    return np.asarray(values) if getattr(values, "ndim", 1) > 1 else pa.array(values)


def _arrow(values: Any) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    matrix = values.toarray() if _is_sparse(values) else values
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), int(np.prod(matrix.shape[1:])))
