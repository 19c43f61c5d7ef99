"""The gate on noisy machines, and on steps that differ by design."""

from collections import Counter
from itertools import permutations, product

import pytest

from commscope.comparison.runs import open_runs
from commscope.gating.limits import Limits
from commscope.gating.statistics.planning import runs_to_pass, runs_to_settle, smallest_limit
from commscope.gating.verdict import judge
from commscope.options.request import Request
from tests.comparison.runs import MS, collective, program_run, stall, steps_run, work

LIMITS = Limits(max_regression=0.05)
ROUGH = [1, 1.1, 0.9, 1.05, 0.95, 1.12, 0.88, 1.03, 0.97]  # a standard deviation of 8%
OTHER_ROUGH = [1, 0.95, 1.12, 0.9, 1.1, 0.97, 1.03, 0.88, 1.05]


def checks(base, new):
    return judge(new if isinstance(new, list) else [new], base if isinstance(base, list) else [base], LIMITS).checks


def verdicts(base, new):
    return [check.verdict for check in checks(base, new)]


def rough_run(factors, compute=80, comm=20, *, calls=1, before=(), **columns):
    return program_run(
        [[*before, work(compute * f), *[collective(comm * f / calls, **columns)] * calls] for f in factors]
    )


def test_exposure_that_only_faster_compute_uncovered_passes():
    exposed, step = checks(steps_run([20] * 5, hidden=40), steps_run([30] * 5, compute=70, hidden=30))
    assert (exposed.verdict, exposed.change, step.verdict) == ("pass", 10 * MS, "pass")
    assert "no regression" in exposed.reasons[0]


def test_faster_compute_excuses_neither_slower_communication_nor_a_longer_step():
    base = steps_run([20] * 5, hidden=40)
    assert verdicts(base, steps_run([30] * 5, compute=70, hidden=40)) == ["fail", "pass"]
    assert verdicts(base, steps_run([30] * 5, compute=77, hidden=30))[0] == "fail"


def test_a_lone_unsteady_run_is_inconclusive_and_says_how_many_would_settle_it():
    for check in checks(rough_run(ROUGH), rough_run(OTHER_ROUGH, 80 * 1.3, 20 * 1.3)):
        assert check.verdict == "inconclusive" and "noisy machine" in check.reasons[0]
        assert f"About {check.runs_needed} runs" in check.reasons[1] and check.runs_needed >= 3


def test_a_lone_baseline_that_met_a_busy_machine_hides_no_regression():
    # The new code communicates for 15% longer, and the machine slowed all of the baseline by 30%.
    busy, new = rough_run(ROUGH, 80 * 1.3, 20 * 1.3), rough_run(OTHER_ROUGH, comm=23)
    for check in checks(busy, new):
        assert check.verdict == "inconclusive" and "slow by chance" in check.reasons[0]
        assert check.interval[1] > check.limit


def test_a_gain_far_beyond_the_unsteadiness_passes():
    assert verdicts(rough_run(ROUGH), rough_run(OTHER_ROUGH, 40, 10)) == ["pass", "pass"]


def test_slower_compute_in_an_unsteady_run_is_never_sure_but_in_several_it_is():
    base, new = (
        [rough_run(f, compute * scale) for f, scale in ((ROUGH, 1), (OTHER_ROUGH, 1.01), (ROUGH, 0.99))]
        for compute in (80, 240)
    )
    assert (verdicts(base[0], new[1])[1], verdicts(base, new)[1]) == ("inconclusive", "fail")


def test_a_steady_lone_run_in_which_everything_is_slower_may_have_had_a_neighbour():
    base = rough_run([1] * 9)
    assert verdicts(base, rough_run([1.2] * 9)) == ["inconclusive"] * 2
    several = [base, rough_run([1.005] * 9), rough_run([0.995] * 9)]
    assert verdicts(several, rough_run([1.2] * 9)) == ["inconclusive"] * 2
    assert verdicts(base, rough_run([1] * 9, compute=96)) == ["pass", "fail"]


def test_a_change_far_beyond_the_unsteadiness_fails():
    assert verdicts(rough_run(ROUGH), rough_run(OTHER_ROUGH, comm=200)) == ["fail", "fail"]


def test_steady_baselines_do_not_vouch_for_an_unsteady_run():
    base = [rough_run([scale] * 9) for scale in (1, 1.005, 0.995)]
    assert verdicts(base, rough_run(ROUGH, 160, 40)) == ["inconclusive"] * 2


