"""What skip-gram trains on: where walks go, and which of a node's vectors each one trains."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

import msgspec
import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.errors import InputError
from distgraph.sampling.client import ShardClient
from distgraph.sampling.negatives import Distribution
from distgraph.sampling.untyped import ANY_STEP, Numbering, UntypedClient
from distgraph.sampling.walks import Bias, random_walks
from distgraph.schema.graph import Metapath, Relation, Schema
from distgraph.schema.metapaths import MetapathText, parse_metapath

Few = Annotated[int, msgspec.Meta(ge=1, le=1000)]


class WalkShape(Protocol):
    """The keys that the skip-gram task and the walk models have in common.

    Each declares them itself, since a msgspec struct cannot take fields from two bases.
    """

    @property
    def walks_per_node(self) -> int: ...
    @property
    def walk_steps(self) -> int: ...
    @property
    def window(self) -> int: ...
    @property
    def negatives(self) -> int: ...
    @property
    def negative_distribution(self) -> Distribution: ...


@dataclass(frozen=True)
class Route:
    start: str
    path: Metapath | None
    """A round trip, repeated. None takes any edge at each step."""
    vectors: tuple[int, ...] = (0,)
    """Which vector of each node in a walk is trained; repeated like the path."""
    keeps_type: bool = False
    """Whether nodes of other types than `start` are left out of the walk."""

    def starts(self, client: ShardClient) -> Nodes:
        """The nodes that have a first step."""
        steps = self.path[:1] if self.path else client.schema.steps_from(self.start)
        return np.flatnonzero(sum(client.degrees(step) for step in steps)).astype(np.int32)

    def types(self) -> list[str]:
        """Of the nodes in a walk; repeated like the path. Empty if they are free."""
        visited = [step.start for step in self.path or ()]
        return [kind for kind in visited if kind == self.start or not self.keeps_type]

    def walk(
        self,
        client: ShardClient,
        starts: Nodes,
        repetitions: Array,
        steps: int,
        key: int,
        bias: Bias,
    ) -> Nodes:
        """[len(starts), steps + 1], in the nodes of `Numbering`; -1 after a dead end."""
        first = Numbering(client.store).first
        if self.path is None:
            untyped, nodes = UntypedClient(client), starts + first[self.start]
            return random_walks(untyped, nodes, (ANY_STEP,), steps, key, bias, repetitions)
        types, period = self.types(), len(self.path)
        kept = np.flatnonzero([step.start in types for step in self.path])
        laps, phases = np.divmod(np.arange(steps + 1), len(kept))
        places = laps * period + kept[phases]
        walks = random_walks(client, starts, self.path, int(places[-1]), key, bias, repetitions)
        walks = walks[:, places]
        return walks + np.array([first[kind] for kind in types], np.int32)[phases] * (walks >= 0)


@dataclass(frozen=True)
class Corpus:
    routes: Sequence[Route]
    shape: WalkShape
    bias: Bias
    width: int
    vectors: int = 1
    """How many vectors a node has."""
    separate: bool = False
    """Whether a node has a context vector for each of them, rather than one for all."""

    def node_types(self) -> list[str]:
        return sorted({kind for route in self.routes for kind in (route.start, *route.types())})


def relation_paths(schema: Schema, relations: Iterable[Relation]) -> list[Metapath]:
    """Walks that stay in one relation, from each of its ends."""
    steps = (step for kind in sorted(schema.node_types) for step in schema.steps_from(kind))
    chosen = set(relations)
    return [(s,) if s.start == s.end else (s, s.back()) for s in steps if s.relation in chosen]


def routes_along(paths: Iterable[Metapath], embedded: Sequence[Relation]) -> list[Route]:
    """Of multi-embeddings, a node trains that of the relation by which the path leaves it."""
    number = {relation: n for n, relation in enumerate(embedded)}
    return [Route(p[0].start, p, tuple(number.get(s.relation, 0) for s in p)) for p in paths]


def round_trips(texts: Iterable[MetapathText], schema: Schema, key: str) -> list[Metapath]:
    paths = {parse_metapath(text, schema): text for text in texts}
    for path, text in paths.items():
        if path[0].start != path[-1].end:
            raise InputError(
                f"Metapath {text!r} in {key} cannot be repeated, because it does not "
                f"end at {path[0].start!r}. Make it a round trip."
            )
    return list(paths)
