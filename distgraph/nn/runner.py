"""Run a model's stages on a sampled plan."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from distgraph.arrays import Array, Nodes
from distgraph.nn.context import Context, Neighbourhood, Watcher
from distgraph.nn.group import Group, mean_over_workers
from distgraph.nn.rows import Exchange, NodeRows
from distgraph.nn.sparse import SparseMatrix, shared
from distgraph.nn.table import Table
from distgraph.sampling.features import StoredRows
from distgraph.sampling.hiding import Newcomers
from distgraph.sampling.keys import derive_key
from distgraph.sampling.planner import Plan
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.shard import Reply
from distgraph.sampling.stages import (
    Along,
    AttributeMean,
    Attributes,
    BatchMean,
    Degree,
    Derived,
    Instances,
    Learned,
    Own,
    Read,
    Stage,
    needed_stages,
    taps,
)
from distgraph.store.reader import Store


class Inputs:
    """A plan as operators."""

    def __init__(self, plan: Plan, repeats: Mapping[str, Array] | None = None) -> None:
        self.plan, self._repeats = plan, repeats or {}
        self.links: dict[Hashable, SparseMatrix] = {
            tap: SparseMatrix(
                offsets, plan.slots[tap], len(plan.nodes[source]), plan.shares.get(tap)
            )
            for read, offsets in plan.offsets.items()
            for tap, source in taps(read).items()
        }
        self.attributes = {read: _operand(read, reply) for read, reply in plan.attributes.items()}

    def repeats(self, node_type: str, rows: torch.Tensor) -> torch.Tensor:
        """How many examples each of a type's seeds, which have these rows, stands for."""
        if node_type not in self._repeats:
            return rows.new_ones(len(rows))
        return torch.from_numpy(self._repeats[node_type]).to(rows)


@dataclass
class Pass:
    """One forward pass."""

    outputs: dict[Stage, torch.Tensor] = field(default_factory=dict)
    fetched: list[tuple[Table, Exchange, torch.Tensor]] = field(default_factory=list)
    """Table rows that were read. After the backward pass they hold their gradients."""


class Runner:
    """Holds this worker's part of the stages' tables."""

    def __init__(
        self, stages: Sequence[Stage], store: Store, group: Group, device: torch.device, seed: int
    ) -> None:
        self.group, self.device = group, device
        self.watcher: Watcher | None = None
        """Sees the attention weights of passes outside training."""
        self.derived: dict[Derived, Mapping[str, NodeRows]] = {}
        """Filled in by the caller, for every such read."""
        self.frozen: dict[str, NodeRows] = {}
        """By stage name, saved rows that stand in for a table."""
        self.table_types = {stage.name: stage.node_type for stage in needed_stages(stages)}
        self.tables = {
            stage.name: Table(
                store.node_info(stage.node_type).count,
                read.width,
                read.spread,
                derive_key(seed, "table", stage.name),
                group,
            )
            for stage in needed_stages(stages)
            for read in stage.reads
            if isinstance(read, Learned)
        }

    def run(self, inputs: Inputs, key: int | None, newcomers: Newcomers | None = None) -> Pass:
        """Collective. `key` is for dropout, and None outside training."""
        plan, done = inputs.plan, Pass()
        values: dict[Stage, torch.Tensor] = {}
        for stage in reversed(plan.nodes):
            values[stage] = shared(self.compute(stage, inputs, values, done, key, newcomers))
            if stage in plan.slots:
                done.outputs[stage] = _select(values[stage], plan.slots[stage])
        return done

    def compute(
        self,
        stage: Stage,
        inputs: Inputs,
        values: Mapping[Stage, torch.Tensor],
        done: Pass,
        key: int | None = None,
        newcomers: Newcomers | None = None,
    ) -> torch.Tensor:
        """A stage's vectors, from the `values` of its sources' nodes in the plan. Collective."""
        plan = inputs.plan
        nodes = plan.nodes[stage]

        def identity(known: torch.Tensor) -> torch.Tensor:
            # A table that is an output itself is the task's, not an input.
            if newcomers is None or stage in plan.slots:
                return known
            seen = ~newcomers.among(stage.node_type, nodes)
            return known * torch.from_numpy(seen).to(known)[:, None]

        def around(tap: Hashable, source: Stage) -> Neighbourhood:
            return Neighbourhood(plan.nodes[source], values[source], inputs.links[tap])

        def argument(read: Read) -> Any:
            match read:
                case Attributes() | AttributeMean() | Degree():
                    given = inputs.attributes[read]
                    return given.to(self.device) if isinstance(given, torch.Tensor) else given
                case Learned() if stage.name in self.frozen:
                    return torch.from_numpy(self.frozen[stage.name].fetch(nodes)).to(self.device)
                case Learned():
                    table, exchange = self.tables[stage.name], Exchange(nodes, self.group)
                    learned = torch.from_numpy(exchange.fetch(table.weights)).to(self.device)
                    done.fetched.append((table, exchange, learned.requires_grad_(key is not None)))
                    return identity(learned)
                case Derived(kind=kind):
                    found = self.derived[read][stage.node_type].fetch(nodes)
                    derived = torch.from_numpy(found).to(self.device)
                    derived = torch.zeros_like(derived) if plan.too_early else derived
                    return identity(derived) if kind == "structural" else derived
                case Own(source=source):
                    return _select(values[source], plan.slots[read])
                case Along(source=source):
                    return around(read, source)
                case Instances():
                    return [around(*tap) for tap in taps(read).items()]
                case BatchMean(source=source) if key is not None:
                    seeds = _select(values[source], plan.slots[read])
                    return mean_over_workers(
                        seeds, inputs.repeats(source.node_type, seeds), self.group
                    )

        if key is None:
            context = Context.of(stage, nodes, None, self.watcher)
        else:
            context = Context(nodes, derive_key(key, stage.name))
        return stage.compute(context, *map(argument, stage.reads))


def _operand(read: Read, reply: Reply) -> torch.Tensor | SparseMatrix | StoredRows:
    if isinstance(reply, StoredRows):
        return reply
    # A reply may be in half precision and, from another process, read-only, which torch refuses.
    if isinstance(reply, Ragged):
        assert isinstance(read, Attributes)
        columns, values = reply.columns
        columns, values = np.require(columns, None, "W"), np.require(values, np.float32, "W")
        return SparseMatrix(reply.offsets, columns, read.width, values)
    return torch.from_numpy(np.require(reply, np.float32, "W"))


def _select(values: torch.Tensor, slots: Nodes) -> torch.Tensor:
    if len(slots) == len(values) and (slots[1:] > slots[:-1]).all():
        return values
    return SparseMatrix.picking(slots, len(values)) @ values
