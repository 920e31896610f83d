"""Sample everything that a model's stages need for one batch, or one stage for some nodes."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from distgraph.arrays import Floats, Nodes, Offsets
from distgraph.sampling.client import Request, ShardClient
from distgraph.sampling.compaction import compact_together
from distgraph.sampling.features import FeatureMeans, Features
from distgraph.sampling.instances import sample_instances
from distgraph.sampling.keys import derive_key
from distgraph.sampling.mapped_features import rows_at_hand
from distgraph.sampling.neighbours import ALL
from distgraph.sampling.queries import Degrees, Neighbours
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.reach import reach, with_loops
from distgraph.sampling.shard import Reply
from distgraph.sampling.stages import (
    Along,
    AttributeMean,
    Attributes,
    BatchMean,
    Degree,
    Instances,
    Own,
    Read,
    Stage,
    sources,
    taps,
    waves,
)
from distgraph.sampling.stored_rows import StoredRows
from distgraph.sampling.weighing import WeightedNeighbours, is_weighed

COUNTING_WALKS = 32
"""Where far ends are sampled, their number is that of this many walks' ends. It does not follow
the fan-out, so that inference finds the degrees that training did."""


@dataclass
class Plan:
    nodes: dict[Stage, Nodes] = field(default_factory=dict)
    """Each stage's distinct nodes, ascending. Readers come before their sources."""
    slots: dict[Hashable, Nodes] = field(default_factory=dict)
    """For a read's tap, or an output stage: where the wanted nodes are among its source's."""
    offsets: dict[Read, Offsets] = field(default_factory=dict)
    """For `Along` and `Instances`: which of the slots belong to each of the reader's nodes."""
    attributes: dict[Read, Reply] = field(default_factory=dict)
    """The features and degrees that stages read."""
    shares: dict[Hashable, Floats] = field(default_factory=dict)
    """For an `Along` whose mean is weighted, each slot's share of it."""
    too_early: bool = False
    """Whether derived inputs know of edges that are later than the batch."""


def plan_batch(
    client: ShardClient,
    outputs: Mapping[Stage, Nodes],
    seeds: Mapping[str, Nodes],
    fanout: int,
    key: int,
    *,
    training: bool,
) -> Plan:
    """Work down from the outputs' nodes. A stage is sampled once, for all its readers.

    `seeds` are the nodes over which batch means are taken.
    """
    planner = _Planner(client, fanout, fanout, key)
    for stage, nodes in outputs.items():
        planner.wanted[stage][stage] = nodes
    for wave in waves(outputs, training=training):
        planner.settle(wave)
        planner.expand(wave, seeds if training else None)
    return planner.plan


def plan_stage(client: ShardClient, stage: Stage, nodes: Nodes, walks: int, key: int) -> Plan:
    """One stage outside training, with all neighbours. Its sources get nodes, but no reads."""
    planner = _Planner(client, ALL, walks, key)
    planner.plan.nodes[stage] = nodes
    planner.expand([stage], None)
    planner.settle(list(dict.fromkeys(sources(stage, training=False))))
    return planner.plan


class _Planner:
    """A read along one step takes `fanout` neighbours; along several, the ends of `walks` walks."""

    def __init__(self, client: ShardClient, fanout: int, walks: int, key: int) -> None:
        self._client, self._fanout, self._walks, self._key = client, fanout, walks, key
        horizon = client.hidden.horizon
        self.plan = Plan(too_early=horizon is not None and horizon.moment < client.view.history)
        self.wanted: dict[Stage, dict[Hashable, Nodes]] = defaultdict(dict)

    def settle(self, stages: Sequence[Stage]) -> None:
        """Fix the nodes of stages whose readers have all been expanded."""
        for stage in stages:
            demands = self.wanted.pop(stage)
            self.plan.nodes[stage], slots = compact_together(
                list(demands.values()), self._client.count(stage.node_type)
            )
            self.plan.slots.update(zip(demands, slots, strict=True))

    def expand(self, stages: Sequence[Stage], seeds: Mapping[str, Nodes] | None) -> None:
        """Fetch what the stages read, and note which nodes they want of their sources."""
        plan, fetched = self.plan, self._fetch(stages)
        for stage in stages:
            for read in stage.reads:
                match read:
                    case Attributes() | AttributeMean() | Degree():
                        plan.attributes[read] = fetched[read]
                    case Along() | Instances():
                        lists = fetched[read]
                        if isinstance(read, Along) and read.loop:
                            lists = with_loops(lists, plan.nodes[stage])
                        plan.offsets[read], columns = lists
                        if is_weighed(read, self._client.view):
                            columns, plan.shares[read] = (
                                columns[:1],
                                np.require(columns[1], None, "W"),
                            )
                        for (tap, source), nodes in zip(taps(read).items(), columns, strict=True):
                            self.wanted[source][tap] = nodes
                    case Own(source=source):
                        self.wanted[source][read] = plan.nodes[stage]
                    case BatchMean(source=source) if seeds is not None:
                        self.wanted[source][read] = seeds[source.node_type]

    def _fetch(self, stages: Sequence[Stage]) -> dict[Read, Reply]:
        """Features and single steps go out together, in one request a shard a round."""
        replies = self._answered(
            {read: self._question(stage, read) for stage in stages for read in stage.reads}
        )
        means: dict[Read, Request | Reply] = {
            r: self._mean(r, lists) for r, lists in replies.items() if isinstance(r, AttributeMean)
        }
        return replies | self._answered(means)

    def _mean(self, read: AttributeMean, lists: Ragged) -> Request | Reply:
        (offsets, (neighbours,)), node_type = lists, read.path[0].end
        if (rows := rows_at_hand(self._client, node_type, neighbours)) is not None:
            return rows.means(offsets)
        groups = np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))
        return Request(FeatureMeans(node_type, len(offsets) - 1), neighbours, groups)

    def _question(self, stage: Stage, read: Read) -> Request | Reply:
        """A request or, for a read that takes several rounds of its own, the reply."""
        client, nodes = self._client, self.plan.nodes[stage]
        if isinstance(read, Attributes):
            rows = rows_at_hand(client, stage.node_type, nodes)
            if rows is None:
                return Request(Features(stage.node_type), nodes)
            return rows if read.mapped and isinstance(rows, StoredRows) else rows.read()
        if not isinstance(read, Along | AttributeMean | Instances | Degree):
            return None
        key = derive_key(self._key, stage.name, *read.path)
        match read:
            case Instances(path=path, most=most):
                return sample_instances(client, nodes, path, min(most, self._walks), key)
            case Degree(path=(step,)):
                return Request(Degrees(step), nodes)
            case Degree(path=path):
                walks = ALL if self._walks == ALL else COUNTING_WALKS
                return np.diff(reach(client, nodes, path, walks, key).offsets)
            case _ if len(read.path) == 1:
                query = WeightedNeighbours if is_weighed(read, client.view) else Neighbours
                return Request(query(read.path[0], self._fanout, key), nodes)
        return reach(client, nodes, read.path, self._walks, key)

    def _answered(self, questions: Mapping[Read, Request | Reply]) -> dict[Read, Reply]:
        requests = {read: asked for read, asked in questions.items() if isinstance(asked, Request)}
        replies = self._client.ask_all(list(requests.values()))
        return {**questions, **dict(zip(requests, replies, strict=True))}
