"""Gauss-Legendre quadrature with no loop, as a CPU cannot vectorise across one."""

from collections.abc import Callable
from typing import Any

import numpy as np

Integrand = Callable[[Any, float], float]
"""(state, a place from 0 to 1)."""


def _weighted_sum(integrand: Integrand, places: list[float], weights: list[float]) -> Callable[[Any], float]:
    if len(places) == 1:
        place, weight = places[0], weights[0]
        return lambda state: weight * integrand(state, place)
    half = len(places) // 2
    early = _weighted_sum(integrand, places[:half], weights[:half])
    late = _weighted_sum(integrand, places[half:], weights[half:])
    return lambda state: early(state) + late(state)


def mean_of(integrand: Integrand, nodes: int) -> Callable[[Any], float]:
    places, weights = np.polynomial.legendre.leggauss(nodes)
    return _weighted_sum(integrand, ((places + 1) / 2).tolist(), (weights / 2).tolist())
