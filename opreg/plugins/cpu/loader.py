"""Loading a kernel's object code. With the code in the cache, Numba is never imported."""

import ctypes
import functools
import os
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from opreg.plugins.shared import cache
from opreg.plugins.shared.binding import link

_HERE = Path(__file__).parent
_TOOLCHAIN = (
    version("numba"),
    llvmlite.__version__,
    cache.source_digest(
        _HERE / "compiler.py", _HERE / "frontend.py", _HERE / "intrinsics.py", _HERE / "natives.py", _HERE / "loader.py"
    ),
)
# A bytes argument is passed by address, and ctypes releases the GIL for the call.
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)
_engines: list[llvm.ExecutionEngine] = []


@functools.cache
def processor() -> tuple[str, str, str]:
    """The target triple, the processor's name and its features. Numba's two settings override the host's."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if name else llvm.get_host_cpu_features().flatten())
    name = name or llvm.get_host_cpu_name()
    # AMD's gather and scatter instructions are slower than the same loads and stores one at a time.
    return (
        llvm.get_process_triple(),
        name,
        features + ",+prefer-no-gather,+prefer-no-scatter" * name.startswith("znver"),
    )


def target_machine() -> llvm.TargetMachine:
    triple, name, features = processor()
    return llvm.Target.from_triple(triple).create_target_machine(
        name, features, opt=3, codemodel="jitdefault", jit=True
    )


def load(entry: Callable[[int], int]) -> Callable[[bytes], int]:
    linked = link(entry)
    symbol = f"opreg_{linked.digest}"

    def build() -> bytes:
        from opreg.plugins.cpu.compiler import object_code

        return object_code(linked, symbol, target_machine(), processor()[2])

    code = cache.fetch(("cpu", linked.digest, _TOOLCHAIN, processor()), build)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return _ENTRY(engine.get_function_address(symbol))
