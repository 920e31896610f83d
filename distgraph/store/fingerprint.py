"""A digest of a graph that does not depend on how its columns were cut into batches."""

import hashlib
from collections import defaultdict

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array
from distgraph.store.buffers import text_bytes, to_numpy


class Fingerprint:
    """Named streams of bytes, each hashed on its own."""

    def __init__(self) -> None:
        self._streams = defaultdict[str, "hashlib._Hash"](hashlib.sha256)
        self._parts = defaultdict[str, Fingerprint](Fingerprint)

    def part(self, name: str) -> "Fingerprint":
        return self._parts[name]

    def add(self, stream: str, values: Array) -> None:
        if values.size:
            self._streams[stream].update(np.ascontiguousarray(values).data)

    def add_column(self, stream: str, column: pa.Array) -> None:
        """A whole column, by its values, whichever width of number or text holds them."""
        if column.null_count:
            self.add(f"{stream} nulls", to_numpy(column.is_null()))
            column = column.drop_null()
        if pa.types.is_integer(column.type):
            self.add(f"{stream} integers", to_numpy(column).astype(np.int64))
        elif pa.types.is_floating(column.type):
            self.add(f"{stream} floats", to_numpy(column).astype(np.float64))
        elif column.type in (pa.string(), pa.large_string()):
            for values in text_bytes(column.cast(pa.large_string())):
                self.add(f"{stream} text", values)
        else:
            self._streams[stream].update(repr(column.to_pylist()).encode())

    def hexdigest(self) -> str:
        digests = [
            sorted((name, member.hexdigest()) for name, member in members.items())
            for members in (self._streams, self._parts)
        ]
        return hashlib.sha256(repr(digests).encode()).hexdigest()
