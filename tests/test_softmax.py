import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import special

import opreg
from tests.helpers import FLOATS, assert_same_bits, draw, numpy_dtype
from tests.row_records import logits

TOLERANCE = {"float16": 6e-4, "bfloat16": 4e-3, "float32": 2e-6, "float64": 1e-14}
INF = np.inf


def softmax(device, x, **options):
    return draw(device, "softmax", x=x, rng=None, **options)


def assert_close(actual, expected, dtype="float32"):
    assert actual.dtype == numpy_dtype(dtype)
    # Under 2^-14, float16 has a fixed step.
    np.testing.assert_allclose(actual.astype("float64"), expected, TOLERANCE[dtype], 3e-8 * (dtype == "float16"))


@pytest.mark.parametrize("width", [1, 2, 3, 9, 32, 33, 100, 700, 1024, 4099, 32_000, 131_073, 3_000_000])
def test_every_width(device, width):
    x = logits((min(301, 6_000_000 // width), width))
    assert_close(softmax(device, x), special.softmax(x.astype("float64"), -1))


@pytest.mark.parametrize("dtype", [dtype for dtype in FLOATS if dtype != "float32"])
@pytest.mark.parametrize("shape", [(301, 100), (2, 200_001)], ids=str)
def test_every_dtype(device, dtype, shape):
    x = logits(shape, dtype)
    assert_close(softmax(device, x), special.softmax(x.astype("float64"), -1), dtype)


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 1001), 0), ((5, 100, 37), 1), ((3000, 21), -2), ((70_001, 9), 0), ((50, 4, 3), 1)], ids=str
)
def test_every_axis(device, shape, axis):
    x = logits(shape)
    assert_close(softmax(device, x, axis=axis), special.softmax(x.astype("float64"), axis))


@given(arrays.arrays("float32", arrays.array_shapes(max_dims=2, max_side=40), elements=st.floats(-30, 30, width=32)))
def test_any_values(x):
    np.testing.assert_allclose(opreg.softmax(x), special.softmax(x.astype("float64"), -1), 1e-5)


@pytest.mark.parametrize("padding", [0, 97, 131_070])
def test_absent_and_spoilt_rows(device, padding):
    rows = np.float32([[1, -1, -INF], [-INF] * 3, [0, np.nan, 1], [0, INF, 1], [1e30] * 3, [-3e38, 3e38, 0]])
    expected = [[0.880797, 0.119203, 0], [0] * 3, [np.nan] * 3, [np.nan] * 3, [1 / 3] * 3, [0, 1, 0]]
    result = softmax(device, np.pad(rows, [(0, 0), (padding, 0)], constant_values=-INF))
    np.testing.assert_allclose(result[:, padding:], expected, 1e-5)
    np.testing.assert_array_equal(result[:, :padding], np.broadcast_to(0 * result[:, -1:], (6, padding)))


def test_small_terms_are_not_lost_in_a_long_sum(device):
    x = np.full((2, 3_000_000), -17, "float32")
    x[:, 0] = 0
    assert_close(softmax(device, x)[:, 0], 1 / (1 + 2_999_999 * np.exp(-17.0)))


def test_float64_differences_survive_a_float32_result(device):
    assert_close(softmax(device, [1e12, 1e12 + 1]), special.softmax([0, 1]))


@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0)])
def test_empty_and_zero_dimensional(device, shape):
    assert_same_bits(softmax(device, np.full(shape, 5, "float32")), np.ones(shape, "float32"))


@pytest.mark.parametrize(("shape", "axis"), [((7, 100), -1), ((5, 40), 0), ((2, 140_001), -1)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_gradient_is_torchs(device, shape, axis, dtype):
    x, grad = torch.tensor(logits(shape, "float64"), requires_grad=True), logits(shape, dtype, seed=1)
    y = x.softmax(axis)
    y.backward(torch.tensor(grad, dtype=torch.float64))
    result = draw(device, "softmax_grad", grad=grad, output=y.detach().numpy().astype(dtype), axis=axis, rng=None)
    np.testing.assert_allclose(result, x.grad, atol=TOLERANCE[dtype] * float(x.grad.abs().max()))


def test_the_gradient_matches_finite_differences(device):
    x, grad, way = (logits((301, 100), "float64", seed) for seed in range(3))
    change = (softmax(device, x + 1e-6 * way) - softmax(device, x - 1e-6 * way)) / 2e-6
    result = draw(device, "softmax_grad", grad=grad, output=softmax(device, x), rng=None)
    np.testing.assert_allclose((result * way).sum(-1), (grad * change).sum(-1), atol=1e-8)


def test_an_absent_class_has_no_gradient_and_spoils_none(device):
    result = draw(device, "softmax_grad", grad=np.float32([INF, 2, 0]), output=np.float32([0, 0.5, 0.5]), rng=None)
    assert result.tolist() == [0, 0.5, -0.5]


def test_nan_survives_rounding_to_bfloat16(device):
    grad = np.array([0x7FFF, 0, 0], "uint16").view(numpy_dtype("bfloat16"))
    result = draw(device, "softmax_grad", grad=grad, output=np.ones(3, grad.dtype), rng=None)
    assert np.isnan(result.astype("float32")).all()


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        ("softmax", {"x": np.ones((2, 3)), "axis": 2}, r"axis: expected -2 to 1 for shape \(2, 3\), got 2"),
        ("softmax", {"x": np.ones(3), "axis": 0.5}, "axis: expected a whole number"),
        ("softmax", {"x": np.ones(3), "dtype": "int32"}, "dtype: expected one of"),
        ("softmax", {"x": np.ones(3, complex)}, "x: expected a dtype among"),
        ("softmax", {"x": np.broadcast_to(1.0, 2**31)}, "at most 2\\^31 - 1 classes"),
        ("softmax_grad", {"grad": np.ones(3), "output": np.ones(4)}, r"grad: expected the shape of output, \(4,\)"),
    ],
)
def test_refusals(op, arguments, message):
    with pytest.raises(opreg.SpecError, match=message):
        opreg.dispatch(op, **arguments)
