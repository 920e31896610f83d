"""Run a model's stages on a sampled plan."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from distgraph.arrays import Nodes
from distgraph.nn.context import Context, Neighbourhood, Watcher
from distgraph.nn.group import Group, mean_over_workers
from distgraph.nn.handover import CPU, put
from distgraph.nn.operands import Inputs
from distgraph.nn.rows import Exchange, NodeRows
from distgraph.nn.sparse import SparseMatrix, shared
from distgraph.nn.table import Pace, Table
from distgraph.sampling.hiding import Newcomers
from distgraph.sampling.keys import derive_key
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
    unchanged,
)
from distgraph.store.reader import Store

FEWEST_POOLED = 16_384
"""Fewer vectors stay in the processor's cache anyway."""


@dataclass
class Pass:
    """One forward pass."""

    outputs: dict[Stage, torch.Tensor] = field(default_factory=dict)
    fetched: list[tuple[torch.Tensor, Callable[[torch.Tensor, Pace], None]]] = field(
        default_factory=list
    )
    """What was read from each table, and how the table learns from its gradient."""
    pooled: dict[Hashable, torch.Tensor] = field(default_factory=dict)
    """By read, what pooled stages have given."""


class Runner:
    """Holds this worker's part of the stages' tables."""

    def __init__(
        self,
        stages: Sequence[Stage],
        store: Store,
        group: Group,
        device: torch.device,
        seed: int,
        *,
        bf16: bool = False,
    ) -> None:
        """With `bf16`, products within a stage have that precision while training."""
        self.group, self.device, self._bf16 = group, device, bf16
        self.watcher: Watcher | None = None
        """Sees the attention weights of passes outside training."""
        self.derived: dict[Derived, Mapping[str, NodeRows]] = {}
        """Filled in by the caller, for every such read."""
        self.frozen: dict[str, NodeRows] = {}
        """By stage name, saved rows that stand in for a table."""
        self.tables = {
            stage.name: Table(
                stage.node_type,
                store.node_info(stage.node_type).count,
                read,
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
            compute = partial(self.compute, stage, inputs, values, done, key, newcomers)
            if len(plan.nodes[stage]) >= FEWEST_POOLED and self._can_pool(stage, newcomers):
                pool, sizes = inputs.pool(stage)
                values[stage] = compute(pool)
                done.pooled |= zip(sizes, values[stage].split([*sizes.values()]), strict=True)
                continue
            values[stage] = shared(compute())
            if stage in plan.slots:
                done.outputs[stage] = _select(values[stage], plan.slots[stage])
        return done

    def _can_pool(self, stage: Stage, newcomers: Newcomers | None) -> bool:
        if not stage.pooled or self.device != CPU:
            return False
        in_host_table = type(self.tables.get(stage.name)) is Table and stage.name not in self.frozen
        return stage.compute is not unchanged or (in_host_table and newcomers is None)

    def _learned(
        self, stage: Stage, nodes: Nodes, done: Pass, pool: SparseMatrix | None
    ) -> torch.Tensor:
        table, exchange = self.tables[stage.name], Exchange(nodes, self.group)
        if pool is not None and stage.compute is unchanged:
            rows = torch.from_numpy(exchange.fetch_pooled(table.weights, pool))
            done.fetched.append((rows, partial(table.update_pooled, exchange, pool)))
        else:
            rows = table.fetch(exchange, self.device)
            done.fetched.append((rows, partial(table.update, exchange)))
        return rows

    def compute(
        self,
        stage: Stage,
        inputs: Inputs,
        values: Mapping[Stage, torch.Tensor],
        done: Pass,
        key: int | None = None,
        newcomers: Newcomers | None = None,
        pool: SparseMatrix | None = None,
    ) -> torch.Tensor:
        """A stage's vectors, from the `values` of its sources' nodes in the plan. Collective."""
        plan = inputs.plan
        nodes = plan.nodes[stage]

        def identity(known: torch.Tensor) -> torch.Tensor:
            # A table that is an output itself is the task's, not an input.
            if newcomers is None or stage in plan.slots:
                return known
            seen = ~newcomers.among(stage.node_type, nodes)
            return known * put(seen, self.device)[:, None]

        def around(tap: Hashable, source: Stage) -> Neighbourhood:
            return Neighbourhood(
                plan.nodes[source], values[source], inputs.links[tap], done.pooled.get(tap)
            )

        def argument(read: Read) -> Any:
            match read:
                case Attributes() | AttributeMean() | Degree():
                    given = inputs.attributes[read]
                    return put(given, self.device) if isinstance(given, torch.Tensor) else given
                case Learned() if stage.name in self.frozen:
                    return put(self.frozen[stage.name].fetch(nodes), self.device)
                case Learned():
                    learned = self._learned(stage, nodes, done, pool)
                    return identity(learned.requires_grad_(key is not None))
                case Derived(kind=kind):
                    found = self.derived[read][stage.node_type].fetch(nodes)
                    derived = put(found, self.device)
                    derived = torch.zeros_like(derived) if plan.too_early else derived
                    return identity(derived) if kind == "structural" else derived
                case Own() if read in done.pooled:
                    return done.pooled[read]
                case Own(source=source):
                    return _select(values[source], plan.slots[read])
                case Along(source=source):
                    return around(read, source)
                case Instances():
                    return [around(*tap) for tap in taps(read).items()]
                case BatchMean(source=source) if key is not None:
                    seeds = _select(values[source], plan.slots[read])
                    repeats = put(inputs.repeats(source.node_type, len(seeds)), self.device)
                    return mean_over_workers(seeds, repeats, self.group)

        given = list(map(argument, stage.reads))
        if key is None:
            watch = self.watcher and partial(self.watcher, stage, nodes)
            return stage.compute(Context(nodes, None, watch, pool), *given)
        context = Context(nodes, derive_key(key, stage.name), pool=pool)
        if not self._bf16:
            return stage.compute(context, *given)
        with torch.autocast(self.device.type, torch.bfloat16):
            return stage.compute(context, *given).float()


def _select(values: torch.Tensor, slots: Nodes) -> torch.Tensor:
    if len(slots) == len(values) and (slots[1:] > slots[:-1]).all():
        return values
    return SparseMatrix.picking(slots, len(values)) @ values
