"""Embed a few nodes again, from their neighbourhood, without one relation or view."""

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from distgraph.arrays import Floats, Nodes
from distgraph.inference.layerwise import WALKS_PER_FANOUT
from distgraph.models.mv_hetgnn.encoder import level_name
from distgraph.nn.affine import FEWEST_ROWS
from distgraph.nn.operands import Inputs
from distgraph.nn.rows import NodeRows
from distgraph.nn.runner import Pass
from distgraph.nn.sparse import SparseMatrix
from distgraph.sampling.keys import derive_key
from distgraph.sampling.motifs import MOTIFS
from distgraph.sampling.neighbours import ALL
from distgraph.sampling.planner import plan_stage
from distgraph.sampling.stages import (
    Along,
    AttributeMean,
    Degree,
    Derived,
    Instances,
    Own,
    Read,
    Stage,
    needed_stages,
    sources,
    taps,
)
from distgraph.schema.graph import Metapath, Relation
from distgraph.serving.trained import Trained

NODES_AT_ONCE = FEWEST_ROWS
"""Up to twice as many, so that no last piece is too short for the kernels."""
GraphRead = Along | AttributeMean | Instances | Degree
Removed = Relation | Metapath


class Watched(NamedTuple):
    names: list[str]
    weights: torch.Tensor
    """[nodes, outputs, names]."""


@dataclass(frozen=True)
class _Masked(NodeRows):
    columns: slice

    def fetch(self, nodes: Nodes) -> Floats:
        rows = super().fetch(nodes)
        rows[:, self.columns] = 0
        return rows


