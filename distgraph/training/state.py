"""The state of a run: all that a checkpoint has to hold."""

from typing import Any

import msgspec

from distgraph.arrays import Array
from distgraph.store.spill import large_zeros
from distgraph.training.learner import Learner


class Position(msgspec.Struct):
    """How far training has come. With keyed randomness there is no generator state to keep."""

    step: int = 0
    history: list[dict[str, Any]] = msgspec.field(default_factory=list)
    """One entry for each finished epoch."""
    best_epoch: int = 0
    """Counted from 1; 0 until an epoch has been validated."""
    best_value: float | None = None
    loss_sums: dict[str, float] = msgspec.field(default_factory=dict)
    """With `examples` and `seconds`: the epoch so far."""
    examples: int = 0
    seconds: float = 0.0

    def frozen(self) -> "Position":
        """A copy that further training leaves as it is."""
        return msgspec.structs.replace(self, history=[*self.history], loss_sums={**self.loss_sums})


class State:
    def __init__(self, learner: Learner) -> None:
        self.position = Position()
        self.group, self.tables = learner.group, learner.tables
        self._weights = learner.objective.state_dict()
        self._best_weights = {name: weight.clone() for name, weight in self._weights.items()}
        self._best_rows = {name: large_zeros(t.weights.shape) for name, t in self.tables.items()}
        parts = {"weights": self._weights, "best": self._best_weights, "adam": learner.adam.state}
        self.dense = {f"{part}/{name}": t for part in parts for name, t in parts[part].items()}
        """The same on every worker."""

    def rows(self, table: str) -> dict[str, Array]:
        """This worker's part of a table: a row in each array for each of the table's nodes."""
        own = self.tables[table]
        own.flush()
        return {"weights": own.weights, "best": self._best_rows[table], "adam": own.moments}

    def keep_as_best(self) -> None:
        for name, weight in self._weights.items():
            self._best_weights[name].copy_(weight)
        for name, best in self._best_rows.items():
            best[:] = self.rows(name)["weights"]

    def return_to_best(self) -> None:
        """For inference. Training cannot go on from here."""
        if self.position.best_epoch:
            for name, weight in self._weights.items():
                weight.copy_(self._best_weights[name])
            for name, table in self.tables.items():
                table.weights = self._best_rows[name]
        self._best_rows.clear()
        for table in self.tables.values():
            table.moments = table.moments[:0].copy()
