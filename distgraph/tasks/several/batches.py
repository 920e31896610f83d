"""Several tasks' batches as one, in which each node is embedded once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from distgraph.nn.handover import put
from distgraph.sampling.client import ShardClient
from distgraph.sampling.compaction import compact_together
from distgraph.tasks.base import Batch, Embeddings
from distgraph.tasks.several.sharing import hidden_from_all


class Share(NamedTuple):
    """One task's part of a joined batch."""

    batch: Batch
    slots: dict[str, torch.Tensor]
    """By node type, where its seeds are among the joined ones."""

    def view(self, embeddings: Embeddings) -> tuple[Embeddings, Batch]:
        own = {
            kind: embeddings[kind].index_select(0, put(slots, embeddings[kind].device))
            for kind, slots in self.slots.items()
        }
        return {**embeddings, **own}, self.batch


def join_batches(
    client: ShardClient, node_types: Sequence[str], batches: Mapping[str, Batch]
) -> Batch:
    """Its targets are the tasks' shares, by name."""
    shares = {name: Share(batch, {}) for name, batch in batches.items()}
    seeds, repeats = {}, {}
    for kind in node_types:
        askers = [share for share in shares.values() if kind in share.batch.seeds]
        wanted = [np.empty(0, np.int32), *(share.batch.seeds[kind] for share in askers)]
        seeds[kind], (_, *slots) = compact_together(wanted, client.count(kind))
        repeats[kind] = np.zeros(len(seeds[kind]), np.int64)
        for share, found in zip(askers, slots, strict=True):
            share.slots[kind] = torch.from_numpy(found.astype(np.int64))
            np.add.at(repeats[kind], found, share.batch.repeats.get(kind, 1))
    each = list(batches.values())
    lookups = {stage: nodes for batch in each for stage, nodes in batch.lookups.items()}
    hidden = hidden_from_all([batch.hidden for batch in each])
    return Batch(seeds, sum(batch.size for batch in each), shares, repeats, lookups, hidden)


class Dealer:
    """Hands out a stream of joined batches, which holds one task's examples after another's."""

    def __init__(self, batches: Iterator[tuple[Embeddings, Batch]]) -> None:
        self._batches, self._current = batches, next(batches, None)

    def batches_of(self, name: str) -> Iterator[tuple[Embeddings, Batch]]:
        while self._current and name in self._current[1].targets:
            embeddings, batch = self._current
            yield batch.targets[name].view(embeddings)
            if name != list(batch.targets)[-1]:
                return
            self._current = next(self._batches, None)
