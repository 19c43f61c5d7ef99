import math

import pytest

from commscope.base.student import student_t


@pytest.mark.parametrize(
    ("chance", "degrees", "tabled"),
    [(0.05, 4, 2.132), (0.025, 120, 1.980), (0.005, 3, 5.841), (0.005, 30, 2.750), (0.0005, 5, 6.869)],
)
def test_against_the_printed_table(chance, degrees, tabled):
    assert student_t(chance, degrees) == pytest.approx(tabled, abs=0.0005)


@pytest.mark.parametrize("chance", [0.25, 0.025, 0.00125, 1e-6])
def test_against_the_closed_forms(chance):
    assert student_t(chance, 1) == pytest.approx(1 / math.tan(math.pi * chance), rel=1e-5)
    assert student_t(chance, 2) == pytest.approx((1 - 2 * chance) / math.sqrt(2 * chance * (1 - chance)), rel=1e-5)
