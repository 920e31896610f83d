"""Writes a build's Arrow files, whole or piece by piece."""

import contextlib
import io
import mmap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array
from distgraph.store.buffers import text_bytes
from distgraph.store.scratch import Columns, Types

_OPTIONS = pa.ipc.IpcWriteOptions(allow_64bit=True)
_MAGIC_BYTES, _CACHE_LINE = 8, 64


def write_file(path: Path, columns: Mapping[str, pa.Array]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.OSFile(str(path), "wb") as sink:
        _write_batch(sink, columns)


def _write_batch(sink: Any, columns: Mapping[str, pa.Array]) -> None:
    batch = pa.record_batch(dict(columns))
    with pa.ipc.new_file(sink, _padded_schema(batch), options=_OPTIONS) as writer:
        writer.write_batch(batch)


def _padded_schema(batch: pa.RecordBatch) -> pa.Schema:
    """With it the values start on a cache line, so that a row of features spans one line less."""
    schema, message = batch.schema.with_metadata({"padding": ""}), batch.slice(0, 1).serialize()
    header = len(message) - len(pa.ipc.read_message(message).body)
    start = _MAGIC_BYTES + len(schema.serialize()) + header
    return schema.with_metadata({"padding": " " * (-start % _CACHE_LINE)})


def write_batches(path: Path, types: Types, length: int, batches: Iterable[Columns]) -> None:
    """Write `length` rows as one record batch without holding them. Vectors are flattened."""
    columns = {}
    for name, kind in types.items():
        arrow_type = pa.from_numpy_dtype(np.dtype(kind))
        data = pa.py_buffer(_untouched(-(-length * arrow_type.bit_width // 8)))
        columns[name] = pa.Array.from_buffers(arrow_type, length, [None, data])
    with _reserved(path, columns) as holes:
        for batch in batches:
            for name, hole in zip(types, holes, strict=True):
                hole.append(np.ascontiguousarray(batch[name], types[name]))
            del batch  # before the next one is made


def write_text(path: Path, name: str, length: int, size: int, parts: Iterable[pa.Array]) -> None:
    """The same for one column of text, with `size` bytes in all."""
    bounds = _untouched(8 * (length + 1), mmap.PROT_READ | mmap.PROT_WRITE)
    np.frombuffer(bounds, np.int64)[-1] = size  # from which Arrow learns how much text to write
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(_untouched(size))]
    with _reserved(
        path, {name: pa.Array.from_buffers(pa.large_string(), length, buffers)}
    ) as holes:
        holes[0].append(np.zeros(1, np.int64))
        written = 0
        for offsets, content in map(text_bytes, parts):
            holes[0].append(offsets[1:] + written)
            holes[1].append(content)
            written += len(content)


def _untouched(size: int, prot: int = mmap.PROT_READ) -> mmap.mmap:
    """Address space that takes no memory."""
    return mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE, prot=prot)


class _Hole:
    """Where one buffer of a file is still to be written."""

    def __init__(self, file: BinaryIO) -> None:
        self.position = 0
        self._file = file
        self._spare_bits: Array = np.empty(0, np.bool_)

    def append(self, values: Array) -> None:
        advance = values.nbytes
        if values.dtype == np.bool_:  # a last, partial byte is written again with the next batch
            bits = np.append(self._spare_bits, values)
            values, advance = np.packbits(bits, bitorder="little"), len(bits) // 8
            self._spare_bits = bits[advance * 8 :]
        self._file.seek(self.position)
        self._file.write(values.reshape(-1).data)
        self.position += advance


@contextlib.contextmanager
def _reserved(path: Path, placeholders: Mapping[str, pa.Array]) -> Iterator[list[_Hole]]:
    """Write a file in which the columns' buffers are holes.

    Arrow writes a record batch only from memory. So it gets placeholders, and a sink that seeks
    over them.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        buffers = [buffer for column in placeholders.values() for buffer in column.buffers()[1:]]
        holes = {buffer.address: _Hole(file) for buffer in buffers}
        _write_batch(_SkippingSink(file, holes), placeholders)
        yield list(holes.values())


class _SkippingSink(io.RawIOBase):
    def __init__(self, file: BinaryIO, holes: dict[int, _Hole]) -> None:
        self._file = file
        self._holes = holes

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        hole = self._holes.get(pa.py_buffer(data).address)
        if hole is None:
            return self._file.write(data)
        hole.position = self._file.tell()
        self._file.seek(len(data), io.SEEK_CUR)
        return len(data)
