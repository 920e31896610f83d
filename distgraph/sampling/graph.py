"""The graph that `distgraph.open_graph` returns."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from distgraph.allocator import expect_large_arrays
from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError
from distgraph.sampling.blocks import Sample, sample_blocks
from distgraph.sampling.client import ShardClient
from distgraph.sampling.ids import find_ids
from distgraph.sampling.keys import derive_key
from distgraph.sampling.neighbours import ALL
from distgraph.sampling.timed_blocks import sample_before
from distgraph.sampling.walks import Bias, random_walks
from distgraph.schema.graph import Metapath
from distgraph.schema.metapaths import MetapathText, parse_metapath
from distgraph.store.buffers import to_numpy
from distgraph.store.times import given_times, uses_dates

Fanout = int | Literal["all"]


class Graph:
    """A built graph, without its valid and test edges.

    Methods take and return node indices, which do not depend on the number of shards.
    `index` and `ids` translate between them and the ids in the tables.
    """

    def __init__(self, client: ShardClient) -> None:
        expect_large_arrays()
        self._client = client
        self._store = client.store
        self._metapaths: dict[str | tuple[str, ...], Metapath] = {}

    @property
    def nodes(self) -> dict[str, int]:
        """Counts by node type."""
        return {info.name: info.count for info in self._store.manifest.nodes}

    @property
    def edges(self) -> dict[str, int]:
        """Counts by table name, held-out edges included."""
        return {str(info.relation): info.count for info in self._store.manifest.relations}

    def __repr__(self) -> str:
        return f"Graph(nodes={self.nodes}, edges={self.edges})"

    def index(self, node_type: str, ids: Any) -> Nodes:
        """The indices of the nodes that have these ids in the tables."""
        self._store.schema.check_node_type(node_type, "graph.index")
        return find_ids(self._store.ids(node_type), ids, node_type)

    def ids(self, node_type: str, index: ArrayLike) -> Array:
        """The ids in the tables, in an array of the shape of `index`."""
        self._store.schema.check_node_type(node_type, "graph.ids")
        nodes = self._checked(node_type, np.ravel(index))
        known = self._store.ids(node_type)
        if pa.types.is_integer(known.type):
            return to_numpy(known)[nodes].reshape(np.shape(index))
        return np.array(known.take(nodes).to_pylist(), object).reshape(np.shape(index))

    def sample(
        self,
        index: ArrayLike,
        metapath: MetapathText,
        fanouts: Fanout | Sequence[Fanout],
        seed: int = 0,
        *,
        before: Any = None,
    ) -> Sample:
        """Draw up to a fan-out of neighbours, uniformly and without replacement, hop by hop.

        `index` holds nodes of the metapath's first type. Each later hop expands the distinct
        nodes that the hop before drew. `before` is a time, or one for each node of `index`: every
        hop then draws only among edges that are earlier than its seed's.
        """
        path = self._parse(metapath)
        per_hop: Any = [fanouts] * len(path) if np.ndim(fanouts) == 0 else fanouts
        if len(per_hop) != len(path):
            raise InputError(
                f"Metapath {metapath!r} has {len(path)} hops, but there are {len(per_hop)} "
                "fan-outs. Give one for each hop, or a single number."
            )
        limits = [ALL if f == "all" else min(_whole(f, "A fan-out"), ALL) for f in per_hop]
        nodes = self._checked(path[0].start, index)
        key = derive_key(seed, "sample")
        if before is None:
            return sample_blocks(self._client, nodes, path, limits, key)
        times = given_times(before, "`before`", dated=uses_dates(self._store))
        if np.ndim(before) and len(times) != len(nodes):
            raise InputError(
                f"`before` has {len(times)} times for {len(nodes)} nodes. "
                "Give one for each, or a single time."
            )
        return sample_before(self._client, nodes, np.resize(times, len(nodes)), path, limits, key)

    def walk(
        self,
        index: ArrayLike,
        metapath: MetapathText,
        steps: int,
        seed: int = 0,
        *,
        weighted: bool = False,
        p: float = 1.0,
        q: float = 1.0,
    ) -> Nodes:
        """[len(index), steps + 1] nodes that repeat the metapath, with -1 after a dead end.

        `weighted` follows the edges' `weight`; `p` and `q` are node2vec's.
        """
        path, bias = self._parse(metapath), Bias(p, q, weighted)
        bias.check(self._store, [path])
        if _whole(steps, "steps") > len(path) and path[-1].end != path[0].start:
            raise InputError(
                f"Metapath {metapath!r} cannot be repeated for {steps} steps, because it ends at "
                f"{path[-1].end!r} and starts at {path[0].start!r}. Make it a round trip."
            )
        starts = self._checked(path[0].start, index)
        return random_walks(self._client, starts, path, steps, derive_key(seed, "walk"), bias)

    def _parse(self, text: MetapathText) -> Metapath:
        spelling = text if isinstance(text, str) else tuple(text)
        if spelling not in self._metapaths:
            self._metapaths[spelling] = parse_metapath(text, self._client.schema)
        return self._metapaths[spelling]

    def _checked(self, node_type: str, index: ArrayLike) -> Nodes:
        """Kernels do not check bounds, so nothing out of range may pass."""
        nodes, count = np.atleast_1d(index), self._client.count(node_type)
        if nodes.ndim != 1 or (nodes.size and nodes.dtype.kind not in "iu"):
            raise InputError(
                f"Node indices must be a list of integers, not {nodes.dtype} of shape "
                f"{nodes.shape}. graph.index({node_type!r}, ids) turns ids into indices."
            )
        if nodes.size and not 0 <= nodes.min() <= nodes.max() < count:
            bad = nodes[(nodes < 0) | (nodes >= count)][0]
            hint = (
                "In a walk, -1 marks a dead end: leave those out."
                if bad == -1
                else f"graph.index({node_type!r}, ids) turns ids into indices."
            )
            raise InputError(
                f"{bad} is not the index of one of {count} {node_type!r} nodes. {hint}"
            )
        return nodes.astype(np.int32)


def _whole(value: object, name: str) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise InputError(f"{name} must be a whole number of at least 0, not {value!r}.")
    return int(value)
