"""Keep what the report needs of a model: its attention, and a bounded sample of embeddings."""

import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from distgraph.arrays import Nodes, chunks
from distgraph.files import Place
from distgraph.inference.attention import AttentionWatcher
from distgraph.nn.rows import NodeRows
from distgraph.reporting.evidence import SampledNodes, write_attention, write_nodes
from distgraph.sampling.keys import derive_key, shuffled
from distgraph.store import layout
from distgraph.store.buffers import to_arrow
from distgraph.store.reader import Store
from distgraph.tasks.base import Task
from distgraph.tasks.nodes.task import NodeTask

MOST_NODES, MOST_NUMBERS = 5000, 1 << 20
NUMBERS_AT_ONCE = 1 << 22


def keep_evidence(
    watcher: AttentionWatcher, embeddings: Mapping[str, NodeRows], task: Task, place: Place
) -> None:
    """Collective."""
    attention = watcher.gather(task.group)
    samples = [_sample(name, rows, task, len(embeddings)) for name, rows in embeddings.items()]
    if task.group.rank == 0:
        write_attention(place, attention)
        write_nodes(place, samples)


def _sample(node_type: str, rows: NodeRows, task: Task, types: int) -> SampledNodes:
    """In random order, and with vectors on rank 0 only."""
    # A classifier has seen its training nodes' labels, and they would flatter it.
    test = np.empty(0, np.int32)
    for part in getattr(task, "parts", {"": task}).values():
        if isinstance(part, NodeTask) and node_type == part.target:
            test = part.split.test
    count, shape = len(test) or rows.count, rows.local.shape[1:]
    most = max(1, min(MOST_NODES, MOST_NUMBERS // shape[-1]) // types)
    places = shuffled(derive_key("report"), 0, min(count, most), count)
    nodes = (test[places] if len(test) else places).astype(np.int32)
    parts = [
        rows.fetch(part[:0] if rows.group.rank else part).mean(tuple(range(1, len(shape))))
        for part in chunks(nodes, max(1, NUMBERS_AT_ONCE // math.prod(shape)))
    ]
    store = task.client.store
    ids, labels = store.ids(node_type).take(to_arrow(nodes)), _labels(store, node_type, nodes)
    if task.settings.kind == "node-regression":  # quantities would each get a colour
        labels = pa.nulls(len(nodes))
    return SampledNodes(node_type, ids, labels, np.concatenate(parts), len(test) > 0)


def _labels(store: Store, node_type: str, nodes: Nodes) -> pa.Array:
    if "label" in store.node_info(node_type).columns:
        labels = store.columns(layout.targets(store.kind[node_type]))["label"]
        if not pa.types.is_nested(labels.type):
            return labels.take(to_arrow(nodes))
    return pa.nulls(len(nodes))
