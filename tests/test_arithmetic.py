import itertools

import mpmath
import numpy as np
import pytest
from scipy import stats

import opreg
from opreg.arithmetic import counts, elementary
from opreg.arithmetic.precision import DOUBLE, SINGLE
from opreg.arithmetic.primitives import f32, f64, moderate_reciprocal, moderate_sqrt, real, unsigned
from opreg.dtypes import FLOAT32, FLOAT64, INT64
from opreg.kernels import beta, binomial, gamma, normal, poisson, uniform
from tests.helpers import assert_same_bits, compiled

pytestmark = pytest.mark.usefixtures("registry")
FLOAT = {SINGLE: np.float32, DOUBLE: np.float64}
RNG = np.random.default_rng(0)
NEAR_ZERO = np.concatenate([RNG.uniform(-0.99, 3, 1500), np.geomspace(1e-15, 1, 200), -np.geomspace(1e-15, 0.9, 200)])
# name: (function, reference, inputs, the error allowed in units of the last place, of results no smaller than)
ELEMENTARY = {
    "log": (elementary.log, mpmath.log, np.concatenate([np.geomspace(2e-38, 3e38, 500), 1 + NEAR_ZERO]), 1.5, 1e-30),
    "log1pmx": (elementary.log1pmx, lambda x: mpmath.log1p(x) - x, NEAR_ZERO, 12, 0),
    "exp": (elementary.exp, mpmath.exp, np.concatenate([RNG.uniform(-86, 88, 1000), NEAR_ZERO]), 1.5, 0),
    "sine": (elementary.sine, lambda t: mpmath.sinpi(t / 2), np.linspace(-1, 1, 2000), 2.5, 0),
    "cosine": (elementary.cosine, lambda t: mpmath.cospi(t / 2), np.linspace(-1, 1, 2000), 1.5, 1),
}


def unary(function, precision):
    return compiled(lambda x, a, b, c: function(real(x)), precision)


@pytest.mark.parametrize("precision", FLOAT)
@pytest.mark.parametrize("name", ELEMENTARY)
def test_elementary_functions(device, name, precision):
    function, reference, inputs, allowed, floor = ELEMENTARY[name]
    inputs = inputs.astype(FLOAT[precision]).astype(np.float64)
    with mpmath.workdps(60):
        pairs = zip(unary(function, precision)(device, inputs).tolist(), map(reference, inputs.tolist()), strict=True)
        worst = max(abs(value - exact) / max(abs(exact), floor) for value, exact in pairs)
    assert worst < allowed * np.finfo(FLOAT[precision]).eps


@pytest.mark.parametrize("precision", FLOAT)
def test_moderate_sqrt_and_reciprocal_are_correctly_rounded(device, precision):
    # Every float32 significand, at an odd and an even exponent.
    every = np.arange(0x3F800000, 0x40800000, dtype="uint32").view("float32")
    wide = 2 ** np.random.default_rng(1).uniform(-100, 100 if precision is SINGLE else 1023.9, 1 << 22)
    inputs = np.concatenate([every, wide]).astype(FLOAT[precision])
    assert_same_bits(unary(moderate_sqrt, precision)(device, inputs).astype(inputs.dtype), np.sqrt(inputs))
    assert_same_bits(unary(moderate_reciprocal, precision)(device, inputs).astype(inputs.dtype), 1 / inputs)


def extreme_words(precision):
    """Every triple of the smallest and largest words, and those at which a sign or a quadrant turns."""
    bits = 32 if precision is SINGLE else 64
    words = [0, 1, 2 ** (bits - 2), 2 ** (bits - 1) - 1, 2 ** (bits - 1), 3 * 2 ** (bits - 2), 2**bits - 2, 2**bits - 1]
    return [
        np.array(column, "uint64").view("int64") for column in zip(*itertools.product(words, repeat=3), strict=True)
    ]


def direct_value(spec, dtype, first, second):
    law = spec.model_construct(dtype=dtype).law()
    pair, place = law.pair, law.place
    return lambda x, a, b, c: place(pair(unsigned(a), unsigned(b))[0], f64(first), f64(second))


@pytest.mark.parametrize(("precision", "dtype", "tail"), [(SINGLE, FLOAT32, 6.76), (DOUBLE, FLOAT64, 9.49)])
def test_extreme_words_in_direct_laws(device, precision, dtype, tail):
    words = extreme_words(precision)
    values = compiled(direct_value(uniform.Uniform, dtype, 0, 1), precision)(device, 0.0, *words)
    assert (values.min(), values.max()) == (0, 1 - 2.0**-dtype.digits)
    values = compiled(direct_value(normal.Normal, dtype, 0, 1), precision)(device, 0.0, *words)
    assert (values.min(), values.max()) == pytest.approx((-tail, tail), abs=0.01)


_gamma_attempt, _gamma_halves, _beta_attempt = gamma._attempt, gamma.normal_halves, beta._attempt


def _gamma_or_half(alpha, a, b, c):
    normal, word, _, _ = _gamma_halves((unsigned(a), unsigned(b), unsigned(c), unsigned(c)))
    accepted, value = _gamma_attempt((normal, word), alpha, f64(1))
    return value if accepted else 0.5


