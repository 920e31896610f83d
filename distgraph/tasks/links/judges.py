"""Score any pairs with the trained model and with each heuristic."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from distgraph.arrays import Array, Floats, Nodes
from distgraph.nn.rows import Exchange, NodeRows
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
        self,
        client: ShardClient,
        embeddings: Mapping[str, NodeRows],
        scorer: LinkScorer,
        counter: PairCounter | None = None,
    ) -> None:
        """`counter` is one for `client` that may have counted all nodes' contacts already."""
        self.client, self.scorer = client, scorer
        self.group = next(iter(embeddings.values())).group
        self._embeddings, self._counter = embeddings, counter or PairCounter(client)

    def score(self, relation: Relation, src: Nodes, dst: Nodes) -> Verdicts:
        """Collective, though each worker brings its own pairs."""
        sources, src_slots = compact(src, self.client.count(relation.src))
        targets, dst_slots = compact(dst, self.client.count(relation.dst))
        rows = [self._fetch(relation, relation.src, sources)]
        rows.append(self._fetch(relation, relation.dst, targets))
        embeddings = torch.from_numpy(np.concatenate(rows)).to(self.scorer.plain.offset.device)
        [plain] = self.scorer.plain(embeddings, [(relation, src_slots, dst_slots + len(sources))])
        [counts] = self._counter.count(self.client, [(relation, src, dst)])
        features = pair_features(counts) if self.scorer.has_features else None
        final = self.scorer.final(relation, plain, features)
        ours = {MODEL: final.numpy(force=True), PLAIN: plain.numpy(force=True)}
        return ours | heuristic_scores(counts)

    def _fetch(self, relation: Relation, node_type: str, nodes: Nodes) -> Floats:
        """Of a multi-embedding, only the relation's own vectors."""
        local, exchange = self._embeddings[node_type].local, Exchange(nodes, self.group)
        exchange.rows = self.scorer.plain.rows(exchange.rows, relation, local).astype(np.int32)
        return exchange.fetch(local.reshape(-1, local.shape[-1]))


def join_verdicts(pieces: Sequence[Verdicts]) -> Verdicts:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
