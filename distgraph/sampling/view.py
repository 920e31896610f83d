"""The training graph is a view of the store: splits and directions need no new partition."""

import math
from dataclasses import dataclass, field
from typing import Literal

from distgraph.schema.graph import Relation, Step

Edges = Literal["training", "revealed", "valid", "test", "all"]
"""`revealed` is the training graph and, of the hidden nodes' edges, those not held out."""


@dataclass(frozen=True)
class View:
    edges: Edges = "training"
    undirected: frozenset[Relation] = frozenset()
    drawn: frozenset[Relation] = frozenset()
    """Relations whose split is drawn, because their tables give none."""
    seed: int = 0
    valid: tuple[float, float] = (0.0, 0.0)
    test: tuple[float, float] = (0.0, 0.0)
    """A drawn pair is held out if its hash, in [0, 1), lies in one of these ranges. Under a split
    by time, they are the two periods."""
    groups: tuple[tuple[Relation, ...], ...] = field(default=(), hash=False)
    """A pair that is held out of one relation of a group is held out of all. Every request hashes
    its view, which must not take longer with more relations."""
    keep_echoes: bool = False
    inductive: frozenset[str] = frozenset()
    """Types with hidden nodes: those whose `split` is test or, without one, a drawn fraction."""
    hidden_fraction: float = 0.0
    half: bool = False
    """Whether features are rounded to float16, and travel so."""
    before: float | None = None
    """Under a split by time, only earlier edges are shown, in every relation."""
    history: float = math.inf
    """Inputs that are derived once come from earlier edges. Earlier examples go without them."""
    weighted: frozenset[Relation] = frozenset()
    """Relations whose weights weigh messages."""
    carries: Literal["weight", "time"] = "weight"
    """What neighbour lists have beside the neighbours."""

    def group_of(self, relation: Relation) -> tuple[Relation, ...]:
        return next((group for group in self.groups if relation in group), (relation,))

    def parallel_steps(self, step: Step) -> list[Step]:
        """The steps that must lose a pair when `step` does: its group's, and their reverses."""
        steps = (Step(r, back) for r in self.group_of(step.relation) for back in (False, True))
        return [other for other in steps if (other.start, other.end) == (step.start, step.end)]
