"""The change in the steps that ran without the profiler."""

from dataclasses import replace

import pytest
from msgspec import structs

from commscope.diffing.diff import diff_runs
from commscope.result.schema import Unprofiled
from tests.comparison.runs import MS, steps_run


def timed(after_ms, before_ms=()):
    run, steps = steps_run([20] * 3), ([ms * MS for ms in own] for own in (before_ms, after_ms))
    about = structs.replace(run.document.run, unprofiled=Unprofiled(before_ns=next(steps), after_ns=next(steps)))
    return replace(run, document=structs.replace(run.document, run=about))


def test_the_change_has_welchs_interval():
    # Each variance is 10/9, so the standard error is 0.471 ms. Student's t for 18 degrees is 2.101.
    diff = diff_runs(timed([99, 101] * 5), timed([79, 81] * 5))
    assert (diff.measured.change_ns, diff.measured.base_steps) == (-20 * MS, 10)
    assert diff.measured.high_ns - diff.measured.change_ns == pytest.approx(0.990 * MS, rel=0.01)
    assert "Without the profiler, the mean step fell from 100 ms to 80.0 ms" in diff.headline


def test_a_change_within_the_noise_is_not_called_a_fall():
    headline = diff_runs(timed([90, 110] * 5), timed([89, 109] * 5)).headline
    assert "within its noise" in headline and "mean step fell" not in headline


def test_steps_before_the_window_count_only_if_too_few_follow_it():
    assert diff_runs(timed([100] * 10, [900]), timed([80] * 10)).measured.change_ns == -20 * MS
    assert diff_runs(timed([100] * 9, [200]), timed([80] * 10)).measured.change_ns == -30 * MS


def test_nothing_is_said_unless_both_runs_have_enough_steps():
    for other in (steps_run([20] * 3), timed([80] * 6, [80] * 3)):
        diff = diff_runs(timed([100] * 10), other)
        assert diff.measured is None and "Without the profiler" not in diff.headline
