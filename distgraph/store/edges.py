"""A relation's edges on their way into a store."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from distgraph.schema.graph import Relation
from distgraph.store.scratch import Block, Columns, Scratch, Types
from distgraph.store.times import Span

HELD_OUT_TYPES = {
    "src": np.int32,
    "dst": np.int32,
    "split": np.int8,
    "exists": np.bool_,
    "edge": np.int64,
}
OPTIONAL_TYPES = {"split": np.int8, "weight": np.float32, "time": np.float64, "label": np.float64}
MOST_CLASSES = 100_000


@dataclass(frozen=True)
class EdgePiece:
    """What was read from one piece of a table, in its order. `edge` counts from `first_row`."""

    blocks: list[Block]
    """`src`, `dst`, the optional columns, and `edge` if rows may be left out."""
    held_out: list[Block]
    """The valid and test rows, with HELD_OUT_TYPES."""
    first_row: int = 0

    def batches(self) -> Iterator[Columns]:
        """With `edge` in every case."""
        start = self.first_row
        for block in self.blocks:
            batch = block.read()
            if "edge" in batch:
                batch["edge"] += self.first_row
            else:
                batch["edge"] = np.arange(start, start + block.length)
            start += block.length
            yield batch

    def held_out_batches(self) -> Iterator[Columns]:
        for block in self.held_out:
            batch = block.read()
            batch["edge"] += self.first_row
            yield batch


@dataclass(frozen=True)
class Edges:
    relation: Relation
    optional_columns: list[str]
    pieces: list[EdgePiece]
    degrees: dict[str, Block]
    """For `src` and `dst`, the `degree` of each node."""
    scratch: Scratch
    """Where all these blocks lie."""
    span: Span | None = None
    classes: pa.Array | None = None
    """What the labels stand for, unless they are numbers."""

    @property
    def count(self) -> int:
        return sum(block.length for piece in self.pieces for block in piece.blocks)

    def node_type(self, end: str) -> str:
        return self.relation.src if end == "src" else self.relation.dst


def entry_types(optional_columns: list[str]) -> Types:
    """Of a CSR's entries. They have no labels, so no query can reveal one."""
    optional = {name: OPTIONAL_TYPES[name] for name in optional_columns if name != "label"}
    return {"neighbour": np.int32, "edge": np.int64, **optional}


def labelled_types(optional_columns: list[str]) -> Types:
    optional = {name: OPTIONAL_TYPES[name] for name in optional_columns if name != "weight"}
    return {"src": np.int32, "dst": np.int32, **optional}


def other_end(end: str) -> str:
    return "dst" if end == "src" else "src"
