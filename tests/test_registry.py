import itertools
import threading
from typing import Annotated

import numpy as np
import pydantic
import pytest

import opreg
from opreg.kernels.normal import Normal
from opreg.streams import first_subsequence
from tests.helpers import host, on, python

pytestmark = pytest.mark.usefixtures("registry")
X = np.arange(3, dtype="float32")


class Scale(opreg.OpSpec):
    name = "scale"
    dtype_from = "x"
    x: Annotated[opreg.Operand, opreg.Input(min_rank=1, max_rank=2)]
    factor: float = pydantic.Field(default=2, gt=0)
    with_sum: bool = False

    def infer(self):
        scaled = opreg.Output(self.x.dtype, self.x.shape)
        return (scaled, opreg.Output(self.x.dtype, ())) if self.with_sum else scaled


def scale(ctx, x, out, total=None):
    scratch = ctx.empty(x.shape, x.dtype).array()
    scratch[...] = x.array() * ctx.args.factor
    out.array()[...] = scratch
    if total is not None:
        total.array()[...] = scratch.sum()


def constant(value):
    return lambda ctx, *operands: operands[-1].array().fill(value)


def test_a_new_op(device):
    opreg.register_op(Scale)
    opreg.register_kernel("scale", backend=device, dtypes=("float32", "int64"))(scale)
    assert opreg.dispatch("scale", on(device, X)[::-1], factor=3).tolist() == [6, 3, 0]
    assert [host(each).tolist() for each in opreg.dispatch("scale", [1, 2], with_sum=True, device=device)] == [
        [2, 4],
        6,
    ]
    with pytest.raises(
        opreg.KernelNotFound, match=rf"\(scale, {device}, float64\). Registered: {device}: float32, int64"
    ):
        opreg.dispatch("scale", on(device, X.astype("float64")))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": X, "factor": 0}, "factor: input should be greater than 0, got 0"),
        ({"x": 1.0}, "x: expected at least 1 dimensions"),
        ({"x": X[None, None]}, "x: expected at most 2 dimensions"),
        ({}, "missing argument 'x'"),
        ({"x": X, "rng": 1}, "rng: this op draws no random numbers"),
    ],
)
def test_the_spec_validates(arguments, message):
    opreg.register_op(Scale)
    with pytest.raises(opreg.SpecError, match=f"^scale: {message}"):
        opreg.dispatch("scale", **arguments)


def test_a_kernel_gets_its_span_of_the_stream():
    seen, rng = [], opreg.Generator(5)
    register = opreg.register_kernel("normal", backend="cpu", dtypes=["float32"], override=True)
    register(
        lambda ctx, mean, std, out: seen.append((ctx.seed, ctx.offset, ctx.device.type, mean, np.from_dlpack(std)[1]))
    )
    for _ in range(2):
        opreg.normal(0.5, X, rng=rng)
    assert seen == [(5, 0, "cpu", 0.5, 1), (5, opreg.OFFSETS_PER_CALL, "cpu", 0.5, 1)]
    with pytest.raises(opreg.SpecError, match="plain numbers only"):
        opreg.normal(rng=opreg.Key([1, 2]))


def test_a_duplicate_key_registers_nothing(registry):
    with pytest.raises(opreg.PluginError, match=r"\(normal, cpu, float32\) already has a kernel from plugin 'cpu'"):
        opreg.register_kernel("normal", backend="cpu", dtypes=["int8", "float32"])(constant(1))
    assert "int8" not in map(str, registry.table("normal")["cpu"])


def test_override_reaches_calls_that_were_already_planned():
    assert opreg.normal(size=2, rng=1).tolist() != [7, 7]
    opreg.register_kernel("normal", backend="cpu", dtypes=["float32"], override=True)(constant(7))
    assert opreg.normal(size=2, rng=1).tolist() == [7, 7]


def test_faulty_registrations():
    names = (f"stream{index}" for index in itertools.count())
    twin = next(name for name in names if first_subsequence(name) == first_subsequence("normal"))

    class Reserved(Scale):
        out: int = 0

    class SameStream(Normal):
        name = "same_stream"
        stream = twin

    for spec, message in (
        (Normal, "already registered"),
        (dict, "subclass"),
        (Reserved, "out"),
        (SameStream, "coincide"),
    ):
        with pytest.raises(opreg.PluginError, match=message):
            opreg.register_op(spec)
    for op, backend in ("norml", "cpu"), ("normal", "cpuu"):
        with pytest.raises(opreg.PluginError, match="did you mean"):
            opreg.register_kernel(op, backend=backend, dtypes=["int8"])(scale)


def test_another_backend_is_opt_in(registry):
    registry.register_backend(opreg.Backend("other", "cpu"))
    opreg.register_kernel("normal", backend="other", dtypes=["float32"])(constant(7))
    usual, elsewhere = opreg.normal(rng=1), []
    assert usual != 7
    assert opreg.normal(rng=1, backend="other") == 7
    with opreg.use_backend("other"):
        assert opreg.normal(rng=1) == 7
        assert opreg.normal(rng=1, backend="cpu") == usual
        assert opreg.uniform() < 1
        thread = threading.Thread(target=lambda: elsewhere.append(opreg.normal(rng=1)))
        thread.start()
        thread.join()
    assert [opreg.normal(rng=1)] == elsewhere == [usual]
    for backend, message in ("other", "no kernel for"), ("cuda", "runs on cuda"), ("othr", "did you mean"):
        with pytest.raises(opreg.KernelNotFound, match=message):
            opreg.uniform(backend=backend)


GOOD_PLUGIN = """
import opreg
from tests.test_registry import Scale, scale

@opreg.hookimpl
def opreg_backends():
    return [opreg.Backend("good", "cpu")]

@opreg.hookimpl
def opreg_register(registry):
    registry.register_op(Scale)
    registry.register_kernel("scale", backend="good", dtypes=["int64"])(scale)
"""
GREEDY_PLUGIN = """
import opreg

@opreg.hookimpl
def opreg_backends():
    return [opreg.Backend("greedy", "cpu")]

@opreg.hookimpl
def opreg_register(registry):
    registry.register_kernel("normal", backend="cpu", dtypes=["float32"], override=True)(print)
"""
APPLICATION = """
import warnings, opreg
with warnings.catch_warnings(record=True) as caught:
    print(opreg.dispatch("scale", [1, 2]).tolist(), opreg.normal(5, 0), list(opreg.loading.registry.backends))
print(*(warning.message for warning in caught), sep="\\n")
"""


def test_plugins_are_found_by_entry_point_and_fail_alone(tmp_path):
    plugins = {"broken": "import no_such_module", "good": GOOD_PLUGIN, "greedy": GREEDY_PLUGIN}
    metadata = tmp_path / "plugins-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: plugins\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[opreg]\n" + "".join(f"{name} = {name}_plugin\n" for name in plugins))
    for name, source in plugins.items():
        (tmp_path / f"{name}_plugin.py").write_text(source)
    result, broken, greedy = python(APPLICATION, PYTHONPATH=str(tmp_path)).splitlines()
    assert result == "[2, 4] 5.0 ['cpu', 'cuda', 'good']"
    assert broken.startswith("plugin 'broken' failed to load: ModuleNotFoundError")
    assert greedy.startswith("plugin 'greedy' failed to load: PluginError: a plugin may not pass override=True")
