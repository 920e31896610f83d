"""A trained model as files, in which a node's learned rows stand under the user's id."""

from collections.abc import Iterator

import numpy as np
import pyarrow.parquet as pq
import safetensors.torch
import torch
from torch import nn

from distgraph.files import Place
from distgraph.inference.export import NUMBERS_AT_ONCE, embedding_tables, part_files
from distgraph.nn.rows import NodeRows
from distgraph.nn.runner import Runner
from distgraph.output import folder_name
from distgraph.sampling.ids import locate_ids
from distgraph.sampling.stages import Derived
from distgraph.store.buffers import to_numpy
from distgraph.store.reader import Store

MODEL, WEIGHTS, ROWS = "model", "weights.safetensors", "rows"
GROUP_NUMBERS = 1 << 16
"""In a row group of saved rows, which is the least that can be read to embed a few new nodes."""
NamedRows = tuple[str, str, NodeRows]
"""The name under which rows are saved, their node type, and this worker's part of them."""


def learned_rows(runner: Runner, store: Store) -> Iterator[NamedRows]:
    for name, table in runner.tables.items():
        kind = table.node_type
        yield name, kind, NodeRows(store.node_info(kind).count, table.weights, runner.group)


def derived_name(read: Derived, node_type: str) -> str:
    return f"{read.kind}/{node_type}"


def save_rows(runner: Runner, store: Store, results: Place) -> None:
    derived = (
        (derived_name(read, kind), kind, rows)
        for read, by_type in runner.derived.items()
        for kind, rows in by_type.items()
    )
    with part_files(results / MODEL / ROWS, runner.group.rank) as append:
        for name, kind, rows in (*learned_rows(runner, store), *derived):
            for table in embedding_tables(rows, store.ids(kind), ()):
                append(name, table, max(1, GROUP_NUMBERS // rows.local.shape[-1]))


def rows_folder(results: Place, name: str) -> Place:
    return results / MODEL / ROWS / folder_name(name)


def read_rows(folder: Place, store: Store, node_type: str, rows: NodeRows) -> int:
    """Fill in this worker's rows of the nodes that are in both. Returns how many those are."""
    ids, group, shape = store.ids(node_type), rows.group, rows.local.shape[1:]
    copies, matched = shape[0] if len(shape) == 2 else 1, 0
    size = copies * max(1, NUMBERS_AT_ONCE // (copies * shape[-1]))
    for part in folder.children():
        with part.fs.open(part.path, "rb") as file:
            # A multi-embedding is `copies` rows in a row.
            for batch in pq.ParquetFile(file).iter_batches(size, columns=["id", "embedding"]):
                nodes = locate_ids(ids, batch["id"], node_type)[::copies]
                vectors = to_numpy(batch["embedding"].flatten()).reshape(len(nodes), *shape)
                mine = np.flatnonzero((nodes >= 0) & (nodes % group.size == group.rank))
                rows.local[nodes[mine] // group.size] = vectors[mine]
                matched += int((nodes >= 0).sum())
    return matched


def save_weights(model: nn.Module, task: nn.Module, results: Place) -> None:
    weights = together(model, task).state_dict()
    own = {
        name: w.cpu().clone(memory_format=torch.contiguous_format) for name, w in weights.items()
    }
    (results / MODEL / WEIGHTS).write(safetensors.torch.save(own))


def read_weights(results: Place) -> dict[str, torch.Tensor]:
    return safetensors.torch.load((results / MODEL / WEIGHTS).read())


def together(model: nn.Module, task: nn.Module) -> nn.Module:
    """It names the weights as they are saved."""
    return nn.ModuleDict({"model": model, "task": task})
