"""Machine operations that Numba has no name for, and calls to LAPACK."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from .compiler import helper

_CACHE_LINE = 64
_LAPACK = "scipy.linalg.cython_lapack"
#: `add_block` sums a square of this side.
BLOCK = 8
_DOUBLE, _WORD = ir.DoubleType(), ir.IntType(64)
_VECTOR = ir.VectorType(_DOUBLE, BLOCK)


def _reinterpret(source: Any, target: Any) -> Callable[..., Any]:
    def typed(typing_context: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.bitcast(args[0], context.get_value_type(target))

        return target(source), emit

    return intrinsic(typed)  # type: ignore[no-any-return]


def _prefetch(typing_context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        # For reading, into every level of the data cache.
        builder.call(
            function, [builder.inttoptr(args[0], cgutils.voidptr_t), *map(word, (0, 3, 1))]
        )
        return context.get_dummy_value()

    return types.void(types.int64), emit


def _pointer(typing_context: Any, like: Any, address: Any) -> Any:
    kind = types.CPointer(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[1], context.get_value_type(kind))

    return kind(like, types.int64), emit


def _unfused_difference(typing_context: Any, value: Any, centre: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Numba adds its reordering flags only to instructions that carry none.
        return builder.fsub(*args, flags=("nsz",))

    return types.float64(types.float64, types.float64), emit


def _emit_block(context: Any, builder: Any, signature: Any, args: Any) -> None:
    """Numba vectorises only along a loop, and would keep these sums in memory."""
    left, right, out, stride, rows = args

    def at(address: Any, row: Any, kind: Any) -> Any:
        return builder.inttoptr(builder.add(address, builder.mul(row, stride)), kind.as_pointer())

    def repeated(value: Any) -> Any:
        single = builder.insert_element(_VECTOR(ir.Undefined), value, _WORD(0))
        return builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), BLOCK)(None))

    # Narrower registers hold the sums of only half a block at a time. The digits are the same.
    height = BLOCK if "+avx512f" in context.codegen().magic_tuple()[2] else BLOCK // 2
    for top in range(0, BLOCK, height):
        lines = [_WORD(k) for k in range(top, top + height)]
        totals = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in lines]
        with cgutils.for_range(builder, rows) as row:
            values = builder.load(at(right, row.index, _VECTOR), align=8)
            for line, total in zip(lines, totals, strict=True):
                factor = builder.load(builder.gep(at(left, row.index, _DOUBLE), [line]))
                product = builder.fmul(repeated(factor), values, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for line, total in zip(lines, totals, strict=True):
            place = at(out, line, _VECTOR)
            summed = builder.fadd(builder.load(place, align=8), builder.load(total), flags=["nsz"])
            builder.store(summed, place, align=8)


def _add_block(typing_context: Any, left: Any, right: Any, out: Any, stride: Any, rows: Any) -> Any:
    return types.void(*[types.int64] * 5), _emit_block


def lapack(name: str, arguments: int) -> Any:
    """A routine of SciPy's LAPACK, which takes so many pointers. Cached code finds it by name."""
    binding.add_symbol(f"steepest_{name}", get_cython_function_address(_LAPACK, name))
    return types.ExternalFunction(f"steepest_{name}", types.void(*[types.voidptr] * arguments))


bits_of: Callable[[float], int] = _reinterpret(types.float64, types.int64)
from_bits: Callable[[int], float] = _reinterpret(types.int64, types.float64)
#: Ask for the cache line at an address. It never faults, whatever the address.
prefetch: Callable[[Any], None] = intrinsic(_prefetch)
#: `pointer(like, address)` can be indexed as the array there, whose type is that of `like`.
pointer: Callable[[Any, int], Any] = intrinsic(_pointer)
#: `value - centre` in float64, which the compiler may not fold into the sums around it.
centred: Callable[[float, float], float] = intrinsic(_unfused_difference)
#: `add_block(left, right, out, stride, rows)` is `out += left.T @ right`, in vector registers. The
#: first three are addresses of `BLOCK` columns, whose rows are `stride` bytes apart.
add_block: Callable[[Any, Any, Any, int, int], None] = intrinsic(_add_block)


@helper
def prefetch_bytes(address: Any, size: int) -> None:
    for offset in range(0, size, _CACHE_LINE):
        prefetch(address + offset)
