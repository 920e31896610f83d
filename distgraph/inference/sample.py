"""A bounded sample of the final embeddings, for the report's t-SNE."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from distgraph.arrays import Nodes, chunks
from distgraph.nn.rows import NodeRows
from distgraph.reporting.evidence import SampledNodes
from distgraph.sampling.keys import derive_key, shuffled
from distgraph.store import layout
from distgraph.store.buffers import to_arrow
from distgraph.store.reader import Store

MOST_NODES, MOST_NUMBERS = 5000, 1 << 20
NUMBERS_AT_ONCE = 1 << 22


def sample_nodes(
    embeddings: Mapping[str, NodeRows], store: Store, preferred: Mapping[str, Nodes]
) -> list[SampledNodes]:
    """Collective, and complete on rank 0. Each type's nodes are in random order.

    `preferred` has the nodes to draw from, for a type that should not show all.
    """
    found = []
    for node_type, rows in embeddings.items():
        among, width = preferred.get(node_type, ()), rows.local.shape[-1]
        count = len(among) or rows.count
        most = max(1, min(MOST_NODES, MOST_NUMBERS // width) // len(embeddings))
        places = shuffled(derive_key("report"), 0, min(count, most), count)
        nodes = np.asarray(among[places] if len(among) else places, np.int32)
        if not len(nodes):
            continue
        relations = rows.local.shape[1] if rows.local.ndim == 3 else 1
        parts = [
            rows.fetch(part[:0] if rows.group.rank else part).reshape(-1, relations, width).mean(1)
            for part in chunks(nodes, max(1, NUMBERS_AT_ONCE // (relations * width)))
        ]
        if rows.group.rank == 0:
            ids = store.ids(node_type).take(to_arrow(nodes))
            labels = _labels(store, node_type, nodes)
            found.append(
                SampledNodes(node_type, ids, labels, np.concatenate(parts), len(among) > 0)
            )
    return found


def _labels(store: Store, node_type: str, nodes: Nodes) -> pa.Array:
    if "label" in store.node_info(node_type).columns:
        labels = store.columns(layout.targets(store.kind[node_type]))["label"]
        if not pa.types.is_nested(labels.type):
            return labels.take(to_arrow(nodes))
    return pa.nulls(len(nodes))
