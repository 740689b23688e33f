import mpmath
import numpy as np
import pytest
from scipy import special, stats

import opreg
from opreg.arithmetic.philox import philox
from opreg.arithmetic.precision import DOUBLE, SINGLE
from opreg.arithmetic.primitives import f64
from opreg.arithmetic.variates import gumbel
from opreg.streams import first_subsequence
from tests import goodness
from tests.goodness import THRESHOLD
from tests.helpers import FLOATS, assert_same_bits, compiled, draw, numpy_dtype
from tests.row_records import logits

INF = np.inf


def sample(device, x, **options):
    return draw(device, "gumbel_softmax", logits=x, **options)


def test_it_is_the_softmax_of_logits_and_the_documented_noise(device):
    x, first = logits((3, 100)), first_subsequence("gumbel_softmax")
    words = np.array([philox(1, 0, first + block) for block in range(75)], "float64").reshape(3, 100)
    scores = x - np.log(-np.log1p(-(words + 0.5) / 2**32))
    np.testing.assert_allclose(sample(device, x, temperature=0.5), special.softmax(scores / 0.5, -1), 1e-4)


@pytest.mark.parametrize("dtype", FLOATS)
def test_hard_samples_follow_the_softmax(device, dtype):
    x = np.array([0, -1, 2, -INF, -5, -9, 1], numpy_dtype(dtype))
    one_hot = sample(device, x, hard=True, temperature=0.3, size=2_000_000).astype("float32")
    assert_same_bits(one_hot, np.eye(7, dtype="float32")[one_hot.argmax(-1)])
    assert goodness.classes(one_hot.argmax(-1), special.softmax(x.astype("float64"))) > THRESHOLD
    assert goodness.classes(one_hot.argmax(-1), special.softmax(1.01 * x.astype("float64"))) < THRESHOLD


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_soft_samples_have_logistic_log_odds(device, dtype):
    y = sample(device, np.array([1, 0, -1, 0, 0, 0, 3], dtype), temperature=2, size=1_000_000).astype("float64")
    for a, b, gap in [(0, 1, 1), (2, 6, -4), (3, 4, 0)]:
        assert stats.kstest(2 * np.log(y[:, a] / y[:, b]), stats.logistic(gap).cdf).pvalue > THRESHOLD


@pytest.mark.parametrize(
    ("shape", "axis"), [((301, 100), -1), ((100, 301), 0), ((3, 140_001), 1), ((9001, 9), 0)], ids=str
)
def test_hard_marks_the_largest_of_soft_on_any_axis(device, shape, axis):
    x = logits(shape)
    soft, hard = (sample(device, x, hard=hard, axis=axis) for hard in (False, True))
    np.testing.assert_allclose(soft.sum(axis, "float64"), 1, 1e-6)
    np.testing.assert_array_equal(hard, soft == soft.max(axis, keepdims=True))
    assert_same_bits(np.moveaxis(hard, axis, -1), sample(device, np.moveaxis(x, axis, -1).copy(), hard=True))


@pytest.mark.parametrize("offset", [1000, 1e30, -3e38])
def test_a_common_offset_changes_nothing(device, offset):
    expected = sample(device, np.zeros(7, "float32"), hard=True, size=1000)
    assert_same_bits(sample(device, np.full(7, offset, "float32"), hard=True, size=1000), expected)


def test_bfloat16_keeps_its_tail(device):
    x = np.array([0] + [-8] * 999, numpy_dtype("bfloat16"))
    assert 1 - sample(device, x, hard=True, size=10_000)[:, 0].astype("float64").mean() == pytest.approx(
        0.251, abs=0.022
    )


@pytest.mark.parametrize(("precision", "bits"), [(SINGLE, 32), (DOUBLE, 64)])
def test_the_noise_is_finite_and_exact_in_its_long_tail(registry, device, precision, bits):
    noise = compiled(lambda x, word, b, c: f64(gumbel(word)), precision)
    words = [0, 1, 178, 2**20, 2 ** (bits - 2)]
    expected = [float(-mpmath.log(-mpmath.log1p(-(mpmath.mpf(word) + 0.5) / 2**bits))) for word in words]
    np.testing.assert_allclose(noise(device, 0.0, np.array(words)), expected, 1e-6 if precision is SINGLE else 1e-14)
    assert -4 < noise(device, 0.0, np.array([-1]))[0] < -2.7


@pytest.mark.parametrize("temperature", [1e-4, 1e-40, 5e-324, 1e300])
def test_extreme_temperatures(device, temperature):
    y = sample(device, np.float16([10, 0, -INF]), temperature=temperature, size=1000).astype("float64")
    np.testing.assert_allclose(y.sum(-1), 1, 1e-3)
    assert not y[:, 2].any()


@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize("width", [7, 140_001])
def test_absent_and_spoilt_rows(device, hard, width):
    x = np.full((4, width), -INF, "float32")
    x[1:, -2] = 5, np.nan, INF
    expected = np.zeros_like(x)
    expected[1, -2], expected[2:] = 1, np.nan
    np.testing.assert_array_equal(sample(device, x, hard=hard), expected)


def test_a_temperature_for_each_row(device):
    x, temperatures = logits((3, 100)), np.float32([0.25, 1, 3])
    together = sample(device, x, temperature=temperatures)
    for row, temperature in enumerate(temperatures):
        assert_same_bits(together[row], sample(device, x, temperature=float(temperature))[row])


def test_a_bad_temperature_in_a_tensor(device):
    x, temperatures = logits((3, 100)), np.float32([1, 0, -1])
    with pytest.raises(opreg.DomainError, match=r"temperature must be positive and finite, got 0.0 in row \(1,\)"):
        sample(device, x, temperature=temperatures)
    assert np.isnan(sample(device, x, temperature=temperatures, check=False)).mean(-1).tolist() == [0, 1, 1]


@pytest.mark.parametrize(("shape", "axis"), [((301, 100), -1), ((7, 301), 0), ((2, 140_001), -1)], ids=str)
def test_the_gradient_matches_finite_differences(device, shape, axis):
    x, grad, way = (logits(shape, "float64", seed) for seed in range(3))
    options = {"temperature": 0.7, "axis": axis}
    change = (sample(device, x + 1e-6 * way, **options) - sample(device, x - 1e-6 * way, **options)) / 2e-6
    result = draw(device, "gumbel_softmax_grad", grad=grad, logits=x, **options)
    np.testing.assert_allclose((result * way).sum(axis), (grad * change).sum(axis), atol=1e-7)


def test_the_float32_gradient_is_that_of_the_soft_sample(device):
    x, grad = logits((40, 100)), logits((40, 100), seed=1)
    y = sample(device, x, temperature=0.5).astype("float64")
    expected = y * (grad - (y * grad).sum(-1, keepdims=True)) / 0.5
    np.testing.assert_allclose(
        draw(device, "gumbel_softmax_grad", grad=grad, logits=x, temperature=0.5), expected, atol=5e-6
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": 0}, "temperature must be positive and finite, got 0"),
        ({"temperature": np.ones((4, 1))}, r"one for each row in shape \(4,\); got \(4, 1\)"),
        ({"size": 5}, r"do not broadcast to the batch shape \(5,\)"),
        ({"axis": 0, "rng": opreg.Key([1, 2, 3, 4])}, "a whole row has one key"),
        ({"out": np.ones((4, 4))}, r"out: expected float64 \(4, 3\)"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(opreg.SpecError, match=message):
        opreg.gumbel_softmax(np.ones((4, 3)), **options)
