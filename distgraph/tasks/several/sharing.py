"""One graph for several tasks, which shows nothing that any of them holds out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np

from distgraph.arrays import Array
from distgraph.errors import InputError
from distgraph.sampling.hiding import Hidden
from distgraph.sampling.view import View
from distgraph.schema.graph import Step
from distgraph.tasks.base import Task
from distgraph.tasks.nodes.task import NodeTask


def shared_view(tasks: Mapping[str, Task]) -> View | None:
    """None if no task holds out edges."""
    views = {name: task.client.view for name, task in tasks.items() if _holds_out_edges(task)}
    if timed := [name for name, view in views.items() if view.before is not None]:
        _check_timed(tasks, timed)
    for (one, first), (other, second) in combinations(views.items(), 2):
        if _exam(first) != _exam(second):
            raise InputError(
                f"The tasks {one} and {other} split the edges differently, so one would train on "
                "what the other holds out. Give them the same valid_from and test_from or, "
                "if they are not split by time, split_seed, fractions, folds and keep_echoes."
            )
    if not views:
        return None
    groups = dict.fromkeys(group for view in views.values() for group in view.groups)
    return replace(
        next(iter(views.values())),
        history=min(view.history for view in views.values()),
        drawn=frozenset().union(*(view.drawn for view in views.values())),
        # Two groups either are apart, or the one under a strict split holds the other.
        groups=tuple(g for g in groups if not any(set(g) < set(other) for other in groups)),
    )


def check_node_splits(tasks: Mapping[str, Task]) -> None:
    """Labels of one node say much about each other, so a node has one role in all tasks."""
    on_nodes = [(name, task) for name, task in tasks.items() if isinstance(task, NodeTask)]
    for (one, first), (other, second) in permutations(on_nodes, 2):
        seen = np.concatenate([first.split.train, first.split.valid])
        if first.target == second.target and (
            np.isin(first.split.train, second.split.valid).any()
            or np.isin(seen, second.split.test).any()
        ):
            raise InputError(
                f"The task {one} learns from {first.target} nodes that {other} holds out. "
                "Give them the same split_seed and fractions."
            )


def hidden_from_all(each: Sequence[Hidden]) -> Hidden:
    pairs: dict[Step, list[Array]] = {}
    for hidden in each:
        for step, keys in hidden.pairs.items():
            pairs.setdefault(step, []).append(keys)
    horizons = (hidden.horizon for hidden in each if hidden.horizon)
    earliest = min(horizons, key=lambda horizon: horizon.moment, default=None)
    return Hidden({step: _joined(parts) for step, parts in pairs.items()}, horizon=earliest)


def _check_timed(tasks: Mapping[str, Task], timed: Sequence[str]) -> None:
    """A node that is split by time sees its own later edges, which no other example may."""
    on_nodes = {name for name, task in tasks.items() if isinstance(task, NodeTask)}
    first = min(timed, key=lambda name: name not in on_nodes)
    fitting = on_nodes.intersection(timed) if first in on_nodes else on_nodes.union(timed)
    if others := [name for name in tasks if name not in fitting]:
        raise InputError(
            f"The task {first} is split by time, and {others[0]} cannot share its graph. "
            f"Set task.tasks.{first}.by_time=false, or train them apart."
        )


def _joined(ascending: Sequence[Array]) -> Array:
    return ascending[0] if len(ascending) == 1 else np.sort(np.concatenate(ascending))


def _holds_out_edges(task: Task) -> bool:
    return not isinstance(task, NodeTask) or task.client.view.before is not None


def _exam(view: View) -> Iterable[object]:
    return view.seed, view.valid, view.test, view.keep_echoes, view.edges
