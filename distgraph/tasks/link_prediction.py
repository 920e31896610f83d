"""Link prediction: tell each batch's edges, hidden from the model, from random pairs."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch.nn.functional import softplus

from distgraph.arrays import Array, offsets_from
from distgraph.errors import InputError
from distgraph.nn.group import Group
from distgraph.nn.handover import put
from distgraph.sampling.client import ShardClient
from distgraph.sampling.hiding import Hidden, Newcomers, hide
from distgraph.sampling.keys import derive_key, pair_uniforms
from distgraph.sampling.negatives import Distribution, Negatives
from distgraph.sampling.pair_queries import ContactCounts, Contacts
from distgraph.sampling.queries import NeighbourAt
from distgraph.sampling.routes import Few
from distgraph.schema.graph import Relation, Step
from distgraph.tasks.base import Batch, Embeddings, Epoch, Losses
from distgraph.tasks.links.pairs import Pairs, is_known, split_by_size
from distgraph.tasks.links.protocol import LinkSettings
from distgraph.tasks.links.scorers import PlainScorer, Similarity
from distgraph.tasks.links.task import LinkTask
from distgraph.tasks.links.timeline import Examples

HIDDEN_AT_ONCE, MOST_HIDDEN = 0.1, 0.5
"""The share of the edges that a whole-graph step targets by default, and that any step may.
Targets are hidden, so a batch of all edges would leave none to learn from."""
FOR_THE_SCORER = 0.2
"""The share of the pairs that trains the feature scorer and never the embeddings. Embeddings
remember the pairs that trained them, so on those the scorer would learn to trust them too much."""


def edges_in_batch(edges: float, given: int | None, *, whole: bool) -> int:
    usual, most = math.ceil(edges * HIDDEN_AT_ONCE), math.ceil(edges * MOST_HIDDEN)
    return min(given, most) if given else min(usual, most if whole else 1024)


class LinkPredictionSettings(LinkSettings, frozen=True, kw_only=True):
    loss: Literal["logistic", "contrastive"] = "logistic"
    similarity: Similarity = "cosine"
    pair_features: bool = True
    negatives: Few = 2
    negative_distribution: Distribution = "uniform"


class LinkPrediction(LinkTask):
    settings_type = LinkPredictionSettings

    def __init__(self, settings: LinkPredictionSettings, client: ShardClient, group: Group) -> None:
        super().__init__(settings, client, group)
        self.negatives = Negatives(self.client, settings.negative_distribution)

    @cached_property
    def train_size(self) -> int:  # type: ignore[override]
        """It reads every list, which a finished run that is only loaded need not."""
        size = self.timeline.split.train_size if self.timeline else sum(self._sizes)
        if not size:
            raise InputError(
                f"No edge of {', '.join(map(str, self.targets))} is left to train on. "
                "Mark some rows as train, or choose another task.target."
            )
        return size

    @cached_property
    def epoch_size(self) -> int:
        """A pair counts once in relations that lose it together. An example hides it from them
        all, so a tenth of the edges of a hundred similar layers would hide the whole graph."""
        if self.timeline:
            return self.train_size
        view, sizes = self.client.view, dict(zip(self.targets, self._sizes, strict=True))
        total = 0
        for first in {view.group_of(r): r for r in self.targets}.values():
            together = [r for r in view.group_of(first) if r in sizes]
            steps = tuple(Step(r, r.src != first.src) for r in together)
            counts = self.client.scan(ContactCounts(Contacts(steps))) if steps[1:] else ()
            total += max(sum(int(n.sum()) for _, n in counts), *map(sizes.__getitem__, together))
        return total

    @cached_property
    def _offsets(self) -> list[Array]:
        """An example is an entry of a neighbour list, found without listing the edges."""
        return [offsets_from(self.client.degrees(Step(r))) for r in self.targets]

    @property
    def _sizes(self) -> list[int]:
        return [int(offsets[-1]) for offsets in self._offsets]

    def attach(self, width: int, relations: Sequence[Relation]) -> None:
        settings = self.settings
        plain = PlainScorer(settings.similarity, self.targets, width, relations)
        self.make_scorer(plain, features=settings.pair_features)
        if settings.loss == "contrastive":
            # This loss ignores the offset, and Adam would make full steps of rounding errors.
            plain.offset.requires_grad_(False)

    def batch_size(self, given: int | None, *, whole: bool) -> int:
        # An undirected edge is two examples, and either hides it.
        twice = any(relation in self.client.view.undirected for relation in self.targets)
        return edges_in_batch(self.epoch_size / (1 + twice), given, whole=whole)

    def begin_epoch(self, epoch: Epoch) -> bool:
        if self.timeline:
            self.timeline.begin_epoch(epoch.number)
        return False

    def pick(self, key: int, number: int, size: int) -> Array:
        pick = self.timeline.split.pick if self.timeline else super().pick
        return pick(key, number, size)

    def train_batch(self, examples: Array, key: int) -> Batch:
        edges, hidden = (
            self.timeline.batch(examples) if self.timeline else self._edges(examples, key)
        )
        pairs, described = [], []
        for relation, entry, src, dst in edges:
            mine = self.nearby_share(relation.src, src)
            parts = {False: mine}
            if self.scorer.has_features:
                apart = pair_uniforms(derive_key("scorer"), src[mine], dst[mine]) < FOR_THE_SCORER
                parts = {False: mine[~apart], True: mine[apart]}
            for for_scorer, part in parts.items():
                own = Pairs(relation, src[part], dst[part], np.ones(len(part), np.bool_))
                pairs.append(self._with_negatives(own, entry[part], key, for_scorer=for_scorer))
                described.append(for_scorer)
        size = sum(map(len, pairs)) // (1 + self.settings.negatives)
        return self.pair_batch(self.client.hiding(hidden), pairs, described, size)

    def losses(self, embeddings: Embeddings, batch: Batch) -> Losses:
        terms: dict[str, list[torch.Tensor]] = {}
        for scored, (_, logits) in zip(batch.targets, self.score(embeddings, batch), strict=True):
            rows = logits.view(-1, 1 + self.settings.negatives)
            # A drawn pair that is an edge after all counts as neither.
            real = put(scored.pairs.exists, logits.device).view_as(rows)
            edge, others = rows[:, 0], rows[:, 1:].masked_fill(real[:, 1:], -1e4)
            if self._is_logistic(for_scorer=scored.features is not None):
                loss = softplus(-edge) + softplus(others).mean(1)
            else:
                loss = softplus(others.logsumexp(1) - edge)
            terms.setdefault("task" if scored.features is None else "scorer", []).append(loss)
        return {name: (torch.cat(each).sum(), sum(map(len, each))) for name, each in terms.items()}

    def _edges(self, examples: Array, key: int) -> tuple[list[Examples], Hidden]:
        edges, entries = [], split_by_size(examples, self._sizes)
        for relation, offsets, entry in zip(self.targets, self._offsets, entries, strict=True):
            src = (np.searchsorted(offsets, entry, side="right") - 1).astype(np.int32)
            dst = self.client.ask(NeighbourAt(Step(relation)), src, entry - offsets[src])
            edges.append((relation, entry, src, dst))
        newcomers = Newcomers(key, self.client.view) if self.settings.inductive else None
        return edges, hide(self.client.view, {r: (a, b) for r, _, a, b in edges}, newcomers)

    def _is_logistic(self, *, for_scorer: bool) -> bool:
        """Always for the feature scorer, whose scores are compared across sources too."""
        return for_scorer or self.settings.loss == "logistic"

    def _with_negatives(self, edges: Pairs, entry: Array, key: int, *, for_scorer: bool) -> Pairs:
        """Each edge, then its negatives. For a logistic loss, every other one has a new src too."""
        relation, src, dst = edges.relation, edges.src, edges.dst
        columns = 1 + self.settings.negatives
        counters = entry[:, None] * columns + np.arange(columns)
        sources = self.negatives.draw(relation.src, derive_key(key, relation, "src"), counters)
        targets = self.negatives.draw(relation.dst, derive_key(key, relation, "dst"), counters)
        sources[:, 1 :: 2 if self._is_logistic(for_scorer=for_scorer) else 1] = src[:, None]
        sources[:, 0], targets[:, 0] = src, dst
        exists = is_known(self.client, relation, sources.ravel(), targets.ravel())
        return Pairs(relation, sources.ravel(), targets.ravel(), exists)
