"""The commands about the registry: list, doctor, verify and warmup."""

import re

import pytest
from typer.testing import CliRunner

import opreg
from opreg.cli import app
from tests.helpers import python
from tests.test_conformance import shifts_in_place, softmax
from tests.test_plugins import plugin
from tests.test_registry import Scale

pytestmark = pytest.mark.usefixtures("registry")


def command(*arguments, status=0):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def rows(output):
    return {cells[0]: cells[1:] for line in output.splitlines() if (cells := re.split(r"\s{2,}", line.strip()))}


def test_list_is_a_table_of_ops_by_backends():
    opreg.register_backend(opreg.Backend("mine", "cpu", why_unavailable=lambda: "no [bold]card"))
    opreg.register_kernel("softmax", backend="mine", dtypes=["float32", "int8"])(softmax)
    output = command("list")
    table = rows(output)
    assert [table["op"][i] for i in (0, 1, -1)] == ["cpu", "cuda", "mine"]
    assert [table["softmax"][i] for i in (0, 1, -1)] == ["floats", "floats", "float32, int8"]
    assert [table["poisson"][i] for i in (0, -1)] == ["floats, integers", "-"]
    assert "mine is unavailable: no [bold]card" in output


def test_list_shows_one_spec(registry):
    table = rows(command("list", "gamma"))
    assert table["alpha"] == [
        "number or tensor of floats, integers; positive and finite",
        "required",
        "gamma_alpha_grad",
    ]
    assert (table["scale"][1], table["log"], table["cuda"][0]) == ("1.0", ["bool", "False"], "floats")
    opreg.register_op(Scale)
    table = rows(command("list", "scale"))
    assert (table["x"][0], table["factor"]) == ("tensor of floats, integers; 1-d to 2-d", ["float; Gt(gt=0)", "2"])
    assert all(command("list", op).startswith(f"{op}(") for op in registry.ops)
    assert "did you mean 'gamma'" in command("list", "gama", status=1)


def test_doctor(tmp_path, monkeypatch):
    monkeypatch.setenv("OPREG_CACHE_DIR", str(tmp_path))
    opreg.plugins.shared.cache.fetch(["key"], lambda: bytes(10**6))
    opreg.register_backend(opreg.Backend("mine", "cpu", why_unavailable=lambda: "no card"))
    output = command("doctor")
    assert rows(output)["numpy"] == [pytest.importorskip("numpy").__version__]
    assert re.search(rf"cpu, for cpu tensors, is available: .* {opreg.get_num_threads()} threads", output)
    assert "mine, for cpu tensors, is unavailable: no card" in output
    assert output.endswith(f"{tmp_path} (from OPREG_CACHE_DIR) holds 1 kernels, 1.0 MB\n")
    tmp_path.chmod(0o777)
    assert "New kernels are not kept: anyone may write to" in command("doctor")


@pytest.mark.gpu
def test_doctor_names_the_gpu():
    assert re.search(r"cuda tensors, is available: .+ \(\d+\.\d, \d+ GiB\).* CUDA 1\d\.\d", command("doctor"))


def test_doctor_and_verify_fail_for_a_broken_plugin_and_go_on(install):
    install(bad="import absent", good=plugin("good"))
    doctor, verify = command("doctor", status=1), command("verify", status=1)
    assert "bad, from plugins 1: plugin 'bad' failed to load: ModuleNotFoundError" in doctor
    assert "good, from plugins 1: loaded" in doctor
    assert "FAIL plugin 'bad' failed to load" in verify
    assert "ok   (good, good, int64) passed: shapes, inputs, strides, empty\n" in verify
    assert "values not checked: its spec has no `reference`" in verify
    assert command("verify", "--plugin", "good").endswith("4 passed, 0 failed, 1 not checked\n")


def test_verify_a_backend():
    opreg.register_backend(opreg.Backend("mine", "cpu"))
    opreg.register_kernel("softmax", backend="mine", dtypes=["float32"])(shifts_in_place)
    output = command("verify", "--backend", "mine", status=1)
    assert output.startswith("FAIL (softmax, mine, float32)")
    assert "inputs failed: it wrote to its input x (in softmax(x=<float32 (40, 100)>))" in output
    opreg.register_kernel("softmax", backend="mine", dtypes=["float32"], override=True)(softmax)
    assert command("verify", "--backend", "mine").endswith("7 passed, 0 failed, 0 not checked\n")


def test_verify_never_passes_with_nothing_checked(install):
    install()
    opreg.register_backend(opreg.Backend("absent", "cpu", why_unavailable=lambda: "no card"))
    assert "is unavailable: no card" in command("verify", "--backend", "absent", status=1)
    assert "no plugins are installed" in command("verify", status=1)
    assert "no kernel matches" in command("verify", "gamma", "--dtype", "int8", status=1)


def test_warmup_spares_a_later_process_the_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("OPREG_CACHE_DIR", str(tmp_path / "cache"))
    output = python("from opreg.cli import app; app()", "warmup", "normal", "--backend", "cpu")
    assert "2 kernels are new" in output
    code = "import sys, numpy, opreg; x = numpy.ones(70, 'f4'); opreg.normal(x, x); opreg.normal(size=(9, 50))\n"
    assert python(code + "print('numba' in sys.modules)") == "False"


def test_warmup_fails_where_it_could_keep_nothing(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OPREG_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert "the kernel cache cannot be filled" in command("warmup", status=1)
