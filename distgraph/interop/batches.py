"""What the loaders share: the order of examples, the growth of a batch, and negative pairs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError
from distgraph.interop.outgoing import REVERSE, EdgeType, Outlet, as_array
from distgraph.sampling.client import Request, ShardClient
from distgraph.sampling.compaction import compact
from distgraph.sampling.graph import Graph
from distgraph.sampling.hiding import hide
from distgraph.sampling.keys import derive_key, shuffled, uniforms
from distgraph.sampling.neighbours import ALL
from distgraph.sampling.queries import Neighbours
from distgraph.settings import Count, parse_value

_NONE = np.empty(0, np.int32)


class Options(TypedDict, total=False):
    batch_size: int
    shuffle: bool
    drop_last: bool
    seed: int
    reverse: bool
    scaled: bool


class Growth:
    """The nodes of a batch, numbered in the order in which they joined it."""

    def __init__(self, outlet: Outlet, client: ShardClient, seeds: Mapping[str, Nodes]) -> None:
        self._outlet, self._client = outlet, client
        self.nodes = {name: seeds.get(name, _NONE) for name in outlet.counts}

    def add(self, node_type: str, nodes: Nodes) -> Array:
        """Their numbers."""
        known = self.nodes[node_type]
        distinct, slots = compact(np.concatenate([known, nodes]), self._outlet.counts[node_type])
        numbers = np.full(len(distinct), -1)
        numbers[slots[: len(known)]] = np.arange(len(known))
        new = np.flatnonzero(numbers < 0)
        numbers[new] = np.arange(len(known), len(known) + len(new))
        self.nodes[node_type] = np.concatenate([known, distinct[new]])
        return numbers[slots[len(known) :]]

    def sizes(self) -> dict[str, int]:
        return {name: len(nodes) for name, nodes in self.nodes.items()}

    def hop(self, fanout: int, key: int, skip: Mapping[str, int]) -> dict[EdgeType, Array]:
        """[2, edges] into all nodes but the first `skip` of each type."""
        steps, sizes = self._outlet.steps, self.sizes()
        replies = self._client.ask_all(
            [
                Request(
                    Neighbours(step, fanout, derive_key(key, step)),
                    self.nodes[dst][skip.get(dst, 0) :],
                )
                for (_, _, dst), step in steps.items()
            ]
        )
        edges = {}
        for (src, name, dst), (offsets, (drawn,)) in zip(steps, replies, strict=True):
            receivers = np.repeat(np.arange(skip.get(dst, 0), sizes[dst]), np.diff(offsets))
            edges[src, name, dst] = np.stack([self.add(src, drawn), receivers])
        return edges


class Loader:
    """Each pass is a new epoch, with its own order and draws."""

    examples: int

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int],
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int = 0,
        reverse: bool = False,
        scaled: bool = False,
    ) -> None:
        if not isinstance(fanouts, Sequence) or not all(
            isinstance(f, int | np.integer) and f >= -1 for f in fanouts
        ):
            raise InputError(
                f"The fan-outs cannot be {fanouts!r}. List a number for each layer, or -1 for all."
            )
        self.outlet, self.epoch = Outlet(graph, reverse, scaled), 0
        self.fanouts = [ALL if fanout < 0 else min(int(fanout), ALL) for fanout in fanouts]
        self.batch_size: int = parse_value(batch_size, Count, "batch_size")
        self._shuffle, self._drop_last, self._seed = shuffle, drop_last, seed

    def __len__(self) -> int:
        whole, rest = divmod(self.examples, self.batch_size)
        return whole + bool(rest and not self._drop_last)

    def __iter__(self) -> Iterator[Any]:
        key = derive_key(self._seed, "loader", self.epoch)
        self.epoch += 1
        for number in range(len(self)):
            span = number * self.batch_size, min((number + 1) * self.batch_size, self.examples)
            chosen = shuffled(key, *span, self.examples) if self._shuffle else np.arange(*span)
            yield self.batch(chosen, derive_key(key, number))

    def batch(self, chosen: Array, key: int) -> Any:
        raise NotImplementedError


class PairBatch(NamedTuple):
    growth: Growth
    positives: Array
    negatives: Array
    """Both are [2, pairs], by the batch's numbers."""


class Links:
    """The edges that a loader goes through. Each batch's are hidden from its neighbourhoods."""

    def __init__(
        self, outlet: Outlet, edge_type: str | EdgeType | None, pairs: ArrayLike | None
    ) -> None:
        self._outlet, self.edge_type = outlet, outlet.edge_type(edge_type)
        ends = outlet.edges(self.edge_type)[0] if pairs is None else as_array(pairs)
        if ends.ndim != 2 or len(ends) != 2:
            raise InputError(f"Edges must have the shape [2, edges], not {list(ends.shape)}.")
        self.src, self.dst = (
            outlet.checked(kind, end)[1]
            for kind, end in zip(self.edge_type[::2], ends, strict=True)
        )

    def batch(self, chosen: Array, negatives: int, key: int) -> PairBatch:
        """A negative keeps `src`, and has a uniform `dst`."""
        (src_type, name, dst_type), outlet = self.edge_type, self._outlet
        src, dst = self.src[chosen], self.dst[chosen]
        draws = uniforms(derive_key(key, "negatives"), np.arange(len(src) * negatives))
        others = (draws * outlet.counts[dst_type]).astype(np.int32)
        mirror = name.removeprefix(REVERSE) if name.startswith(REVERSE) else REVERSE + name
        targets = {}
        for edge_type, ends in (
            ((dst_type, mirror, src_type), (dst, src)),
            (self.edge_type, (src, dst)),
        ):
            if step := outlet.steps.get(edge_type):
                targets[step.relation] = ends if step.reverse else ends[::-1]
        growth = Growth(outlet, outlet.client.hiding(hide(outlet.client.view, targets)), {})
        first, second = growth.add(src_type, src), growth.add(dst_type, np.append(dst, others))
        wrong = np.stack([np.repeat(first, negatives), second[len(dst) :]])
        return PairBatch(growth, np.stack([first, second[: len(dst)]]), wrong)
