"""A sampled plan as the tensors and sparse matrices that stages are given."""

from collections.abc import Hashable, Mapping

import numpy as np
import torch

from distgraph.arrays import Array, Floats
from distgraph.nn.handover import put
from distgraph.nn.sparse import SparseMatrix, stacked
from distgraph.sampling.planner import Plan
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.shard import Reply
from distgraph.sampling.stages import (
    Attributes,
    Read,
    Stage,
    taps,
)
from distgraph.sampling.stored_rows import StoredRows


class Inputs:
    """A plan as operators."""

    def __init__(self, plan: Plan, repeats: Mapping[str, Array] | None = None) -> None:
        self.plan, self._repeats = plan, repeats or {}
        self._pools: dict[Stage, tuple[SparseMatrix, dict[Read, int]]] = {}
        self.links: dict[Hashable, SparseMatrix] = {
            tap: SparseMatrix(
                offsets, plan.slots[tap], len(plan.nodes[source]), plan.shares.get(tap)
            )
            for read, offsets in plan.offsets.items()
            for tap, source in taps(read).items()
        }
        self.attributes = {read: _operand(read, reply) for read, reply in plan.attributes.items()}

    def pool(self, stage: Stage) -> tuple[SparseMatrix, dict[Read, int]]:
        """The rows that each reader wants of a stage, one under another, and their numbers."""
        if stage not in self._pools:
            size, slots = len(self.plan.nodes[stage]), self.plan.slots
            reads = (read for reader in self.plan.nodes for read in reader.reads)
            parts = {
                read: self.links[read]
                if read in self.links
                else SparseMatrix.picking(slots[read], size)
                for read in reads
                if stage in taps(read).values()
            }
            sizes = {read: len(part) for read, part in parts.items()}
            self._pools[stage] = stacked(list(parts.values())), sizes
        return self._pools[stage]

    def repeats(self, node_type: str, seeds: int) -> Floats:
        """How many examples each of a type's seeds stands for."""
        return np.asarray(self._repeats.get(node_type, np.ones(seeds)), np.float32)

    def send(self, device: torch.device) -> list[torch.Tensor]:
        """Start copying them to the device. Returns every tensor that is there."""
        tensors = [tensor for links in self.links.values() for tensor in links.on(device)]
        for read, given in self.attributes.items():
            if isinstance(given, SparseMatrix):
                tensors += given.on(device)
            else:
                tensors.append(
                    put(given.read() if isinstance(given, StoredRows) else given, device)
                )
                self.attributes[read] = tensors[-1]
        return tensors


def _operand(read: Read, reply: Reply) -> torch.Tensor | SparseMatrix | StoredRows:
    if isinstance(reply, StoredRows | torch.Tensor):
        return reply
    # A reply may be in half precision and, from another process, read-only, which torch refuses.
    if isinstance(reply, Ragged):
        assert isinstance(read, Attributes)
        columns, values = reply.columns
        columns, values = np.require(columns, None, "W"), np.require(values, np.float32, "W")
        return SparseMatrix(reply.offsets, columns, read.width, values)
    return torch.from_numpy(np.require(reply, np.float32, "W"))
