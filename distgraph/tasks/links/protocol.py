"""Which relations are predicted, and which of their edges are held out."""

from collections import defaultdict
from typing import Annotated, Literal

import msgspec
import numpy as np

from distgraph.arrays import pair_keys
from distgraph.errors import InputError
from distgraph.sampling.client import ShardClient
from distgraph.sampling.keys import draws
from distgraph.sampling.routes import Few
from distgraph.schema.graph import Relation, Step
from distgraph.settings import Count, Rate
from distgraph.store.times import is_timed
from distgraph.tasks.time_split import TimeSettings, check_fractions, splits_by_time

VALID_SHARE_OF_FOLD = 0.3


class LinkSettings(TimeSettings, frozen=True, kw_only=True):
    target: str | int | list[str | int] | None = None
    valid_fraction: Rate = 0.05
    test_fraction: Rate = 0.1
    folds: Annotated[int, msgspec.Meta(ge=2, le=100)] | None = None
    fold: Annotated[int, msgspec.Meta(ge=0)] = 0
    strict: bool = False
    inductive: bool = False
    hidden_fraction: Rate = 0.15
    keep_echoes: bool = False
    eval_negatives: Few = 1
    evaluated_edges: Annotated[int, msgspec.Meta(ge=1)] = 2_000_000
    top_k: Count = 10
    ranked_nodes: Annotated[int, msgspec.Meta(ge=0)] | Literal["all"] | None = None


def choose_targets(
    settings: LinkSettings, client: ShardClient, *, all_by_default: bool
) -> list[Relation]:
    schema, target = client.schema, settings.target
    if target is not None and target != []:
        return schema.find_relations(target, "Config key task.target")
    infos = [info for info in client.store.manifest.relations if info.count]
    relations, split = [i.relation for i in infos], [i.relation for i in infos if i.held_out]
    if split and not all_by_default:
        return split
    if all_by_default or len({frozenset((r.src, r.dst)) for r in relations}) == 1:
        return relations
    names = ", ".join(map(schema.short_name, relations))
    raise InputError(f"Several relations could be predicted. Set task.target: {names}.")


def links_by_time(settings: LinkSettings, client: ShardClient, targets: list[Relation]) -> bool:
    store = client.store
    timed = [relation for relation in targets if is_timed(store, relation)]
    given = any("split" in store.relation_info(relation).columns for relation in timed)
    if not splits_by_time(settings, f"edges/{targets[0]}", timed=bool(timed), given=given):
        return False
    if settings.folds or settings.fold or settings.inductive:
        raise InputError(
            f"{timed[0]} has times, so it is split by time, which goes with neither task.folds nor "
            "task.inductive. Remove those, or set task.by_time=false for a random split."
        )
    for group in _groups(client, timed, strict=False):
        if timeless := [relation for relation in group if not is_timed(store, relation)]:
            raise InputError(
                f"{' and '.join(map(str, group))} join the same pairs, but {timeless[0]} has no "
                "`time` column, so it would give the future away. Add one, or remove that table."
            )
    return True


def without_given_split(client: ShardClient, targets: list[Relation]) -> ShardClient:
    """A split by time takes the place of the targets' `split` columns."""
    given = any(client.store.relation_info(relation).held_out for relation in targets)
    return client.viewing(edges="all") if given else client


def training_graph(
    settings: LinkSettings, client: ShardClient, targets: list[Relation]
) -> ShardClient:
    """Where several tasks share a graph, `client` already holds out what any of them does."""
    drawn = [r for r in targets if "split" not in client.store.relation_info(r).columns]
    test_end = settings.test_fraction
    valid, test = (test_end, test_end + settings.valid_fraction), (0.0, test_end)
    if settings.folds:
        if settings.fold >= settings.folds:
            raise InputError(f"Config key task.fold must be below task.folds, {settings.folds}.")
        if len(drawn) < len(targets) or settings.inductive:
            raise InputError(
                "task.folds divides the edges itself, so it goes with neither task.inductive nor "
                "a `split` column in a target's table. Remove one of them."
            )
        bounds = (settings.fold + np.array([0, VALID_SHARE_OF_FOLD, 1])) / settings.folds
        start, middle, end = bounds.tolist()
        valid, test = (start, middle), (middle, end)
    elif settings.fold:
        raise InputError("Config key task.fold needs task.folds, the number of folds. Add it.")
    else:
        check_fractions(settings.valid_fraction, settings.test_fraction)
    ends = {kind for relation in targets for kind in (relation.src, relation.dst)}
    return client.viewing(
        drawn=client.view.drawn.union(drawn),
        seed=settings.split_seed,
        valid=valid,
        test=test,
        groups=client.view.groups or _groups(client, targets, strict=settings.strict),
        keep_echoes=settings.keep_echoes,
        inductive=frozenset(ends if settings.inductive else ()),
        hidden_fraction=settings.hidden_fraction,
    )


def _groups(
    client: ShardClient, targets: list[Relation], *, strict: bool
) -> tuple[tuple[Relation, ...], ...]:
    """Relations that lose a pair together: under a strict split, all between the same types.

    Otherwise those that join exactly the same pairs, such as `buys` and `bought_by`: each would
    give the other's held-out edges away.
    """
    alike: dict[object, list[Relation]] = defaultdict(list)
    for info in client.store.manifest.relations:
        ends = frozenset((info.relation.src, info.relation.dst))
        alike[ends if strict else (ends, info.count)].append(info.relation)
    groups: dict[object, list[Relation]] = defaultdict(list)
    for kind, relations in alike.items():
        if len(relations) > 1 and set(relations) & set(targets):
            for relation in relations:
                groups[kind, strict or _digest(client, relation)].append(relation)
    return tuple(tuple(group) for group in groups.values() if len(group) > 1)


def _digest(client: ShardClient, relation: Relation) -> int:
    """Of the relation's pairs, whatever their direction and order."""
    step, total = Step(relation, reverse=relation.src > relation.dst), 0
    for a, b in client.as_stored().edges(step):
        total += int(draws(0, pair_keys(a, b, relation.src == relation.dst)).sum())
    return total % 2**64