class Surroundings:
    """It is planned once. A removal empties the reads that it concerns, which is what sampling
    would find, and only the stages that follow from those run again."""

    def __init__(self, trained: Trained, nodes: Mapping[str, Nodes]) -> None:
        """`nodes` are distinct and ascending, by type."""
        self._trained, self._runner, self._asked = trained, copy.copy(trained.runner), nodes
        self._outputs = {kind: trained.model.embeddings[kind] for kind in nodes}
        schedule, client = trained.schedule, trained.task.final_client
        walks = min(ALL, WALKS_PER_FANOUT * schedule.most_neighbours)
        key = derive_key(schedule.seed, "inference")
        wanted = defaultdict(list, {self._outputs[kind]: [nodes[kind]] for kind in nodes})
        self._nodes: dict[Stage, Nodes] = {}
        self._inputs: dict[Stage, list[Inputs]] = {}
        for stage in needed_stages(self._outputs.values(), training=False):
            self._nodes[stage] = np.unique(np.concatenate(wanted.pop(stage)))
            pieces = np.array_split(
                self._nodes[stage], max(1, len(self._nodes[stage]) // NODES_AT_ONCE)
            )
            plans = [plan_stage(client, stage, piece, walks, key) for piece in pieces]
            self._inputs[stage] = list(map(Inputs, plans))
            for source in dict.fromkeys(sources(stage, training=False)):
                wanted[source] += [plan.nodes[source] for plan in plans]
        self._values: dict[Stage, torch.Tensor] = {}
        self._watched: dict[Stage, list[Watched]] = defaultdict(list)
        self._runner.watcher = self._watch
        for stage in reversed(self._nodes):
            self._values[stage] = self._compute(stage, self._values, [])
        self._runner.watcher = None

    def embeddings(self, removed: Removed | None = None) -> dict[str, torch.Tensor]:
        values = self._values if removed is None else self._values | self._changed(removed)
        return {
            kind: self._rows(s, values[s], self._asked[kind]) for kind, s in self._outputs.items()
        }

    def attention(self, node_type: str) -> Watched | None:
        """That of the last stage that tells its weights for the type's nodes."""
        for stage in needed_stages([self._outputs[node_type]], training=False):
            if stage in self._watched and stage.node_type == node_type:
                weights = torch.cat([piece.weights for piece in self._watched[stage]])
                own = self._rows(stage, weights, self._asked[node_type])
                return Watched(self._watched[stage][0].names, own)
        return None

    def _changed(self, removed: Removed) -> dict[Stage, torch.Tensor]:
        changed: dict[Stage, torch.Tensor] = {}
        # A view's top level may be a lower level of a longer view, which must keep it whole.
        for_fusion: dict[Stage, torch.Tensor] = {}
        self._runner.derived = derived = self._derived(removed)
        for stage in reversed(self._nodes):
            own = {r.source for r in stage.reads if isinstance(r, Own)}
            below = changed | {source: for_fusion[source] for source in own & set(for_fusion)}
            motifs = (r for r in stage.reads if isinstance(r, Derived))
            moved = any(source in below for source in sources(stage, training=False)) or any(
                derived[read] is not self._trained.runner.derived[read] for read in motifs
            )
            reads = [read for read in stage.reads if isinstance(read, GraphRead)]
            if isinstance(removed, Relation):
                cut = [r for r in reads if any(step.relation == removed for step in r.path)]
            elif _is_level(stage) and stage.name.endswith(level_name("", removed)):
                for_fusion[stage], cut = self._compute(stage, self._values | below, reads), []
            else:
                cut = [read for read in reads if read.path == removed and not _is_level(stage)]
            if moved or cut:
                values = self._compute(stage, self._values | below, cut)
                if not torch.equal(values, self._values[stage]):
                    changed[stage] = values
        return changed

    def _derived(self, removed: Removed) -> dict[Derived, Mapping[str, NodeRows]]:
        """A relation's motifs go with it. Structural inputs stay, as learned rows do."""
        derived = dict(self._trained.runner.derived)
        for read, by_type in derived.items():
            if read.kind == "motifs" and isinstance(removed, Relation):
                first = self._trained.store.relation[removed] * len(MOTIFS)
                columns = slice(first, first + len(MOTIFS))
                derived[read] = {
                    kind: _Masked(rows.count, rows.local, rows.group, columns)
                    for kind, rows in by_type.items()
                }
        return derived

    def _compute(
        self, stage: Stage, values: Mapping[Stage, torch.Tensor], cut: Sequence[Read]
    ) -> torch.Tensor:
        parts = []
        for inputs in self._inputs[stage]:
            below = {
                source: self._rows(source, values[source], nodes)
                for source, nodes in inputs.plan.nodes.items()
                if source is not stage
            }
            parts.append(self._runner.compute(stage, _emptied(stage, inputs, cut), below, Pass()))
        return torch.cat(parts)

    def _rows(self, stage: Stage, values: torch.Tensor, nodes: Nodes) -> torch.Tensor:
        if len(nodes) == len(values):
            return values
        return values.index_select(0, torch.from_numpy(np.searchsorted(self._nodes[stage], nodes)))

    def _watch(self, stage: Stage, _: Nodes, names: Sequence[str], weights: torch.Tensor) -> None:
        each = weights[:, None] if weights.dim() == 2 else weights
        self._watched[stage].append(Watched(list(names), each))


def _emptied(stage: Stage, inputs: Inputs, cut: Sequence[Read]) -> Inputs:
    inputs, nodes = copy.copy(inputs), inputs.plan.nodes
    inputs.links, inputs.attributes = dict(inputs.links), dict(inputs.attributes)
    for read in cut:
        if isinstance(given := inputs.attributes.get(read), torch.Tensor):
            inputs.attributes[read] = torch.zeros_like(given)
        loop = isinstance(read, Along) and read.loop
        for tap, source in taps(read).items():
            selves = np.searchsorted(nodes[source], nodes[stage][: None if loop else 0])
            offsets = np.arange(len(nodes[stage]) + 1) * loop
            inputs.links[tap] = SparseMatrix(offsets, selves.astype(np.int32), len(nodes[source]))
    return inputs


def _is_level(stage: Stage) -> bool:
    """Of MV-HetGNN's encoder, whose stages are named by the path that they have seen."""
    return stage.name.startswith("level")
