"""From a linked function to object code that needs nothing of Numba to run."""

import re

import llvmlite.binding as llvm
from numba.core.compiler_lock import global_compiler_lock

from opreg.errors import KernelNotFound
from opreg.plugins.cpu.frontend import llvm_modules
from opreg.plugins.cpu.natives import APART, HOT, MASKED, WHOLE_VECTORS
from opreg.plugins.shared.binding import Linked

_LOOP_HINTS = """
!9000 = distinct !{{!9000, !9001, !9002, !9003, !9004, !9006}}
!9001 = !{{!"llvm.loop.vectorize.width", i32 {lanes}}}
!9002 = !{{!"llvm.loop.interleave.count", i32 1}}
!9003 = !{{!"llvm.loop.vectorize.predicate.enable", i1 {masked}}}
!9004 = !{{!"llvm.loop.parallel_accesses", !9005}}
!9005 = distinct !{{}}
!9006 = !{{!"llvm.loop.unroll.disable"}}
"""


def _with_hints(text: str, lanes: int) -> str:
    """Add what llvmlite has no setters for."""
    # LLVM keeps to 256-bit vectors on Intel's AVX-512 cores unless asked.
    text = re.sub(r"^(define .*\))$", r'\1 "prefer-vector-width"="512"', text, flags=re.MULTILINE)
    marks = re.search(rf"^define .*?({HOT}|{WHOLE_VECTORS}|{MASKED}(\d+))", text, flags=re.MULTILINE)
    if not marks:
        return text
    if marks[1] != HOT:
        # Inlining hands a call's group on to the loads and stores inside it.
        text = re.sub(r'^(\s*%.* = call i32 @"?_ZN.*)$', r"\1, !llvm.access.group !9005", text, flags=re.MULTILINE)
    # Only the hint on the loop's back edge counts.
    text = re.sub(r"^(\s*br label .*)$", r"\1, !llvm.loop !9000", text, flags=re.MULTILINE)
    if marks[2]:
        return text + _LOOP_HINTS.format(lanes=min(lanes // 2, int(marks[2])), masked="true")
    return text + _LOOP_HINTS.format(lanes=lanes, masked="false")


def object_code(entry: Linked, symbol: str, machine: llvm.TargetMachine, features: str) -> bytes:
    # Two vectors at a time: an attempt is one long chain of dependent operations, and a core can overlap two.
    lanes = 32 if "+avx512f" in features else 16
    with global_compiler_lock:
        module, *callees = (llvm.parse_assembly(_with_hints(text, lanes)) for text in llvm_modules(entry, symbol))
    for callee in callees:
        for function in callee.functions:
            if not function.is_declaration:
                # Numba's own helpers can turn up more than once.
                function.linkage = llvm.Linkage.weak_odr
        module.link_in(callee)
    for function in module.functions:
        if function.name != symbol and not function.is_declaration:
            function.linkage = llvm.Linkage.internal
            function.add_function_attribute("noinline" if APART in function.name else "alwaysinline")
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    code: bytes = machine.emit_object(module)
    if re.search(rb"__(?:trunc\w+hf|extendhf\w+)2", code):
        # Nothing in this process defines these helpers, so the kernel would crash.
        raise KernelNotFound("float16 needs a processor with F16C, and this one has none; use bfloat16 or float32")
    return code
