"""A relation's labelled edges, and which of them train, validate and test."""

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array, chunks, pair_keys
from distgraph.errors import InputError
from distgraph.sampling.client import ShardClient
from distgraph.sampling.hiding import Hidden, hide
from distgraph.sampling.horizons import Horizon
from distgraph.sampling.pair_queries import Linked
from distgraph.sampling.splits import EdgeSplit
from distgraph.schema.graph import Relation, Split, Step
from distgraph.settings import Rate
from distgraph.store import layout
from distgraph.store.times import edge_times
from distgraph.tasks.links.pairs import ROWS_AT_ONCE
from distgraph.tasks.links.protocol import (
    LinkSettings,
    links_by_time,
    training_graph,
    without_given_split,
)
from distgraph.tasks.time_split import TimeSettings, TimeSplit, in_time_order


class EdgeSettings(TimeSettings, frozen=True, kw_only=True):
    target: str | int | None = None
    valid_fraction: Rate = 0.05
    test_fraction: Rate = 0.1
    strict: bool = False


def labelled_relation(client: ShardClient, target: str | int | None) -> Relation:
    schema = client.schema
    labelled = [i.relation for i in client.store.manifest.relations if "label" in i.columns]
    if not labelled:
        raise InputError("No edge table has a `label` column. Add one to predict it.")
    named = labelled if target is None else schema.find_relations(target, "Config key task.target")
    if len(named) > 1 or named[0] not in labelled:
        names = ", ".join(map(schema.short_name, labelled))
        raise InputError(f"Set task.target to one relation that has a `label` column: {names}.")
    return named[0]


class LabelledEdges:
    """`train`, `valid` and `test` are positions in `src`, `dst` and `labels`."""

    def __init__(self, settings: EdgeSettings, client: ShardClient) -> None:
        self.relation = relation = labelled_relation(client, settings.target)
        self._store = client.store
        self.src, self.dst, self.labels = map(self._column, ("src", "dst", "label"))
        links = LinkSettings(
            **{key: getattr(settings, key) for key in EdgeSettings.__struct_fields__}
        )
        labelled = np.flatnonzero(~np.isnan(self.labels))
        if not len(labelled):
            raise InputError(f"{self} has no labels. Fill some in.")
        self.time_split: TimeSplit | None = None
        if links_by_time(links, client, [relation]):
            ordered = labelled[
                in_time_order(
                    self._times(labelled), pair_keys(self.src[labelled], self.dst[labelled])
                )
            ]
            fractions = settings.valid_fraction, settings.test_fraction
            graph = without_given_split(client, [relation])
            self.time_split = TimeSplit(settings, fractions, self._times(ordered), graph)
            self.client = self.time_split.training
            self.train, self.valid, self.test = self.time_split.divide(ordered)
        else:
            self.client = training_graph(links, client, [relation])
            roles = np.concatenate([self._roles(part) for part in chunks(labelled, ROWS_AT_ONCE)])
            wanted = Split.TRAIN, Split.VALID, Split.TEST
            self.train, self.valid, self.test = (labelled[roles == role] for role in wanted)
        if not len(self.train):
            raise InputError(
                f"No labelled edge of {relation} is left to train on. Mark some as train."
            )

    def __str__(self) -> str:
        return f"Column `label` of edges/{self.relation}"

    @property
    def classes(self) -> pa.Array | None:
        """What `labels` are positions in, unless they are numbers themselves."""
        file = layout.edge_classes(self._store.relation[self.relation])
        return self._store.columns(file)["class"] if file in self._store.manifest.files else None

    def hidden(self, edges: Array) -> Hidden:
        """What a training batch of these edges must not see."""
        if self.time_split:
            return Hidden(horizon=Horizon(float(self._times(edges).min())))
        return hide(self.client.view, {self.relation: (self.src[edges], self.dst[edges])})

    def _roles(self, edges: Array) -> Array:
        step, src, dst = Step(self.relation), self.src[edges], self.dst[edges]
        if self.relation in self.client.view.drawn:
            return EdgeSplit(self._store, self.client.view, step).drawn(src, dst)
        roles = self._column("split")[edges].clip(min=Split.TRAIN)
        # A row that repeats or reverses a held-out one would give its label away.
        roles[(roles == Split.TRAIN) & ~self.client.ask(Linked(step), src, dst)] = Split.ECHO
        return roles

    def _times(self, edges: Array) -> Array:
        relation = self.relation
        ends = (relation.src, self.src[edges]), (relation.dst, self.dst[edges])
        has_own = "time" in self._store.relation_info(relation).columns
        return edge_times(self._store, ends, self._column("time")[edges] if has_own else None)

    def _column(self, name: str) -> Array:
        return self._store.array(layout.labelled_edges(self._store.relation[self.relation]), name)