def _beta_or_half(alpha, a, b, c):
    accepted, value = _beta_attempt((unsigned(a), unsigned(b), unsigned(c), unsigned(~c)), alpha, alpha)
    return value if accepted else 0.5


@pytest.mark.parametrize("precision", FLOAT)
def test_extreme_words_in_gamma_and_beta(device, precision):
    shapes = [2.0**-14, 0.5, 1, 2.0**20, *([5e-324, 1e-300, 1e300] if precision is DOUBLE else [])]
    for function, largest in (_gamma_or_half, 1.1e300), (_beta_or_half, 1):
        values = compiled(function, precision)(device, np.array(shapes)[:, None], *extreme_words(precision))
        assert ((values >= 0) & (values <= largest)).all()
        assert (values != 0.5).any()


@pytest.mark.parametrize("regime", ["by_inversion", "by_rejection"])
def test_extreme_words_in_counts(device, regime):
    a, b, _ = extreme_words(DOUBLE)
    poisson_attempt, binomial_attempt = getattr(poisson, regime), getattr(binomial, regime)

    def poisson_count(rate, a, b, unused):
        accepted, count = poisson_attempt((unsigned(a), unsigned(b)), rate)
        return count if accepted else 0

    def binomial_count(prob, a, b, n):
        accepted, count = binomial_attempt((unsigned(a), unsigned(b)), n, prob)
        return count if accepted else 0

    small = regime == "by_inversion"
    kernels = compiled(poisson_count, result=INT64), compiled(binomial_count, result=INT64)
    for n, prob in (
        [(1, 0.5), (3, 0.3), (19, 0.5), (2**62, 1e-30)] if small else [(20, 0.5), (10**6, 1e-5), (2**62, 0.5)]
    ):
        reach = counts.beyond_reach(n * prob)
        for values, largest in (
            (kernels[0](device, n * prob, a, b, n), reach),
            (kernels[1](device, prob, a, b, n), min(n, reach)),
        ):
            assert 0 <= values.min() <= values.max() <= largest


def test_log_weight_is_the_poisson_mass(device):
    log_weight = counts.log_weight
    kernel = compiled(lambda rate, k, b, c: log_weight(f32(k + 0.5), f32(k - rate + 0.5)))
    for rate in (10.0, 37.3, 1e4, 1e15):
        ks = np.unique(np.maximum(rate + rate**0.5 * np.linspace(-6, 6, 60), 0).astype(np.int64))
        with mpmath.workdps(60):
            exact = [(k + mpmath.mpf(0.5)) * mpmath.log(rate) - rate - mpmath.loggamma(k + 1) for k in ks.tolist()]
            exact = [float(value + mpmath.log(2 * mpmath.pi) / 2) for value in exact]
        np.testing.assert_allclose(kernel(device, rate, ks), exact, rtol=1e-6, atol=2e-7)


def test_the_hat_covers_both_laws_and_is_tight():
    """A hat that dips under the mass biases a few counts by too little for any sample here to show."""
    hat = counts.hat
    parts = compiled(lambda spread, which, b, c: hat(f32(spread))[which])
    rng = np.random.default_rng(2)
    means = np.concatenate([np.arange(10, 30, 0.01), np.geomspace(30, 1e8, 300)])
    worst = []
    for mean, prob in zip(
        np.tile(means, 2), [*[0] * len(means), *np.minimum(rng.uniform(0, 0.6, len(means)), 0.5)], strict=True
    ):
        n = np.ceil(mean / prob) if prob else 0
        mean, spread = (n * prob, ((n + 1) * prob * (1 - prob)) ** 0.5) if prob else (mean, mean**0.5)
        a, b, height = parts("cpu", spread, np.arange(3))
        k = np.arange(max(0, int(mean - 8 * spread)), int(mean + 9 * spread))
        weight = (stats.binom.pmf(k, n, prob) if prob else stats.poisson.pmf(k, mean)) * (2 * np.pi) ** 0.5 * spread
        centre = mean + counts.HAT_CENTRE + binomial.HAT_DRIFT * prob
        # Invert the proposal at the far side of each integer's cell, where the hat is lowest.
        distance = np.maximum(np.abs(k - centre), np.abs(k + 1 - centre))
        linear = 2 * a + b / 2 + distance
        margin = 0.5 - (linear - np.sqrt(linear**2 - 2 * b * distance)) / (2 * b)
        worst.append((weight * (a / margin**2 + b) / height).max())
    assert 0.9 < min(worst) <= max(worst) < 1


def test_a_law_that_always_rejects_ends_in_an_error(device, registry):
    class Never(gamma.Gamma):
        name = "never"

        def law(self):
            return (opreg.laws.Regime(lambda words, alpha, scale: (False, alpha), DOUBLE),)

    opreg.register_op(Never)
    with pytest.raises(opreg.DomainError, match=r"every attempt was rejected at position \(0,\)"):
        opreg.dispatch("never", [1.0, 2.0], device=device)
