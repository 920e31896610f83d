"""The types of a graph's nodes and edges."""

from dataclasses import dataclass
from enum import IntEnum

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

    def steps_from(self, node_type: str) -> list[Step]:
        steps = (Step(r, reverse) for r in self.relations for reverse in (False, True))
        return [step for step in steps if step.start == node_type]

    def check_node_type(self, name: str, where: str) -> None:
        if name not in self.node_types:
            raise InputError(
                f"{where}: the graph has no node type {name!r}. {suggestion(name, self.node_types)}"
            )
