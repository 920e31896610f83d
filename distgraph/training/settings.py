"""The `train` section, and the values that graph and model give to the keys left open."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec

from distgraph.deadline import deadline_of
from distgraph.models.base import Model
from distgraph.sampling.neighbours import ALL
from distgraph.sampling.stages import (
    Along,
    AttributeMean,
    Attributes,
    Instances,
    Stage,
    needed_stages,
)
from distgraph.schema.graph import Metapath
from distgraph.settings import Count, Location, Positive, Seed, Settings, Weight
from distgraph.store.reader import Store
from distgraph.tasks.base import Task

WHOLE_ROWS = 500_000
WHOLE_EDGES = 60_000_000
WHOLE_FEATURES = 200_000_000
"""A model trains on the whole graph if its stages stay within these three sums."""
EDGES_PER_INSTANCE = 32
"""An instance of a metapath has a vector of its own, which an edge has not."""


class TrainSettings(Settings, frozen=True, kw_only=True):
    epochs: Count | None = None
    patience: Count | None = None
    batch_size: Count | None = None
    steps_per_epoch: Count | None = None
    fanout: Annotated[int, msgspec.Meta(ge=1, le=1_000_000)] | Literal["all"] | None = None
    learning_rate: Positive | None = None
    table_learning_rate: Positive | None = None
    halve_every: Count | None = None
    weight_decay: Weight | None = None
    precision: Literal["single", "bf16"] = "single"
    seed: Seed = 0
    warm_start: Location | None = None
    checkpoint_seconds: Weight = 60.0
    deadline: Any = None
    """Text, unless YAML has already read it as a time."""

    def __post_init__(self) -> None:
        deadline_of(self.deadline)  # refuses a bad one now


MAY_CHANGE_ON_RESUME = {
    "epochs",
    "patience",
    "checkpoint_seconds",
    "deadline",
    "protocols",
    "top_k",
    "ranked_nodes",
    "evaluated_edges",
}


class Schedule(msgspec.Struct, frozen=True, kw_only=True):
    """TrainSettings with nothing left open."""

    epochs: int
    patience: int
    batch_size: int
    steps_per_epoch: int | None
    fanout: int | Literal["all"]
    learning_rate: float
    table_learning_rate: float
    halve_every: int | None
    weight_decay: float
    precision: Literal["single", "bf16"]
    seed: int
    warm_start: str | None
    checkpoint_seconds: float
    deadline: Any

    @classmethod
    def of(cls, resolved: TrainSettings) -> "Schedule":
        return msgspec.convert(resolved, cls, from_attributes=True)

    @property
    def most_neighbours(self) -> int:
        return ALL if self.fanout == "all" else self.fanout


def make_schedule(given: TrainSettings, model: Model, task: Task) -> Schedule:
    """Only graph and config decide, never the machine, so that a run is the same everywhere."""
    examples, store = task.train_size, task.client.store
    whole = given.fanout in (None, "all") and fits_whole(model.training_stages(), store)
    batch_size = task.batch_size(given.batch_size, whole=whole)
    shorter = math.ceil(task.epoch_size / batch_size) if task.epoch_size < examples else None
    steps_per_epoch = given.steps_per_epoch or shorter
    steps = epoch_steps(examples, batch_size, steps_per_epoch)
    rate = given.learning_rate or task.learning_rate
    return Schedule(
        # The more steps an epoch has, the fewer epochs it takes to converge or to show a stall.
        epochs=given.epochs or min(300, max(10, (1500 if whole else 10_000) // steps)),
        patience=given.patience or max(3, math.ceil(30 / math.sqrt(steps))),
        batch_size=batch_size,
        steps_per_epoch=steps_per_epoch,
        fanout=given.fanout or ("all" if whole else 10),
        learning_rate=rate,
        table_learning_rate=given.table_learning_rate or rate * task.table_pace,
        halve_every=given.halve_every,
        weight_decay=task.prior / examples if given.weight_decay is None else given.weight_decay,
        precision=given.precision,
        seed=given.seed,
        warm_start=given.warm_start,
        checkpoint_seconds=given.checkpoint_seconds,
        deadline=given.deadline,
    )


def epoch_steps(examples: int, batch_size: int, most: int | None) -> int:
    return min(math.ceil(examples / batch_size), most or examples)


def fits_whole(outputs: Sequence[Stage], store: Store) -> bool:
    rows = edges = features = 0
    for stage in needed_stages(outputs):
        info = store.node_info(stage.node_type)
        rows += info.count
        for read in stage.reads:
            if isinstance(read, Along | AttributeMean):
                edges += _most_pairs(read.path, store)
            elif isinstance(read, Instances):
                edges += EDGES_PER_INSTANCE * read.most * info.count
            elif isinstance(read, Attributes) and info.features and not info.features.sparse:
                features += info.count * read.width
    return rows <= WHOLE_ROWS and edges <= WHOLE_EDGES and features <= WHOLE_FEATURES


def _most_pairs(path: Metapath, store: Store) -> int:
    """An upper bound on the pairs of nodes that `path` joins."""
    edges = store.relation_info(path[0].relation).count
    widest = (store.relation_info(step.relation).max_degree[step.reverse] for step in path[1:])
    every_pair = store.node_info(path[0].start).count * store.node_info(path[-1].end).count
    return min(edges * math.prod(widest), max(edges, every_pair))
