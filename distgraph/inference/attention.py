"""Collect the attention weights of the final inference: their means, and a sample of nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from distgraph.arrays import Array, Floats, Nodes
from distgraph.errors import RunError
from distgraph.nn.group import Group
from distgraph.reporting.evidence import Attention
from distgraph.sampling.keys import derive_key, shuffled
from distgraph.sampling.stages import Stage
from distgraph.store.buffers import to_arrow
from distgraph.store.reader import Store

MOST_NODES, MOST_NUMBERS = 1000, 1 << 20
"""In one stage's sample."""
Site = tuple[str, str, tuple[str, ...]]
"""A stage's name, its node type and the names of its sources."""


@dataclass
class _Tally:
    """What one worker has seen of one stage."""

    wanted: Array
    """The sample. It depends only on the graph, so it is the same for any layout."""
    sums: Array
    count: int = 0
    nodes: list[Nodes] = field(default_factory=list)
    weights: list[Floats] = field(default_factory=list)


class AttentionWatcher:
    """A `Runner.watcher`."""

    def __init__(self, store: Store) -> None:
        self._store = store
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
        if not weights.numel():
            return
        weights = (weights[:, None] if len(shape) == 2 else weights).float()
        site = stage.name, stage.node_type, tuple(names)
        if site not in self._tallies:
            count = self._store.node_info(stage.node_type).count
            most = min(count, MOST_NODES, max(1, MOST_NUMBERS // weights[0].numel()))
            wanted = shuffled(derive_key("attention"), 0, most, count)
            self._tallies[site] = _Tally(wanted, np.zeros(weights.shape[1:]))
        tally = self._tallies[site]
        kept = np.flatnonzero(np.isin(nodes, tally.wanted))
        tally.count += len(nodes)
        tally.sums += weights.sum(0).numpy(force=True)
        tally.nodes.append(nodes[kept])
        tally.weights.append(weights[kept].numpy(force=True))

    def gather(self, group: Group) -> list[Attention]:
        """Collective. In the order in which the stages ran."""
        by_site: dict[Site, list[_Tally]] = {}
        for tallies in group.gather(self._tallies):
            for site, tally in tallies.items():
                by_site.setdefault(site, []).append(tally)
        return [self._join(site, tallies) for site, tallies in by_site.items()]

    def _join(self, site: Site, tallies: list[_Tally]) -> Attention:
        stage, node_type, sources = site
        means = np.sum([t.sums for t in tallies], axis=0) / sum(t.count for t in tallies)
        nodes = np.concatenate([part for tally in tallies for part in tally.nodes])
        weights = np.concatenate([part for tally in tallies for part in tally.weights])
        order = np.argsort(nodes)
        ids = self._store.ids(node_type).take(to_arrow(nodes[order]))
        outputs = _output_names(len(means), sources)
        return Attention(stage, node_type, outputs, list(sources), means, ids, weights[order])


def _output_names(count: int, sources: Sequence[str]) -> list[str]:
    if count == 1:
        return [""]
    return list(sources) if count == len(sources) else [str(number) for number in range(count)]
