import asyncio
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, ClassVar

import numpy as np
import pydantic
import pytest

import opreg
from opreg.dtypes import as_dtype
from opreg.kernels.normal import Normal
from opreg.streams import first_subsequence
from tests.helpers import host, on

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
    with pytest.raises(opreg.SpecError, match="whole draws only"):
        opreg.normal(size=4, region=np.s_[2:], rng=1)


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

    class Misnamed(Scale):
        gradients: ClassVar = {"y": "scale"}

    class SameStream(Normal):
        name = "same_stream"
        stream = twin

    for spec, message in (
        (Normal, "already registered"),
        (dict, "subclass"),
        (Reserved, "out"),
        (Misnamed, "unknown 'y' in `gradients`"),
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


@pytest.mark.parametrize(
    ("kernel", "options", "message"),
    [
        (
            lambda ctx, mean, out: None,
            {},
            r"normal is a function \(ctx, mean, std, out\), but .* is \(ctx, mean, out\)",
        ),
        (lambda ctx, std, mean, out: None, {}, r"is \(ctx, std, mean, out\)"),
        (lambda ctx, mean, std, out: (yield), {}, "a coroutine or generator"),
        ("kernel", {}, "is 'kernel'"),
        (constant(1), {"contigous": True}, "did you mean 'contiguous'"),
        (constant(1), {"input_dtypes": {"men": "float32"}}, "did you mean 'mean'"),
        (constant(1), {"dtypes": []}, "at least one"),
        (lambda ctx, mean, std, out: None, {"specialize": True}, "must take one Call"),
    ],
)
def test_a_faulty_kernel_is_refused_at_once(registry, kernel, options, message):
    before = registry.published
    with pytest.raises(opreg.PluginError, match=message):
        opreg.register_kernel("normal", backend="cpu", **{"dtypes": ["int8"], **options})(kernel)
    assert registry.published is before


def test_a_kernel_with_too_few_outputs_is_refused_before_it_runs():
    opreg.register_op(Scale)
    opreg.register_kernel("scale", backend="cpu", dtypes=["float32"])(lambda ctx, x, out: None)
    with pytest.raises(opreg.PluginError, match=r"\(ctx, x, out, out\), but <lambda>, from tests.test_registry"):
        opreg.dispatch("scale", X, with_sum=True)


def test_a_driver_serves_a_family_s_present_and_future_ops(registry):
    class Fill(opreg.OpSpec):
        kernel_dtypes: ClassVar = (as_dtype("float32"),)
        x: Annotated[opreg.Operand, opreg.Input()]

        def infer(self):
            return opreg.Output(self.x.dtype, self.x.shape)

    opreg.register_op(type("Early", (Fill,), {"name": "early", "__module__": __name__}))
    registry.register_driver(Fill, backend="cpu", specialize=lambda call: constant(len(call.spec.name)))
    opreg.register_op(type("Late", (Fill,), {"name": "late", "__module__": __name__}))
    assert [opreg.dispatch(op, X)[0] for op in ("early", "late")] == [5, 4]
    with pytest.raises(opreg.PluginError, match="already has a driver for Fill"):
        registry.register_driver(Fill, backend="cpu", specialize=print)


@pytest.mark.parametrize("why", [lambda: "no card", lambda: {}["no card"]], ids=["says so", "raises"])
def test_an_unavailable_backend_is_an_error_and_no_fallback(why):
    opreg.register_backend(opreg.Backend("absent", "cpu", why_unavailable=why))
    opreg.register_kernel("normal", backend="absent", dtypes=["float32"])(constant(7))
    with opreg.use_backend("absent"), pytest.raises(opreg.KernelNotFound, match=r"'absent' is unavailable: .*no card"):
        opreg.normal()


def test_a_backend_knows_its_devices_as_their_first_backend_does(registry):
    opreg.register_backend(opreg.Backend("second", "cuda", device_count=lambda: 7))
    first, second = registry.backend("cuda"), registry.backend("second")
    assert (second.synchronize, second.is_capturing) == (first.synchronize, first.is_capturing)
    assert (second.why_unavailable(), second.device_count()) == (first.why_unavailable(), 7)


def test_threads_register_while_others_call(registry):
    def register(index):
        opreg.register_backend(opreg.Backend(f"b{index}", "cpu"))
        opreg.register_kernel("normal", backend=f"b{index}", dtypes=["float32"])(constant(index))
        with opreg.use_backend(f"b{index}"):
            mine = [opreg.normal().item() for _ in range(5)]
        try:
            opreg.register_kernel("normal", backend="cpu", dtypes=[f"int{8 << index % 4}", "uint8"])(constant(index))
        except opreg.PluginError:
            return mine, opreg.normal(5, 0), False
        return mine, opreg.normal(5, 0), True

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            mine, usual, won = zip(*pool.map(register, range(32)), strict=True)
    finally:
        sys.setswitchinterval(interval)
    assert list(mine) == [[index] * 5 for index in range(32)]
    assert set(map(float, usual)) == {5}
    assert sum(won) == 1
    assert len(registry.table("normal")["cpu"]) == 4 + 2


def test_each_task_has_its_own_backend():
    for value in 1, 2:
        opreg.register_backend(opreg.Backend(f"b{value}", "cpu"))
        opreg.register_kernel("normal", backend=f"b{value}", dtypes=["float32"])(constant(value))

    async def draws(backend):
        with opreg.use_backend(backend):
            before = opreg.normal(5, 0)
            await asyncio.sleep(0)
            return [before, opreg.normal(5, 0), await asyncio.to_thread(opreg.normal, 5, 0)]

    async def together():
        return [*await asyncio.gather(draws("b1"), draws("b2"), draws("cpu")), opreg.normal(5, 0)]

    assert asyncio.run(together()) == [[1, 1, 1], [2, 2, 2], [5, 5, 5], 5]
