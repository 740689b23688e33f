"""A kernel gets its tensors in the form that it registered for, and `explain` says what that costs."""

import jax
import numpy as np
import pytest
import torch

import opreg
from tests.helpers import host, numpy_dtype, on
from tests.test_registry import constant

pytestmark = pytest.mark.usefixtures("registry")
GRID = np.arange(12, dtype="float32").reshape(3, 4)


def register(op, kernel, device="cpu", dtypes=("float32",), same_draws=True, **options):
    opreg.register_backend(opreg.Backend("mine", device, same_draws=same_draws))
    opreg.register_kernel(op, backend="mine", dtypes=dtypes, **options)(kernel)


def copied(op, *args, **kwargs):
    return [copy.partition(":")[0] for copy in opreg.explain(op, *args, backend="mine", **kwargs).copies]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_contiguous_copies_only_what_is_not(device, dtype):
    seen = []

    def duplicate(ctx, x, out):
        assert (
            x.layout == out.layout == ctx.call.inputs[0] == opreg.tensor.Layout.contiguous(x.dtype, x.shape, x.device)
        )
        seen.append((x.address, out.address))
        out.array().view("u2")[...] = x.array().view("u2")

    register("softmax", duplicate, device, [dtype], contiguous=True)
    values = GRID.astype(numpy_dtype(dtype))
    x, whole = on(device, values), on(device, np.zeros((4, 6), values.dtype))
    result = opreg.softmax(x, backend="mine")
    assert seen == [tuple(opreg.frameworks.arrays.as_tensor(each).address for each in (x, result))]
    assert copied("softmax", x) == copied("softmax", x[1:2, None]) == []
    opreg.softmax(x.T, out=whole[:, ::2], backend="mine")
    assert (host(whole)[:, ::2] == values.T).all()
    assert not host(whole)[:, 1::2].any()
    assert copied("softmax", x.T, out=whole[:, ::2]) == ["x", "out"]


@pytest.mark.parametrize("contiguous", [False, True])
def test_broadcast_makes_every_input_a_tensor_of_the_result_s_shape(device, contiguous):
    def add(ctx, mean, std, out):
        assert (mean.shape, std.shape, mean.dtype.name, std.dtype.name) == ((3, 4), (3, 4), "float32", "float32")
        assert mean.layout.strides == ((16, 4) if contiguous else (0, 4))
        out.array()[...] = mean.array() + std.array()

    form = {"broadcast": True, "contiguous": contiguous, "input_dtypes": {"mean": "float32", "std": "float32"}}
    register("normal", add, device, checks_domain=True, **form)
    for row in GRID[0], GRID[0].astype("int8"):
        assert (host(opreg.normal(on(device, row), 0.5, size=(3, 4), backend="mine")) == GRID[[0] * 3] + 0.5).all()
    assert copied("normal", on(device, GRID[0]), 0.5, size=(3, 4)) == ["mean"] * contiguous + ["std"]
    assert opreg.normal(size=(0, 4), device=device, backend="mine").shape == (0, 4)


def test_an_output_dtype_is_converted_and_never_wraps(device):
    def counts(ctx, rate, out):
        assert out.dtype.name == "int32"
        out.array()[...] = rate.array()

    register("poisson", counts, device, ["int64", "int8", "bfloat16"], output_dtype="int32", checks_domain=True)
    rates = on(device, np.array([1, 257, 3]))
    assert opreg.poisson(rates, backend="mine").tolist() == [1, 257, 3]
    assert opreg.poisson(rates, dtype="int8", backend="mine", check=False).tolist() == [1, -1, 3]
    for dtype in ["int8", "bfloat16"][: 2 if device == "cpu" else 1]:
        with pytest.raises(opreg.DomainError, match=rf"{dtype} cannot hold the value at position \(1,\)"):
            opreg.poisson(rates, dtype=dtype, backend="mine")


@pytest.mark.parametrize("count", [2**40, np.array([2**40]), np.array([2**63], "uint64"), np.array([2.5])])
def test_an_input_that_its_kernel_s_dtype_cannot_hold_is_refused(count):
    form = {"broadcast": True, "input_dtypes": {"count": "int32"}, "checks_domain": True}
    register("binomial", constant(0), dtypes=["int64"], **form)
    with pytest.raises(opreg.DomainError, match=r"count: .*cannot hold"):
        opreg.binomial(count, 0.5, backend="mine")


def test_an_input_that_does_not_broadcast_is_the_plugin_s_fault():
    register("multinomial", constant(0), broadcast=True)
    with pytest.raises(opreg.PluginError, match=r"has broadcast=True, but logits \(3, 4\) does not broadcast"):
        opreg.multinomial(logits=GRID, backend="mine")


@pytest.mark.parametrize(("op", "name", "dtype"), [("normal", "std", "float32"), ("poisson", "rate", "int64")])
def test_a_sampler_s_kernel_never_meets_a_bad_parameter(device, op, name, dtype):
    register(op, constant(7), device, [dtype])
    assert (host(opreg.dispatch(op, **{name: on(device, GRID)}, backend="mine")) == 7).all()
    with pytest.raises(opreg.DomainError, match=rf"^{op}: {name} must be .* got -1.0 at position \(0, 1\)"):
        opreg.dispatch(op, **{name: on(device, -GRID)}, backend="mine")
    assert (host(opreg.dispatch(op, **{name: on(device, -GRID)}, backend="mine", check=False)) == 7).all()


def test_a_gradient_that_would_replay_other_numbers_is_refused():
    register("normal", constant(7), same_draws=False, checks_domain=True)
    learnt = torch.ones(3, requires_grad=True)
    assert opreg.normal(mean=learnt, backend="mine").requires_grad
    with pytest.raises(opreg.SpecError, match=r"std: needs a gradient, but .* the mine backend's own numbers"):
        opreg.normal(std=learnt, backend="mine")
    with pytest.raises(opreg.SpecError, match="the mine backend's own numbers"):
        jax.grad(lambda std: opreg.normal(std=std, rng=1, backend="mine"))(1.0)
