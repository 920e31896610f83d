"""Labels for nodes, and scores or labels for pairs."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from distgraph.arrays import Nodes, chunks
from distgraph.errors import InputError
from distgraph.serving.heads import RelationNames, node_head, pair_head
from distgraph.serving.links import Links
from distgraph.serving.nodes import Directory
from distgraph.serving.pairs import in_order, read_pairs
from distgraph.serving.propagated import Propagated
from distgraph.serving.trained import Trained
from distgraph.store.buffers import to_arrow
from distgraph.tasks.links.task import LinkTask
from distgraph.tasks.nodes.task import NodeTask

NUMBERS_AT_ONCE = 1 << 23


def predict_nodes(
    trained: Trained, directory: Directory, ids: Any, node_type: str | None, task: str | None
) -> Iterator[pa.Table]:
    """All nodes, without `ids`."""
    head = node_head(trained, node_type, task)
    if head is None:
        raise InputError(
            f"The run has learned no labels of {node_type or 'any'} nodes. Give it pairs to score "
            "with --pairs FILE, or see `distgraph recommend`."
        )
    rows = trained.embeddings(head.target)
    nodes = rows.nodes if ids is None else directory.nodes(ids, head.target)
    propagated = Propagated.of(trained, head)
    for part in chunks(nodes, max(1, NUMBERS_AT_ONCE // rows.local[0].size)):
        labels = node_labels(trained, head, propagated, part)
        yield pa.table(directory.columns("id", head.target, part) | labels)


def node_labels(
    trained: Trained, head: NodeTask, propagated: "Propagated | None", nodes: Nodes
) -> dict[str, pa.Array]:
    vectors = trained.embeddings(head.target).fetch(nodes)
    hints = [propagated.classes(nodes, vectors)] if propagated else []
    return head.label_table(vectors, *hints)


def predict_pairs(
    trained: Trained, directory: Directory, source: Any, relation: RelationNames, task: str | None
) -> Iterator[pa.Table]:
    head, relations = pair_head(trained, relation, task)
    links = Links(trained, head) if isinstance(head, LinkTask) else None
    for pairs, _ in read_pairs(trained, directory, source, relations):
        parts = []
        for own, rows in pairs.by_relation():
            src, dst = pairs.src[rows], pairs.dst[rows]
            if isinstance(head, LinkTask):
                assert links
                parts.append((rows, {"score": to_arrow(links.score(own, src, dst))}))
                continue
            ends = trained.embeddings(own.src), trained.embeddings(own.dst)
            for piece in chunks(rows, max(1, NUMBERS_AT_ONCE // ends[0].local[0].size)):
                labels = head.label_table(
                    ends[0].fetch(pairs.src[piece]), ends[1].fetch(pairs.dst[piece])
                )
                parts.append((piece, labels))
        yield pa.table(pairs.columns(directory) | in_order(parts) | pairs.flags(head.client))
