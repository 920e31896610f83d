"""Skip-gram on random walks as a task for any model, judged on held-out edges by cosine."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec

from distgraph.arrays import Array
from distgraph.sampling.client import ShardClient
from distgraph.sampling.negatives import Distribution
from distgraph.sampling.routes import Corpus, Few, relation_paths, round_trips, routes_along
from distgraph.sampling.walks import Bias
from distgraph.schema.graph import Relation
from distgraph.settings import Positive
from distgraph.tasks.base import Batch, Embeddings, Losses
from distgraph.tasks.links.protocol import LinkSettings
from distgraph.tasks.links.scorers import PlainScorer
from distgraph.tasks.links.task import LinkTask
from distgraph.tasks.walk_pairs import SAMPLED_PAIRS, WHOLE_PAIRS, WalkPairs


class SkipGramSettings(LinkSettings, frozen=True, kw_only=True):
    metapaths: list[str | list[str]] = msgspec.field(default_factory=list)
    walks_per_node: Few = 1
    walk_steps: Few = 9
    window: Few = 2
    negatives: Few = 5
    negative_distribution: Distribution = "uniform"
    weighted: bool = False
    p: Positive = 1.0
    q: Positive = 1.0


class SkipGram(LinkTask):
    settings_type = SkipGramSettings
    all_relations_by_default = True
    featureless = ("ids", "structural")
    learning_rate = 0.002
    table_pace = 15.0

    @classmethod
    def embedded_types(cls, settings: Any, client: ShardClient) -> list[str]:
        paths = round_trips(settings.metapaths, client.schema, "task.metapaths")
        walked = {step.start for path in paths for step in path}
        return sorted({*super().embedded_types(settings, client), *walked})

    def attach(self, width: int, relations: Sequence[Relation]) -> None:
        settings, schema = self.settings, self.client.schema
        self.make_scorer(PlainScorer("cosine", self.targets, width, relations), features=False)
        paths = round_trips(settings.metapaths, schema, "task.metapaths")
        routes = routes_along(paths or relation_paths(schema, self.targets), relations)
        bias = Bias(settings.p, settings.q, settings.weighted)
        corpus = Corpus(routes, settings, bias, width, max(1, len(relations)))
        self._pairs = WalkPairs(corpus, self, self.node_types)
        self.stages = self._pairs.contexts

    @cached_property
    def train_size(self) -> int:  # type: ignore[override]
        return self._pairs.size

    def batch_size(self, given: int | None, *, whole: bool) -> int:
        return given or self._pairs.walks_for(WHOLE_PAIRS if whole else SAMPLED_PAIRS)

    def train_batch(self, examples: Array, key: int) -> Batch:
        return self._pairs.batch(examples, key)

    def losses(self, embeddings: Embeddings, batch: Batch) -> Losses:
        vectors = [embeddings[kind] for kind in self._pairs.node_types]
        return {"task": (self._pairs.loss(vectors, embeddings, batch.targets), batch.size)}
