import jax
import mpmath
import numpy as np
import pytest
import torch
from scipy import special, stats

import opreg
from opreg.arithmetic.elementary import log
from opreg.arithmetic.implicit import log_slope
from opreg.arithmetic.precision import DOUBLE, SINGLE
from opreg.arithmetic.primitives import f64, float64_from_bits, real
from opreg.dtypes import FLOAT32, FLOAT64
from tests.helpers import compiled

SHAPES = [1e-4, 0.01, 0.5, 1, 2.5, 5.9, 6.4, 7, 12, 100, 1e4]
DRAWS = 2_000_000


@mpmath.workdps(40)
def exact_log_slope(shape, x):
    shape, x = mpmath.mpf(shape), mpmath.mpf(x)
    tail = (
        (lambda a: mpmath.gammainc(a, x, regularized=True))
        if x > shape
        else lambda a: -mpmath.gammainc(a, 0, x, regularized=True)
    )
    return float(mpmath.diff(tail, shape) * mpmath.gamma(shape) * mpmath.exp(x) / x**shape)


@pytest.mark.parametrize(
    ("precision", "dtype", "tolerance"), [(SINGLE, FLOAT32, 1e-5), (DOUBLE, FLOAT32, 1e-5), (DOUBLE, FLOAT64, 1e-8)]
)
def test_the_slope_out_to_the_far_tails(registry, device, precision, dtype, tolerance):
    slope = log_slope(dtype)
    kernel = compiled(lambda x, a, b, c: f64(slope(real(float64_from_bits(a)), real(x), log(real(x)))), precision)
    chances = np.array([1e-15, 1e-6, 0.01, 0.3, 0.45, 0.5])
    points = [
        (shape, x)
        for shape in SHAPES
        for x in [*stats.gamma.ppf(chances, shape), *stats.gamma.isf(chances, shape), *[5.99, 6.0] * (shape < 20)]
        if x > 1e-37
    ]
    shapes, xs = np.float32(points).astype("float64").T.copy()
    expected = [exact_log_slope(*point) for point in zip(shapes, xs, strict=True)]
    np.testing.assert_allclose(kernel(device, xs, shapes.view("int64")), expected, rtol=tolerance)


def assert_mean(sample, expected):
    """To five standard errors, which must be small enough to mean something."""
    sample = sample.double()
    error = sample.std().item() / len(sample) ** 0.5
    assert error < 0.03 * abs(expected)
    assert sample.mean().item() == pytest.approx(expected, abs=5 * error, rel=1e-6)


def parameters(device, *values):
    return [torch.full((DRAWS,), value, device=device, requires_grad=True) for value in values]


@pytest.mark.parametrize("shape", [1e-3, 0.3, 1.0, 6.0, 50.0, 1e7, 1e12])
def test_gammas_gradients_are_unbiased(device, shape):
    alpha, scale = parameters(device, shape, 2.0)
    by_alpha, by_scale = torch.autograd.grad(opreg.gamma(alpha, scale=scale, rng=1).sum(), (alpha, scale))
    assert_mean(by_alpha, 2)
    assert_mean(by_scale, shape)


@pytest.mark.parametrize("shape", [1e-15, 1e-4, 0.3, 40.0])
def test_the_logarithms_gradients_are_unbiased_at_tiny_shapes_too(device, shape):
    alpha, scale = parameters(device, shape, 2.0)
    by_alpha, by_scale = torch.autograd.grad(opreg.gamma(alpha, scale=scale, log=True, rng=1).sum(), (alpha, scale))
    assert_mean(by_alpha, special.polygamma(1, shape))
    assert_mean(by_scale, 0.5)


@pytest.mark.parametrize(("a", "b"), [(0.002, 0.001), (0.5, 3.0), (20.0, 7.0)])
def test_betas_gradients_are_unbiased(device, a, b):
    alpha, beta = parameters(device, a, b)
    by_alpha, by_beta = torch.autograd.grad(opreg.beta(alpha, beta, rng=1).square().sum(), (alpha, beta))
    second_moment = a * (a + 1) / (a + b) / (a + b + 1)
    shared = 1 / (a + b) + 1 / (a + b + 1)
    assert_mean(by_alpha, second_moment * (1 / a + 1 / (a + 1) - shared))
    assert_mean(by_beta, -second_moment * shared)


def test_each_gradient_belongs_to_its_own_draw_in_jax_too():
    alpha = np.float32(SHAPES[2:] * 20)
    sample, back = jax.vjp(lambda alpha: opreg.gamma(alpha, rng=3), alpha)
    np.testing.assert_allclose(back(np.ones_like(alpha))[0], jax.lax.random_gamma_grad(alpha, sample), rtol=2e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-6)], ids=str)
def test_truncated_normals_gradients_keep_each_draws_quantile(device, dtype, tolerance):
    rows = [
        (1, 2, -1.5, 4),
        (0, 1, -np.inf, np.inf),
        (0, 1, 0.5, 0.75),
        (0, 1, 12, np.inf),
        (3, 0.5, -np.inf, 1),
        (0, 1, -9, 0.25),
    ]
    values = np.repeat(rows, 50, 0).T
    inputs = [torch.tensor(each, dtype=dtype, device=device, requires_grad=True) for each in values]
    sample = opreg.truncated_normal(*inputs, rng=1)

    def law(mean, std, low, high):
        return stats.truncnorm((low - mean) / std, (high - mean) / std, mean, std)

    quantiles, step = law(*values).cdf(sample.tolist()), 1e-5
    for nudge, found in zip(step * np.eye(4)[..., None], torch.autograd.grad((3 * sample).sum(), inputs), strict=True):
        expected = (law(*values + nudge).ppf(quantiles) - law(*values - nudge).ppf(quantiles)) / (2 * step)
        np.testing.assert_allclose(found.cpu() / 3, expected, atol=tolerance)
