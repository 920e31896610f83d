"""How a model declares what it needs: a graph of stages, each with a vector for every node.

Training samples backwards from the seeds through these reads; inference runs each stage once
for all nodes. A stage's value for a node may depend only on what it reads for that node.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from distgraph.schema.graph import Metapath, Step


@dataclass(frozen=True, eq=False)
class Stage:
    name: str
    """Unique in its model. It keys the stage's samples and dropout."""
    node_type: str
    reads: tuple["Read", ...]
    compute: Callable[..., Any]
    """Called with a context and one argument for each read; returns a tensor [nodes, ...]."""
    width: int | None = None
    """The numbers in a node's vector, for estimates of memory, where not as in the embeddings."""
    pooled: bool = False
    """A promise that `compute` is `unchanged` or ends in an `InputMap`, and that readers take only
    their own rows or `mean()`. It can then give those directly, without a vector a node."""


@dataclass(frozen=True, eq=False)
class Attributes:
    """The node's features from the tables: a tensor, or a sparse matrix."""

    width: int
    sparse: bool = False
    mapped: bool = False
    """Whether only an `InputMap` reads them, which can do so without a copy."""


@dataclass(frozen=True, eq=False)
class Learned:
    """The node's row in a learnable table that belongs to the stage."""

    width: int
    spread: float
    """The standard deviation of the rows before training."""


@dataclass(frozen=True)
class Derived:
    """The node's inputs that are computed once from the training graph."""

    kind: Literal["structural", "motifs"]
    width: int


@dataclass(frozen=True, eq=False)
class Own:
    """The same node's vector in an earlier stage."""

    source: Stage


@dataclass(frozen=True, eq=False)
class Along:
    """The vectors, in an earlier stage, of the nodes at the far end of `path`."""

    path: Metapath
    source: Stage
    loop: bool = False
    """Whether a node that is not among its own far ends joins them. The types must agree."""


@dataclass(frozen=True, eq=False)
class Instances:
    """Up to `most` instances of `path` that start at the node, or fewer under a lower fan-out.

    It gives a neighbourhood for each step. Entry k of each is a node of the same instance.
    """

    path: Metapath
    sources: tuple[Stage, ...]
    """For each step, the stage with the vectors of the nodes at its end."""
    most: int


@dataclass(frozen=True, eq=False)
class Degree:
    """[nodes]: how many neighbours a node has along one step, or far ends along several."""

    path: Metapath


@dataclass(frozen=True, eq=False)
class AttributeMean:
    """The mean of the dense attributes one step away, which the shards that own them compute."""

    path: tuple[Step]
    width: int


@dataclass(frozen=True, eq=False)
class BatchMean:
    """The mean of an earlier stage over the batch's seeds on all workers; None at inference."""

    source: Stage


InputKind = Literal["attributes", "ids", "structural", "motifs"]
Input = Attributes | Learned | Derived
Read = Input | Own | Along | Instances | Degree | AttributeMean | BatchMean


def unchanged(_context: Any, values: Any) -> Any:
    """The `compute` of a stage that passes on its one read. Inference need not copy it."""
    return values


def waves(outputs: Iterable[Stage], *, training: bool) -> list[list[Stage]]:
    """The stages that `outputs` need, from the outputs down. Each follows all its readers."""
    order: dict[Stage, None] = {}

    def visit(stage: Stage) -> None:
        if stage not in order:
            for source in sources(stage, training=training):
                visit(source)
            order[stage] = None

    for output in outputs:
        visit(output)
    depth = dict.fromkeys(order, 0)
    for stage in reversed(order):
        for source in sources(stage, training=training):
            depth[source] = max(depth[source], depth[stage] + 1)
    return [[s for s in order if depth[s] == level] for level in sorted(set(depth.values()))]


def needed_stages(outputs: Iterable[Stage], *, training: bool = True) -> list[Stage]:
    """The waves, laid end to end."""
    return [stage for wave in waves(outputs, training=training) for stage in wave]


def sources(stage: Stage, *, training: bool) -> list[Stage]:
    reads = (read for read in stage.reads if training or not isinstance(read, BatchMean))
    return [source for read in reads for source in taps(read).values()]


def taps(read: Read) -> dict[Hashable, Stage]:
    """The earlier stages that a read draws on, by the keys that a plan knows them by."""
    if isinstance(read, Instances):
        return {(read, step): source for step, source in enumerate(read.sources)}
    return {read: read.source} if isinstance(read, Own | Along | BatchMean) else {}
