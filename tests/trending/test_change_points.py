import numpy as np
import pytest

from benchmarks.gate_accuracy import simulate_run
from benchmarks.trend_accuracy import ARMS, false_alarms, nights_found
from commscope.trending.change_points import fit_series

NIGHTS = np.arange(20)


def fitted(levels, errors=0.003, seed=0):
    values = levels + np.random.default_rng(seed).normal(0, 0.01, len(levels))
    return fit_series(values.tolist(), (errors + 0 * values).tolist(), 0.001)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (0 * NIGHTS, []),
        (0.1 * (NIGHTS >= 1), [("jump", 1, 0.1)]),
        (0.1 * (NIGHTS >= 19), [("jump", 19, 0.1)]),
        (0.3 * (NIGHTS == 9), [("outlier", 9, 0.3)]),
        (0.1 * (NIGHTS >= 8) - 0.1 * (NIGHTS >= 11), [("jump", 8, 0.1), ("jump", 11, -0.1)]),
        (0.1 * (NIGHTS >= 7) + 0.1 * (NIGHTS >= 13), [("jump", 7, 0.1), ("jump", 13, 0.1)]),
        (0.1 * (np.arange(200) >= 123), [("jump", 123, 0.1)]),
    ],
)
def test_planted_shapes(levels, expected):
    fit = fitted(levels)
    assert [(shape.kind, shape.first) for shape in fit.sizes] == [shape[:2] for shape in expected]
    assert [*fit.sizes.values()] == pytest.approx([shape[2] for shape in expected], abs=0.03)
    assert fit.noise == pytest.approx(0.01, rel=0.35)


def test_a_drift_that_no_two_nights_show():
    ((shape, size),) = fitted(0.01 * np.maximum(NIGHTS - 9, 0)).sizes.items()
    assert shape.kind == "drift" and abs(shape.first - 10) <= 2 and size == pytest.approx(0.1, abs=0.02)


def test_a_run_is_no_surer_than_its_own_steps():
    assert fitted(0.1 * (NIGHTS == 19), errors=np.where(NIGHTS == 19, 0.08, 0.003)).sizes == {}


@pytest.mark.parametrize("values", [[], [1], [1, 9], [1, 1, 9], [1] * 9])
def test_too_few_runs_or_equal_ones_show_nothing(values):
    assert fit_series(values, [0] * len(values), 0.001).sizes == {}


def test_accuracy_on_simulated_histories():
    arms = enumerate(("unchanged", "exposed time +10%"))
    pools = {arm: [simulate_run(ARMS[arm], 100 * n + seed) for seed in range(len(NIGHTS))] for n, arm in arms}
    assert false_alarms(pools["unchanged"], 50) <= 0.02 and nights_found(pools, "exposed time +10%", 40) >= 0.95
