"""The best new partners of nodes along one step."""

import numpy as np
import torch
from torch.nn.functional import normalize

from distgraph.arrays import Array, Floats, Nodes, chunks
from distgraph.sampling.pair_queries import ContactCounts, Contacts
from distgraph.sampling.queries import Degrees
from distgraph.sampling.splits import hidden_nodes
from distgraph.schema.graph import Step
from distgraph.serving.links import Links
from distgraph.serving.ranking import kernels, records
from distgraph.serving.ranking.block import Block, stacked
from distgraph.serving.ranking.records import Best, Items, Lists, Network, Queries, Scratch
from distgraph.store.spill import large_zeros
from distgraph.tasks.links.scorers import HIDDEN
from distgraph.threads import in_parts

ROWS_AT_ONCE, FEWEST_ITEMS, MOST_ITEMS = 256, 64, 4096
"""Of one product of queries and items."""
SEGMENTS = 64
SLACK = 1e-4
"""Bounds and products round otherwise than the scores do."""


class Ranker:
    def __init__(self, links: Links, step: Step, *, novel: bool) -> None:
        """With `novel`, an edge in any relation makes a pair known."""
        self.links, self.step, client = links, step, links.client
        every = client.as_stored().schema.steps_between(step.start, step.end)
        self.known_steps = tuple(s for s in every if novel or s.relation == step.relation)
        self.net, self._link_inputs = self._network()
        self._scale, self._shift = self._plain_terms()
        everyone = np.arange(client.count(step.end), dtype=np.int32)
        facts = self._facts(step.back(), everyone)
        # Alike degrees make tight bounds, and popular items soon make the floors high.
        nodes = np.lexsort(-facts[:, [records.CONTACTS, records.LOG_WITHIN]].T).astype(np.int32)
        places, vectors = np.empty_like(nodes), large_zeros((len(nodes), len(self._scale)))
        places[nodes], self._longest = everyone, 0.0
        for part, own in zip(chunks(nodes, 1 << 14), chunks(vectors, 1 << 14), strict=True):
            own[:] = self._vectors(step.end, part)
            self._longest = max(self._longest, _longest(own))
        self.items = Items(vectors, facts[nodes], nodes, places)

    def queries(self, nodes: Nodes, *, one_way: bool = False) -> Queries:
        """With `one_way`, a pair within one type is ranked only for its first node."""
        vectors = self._vectors(self.step.start, nodes) * self._scale
        after = nodes.copy() if one_way else np.full(len(nodes), -1, np.int32)
        return Queries(vectors, self._shift, self._facts(self.step, nodes), after)

    def exact(self, block: Block, queries: Queries, k: int, floor: float = -np.inf) -> Best:
        return self.among(block, queries, k, floor, len(self.items.nodes), stacked([]))

    def among(
        self, block: Block, queries: Queries, k: int, floor: float, leading: int, proposed: Lists
    ) -> Best:
        """The best of the near pairs, the `leading` items and the proposed ones, in no order.

        Places for which nothing reaches `floor` hold NOBODY.
        """
        step, rows = self.step, len(block.nodes)
        best = Best(np.full((rows, k), floor, np.float32), np.full((rows, k), records.NOBODY, "i4"))
        settled = np.zeros((rows, -(-leading // 8)), np.uint8)
        links, overall, within = stacked([]), block.paths([]), block.paths([])
        if self.net.is_used:
            (links, overall), within = block.near(step.start, step.end), block.within(step)
        near = block.known(self.known_steps), links, self._link_inputs, overall, within, proposed
        grid = np.linspace(-1, 1, SEGMENTS + 1) * self.reach(queries)
        cuts = np.full(rows, -np.inf, np.float32)
        if floor > -np.inf:
            ranges = _ranges(self.items.facts)
            cuts = self.least_dots(queries.facts, *ranges, best.scores[:, 0], grid, kernels.FEW)
        given = self.net, queries, self.items, *near, cuts, best, settled
        sizes = len(self.items.nodes), len(links.nodes)
        in_parts(
            lambda *span: kernels.offer_near(*given, Scratch.of(self.net, *sizes), *span), rows, 16
        )
        self._offer_far(queries, leading, grid, best, settled)
        return best

    def reach(self, queries: Queries) -> float:
        """No dot product is larger."""
        return _longest(queries.vectors) * self._longest * (1 + SLACK) + SLACK

    def least_dots(
        self, own: Floats, low: Floats, high: Floats, floors: Floats, grid: Array, shared: int = 0
    ) -> Floats:
        """What an unlinked pair's dot product must be to score up to its floor, given the query's
        facts, and bounds on the item's and on their contacts in common. Infinite if none within
        the grid is enough."""
        floors = floors - np.float32(SLACK) * (1 + np.abs(floors))
        if not self.net.is_used:
            least = floors - np.float32(self._shift)
            return np.where(least > grid[-1], np.float32(np.inf), least)
        inputs = np.zeros((2, len(floors), records.INPUTS), np.float32)
        for end, facts in zip(inputs, (low, high), strict=True):
            end[:, [records.OVERALL, records.WITHIN]] = own[..., 1 : records.IS_NEW]
            end[:, [records.OVERALL + 1, records.WITHIN + 1]] = facts[..., 1 : records.IS_NEW]
            end[:, records.NEW] = np.maximum(own[..., records.IS_NEW], facts[..., records.IS_NEW])
        most, union = inputs[1], own[..., records.CONTACTS].clip(min=max(shared, 1))
        most[:, records.SHARING], most[:, records.JACCARD] = min(shared, 1), np.sqrt(shared / union)
        for first in (records.OVERALL + 2, records.WITHIN + 2):
            most[:, first : first + 3] = np.log1p(np.sqrt([shared, shared / np.log(2), shared]))
        logits = (grid + self._shift).astype(np.float32)
        least = kernels.least_logits(self.net, inputs[0], inputs[1], floors, logits)
        return least - np.float32(self._shift + SLACK * grid[-1])

    def _offer_far(
        self, queries: Queries, leading: int, grid: Array, best: Best, settled: Array
    ) -> None:
        room, stop = torch.empty(ROWS_AT_ONCE * MOST_ITEMS), 0
        while (start := stop) < leading:
            # Short at first, while the floors are low and the degrees fall quickly.
            stop = min(leading, start + min(max(start // 2, FEWEST_ITEMS), MOST_ITEMS))
            low, high = _ranges(self.items.facts[start:stop])
            vectors = torch.from_numpy(self.items.vectors[start:stop])
            cuts = self.least_dots(queries.facts, low, high, best.scores[:, 0], grid)
            for rows in chunks(np.flatnonzero(cuts < np.inf), ROWS_AT_ONCE):
                dots = room[: len(rows) * len(vectors)].view(len(rows), len(vectors))
                torch.mm(torch.from_numpy(queries.vectors[rows]), vectors.T, out=dots)
                self._scan(queries, rows, start, dots.numpy(), cuts[rows], best, settled)

    def _scan(
        self,
        queries: Queries,
        rows: Array,
        start: int,
        dots: Floats,
        cuts: Floats,
        best: Best,
        settled: Array,
    ) -> None:
        def scan(a: int, b: int) -> None:
            own = rows[a:b], start, dots[a:b], cuts[a:b]
            kernels.offer_far(
                self.net, queries, self.items, *own, best, settled, Scratch.of(self.net, 0, 0)
            )

        in_parts(scan, len(rows), 64)

    def _vectors(self, node_type: str, nodes: Nodes) -> Floats:
        plain, rows = self.links.scorer.plain, self.links.embeddings(node_type).local
        flat = rows.reshape(-1, rows.shape[-1])
        vectors = torch.from_numpy(flat[plain.rows(nodes, self.step.relation, rows)])
        return (normalize(vectors, eps=1e-6) if plain.similarity == "cosine" else vectors).numpy()

    def _plain_terms(self) -> tuple[Floats, float]:
        """The plain logit is affine in each product of coordinates, so unit vectors reveal it."""
        shape = self.links.embeddings(self.step.end).local.shape[1:]
        width, slots = shape[-1], np.arange(shape[-1] + 1)
        units = torch.eye(width + 1, width).view(-1, *[1] * (len(shape) - 1), width)
        pairs = [(self.step.relation, slots, slots)]
        logits = self.links.scorer.plain(units.expand(-1, *shape), pairs)[0].numpy()
        return logits[:-1] - logits[-1], float(logits[-1])

    def _network(self) -> tuple[Network, Array]:
        """With the query in the place of src. Also each step's input, if it links the pair."""
        scorer, step, client = self.links.scorer, self.step, self.links.client
        if not scorer.has_features:
            blank = np.zeros((records.INPUTS, HIDDEN + 1), np.float32)
            return Network(False, blank, blank[0], blank[0, 1:]), np.empty(0, np.int64)
        own = scorer.by_relation[scorer.plain.number[step.relation]].state_dict()
        weights = torch.column_stack([own["hidden"], own["direct"]]).numpy()
        bias = torch.cat([own["bias"], own["offset"][None]]).numpy()
        for first in (records.OVERALL, records.WITHIN) if step.reverse else ():
            weights[[first, first + 1]] = weights[[first + 1, first]]
        inputs = {
            client.schema.canonical(link.back()) if step.reverse else link: records.INPUTS + number
            for number, link in enumerate(self.links.counter.link_steps(step.relation))
        }
        # The relation's own steps have none, and need none: they lead to known pairs.
        columns = [inputs.get(s, 0) for s in client.schema.steps_between(step.start, step.end)]
        return Network(True, weights, bias, own["output"].numpy()), np.array(columns, np.int64)

    def _facts(self, step: Step, nodes: Nodes) -> Floats:
        client, facts = self.links.client, np.zeros((len(nodes), 4), np.float32)
        if self.net.is_used:
            both_ways = tuple(dict.fromkeys(map(client.schema.canonical, (step, step.back()))))
            query = ContactCounts(Contacts(both_ways)) if step.start == step.end else Degrees(step)
            within = np.concatenate([client.ask(query, part) for part in chunks(nodes, 1 << 16)])
            facts[:, records.CONTACTS] = self.links.counter.degrees(step.start)[nodes]
            facts[:, records.LOG_OVERALL] = np.log1p(facts[:, records.CONTACTS]) / 2 - 1
            facts[:, records.LOG_WITHIN] = np.log1p(within) / 2 - 1
            facts[:, records.IS_NEW] = hidden_nodes(client.store, client.view, step.start)[nodes]
        return facts


def _ranges(facts: Floats) -> tuple[Floats, Floats]:
    low, high = torch.from_numpy(facts).aminmax(dim=0)
    return low.numpy(), high.numpy()


def _longest(vectors: Floats) -> float:
    return float(np.sqrt(np.einsum("ij,ij->i", vectors, vectors).max(initial=0)))
