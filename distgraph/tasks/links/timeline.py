"""Under a split by time, the examples of a link task: each pair's first edge, in order of time."""

from collections.abc import Sequence

import numpy as np

from distgraph.arrays import Array, Nodes, pair_keys
from distgraph.sampling.client import ShardClient
from distgraph.sampling.first_edges import FirstEdges, first_edges
from distgraph.sampling.hiding import Hidden
from distgraph.sampling.horizons import Horizon
from distgraph.schema.graph import Relation, Step
from distgraph.store.times import is_timed
from distgraph.tasks.links.protocol import LinkSettings, without_given_split
from distgraph.tasks.time_split import TimeSplit, in_time_order

MOST_LISTED = 20_000_000
"""Each worker lists the examples. More edges than this are divided into parts, one an epoch."""
Examples = tuple[Relation, Array, Nodes, Nodes]
"""One relation's part of a batch: the examples' numbers, and their two ends."""


class Timeline:
    def __init__(
        self, settings: LinkSettings, client: ShardClient, targets: Sequence[Relation]
    ) -> None:
        store = client.store
        self._targets = [relation for relation in targets if is_timed(store, relation)]
        self._client = client = without_given_split(client, self._targets)
        edges = sum(store.relation_info(relation).count for relation in self._targets)
        self._parts = max(1, -(-edges // MOST_LISTED))
        self._list(0)
        fractions = settings.valid_fraction, settings.test_fraction
        self.split = TimeSplit(settings, fractions, self._times, client)

    def begin_epoch(self, number: int) -> None:
        if (number - 1) % self._parts != self._part:
            self._list((number - 1) % self._parts)

    def batch(self, examples: Array) -> tuple[list[Examples], Hidden]:
        """Also returns what the examples must not see."""
        # Parts differ a little in size, and epochs may not.
        listed = np.searchsorted(self._times, self.split.valid_from)
        places = (examples * listed // self.split.train_size)[: len(examples) * bool(listed)]
        edges = []
        for number, relation in enumerate(self._targets):
            own = places[self._relations[places] == number]
            edges.append((relation, own, self._src[own], self._dst[own]))
        earliest = self._times[places].min(initial=self.split.valid_from)
        return edges, Hidden(horizon=Horizon(float(earliest)))

    def _list(self, part: int) -> None:
        pieces = [
            (np.full(len(src), number, np.int32), src, dst, times)
            for number, relation in enumerate(self._targets)
            for src, dst, times in first_edges(
                self._client, FirstEdges(Step(relation), part=part, parts=self._parts)
            )
        ]
        columns = [np.concatenate(column) for column in zip(*pieces, strict=True)]
        del pieces
        order = in_time_order(columns[3], pair_keys(columns[1], columns[2]))
        self._relations, self._src, self._dst, self._times = (c[order] for c in columns)
        self._part = part
