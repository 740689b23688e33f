"""Every CUDA kernel compiles, with no GPU, to code that can give the CPU's bits."""

import re
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import opreg
from opreg.plugins.cuda.grids import Limits
from opreg.plugins.cuda.scheduling import schedule
from opreg.plugins.shared.binding import link
from opreg.plugins.shared.program import build_program
from opreg.plugins.shared.segments.marks import FALLS
from opreg.plugins.shared.walk import NO_FAULT, plan_walk
from tests.helpers import FLOATS, numpy_dtype
from tests.records import RECORDS

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*found in sys.modules")
MATRIX = np.ones((8, 64), "float32")
LAYOUTS = {
    "broadcast": lambda: {"size": (8, 64), "value": MATRIX[0]},
    "ragged broadcast": lambda: {"size": (8, 63), "value": MATRIX[0, 1:]},
    "odd rows": lambda: {"size": (9, 65), "region": np.s_[1:, 1:], "value": MATRIX},
    "strided out": lambda: {"out": MATRIX.copy()[:, ::2], "value": 1.0},
    "one key for each element": lambda: {"rng": opreg.Key([1, 2]).advance([3, 4]), "value": 1.0},
}


@pytest.fixture
def compile_kernel(monkeypatch):
    tools = pytest.importorskip("numba_cuda_mlir.tools")
    from opreg.plugins.cuda.compiler import compile_kernel

    def compile_for(kernel, slots, threads, capability=(9, 0), target="ptx"):
        # The compiler asks the driver for this, even when it is told.
        name = "sm_{}{}".format(*capability)
        monkeypatch.setattr(tools, "get_gpu_compute_capability", lambda kind=str: capability if kind is tuple else name)
        symbol, code = compile_kernel(link(kernel), slots, threads, capability, target)
        assert symbol.encode() in code
        return code.decode() if target == "ptx" else code

    return compile_for


@pytest.fixture
def compile_call(registry, compile_kernel):
    """Plans a call on host arrays, and compiles the CUDA kernel that the same layouts would get."""

    def compile_call(op, arguments, *target):
        calls, spec = [], registry.spec(op)
        register = opreg.register_kernel(
            op, backend="cpu", dtypes=spec.kernel_dtypes, override=True, tensor_keys=True, checks_domain=True
        )
        register(lambda ctx, *operands: calls.append(ctx.call))
        opreg.dispatch(op, **{"rng": 1, **arguments})
        walk = plan_walk(calls[0])
        variant = schedule(calls[0].args, walk, 132, out_aligned=True).variant
        return compile_kernel(variant.driver(build_program(calls[0].args, walk.access)), variant.slots, 256, *target)

    return compile_call


@pytest.fixture
def compile_rows(registry, compile_kernel, monkeypatch):
    """The same for a row or segment op, which may have several kernels."""

    def compile_rows(op, arguments, *target, findings=0):
        compiled = []
        device = SimpleNamespace(
            limits=lambda index: Limits(132, 227 << 10, 50 << 20),
            load=lambda kernel, slots, index, threads=256: compiled.append(
                compile_kernel(kernel, slots, threads, *target)
            ),
            Launcher=lambda *setup: SimpleNamespace(launch=lambda *call: NO_FAULT),
            clear=lambda *memory: None,
            read=lambda *memory: findings,
        )
        monkeypatch.setitem(sys.modules, "opreg.plugins.cuda.loader", device)
        monkeypatch.setattr(opreg.plugins.cuda, "loader", device, raising=False)
        # A copy of the module, so that the real one never remembers these kernels.
        machine = runpy.run_module("opreg.plugins.cuda.machine")["CudaMachine"]
        machine.sampler = lambda self, call: runpy.run_module("opreg.plugins.cuda.sampling")["specialize"](call)
        monkeypatch.setattr("opreg.plugins.cpu.machine.CpuMachine", machine)
        registry.plans = {}
        opreg.dispatch(op, **arguments)
        assert compiled
        return compiled

    return compile_rows


# The assembler may fuse a product or a sum that names no rounding.
INEXACT = r"\b(?:mul|add|sub|mad)\.f(?:32|64)\b"
INEXACT += r"|\b(?:div|sqrt|lg2|ex2|sin|cos)\.(?:approx|full)|\b(?:fma|mul|add)\.\w+\.ftz"


def assert_exact_arithmetic(ptx):
    assert not re.findall(INEXACT, ptx)
    assert "mul.hi.u32" in ptx


@pytest.mark.parametrize(
    ("op", "dtype"), [(op, d) for op, r in RECORDS.items() for d in (*FLOATS, *["int64"] * r.discrete)]
)
def test_each_op_and_dtype(compile_call, op, dtype):
    held = numpy_dtype(dtype if dtype in FLOATS else "float32")
    tensors = {name: np.ones(64, "int64" if name == "count" else held) for name in RECORDS[op].typical}
    assert_exact_arithmetic(compile_call(op, {**tensors, "dtype": dtype}))


