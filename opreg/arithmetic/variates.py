"""Standard random variates from random words."""

from opreg.arithmetic.elementary import cosine, log, log1p, log1pmx, sine
from opreg.arithmetic.precision import by_precision
from opreg.arithmetic.primitives import (
    fma,
    from_bits,
    moderate_reciprocal,
    moderate_sqrt,
    real,
    select,
    signed,
    to_bits,
    unsigned,
)

SPARE_BITS = by_precision(8, 11)
GRID_STEP = by_precision(2.0**-24, 2.0**-53)
WORD_STEP = by_precision(2.0**-32, 2.0**-64)
WORD_STEP_BELOW_ONE = by_precision(2.0**-32 - 2.0**-56, 2.0**-64 - 2.0**-117)
SIGN_BIT = by_precision(-(2**31), -(2**63))


def unit(word: int) -> float:
    """Uniform on [0, 1), in equal steps of 2^-24 or 2^-53."""
    return real(signed(word >> SPARE_BITS)) * GRID_STEP


def below_two(word: int) -> float:
    """Twice `unit`."""
    return real(signed(word >> SPARE_BITS)) * (2.0 * GRID_STEP)


def positive_unit(word: int) -> float:
    """Uniform on (0, 1]. Small values use every bit of the word, which is what gives a logarithm its long tail."""
    return fma(real(unsigned(word)), WORD_STEP, 0.5 * WORD_STEP)


def signed_unit(word: int) -> float:
    """Uniform on [-1, 1]."""
    return real(signed(word)) * (2.0 * WORD_STEP)


def rayleigh(word: int) -> float:
    # The tiny term keeps the argument in range where the logarithm is 0, and is rounded away everywhere else.
    return moderate_sqrt(fma(-2.0, log(positive_unit(word)), 2.0**-100))


def normal_pair(radius_word: int, angle_word: int) -> tuple[float, float]:
    """Two independent normals, by Box and Muller. The angle covers half a turn, and its top bit picks the half."""
    radius = from_bits(signed(to_bits(rayleigh(radius_word)) ^ (signed(angle_word) & SIGN_BIT)))
    angle = signed_unit(unsigned(angle_word << 1))
    return radius * cosine(angle), radius * sine(angle)


def gumbel(word: int) -> float:
    """A standard Gumbel variate, which falls as the word rises. Its long upper tail uses every bit of the word."""
    below_one = fma(real(unsigned(word)), WORD_STEP_BELOW_ONE, 0.5 * WORD_STEP)
    return -log(-log1p(-below_one))


def marsaglia_tsang(shape: float, normal: float, word: int) -> tuple[float, float]:
    """One attempt at Gamma(shape), or at Gamma(shape + 1) for a shape under 1 (Marsaglia and Tsang, 2000).

    Returns (slack, value). A negative slack accepts the value, and is then itself the logarithm of a uniform that is
    independent of it: an exponential variate has no memory of the bound that it passed.
    """
    d = shape + (2 / 3 if shape < 1.0 else -1 / 3)
    t = normal * moderate_reciprocal(3.0 * moderate_sqrt(d))
    s = 1.0 + t
    # The paper's x^2/2 + d (1 - v + log v), with the terms that cancel at a large shape taken out.
    log_ratio = d * fma(t * t, 1.5 - t, 3.0 * log1pmx(t))
    slack = select(s > 0.0, log(positive_unit(word)) - log_ratio, 0.0)
    # d s^3, in the form that keeps the low bits of t where s is near 1.
    return slack, fma(d, t * fma(t, 3.0 + t, 3.0), d) if t > -0.125 else d * s * (s * s)


def shape_suits_single(shape: float) -> bool:
    """Whether float32 resolves a gamma variate of this shape: below, its tiny values; above, its narrow spread."""
    return (shape >= 2.0**-14) & (shape <= 2.0**20)
