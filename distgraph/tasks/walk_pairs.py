"""The skip-gram objective: a node's vector predicts the nodes near it in a random walk.

An example is one walk. It is drawn when its batch is, so pairs are never listed or stored.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError
from distgraph.nn.windows import Windows, window_loss
from distgraph.sampling.compaction import compact
from distgraph.sampling.hiding import Newcomers
from distgraph.sampling.keys import derive_key
from distgraph.sampling.negatives import Negatives
from distgraph.sampling.routes import Corpus, Route
from distgraph.sampling.stages import Learned, Stage, unchanged
from distgraph.sampling.untyped import Numbering
from distgraph.tasks.base import Batch, Embeddings, Task
from distgraph.tasks.links.pairs import split_by_size

WHOLE_PAIRS, SAMPLED_PAIRS = 65_536, 8192
"""About the pairs in a batch of the default size, for a model that reads neighbours."""


class _Drawn(NamedTuple):
    nodes: Nodes
    """[walks, places, 1 + negatives]: the walk's own node first."""
    vectors: Nodes
    """[walks, places]: which of that node's vectors is trained; -1 after a dead end."""


class WalkPairs:
    """Batches and their loss, for `task`, on its training graph."""

    def __init__(self, corpus: Corpus, task: Task, unwalked: Sequence[str] = ()) -> None:
        """`unwalked` types are embedded too, whether or not a walk reaches them."""
        self._corpus, self._shape, self._task = corpus, corpus.shape, task
        client = task.client
        paths = [route.path or client.schema.steps_from(route.start) for route in corpus.routes]
        corpus.bias.check(client.store, [tuple(path) for path in paths])
        self._numbering = Numbering(client.store)
        self._negatives = Negatives(client, self._shape.negative_distribution)
        walked = {*corpus.node_types(), *unwalked}
        self.node_types = [kind for kind in self._numbering.types if kind in walked]
        self._context_vectors = corpus.vectors if corpus.separate else 1
        width = corpus.width * self._context_vectors
        self.contexts = [
            Stage(f"context/{kind}", kind, (Learned(width, 0.0),), unchanged)
            for kind in self.node_types
        ]

    @cached_property
    def size(self) -> int:
        """It reads every list, which a finished run that is only loaded need not."""
        if not (size := sum(self._sizes)):
            raise InputError(
                "No edge is left to walk along. Mark some rows as train, or choose other "
                "metapaths or another task.target."
            )
        return size

    @cached_property
    def _starts(self) -> list[Array]:
        return [route.starts(self._task.client) for route in self._corpus.routes]

    @property
    def _sizes(self) -> list[int]:
        return [len(starts) * self._shape.walks_per_node for starts in self._starts]

    def walks_for(self, pairs: int) -> int:
        """How many walks have about this many pairs."""
        steps = self._shape.walk_steps
        return max(1, pairs // (2 * steps * min(self._shape.window, steps)))

    def batch(self, examples: Array, key: int) -> Batch:
        """This worker's share. Its seeds are the walks' nodes, and its size counts pairs."""
        corpus, view = self._corpus, self._task.client.view
        numbers = split_by_size(examples, self._sizes)
        drawn = [
            self._draw(route, starts, chosen, derive_key(key, "walks", number))
            for number, (route, starts, chosen) in enumerate(
                zip(corpus.routes, self._starts, numbers, strict=True)
            )
        ]
        nodes, vectors = map(np.concatenate, zip(*drawn, strict=True))
        alive = vectors >= 0
        seeds, centres = self._distinct(np.ascontiguousarray(nodes[..., 0]))
        counts = np.bincount(centres[alive], minlength=sum(map(len, seeds.values())))
        bounds = np.cumsum([len(own) for own in seeds.values()])[:-1]
        repeats = dict(zip(seeds, np.split(counts, bounds), strict=True))
        wanted, contexts = self._distinct(nodes)
        if corpus.separate:
            contexts = contexts * corpus.vectors + vectors.clip(min=0)[..., None]
        reach = min(self._shape.window, self._shape.walk_steps)
        windows = Windows(np.where(alive, centres * corpus.vectors + vectors, -1), contexts, reach)
        lookups = {stage: wanted[stage.node_type] for stage in self.contexts}
        newcomers = Newcomers(key, view) if view.inductive else None
        return Batch(seeds, windows.pairs(), windows, repeats, lookups, newcomers=newcomers)

    def loss(
        self, vectors: Sequence[torch.Tensor], embeddings: Embeddings, windows: Windows
    ) -> torch.Tensor:
        """`vectors` are those of the batch's seeds, for each of `node_types`."""
        contexts = [embeddings[stage.name] for stage in self.contexts]
        left, right = (
            (parts[0] if len(parts) == 1 else torch.cat(list(parts))).reshape(
                -1, self._corpus.width
            )
            for parts in (vectors, contexts)
        )
        # The offset is the logit of a pair being real, which the vectors then need not encode.
        return window_loss(left, right, windows, -math.log(self._shape.negatives))

    def _draw(self, route: Route, starts: Nodes, numbers: Array, key: int) -> _Drawn:
        shape, task, count = self._shape, self._task, max(1, len(starts))
        numbers = numbers[task.nearby_share(route.start, starts[numbers % count])]
        repetitions, positions = np.divmod(numbers, count)
        walks = route.walk(
            task.client, starts[positions], repetitions, shape.walk_steps, key, self._corpus.bias
        )
        places, drawn = shape.walk_steps + 1, 1 + shape.negatives
        nodes = np.empty((len(walks), places, drawn), np.int32)
        nodes[..., 0] = np.where(walks < 0, walks[:, :1], walks)
        own = np.arange(places * shape.negatives).reshape(places, -1)
        types: Sequence[str | None] = route.types() or [None]
        for phase, kind in enumerate(types):
            counters = numbers[:, None, None] * own.size + own[phase :: len(types)]
            negatives = self._negatives.draw(kind, derive_key(key, "negatives"), counters)
            first = 0 if kind is None else self._numbering.first[kind]
            nodes[:, phase :: len(types), 1:] = negatives + first
        vectors = np.resize(np.array(route.vectors, np.int32), places)
        return _Drawn(nodes, np.where(walks < 0, -1, vectors))

    def _distinct(self, nodes: Nodes) -> tuple[dict[str, Nodes], Nodes]:
        """By type, and where the given nodes are once the types' rows are laid end to end."""
        numbering = self._numbering
        distinct, slots = compact(nodes.ravel(), numbering.total)
        spans = zip(
            numbering.types, pairwise(np.searchsorted(distinct, numbering.bounds)), strict=True
        )
        by_type = {kind: distinct[a:b] - numbering.first[kind] for kind, (a, b) in spans}
        return {kind: by_type[kind] for kind in self.node_types}, slots.reshape(nodes.shape)
