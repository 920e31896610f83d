"""Sample everything that a model's stages need for one batch."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np

from distgraph.arrays import Nodes, Offsets
from distgraph.sampling.client import Request, ShardClient
from distgraph.sampling.compaction import compact_together
from distgraph.sampling.features import FeatureMeans, Features
from distgraph.sampling.keys import derive_key
from distgraph.sampling.queries import Neighbours
from distgraph.sampling.reach import reach
from distgraph.sampling.shard import Reply
from distgraph.sampling.stages import (
    Along,
    AttributeMean,
    Attributes,
    BatchMean,
    Own,
    Read,
    Stage,
    waves,
)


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
    plan = Plan()
    wanted: dict[Stage, dict[Hashable, Nodes]] = defaultdict(dict)
    for stage, wanted_nodes in outputs.items():
        wanted[stage][stage] = wanted_nodes
    for wave in waves(outputs, training=training):
        for stage in wave:
            demands = wanted.pop(stage)
            plan.nodes[stage], slots = compact_together(
                list(demands.values()), client.count(stage.node_type)
            )
            plan.slots.update(zip(demands, slots, strict=True))
        nodes = {stage: plan.nodes[stage] for stage in wave}
        fetched = fetch_reads(client, nodes, fanout, fanout, key)
        for stage in wave:
            for read in stage.reads:
                match read:
                    case Attributes() | AttributeMean():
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
    """The features and neighbours that stages read, with one request a shard a round.

    A read along one step takes `fanout` neighbours; along several, the ends of `walks` walks.
    """
    requests: dict[Read, Request] = {}
    reached: dict[Read, Reply] = {}
    for stage, nodes in stages.items():
        for read in stage.reads:
            if isinstance(read, Attributes):
                requests[read] = Request(Features(stage.node_type), nodes)
            elif isinstance(read, Along | AttributeMean):
                read_key = derive_key(key, stage.name, *read.path)
                if len(read.path) == 1:
                    requests[read] = Request(Neighbours(read.path[0], fanout, read_key), nodes)
                else:
                    reached[read] = reach(client, nodes, read.path, walks, read_key)
    replies = reached | _ask(client, requests)
    means: dict[Read, Request] = {}
    for read, reply in replies.items():
        if isinstance(read, AttributeMean):
            offsets, (neighbours,) = reply
            groups = np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))
            query = FeatureMeans(read.path[0].end, len(offsets) - 1)
            means[read] = Request(query, neighbours, groups)
    return replies | _ask(client, means)


def _ask(client: ShardClient, requests: Mapping[Read, Request]) -> dict[Read, Reply]:
    return dict(zip(requests, client.ask_all(list(requests.values())), strict=True))
