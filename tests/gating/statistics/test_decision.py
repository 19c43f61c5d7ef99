import pytest

from benchmarks.gate_accuracy import ARMS, simulate_pools, verdict_rates
from commscope.gating.statistics.decision import decide
from commscope.gating.statistics.estimate import estimate_change

STEADY = [100, 101, 99, 100, 101, 99, 100, 100]
ROUGH = [100, 140, 70, 125, 80, 95, 130, 60]


def scaled(steps, factor):
    return [factor * step for step in steps]


def verdict(base, new, margin=0.05):
    return decide(base, new, margin, 0.1).verdict


def test_the_interval_over_runs_is_students():
    # Run means 90, 100, 110 and 110, 120, 130: s = 10, SE = 10 * sqrt(2/3) = 8.165, and t(4) = 2.132.
    estimate = estimate_change([[90], [100], [110]], [[110], [120], [130]])
    assert estimate.interval == pytest.approx((20 - 17.41, 20 + 17.41), abs=0.01)


def test_many_steps_do_not_stand_in_for_runs():
    assert verdict([[90] * 99, [100] * 99, [110] * 99], [[100] * 99, [110] * 99, [120] * 99]) == "inconclusive"


@pytest.mark.parametrize("steps", [[7], [7, 70], ROUGH, [0, 0, 0]])
def test_identical_input_passes_at_any_margin(steps):
    assert decide([steps], [steps], 0, 0).verdict == "pass"


@pytest.mark.parametrize(("factor", "expected"), [(0.5, "pass"), (1.04, "pass"), (1.06, "fail")])
def test_a_pattern_that_both_runs_share_is_not_noise(factor, expected):
    accumulation = [1, 1, 1, 100] * 2
    assert verdict([accumulation], [scaled(accumulation, factor)]) == expected


def test_rough_steps_are_inconclusive():
    assert verdict([ROUGH], [ROUGH[::-1]]) == "inconclusive"


@pytest.mark.parametrize(("new", "expected"), [(104, "pass"), (108, "inconclusive"), (111, "fail")])
def test_one_step_a_side(new, expected):
    assert verdict([[100]], [[new]]) == expected


def test_a_zero_baseline_is_judged_by_the_least_change():
    assert verdict([[0] * 5], [[0.05] * 5]) == "pass"
    assert verdict([[0] * 5], [[0.2] * 5]) == "fail"


@pytest.mark.parametrize("baselines", [1, 3])
def test_one_hiccup_is_set_aside(baselines):
    decision = decide([STEADY] * baselines, [[*STEADY[:3], 900, *STEADY[4:]]], 0.05, 0.1)
    assert (decision.verdict, decision.set_aside) == ("pass", ((baselines, 3),))


def test_a_hiccup_in_the_baseline_hides_no_regression():
    assert verdict([[900, *STEADY[1:]]], [scaled(STEADY, 1.15)]) == "fail"


def test_hiccups_do_not_excuse_a_regression_of_every_step():
    assert verdict([STEADY], [[*scaled(STEADY, 1.15), 900, 700]]) == "fail"


def test_a_regression_in_a_minority_of_steps_never_passes():
    third = [100, 100, 160]
    assert verdict([STEADY], [third * 2]) == "inconclusive"
    assert verdict([STEADY] * 3, [[*STEADY, 900, 800]]) == "inconclusive"
    assert verdict([STEADY * 4], [third * 10]) == "fail"
    assert verdict([STEADY] * 3, [[*STEADY, 300]] * 3) == "fail"  # one step, but in every run


def test_accuracy_on_simulated_runs():
    pools = simulate_pools(8)
    for setup in ((1, 1, 10), (3, 3, 10)):
        unchanged, *regressions = (verdict_rates(pools, arm, setup, 100) for arm in ARMS)
        assert unchanged["fail"] <= 0.01 and unchanged["pass"] >= 0.95
        assert all(rates["fail"] >= 0.95 for rates in regressions)