@pytest.mark.parametrize("change", [{"bytes": 120_000_000}, {"calls": 2, "bytes": 50_000_000}])
def test_more_bytes_or_calls_need_no_statistics(change):
    assert verdicts(rough_run(ROUGH), rough_run(OTHER_ROUGH, comm=22))[0] == "inconclusive"
    assert verdicts(rough_run(ROUGH), rough_run(OTHER_ROUGH, comm=22, **change))[0] == "fail"


def test_more_bytes_fail_where_noise_hides_them_and_never_pass():
    (exposed, _) = checks(rough_run(ROUGH), rough_run(OTHER_ROUGH, bytes=120_000_000))
    assert exposed.verdict == "fail" and "that adds 4.00 ms" in exposed.reasons[0]
    assert verdicts(rough_run([1] * 9), rough_run([1] * 9, bytes=120_000_000)) == ["inconclusive", "pass"]
    assert verdicts(rough_run(ROUGH), rough_run(OTHER_ROUGH, comm=5, bytes=120_000_000))[0] == "inconclusive"


def test_bytes_that_follow_the_data_are_no_change():
    def run(factors, scale):
        return program_run([[work(80), collective(20 * f * scale, bytes=round(1e8 * f * scale))] for f in factors])

    assert verdicts(run(ROUGH, 1), run(OTHER_ROUGH, 1.07))[0] == "inconclusive"


def test_a_new_stall_in_every_step_is_no_noise():
    base, new = rough_run(ROUGH, before=[stall("load", 1)]), rough_run(OTHER_ROUGH, before=[stall("load", 12)])
    assert verdicts(base, new)[1] == "fail"


def accumulation(first, period=4, steps=10, comm=20, compute=80):
    """Only every so many steps synchronise."""
    syncs = ((first + step) % period == 0 for step in range(steps))
    return program_run([[work(compute), *[collective(comm), work(10)] * sync] for sync in syncs])


@pytest.mark.parametrize(("period", "first"), [(4, 1), (4, 2), (4, 3), (8, 3), (8, 7)])
def test_where_a_capture_of_gradient_accumulation_begins_is_no_change(period, first):
    base, new = accumulation(0, period), accumulation(first, period)
    assert verdicts(base, new) == verdicts(new, base) == ["pass", "pass"]


def test_regressions_in_gradient_accumulation_still_fail():
    assert verdicts(accumulation(0), accumulation(3, comm=24))[0] == "fail"
    assert verdicts(accumulation(0), accumulation(0, period=1)) == ["fail", "fail"]


def test_a_budget_takes_whole_periods_of_accumulation():
    assert judge([accumulation(1, steps=12)], [], Limits(max_exposed_ns=5 * MS)).checks[0].value == 5 * MS


def test_the_only_step_of_its_kind_fails_nothing():
    def run(at, checkpoint_ms):
        return program_run(
            [
                [work(80), collective(20), *[work(checkpoint_ms), collective(1, op="barrier")] * (n == at)]
                for n in range(10)
            ]
        )

    assert verdicts(run(4, 200), run(6, 400))[1] == "inconclusive"


def test_real_repeated_runs(corpus):
    same, more = (open_runs(str(corpus / "testbed" / "gate" / f"{name}*"), Request()) for name in ("same", "more"))
    unchanged = Counter(judge([new], [base], LIMITS).verdict for base, new in permutations(same, 2))
    assert unchanged["fail"] == 0 and unchanged["pass"] >= 27
    assert [judge([new], [base], LIMITS).verdict for base, new in product(same, more)] == ["fail"] * 18


def test_planning():
    # Steady runs pass within one standard error, and the change is within 1.645 more: 2.645 x 1% x sqrt(2).
    assert smallest_limit(0.01, 1, 1) == pytest.approx(0.0374, abs=1e-4)
    assert [runs_to_pass(0.02, limit) for limit in (0.08, 0.05, 0.001)] == [1, 3, None]
    # t(6) x sqrt(2/4) = 2.62, and t(4) x sqrt(2/3) = 3.76.
    assert [runs_to_settle(1, distance, 1) for distance in (50, 3, 0.01)] == [3, 4, None]


def test_captures_cut_to_one_length_cannot_show_that_the_step_held():
    base, new = steps_run([20] * 3, hidden=40, marked=False), steps_run([30] * 3, compute=70, hidden=30, marked=False)
    assert verdicts(base, new) == ["inconclusive"] * 2
