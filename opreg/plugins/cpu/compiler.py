"""From a linked function to object code that needs nothing of Numba to run."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core.compiler_lock import global_compiler_lock

from opreg.plugins.cpu.intrinsics import REPLACEMENTS
from opreg.plugins.cpu.natives import APART
from opreg.plugins.shared.binding import Binder, Linked

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "boundscheck": False}
_jit = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
_binder = Binder(_jit, REPLACEMENTS)


@contextlib.contextmanager
def _front_end_only() -> Iterator[None]:
    with global_compiler_lock:
        yield


def optimized_module(entry: Linked, symbol: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    with _front_end_only():
        compiled = numba.cfunc("int64(int64)", **_OPTIONS)(_binder.function(entry))
        text = compiled.inspect_llvm()
    # LLVM keeps to 256-bit vectors on Intel's AVX-512 cores unless asked, and has no setter for such attributes.
    text = re.sub(r"^(define .*?\)(?: local_unnamed_addr)?(?: #\d+)?)(.*\{)$", r'\1 "prefer-vector-width"="512"\2', text, flags=re.M)
    module = llvm.parse_assembly(text)
    for function in module.functions:
        if function.name == compiled.native_name:
            function.name = symbol
        elif not function.is_declaration:
            function.linkage = llvm.Linkage.internal
            function.add_function_attribute("noinline" if APART in function.name else "alwaysinline")
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    return module


def object_code(entry: Linked, symbol: str, machine: llvm.TargetMachine) -> bytes:
    code: bytes = machine.emit_object(optimized_module(entry, symbol, machine))
    return code
