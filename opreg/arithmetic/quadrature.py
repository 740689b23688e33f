"""Gauss-Legendre quadrature with no loop, as a CPU cannot vectorise across one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opreg.arithmetic.primitives import fma
from opreg.arithmetic.unrolling import Step, in_turn

Integrand = Callable[[Any, float], float]
"""(state, a place from 0 to 1)."""


def mean_of(integrand: Integrand, nodes: int) -> Callable[[Any], float]:
    def term(place: float, weight: float) -> Step:
        return lambda state, total: fma(weight, integrand(state, place), total)

    places, weights = np.polynomial.legendre.leggauss(nodes)
    add_all = in_turn(list(map(term, ((places + 1) / 2).tolist(), (weights / 2).tolist())))
    return lambda state: add_all(state, 0.0)
