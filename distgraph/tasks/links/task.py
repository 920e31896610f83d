"""The base of tasks that are judged on held-out edges: their graph, scorer and validation."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
import torch

from distgraph.arrays import Array
from distgraph.nn.group import Group
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.pair_features import PairCounter
from distgraph.tasks.base import MOST_VALIDATED, Batch, Embeddings, Predict, Scores, Task, average
from distgraph.tasks.links.evaluation import Evaluation
from distgraph.tasks.links.judges import Judges
from distgraph.tasks.links.metrics import pair_metrics
from distgraph.tasks.links.pairs import Pairs, Role, held_out, split_by_size
from distgraph.tasks.links.protocol import (
    LinkSettings,
    choose_targets,
    links_by_time,
    training_graph,
)
from distgraph.tasks.links.scorers import LinkScorer, PlainScorer, pair_features
from distgraph.tasks.links.seeds import gather_seeds
from distgraph.tasks.links.timeline import Timeline
from distgraph.tasks.time_split import unused_times

WEIGHT_OF_PLAIN = 0.1
"""The counts alone can saturate the score within an epoch. The embeddings are exported too, so
early stopping also waits for their own score."""


class Scored(NamedTuple):
    """Pairs of one relation in a batch."""

    pairs: Pairs
    src_slots: Array
    dst_slots: Array
    features: torch.Tensor | None


class LinkTask(Task):
    all_relations_by_default: ClassVar[bool] = False
    # A similarity learned under heavy dropout is at another scale without it.
    model_defaults: ClassVar[Mapping[str, Any]] = {"dropout": 0.1}
    learning_rate = 0.01
    prior = 0.0

    def __init__(self, settings: LinkSettings, client: ShardClient, group: Group) -> None:
        targets = choose_targets(settings, client, all_by_default=self.all_relations_by_default)
        by_time = links_by_time(settings, client, targets)
        settings = msgspec.structs.replace(settings, target=[*map(str, targets)], by_time=by_time)
        timeline = Timeline(settings, client, targets) if by_time else None
        graph = timeline.split.training if timeline else training_graph(settings, client, targets)
        super().__init__(settings, graph, group)
        self.targets, self.timeline = targets, timeline
        self.notes += timeline.split.notes if timeline else unused_times(client)
        if timeline:
            self.final_client = timeline.split.everything
        if settings.inductive:
            self.final_client = self.client.viewing(edges="revealed")
        self.counter = PairCounter(self.client)
        for relations in () if settings.strict else self.client.view.groups:
            names = " and ".join(map(str, relations))
            self.notes.append(f"{names} join the same pairs, so a pair is held out of all of them.")

    @classmethod
    def embedded_types(cls, settings: LinkSettings, client: ShardClient) -> list[str]:
        targets = choose_targets(settings, client, all_by_default=cls.all_relations_by_default)
        return sorted({end for target in targets for end in (target.src, target.dst)})

    def make_scorer(self, plain: PlainScorer, *, features: bool) -> None:
        steps = [len(self.counter.link_steps(relation)) for relation in self.targets]
        self.scorer = LinkScorer(plain, steps if features else [])

    @property
    def valid_size(self) -> int:
        return sum(map(len, self._valid))

    def valid_batch(self, examples: Array) -> Batch:
        positions = split_by_size(self.group.share(examples), list(map(len, self._valid)))
        pairs = [valid[chosen] for valid, chosen in zip(self._valid, positions, strict=True)]
        return self.pair_batch(
            self.client, pairs, [self.scorer.has_features] * len(pairs), sum(map(len, pairs))
        )

    def pair_batch(
        self, client: ShardClient, pairs: Sequence[Pairs], described: Sequence[bool], size: int
    ) -> Batch:
        """`described` says which of the pairs get features, which `client` computes."""
        ends = [end for p in pairs for end in ((p.relation.src, p.src), (p.relation.dst, p.dst))]
        seeds = gather_seeds(client, self.node_types, ends)
        wanted = [(p.relation, p.src, p.dst) for p in itertools.compress(pairs, described)]
        features = map(pair_features, self.counter.count(client, wanted))
        scored = [
            Scored(p, src, dst, next(features) if has_features else None)
            for p, src, dst, has_features in zip(
                pairs, seeds.slots[::2], seeds.slots[1::2], described, strict=True
            )
        ]
        return Batch(
            seeds.nodes,
            size,
            scored,
            seeds.repeats,
            hidden=client.hidden,
            newcomers=client.hidden.newcomers,
        )

    def score(
        self, embeddings: Embeddings, batch: Batch
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each of the batch's sets of pairs: the plain logits, and the final ones."""
        rows = torch.cat([embeddings[kind] for kind in self.node_types])
        slots = [(s.pairs.relation, s.src_slots, s.dst_slots) for s in batch.targets]
        return [
            (plain, self.scorer.final(s.pairs.relation, plain, s.features))
            for s, plain in zip(batch.targets, self.scorer.plain(rows, slots), strict=True)
        ]

    def validate(self, batches: Iterator[tuple[Embeddings, Batch]]) -> tuple[Scores, float]:
        pieces: list[list[Array]] = [[] for _ in self._valid]
        for embeddings, batch in batches:
            scores = self.score(embeddings, batch)
            for piece, scored, logits in zip(pieces, batch.targets, scores, strict=True):
                piece.append(
                    np.vstack([scored.pairs.exists, torch.stack(logits).numpy(force=True)])
                )
        everyone = zip(*self.group.gather([np.hstack(piece) for piece in pieces]), strict=True)
        joined = [np.hstack(parts) for parts in everyone]
        final = average(pair_metrics(exists > 0, logits) for exists, _, logits in joined)
        if not self.scorer.has_features:
            return final, -final["auc"]
        plain = average(pair_metrics(exists > 0, logits) for exists, logits, _ in joined)["auc"]
        return final | {"plain_auc": plain}, -final["auc"] - WEIGHT_OF_PLAIN * plain

    def scoring(self) -> dict[str, Any]:
        plain = self.scorer.plain
        scoring: dict[str, Any] = {"name": self.scorer.name, "similarity": plain.similarity}
        if plain.diagonal is not None:
            scoring["diagonal"] = dict(
                zip(map(str, self.targets), plain.diagonal.tolist(), strict=True)
            )
        return scoring

    def evaluate(self, embeddings: Mapping[str, NodeRows], predict: Predict) -> dict[str, Any]:
        def judges(role: Role) -> Judges:
            if not self.timeline:
                return final
            graph = self.timeline.split.graph_for(role)
            unchanged = graph.view == self.final_client.view
            return Judges(graph, embeddings if unchanged else self.embed_from(graph), self.scorer)

        counter = self.counter if self.final_client.view == self.client.view else None
        final = Judges(self.final_client, embeddings, self.scorer, counter)
        metrics = Evaluation(self.settings, self.client, judges).run(self.targets, predict)
        if self.timeline:
            repeats = "in the graph, but only a pair's first edge is an example"
            metrics["protocol"] |= self.timeline.split.protocol() | {"repeats": repeats}
        return metrics

    @cached_property
    def _valid(self) -> list[Pairs]:
        most, negatives = MOST_VALIDATED // len(self.targets), self.settings.eval_negatives
        found = (held_out(self.client, r, "valid", negatives, most) for r in self.targets)
        return [pairs for pairs in found if pairs.exists.any() and not pairs.exists.all()]
