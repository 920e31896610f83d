"""Score any pairs with the trained model and with each heuristic."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from distgraph.arrays import Array, Nodes
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.compaction import compact
from distgraph.sampling.pair_features import PairCounter
from distgraph.schema.graph import Relation
from distgraph.tasks.links.heuristics import heuristic_scores
from distgraph.tasks.links.scorers import LinkScorer, pair_features

MODEL, PLAIN = "model", "plain"
PAIRS_AT_ONCE = 1 << 17
Verdicts = dict[str, Array]
"""Scores by judge: MODEL, PLAIN for the embeddings alone, and each heuristic."""


class Judges:
    def __init__(
        self, client: ShardClient, embeddings: Mapping[str, NodeRows], scorer: LinkScorer
    ) -> None:
        self.client, self.scorer = client, scorer
        self.group = next(iter(embeddings.values())).group
        self._embeddings, self._counter = embeddings, PairCounter(client)

    def score(self, relation: Relation, src: Nodes, dst: Nodes) -> Verdicts:
        """Collective, though each worker brings its own pairs."""
        sources, src_slots = compact(src, self.client.count(relation.src))
        targets, dst_slots = compact(dst, self.client.count(relation.dst))
        rows = [self._embeddings[relation.src].fetch(sources)]
        rows.append(self._embeddings[relation.dst].fetch(targets))
        embeddings = torch.from_numpy(np.concatenate(rows)).to(self.scorer.plain.offset.device)
        [plain] = self.scorer.plain(embeddings, [(relation, src_slots, dst_slots + len(sources))])
        [counts] = self._counter.count(self.client, [(relation, src, dst)])
        features = pair_features(counts) if self.scorer.has_features else None
        final = self.scorer.final(relation, plain, features)
        ours = {MODEL: final.numpy(force=True), PLAIN: plain.numpy(force=True)}
        return ours | heuristic_scores(counts)


def join_verdicts(pieces: Sequence[Verdicts]) -> Verdicts:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
