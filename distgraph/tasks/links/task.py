"""The base of tasks that are judged on held-out edges: their graph, scorer and validation."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
import torch
from torch import nn

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.nn.group import Group
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import keyed_subset
from distgraph.sampling.negatives import Negatives
from distgraph.sampling.pair_features import PairCounter, PairCounts
from distgraph.schema.graph import Relation, Step
from distgraph.tasks.base import Batch, Embeddings, Predict, Scores, Task
from distgraph.tasks.links.evaluation import Evaluation
from distgraph.tasks.links.metrics import average, pair_metrics
from distgraph.tasks.links.pairs import Pairs, held_out, split_by_size
from distgraph.tasks.links.protocol import LinkSettings, choose_targets, training_graph
from distgraph.tasks.links.scorers import FeatureScorer, PlainScorer, Similarity, pair_features
from distgraph.tasks.links.seeds import gather_seeds

MOST_VALIDATED = 100_000
"""Pairs scored after each epoch. The final figures use all of them."""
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
        settings = msgspec.structs.replace(settings, target=[str(target) for target in targets])
        super().__init__(settings, training_graph(settings, client, targets), group)
        self.targets = targets
        self.node_types = sorted({end for target in targets for end in (target.src, target.dst)})
        self.degrees = {step: self.client.degrees(step) for step in map(Step, targets)}
        if not any(degrees.any() for degrees in self.degrees.values()):
            raise InputError(
                f"No edge of {', '.join(map(str, targets))} is left to train on. "
                "Mark some rows as train, or choose another task.target."
            )
        if settings.inductive:
            self.final_client = self.client.viewing(edges="revealed")
            self.unseen_rate = settings.hidden_fraction
        self.negatives = Negatives(self.client, settings.negative_distribution)
        self.counter = PairCounter(self.client)
        self.feature_scorers = nn.ModuleList()
        """One for each target, or none."""
        for relations in () if settings.strict else self.client.view.groups:
            names = " and ".join(map(str, relations))
            self.notes.append(f"{names} join the same pairs, so a pair is held out of all of them.")

    def make_scorer(
        self, similarity: Similarity, width: int, embedded: Sequence[Relation], *, features: bool
    ) -> None:
        self.plain = PlainScorer(similarity, self.targets, width, embedded)
        for relation in self.targets if features else ():
            self.feature_scorers.append(FeatureScorer(len(self.counter.link_steps(relation))))

    @cached_property
    def valid_size(self) -> int:  # type: ignore[override]
        return sum(map(len, self._valid))

    def valid_batch(self, examples: Array) -> Batch:
        positions = split_by_size(self.group.share(examples), list(map(len, self._valid)))
        pairs = [valid[chosen] for valid, chosen in zip(self._valid, positions, strict=True)]
        return self.pair_batch(self.client, pairs, [bool(self.feature_scorers)] * len(pairs))

    def pair_batch(
        self, client: ShardClient, pairs: Sequence[Pairs], described: Sequence[bool]
    ) -> Batch:
        """`described` says which of the pairs get features, which `client` computes."""
        ends = [end for p in pairs for end in ((p.relation.src, p.src), (p.relation.dst, p.dst))]
        seeds = gather_seeds(client, self.node_types, ends)
        counts = iter(
            self.counter.count(
                client,
                [(p.relation, p.src, p.dst) for p, d in zip(pairs, described, strict=True) if d],
            )
        )
        scored = [
            Scored(
                p,
                seeds.slots[2 * n],
                seeds.slots[2 * n + 1],
                pair_features(next(counts)) if wanted else None,
            )
            for n, (p, wanted) in enumerate(zip(pairs, described, strict=True))
        ]
        edges = sum(int(p.exists.sum()) for p in pairs)
        return Batch(seeds.nodes, edges, scored, seeds.repeats, hidden=client.hidden)

    def score(
        self, embeddings: Embeddings, batch: Batch
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """For each of the batch's sets of pairs: the plain logits, and the final ones."""
        vectors = self.plain.vectors(torch.cat([embeddings[kind] for kind in self.node_types]))
        plain = self.plain(
            vectors, [(s.pairs.relation, s.src_slots, s.dst_slots) for s in batch.targets]
        )
        return [
            (
                logits,
                logits
                if s.features is None
                else self.combine(s.pairs.relation, logits, s.features),
            )
            for s, logits in zip(batch.targets, plain, strict=True)
        ]

    def combine(
        self, relation: Relation, plain: torch.Tensor, features: torch.Tensor
    ) -> torch.Tensor:
        # Detached, so that embeddings learn to stand alone rather than to patch the counts.
        return self.feature_scorers[self.plain.number[relation]](plain.detach(), features)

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
        if not self.feature_scorers:
            return final, -final["auc"]
        plain = average(pair_metrics(exists > 0, logits) for exists, logits, _ in joined)["auc"]
        return final | {"plain_auc": plain}, -final["auc"] - WEIGHT_OF_PLAIN * plain

    def evaluate(self, embeddings: Mapping[str, NodeRows], predict: Predict) -> dict[str, Any]:
        def final(relation: Relation, plain: torch.Tensor, counts: PairCounts) -> torch.Tensor:
            return self.combine(relation, plain, pair_features(counts))

        evaluation = Evaluation(
            self.settings,
            self.client,
            self.final_client,
            embeddings,
            self.plain,
            final if self.feature_scorers else None,
        )
        return evaluation.run(self.targets, predict)

    @cached_property
    def _valid(self) -> list[Pairs]:
        found = []
        for relation in self.targets:
            pairs = held_out(self.client, relation, "valid", self.settings.eval_negatives)
            pairs = pairs[
                keyed_subset(np.arange(len(pairs)), MOST_VALIDATED // len(self.targets), "valid")
            ]
            if pairs.exists.any() and not pairs.exists.all():
                found.append(pairs)
        return found
