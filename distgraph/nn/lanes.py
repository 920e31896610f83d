"""Eight floats as one value in kernels, which the processor keeps in a vector register.

Numba vectorises only long loops, and an edge's loop over attention heads is too short for that.
Lanes take +, - and * with each other and with numbers.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, models, overload, register_model

from distgraph.jit import Kernel

LANES = 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="lanes")


_LANES = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """The arguments, with a number copied to every lane."""

    def vector(kind: Any, value: Any) -> Any:
        if kind == _LANES:
            return value
        number = context.cast(builder, value, kind, types.float32)
        first = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return list(map(vector, kinds, values))


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
    assert (kinds[0].dtype, kinds[0].layout) == (types.float32, "C")
    data = context.make_array(kinds[0])(context, builder, values[0]).data
    row = context.cast(builder, values[1], kinds[1], types.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row])


def _load(_context: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values), align=4)

    return _LANES(array, row), generate


def _store(_context: Any, array: Any, row: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature.args, values), align=4)
        return context.get_dummy_value()

    return types.void(array, row, lanes), generate


def _if_greater(_context: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, second, *choices = _vectors(context, builder, signature.args, values)
        return builder.select(builder.fcmp_ordered(">", first, second), *choices)

    return _LANES(left, right, then, otherwise), generate


def _define(function: Callable[[Any, Any], Any], instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _vectors(context, builder, signature.args, values)
        return getattr(builder, instruction)(*operands, flags=["contract"])

    apply = intrinsic(lambda _context, a, b: (_LANES(a, b), generate))
    overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if _LANES in (a, b) else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")

load: Kernel = intrinsic(_load)
"""load(array, i): floats 8i to 8i + 7 of a contiguous array. Bounds are not checked."""
store: Kernel = intrinsic(_store)
"""store(array, i, lanes): the reverse."""
if_greater: Kernel = intrinsic(_if_greater)
"""if_greater(a, b, then, otherwise), lane by lane."""
