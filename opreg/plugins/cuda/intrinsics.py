"""The primitives, as MLIR operations and single PTX instructions."""

from collections.abc import Callable
from typing import Any

from numba_cuda_mlir import cuda, types
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir._mlir.dialects import arith, llvm, math
from numba_cuda_mlir.extending import intrinsic
from numba_cuda_mlir.tools import generate_mangled_name

from opreg.arithmetic import elementary, formats, primitives
from opreg.plugins.cuda import natives
from opreg.plugins.shared.memory import LOAD, MOVE, NEAR_PEEK, NEAR_POKE, PEEK, POKE, RAISE, SET_BITS, STORE

f32, f64, i16, i32, i64 = types.float32, types.float64, types.int16, types.int32, types.int64
SIGNED = {1: types.int8, 2: i16, 4: i32, 8: i64}
REGISTERS = {i16: "h", i32: "r", i64: "l", f32: "f", f64: "d"}
GLOBAL, SHARED, ANY_SPACE = "!llvm.ptr<1>", "!llvm.ptr<3>", "!llvm.ptr"


def device_function(function: Callable[..., Any]) -> Any:
    # Numba would inline by copying IR, which is slow. NVIDIA's compiler inlines these anyway.
    dispatcher = cuda.jit(function, device=True, inline=lambda *call: False)
    compile_callee = dispatcher._compile_device_callee

    def compile_once(argument_types: Any, abi_name: str | None = None) -> Any:
        # A function is compiled to type a call and again to lower it, unless it gets its final name the first time.
        name = generate_mangled_name(f"{function.__qualname__}_{id(dispatcher)}", argument_types)
        return compile_callee(argument_types, abi_name=abi_name or name)

    dispatcher._compile_device_callee = compile_once
    return dispatcher


def _mlir_type(kind: Any) -> Any:
    return ir.Type.parse(f"{'f' if kind in (f32, f64) else 'i'}{kind.bitwidth}")


def _convert(value: Any, source: Any, target: Any) -> Any:
    """Numba leaves the casts of an intrinsic's integer arguments to the intrinsic."""
    if not isinstance(target, types.Integer) or value.type == _mlir_type(target):
        return value
    if ir.IntegerType(value.type).width > target.bitwidth:
        return arith.trunci(_mlir_type(target), value)
    return (arith.extsi if getattr(source, "signed", False) else arith.extui)(_mlir_type(target), value)


def _instruction(arity: int, signature: Callable[..., Any], emit: Callable[..., Any]) -> Any:
    """`signature(*argument types)` types a call, and `emit(result type, *values)` builds it."""

    def typed(*given: Any) -> Any:
        call = signature(*given)

        def lower(builder: Any, target: Any, args: Any, kwargs: Any) -> None:
            sources = [builder.get_numba_type(arg.name) for arg in args]
            values = map(_convert, builder.load_vars(args), sources, call.args)
            result = emit(call.return_type, *values)
            builder.store_var(target, None if call.return_type == types.none else result)

        return call and (call, lower)

    # Numba reads the arity from the function that it is given.
    by_arity: dict[int, Callable[..., Any]] = {
        0: lambda typing: typed(),
        1: lambda typing, a: typed(a),
        2: lambda typing, a, b: typed(a, b),
        3: lambda typing, a, b, c: typed(a, b, c),
        4: lambda typing, a, b, c, d: typed(a, b, c, d),
        5: lambda typing, a, b, c, d, e: typed(a, b, c, d, e),
    }
    return intrinsic(by_arity[arity])


