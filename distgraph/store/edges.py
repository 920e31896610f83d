"""A relation's edges on their way into a store."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distgraph.arrays import Offsets
from distgraph.schema.graph import Relation
from distgraph.store.scratch import Columns, Spool

HELD_OUT_TYPES = {
    "src": np.int32,
    "dst": np.int32,
    "split": np.int8,
    "exists": np.bool_,
    "edge": np.int64,
}


@dataclass(frozen=True)
class Edges:
    relation: Relation
    spool: Spool
    """In table order: `src`, `dst`, the optional columns, and `edge` if rows may be left out."""
    held_out: Spool | None
    """The table's valid and test rows, if it has `split`."""
    degrees: tuple[Offsets, Offsets]
    """By source node, then by destination node."""

    @property
    def optional_columns(self) -> list[str]:
        return [name for name in ("split", "weight") if name in self.spool.types]

    def batches(self) -> Iterator[Columns]:
        """With `edge` in every case."""
        for start, batch in self.spool.batches():
            if "edge" not in batch:
                batch["edge"] = np.arange(start, start + len(batch["src"]))
            yield batch
