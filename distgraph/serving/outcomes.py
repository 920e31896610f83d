"""What an explanation is about: a number for each node or pair, with and without a removal."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import torch
from torch.nn.functional import cosine_similarity

from distgraph.arrays import Array, Floats, Nodes
from distgraph.sampling.client import ShardClient
from distgraph.sampling.pair_features import PairCounts
from distgraph.schema.graph import Relation
from distgraph.serving.contacts import NearbyCounter
from distgraph.serving.pairs import MixedPairs
from distgraph.serving.propagated import Propagated
from distgraph.serving.removal import Removed
from distgraph.tasks.edges.task import EdgeTask
from distgraph.tasks.links.scorers import LinkScorer, pair_features
from distgraph.tasks.nodes.task import NodeTask

Rows = Mapping[str, torch.Tensor]
"""By end of a pair, or under "id", a vector for each node or pair."""


class Outcome(Protocol):
    def __call__(self, rows: Rows, removed: Removed | None) -> Floats:
        """The first call is the one without a removal."""


class LinkScore:
    """The pairs are between the same two types."""

    def __init__(self, client: ShardClient, scorer: LinkScorer, pairs: MixedPairs) -> None:
        self._client, self._scorer, self._pairs = client, scorer, pairs
        self._groups, self._counter = pairs.by_relation(), NearbyCounter(client)
        wanted = [(r, pairs.src[rows], pairs.dst[rows]) for r, rows in self._groups]
        self._counts = self._counter.count(client, wanted) if scorer.has_features else []
        self._links = [
            np.array([self._client.store.relation[s.relation] for s in self._counter.link_steps(r)])
            for r, _ in self._groups
        ]

    def __call__(self, rows: Rows, removed: Removed | None) -> Floats:
        size, counts = len(self._pairs), self._counts
        slots = [(relation, own, own + size) for relation, own in self._groups]
        plains = self._scorer.plain(torch.cat([rows["src"], rows["dst"]]), slots)
        if counts and isinstance(removed, Relation):
            counts = self._without(removed)
        scores = np.empty(size, np.float32)
        for n, ((relation, own), plain) in enumerate(zip(self._groups, plains, strict=True)):
            features = pair_features(counts[n]) if counts else None
            scores[own] = self._scorer.final(relation, plain, features).numpy()
        return scores

    def _without(self, removed: Relation) -> list[PairCounts]:
        client, pairs = self._client, self._pairs
        anew = self._counter.overall_without(removed, self._groups[0][0], pairs.src, pairs.dst)
        return [
            PairCounts(
                anew[rows],
                counts.within * np.float32(relation != removed),
                counts.links & (links != client.store.relation[removed]),
                counts.flags,
            )
            for (relation, rows), counts, links in zip(
                self._groups, self._counts, self._links, strict=True
            )
        ]


class Label:
    """The predicted number, or the log-odds of the class or label that was the most probable."""

    def __init__(
        self, head: NodeTask | EdgeTask, nodes: Nodes, propagated: Propagated | None = None
    ) -> None:
        self._head, self._nodes, self._propagated = head, nodes, propagated
        self._chosen: torch.Tensor | None = None
        self.is_number = head.settings.kind.endswith("regression")

    def __call__(self, rows: Rows, removed: Removed | None) -> Floats:
        head, vectors = self._head, list(rows.values())
        if self.is_number:
            column = head.label_table(*(each.numpy() for each in vectors))["prediction"]
            return np.array(column.to_pylist(), np.float32)
        if self._propagated:
            logits = self._propagated.logits(self._nodes, vectors[0].numpy(), removed)
        else:
            logits = (
                head.pair_outputs(*vectors) if isinstance(head, EdgeTask) else head.head(*vectors)
            )
        if self._chosen is None:
            self._chosen = logits.argmax(1, keepdim=True)
        own = logits.gather(1, self._chosen)[:, 0]
        if "multi-label" in head.settings.kind:
            return own.numpy()
        return (own - logits.scatter(1, self._chosen, -torch.inf).logsumexp(1)).numpy()


class Likeness:
    """For a node that has no label: the cosine of its embedding and the whole one."""

    _whole: torch.Tensor

    def __call__(self, rows: Rows, removed: Removed | None) -> Array:
        if removed is None:
            self._whole = rows["id"].flatten(1)
        return cosine_similarity(rows["id"].flatten(1), self._whole).numpy()
