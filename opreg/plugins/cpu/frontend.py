"""Numba's front end alone: from Python functions to LLVM modules that are neither optimised nor loaded.

`njit` optimises and loads each function together with all that it calls. Kernels are many small functions, nested
deeply, so that would repeat the costliest work at every level.
"""

from collections.abc import Iterator
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target

from opreg.plugins.cpu.intrinsics import REPLACEMENTS, instruction
from opreg.plugins.shared.binding import Binder, Linked


class _Collected(JITCodeLibrary):  # type: ignore[misc]
    """A library that only keeps what it is given."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.texts: list[str] = []
        self.callees: list[Any] = []

    def add_ir_module(self, module: ir.Module) -> None:
        self.texts.append(str(module))

    def add_linking_library(self, library: Any) -> None:
        self.callees.append(library)

    def finalize(self) -> None:
        pass


def _lower(function: FunctionType, argument_types: tuple[Any, ...]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.error_model = "numpy"
    contexts = cpu_target.typing_context, cpu_target.target_context
    return compiler.compile_extra(
        *contexts, function, argument_types, None, flags, {}, library=_Collected(function.__name__)
    )


def _callable(function: FunctionType) -> Any:
    lowered: dict[tuple[Any, ...], Any] = {}

    def signature(*given: Any) -> Any:
        if given not in lowered:
            lowered[given] = _lower(function, given)
        return lowered[given].signature

    def call(context: Any, builder: Any, typed: Any, values: Any) -> Any:
        callee = lowered[typed.args]
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, typed, values)

    return instruction(signature, call)


_binder = Binder(_callable, REPLACEMENTS)


def llvm_modules(entry: Linked, symbol: str) -> Iterator[str]:
    """The text of each module that an int64 function of an int64 needs. The first exports it to C as `symbol`."""
    context = cpu_target.target_context
    lowered = _lower(_binder.function(entry), (types.int64,))
    module, word = context.create_module("entry"), ir.IntType(64)
    wrapper = ir.Function(module, ir.FunctionType(word, [word]), symbol)
    builder = ir.IRBuilder(wrapper.append_basic_block())
    builder.ret(context.call_internal_no_propagate(builder, lowered.fndesc, lowered.signature, wrapper.args)[1])
    yield str(module)
    libraries = [lowered.library]
    for library in libraries:
        if isinstance(library, _Collected):
            yield from library.texts
            libraries += [callee for callee in dict.fromkeys(library.callees) if callee not in libraries]
        else:
            # One of Numba's own, such as `min`.
            yield library.get_llvm_str()
