"""A shard: read-only rows of the graph, and the protocol through which they are asked for."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from distgraph.arrays import Array, Nodes
from distgraph.sampling.ragged import Ragged
from distgraph.schema.graph import Split, Step
from distgraph.store import layout
from distgraph.store.reader import Store

Reply = Ragged | Array
"""One row for each node asked about, in the same order."""


class Query(Protocol):
    """A question about nodes of one type. Its answer depends on nothing but the store."""

    @property
    def node_type(self) -> str: ...

    def answer(self, shard: "LocalShard", rows: Nodes, nodes: Nodes, extra: Array | None) -> Reply:
        """`rows` locates `nodes` in the shard; `extra` has the query's value for each node."""


class Part(NamedTuple):
    """What one shard is asked of a query."""

    query: Query
    rows: Nodes
    nodes: Nodes
    extra: Array | None


class Shard(Protocol):
    def submit(self, parts: Sequence[Part]) -> Callable[[], list[Reply]]:
        """Send one request. The result waits for the replies."""


class LocalShard:
    """A shard read through its memory maps, by a worker or by the actor that serves it."""

    def __init__(self, store: Store, number: int) -> None:
        self.store, self.number = store, number
        self._adjacency: dict[Step, Ragged] = {}
        self._features: dict[str, Reply] = {}

    def submit(self, parts: Sequence[Part]) -> Callable[[], list[Reply]]:
        # Deferred, so that requests to remote shards leave before this one does its work.
        return lambda: self.answer(parts)

    def answer(self, parts: Sequence[Part]) -> list[Reply]:
        return [query.answer(self, rows, nodes, extra) for query, rows, nodes, extra in parts]

    def adjacency(self, step: Step) -> Ragged:
        """Neighbour lists in the training graph."""
        if step not in self._adjacency:
            relation = self.store.relation[step.relation]
            folder = layout.adjacency(self.number, relation, step.reverse)
            lists = self._ragged(folder, "neighbour")
            if self.store.relation_info(step.relation).held_out:
                split = self.store.array(f"{folder}/{layout.ENTRIES}", "split")
                lists = lists.keep(split <= Split.TRAIN)
            self._adjacency[step] = lists
        return self._adjacency[step]

    def features(self, node_type: str) -> Reply:
        """A matrix, or rows of (column, value) where the features are sparse."""
        if node_type not in self._features:
            info = self.store.node_info(node_type).features
            assert info is not None
            folder = layout.features(self.number, self.store.kind[node_type])
            self._features[node_type] = (
                self._ragged(folder, "column", "value")
                if info.sparse
                else self.store.array(f"{folder}/{layout.ENTRIES}", "value").reshape(-1, info.width)
            )
        return self._features[node_type]

    def _ragged(self, folder: str, *columns: str) -> Ragged:
        offsets = self.store.array(f"{folder}/{layout.OFFSETS}", "offset")
        entries = f"{folder}/{layout.ENTRIES}"
        return Ragged(offsets, tuple(self.store.array(entries, column) for column in columns))
