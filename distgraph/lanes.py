"""Several floats as one value in kernels, which the processor keeps in vector registers.

Numba vectorises only long loops, and keeps no array of sums in registers. There are two sizes:
`LANES` for an edge's attention heads, and `PANEL` for a stretch of a row.
Lanes take +, - and * with each other and with numbers.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import codegen, types
from numba.extending import intrinsic, models, overload, register_model

from distgraph.jit import Kernel, lean_kernel

LANES = 8
# The features by which Numba keys its cache, so that stored code and this number agree.
_FEATURES = numba.config.CPU_FEATURES
PANEL = (
    64
    if "+avx512f" in (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES)
    else 16
)
"""As wide as lets seven of them fit the registers."""


class _Lanes(types.Type):
    def __init__(self, count: int) -> None:
        super().__init__(name=f"lanes{count}")
        self.count = count


def _vector(lanes: _Lanes) -> ir.VectorType:
    return ir.VectorType(ir.FloatType(), lanes.count)


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _vector(kind)))


def _lanes_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, _Lanes)), None)


def everywhere(builder: Any, value: Any, count: int) -> Any:
    """For intrinsics: a vector with `value` in each of `count` lanes."""
    word = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, word(0))
    return builder.shuffle_vector(first, first, ir.VectorType(word, count)(None))


def _vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments, with a number copied to every lane."""
    lanes = signature.return_type
    return [
        value
        if kind == lanes
        else everywhere(builder, context.cast(builder, value, kind, types.float32), lanes.count)
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _accessors(lanes: _Lanes, stride: int) -> tuple[Kernel, Kernel]:
    """Load and store at `stride` times an index into a contiguous array."""

    def address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
        assert (kinds[0].dtype, kinds[0].layout) == (types.float32, "C")
        data = context.make_array(kinds[0])(context, builder, values[0]).data
        index = context.cast(builder, values[1], kinds[1], types.intp)
        start = builder.gep(data, [builder.mul(index, index.type(stride))])
        return builder.bitcast(start, _vector(lanes).as_pointer())

    def read(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(address(context, builder, signature.args, values), align=4)

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], address(context, builder, signature.args, values), align=4)
        return context.get_dummy_value()

    return (
        intrinsic(lambda _context, array, at: (lanes(array, at), read)),
        intrinsic(lambda _context, array, at, value: (types.void(array, at, lanes), write)),
    )


def _load_number(_context: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.load(builder.gep(data, [values[1]]))

    return types.float32(array, types.intp), generate


def _panel_of(_context: Any, number: Any) -> Any:
    return _Lanes(PANEL)(number), lambda *given: _vectors(*given)[0]


def _sum_of(_context: Any, lanes: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        total, count = values[0], lanes.count
        while count := count // 2:
            places = ir.VectorType(ir.IntType(32), count)
            halves = (list(range(start, start + count)) for start in (0, count))
            total = builder.fadd(*(builder.shuffle_vector(total, total, places(h)) for h in halves))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(lanes), generate


def _positive(_context: Any, lanes: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        above = builder.fcmp_unordered(">", values[0], _vector(lanes)(None))
        return builder.zext(builder.bitcast(above, ir.IntType(lanes.count)), ir.IntType(64))

    return types.uint64(lanes), generate


def _masked(_context: Any, lanes: Any, bits: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        word = builder.trunc(values[1], ir.IntType(lanes.count))
        chosen = builder.bitcast(word, ir.VectorType(ir.IntType(1), lanes.count))
        return builder.select(chosen, values[0], _vector(lanes)(None))

    return lanes(lanes, types.uint64), generate


def _if_greater(_context: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, second, *choices = _vectors(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered(">", first, second), *choices)

    return _lanes_among(left, right, then, otherwise)(left, right, then, otherwise), generate


def _operation(instruction: str, *flags: str) -> Kernel:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _vectors(context, builder, signature, values)
        return getattr(builder, instruction)(*operands, flags=flags)

    return intrinsic(lambda _context, a, b: (_lanes_among(a, b)(a, b), generate))


def _define(function: Callable[[Any, Any], Any], instruction: str) -> None:
    apply = _operation(instruction, "contract")
    overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if _lanes_among(a, b) else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")

load, store = _accessors(_Lanes(LANES), LANES)
"""load(array, i) is floats 8i to 8i + 7, and store(array, i, lanes) sets them, unchecked."""
load_panel, store_panel = _accessors(_Lanes(PANEL), 1)
"""The same for a panel, from flat position i on."""
load_number: Kernel = intrinsic(_load_number)
"""And for a single float."""
panel_of: Kernel = intrinsic(_panel_of)
"""panel_of(number): that number in every lane."""
sum_of: Kernel = intrinsic(_sum_of)
positive: Kernel = intrinsic(_positive)
"""positive(lanes): a bit for each lane, set if it is above zero or NaN."""
masked: Kernel = intrinsic(_masked)
"""masked(lanes, bits): zero where the bit is not set."""
rounded_product = _operation("fmul")
"""a * b, never fused with a sum that follows."""
if_greater: Kernel = intrinsic(_if_greater)
"""if_greater(a, b, then, otherwise), lane by lane."""


@lean_kernel
def add_panel(sums: Any, at: int, part: Any) -> None:
    store_panel(sums, at, load_panel(sums, at) + part)