def _fixed(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    return _instruction(len(arguments), lambda *given: result(*arguments), emit)


def _on_floats(arity: int, emit: Callable[..., Any]) -> Any:
    return _instruction(arity, lambda *given: given[0](*given) if set(given) in ({f32}, {f64}) else None, emit)


def _assemble(text: str, result: Any, *values: Any, volatile: bool = False) -> Any:
    registers = {str(_mlir_type(kind)): letter for kind, letter in REGISTERS.items()}
    inputs = [registers[str(value.type)] for value in values]
    if result == types.none:
        return llvm.inline_asm(
            None, list(values), text, ",".join(inputs + ["~{memory}"] * volatile), has_side_effects=True
        )
    constraints = ",".join([f"={REGISTERS[result]}", *inputs, *["~{memory}"] * volatile])
    return llvm.inline_asm(_mlir_type(result), list(values), text, constraints, has_side_effects=volatile)


def _ptx(text: str, result: Any, *arguments: Any, volatile: bool = False) -> Any:
    return _fixed(result, arguments, lambda kind, *values: _assemble(text, kind, *values, volatile=volatile))


def _constant(kind: Any, value: float) -> Any:
    return arith.constant(_mlir_type(kind), value)


def _bitcast(result: Any, source: Any) -> Any:
    return _fixed(result, (source,), lambda kind, x: arith.bitcast(_mlir_type(kind), x))


def _extreme(name: str, beats: Any) -> Any:
    def emit(kind: Any, a: Any, b: Any) -> Any:
        # Only float32 has this as one instruction.
        if kind == f32:
            return _assemble(f"{name}.f32 $0, $1, $2;", f32, a, b)
        return arith.select(arith.cmpf(beats, b, a), b, a)

    return _on_floats(2, emit)


def _horner(kind: Any, x: Any, coefficients: Any) -> Any:
    total, *rest = coefficients
    for coefficient in rest:
        total = math.fma(total, x, coefficient)
    return total


# These two are the steps that NVIDIA's correctly rounded sqrt and reciprocal take for a moderate number.
def _moderate_sqrt(kind: Any, x: Any) -> Any:
    inverse = _assemble(f"rsqrt.approx.ftz.f{kind.bitwidth} $0, $1;", kind, x)
    if kind == f64:
        error = math.fma(arith.negf(x), arith.mulf(inverse, inverse), _constant(f64, 1.0))
        series = math.fma(error, _constant(f64, 0.375), _constant(f64, 0.5))
        inverse = math.fma(series, arith.mulf(inverse, error), inverse)
    root = arith.mulf(x, inverse)
    return math.fma(math.fma(arith.negf(root), root, x), arith.mulf(inverse, _constant(kind, 0.5)), root)


def _moderate_reciprocal(kind: Any, x: Any) -> Any:
    if kind == f64:
        return arith.divf(_constant(f64, 1.0), x)
    guess = _assemble("rcp.approx.ftz.f32 $0, $1;", f32, x)
    return math.fma(guess, math.fma(arith.negf(x), guess, _constant(f32, 1.0)), guess)


def _rough_exp(x: float) -> float:
    # The maximum turns NaN into a number that gives 0.
    return _exp2(_maximum(types.float32(-200.0), x * types.float32(elementary.LOG2_E)))  # type: ignore[no-any-return]


_exp2, _maximum = _ptx("ex2.approx.ftz.f32 $0, $1;", f32, f32), _extreme("max", arith.CmpFPredicate.OGT)


def _opaque(kind: Any, x: Any) -> Any:
    return llvm.inline_asm(_mlir_type(i64), [x], "mov.b64 $0, $1;", "=l,l", has_side_effects=True)


def _address(size: int, first: Any, index: Any) -> Any:
    return arith.addi(first, arith.muli(index, _constant(i64, size)))


def _pointer(size: int, address: Any, index: Any, space: str) -> Any:
    if space == SHARED:
        generic = llvm.inttoptr(ir.Type.parse(ANY_SPACE), address)
        address = llvm.ptrtoint(_mlir_type(i64), llvm.addrspacecast(ir.Type.parse(SHARED), generic))
    return llvm.inttoptr(ir.Type.parse(space), _address(size, address, index))


def _loader(size: int) -> Any:
    # No kernel writes what it LOADs. The read-only path tells the assembler that it may start before earlier stores.
    held, text = SIGNED[max(size, 2)], f"ld.global.nc.s{8 * size} $0, [$1];"
    return _fixed(
        SIGNED[size], (i64, i64), lambda kind, at, i: _convert(_assemble(text, held, _address(size, at, i)), held, kind)
    )


def _peeker(size: int, space: str) -> Any:
    kind = SIGNED[size]
    return _fixed(kind, (i64, i64), lambda _, at, i: llvm.load(_mlir_type(kind), _pointer(size, at, i, space)))


def _storer(size: int, space: str) -> Any:
    return _fixed(types.none, (i64, i64, SIGNED[size]), lambda _, at, i, x: llvm.store(x, _pointer(size, at, i, space)))


def _unless_zero(update: str, kind: Any) -> Any:
    """An atomic update. With a branch around it, later loads would wait their turn."""
    text = f"{{ .reg .pred p; setp.ne.b{kind.bitwidth} p, $1, 0; @p red.global.{update}.u{kind.bitwidth} [$0], $1; }}"
    return _ptx(text, types.none, i64, kind)


def _set_bits(none: Any, address: Any, index: Any, bits: Any) -> Any:
    return _assemble("red.global.or.b64 [$0], $1;", none, _address(8, address, index), bits)


def _group_loader(size: int) -> Any:
    count = min(4, 16 // size)

    def emit(kind: Any, address: Any) -> Any:
        pointer = llvm.inttoptr(ir.Type.parse(GLOBAL), address)
        vector = llvm.load(ir.Type.parse(f"vector<{count}xi{8 * size}>"), pointer, alignment=count * size)
        return tuple(llvm.extractelement(vector, _constant(i32, i % count)) for i in range(4))

    return _fixed(types.UniTuple(SIGNED[size], 4), (i64,), emit)


def _guarded_loader(size: int) -> Any:
    held = SIGNED[max(size, 2)]
    text = (
        f"{{ .reg .pred p; setp.ne.s32 p, $1, 0; mov.b{held.bitwidth} $0, 0; @p ld.global.nc.s{8 * size} $0, [$2]; }}"
    )

    def emit(kind: Any, condition: Any, address: Any) -> Any:
        operands = [arith.extui(_mlir_type(i32), condition), address]
        return _convert(llvm.inline_asm(_mlir_type(held), operands, text, f"=&{REGISTERS[held]},r,l"), held, kind)

    return _fixed(SIGNED[size], (types.boolean, i64), emit)


def _mover(size: int) -> Any:
    kind, registers = ("v2.b64", "{a, b}") if size == 16 else (f"b{8 * size}", "a")
    declare = f".reg .b{min(max(8 * size, 16), 64)} a, b;"
    text = f"{{ {declare} ld.global.nc.{kind} {registers}, [$1]; st.global.{kind} [$0], {registers}; }}"
    return _fixed(
        types.none,
        (i64,) * 4,
        lambda none, target, i, source, j: _assemble(text, none, _address(size, target, i), _address(size, source, j)),
    )


@intrinsic  # type: ignore[untyped-decorator]
def _shared_memory(typing: Any) -> Any:
    def lower(builder: Any, target: Any, args: Any, kwargs: Any) -> None:
        with ir.InsertionPoint.at_block_begin(builder.mlir_gpu_module.bodyRegion.blocks[0]):
            external = ir.Attribute.parse("#llvm.linkage<external>")
            llvm.GlobalOp(ir.Type.parse("!llvm.array<0 x i8>"), "opreg_shared", external, addr_space=3, alignment=16)
        pointer = llvm.addrspacecast(
            ir.Type.parse(ANY_SPACE), llvm.mlir_addressof(llvm.PointerType.get(3), "opreg_shared")
        )
        builder.store_var(target, llvm.ptrtoint(_mlir_type(i64), pointer))

    return i64(), lower


def _select_signature(condition: Any, a: Any, b: Any) -> Any:
    kind = a if a == b and not isinstance(a, types.Literal) else i64
    return kind(condition, kind, kind) if a == b or isinstance(a, types.Integer) else None


def _wide_product(factor: int, x: int) -> tuple[int, int]:
    # The assembler joins these into one wide product. From a plain 64-bit product it makes two instructions.
    high = cuda.libdevice.umulhi(types.int32(x), types.int32(factor))
    return types.uint64(types.uint32(high)), types.uint32(types.uint32(x) * types.uint32(factor))


def replacements(capability: tuple[int, int]) -> dict[Any, Any]:
    table: dict[Any, Any] = {
        primitives.float16_bits: _ptx("cvt.rn.f16.f32 $0, $1;", i16, f32),
        primitives.float32_bits: _bitcast(i32, f32),
        primitives.float64_bits: _bitcast(i64, f64),
        primitives.float16_from_bits: _ptx("cvt.f32.f16 $0, $1;", f32, i16),
        primitives.float32_from_bits: _bitcast(f32, i32),
        primitives.float64_from_bits: _bitcast(f64, i64),
        primitives.wide_product: device_function(_wide_product),
        primitives.select: _instruction(3, _select_signature, lambda _, c, a, b: arith.select(c, a, b)),
        primitives.fma: _on_floats(3, lambda _, a, b, c: math.fma(a, b, c)),
        primitives.sqrt: _on_floats(1, lambda _, x: math.sqrt(x)),
        primitives.floor: _on_floats(1, lambda _, x: math.floor(x)),
        primitives.minimum: _extreme("min", arith.CmpFPredicate.OLT),
        primitives.maximum: _maximum,
        primitives.moderate_sqrt: _on_floats(1, _moderate_sqrt),
        primitives.moderate_reciprocal: _on_floats(1, _moderate_reciprocal),
        primitives.polynomial: _instruction(2, lambda x, terms: x(x, terms) if terms.dtype == x else None, _horner),
        natives.thread_index: device_function(lambda: types.int32(cuda.threadIdx.x)),
        natives.block_index: device_function(lambda: types.int32(cuda.blockIdx.x)),
        natives.block_count: device_function(lambda: types.int32(cuda.gridDim.x)),
        natives.ballot: device_function(lambda condition: types.int32(cuda.ballot_sync(-1, condition))),
        natives.from_first_lane: device_function(lambda x: cuda.shfl_sync(-1, x, 0)),
        natives.count_bits: _ptx("popc.b32 $0, $1;", i32, i32),
        natives.lower_lanes: _ptx("mov.u32 $0, %lanemask_lt;", i32),
        primitives.bit_length: _ptx("{ .reg .s32 i; bfind.u64 i, $1; add.s32 i, i, 1; cvt.s64.s32 $0, i; }", i64, i64),
        elementary.single_rough_exp: device_function(_rough_exp),
        natives.block_threads: device_function(lambda: types.int32(cuda.blockDim.x)),
        natives.shared_memory: _shared_memory,
        natives.sync_block: device_function(lambda: cuda.syncthreads()),
        natives.sync_lanes: device_function(lambda mask: cuda.syncwarp(mask)),
        natives.from_partner: device_function(lambda mask, x, distance: cuda.shfl_xor_sync(mask, x, distance)),
        natives.from_earlier: device_function(lambda mask, x, distance: cuda.shfl_up_sync(mask, x, distance)),
        natives.from_lane: device_function(lambda mask, x, lane: cuda.shfl_sync(mask, x, lane)),
        natives.count_up: _ptx("atom.add.u32 $0, [$1], 1;", i32, i64, volatile=True),
        natives.fence: _ptx("fence.acq_rel.gpu;", types.none, volatile=True),
        natives.load_fresh: _ptx("ld.relaxed.gpu.global.s32 $0, [$1];", i32, i64, volatile=True),
        natives.no_unrolling: _ptx('.pragma "nounroll";', types.none),
        natives.opaque: _fixed(i64, (i64,), _opaque),
        natives.prefetch: _ptx("prefetch.global.L2 [$0];", types.none, i64),
        primitives.high_product: _ptx("mul.hi.u64 $0, $1, $2;", i64, i64, i64),
        natives.atomic_minimum: _ptx("red.global.min.s64 [$0], $1;", types.none, i64, i64),
        natives.atomic_add: _unless_zero("add", i64),
        **{native: _unless_zero("max", SIGNED[size]) for size, native in RAISE.items()},
        SET_BITS: _fixed(types.none, (i64,) * 3, _set_bits),
        natives.STORE_GROUP[2]: _ptx("st.global.v4.b16 [$0], {$1, $2, $3, $4};", types.none, i64, *[i16] * 4),
        natives.STORE_GROUP[4]: _ptx("st.global.v4.b32 [$0], {$1, $2, $3, $4};", types.none, i64, *[i32] * 4),
        natives.STORE_GROUP[8]: _ptx("st.global.v2.b64 [$0], {$1, $2};", types.none, i64, *[i64] * 4),
        **{native: _loader(size) for size, native in LOAD.items()},
        **{native: _peeker(size, ANY_SPACE) for size, native in PEEK.items()},
        **{native: _peeker(size, SHARED) for size, native in NEAR_PEEK.items()},
        **{native: _storer(size, SHARED) for size, native in NEAR_POKE.items()},
        **{native: _storer(size, GLOBAL) for size, native in STORE.items()},
        **{native: _storer(size, ANY_SPACE) for size, native in POKE.items()},
        **{native: _group_loader(size) for size, native in natives.LOAD_GROUP.items()},
        **{native: _guarded_loader(size) for size, native in natives.LOAD_IF.items()},
        **{native: _mover(size) for size, native in MOVE.items()},
    }
    if capability >= (8, 0):
        for rounding in (formats.bfloat16_bits, formats.bfloat16_bits_or_nan):
            table[rounding.function] = _ptx("cvt.rn.bf16.f32 $0, $1;", i16, f32)  # type: ignore[attr-defined]
    return table
