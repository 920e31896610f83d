"""The types of a graph's nodes and edges."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from distgraph.errors import InputError, suggestion


class Split(IntEnum):
    """The role of a node or an edge, as stored."""

    NONE = 0
    TRAIN = 1
    VALID = 2
    TEST = 3
    ECHO = 4
    """An edge that is not held out itself, but repeats or reverses one that is."""


@dataclass(frozen=True, order=True)
class Relation:
    src: str
    name: str
    dst: str

    def __str__(self) -> str:
        return f"{self.src}__{self.name}__{self.dst}"


@dataclass(frozen=True, order=True)
class Step:
    """A relation followed from `src` to `dst` or, in reverse, from `dst` to `src`."""

    relation: Relation
    reverse: bool = False

    @property
    def start(self) -> str:
        return self.relation.dst if self.reverse else self.relation.src

    @property
    def end(self) -> str:
        return self.relation.src if self.reverse else self.relation.dst

    def back(self) -> "Step":
        return Step(self.relation, not self.reverse)

    def __str__(self) -> str:
        return f"{'~' * self.reverse}{self.relation}"


Metapath = tuple[Step, ...]
"""Steps that lead away from the node being sampled or embedded."""


@dataclass(frozen=True)
class Schema:
    node_types: tuple[str, ...]
    relations: tuple[Relation, ...]
    undirected: frozenset[Relation] = frozenset()
    """Relations within one type that have a single step, because its reverse is the same."""

    def steps_from(self, node_type: str) -> list[Step]:
        return list(self._steps.get(node_type, ()))

    def steps_between(self, start: str, end: str) -> tuple[Step, ...]:
        return tuple(step for step in self.steps_from(start) if step.end == end)

    @cached_property
    def _steps(self) -> dict[str, list[Step]]:
        steps: dict[str, list[Step]] = {}
        for relation in self.relations:
            for step in dict.fromkeys(
                self.canonical(Step(relation, back)) for back in (False, True)
            ):
                steps.setdefault(step.start, []).append(step)
        return steps

    def canonical(self, step: Step) -> Step:
        return Step(step.relation) if step.relation in self.undirected else step

    def reverse(self, path: Metapath) -> Metapath:
        return tuple(self.canonical(step.back()) for step in reversed(path))

    def short_name(self, relation: Relation) -> str:
        """The relation's own name or, where another has the same, its table's."""
        shared = sum(other.name == relation.name for other in self.relations) > 1
        return str(relation) if shared else relation.name

    def find_relations(self, names: str | int | Sequence[str | int], where: str) -> list[Relation]:
        """By their own names or their tables', in the schema's order."""
        # YAML reads a relation called 1 as a number.
        names = [str(name) for name in ([names] if isinstance(names, str | int) else names)]
        known = {name for relation in self.relations for name in (relation.name, str(relation))}
        for name in names:
            if name not in known:
                hint = suggestion(str(name), map(self.short_name, self.relations))
                raise InputError(f"{where}: the graph has no relation {name!r}. {hint}")
        return [r for r in self.relations if r.name in names or str(r) in names]

    def find_undirected(self, names: bool | Sequence[str | int]) -> frozenset[Relation]:
        """True means all. A relation between two types goes both ways in any case."""
        if isinstance(names, bool):
            chosen = list(self.relations) if names else []
        else:
            chosen = self.find_relations(names, "Config key graph.undirected")
        return frozenset(relation for relation in chosen if relation.src == relation.dst)

    def check_node_type(self, name: str, where: str) -> None:
        if name not in self.node_types:
            raise InputError(
                f"{where}: the graph has no node type {name!r}. {suggestion(name, self.node_types)}"
            )
