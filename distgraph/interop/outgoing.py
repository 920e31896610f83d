"""A graph as other libraries see it: typed edges along which messages flow, and node tensors."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import ArrayLike

from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError
from distgraph.sampling.features import Features
from distgraph.sampling.graph import Graph
from distgraph.sampling.queries import StepQuery
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.shard import LocalShard, Part
from distgraph.schema.graph import Split, Step
from distgraph.store import layout
from distgraph.store.buffers import to_numpy

EdgeType = tuple[str, str, str]
REVERSE = "rev_"
_MASKS = {"train_mask": Split.TRAIN, "val_mask": Split.VALID, "test_mask": Split.TEST}


@dataclass(frozen=True)
class StoredFeatures:
    node_type: str

    def answer(self, shard: LocalShard, part: Part) -> Ragged | Array:
        stored = shard.features(self.node_type)
        return stored.take(part.rows) if isinstance(stored, Ragged) else stored[part.rows]


@dataclass(frozen=True)
class WeightedLists(StepQuery):
    def answer(self, shard: LocalShard, part: Part) -> Ragged:
        return shard.adjacency(part.view, self.step).take(part.rows)


class Outlet:
    def __init__(self, graph: Graph, reverse: bool, scaled: bool) -> None:
        self._graph, self._scaled, self.client = graph, scaled, graph._client
        self._targets = cache(self._read_targets)
        self.counts = graph.nodes
        self.steps: dict[EdgeType, Step] = {}
        """From the nodes that receive messages to those that send them."""
        schema = self.client.schema
        for r in schema.relations:
            self.steps[r.src, r.name, r.dst] = schema.canonical(Step(r, reverse=True))
        for r in schema.relations if reverse else ():
            if r not in schema.undirected and not r.name.startswith(REVERSE):
                self.steps.setdefault((r.dst, REVERSE + r.name, r.src), Step(r))
        self.is_plain = len(self.counts) == len(self.steps) == 1

    def checked(self, node_type: str | None, index: ArrayLike | None) -> tuple[str, Nodes]:
        """`index` may be a mask, or None for all nodes."""
        if node_type is None and len(self.counts) > 1:
            raise InputError(f"Say which type the nodes have: {', '.join(self.counts)}.")
        node_type = node_type or next(iter(self.counts))
        self.client.schema.check_node_type(node_type, "The loader")
        nodes = np.arange(self.counts[node_type]) if index is None else as_array(index)
        if nodes.dtype == np.bool_ and nodes.shape == (self.counts[node_type],):
            nodes = np.flatnonzero(nodes)
        return node_type, self._graph._checked(node_type, nodes)

    def edge_type(self, given: str | EdgeType | None) -> EdgeType:
        found = [t for t in self.steps if given in (None, t, t[1])]
        if len(found) != 1:
            known = ", ".join(map(str, self.steps))
            raise InputError(f"{given!r} is not exactly one of the edge types {known}. Name one.")
        return found[0]

    def edges(self, edge_type: EdgeType) -> tuple[Array, Array | None]:
        """[2, edges], and the weights if there are any."""
        pieces = list(self.client.scan(WeightedLists(self.steps[edge_type])))
        dst = np.concatenate([np.repeat(nodes, np.diff(lists.offsets)) for nodes, lists in pieces])
        src, *weights = map(np.concatenate, zip(*(p.columns for _, p in pieces), strict=True))
        return np.stack([src, dst]).astype(np.int64), weights[0] if weights else None

    def features(self, node_type: str, nodes: Nodes, name: str) -> dict[str, torch.Tensor]:
        if not (info := self.client.store.node_info(node_type).features):
            return {}
        rows = self.client.ask((Features if self._scaled else StoredFeatures)(node_type), nodes)
        if isinstance(rows, Ragged):
            offsets, (columns, values) = rows
            rows = np.zeros((len(nodes), info.width), np.float32)
            rows[np.repeat(np.arange(len(nodes)), np.diff(offsets)), columns] = values
        return {name: torch.from_numpy(rows)}

    def targets(self, node_type: str, nodes: Nodes, label: str) -> dict[str, torch.Tensor]:
        """The labels under that name, and the masks."""
        columns = self._targets(node_type).items()
        return {label if n == "label" else n: torch.from_numpy(v[nodes]) for n, v in columns}

    def _read_targets(self, node_type: str) -> dict[str, Array]:
        store = self.client.store
        if not (names := store.node_info(node_type).columns):
            return {}
        columns = store.columns(layout.targets(store.kind[node_type]))
        found = {"label": _labels(columns["label"])} if "label" in names else {}
        if "split" in names:
            found |= {mask: to_numpy(columns["split"]) == code for mask, code in _MASKS.items()}
        return found


def _labels(labels: pa.Array) -> Array:
    """Missing ones are -1 among classes, and NaN among numbers. Text becomes its rank."""
    if pa.types.is_nested(labels.type):
        return _label_matrix(labels)
    if pa.types.is_floating(labels.type) or pa.types.is_decimal(labels.type):
        return labels.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    if not (pa.types.is_integer(labels.type) or pa.types.is_boolean(labels.type)):
        labels = pc.index_in(labels, pc.unique(labels).drop_null().sort())
    return labels.cast(pa.int64()).fill_null(-1).to_numpy()


def _label_matrix(labels: pa.Array) -> Array:
    """Vectors stay as they are, and sets of classes become rows of 0 and 1."""
    values, known = labels.flatten(), to_numpy(labels.is_valid())
    lengths = to_numpy(pc.list_value_length(labels).drop_null())
    if pa.types.is_fixed_size_list(labels.type) or pa.types.is_floating(values.type):
        matrix = np.full((len(labels), lengths.max(initial=0)), np.nan, np.float32)
        matrix[known] = to_numpy(values).reshape(len(lengths), matrix.shape[1])
        return matrix
    classes = _labels(values)
    matrix = np.zeros((len(labels), classes.max(initial=-1) + 1), np.float32)
    matrix[np.repeat(np.flatnonzero(known), lengths), classes] = 1
    matrix[~known] = np.nan
    return matrix


def as_array(values: ArrayLike | torch.Tensor) -> Array:
    return values.cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def as_index(nodes: Array) -> torch.Tensor:
    return torch.from_numpy(nodes.astype(np.int64))
