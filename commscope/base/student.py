"""Student's t distribution. Of the libraries that have it, none is needed by anything else in a plain install."""

import math
from functools import cache, lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

_NODES = 64  # of the quadrature; they give five digits at any degrees from 1 on
_CLOSE_ENOUGH = 1e-9  # Newton's last step, as a share of the value


@cache
def _quadrature() -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Points and weights for an integral from 1 to infinity."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return 2 / (nodes + 1), 2 * weights / (nodes + 1) ** 2


@lru_cache(maxsize=1024)
def student_t(chance: float, degrees: float) -> float:
    """The value exceeded with this chance, which is at most a quarter. The degrees need not be whole."""
    points, weights = _quadrature()
    peak = math.exp(math.lgamma((degrees + 1) / 2) - math.lgamma(degrees / 2)) / math.sqrt(degrees * math.pi)
    value, step = -NormalDist().inv_cdf(chance), math.inf  # too low, so each step is upwards
    while step > _CLOSE_ENOUGH * value:
        density = peak * (1 + (value * np.append(1, points)) ** 2 / degrees) ** (-(degrees + 1) / 2)
        step = float((value * weights @ density[1:] - chance) / density[0])
        value += step
    return value
