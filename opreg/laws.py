"""How a sampler turns random words into values. Every backend's drivers run these same descriptions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opreg.arithmetic.precision import DOUBLE, SINGLE, Precision
from opreg.dtypes import FLOAT64, DType

MAX_PARAMETERS = 4
Halves = Callable[[tuple[int, ...]], tuple[float, int, float, int]]
"""From eight words to a variate and a word for an even position, then the same for the odd one after it."""


@dataclass(frozen=True)
class Direct:
    """A law that needs one word for each value and never rejects. It is computed at the result's precision."""

    pair: Callable[[int, int], tuple[float, float]]
    """From two words to two standard variates."""
    place: Callable[..., float]
    """`place(variate, *parameters)` is the value."""


@dataclass(frozen=True)
class Regime:
    """One rejection algorithm, and the parameter values that it serves."""

    attempt: Callable[..., tuple[bool, Any]]
    """`attempt(words, *parameters)` gets eight words and returns (accepted, value)."""
    precision: Precision
    applies: Callable[..., bool] | None = None
    """`applies(*parameters)`; None in a law's last regime, which takes whatever is left."""
    halves: Halves | None = None
    """Lets two neighbours share their words, if set in every regime. An attempt then gets its half for `words`."""


@dataclass(frozen=True)
class Hopeful:
    """A law that one 32-bit word usually settles, so that four neighbours can share a Philox block."""

    opening: Callable[..., tuple[bool, Any]]
    """`opening(word, *parameters)` runs in float32 and returns (settled, value). The result's dtype must hold that."""
    otherwise: tuple[Regime, ...]
    """For the elements that it leaves, with fresh words."""


Law = Direct | Hopeful | tuple[Regime, ...]


def single_where(
    suits: Callable[..., bool], attempt: Callable[..., tuple[bool, float]], dtype: DType, halves: Halves | None = None
) -> tuple[Regime, ...]:
    """One algorithm: in float32 for the parameter values that suit it, unless the result is float64."""
    wide = Regime(attempt, DOUBLE, None, halves)
    return (wide,) if dtype is FLOAT64 else (Regime(attempt, SINGLE, suits, halves), wide)
