"""The tasks of a run that can answer a question, and the choice among them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distgraph.arrays import Array
from distgraph.errors import InputError, suggestion
from distgraph.schema.graph import Relation
from distgraph.serving.given import Given
from distgraph.serving.trained import Trained
from distgraph.store.buffers import to_numpy
from distgraph.tasks.base import Task
from distgraph.tasks.edges.task import EdgeTask
from distgraph.tasks.links.task import LinkTask
from distgraph.tasks.nodes.task import NodeTask
from distgraph.tasks.walked import Walked

RelationNames = str | int | Sequence[str | int] | None


def named_heads(task: Task, name: str = "") -> Iterator[tuple[str, Task]]:
    if isinstance(task, Walked):
        yield from named_heads(task.head, name)
    elif parts := getattr(task, "parts", None):
        for own, part in parts.items():
            yield from named_heads(part, own)
    else:
        yield name, task


def heads(trained: Trained, task: str | None) -> dict[str, Task]:
    found = dict(named_heads(trained.task))
    if task is None:
        return found
    if task not in found:
        hint = "It has a single one: remove --task." if "" in found else suggestion(task, found)
        raise InputError(f"The run has no task {task!r}. {hint}")
    return {task: found[task]}


def node_head(trained: Trained, node_type: str | None, task: str | None) -> NodeTask | None:
    found = {
        name: head for name, head in heads(trained, task).items() if isinstance(head, NodeTask)
    }
    if node_type is not None:
        trained.store.schema.check_node_type(node_type, "--type")
        found = {name: head for name, head in found.items() if head.target == node_type}
    _refuse_several(list(found))
    return next(iter(found.values()), None)


def pair_head(
    trained: Trained, relation: RelationNames, task: str | None, *, ranking: bool = False
) -> tuple[LinkTask | EdgeTask, list[Relation]]:
    """The one task that predicts the named relations, and those: by default all of its own."""
    schema, kinds = trained.store.schema, (LinkTask,) if ranking else (LinkTask, EdgeTask)
    found = {
        name: (head, head.targets if isinstance(head, LinkTask) else [head.relation])
        for name, head in heads(trained, task).items()
        if isinstance(head, LinkTask | EdgeTask) and isinstance(head, kinds)
    }
    if not found:
        raise InputError(
            f"The run has not learned to {'rank' if ranking else 'score'} pairs. Train one with "
            "task.kind=link-prediction, or use `distgraph predict` for what this one has learned."
        )
    if relation is not None and relation != []:
        named = schema.find_relations(relation, "--relation")
        targets = dict.fromkeys(schema.short_name(r) for _, own in found.values() for r in own)
        found = {
            name: (head, named) for name, (head, own) in found.items() if set(named) <= set(own)
        }
        if not found:
            raise InputError(f"--relation: the run predicts only {', '.join(targets)}.")
    _refuse_several(list(found))
    return next(iter(found.values()))


def rows_by_relation(
    trained: Trained, given: Given, relations: Sequence[Relation]
) -> dict[Relation, Array]:
    """A pair that names no relation is asked about in all of them."""
    schema, size = trained.store.schema, len(given.columns["src"])
    if "relation" not in given.columns:
        if len({(relation.src, relation.dst) for relation in relations}) > 1:
            names = ", ".join(map(schema.short_name, relations))
            raise InputError(f"Say which relation the pairs are of, with --relation: {names}.")
        return dict.fromkeys(relations, np.arange(size))
    cells = pc.dictionary_encode(given.columns["relation"].cast(pa.large_string()))
    known = {name: r for r in relations for name in (schema.short_name(r), str(r))}
    codes, names = to_numpy(cells.indices), cells.dictionary.to_pylist()
    for code, name in enumerate(names):
        if name not in known:
            raise InputError(
                f"{given.where(int((codes == code).argmax()))}{name!r} is not a relation that is "
                f"being predicted. {suggestion(name, map(schema.short_name, relations))}"
            )
    numbers = np.array([relations.index(known[name]) for name in names], np.int64)[codes]
    rows = {relation: np.flatnonzero(numbers == n) for n, relation in enumerate(relations)}
    return {relation: own for relation, own in rows.items() if len(own)} or rows


def _refuse_several(names: Sequence[str]) -> None:
    if len(names) > 1:
        raise InputError(f"Several tasks could answer. Choose one with --task: {', '.join(names)}.")
