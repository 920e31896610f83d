"""A node task's split by time. A node is judged by the edges that it had at its own time."""

from collections.abc import Callable, Mapping

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.nn.rows import NodeRows
from distgraph.sampling.client import ShardClient
from distgraph.sampling.hiding import Hidden
from distgraph.sampling.horizons import Horizon
from distgraph.store.spill import large_zeros
from distgraph.store.times import node_times
from distgraph.tasks.nodes.splits import NodeSettings, NodeSplit
from distgraph.tasks.time_split import TimeSplit, in_time_order, splits_by_time


def nodes_by_time(settings: NodeSettings, client: ShardClient, node_type: str) -> bool:
    columns = client.store.node_info(node_type).columns
    timed, given = "time" in columns, "split" in columns
    return splits_by_time(settings, f"nodes/{node_type}", timed=timed, given=given)


class NodeTimeSplit(TimeSplit):
    def __init__(
        self, settings: NodeSettings, client: ShardClient, node_type: str, labelled: Array
    ) -> None:
        nodes = np.flatnonzero(labelled).astype(np.int32)
        self._type, times = node_type, node_times(client.store, node_type, nodes)
        order = in_time_order(times, nodes)
        fractions = settings.valid_fraction, settings.test_fraction
        super().__init__(settings, fractions, times[order], client)
        self._ordered = nodes[order]
        self.split = NodeSplit(*map(np.sort, self.divide(self._ordered)))

    def batch(self, examples: Array) -> tuple[Nodes, Hidden]:
        """The training nodes, and what they must not see."""
        nodes = self._ordered[examples]
        return nodes, _until(node_times(self.training.store, self._type, nodes).min())

    def graph_for(self, role: str) -> ShardClient:
        return self.training.hiding(_until(self.valid_from if role == "valid" else self.test_from))

    def as_judged(
        self, final: NodeRows, embed: Callable[[ShardClient], Mapping[str, NodeRows]]
    ) -> NodeRows:
        """With the vectors of valid and test nodes as they were in their time. Collective."""
        group, local = final.group, large_zeros(final.local.shape)
        local[:] = final.local
        for role, nodes in (("valid", self.split.valid), ("test", self.split.test)):
            if len(nodes):
                own = nodes[nodes % group.size == group.rank] // group.size
                local[own] = embed(self.graph_for(role))[self._type].local[own]
        return NodeRows(final.count, local, group)

    def protocol(self) -> dict[str, object]:
        own = "and each later node its own edges up to its time"
        return super().protocol() | {
            "training_sees": f"edges up to the earliest example of the batch, {own}",
            "valid_sees": f"edges up to valid_from, {own}",
            "test_sees": f"edges up to test_from, {own}",
        }


def _until(moment: float) -> Hidden:
    return Hidden(horizon=Horizon(float(np.nextafter(moment, np.inf)), arrivals=True))
