"""GATNE (Cen et al., 2019): a base vector, plus attention over neighbours' narrow edge vectors."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Literal

import msgspec
import numpy as np
import torch
from torch import nn

from distgraph.models.base import Needs, Width
from distgraph.models.inputs import input_reads, narrow_inputs
from distgraph.models.mne import MultiplexModel, MultiplexSettings
from distgraph.nn.context import Context, Neighbourhood
from distgraph.nn.handover import put
from distgraph.nn.weights import glorot
from distgraph.sampling.stages import Along, Own, Stage
from distgraph.schema.graph import Step


class GatneSettings(MultiplexSettings, frozen=True, kw_only=True):
    variant: Literal["transductive", "inductive"] | None = None
    """GATNE-T learns both vectors for each node; GATNE-I computes them from its inputs."""
    attention_width: Width = 20


class Gatne(MultiplexModel):
    settings_type = GatneSettings

    def __init__(self, settings: GatneSettings, needs: Needs) -> None:
        settings = msgspec.structs.replace(settings, variant=_variant(settings, needs))
        super().__init__(settings, needs)
        schema, count = needs.graph.schema, len(self.relations)
        self.names = [schema.short_name(relation) for relation in self.relations]
        self.keys = glorot(count, settings.edge_width, settings.attention_width)
        self.queries = glorot(count, settings.attention_width, 1)
        self.parts = nn.ModuleList()
        if settings.variant == "transductive":
            self.refuse("reads inputs only in its inductive variant", "inputs", "structural_width")
        starts = {kind: self._start(kind, needs) for kind in self.corpus.node_types()}

        @cache
        def edges(depth: int, kind: str) -> Stage:
            if not depth:
                return starts[kind][1]
            steps = schema.steps_from(kind)
            around = (Along((step,), edges(depth - 1, step.end)) for step in steps)
            own, means = Own(edges(depth - 1, kind)), partial(self._means, steps)
            return Stage(f"means{depth}/{kind}", kind, (own, *around), means)

        for kind, (base, _) in starts.items():
            reads = Own(base), Own(edges(settings.layers, kind))
            self.walked[kind] = Stage(f"mixed/{kind}", kind, reads, self._mix)
        self.embed()

    def _start(self, kind: str, needs: Needs) -> tuple[Stage, Stage]:
        """A node's base vector, and its own edge vectors."""
        settings = self.settings
        shapes = {"base": (settings.width,), "edges": (len(self.relations), settings.edge_width)}
        if settings.variant == "transductive":
            base, edges = (self.table(kind, *shapes[name], name=name) for name in shapes)
            return base, edges
        # Learned ids would make it the transductive variant.
        reads = input_reads(settings, Needs(needs.graph, (), ("structural",)), kind)
        inputs = narrow_inputs(reads, settings)
        maps = [_Map(inputs.width, shape, settings.dropout) for shape in shapes.values()]
        self.parts.extend([inputs, *maps])
        first = Stage(f"input/{kind}", kind, reads, inputs)
        base = Stage(f"base/{kind}", kind, (Own(first),), maps[0])
        return base, Stage(f"edges/{kind}", kind, (Own(first),), maps[1])

    def _means(
        self, steps: Sequence[Step], _context: Context, own: torch.Tensor, *around: Neighbourhood
    ) -> torch.Tensor:
        """Each relation's mean over both its directions. A node without neighbours is its own."""
        sums, degrees = [0 * part for part in own.unbind(1)], own.new_zeros(own.shape[:2])
        slices = cache(lambda values: values.unbind(1))
        for step, near in zip(steps, around, strict=True):
            number = self.relations.index(step.relation)
            degree = put(np.diff(near.links.offsets), own.device).to(own)
            mean = near.links @ slices(near.values)[number]
            sums[number] = torch.addcmul(sums[number], degree[:, None], mean)
            degrees[:, number] += degree
        means = torch.stack(sums, dim=1) / degrees.clamp(min=1)[..., None]
        return torch.where(degrees[..., None] > 0, means, own)

    def _mix(self, context: Context, base: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        """b + softmax(tanh(U W_r) w_r) U M_r."""
        scores = torch.tanh(edges.flatten(0, 1) @ self.keys) @ self.queries
        weights = scores.view(len(self.names), *edges.shape[:2]).softmax(2).transpose(0, 1)
        if context.watch:
            context.watch(self.names, weights)
        return self.combine(base, weights @ edges)


class _Map(nn.Module):
    def __init__(self, inputs: int, shape: tuple[int, ...], dropout: float) -> None:
        super().__init__()
        self.shape, self.dropout = shape, dropout
        self.weight = glorot(inputs, torch.Size(shape).numel())

    def forward(self, context: Context, inputs: torch.Tensor) -> torch.Tensor:
        return context.linear(inputs, self.weight, self.dropout).unflatten(1, self.shape)


def _variant(settings: GatneSettings, needs: Needs) -> str:
    graph = needs.graph
    described = all(graph.store.node_info(kind).features for kind in needs.node_types)
    inductive = described or settings.inputs not in (None, "ids") or graph.view.inductive
    return settings.variant or ("inductive" if inductive else "transductive")
