"""Sample everything that a model's stages need for one batch."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from distgraph.arrays import Nodes, Offsets
from distgraph.sampling.client import Request, ShardClient
from distgraph.sampling.compaction import compact
from distgraph.sampling.keys import derive_key
from distgraph.sampling.queries import Features, Neighbours
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.reach import reach
from distgraph.sampling.shard import Reply
from distgraph.sampling.stages import Along, Attributes, BatchMean, Own, Read, Stage, waves


@dataclass
class Plan:
    nodes: dict[Stage, Nodes] = field(default_factory=dict)
    """Each stage's distinct nodes, ascending. Readers come before their sources."""
    slots: dict[Hashable, Nodes] = field(default_factory=dict)
    """For a read, or an output stage: where the wanted nodes are among its source's."""
    offsets: dict[Read, Offsets] = field(default_factory=dict)
    """For an `Along` read: which of its slots belong to each of the reader's nodes."""
    attributes: dict[Read, Reply] = field(default_factory=dict)


def plan_batch(
    client: ShardClient,
    outputs: Sequence[Stage],
    seeds: Mapping[str, Nodes],
    fanout: int,
    key: int,
    *,
    training: bool,
) -> Plan:
    """Work down from the seeds. A stage is sampled once, for the nodes of all its readers."""
    plan = Plan()
    wanted: dict[Stage, dict[Hashable, Nodes]] = defaultdict(dict)
    for stage in outputs:
        wanted[stage][stage] = seeds[stage.node_type]
    for wave in waves(outputs, training=training):
        for stage in wave:
            demands = wanted.pop(stage)
            plan.nodes[stage], slots = _unite(list(demands.values()), client.count(stage.node_type))
            plan.slots.update(zip(demands, slots, strict=True))
        nodes = {stage: plan.nodes[stage] for stage in wave}
        fetched = fetch_reads(client, nodes, fanout, fanout, key)
        for stage in wave:
            for read in stage.reads:
                match read:
                    case Attributes():
                        plan.attributes[read] = fetched[read]
                    case Along(source=source):
                        plan.offsets[read], (wanted[source][read],) = fetched[read]
                    case Own(source=source):
                        wanted[source][read] = plan.nodes[stage]
                    case BatchMean(source=source) if training:
                        wanted[source][read] = seeds[source.node_type]
    return plan


def fetch_reads(
    client: ShardClient, stages: Mapping[Stage, Nodes], fanout: int, walks: int, key: int
) -> dict[Read, Reply]:
    """The features and neighbours that stages read, with one request a shard for all.

    A read along one step takes `fanout` neighbours; along several, the ends of `walks` walks.
    """
    requests: dict[Read, Request] = {}
    reached: dict[Read, Ragged] = {}
    for stage, nodes in stages.items():
        for read in stage.reads:
            if isinstance(read, Attributes):
                requests[read] = Request(Features(stage.node_type), nodes)
            elif isinstance(read, Along):
                read_key = derive_key(key, stage.name, *read.path)
                if len(read.path) == 1:
                    requests[read] = Request(Neighbours(read.path[0], fanout, read_key), nodes)
                else:
                    reached[read] = reach(client, nodes, read.path, walks, read_key)
    replies = client.ask_all(list(requests.values())) if requests else []
    return {**reached, **dict(zip(requests, replies, strict=True))}


def _unite(demands: list[Nodes], universe: int) -> tuple[Nodes, list[Nodes]]:
    nodes, slots = compact(demands[0] if len(demands) == 1 else np.concatenate(demands), universe)
    return nodes, np.split(slots, np.cumsum([len(demand) for demand in demands[:-1]], dtype=int))