@pytest.mark.parametrize("op", RECORDS)
def test_numbers_for_parameters(compile_call, op):
    assert_exact_arithmetic(compile_call(op, {**RECORDS[op].typical, "size": 64}))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("op", "name"), [("normal", "std"), ("gamma", "alpha")])
def test_each_driver(compile_call, op, name, layout):
    arguments = LAYOUTS[layout]()
    arguments[name] = arguments.pop("value")
    assert_exact_arithmetic(compile_call(op, arguments))


def test_the_remaining_kernels(compile_call):
    assert_exact_arithmetic(compile_call("gamma", {"alpha": MATRIX, "log": True}))
    assert_exact_arithmetic(compile_call("gamma_alpha_grad", {"grad": MATRIX, "alpha": MATRIX}))
    assert_exact_arithmetic(compile_call("beta_beta_grad", {"grad": MATRIX, "alpha": 2.0, "beta": 3.0}))
    assert_exact_arithmetic(compile_call("truncated_normal_std_slope", RECORDS["truncated_normal"].typical))
    assert_exact_arithmetic(compile_call("bernoulli", {"prob": MATRIX}))
    assert_exact_arithmetic(compile_call("fold_in", {"data": 1, "kind": 0, "rng": opreg.Key([1, 2])}))


@pytest.mark.parametrize("op", ["uniform", "normal"])
def test_float32_fills_use_no_float64_arithmetic_and_store_vectors(compile_call, op):
    ptx = compile_call(op, {"size": 64})
    assert not re.findall(r"\b(?:fma|mul|add|div)\.rn\.f64", ptx)
    assert "st.global.v4.b32" in ptx


@pytest.mark.parametrize("capability", [(7, 5), (9, 0), (12, 0)])
def test_cubins_for_old_and_new_devices(compile_call, capability):
    assert compile_call("gamma", {"alpha": MATRIX, "dtype": "bfloat16"}, capability, "cubin").startswith(b"\x7fELF")


EXACT_ROWS = {
    "hard": ("gumbel_softmax", {"logits": MATRIX, "hard": True, "axis": 0}),
    "one draw": ("multinomial", {"probs": MATRIX[:, :5]}),
    "many draws": ("multinomial", {"logits": np.ones(70_001, "int8"), "num_samples": 1000}),
    "an order": ("multinomial", {"logits": MATRIX, "num_samples": MATRIX.shape[-1], "replacement": False}),
    "distinct draws": ("multinomial", {"logits": MATRIX, "num_samples": 3, "replacement": False}),
    "shuffle": ("shuffle", {"x": np.ones((200, 64), "float16")}),
    "shares": ("dirichlet", {"alpha": MATRIX, "dtype": "float64"}),
    "counts": ("multinomial_counts", {"count": 5, "probs": MATRIX[:, :2]}),
    "small permutation": ("permutation", {"n": 9}),
}


@pytest.mark.parametrize("case", EXACT_ROWS)
def test_row_kernels_with_exact_results(compile_rows, case):
    for ptx in compile_rows(*EXACT_ROWS[case]):
        assert not re.findall(INEXACT, ptx)


@pytest.mark.parametrize(
    ("op", "arguments", "capability"),
    [
        ("sample_logits", {"logits": np.ones((2, 50_000), "float32"), "top_k": [1, 2]}, (7, 5)),
        ("softmax_grad", dict.fromkeys(("grad", "output"), np.ones((2, 50_000), numpy_dtype("bfloat16"))), (12, 0)),
    ],
    ids=["tokens", "long rows"],
)
def test_row_cubins_for_old_and_new_devices(compile_rows, op, arguments, capability):
    assert all(cubin.startswith(b"\x7fELF") for cubin in compile_rows(op, arguments, capability, "cubin"))


@pytest.mark.parametrize(
    ("op", "arguments", "findings", "capability"),
    [
        ("segment_softmax", {"values": np.ones(5000, "float16"), "ptr": [0, 5000]}, 0, (7, 5)),
        (
            "segment_softmax_grad",
            {"grad": np.ones((3, 3)), "output": np.ones((3, 3)), "index": [1, 0, 1]},
            FALLS,
            (12, 0),
        ),
    ],
    ids=["sorted", "unsorted"],
)
def test_segment_cubins_for_old_and_new_devices(compile_rows, op, arguments, findings, capability):
    cubins = compile_rows(op, arguments, capability, "cubin", findings=findings)
    assert len(cubins) >= 4
    assert all(cubin.startswith(b"\x7fELF") for cubin in cubins)
