"""The final figures for held-out edges: the model beside the heuristics, on the same pairs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch

from distgraph.arrays import Array, Nodes, chunks
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.compaction import compact
from distgraph.sampling.keys import keyed_subset
from distgraph.sampling.pair_features import PairCounter, PairCounts
from distgraph.sampling.queries import Degrees, Neighbours
from distgraph.schema.graph import Relation, Step
from distgraph.store.buffers import to_arrow
from distgraph.tasks.base import Predict, Scores
from distgraph.tasks.links.heuristics import heuristic_scores
from distgraph.tasks.links.metrics import average, pair_metrics, rank_metrics, rank_sums
from distgraph.tasks.links.pairs import Pairs, held_out, known_steps
from distgraph.tasks.links.protocol import LinkSettings
from distgraph.tasks.links.scorers import PlainScorer

Combine = Callable[[Relation, torch.Tensor, PairCounts], torch.Tensor]
PAIRS_AT_ONCE = 1 << 17
RANKED_PAIRS = 10_000_000
FEWEST_RANKED = 50
"""By default, as many nodes are ranked as make RANKED_PAIRS, but at least this many."""
MODEL, PLAIN = "model", "plain"


class Evaluation:
    """Every method is collective. Workers score their shares, and all get the figures."""

    def __init__(
        self,
        settings: LinkSettings,
        training: ShardClient,
        client: ShardClient,
        embeddings: Mapping[str, NodeRows],
        plain: PlainScorer,
        combine: Combine | None,
    ) -> None:
        self._settings, self._training, self._client = settings, training, client
        self._embeddings, self._plain, self._combine = embeddings, plain, combine
        self._counter, self._group = PairCounter(client), next(iter(embeddings.values())).group
        self._scorer = plain.similarity + ("+pair-features" if combine else "")

    def run(self, targets: Sequence[Relation], predict: Predict) -> dict[str, Any]:
        schema, settings = self._client.schema, self._settings
        each = {schema.short_name(r): self._relation(r, len(targets), predict) for r in targets}

        def mean(*path: str) -> Scores:
            found = list(each.values())
            for key in path:
                found = [section[key] for section in found if key in section]
            return average(found)

        names = dict.fromkeys(name for section in each.values() for name in section["baselines"])
        metrics: dict[str, Any] = {
            "scorer": self._scorer,
            "valid": mean("valid"),
            "test": mean("test"),
        }
        metrics |= {"warm": mean("warm"), "cold": mean("cold")}
        if self._combine:
            metrics[PLAIN] = {"scorer": self._plain.similarity, "test": mean(PLAIN)}
        keys = "strict", "inductive", "folds", "fold", "keep_echoes", "split_seed", "eval_negatives"
        return metrics | {
            "baselines": {name: mean("baselines", name) for name in names},
            "relations": each,
            "protocol": {key: getattr(settings, key) for key in keys},
        }

    def _relation(self, relation: Relation, targets: int, predict: Predict) -> dict[str, Any]:
        valid, valid_scores = self._score_held_out(relation, "valid")
        test, scores = self._score_held_out(relation, "test")
        mine = self._group.share(np.arange(len(test)))
        predict(
            self._client.schema.short_name(relation), self._table(test[mine], scores[MODEL][mine])
        )
        cold = self._is_cold(test)
        ranked, queries = self._rank(test[test.exists], cold[test.exists], targets)

        def figures(name: str, among: Array | slice = slice(None), ranking: str = "") -> Scores:
            return pair_metrics(test.exists[among], scores[name][among]) | ranked.get(
                ranking or name, {}
            )

        return {
            "valid": pair_metrics(valid.exists, valid_scores[MODEL]),
            "test": figures(MODEL),
            "warm": figures(MODEL, ~cold | ~test.exists, "warm"),
            "cold": figures(MODEL, cold | ~test.exists, "cold"),
            **({PLAIN: figures(PLAIN)} if self._combine else {}),
            "baselines": {name: figures(name) for name in scores if name not in (MODEL, PLAIN)},
            "counts": {
                "edges": int(test.exists.sum()),
                "non_edges": int((~test.exists).sum()),
                "cold_edges": int(cold[test.exists].sum()),
                "ranked_nodes": queries,
            },
        }

    def _score_held_out(
        self, relation: Relation, role: Literal["valid", "test"]
    ) -> tuple[Pairs, dict[str, Array]]:
        pairs = held_out(self._training, relation, role, self._settings.eval_negatives)
        pieces = []
        for piece in chunks(np.arange(len(pairs)), PAIRS_AT_ONCE * self._group.size):
            mine = pairs[self._group.share(piece)]
            pieces += self._group.gather(self._scores(relation, mine.src, mine.dst))
        return pairs, _joined(pieces)

    def _scores(self, relation: Relation, src: Nodes, dst: Nodes) -> dict[str, Array]:
        """By scorer, the model's and the heuristics'."""
        rows: list[Array] = []
        slots = []
        for kind, end in ((relation.src, src), (relation.dst, dst)):
            nodes, found = compact(end, self._client.count(kind))
            slots.append(found + sum(map(len, rows)))
            rows.append(self._embeddings[kind].fetch(nodes))
        vectors = self._plain.vectors(
            torch.from_numpy(np.concatenate(rows)).to(self._plain.offset.device)
        )
        [plain] = self._plain(vectors, [(relation, slots[0], slots[1])])
        [counts] = self._counter.count(self._client, [(relation, src, dst)])
        final = self._combine(relation, plain, counts) if self._combine else plain
        return {
            MODEL: final.numpy(force=True),
            PLAIN: plain.numpy(force=True),
            **heuristic_scores(counts),
        }

    def _is_cold(self, pairs: Pairs) -> Array:
        """Whether either end has no training edge in the relation."""

        def lacks_edges(step: Step, nodes: Nodes) -> Array:
            steps = [step, step.back()] if step.start == step.end else [step]
            return ~np.any([self._training.ask(Degrees(s), nodes) for s in steps], axis=0)

        step = Step(pairs.relation)
        return lacks_edges(step, pairs.src) | lacks_edges(step.back(), pairs.dst)

    def _rank(self, edges: Pairs, cold: Array, targets: int) -> tuple[dict[str, Scores], int]:
        """Rank the test edges of chosen source nodes against every node that could be their dst."""
        relation, catalogue = edges.relation, self._client.count(edges.relation.dst)
        if relation in self._client.view.undirected:
            edges, cold = (
                edges + Pairs(relation, edges.dst, edges.src, edges.exists),
                np.tile(cold, 2),
            )
        chosen = self._settings.ranked_nodes
        if chosen is None:
            chosen = -(-max(FEWEST_RANKED, RANKED_PAIRS // max(1, catalogue)) // targets)
        queries = keyed_subset(
            np.unique(edges.src), len(edges) if chosen == "all" else chosen, "ranked"
        )
        sums: dict[str, Array] = {}
        order = np.argsort(edges.src, kind="stable")
        sources = edges.src[order]
        at_once = max(1, 8 * PAIRS_AT_ONCE // max(1, catalogue))
        for piece in chunks(queries, at_once * self._group.size) if len(queries) else ():
            mine = self._group.share(piece)
            scores, known = (
                self._against_catalogue(relation, mine, at_once),
                self._known(relation, mine),
            )
            for row, node in enumerate(mine):
                own = order[
                    np.searchsorted(sources, node) : np.searchsorted(sources, node, "right")
                ]
                found, first = np.unique(edges.dst[own], return_index=True)
                is_cold, others = cold[own][first], np.flatnonzero(~known[row])
                cases = {name: (values[row], found) for name, values in scores.items()}
                cases["warm"] = scores[MODEL][row], found[~is_cold]
                cases["cold"] = scores[MODEL][row], found[is_cold]
                for name, (values, wanted) in cases.items():
                    if len(wanted):
                        counted = rank_sums(values[wanted], values[others], self._settings.top_k)
                        sums[name] = sums.get(name, 0) + counted
        everyone = self._group.gather(sums)
        totals = {
            name: np.sum([part[name] for part in everyone if name in part], axis=0)
            for name in set().union(*everyone)
        }
        return {
            name: rank_metrics(total, self._settings.top_k) for name, total in totals.items()
        }, len(queries)

    def _against_catalogue(self, relation: Relation, nodes: Nodes, most: int) -> dict[str, Array]:
        """[nodes, catalogue] by scorer. The pieces depend on `most`, which all workers share."""
        everything = np.arange(self._client.count(relation.dst), dtype=np.int32)
        pieces = [
            self._scores(relation, np.tile(nodes, len(part)), np.repeat(part, len(nodes)))
            for part in chunks(everything, max(1, PAIRS_AT_ONCE // most))
        ]
        return {
            name: values.reshape(len(everything), len(nodes)).T.copy()
            for name, values in _joined(pieces).items()
        }

    def _known(self, relation: Relation, nodes: Nodes) -> Array:
        """[nodes, catalogue]: edges of any split, and the node itself."""
        known = np.zeros((len(nodes), self._client.count(relation.dst)), np.bool_)
        everything, rows = (
            self._client.viewing(edges="all", undirected=frozenset()),
            np.arange(len(nodes)),
        )
        for step in known_steps(relation):
            offsets, (neighbours,) = everything.ask(Neighbours(step), nodes)
            known[np.repeat(rows, np.diff(offsets)), neighbours] = True
        if relation.src == relation.dst:
            known[rows, nodes] = True
        return known

    def _table(self, pairs: Pairs, scores: Array) -> pa.Table:
        ids, relation = self._client.store.ids, pairs.relation
        columns = {
            "src": ids(relation.src).take(to_arrow(pairs.src)),
            "dst": ids(relation.dst).take(to_arrow(pairs.dst)),
            "exists": to_arrow(pairs.exists),
            "score": to_arrow(scores),
        }
        return pa.table(columns, metadata={"scorer": self._scorer})


def _joined(pieces: Sequence[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
