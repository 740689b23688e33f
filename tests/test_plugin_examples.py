"""examples/plugin and examples/kernels. .ci/install-check also installs the plugin, and runs `opreg verify` on it."""

import ast
import re
import runpy
import tomllib

import jax
import numpy as np
import pytest
import torch

import opreg
import opreg.authoring
import opreg.testing
from opreg.explaining import decision_for
from opreg.plugins.cuda.scheduling import schedule
from opreg.plugins.shared.program import build_program
from opreg.plugins.shared.walk import plan_walk
from tests.helpers import ROOT, assert_same_bits, host, python
from tests.test_cuda_compiles import INEXACT, compile_kernel  # noqa: F401

PLUGIN = ROOT / "examples" / "plugin"


@pytest.fixture
def example(install, monkeypatch):
    (module,) = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]["entry-points"]["opreg"].values()
    monkeypatch.syspath_prepend(PLUGIN)
    monkeypatch.setenv("PYTHONPATH", str(PLUGIN), prepend=":")
    install(example=f"from {module} import *")
    return pytest.importorskip("opreg_example")


@pytest.fixture
def opencl(example, registry):
    if reason := registry.backend("opencl").why_unavailable():
        pytest.skip(reason)


def test_the_examples_use_public_names_only():
    public = {"opreg": [*opreg.__all__, "testing"], "opreg.authoring": opreg.authoring.__all__, "opreg.testing": []}
    for file in (*PLUGIN.rglob("*.py"), *(ROOT / "examples" / "kernels").glob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "opreg":
                assert {alias.name for alias in node.names} <= set(public[node.module]), file
            elif isinstance(node, ast.Attribute):
                assert not node.attr.startswith("_"), file
                assert getattr(node.value, "id", "") != "opreg" or node.attr in public["opreg"], file


def test_the_distribution_is_in_every_framework_and_in_pipelines(example, tmp_path):
    ones = np.ones(64, "float32")
    expected = example.laplace(ones, ones, rng=opreg.Key(3).fold_in("noise"))
    loc, scale = (torch.ones(64, requires_grad=True) for _ in range(2))
    drawn = example.laplace(loc, scale, rng=opreg.Key(3).fold_in("noise"))
    drawn.sum().backward()
    assert_same_bits(drawn.detach().numpy(), expected)
    np.testing.assert_allclose([loc.grad, scale.grad], [ones, expected - 1], atol=1e-6)
    traced = jax.jit(lambda x: example.laplace(x, x, rng=opreg.Key(3).fold_in("noise")))(ones)
    assert_same_bits(np.asarray(traced), expected)
    (tmp_path / "noise.yaml").write_text("{version: 1, seed: 3, steps: [{id: noise, op: laplace, loc: 1, size: 64}]}")
    assert_same_bits(opreg.load_pipeline(tmp_path / "noise.yaml").run()["noise"], expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*found in sys.modules")
def test_the_distribution_and_the_domain_guards_compile_for_a_gpu(example, compile_kernel):  # noqa: F811
    for op, guarded in ("laplace", False), ("laplace", True), ("poisson", True):
        call = decision_for(op, np.ones(64, "float32")).call
        spec, walk = call.args.domain_guard() if guarded else call.args, plan_walk(call)
        variant = schedule(spec, walk, 132, out_aligned=True).variant
        assert not re.findall(
            INEXACT, compile_kernel(variant.driver(build_program(spec, walk.access)), variant.slots, 256)
        )


@pytest.mark.gpu
def test_the_distribution_on_a_gpu(example):
    opreg.testing.verify("cuda", ops=["laplace", "laplace_scale_grad"], dtypes=["float32", "float64"])


@pytest.mark.usefixtures("opencl")
def test_the_opencl_backend_conforms():
    opreg.testing.verify("opencl")


@pytest.mark.usefixtures("opencl")
def test_the_opencl_backend_at_the_edges():
    for low, high in (0.1, 0.1 + 3e-8), (-3e38, 3e38), (2, 2), (-1e-44, 0):
        bounds = {"low": low, "high": high, "size": 1001, "rng": 5}
        assert_same_bits(opreg.uniform(**bounds, backend="opencl"), opreg.uniform(**bounds))
    rows = np.array([[-np.inf, -np.inf], [-np.inf, 3], [np.nan, 1], [np.inf, 1], [1e30, 1e30]], "float32")
    np.testing.assert_array_equal(opreg.softmax(rows, backend="opencl"), opreg.softmax(rows))


@pytest.mark.parametrize(
    ("setup", "reason"),
    [("sys.modules['pyopencl'] = None", "pip install pyopencl"), ("os.environ['OCL_ICD_VENDORS'] = '.'", "OpenCL")],
    ids=["no pyopencl", "no driver"],
)
def test_without_opencl_the_backend_is_unavailable_and_the_rest_works(example, tmp_path, setup, reason):
    code = f"""
import os, sys, opreg
os.chdir({str(tmp_path)!r}); {setup}
print(opreg.explain("laplace").backend)
try: opreg.uniform(backend="opencl")
except opreg.KernelNotFound as error: print(error)
"""
    backend, message = python(code).split("\n", 1)
    assert backend == "cpu"
    assert message.startswith("uniform: backend 'opencl' is unavailable")
    assert reason in message


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("backend", "op"), [("raw", "uniform"), ("triton", "normal")])
def test_a_gpu_kernel_conforms_and_follows_torch_s_stream(registry, backend, op):
    if backend == "triton":
        pytest.importorskip("triton")
    runpy.run_path(str(ROOT / "examples" / "kernels" / f"{backend}_kernel.py"))
    opreg.testing.verify(backend)
    expected = opreg.dispatch(op, -1.0, 2.0, size=1000, device="cuda", rng=2**64 - 1, backend=backend)
    with torch.cuda.stream(torch.cuda.Stream()):
        first = torch.zeros(1000, device="cuda")
        torch.cuda._sleep(10**8)
        drawn = opreg.dispatch(op, first.sub_(1), 2.0, rng=2**64 - 1, backend=backend, check=False).cpu()
    assert_same_bits(drawn.numpy(), host(expected))


def test_the_raw_kernel_compiles(registry):
    compiler = pytest.importorskip("cupy.cuda.compiler")
    source = runpy.run_path(str(ROOT / "examples" / "kernels" / "raw_kernel.py"))["SOURCE"]
    assert b"uniform" in compiler._NVRTCProgram(source).compile(("-arch=compute_90",))[0]
