"""Counts that describe a pair of nodes: the input of the link heuristics and of the scorer."""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from distgraph.arrays import Array, Floats, Nodes
from distgraph.sampling.client import Request, ShardClient
from distgraph.sampling.compaction import compact
from distgraph.sampling.hiding import Hidden
from distgraph.sampling.pair_queries import ContactCounts, Contacts, LinkedBy, Overlap
from distgraph.sampling.queries import Degrees
from distgraph.sampling.ragged import Ragged
from distgraph.sampling.splits import hidden_nodes
from distgraph.schema.graph import Relation, Step

Channel = tuple[tuple[Step, ...], tuple[Step, ...]]
"""Steps from src and from dst to one node type, at which their contacts can meet."""

SRC_DEGREE, DST_DEGREE, COMMON, ADAMIC_ADAR, ALLOCATION = range(5)


class PairCounts(NamedTuple):
    overall: Floats
    """[pairs, 5], over all relations with directions ignored: the columns named above."""
    within: Floats
    """The same in the pair's own relation."""
    links: Array
    """[pairs, steps]: whether each of `link_steps` joins the pair."""
    flags: Array
    """[pairs, 2]: whether the two are one node, and whether either is new to the model."""


class PairCounter:
    def __init__(self, client: ShardClient) -> None:
        self._client, self._between = client, client.schema.steps_between
        self.degrees = cache(self._degrees)
        self._hidden = cache(partial(hidden_nodes, client.store, client.view))

    def link_steps(self, relation: Relation) -> list[Step]:
        """Other relations between the same types. The relation itself holds the answer."""
        steps = self._between(relation.src, relation.dst)
        return [step for step in steps if step.relation != relation]

    def count(
        self, client: ShardClient, pairs: Sequence[tuple[Relation, Nodes, Nodes]]
    ) -> list[PairCounts]:
        """For each (relation, src, dst). Edges that `client` hides count nowhere, except in the
        degrees that weigh shared contacts, which are never the pair's own."""
        found: dict[int, PairCounts] = {}
        between = [(relation.src, relation.dst) for relation, _, _ in pairs]
        # Relations between the same types share their overall counts and links, the costly part.
        for ends in dict.fromkeys(between):
            alike = [n for n, own in enumerate(between) if own == ends]
            src, dst = (np.concatenate([pairs[n][end] for n in alike]) for end in (1, 2))
            overall = self.overall(client, ends[0], ends[1], src, dst)
            steps, start = self._between(*ends), 0
            links = np.zeros((len(src), len(steps)), np.bool_)
            if steps and steps[0].relation != steps[-1].relation:
                links = client.ask(LinkedBy(Contacts(steps)), src, dst)
            new = self._is_new(client, ends[0], src) | self._is_new(client, ends[1], dst)
            flags = np.stack([(src == dst) & (ends[0] == ends[1]), new], axis=1)
            for n in alike:
                own = slice(start, start := start + len(pairs[n][1]))
                others = [step.relation != pairs[n][0] for step in steps]
                within = self._within(client, *pairs[n])
                found[n] = PairCounts(
                    overall[own], within, links[own].compress(others, 1), flags[own]
                )
        return [found[n] for n in range(len(pairs))]

    def overall(self, client: ShardClient, start: str, end: str, src: Nodes, dst: Nodes) -> Floats:
        """As in `PairCounts`, for pairs between the two types."""
        counts = np.zeros((len(src), 5), np.float32)
        for middle in client.schema.node_types:
            channel = self._between(start, middle), self._between(end, middle)
            counts += self._channel(client, channel, src, dst)
        return counts

    def _within(self, client: ShardClient, relation: Relation, src: Nodes, dst: Nodes) -> Floats:
        if relation.src == relation.dst:
            steps = self._between(relation.src, relation.dst)
            own = tuple(step for step in steps if step.relation == relation)
            return self._channel(client, (own, own), src, dst)
        within = np.zeros((len(src), 5), np.float32)
        within[:, SRC_DEGREE] = self._degree(client, Step(relation), src)
        within[:, DST_DEGREE] = self._degree(client, Step(relation, reverse=True), dst)
        return within

    def _is_new(self, client: ShardClient, node_type: str, nodes: Nodes) -> Array:
        playing = client.hidden.newcomers
        return playing.among(node_type, nodes) if playing else self._hidden(node_type)[nodes]

    def _degree(self, client: ShardClient, step: Step, nodes: Nodes) -> Array:
        distinct, slots = compact(nodes, client.count(step.start))
        return client.ask(Degrees(step), distinct)[slots]

    def _channel(self, client: ShardClient, channel: Channel, src: Nodes, dst: Nodes) -> Floats:
        from_src, from_dst = channel
        counts = np.zeros((len(src), 5), np.float32)
        slots, lists = np.zeros(len(src), np.int32), _NO_CONTACTS
        if from_src:
            nodes, slots = compact(src, client.count(from_src[0].start))
            offsets, (contacts,) = client.ask(Contacts(from_src), nodes)
            counts[:, SRC_DEGREE] = np.diff(offsets)[slots]
            lists = Ragged(offsets, (contacts, self.busyness(client, from_src[0].end, contacts)))
        if from_dst:
            counts[:, DST_DEGREE:] = client.ask(Overlap(Contacts(from_dst), lists), dst, slots)
        return counts

    def busyness(self, client: ShardClient, node_type: str, nodes: Nodes) -> Floats:
        """The degrees that weigh shared contacts. Under a split by time they change with each
        batch, so they count edges, which takes no list, rather than distinct contacts."""
        if client.view.before is None:
            return self.degrees(node_type)[nodes]
        distinct, slots = compact(nodes, client.count(node_type))
        steps = client.schema.steps_from(node_type)
        degrees = client.hiding(Hidden(horizon=client.hidden.horizon)).ask_all(
            [Request(Degrees(step), distinct) for step in steps]
        )
        return np.array(degrees, np.float32).sum(axis=0)[slots]

    def _degrees(self, node_type: str) -> Floats:
        """Each node's distinct contacts over all relations."""
        degrees = np.zeros(self._client.count(node_type), np.float32)
        for end in self._client.schema.node_types:
            if steps := self._between(node_type, end):
                for nodes, counts in self._client.scan(ContactCounts(Contacts(steps))):
                    degrees[nodes] += counts
        return degrees


_NO_CONTACTS = Ragged(np.zeros(2, np.int64), (np.empty(0, np.int32), np.empty(0, np.float32)))
