"""The training graph is a view of the store: splits and directions need no new partition."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from distgraph.arrays import Array, Nodes
from distgraph.schema.graph import Relation, Step

Edges = Literal["training", "revealed", "valid", "test", "all"]
"""`revealed` is the training graph and, of the hidden nodes' edges, those not held out."""

Hidden = Mapping[Step, Array]
"""By step, the ascending pair keys of edges that one batch must not see."""


@dataclass(frozen=True)
class View:
    edges: Edges = "training"
    undirected: frozenset[Relation] = frozenset()
    drawn: frozenset[Relation] = frozenset()
    """Relations whose split is drawn, because their tables give none."""
    seed: int = 0
    valid: tuple[float, float] = (0.0, 0.0)
    test: tuple[float, float] = (0.0, 0.0)
    """A drawn pair is held out if its hash, in [0, 1), lies in one of these ranges."""
    groups: tuple[tuple[Relation, ...], ...] = ()
    """A pair that is held out of one relation of a group is held out of all."""
    keep_echoes: bool = False
    inductive: frozenset[str] = frozenset()
    """Types with hidden nodes: those whose `split` is test or, without one, a drawn fraction."""
    hidden_fraction: float = 0.0
    half: bool = False
    """Whether features are rounded to float16, and travel so."""

    def group_of(self, relation: Relation) -> tuple[Relation, ...]:
        return next((group for group in self.groups if relation in group), (relation,))

    def parallel_steps(self, step: Step) -> list[Step]:
        """The steps that must lose a pair when `step` does: its group's, and their reverses."""
        steps = (Step(r, back) for r in self.group_of(step.relation) for back in (False, True))
        return [other for other in steps if (other.start, other.end) == (step.start, step.end)]


def pair_keys(own: Array, other: Array) -> Array:
    return own.astype(np.int64) << 32 | other


def key_pairs(keys: Array) -> tuple[Nodes, Nodes]:
    return (keys >> 32).astype(np.int32), (keys & 0xFFFFFFFF).astype(np.int32)


def hide(view: View, targets: Mapping[Relation, tuple[Nodes, Nodes]]) -> Hidden:
    """Hide (src, dst) pairs from their relations and groups, in both directions."""
    parts: dict[tuple[Step, ...], list[Array]] = {}
    for relation, (src, dst) in targets.items():
        for reverse, keys in ((False, pair_keys(src, dst)), (True, pair_keys(dst, src))):
            parts.setdefault(tuple(view.parallel_steps(Step(relation, reverse))), []).append(keys)
    merged = {steps: np.sort(np.concatenate(keys)) for steps, keys in parts.items()}
    return {step: keys for steps, keys in merged.items() for step in steps}
