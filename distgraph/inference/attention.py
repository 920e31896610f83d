"""Collect the attention weights of the final inference: their means, and a sample of nodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from distgraph.arrays import Array, Floats, Nodes
from distgraph.errors import RunError
from distgraph.nn.group import Group
from distgraph.reporting.evidence import Attention
from distgraph.sampling.keys import keyed_subset
from distgraph.sampling.stages import Stage
from distgraph.store.buffers import to_arrow
from distgraph.store.reader import Store

MOST_NODES, FEWEST_NODES = 1000, 32
MOST_NUMBERS = 1 << 21
"""In the samples of all stages together, unless that leaves one fewer than FEWEST_NODES."""
Site = tuple[str, str, tuple[str, ...]]
"""A stage's name, its node type and the names of its sources."""


@dataclass
class _Tally:
    count: int
    sums: Array
    nodes: Nodes
    weights: Floats

    def joined(self, other: "_Tally", numbers: int) -> "_Tally":
        """The nodes with the lowest hashes are kept, so chunks and workers make no difference."""
        nodes = np.concatenate([self.nodes, other.nodes])
        kept = _sample(nodes, self.sums.size, numbers)
        weights = np.concatenate([self.weights, other.weights])[kept]
        return _Tally(self.count + other.count, self.sums + other.sums, nodes[kept], weights)

    def emptied(self) -> "_Tally":
        return _Tally(0, np.zeros_like(self.sums), self.nodes[:0], self.weights[:0].copy())


class AttentionWatcher:
    """A `Runner.watcher`."""

    def __init__(self) -> None:
        self._tallies: dict[Site, _Tally] = {}

    def __call__(
        self, stage: Stage, nodes: Nodes, names: Sequence[str], weights: torch.Tensor
    ) -> None:
        shape = tuple(weights.shape)
        if len(shape) not in (2, 3) or (shape[0], shape[-1]) != (len(nodes), len(names)):
            raise RunError(
                f"Stage {stage.name!r} gave context.watch weights of shape {shape} for "
                f"{len(nodes)} nodes and {len(names)} names. Give a row for each node and a "
                "column for each name."
            )
        weights = weights[:, None] if len(shape) == 2 else weights
        sums = np.add.reduce(weights.float().numpy(force=True), axis=0, dtype=np.float64)
        kept = _sample(nodes, sums.size, MOST_NUMBERS)
        chunk = _Tally(len(nodes), sums, nodes[kept], weights[kept].float().numpy(force=True))
        site = stage.name, stage.node_type, tuple(names)
        earlier = self._tallies.get(site) or chunk.emptied()
        self._tallies[site] = earlier.joined(chunk, MOST_NUMBERS // (len(self._tallies) or 1))

    def gather(self, group: Group, store: Store) -> list[Attention]:
        """Collective. In the order in which the stages ran."""
        everyone = group.gather(self._tallies)
        sites = dict.fromkeys(site for tallies in everyone for site in tallies)
        found = []
        for site in sites:
            parts = [tallies[site] for tallies in everyone if site in tallies]
            total = parts[0].emptied()
            for part in parts:
                total = total.joined(part, MOST_NUMBERS // len(sites))
            (stage, node_type, sources), outputs = site, len(total.sums)
            order = np.argsort(total.nodes)
            found.append(
                Attention(
                    stage,
                    node_type,
                    _output_names(outputs, sources),
                    list(sources),
                    total.sums / max(total.count, 1),
                    store.ids(node_type).take(to_arrow(total.nodes[order])),
                    total.weights[order],
                )
            )
        return [stage for stage in found if stage.sample.size]


def _sample(nodes: Nodes, numbers_a_node: int, numbers: int) -> Array:
    """Positions in `nodes`."""
    most = min(MOST_NODES, max(FEWEST_NODES, numbers // max(1, numbers_a_node)))
    return np.flatnonzero(np.isin(nodes, keyed_subset(nodes, most, "attention")))


def _output_names(count: int, sources: Sequence[str]) -> list[str]:
    if count == 1:
        return [""]
    return list(sources) if count == len(sources) else [str(number) for number in range(count)]
