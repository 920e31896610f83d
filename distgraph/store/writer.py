"""Writes a build's Arrow files, whole or piece by piece."""

import bisect
import io
import mmap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import pyarrow as pa

from distgraph.arrays import Offsets
from distgraph.store.scratch import Columns, Types

_OPTIONS = pa.ipc.IpcWriteOptions(allow_64bit=True)


def write_file(path: Path, columns: Mapping[str, pa.Array]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.OSFile(str(path), "wb") as sink:
        _write_batch(sink, columns)


def _write_batch(sink: Any, columns: Mapping[str, pa.Array]) -> None:
    batch = pa.record_batch(dict(columns))
    with pa.ipc.new_file(sink, batch.schema, options=_OPTIONS) as writer:
        writer.write_batch(batch)


def reserve_file(path: Path, types: Types, length: int) -> dict[str, int]:
    """Write a file whose columns are holes, and return the byte at which each starts.

    Arrow writes a record batch only from memory. So it gets placeholders, address space that is
    never touched, and a sink that seeks over them.
    """
    columns, names = {}, {}
    for name, kind in types.items():
        arrow_type = pa.from_numpy_dtype(np.dtype(kind))
        size = max(-(-length * arrow_type.bit_width // 8), 1)
        data = pa.py_buffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ))
        columns[name] = pa.Array.from_buffers(arrow_type, length, [None, data])
        names[data.address] = name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        sink = _SkippingSink(file, names)
        _write_batch(sink, columns)
    return sink.starts


class _SkippingSink(io.RawIOBase):
    def __init__(self, file: BinaryIO, names: dict[int, str]) -> None:
        self.starts: dict[str, int] = {}
        self._file = file
        self._names = names

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        name = self._names.get(pa.py_buffer(data).address)
        if name is None:
            return self._file.write(data)
        self.starts[name] = self._file.tell()
        self._file.seek(len(data), io.SEEK_CUR)
        return len(data)


class ShardedColumns:
    """Columns cut into files: file s holds positions [bounds[s], bounds[s + 1])."""

    def __init__(self, paths: Sequence[Path], types: Types, bounds: Offsets) -> None:
        self._paths = paths
        self._types = types
        self._bounds: list[int] = bounds.tolist()
        self._starts = [
            reserve_file(path, types, length)
            for path, length in zip(paths, np.diff(bounds).tolist(), strict=True)
        ]
        # One file is open at a time, since there may be more shards than descriptors.
        self._open: tuple[int, BinaryIO] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def write(self, position: int, columns: Columns) -> None:
        """A boolean column is packed into bits, so write it from multiples of 8 only."""
        done, count = 0, len(next(iter(columns.values())))
        while done < count:
            shard = bisect.bisect_right(self._bounds, position + done) - 1
            stop = min(count, self._bounds[shard + 1] - position)
            row, file = position + done - self._bounds[shard], self._file(shard)
            for name, kind in self._types.items():
                values = np.ascontiguousarray(columns[name][done:stop], kind)
                skipped = row * values.itemsize
                if values.dtype == np.bool_:
                    values, skipped = np.packbits(values, bitorder="little"), row // 8
                file.seek(self._starts[shard][name] + skipped)
                file.write(values.data)
            done = stop

    def _file(self, shard: int) -> BinaryIO:
        if self._open is None or self._open[0] != shard:
            self._close()
            self._open = shard, self._paths[shard].open("r+b")
        return self._open[1]

    def _close(self) -> None:
        if self._open:
            self._open[1].close()
            self._open = None
