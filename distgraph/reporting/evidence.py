"""What a run keeps about its model beside the scores, as Parquet: attention and sampled nodes."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from distgraph.arrays import Array, Floats
from distgraph.files import Place
from distgraph.store.buffers import text_array, to_arrow, to_numpy

MEANS, WEIGHTS, NODES = "attention/means.parquet", "attention/sample.parquet", "sample.parquet"


@dataclass(frozen=True)
class Attention:
    """The weights with which one stage makes its outputs from views or relations."""

    stage: str
    node_type: str
    outputs: list[str]
    """One empty name, unless a node has several vectors."""
    sources: list[str]
    means: Array
    """[outputs, sources], over all nodes of the type."""
    ids: pa.Array
    sample: Floats
    """[ids, outputs, sources]."""


@dataclass(frozen=True)
class SampledNodes:
    node_type: str
    ids: pa.Array
    labels: pa.Array
    vectors: Floats
    """Multi-embeddings are averaged over the relations."""
    held_out: bool
    """Whether all are test nodes."""


def write_attention(place: Place, stages: Sequence[Attention]) -> None:
    means, weights = [], []
    for stage in stages:
        outputs, sources = stage.means.shape
        output, source = np.divmod(np.arange(outputs * sources), sources)
        means.append(
            _naming(stage, output)
            | {"source": _names(stage.sources, source), "weight": to_arrow(stage.means.ravel())}
        )
        node, output = np.divmod(np.arange(len(stage.ids) * outputs), outputs)
        weights.append(
            _naming(stage, output)
            | {"id": _text(stage.ids).take(to_arrow(node))}
            | {"weights": _lists(stage.sample.reshape(-1, sources))}
        )
    _write(place / MEANS, means)
    _write(place / WEIGHTS, weights)


def read_attention(place: Place) -> list[Attention]:
    """None if the sample was removed, as it is from a sweep's lesser trials."""
    if not (place / WEIGHTS).exists():
        return []
    stages = []
    for means, weights in zip(_read(place / MEANS), _read(place / WEIGHTS), strict=True):
        count = len(weights["weights"][0])
        outputs, sources = _every(means["output"], count), means["source"][:count]
        stages.append(
            Attention(
                means["stage"][0].as_py(),
                means["type"][0].as_py(),
                outputs.to_pylist(),
                sources.to_pylist(),
                to_numpy(means["weight"]).reshape(-1, count),
                _every(weights["id"], len(outputs)),
                to_numpy(weights["weights"].flatten()).reshape(-1, len(outputs), count),
            )
        )
    return stages


def write_nodes(place: Place, samples: Sequence[SampledNodes]) -> None:
    parts = [
        {
            "type": _names([nodes.node_type], np.zeros(len(nodes.ids), np.int64)),
            "id": _text(nodes.ids),
            "label": _text(nodes.labels),
            "test": to_arrow(np.full(len(nodes.ids), nodes.held_out)),
            "embedding": _lists(nodes.vectors),
        }
        for nodes in samples
    ]
    _write(place / NODES, parts)


def read_nodes(place: Place) -> list[SampledNodes]:
    return [
        SampledNodes(
            part["type"][0].as_py(),
            part["id"],
            part["label"],
            to_numpy(part["embedding"].flatten()).reshape(len(part["id"]), -1),
            part["test"][0].as_py(),
        )
        for part in _read(place / NODES)
    ]


def _naming(stage: Attention, output: Array) -> dict[str, pa.Array]:
    first = np.zeros_like(output)
    return {
        "stage": _names([stage.stage], first),
        "type": _names([stage.node_type], first),
        "output": _names(stage.outputs, output),
    }


def _names(names: Sequence[str], positions: Array) -> pa.Array:
    return text_array(names).take(to_arrow(positions))


def _every(values: pa.Array, step: int) -> pa.Array:
    return values.take(to_arrow(np.arange(0, len(values), step)))


def _text(values: pa.Array) -> pa.Array:
    """Types differ in the kind of their ids and labels, and share a column here."""
    return values.cast(pa.large_string())


def _lists(rows: Floats) -> pa.Array:
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
    return pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(rows.ravel()))


def _write(file: Place, parts: Sequence[dict[str, pa.Array]]) -> None:
    """A row group for each part that has rows, and no file if none has."""
    tables = [table for table in map(pa.table, parts) if len(table)]
    if tables:
        content, schema = io.BytesIO(), tables[0].schema
        words = [field.name for field in schema if field.type == pa.large_string()]
        with pq.ParquetWriter(content, schema, use_dictionary=words, compression=None) as writer:
            for table in tables:
                writer.write_table(table, row_group_size=len(table))
        file.write(content.getvalue())


def _read(file: Place) -> list[dict[str, pa.Array]]:
    if not file.exists():
        return []
    parquet = pq.ParquetFile(pa.BufferReader(file.read()))
    tables = (parquet.read_row_group(n, use_threads=False) for n in range(parquet.num_row_groups))
    return [{name: t[name].combine_chunks() for name in t.column_names} for t in tables]
