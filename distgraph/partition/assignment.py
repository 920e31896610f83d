"""The shard of every node, and how good that choice is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from distgraph.arrays import Array, Floats, offsets_from
from distgraph.errors import InputError
from distgraph.partition.level import Level
from distgraph.partition.multilevel import partition
from distgraph.partition.neighbours import Window, spans_of, write_neighbours
from distgraph.store import layout
from distgraph.store.crew import Crew, Desk
from distgraph.store.edges import Edges
from distgraph.store.feature_rows import FeatureRows
from distgraph.store.placement import Placement
from distgraph.store.scratch import Block
from distgraph.store.sizes import feature_bytes

MAX_NODES = 2**32 - 1
BALANCE = 0.1
_EDGES, _FEATURE_BYTES, _TRAINING_NODES = range(3)


@dataclass(frozen=True)
class NodeLoads:
    """What the nodes of one type bring to their shards, beside their edges."""

    name: str
    count: int
    features: FeatureRows | None
    training: Block | None


@dataclass(frozen=True)
class Assignment:
    placements: dict[str, Placement]
    edge_cut: float
    shard_edges: list[int]
    """An edge counts half at the shard of each end, which is also how it is stored."""


def assign_shards(
    crew: Crew, types: Sequence[NodeLoads], relations: Sequence[Edges], shards: int
) -> Assignment:
    counts = {nodes.name: nodes.count for nodes in types}
    if shards == 1:
        placements = {name: Placement.whole(count) for name, count in counts.items()}
        return Assignment(placements, 0.0, [sum(edges.count for edges in relations)])
    if sum(counts.values()) > MAX_NODES:
        raise InputError(f"A graph of more than {MAX_NODES:,} nodes can have one shard only.")
    lists = crew.part("neighbours")
    assignment = crew.run(
        partial(_assign, types, write_neighbours(lists, counts, relations), shards)
    )
    lists.scratch.discard()
    return assignment


def _assign(
    types: Sequence[NodeLoads], windows: list[Window], shards: int, desk: Desk
) -> Assignment:
    if not desk.scratch.place.is_local:  # they are read in every pass
        windows = [window.copied_to(desk.private_scratch) for window in windows]
    bounds = offsets_from(np.array([nodes.count for nodes in types]))
    entries = sum(window.neighbours.length for window in windows)
    spans = partial(spans_of, windows, desk.scratch.batch_values)
    graph = Level(_loads(types, bounds, windows), entries, spans)
    owner = partition(graph, shards)
    isolated = np.flatnonzero(~graph.loads.any(axis=1))
    owner[isolated] = np.arange(len(isolated)) % shards
    _note_imbalance(graph, owner, shards, desk.notes)
    placements = {}
    for kind, nodes in enumerate(types):
        path, own = desk.output / layout.placement(kind), owner[bounds[kind] : bounds[kind + 1]]
        placements[nodes.name] = Placement.write(path, own, shards, desk.scratch)
    return Assignment(placements, *_measure(graph, owner, shards))


def _loads(types: Sequence[NodeLoads], bounds: Array, windows: list[Window]) -> Floats:
    """Each node's share of the edges, and of the feature bytes and training nodes if any."""
    loads, first = np.zeros((bounds[-1], 3), np.float32), 0
    for window in windows:
        degrees = np.diff(window.offsets.read()["offset"])
        loads[first : first + len(degrees), _EDGES] = degrees
        first += len(degrees)
    for nodes, own in zip(types, np.split(loads, bounds[1:-1]), strict=True):
        if nodes.features:
            form, non_zeros = nodes.features.info, nodes.features.lengths(nodes.count)
            own[:, _FEATURE_BYTES] = feature_bytes(form.width, form.sparse, 1, non_zeros)
        if nodes.training:
            own[:, _TRAINING_NODES] = nodes.training.read()["trains"]
    totals = np.array([column.sum(dtype=np.float64) for column in loads.T], np.float32)
    loads /= np.maximum(totals, 1)
    return loads if totals.all() else np.ascontiguousarray(loads[:, totals > 0])


def _note_imbalance(graph: Level, owner: Array, shards: int, notes: list[str]) -> None:
    worst = np.abs(graph.shard_loads(owner, shards) - 1).max()
    if worst > BALANCE:
        notes.append(
            f"A shard is {worst:.0%} from the mean in edges, feature bytes or training nodes: "
            "there are too few of them to divide, or single nodes are too large. "
            "Results are not affected. Fewer shards would be more even."
        )


def _measure(graph: Level, owner: Array, shards: int) -> tuple[float, list[int]]:
    cut, ends = 0, np.zeros(shards, np.int64)
    for span in graph.spans():
        degrees = np.diff(span.offsets)
        own = owner[span.first : span.first + len(degrees)]
        cut += int(np.count_nonzero(own.repeat(degrees) != owner.take(span.neighbours)))
        np.add.at(ends, own, degrees)
    # Halving the running sum keeps the total exact.
    return cut / graph.entries, np.diff(offsets_from(ends) // 2).tolist()
