"""Student's t distribution."""

import math
from statistics import NormalDist


def student_t(chance: float, degrees: float) -> float:
    """The value exceeded with this chance, by Wallace's approximation. With few degrees it is a little too high."""
    return math.sqrt(degrees * math.expm1(NormalDist().inv_cdf(chance) ** 2 / (degrees - 0.5)))
