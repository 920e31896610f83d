"""The lists around some nodes. All relations that are ranked for those nodes share them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distgraph.arrays import Nodes
from distgraph.sampling.client import Request, ShardClient
from distgraph.sampling.compaction import compact
from distgraph.sampling.pair_queries import Contacts
from distgraph.sampling.queries import Neighbours
from distgraph.sampling.ragged import Ragged, concatenate
from distgraph.schema.graph import Step
from distgraph.serving.links import Links
from distgraph.serving.ranking.records import Lists, Paths

Steps = tuple[Step, ...]
NO_LISTS = Ragged(np.zeros(1, np.int64), (np.empty(0, np.int32),))


def stacked(parts: Sequence[Ragged]) -> Lists:
    offsets, (nodes,) = concatenate([NO_LISTS, *parts])
    return Lists(offsets, nodes)


class Block:
    def __init__(self, links: Links, nodes: Nodes) -> None:
        self.nodes, self._client, self._counter = nodes, links.client, links.counter
        self._kept: dict[object, Any] = {}

    def within(self, step: Step) -> Paths:
        steps = self._client.schema.steps_between(step.start, step.end)
        own = tuple(s for s in steps if s.relation == step.relation and s.start == s.end)
        return self.paths([(own, own)])

    def paths(self, channels: Sequence[tuple[Steps, Steps]]) -> Paths:
        """Each channel has the steps to one type of contact, and those from there to items."""
        client, firsts, seconds, degrees = self._client, [], [], [np.empty(0, np.float32)]
        for there, onward in channels:
            if there and onward:
                offsets, (contacts,) = client.ask(Contacts(there), self.nodes)
                middles, slots = compact(contacts, client.count(there[0].end))
                firsts.append(Ragged(offsets, (slots + sum(map(len, degrees)),)))
                seconds.append(client.ask(Contacts(onward), middles))
                degrees.append(self._counter.busyness(client, there[0].end, middles))
        busy = np.concatenate(degrees)
        weights = 1 / np.stack([np.log(busy.clip(min=2)), busy.clip(min=1)], axis=1)
        return Paths(stacked(firsts), weights, stacked(seconds))

    def near(self, start: str, end: str) -> tuple[Lists, Paths]:
        """The links along each step between the types, and the paths through any contact."""
        client = self._client
        if (start, end) not in self._kept:
            links = stacked(self._neighbours(client, client.schema.steps_between(start, end)))
            channels = [
                (
                    client.schema.steps_between(start, middle),
                    client.schema.steps_between(middle, end),
                )
                for middle in client.schema.node_types
            ]
            self._kept[start, end] = links, self.paths(channels)
        return self._kept[start, end]

    def known(self, steps: Steps) -> Lists:
        """Edges of any split, and the node itself."""
        if steps not in self._kept:
            lists = self._neighbours(self._client.as_stored(), steps)
            if steps[0].start == steps[0].end:
                lists.append(Ragged(np.arange(len(self.nodes) + 1), (self.nodes,)))
            self._kept[steps] = stacked(lists)
        return self._kept[steps]

    def _neighbours(self, client: ShardClient, steps: Steps) -> list[Ragged]:
        return client.ask_all([Request(Neighbours(step), self.nodes) for step in steps])
