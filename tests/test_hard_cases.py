"""Inputs that other libraries get wrong."""

import numpy as np
import pytest
from scipy import stats

import opreg
from opreg.arithmetic.precision import SINGLE
from opreg.arithmetic.primitives import f64, float64_from_bits, u32
from opreg.kernels import truncated_normal
from tests.helpers import FLOATS, assert_same_bits, compiled, draw, host, numpy_dtype
from tests.records import RECORDS


@pytest.mark.parametrize("op", RECORDS)
def test_high_bits_of_the_seed_offset_and_position_count(device, op):
    def sample(rng, start):
        return draw(device, op, RECORDS[op].typical, rng=rng, size=2**48, region=slice(start, start + 64)).tobytes()

    keys = [1, 1 + 2**40, 1 + 2**63, opreg.Key(1).advance(2**24), opreg.Key(1).advance(2**53)]
    samples = [sample(key, 0) for key in keys] + [sample(1, 2**power) for power in (32, 33, 34, 47)]
    assert len(set(samples)) == len(samples)


@pytest.mark.parametrize("op", RECORDS)
def test_a_smaller_draw_is_a_prefix(device, op):
    whole = draw(device, op, RECORDS[op].typical, size=5000)
    for size in (1, 2, 3, 8, 16, 33, 1025):
        assert_same_bits(draw(device, op, RECORDS[op].typical, size=size), whole[:size])


def test_ops_given_one_seed_are_unrelated(device):
    samples = np.array([draw(device, op, record.typical, size=100_000) for op, record in RECORDS.items()], float)
    for values in samples, np.abs(samples - samples.mean(axis=1, keepdims=True)):
        assert np.abs(np.corrcoef(values) - np.eye(len(values))).max() < 5 / 100_000**0.5


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("low", "high"), [(0, 1), (0.1, 0.3), (-0.3, -0.1), (100.1, 101), (-1e-7, 1e-7), (-60000, 60000)]
)
def test_rounding_never_leaves_the_interval(device, dtype, low, high):
    sample = draw(device, "uniform", low=low, high=high, size=10**6, dtype=dtype).astype(np.float64)
    assert low <= sample.min() <= sample.max() < high


@pytest.mark.parametrize("dtype", FLOATS)
def test_an_interval_with_one_value_or_none(device, dtype):
    step = float(np.nextafter(np.ones((), numpy_dtype(dtype)), np.array(2, numpy_dtype(dtype)))) - 1
    assert (draw(device, "uniform", low=1, high=1 + step, size=1000, dtype=dtype) == 1).all()
    if dtype != "float64":
        with pytest.raises(opreg.DomainError, match="hold one of its values"):
            draw(device, "uniform", low=1 + step / 4, high=1 + step / 2, dtype=dtype)


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 3e38), ("bfloat16", 3e38), ("float64", 1.7e308)])
def test_a_width_that_overflows(device, dtype, bound):
    sample = draw(device, "uniform", low=-bound, high=bound, size=10**5, dtype=dtype).astype(np.float64) / bound
    assert -1 <= sample.min() < -0.99
    assert 0.99 < sample.max() < 1
    assert abs(sample.mean()) < 0.01


def test_bfloat16_normals_keep_their_tails(device):
    sample = draw(device, "normal", size=10**6, dtype="bfloat16").astype(np.float32)
    assert abs((np.abs(sample) > 3.5).sum() - 465) < 110


@pytest.mark.parametrize("dtype", FLOATS)
def test_beta_does_not_underflow_to_the_middle(device, dtype):
    sample = draw(device, "beta", alpha=0.001, beta=0.001, size=200_000, dtype=dtype).astype(np.float64)
    assert np.isfinite(sample).all()
    assert ((sample > 0.4) & (sample < 0.6)).mean() < 0.001


def test_no_cancellation_in_large_counts(device):
    assert draw(device, "poisson", rate=1e10, size=200_000).var() == pytest.approx(1e10, rel=0.016)
    sample = draw(device, "binomial", count=np.full(200_000, 10**8), prob=np.full(200_000, 1e-6, "float32"))
    assert sample.var() == pytest.approx(100, rel=0.016)


def test_edges_of_the_domain_are_exact(device):
    count = 2**62 - 1
    for op, arguments, expected in [
        ("binomial", {"count": 0, "prob": 0.5}, 0),
        ("binomial", {"count": count, "prob": 0}, 0),
        ("binomial", {"count": count, "prob": 1}, count),
        ("poisson", {"rate": 0}, 0),
        ("normal", {"mean": 0.1, "std": 0, "dtype": "float64"}, 0.1),
        ("uniform", {"low": 0.1, "high": 0.1, "dtype": "float64"}, 0.1),
        ("gamma", {"alpha": 0.5, "scale": 0}, 0),
        ("gamma", {"alpha": 2, "scale": 0, "log": True}, -np.inf),
    ]:
        assert set(draw(device, op, arguments, size=10_000).tolist()) == {expected}


@pytest.mark.parametrize(("op", "dtype"), [("uniform", "float16"), ("poisson", "int8")])
def test_more_than_2_to_the_31_elements(device, op, dtype):
    size, arguments = 2**31 + 2**20 + 3, RECORDS[op].typical
    result = opreg.dispatch(op, **arguments, size=size, dtype=dtype, device=device, rng=1)
    for start in (0, 2**31 - 500, size - 1000):
        part = slice(start, start + 1000)
        assert_same_bits(host(result[part]), draw("cpu", op, arguments, size=size, dtype=dtype, region=part))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("distance", [1e3, 1e8, 1e20])
def test_a_truncated_normal_is_exponential_far_into_a_tail(device, dtype, distance):
    steps = (
        draw(device, "truncated_normal", mean=distance, std=1, low=-1, high=0, size=200_000, dtype=dtype) * -distance
    )
    assert steps.min() >= 0
    assert [steps.mean(), steps.std()] == pytest.approx([1, 1], abs=0.016)


def test_rounding_cannot_leave_a_truncated_normals_interval(device):
    sample = draw(device, "truncated_normal", mean=0, std=1, low=1.001, high=1.031, size=1000, dtype="bfloat16")
    assert set(sample.tolist()) == {1.0078125, 1.015625, 1.0234375}


@pytest.mark.parametrize(
    ("low", "high"), [(-np.inf, np.inf), (0, np.inf), (-2, 2), (1.1, 7), (-6, -0.5), (5.4, np.inf), (-3.2, -3)]
)
def test_inversion_reaches_both_ends_of_a_truncated_normal(registry, device, low, high):
    invert = truncated_normal._invert
    kernel = compiled(
        lambda x, word, a, b: f64(invert(u32(word), f64(0), f64(1), float64_from_bits(a), float64_from_bits(b))[1]),
        SINGLE,
    )
    steps = np.unique(np.geomspace(1, 2**31, 500).astype("int64")) - 1
    bounds, law = np.float64([[low], [high]]).view("int64"), stats.truncnorm(low, high)
    for top_bit, quantile in (0, law.ppf), (2**31, lambda share: -stats.truncnorm(-high, -low).ppf(share)):
        found = kernel(device, 0.0, steps + top_bit, *bounds)
        np.testing.assert_allclose(found, quantile((steps + 0.25) / 2**32), rtol=2e-6, atol=2e-7)
