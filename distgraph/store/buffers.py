"""Between Arrow and NumPy. pyarrow's own conversions import pandas, which slows every start."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from distgraph.arrays import Array, Offsets, offsets_from


def to_numpy(values: pa.Array) -> Array:
    """A read-only view of numbers, or a copy of booleans. What stands at a null is arbitrary."""
    if pa.types.is_boolean(values.type):
        return to_numpy(values.cast(pa.uint8())).view(np.bool_)
    kind = "f" if pa.types.is_floating(values.type) else "i"
    kind = "u" if pa.types.is_unsigned_integer(values.type) else kind
    dtype = np.dtype(f"{kind}{values.type.byte_width}")
    if not len(values):
        return read_only(np.empty(0, dtype))
    start = values.offset * dtype.itemsize
    return read_only(np.frombuffer(values.buffers()[1], dtype, len(values), start))


def to_arrow(values: Array) -> pa.Array:
    if values.dtype == np.bool_:
        return to_arrow(values.view(np.uint8)).cast(pa.bool_())
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def text_array(words: Sequence[str]) -> pa.Array:
    encoded = [word.encode() for word in words]
    offsets = offsets_from(np.array([len(word) for word in encoded], np.int64))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(words), buffers)


def text_bytes(text: pa.Array) -> tuple[Offsets, Array]:
    """The offsets, from 0, and the UTF-8 bytes of a large_string array."""
    if not len(text):
        return np.zeros(1, np.int64), read_only(np.empty(0, np.uint8))
    _, offset_buffer, data = text.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(text) + 1, text.offset * 8)
    content = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return offsets - offsets[0], read_only(content)


def read_only(values: Array) -> Array:
    """A view for kernels, which Numba would compile again for a writable array."""
    view = values.view()
    view.flags.writeable = False
    return view
