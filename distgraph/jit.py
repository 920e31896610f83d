"""How kernels are compiled, and the processor instructions that Numba does not expose."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

Kernel = Callable[..., Any]


def kernel(function: Kernel) -> Kernel:
    """Compile on first use, keep the machine code on disk and release the GIL while running."""
    return numba.njit(function, nogil=True, cache=True, error_model="numpy")


def float_kernel(function: Kernel, **options: Any) -> Kernel:
    """A kernel whose sums may be reordered to vectorise. NaN and infinity keep their meaning."""
    options["fastmath"] = {"reassoc", "contract", "arcp", "nsz"}
    # Inlined into any kernel that calls it: a call passes each array as a handful of words.
    return numba.njit(
        function, nogil=True, cache=True, error_model="numpy", forceinline=True, **options
    )


def lean_kernel(function: Kernel) -> Kernel:
    """A float kernel that allocates nothing. Numba would otherwise count references to the arrays
    that it passes on, which can take longer than the arithmetic."""
    return float_kernel(function, _nrt=False)


def _request(builder: Any, address: Any) -> None:
    word = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, word(0), word(3), word(1)])  # read, keep, data cache


def _prefetch(_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        position = context.cast(builder, arguments[1], signature.args[1], types.intp)
        _request(builder, builder.bitcast(builder.gep(data, [position]), cgutils.voidptr_t))
        return context.get_dummy_value()

    return types.void(array, index), generate


def _prefetch_address(_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        _request(builder, builder.inttoptr(arguments[0], cgutils.voidptr_t))
        return context.get_dummy_value()

    return types.void(types.int64), generate


def _count_ones(_context: Any, word: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate


prefetch: Kernel = intrinsic(_prefetch)
"""prefetch(array, i): start loading flat element i. Never faults, even out of bounds."""
prefetch_address: Kernel = intrinsic(_prefetch_address)
"""The same, for an address."""
count_ones: Kernel = intrinsic(_count_ones)
"""count_ones(word): the set bits of a uint64."""


@lean_kernel
def prefetch_from(matrix: Any, start: int) -> None:
    """Start loading a row of a contiguous float32 matrix, given its flat position."""
    width = matrix.shape[1]
    for column in range(0, width, 16):  # one cache line
        prefetch(matrix, start + column)
    prefetch(matrix, start + width - 1)  # a row that starts within a line ends in one more


@lean_kernel
def prefetch_row(matrix: Any, row: int) -> None:
    prefetch_from(matrix, row * matrix.shape[1])
