"""Writes one node type's features, sparse or dense."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from distgraph.store import layout
from distgraph.store.crew import Crew, Desk
from distgraph.store.feature_rows import FeatureRows, as_entries
from distgraph.store.manifest import FeatureInfo
from distgraph.store.placement import Placement
from distgraph.store.scaling import write_scaling
from distgraph.store.scratch import Block, Columns
from distgraph.store.shuffle import RowPlan, Run, gather, plan_rows, scatter, window_parts
from distgraph.store.transforms import write_columns
from distgraph.store.writer import write_batches

_SPARSE_TYPES = {"column": np.int32, "value": np.float32}


def write_features(crew: Crew, kind: int, features: FeatureRows, placement: Placement) -> None:
    writer = _Writer(kind, features.info, placement)
    plan = crew.run(partial(writer.plan, features))
    scattered = crew.map(partial(writer.scatter, plan), [piece.blocks for piece in features.pieces])
    runs = [run for piece in scattered for run in piece]
    crew.map(partial(writer.write_shard, plan, runs), range(len(plan.shard_windows)))


@dataclass(frozen=True)
class _Writer:
    kind: int
    info: FeatureInfo
    placement: Placement

    def plan(self, features: FeatureRows, desk: Desk) -> RowPlan:
        write_scaling(desk.output / layout.feature_scaling(self.kind), features.transform)
        write_columns(desk.output / layout.feature_columns(self.kind), features.transform.columns)
        bounds = self.placement.bounds
        if not self.info.sparse:
            offsets = np.arange(bounds[-1] + 1) * self.info.width
            return plan_rows(offsets, bounds, {"value": np.float32}, desk.scratch)
        offsets = self.placement.write_offsets(
            lambda shard: desk.output / layout.features(shard, self.kind),
            features.lengths(bounds[-1]),
        )
        return plan_rows(offsets, bounds, _SPARSE_TYPES, desk.scratch)

    def scatter(self, plan: RowPlan, desk: Desk, blocks: list[Block]) -> list[Run]:
        runs = []
        for block in blocks:
            batch = block.read()
            if self.info.sparse and "column" not in batch:
                batch, _ = as_entries(batch["node"], batch["value"])
            slots = self.placement.slots_of(batch.pop("node"))
            runs.append(scatter(slots, batch, plan, desk.scratch))
        return runs

    def write_shard(self, plan: RowPlan, runs: list[Run], desk: Desk, shard: int) -> None:
        path = desk.output / layout.features(shard, self.kind) / layout.ENTRIES
        types = _SPARSE_TYPES if self.info.sparse else {"value": np.float32}
        windows = (self._window(plan, runs, window) for window in plan.shard_windows[shard])
        write_batches(path, types, plan.shard_entries[shard], windows)

    def _window(self, plan: RowPlan, runs: list[Run], window: int) -> Columns:
        if self.info.sparse:
            return gather(runs, plan, window, _SPARSE_TYPES)[1]
        rows = plan.bounds[window + 1] - plan.bounds[window]
        values = np.zeros((rows, self.info.width), np.float32)
        for part in window_parts(runs, plan, window):
            # Adding zero turns -0 into 0, as it is in a batch that was kept as entries.
            values[part["row"], part.get("column", slice(None))] = part["value"] + np.float32(0)
        return {"value": values}
