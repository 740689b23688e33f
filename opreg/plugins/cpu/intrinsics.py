"""The primitives, as LLVM instructions."""

import math
import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from opreg.arithmetic import primitives
from opreg.plugins.cpu import natives
from opreg.plugins.shared.memory import LOAD, MOVE, NEAR_PEEK, NEAR_POKE, PEEK, POKE, RAISE, SET_BITS, STORE

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
SIGNED = {1: types.int8, 2: types.int16, 4: types.int32, 8: types.int64}
ON_ARM = platform.machine().lower() in ("aarch64", "arm64")
DEFAULT_MXCSR = 0x1F80


def instruction(signature: Callable[..., Any], lower: Callable[..., Any]) -> Any:
    """A function that kernels can call. `signature(*argument types)` types a call, and `lower` builds it."""

    def type_call(typing: Any, *given: Any) -> Any:
        given = tuple(map(types.unliteral, given))
        typed = signature(*given)

        def unpack(context: Any, builder: Any, packed: Any, values: Any) -> Any:
            arguments = zip(cgutils.unpack_tuple(builder, values[0], len(given)), given, typed.args, strict=True)
            return lower(context, builder, typed, [context.cast(builder, *argument) for argument in arguments])

        return typed and (typed.return_type(types.StarArgTuple.from_types(given)), unpack)

    return intrinsic(type_call)


def _instruction(signature: Callable[..., Any], emit: Callable[..., Any]) -> Any:
    def lower(context: Any, builder: Any, typed: Any, values: Any) -> Any:
        result = emit(builder, *values)
        return context.get_dummy_value() if typed.return_type == types.none else result

    return instruction(signature, lower)


def _fixed(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    return _instruction(lambda *given: result(*arguments), emit)


def _on_floats(emit: Callable[..., Any]) -> Any:
    """Of floats of one type. Mixing them is refused, as the GPU's compiler would promote differently."""
    return _instruction(
        lambda *given: given[0](*given) if set(given) in ({types.float32}, {types.float64}) else None, emit
    )


def _llvm(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    function = builder.module.declare_intrinsic(f"llvm.{name}", [kind], ir.FunctionType(kind, [v.type for v in values]))
    return builder.call(function, values)


def _external(builder: Any, name: str, result: Any, *values: Any) -> Any:
    function_type = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values)


def _horner(builder: Any, x: Any, coefficients: Any) -> Any:
    total, *rest = cgutils.unpack_tuple(builder, coefficients)
    for coefficient in rest:
        total = _llvm(builder, "fma", total, x, coefficient)
    return total


def _pointer(builder: Any, kind: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.inttoptr(address, kind.as_pointer()), [index], inbounds=True)


def _accessors(size: int) -> dict[Any, Any]:
    # NumPy arrays need not be aligned.
    kind, where = ir.IntType(8 * size), (types.int64, types.int64)
    return {
        LOAD[size]: _fixed(SIGNED[size], where, lambda b, at, i: b.load(_pointer(b, kind, at, i), align=1)),
        STORE[size]: _fixed(
            types.none, (*where, SIGNED[size]), lambda b, at, i, x: b.store(x, _pointer(b, kind, at, i), align=1)
        ),
    }


def _mover(size: int) -> Any:
    kind = ir.IntType(8 * size)

    def move(builder: Any, target: Any, i: Any, source: Any, j: Any) -> None:
        bits = builder.load(_pointer(builder, kind, source, j), align=1)
        builder.store(bits, _pointer(builder, kind, target, i), align=1)

    return _fixed(types.none, (types.int64,) * 4, move)


def _raiser(size: int) -> Any:
    kind = ir.IntType(8 * size).as_pointer()
    return _fixed(
        types.none,
        (types.int64, SIGNED[size]),
        lambda b, at, x: b.atomic_rmw("umax", b.inttoptr(at, kind), x, "monotonic"),
    )


def _high_product(builder: Any, a: Any, b: Any) -> Any:
    wide = ir.IntType(128)
    return builder.trunc(builder.lshr(builder.mul(builder.zext(a, wide), builder.zext(b, wide)), wide(64)), I64)


def _running_maximum(builder: Any, a: Any, b: Any) -> Any:
    larger = _llvm(builder, "maxnum", a, b)
    larger.fastmath.update(("nnan", "nsz"))
    return larger


def _scratch(builder: Any) -> Any:
    memory = cgutils.alloca_once(builder, I8, natives.SCRATCH_BYTES)
    memory.align = 64
    return builder.ptrtoint(memory, I64)


def _matches(builder: Any, address: Any, byte: Any) -> Any:
    line = ir.VectorType(I8, 64)
    wanted = builder.insert_element(ir.Constant(line, None), byte, I32(0))
    wanted = builder.shuffle_vector(wanted, wanted, ir.Constant(ir.VectorType(I32, 64), None))
    found = builder.load(builder.inttoptr(address, line.as_pointer()), align=1)
    return builder.bitcast(builder.icmp_unsigned("==", found, wanted), I64)


def _prefetch(builder: Any, address: Any) -> None:
    pointer = builder.inttoptr(address, I8.as_pointer())
    _external(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))


