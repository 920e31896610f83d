"""Digests of a graph that do not depend on how its columns were cut into batches or tasks."""

import hashlib
import zlib
from collections import defaultdict

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array
from distgraph.jit import kernel
from distgraph.store.buffers import read_only, text_bytes, to_numpy
from distgraph.store.scratch import Columns


class ColumnDigest:
    """Of columns that one task reads in order. Each stream of bytes is hashed on its own."""

    def __init__(self) -> None:
        self._streams = defaultdict[str, "hashlib._Hash"](hashlib.sha256)

    def add(self, name: str, column: pa.Array) -> None:
        """The next part of a column, by its values, whichever width of number or text has them."""
        if column.null_count:
            self._add(f"{name} nulls", to_numpy(column.is_null()))
            column = column.drop_null()
        if pa.types.is_integer(column.type):
            self._add(f"{name} integers", to_numpy(column).astype(np.int64, copy=False))
        elif pa.types.is_floating(column.type):
            self._add(f"{name} floats", to_numpy(column).astype(np.float64, copy=False))
        elif column.type in (pa.string(), pa.large_string()):
            offsets, content = text_bytes(column.cast(pa.large_string()))
            self._add(f"{name} lengths", np.diff(offsets))
            self._add(f"{name} text", content)
        else:
            self._streams[name].update(repr(column.to_pylist()).encode())

    def hexdigest(self) -> str:
        return digest_of(sorted((name, part.hexdigest()) for name, part in self._streams.items()))

    def _add(self, stream: str, values: Array) -> None:
        if values.size:
            self._streams[stream].update(np.ascontiguousarray(values).data)


def digest_of(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def row_digest(keys: Array, columns: Columns) -> int:
    """Of rows with distinct keys. Digests of batches are added up, in any order, modulo 2**64."""
    keys, total = read_only(keys.astype(np.int64, copy=False)), 0
    for name, values in columns.items():
        by_bits = values.itemsize == 4 or values.dtype == np.float64
        words = values.view(np.uint32) if by_bits else values.astype(np.uint32)
        matrix = read_only(np.ascontiguousarray(words).reshape(len(keys), -1))
        total += _sum_of_hashes(keys, matrix, zlib.crc32(name.encode()))
    return total % 2**64


@kernel
def _sum_of_hashes(keys: Array, words: Array, salt: int) -> np.uint64:
    """Zeros are skipped but for the first of a row, as sparse features are mostly zeros."""
    total, shift = np.uint64(0), np.uint64(32)
    for row in range(words.shape[0]):
        key = np.uint64(keys[row] * 0x2545F4914F6CDD1D + salt)
        key = (key ^ (key >> shift)) * np.uint64(0x9E3779B97F4A7C15)
        for column in range(words.shape[1]):
            if words[row, column] or not column:
                state = key + (np.uint64(column) << shift) + np.uint64(words[row, column])
                state = (state ^ (state >> shift)) * np.uint64(0xBF58476D1CE4E5B9)
                state = (state ^ (state >> shift)) * np.uint64(0x94D049BB133111EB)
                total += state ^ (state >> shift)
    return total
