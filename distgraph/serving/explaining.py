"""Relations or views, ranked by how a score changes when each is removed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from distgraph.arrays import Array, Nodes, chunks
from distgraph.errors import InputError
from distgraph.ingest.cells import null_where
from distgraph.models.walking import WalkModel
from distgraph.sampling.stages import needed_stages
from distgraph.schema.metapaths import parse_metapath
from distgraph.serving.heads import RelationNames, node_head, pair_head
from distgraph.serving.links import Links
from distgraph.serving.nodes import Directory
from distgraph.serving.outcomes import Label, Likeness, LinkScore, Outcome
from distgraph.serving.pairs import MixedPairs, lists_of, read_pairs
from distgraph.serving.predicting import node_labels
from distgraph.serving.propagated import Propagated
from distgraph.serving.removal import GraphRead, Removed, Surroundings
from distgraph.serving.support import find_support
from distgraph.serving.trained import Trained
from distgraph.store.buffers import text_array, to_arrow
from distgraph.tasks.edges.task import EdgeTask
from distgraph.tasks.links.task import LinkTask

AT_ONCE = 128
Ends = Mapping[str, tuple[str, Nodes]]
"""By column, the nodes' type and the nodes."""


class Explainer:
    def __init__(
        self, trained: Trained, directory: Directory, by: str | None, reasons: int | None
    ) -> None:
        """`reasons` is the most rows for one node or pair."""
        self._trained, self._directory, self._reasons = trained, directory, reasons
        model, schema = trained.model, trained.task.client.schema
        views = [] if isinstance(model, WalkModel) else getattr(model.settings, "metapaths", [])
        if by not in (None, "relation", "view"):
            raise InputError(f"--by is {by!r}. Choose relation or view.")
        if by == "view" and not views:
            raise InputError(f"{model.settings.name} has no views to remove. Use --by relation.")
        if reasons is not None and reasons < 1:
            raise InputError(f"--reasons is {reasons}. Ask for at least one.")
        # GCN and GAT merge their views into one graph.
        self._by_view = by == "view" or (
            not by and views and model.settings.name not in ("gcn", "gat")
        )
        self._removals: dict[str, Removed] = (
            {name: parse_metapath(name, schema) for name in views}
            if self._by_view
            else {schema.short_name(relation): relation for relation in schema.relations}
        )

    def nodes(self, ids: Any, node_type: str | None, task: str | None) -> Iterator[pa.Table]:
        trained = self._trained
        head, kinds = node_head(trained, node_type, task), list(trained.model.embeddings)
        if not head and not node_type and len(kinds) > 1:
            raise InputError(f"Say what the ids are of, with --type: {', '.join(kinds)}.")
        kind, propagated = head.target if head else node_type or kinds[0], None
        trained.embeddings(kind)  # refuses a type that has none
        if head:
            propagated = Propagated.of(trained, head)
        self._check(reads_graph=bool(propagated))
        for nodes in chunks(self._directory.nodes(ids, kind), AT_ONCE):
            columns = self._directory.columns("id", kind, nodes)
            if head:
                columns["prediction"] = node_labels(trained, head, propagated, nodes)["prediction"]
            outcome = Label(head, nodes, propagated) if head else Likeness()
            yield self._explain(pa.table(columns), {"id": (kind, nodes)}, outcome, None)

    def given_pairs(
        self, source: Any, relation: RelationNames, task: str | None
    ) -> Iterator[pa.Table]:
        """A pair that names no relation is explained in the one where it scores highest."""
        trained = self._trained
        head, relations = pair_head(trained, relation, task)
        links = Links(trained, head) if isinstance(head, LinkTask) else None
        for pairs, rows in read_pairs(trained, self._directory, source, relations):
            if links and len(np.unique(rows)) < len(rows):
                ends = {end: getattr(relations[0], end) for end in ("src", "dst")}
                vectors = {
                    end: torch.from_numpy(trained.embeddings(kind).fetch(getattr(pairs, end)))
                    for end, kind in ends.items()
                }
                scores = LinkScore(links.client, links.scorer, pairs)(vectors, None)
                best = scores.reshape(-1, len(relations)).argmax(1)
                pairs = pairs[np.arange(len(best)) * len(relations) + best]
            table = pa.table(pairs.columns(self._directory) | pairs.flags(head.client))
            yield from self.pairs(head, pairs, table)

    def pairs(
        self, head: LinkTask | EdgeTask, pairs: MixedPairs, table: pa.Table
    ) -> Iterator[pa.Table]:
        """`table` has a row for each pair, which is repeated for each of its reasons."""
        self._check(reads_graph=isinstance(head, LinkTask) and head.scorer.has_features)
        for piece in chunks(np.arange(len(pairs)), AT_ONCE):
            groups = [(r, piece[rows]) for r, rows in pairs[piece].by_types()]
            groups = [(r, rows) for r, rows in groups if len(rows)] or groups[:1]
            tables = [
                self._alike(head, pairs[rows], table.take(to_arrow(rows))) for _, rows in groups
            ]
            owners = np.concatenate([rows for _, rows in groups])
            each = min(self._reasons or len(self._removals), len(self._removals))
            order = np.argsort(np.repeat(owners, each), kind="stable")
            yield pa.concat_tables(tables).take(to_arrow(order))

    def _alike(self, head: LinkTask | EdgeTask, pairs: MixedPairs, table: pa.Table) -> pa.Table:
        trained, [(relation, _), *_] = self._trained, pairs.by_relation()
        ends = {"src": (relation.src, pairs.src), "dst": (relation.dst, pairs.dst)}
        embedded = trained.model.relations
        slices = np.array([embedded.index(r) if r in embedded else -1 for r in pairs.relations])
        outcome: Outcome
        if isinstance(head, LinkTask):
            outcome = LinkScore(trained.task.final_client, head.scorer, pairs)
        else:
            outcome = Label(head, pairs.src)
            labels = head.label_table(*(trained.embeddings(k).fetch(n) for k, n in ends.values()))
            table = table.append_column("prediction", labels["prediction"])
        return self._explain(table, ends, outcome, slices[pairs.numbers])

    def _explain(
        self, table: pa.Table, ends: Ends, outcome: Outcome, slices: Array | None
    ) -> pa.Table:
        kinds = dict.fromkeys(kind for kind, _ in ends.values())
        nodes = {
            k: np.unique(np.concatenate([n for own, n in ends.values() if own == k])) for k in kinds
        }
        places = {
            end: torch.from_numpy(np.searchsorted(nodes[k], n)) for end, (k, n) in ends.items()
        }
        around = Surroundings(self._trained, nodes)

        def scores(removed: Removed | None) -> Array:
            vectors = around.embeddings(removed)
            return outcome({end: vectors[k][places[end]] for end, (k, _) in ends.items()}, removed)

        whole, names = scores(None), list(self._removals)
        without = np.stack([scores(removed) for removed in self._removals.values()], axis=1)
        falls = whole[:, None] - without
        merit = np.abs(falls) if getattr(outcome, "is_number", False) else falls
        ranking = np.argsort(-merit, axis=1, kind="stable")[:, : self._reasons]
        rows, which = np.repeat(np.arange(len(whole)), ranking.shape[1]), ranking.ravel()
        attention = self._attention(around, ends, places, slices)[rows, which]
        columns = {
            "removed": text_array(names).take(to_arrow(which)),
            "contribution": to_arrow(falls[rows, which]),
            "attention": null_where(to_arrow(attention), to_arrow(np.isnan(attention))),
        }
        if "score" not in table.column_names:
            table = table.append_column("score", to_arrow(whole))
        table = table.take(to_arrow(rows))
        for name, column in (columns | self._support(ends, rows, which)).items():
            table = table.append_column(name, column)
        return table

    def _attention(
        self,
        around: Surroundings,
        ends: Ends,
        places: Mapping[str, torch.Tensor],
        slices: Array | None,
    ) -> Array:
        """[rows, removals]: the mean over the ends that attend to it, or NaN."""
        number = {name: n for n, name in enumerate(self._removals)}
        sums = np.zeros((len(next(iter(places.values()))), len(number)), np.float32)
        counts = np.zeros(len(number), np.float32)
        for end, (kind, _) in ends.items():
            if watched := around.attention(kind):
                weights = watched.weights[places[end]].numpy()
                own = slices is not None and weights.shape[1] == len(self._trained.model.relations)
                weights = weights[np.arange(len(weights)), slices] if own else weights.mean(1)
                for name, column in zip(watched.names, weights.T, strict=True):
                    if name in number:
                        sums[:, number[name]] += column
                        counts[number[name]] += 1
        return sums / np.where(counts, counts, np.float32(np.nan))

    def _support(self, ends: Ends, rows: Array, which: Array) -> dict[str, pa.Array]:
        removals: Sequence[Removed] = list(self._removals.values())
        found = [
            find_support(
                self._trained,
                self._directory,
                removals[n],
                [(k, own[row]) for k, own in ends.values()],
            )
            for row, n in zip(rows, which, strict=True)
        ]
        shared = {"shared": to_arrow(np.array([each.shared for each in found], np.int32))}
        counts = np.array([len(each.neighbours) for each in found], np.int64)
        names = text_array([name for each in found for name in each.neighbours])
        return (shared if len(ends) == 2 else {}) | {"neighbours": lists_of(counts, names)}

    def _check(self, *, reads_graph: bool) -> None:
        model = self._trained.model
        reads = [read for stage in needed_stages(model.embeddings.values()) for read in stage.reads]
        if not reads_graph and not any(isinstance(read, GraphRead) for read in reads):
            raise InputError(
                f"{model.settings.name} looks its vectors up and reads no edges once it is "
                "trained, so removing a relation changes nothing. Train a model that reads "
                "neighbours, such as rahmen or gatne."
            )
