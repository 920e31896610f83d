"""The final figures for held-out edges: the model beside the heuristics, on the same pairs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array, Nodes, chunks
from distgraph.sampling.client import ShardClient
from distgraph.sampling.queries import Degrees
from distgraph.schema.graph import Relation, Step
from distgraph.store.buffers import to_arrow
from distgraph.tasks.base import Predict, Scores, average
from distgraph.tasks.links.judges import (
    MODEL,
    PAIRS_AT_ONCE,
    PLAIN,
    Judges,
    Verdicts,
    join_verdicts,
)
from distgraph.tasks.links.metrics import pair_metrics
from distgraph.tasks.links.pairs import Pairs, Role, evaluated_share, held_out, repeats
from distgraph.tasks.links.protocol import LinkSettings
from distgraph.tasks.links.ranking import default_ranked_nodes, rank_edges

PROTOCOL = (
    "by_time",
    "strict",
    "inductive",
    "folds",
    "fold",
    "keep_echoes",
    "split_seed",
    "eval_negatives",
)


class Evaluation:
    """Every method is collective. Workers score their shares, and all get the figures."""

    def __init__(
        self, settings: LinkSettings, training: ShardClient, judges: Callable[[Role], Judges]
    ) -> None:
        self._settings, self._training, self._judges_for = settings, training, judges

    def run(self, targets: Sequence[Relation], predict: Predict) -> dict[str, Any]:
        short_name = self._training.schema.short_name
        valid = self._validate(targets)
        self._judges = self._judges_for("test")
        self._group, self._scorer = self._judges.group, self._judges.scorer
        each: dict[str, dict[str, Any]] = {
            short_name(r): {"valid": valid[r]} | self._relation(r, len(targets), predict)
            for r in targets
        }
        sections = list(each.values())
        metrics: dict[str, Any] = {"scorer": self._scorer.name}
        for name in ("valid", "test", "warm", "cold"):
            metrics[name] = average(section[name] for section in sections)
        if self._scorer.has_features:
            alone = average(section[PLAIN] for section in sections)
            metrics[PLAIN] = {"scorer": self._scorer.plain.similarity, "test": alone}
        metrics["baselines"] = {
            name: average(section["baselines"][name] for section in sections)
            for name in sections[0]["baselines"]
        }
        protocol = {key: getattr(self._settings, key) for key in PROTOCOL}
        return metrics | {"relations": each, "protocol": protocol}

    def _validate(self, targets: Sequence[Relation]) -> dict[Relation, Scores]:
        """On its own, so that its embeddings are freed before those for the test are made."""
        judges = self._judges_for("valid")
        judged = ((relation, *self._judge(judges, relation, "valid")) for relation in targets)
        return {r: pair_metrics(pairs.exists, verdicts[MODEL]) for r, pairs, verdicts in judged}

    def _relation(self, relation: Relation, targets: int, predict: Predict) -> dict[str, Any]:
        settings = self._settings
        test, verdicts = self._judge(self._judges, relation, "test")
        mine = self._group.share(np.arange(len(test)))
        table = self._table(test[mine], verdicts[MODEL][mine])
        predict(self._training.schema.short_name(relation), table)
        step = Step(relation)
        cold = self._lacks_edges(step, test.src) | self._lacks_edges(step.back(), test.dst)
        most = 2 * len(test) if settings.ranked_nodes == "all" else settings.ranked_nodes
        if most is None:
            most = default_ranked_nodes(self._training.count(relation.dst), targets)
        edges = test.exists
        ranked, queries = rank_edges(self._judges, test[edges], cold[edges], most, settings.top_k)

        def figures(judge: str, among: Array | slice = slice(None), name: str = "") -> Scores:
            return pair_metrics(edges[among], verdicts[judge][among]) | ranked.get(
                name or judge, {}
            )

        return {
            "test": figures(MODEL),
            "warm": figures(MODEL, ~cold | ~edges, "warm"),
            "cold": figures(MODEL, cold | ~edges, "cold"),
            **({PLAIN: figures(PLAIN)} if self._scorer.has_features else {}),
            "baselines": {name: figures(name) for name in verdicts if name not in (MODEL, PLAIN)},
            "counts": {
                "edges": int(edges.sum()),
                "non_edges": int((~edges).sum()),
                "cold_edges": int(cold[edges].sum()),
                **({"repeats": repeats(self._training, relation)} if settings.by_time else {}),
                "ranked_nodes": queries,
                "share": evaluated_share(
                    self._training, relation, "test", settings.evaluated_edges
                ),
            },
        }

    def _judge(self, judges: Judges, relation: Relation, role: Role) -> tuple[Pairs, Verdicts]:
        settings, pieces = self._settings, []
        pairs = held_out(
            self._training, relation, role, settings.eval_negatives, settings.evaluated_edges
        )
        for piece in chunks(np.arange(len(pairs)), PAIRS_AT_ONCE * judges.group.size):
            mine = pairs[judges.group.share(piece)]
            pieces += judges.group.gather(judges.score(relation, mine.src, mine.dst))
        return pairs, join_verdicts(pieces)

    def _lacks_edges(self, step: Step, nodes: Nodes) -> Array:
        """In the training graph, or by the time of the test, in the step's relation."""
        known = self._judges.client if self._settings.by_time else self._training
        steps = [step, step.back()] if step.start == step.end else [step]
        return ~np.any([known.ask(Degrees(each), nodes) for each in steps], axis=0)

    def _table(self, pairs: Pairs, scores: Array) -> pa.Table:
        ids, relation = self._training.store.ids, pairs.relation
        columns = {
            "src": ids(relation.src).take(to_arrow(pairs.src)),
            "dst": ids(relation.dst).take(to_arrow(pairs.dst)),
            "exists": to_arrow(pairs.exists),
            "score": to_arrow(scores),
        }
        return pa.table(columns, metadata={"scorer": self._scorer.name})
