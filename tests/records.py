"""One record for each sampler. The generic tests run over them all, and an op without one fails the suite."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, nan, nextafter

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class Record:
    op: str
    reference: Callable
    """From the op's arguments to a frozen SciPy distribution."""
    typical: dict
    laws: list
    """Arguments on both sides of each switch of algorithm, and out to the ends of the domain."""
    spread: dict
    """Values for each parameter, exact in float32, whose combinations cover every algorithm."""
    invalid: list
    """(parameter, value)."""
    discrete: bool = False

    def tensors(self, shape, dtype="float32"):
        """Every combination of `spread`, repeated to fill this shape."""
        grids = np.meshgrid(*self.spread.values(), indexing="ij")
        return {
            name: np.resize(grid, shape).astype("int64" if name == "count" else dtype)
            for name, grid in zip(self.spread, grids, strict=True)
        }


def around(value):
    return [nextafter(value, 0), value, nextafter(value, inf)]


def _arguments(names, rows):
    return [dict(zip(names, row, strict=False)) for row in rows]


UNIFORM = Record(
    "uniform",
    lambda low=0, high=1: stats.uniform(low, high - low),
    {"low": -1.5, "high": 2.0},
    _arguments(("low", "high"), [(0, 1), (-0.1, 0.1), (1e6, 1e6 + 1), (-1e-30, 3e-30), (-1e38, 2e38)]),
    {"low": [-300.0, -0.25, 0.0], "high": [0.0, 0.5, 7.0, 1000.0]},
    [("low", nan), ("low", -inf), ("high", inf), ("high", nan), ("low", 3.0)],
)
NORMAL = Record(
    "normal",
    lambda mean=0, std=1: stats.norm(mean, std),
    {"mean": 1.0, "std": 2.0},
    _arguments(("mean", "std"), [(0, 1), (-3, 0.01), (1e6, 1), (0, 1e-30), (1e36, 1e37)]),
    {"mean": [-4.0, 0.0, 1000.0], "std": [0.0, 2.0**-10, 1.0, 50.0]},
    [("mean", nan), ("mean", inf), ("std", -1.0), ("std", nan), ("std", inf)],
)
_SHAPES = [1e-6, *around(2.0**-14), 0.01, 0.3, *around(1.0), 1.5, 40, *around(2.0**20), 1e9]
GAMMA = Record(
    "gamma",
    lambda alpha, scale=1: stats.gamma(alpha, scale=scale),
    {"alpha": 2.5, "scale": 0.5},
    _arguments(
        ("alpha", "scale"),
        [
            *((shape,) for shape in _SHAPES),
            *((shape, scale) for shape in (0.02, 3) for scale in (*around(2.0**-90)[:2], *around(2.0**90)[1:])),
        ],
    ),
    {"alpha": [2.0**-20, 2.0**-7, 0.5, 1.0, 3.0, 100.0, 2.0**24], "scale": [0.0, 2.0**-100, 2.0**-10, 1.0, 3.0]},
    [("alpha", -1.0), ("alpha", 0.0), ("alpha", nan), ("alpha", inf), ("scale", -1.0), ("scale", nan), ("scale", inf)],
)
BETA = Record(
    "beta",
    lambda alpha, beta: stats.beta(alpha, beta),
    {"alpha": 2.0, "beta": 0.5},
    _arguments(
        ("alpha", "beta"),
        [
            *((shape, 2.0) for shape in _SHAPES[:-1]),
            *((0.7, shape) for shape in (*around(2.0**-14)[:2], 0.2, *around(1.0)[:2], *around(2.0**20)[1:], 1e9)),
            *((0.001, 0.001), (0.001, 0.003), (1e-5, 3e-5), (0.5, 0.5), (1e5, 3e5), (1e7, 1e7)),
        ],
    ),
    {"alpha": [2.0**-20, 2.0**-7, 0.5, 1.0, 30.0, 2.0**24], "beta": [2.0**-20, 0.25, 1.0, 4.0, 1000.0]},
    [("alpha", 0.0), ("alpha", nan), ("alpha", inf), ("beta", -2.0), ("beta", nan)],
)
POISSON = Record(
    "poisson",
    lambda rate: stats.poisson(rate),
    {"rate": 40.0},
    _arguments(
        ("rate",),
        [(rate,) for rate in (1e-4, 0.1, 1, 5.5, *around(10.0), 10.9, 14.05, 40, 1000.3, *around(4096.0), 2e7, 1e10)],
    ),
    {"rate": [0.0, 0.125, 3.0, 9.5, 10.0, 31.25, 120.0]},
    [("rate", -1.0), ("rate", nan), ("rate", inf), ("rate", 2.0**63)],
    discrete=True,
)
BINOMIAL = Record(
    "binomial",
    lambda count, prob: stats.binom(count, prob),
    {"count": 100, "prob": 0.25},
    _arguments(
        ("count", "prob"),
        [
            *((1, 0.3), (2, 0.5), (19, 0.5), (20, 0.5), (21, 0.5), (25, 0.6), (30, 0.9), (1000, 0.999), (1000, 0.37)),
            *((40, prob) for prob in (*around(0.25), *around(0.5), *around(0.75))),
            *((10**8, 1e-6), (10**8, 0.3), (2**53 + 1, 1e-15), (2**62, 1e-18), (2**62, 1e-17)),
        ],
    ),
    {"count": [0, 1, 19, 20, 100, 200], "prob": [0.0, 2.0**-7, 0.25, 0.5, 0.875, 1.0]},
    [("count", -1), ("count", 2.5), ("count", nan), ("count", 2**62 + 1), ("prob", nan), ("prob", -0.1), ("prob", 1.5)],
    discrete=True,
)
INTEGERS = Record(
    "integers",
    lambda low, high: stats.randint(low, high),
    {"low": -100, "high": 150},
    _arguments(("low", "high"), [(0, 2), (-3, 4), (0, 1000), (5, 2**24 + 5), (5, 2**24 + 6), (-(10**9), 10**9)]),
    {"low": [0, 1, 5], "high": [6, 7, 100]},
    [("low", 2.5), ("low", nan), ("low", 150), ("high", inf), ("high", -200)],
    discrete=True,
)
BERNOULLI = Record(
    "bernoulli",
    lambda prob: stats.bernoulli(prob),
    {"prob": 0.5},
    _arguments(("prob",), [(1e-4,), (0.3,), (0.5,), (0.999,)]),
    {"prob": [0.0, 2.0**-7, 0.25, 0.875, 1.0]},
    [("prob", nan), ("prob", -0.1), ("prob", 1.5)],
    discrete=True,
)
_INTERVALS = [
    (-inf, inf),
    (-1e-3, 2.49),
    (-1e-3, 2.51),
    (-2, 2),
    (0, inf),
    (0, 0.99),
    (0, 1.01),
    (-9, -1),
    (5, 5.1),
    (30, inf),
]
TRUNCATED_NORMAL = Record(
    "truncated_normal",
    lambda mean, std, low, high: stats.truncnorm((low - mean) / std, (high - mean) / std, mean, std),
    {"mean": 3.0, "std": 2.0, "low": -1.5, "high": 8.0},
    _arguments(
        ("mean", "std", "low", "high"),
        [
            *((0, 1, *interval) for interval in _INTERVALS),
            (0, 1e-30, -1e-30, inf),
            (1e36, 1e37, -inf, 0),
            (-40, 1, 0, 1),
        ],
    ),
    {"mean": [-300.0, 0.0, 1.0], "std": [2.0**-10, 1.0, 50.0], "low": [-inf, -2.0, 0.0], "high": [0.5, 7.0, inf]},
    [("mean", inf), ("std", 0.0), ("std", nan), ("low", nan), ("low", 8.0), ("high", nan), ("high", -inf)],
)
RECORDS = {
    record.op: record
    for record in (UNIFORM, NORMAL, GAMMA, BETA, TRUNCATED_NORMAL, POISSON, BINOMIAL, INTEGERS, BERNOULLI)
}