def _call_c(builder: Any, address: Any, a: Any, b: Any) -> Any:
    return builder.call(builder.inttoptr(address, ir.FunctionType(I64, [I64, I64]).as_pointer()), [a, b])


def _pause(builder: Any) -> None:
    if ON_ARM:
        _external(builder, "llvm.aarch64.hint", ir.VoidType(), I32(1))
    else:
        _external(builder, "llvm.x86.sse2.pause", ir.VoidType())


def _float_mode(builder: Any) -> Any:
    if ON_ARM:
        return _external(builder, "llvm.aarch64.get.fpcr", I64)
    cell = cgutils.alloca_once(builder, I32)
    _external(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), cell)
    return builder.zext(builder.load(cell), I64)


def _set_float_mode(builder: Any, mode: Any) -> None:
    if ON_ARM:
        _external(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), mode)
    else:
        cell = cgutils.alloca_once_value(builder, builder.trunc(mode, I32))
        _external(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), cell)


_f32, _f64, _i16, _i32, _i64 = types.float32, types.float64, types.int16, types.int32, types.int64
REPLACEMENTS = {
    primitives.float16_bits: _fixed(_i16, (_f32,), lambda b, x: b.bitcast(b.fptrunc(x, ir.HalfType()), I16)),
    primitives.float32_bits: _fixed(_i32, (_f32,), lambda b, x: b.bitcast(x, I32)),
    primitives.float64_bits: _fixed(_i64, (_f64,), lambda b, x: b.bitcast(x, I64)),
    primitives.float16_from_bits: _fixed(
        _f32, (_i16,), lambda b, x: b.fpext(b.bitcast(x, ir.HalfType()), ir.FloatType())
    ),
    primitives.float32_from_bits: _fixed(_f32, (_i32,), lambda b, x: b.bitcast(x, ir.FloatType())),
    primitives.float64_from_bits: _fixed(_f64, (_i64,), lambda b, x: b.bitcast(x, ir.DoubleType())),
    primitives.fma: _on_floats(lambda b, x, y, z: _llvm(b, "fma", x, y, z)),
    primitives.sqrt: _on_floats(lambda b, x: _llvm(b, "sqrt", x)),
    primitives.floor: _on_floats(lambda b, x: _llvm(b, "floor", x)),
    primitives.polynomial: _instruction(lambda x, terms: x(x, terms) if terms.dtype == x else None, _horner),
    primitives.may_skip: _fixed(types.boolean, (types.boolean,), lambda b, finished: cgutils.false_bit),
    # As a conditional, it would be merged with a running maximum into something that cannot be vectorised.
    primitives.nan_to_inf: _on_floats(lambda b, x: _llvm(b, "minnum", x, x.type(math.inf))),
    primitives.running_maximum: _on_floats(_running_maximum),
    primitives.running_sum: _on_floats(lambda b, x, y: b.fadd(x, y, flags=("reassoc",))),
    primitives.high_product: _fixed(_i64, (_i64, _i64), _high_product),
    primitives.bit_length: _fixed(_i64, (_i64,), lambda b, x: b.sub(I64(64), b.ctlz(x, cgutils.false_bit))),
    natives.as_slots: _fixed(types.CPointer(_i64), (_i64,), lambda b, at: b.inttoptr(at, I64.as_pointer())),
    natives.scratch: _fixed(_i64, (), _scratch),
    natives.fetch_add: _fixed(
        _i64, (_i64, _i64), lambda b, at, n: b.atomic_rmw("add", b.inttoptr(at, I64.as_pointer()), n, "monotonic")
    ),
    SET_BITS: _fixed(
        types.none, (_i64,) * 3, lambda b, at, i, bits: b.atomic_rmw("or", _pointer(b, I64, at, i), bits, "monotonic")
    ),
    natives.matches: _fixed(_i64, (_i64, types.int8), _matches),
    natives.lowest_bit: _fixed(_i64, (_i64,), lambda b, bits: b.cttz(bits, cgutils.true_bit)),
    natives.prefetch: _fixed(types.none, (_i64,), _prefetch),
    natives.call_c: _fixed(_i64, (_i64,) * 3, _call_c),
    natives.pause: _fixed(types.none, (), _pause),
    natives.float_mode: _fixed(_i64, (), _float_mode),
    natives.set_float_mode: _fixed(types.none, (_i64,), _set_float_mode),
    natives.ieee_float_mode: _fixed(_i64, (), lambda b: I64(0 if ON_ARM else DEFAULT_MXCSR)),
    **{native: code for size in SIGNED for native, code in _accessors(size).items()},
    **{native: _raiser(size) for size, native in RAISE.items()},
    **{native: _mover(size) for size, native in MOVE.items()},
}
for _same, _plain in (PEEK, LOAD), (NEAR_PEEK, LOAD), (POKE, STORE), (NEAR_POKE, STORE):
    REPLACEMENTS |= {native: REPLACEMENTS[_plain[size]] for size, native in _same.items()}
