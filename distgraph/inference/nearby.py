"""Layer-wise inference for some nodes, from their neighbourhood alone."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from distgraph.arrays import Floats, Nodes, chunks
from distgraph.inference.layerwise import LayerWise
from distgraph.nn.rows import NodeRows, take_rows
from distgraph.sampling.compaction import compact_together
from distgraph.sampling.planner import plan_stage
from distgraph.sampling.stages import Along, Instances, Own, Stage, needed_stages, sources

NODES_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class SomeRows(NodeRows):
    """The rows of the ascending `held`, in one process."""

    held: Nodes

    @property
    def nodes(self) -> Nodes:
        return self.held

    def fetch(self, nodes: Nodes) -> Floats:
        if len(self.held) < self.count:
            nodes = np.searchsorted(self.held, nodes).astype(np.int32)
        return take_rows(self.local, nodes)


def only(rows: NodeRows, nodes: Nodes) -> NodeRows:
    """`nodes` are ascending, and among those of `rows`."""
    same = len(nodes) == len(rows.local)
    return rows if same else SomeRows(rows.count, rows.fetch(nodes), rows.group, nodes)


class Nearby(LayerWise):
    """Samples are keyed by node, so each gets the vector that inference for all would give it."""

    _needed: dict[Stage, Nodes]

    def want(self, outputs: Mapping[Stage, Nodes]) -> dict[Stage, Nodes]:
        """Before `embed`. Returns the nodes for which each stage will run."""
        self._needed = {}
        wanted = defaultdict(list, {stage: [nodes] for stage, nodes in outputs.items()})
        everything = all(len(n) == self._client.count(s.node_type) for s, n in outputs.items())
        for stage in needed_stages(outputs, training=False):
            count = self._client.count(stage.node_type)
            if everything:
                self._needed[stage] = np.arange(count, dtype=np.int32)
                continue
            self._needed[stage], _ = compact_together(wanted.pop(stage), count)
            taps = tuple(r for r in stage.reads if isinstance(r, Own | Along | Instances))
            outline = replace(stage, reads=taps)
            for nodes in chunks(self._needed[stage], NODES_AT_ONCE):
                plan = plan_stage(self._client, outline, nodes, self._walks, self._key)
                for source in set(sources(stage, training=False)):
                    wanted[source].append(plan.nodes[source])
        return self._needed

    def _rows(self, stage: Stage) -> NodeRows:
        count, nodes = self._client.count(stage.node_type), self._needed[stage]
        return SomeRows(count, self._run(stage, nodes), self._group, nodes)
