from itertools import combinations

import numpy as np
import pytest

from commscope.analysis.projection.variation import expected_most, stretches


@pytest.mark.parametrize("count", [1, 2, 4, 6])
def test_the_expected_slowest_is_the_mean_over_every_choice(count):
    samples = np.array([3.0, -1, 8, 0, 2, 2])
    brute = np.mean([max(chosen) for chosen in combinations(samples, count)]) - samples.mean()
    assert expected_most(samples, count) == pytest.approx(brute)


def test_normal_samples_stretch_as_the_table_of_order_statistics_has_it():
    """The largest of 8 is 1.424 standard deviations out, and that of 1,000 is 3.241."""
    low, likely, high = stretches(np.random.default_rng(0).normal(size=400), 8, 1000)
    assert likely == pytest.approx(3.241 / 1.424, rel=0.12)
    assert low < 3.241 / 1.424 < high
