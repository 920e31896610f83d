"""The learned and derived rows of a changed graph's nodes."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from distgraph.arrays import Floats, Nodes, chunks
from distgraph.inference.derived import check_derivable, derive, unit_rows
from distgraph.inference.nearby import NODES_AT_ONCE, SomeRows
from distgraph.inference.saved_model import derived_name, rows_folder
from distgraph.models.walking import WalkModel
from distgraph.nn.group import Group
from distgraph.nn.rows import NodeRows, add_rows
from distgraph.nn.runner import Runner
from distgraph.sampling.compaction import compact_together
from distgraph.sampling.motifs import MOTIFS
from distgraph.sampling.queries import Neighbours
from distgraph.sampling.stages import Along, Derived, Learned, Stage, needed_stages
from distgraph.serving.embedding.changed import Changed
from distgraph.serving.embedding.recount import recount_motifs
from distgraph.serving.embedding.saved_rows import read_some
from distgraph.serving.trained import Trained
from distgraph.store.spill import large_zeros


def has_only_rows(trained: Trained) -> bool:
    """Whether the model is one like DeepWalk, which reads nothing but a node's own learned rows."""
    stages = needed_stages(trained.model.embeddings.values())
    reads = (read for stage in stages for read in stage.reads)
    return isinstance(trained.model, WalkModel) and not any(isinstance(r, Along) for r in reads)


class Inputs:
    """A known node keeps its saved rows. A new one gets the mean of its known neighbours' rows,
    unless training has taught the model that new nodes come with zeros."""

    def __init__(self, trained: Trained, changed: Changed) -> None:
        self._trained, self._changed, self._client = trained, changed, changed.client
        self._view = trained.task.final_client.view
        stages = needed_stages(trained.model.training_stages())
        self._tables = {s.name for s in stages if any(isinstance(r, Learned) for r in s.reads)}

    def fill(self, runner: Runner, needed: Mapping[Stage, Nodes]) -> None:
        wanted: dict[Derived, dict[str, list[Nodes]]] = defaultdict(lambda: defaultdict(list))
        for stage, nodes in needed.items():
            for read in stage.reads:
                if isinstance(read, Learned):
                    runner.frozen[stage.name] = self._learned(stage, read, nodes)
                elif isinstance(read, Derived):
                    wanted[read][stage.node_type].append(nodes)
        for read, parts in wanted.items():
            each = {k: compact_together(parts[k], self._client.count(k))[0] for k in parts}
            if read.kind == "motifs":
                runner.derived[read] = self._motifs(read, each, runner)
            else:
                runner.derived[read] = {k: self._structural(read, k, each[k]) for k in each}

    def _learned(self, stage: Stage, read: Learned, nodes: Nodes) -> NodeRows:
        kind, family = stage.node_type, stage.name.removesuffix(stage.node_type)
        rows, alike = self._saved(stage.name, kind, nodes, read.width), {kind: stage.name}
        if isinstance(self._trained.model, WalkModel):  # whose types share one space
            kinds = self._client.schema.node_types
            alike = {k: family + k for k in kinds if family + k in self._tables}
        if has_only_rows(self._trained) or not self._expects_zeros(kind):
            self._fold_in(rows, kind, alike)
        return rows

    def _structural(self, read: Derived, kind: str, nodes: Nodes) -> NodeRows:
        rows = self._saved(derived_name(read, kind), kind, nodes, read.width)
        if not self._expects_zeros(kind):
            self._fold_in(rows, kind, {k: derived_name(read, k) for k in self._changed.types})
            new = self._changed.types[kind].before(nodes) < 0
            rows.local[new] = unit_rows(rows.local[new]) * np.float32(read.width**0.5)
        return rows

    def _motifs(
        self, read: Derived, wanted: Mapping[str, Nodes], runner: Runner
    ) -> Mapping[str, NodeRows]:
        # Under a split by time they come from early edges alone, which stay as they were.
        added = self._changed.added if self._view.before is None else {}
        if added is None:
            check_derivable([read], self._client)
            return derive(read, self._client, runner, 0)
        rows = {k: self._saved(derived_name(read, k), k, wanted[k], read.width) for k in wanted}
        for relation, ends in added.items():
            first = self._client.store.relation[relation] * len(MOTIFS)
            for kind, nodes, counts in recount_motifs(self._client, relation, *ends):
                if kind in rows:
                    read_too = np.isin(nodes, wanted[kind])
                    places = np.searchsorted(wanted[kind], nodes[read_too])
                    rows[kind].local[places, first : first + len(MOTIFS)] = unit_rows(
                        counts[read_too]
                    )
        return rows

    def _expects_zeros(self, kind: str) -> bool:
        return kind in self._view.inductive or self._view.before is not None

    def _saved(self, name: str, kind: str, nodes: Nodes, width: int) -> SomeRows:
        """With zeros for new nodes."""
        trained, rows = self._trained, large_zeros((len(nodes), width))
        stored, count = self._changed.types[kind].before(nodes), trained.store.node_info(kind).count
        with trained.reading():
            read_some(rows_folder(trained.results, name), count, stored, rows)
        return SomeRows(self._client.count(kind), rows, Group(), nodes)

    def _fold_in(self, rows: SomeRows, kind: str, alike: Mapping[str, str]) -> None:
        """`alike` names, by node type, the saved rows that lie in the same space."""
        types, width = self._changed.types, rows.local.shape[1]
        steps = [step for step in self._client.schema.steps_from(kind) if step.end in alike]
        for places in chunks(np.flatnonzero(types[kind].before(rows.nodes) < 0), NODES_AT_ONCE):
            sums, sizes = np.zeros((len(places), width), np.float32), np.zeros(len(places))
            for end in sorted({step.end for step in steps}) if len(places) else ():
                lists = [
                    self._client.ask(Neighbours(step), rows.nodes[places])
                    for step in steps
                    if step.end == end
                ]
                own = np.arange(len(places), dtype=np.int32)
                owners = np.concatenate([np.repeat(own, np.diff(each.offsets)) for each in lists])
                others = np.concatenate([each.columns[0] for each in lists])
                known = types[end].before(others) >= 0
                values: Floats = self._saved(alike[end], end, others[known], width).local
                add_rows(sums, owners[known], values)
                sizes += np.bincount(owners[known], minlength=len(places))
            rows.local[places] = sums / sizes.clip(min=1)[:, None]
