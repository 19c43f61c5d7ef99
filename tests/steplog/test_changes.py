"""Step times in milliseconds, and the changes that a person would see in them."""

import random

import pytest

from commscope.steplog.changes import Changes


def judged(steps_ms, traced=()):
    changes = Changes()
    for step, ms in enumerate(steps_ms):
        changes.add(step, ms * 1e6, step in traced)
    changes.finish()
    long = {own.step: own.excess_ns / 1e6 for own in changes.long_steps}
    return long, [(own.kind, own.first_step, own.last_step, round(own.lost_ns / 1e6)) for own in changes.lasting]


def test_one_long_step_is_a_stall_and_costs_its_excess():
    assert judged([5000, 300] + [100] * 48 + [900] + [100] * 5) == ({50: 800}, [])


@pytest.mark.parametrize(("usual", "long"), [(100, 290), (10_000, 12_400)])
def test_a_stall_takes_200_ms_and_a_quarter_of_a_step(usual, long):
    assert judged([usual] * 50 + [long] + [usual] * 5) == ({}, [])


def test_a_slowdown_has_its_first_and_last_step_and_is_noticed_in_its_eighth():
    assert judged([100] * 50 + [150] * 30 + [100] * 20) == ({}, [("slowdown", 50, 79, 30 * 50)])
    assert judged([100] * 50 + [150] * 7) == ({}, [])
    assert judged([100] * 50 + [150] * 8) == ({}, [("slowdown", 50, None, 8 * 50)])


def test_jitter_just_before_a_slowdown_is_not_its_start():
    assert judged([100] * 47 + [115] * 3 + [400] * 10) == ({}, [("slowdown", 50, None, 10 * 300)])


def test_a_slowdown_made_of_long_steps_is_one_change():
    assert judged([100] * 50 + [900] * 20) == ({}, [("slowdown", 50, None, 20 * 800)])


def test_a_stall_and_a_second_slowdown_inside_a_slowdown_each_pay_for_their_own():
    steps = [100] * 50 + [150] * 20 + [950] + [150] * 19 + [250] * 20 + [100] * 20
    assert judged(steps) == ({70: 800}, [("slowdown", 50, 109, 60 * 50), ("slowdown", 90, 109, 20 * 100)])


def test_traced_steps_are_not_judged():
    assert judged([100] * 50 + [2000] * 10 + [100] * 10, traced=range(50, 60)) == ({}, [])


def test_a_creeping_step_is_a_drift():
    long, [(kind, first, last, lost_ms)] = judged([100] * 500 + [100 + step / 100 for step in range(3000)])
    assert (long, kind, last) == ({}, "drift", None) and 500 <= first < 900
    assert lost_ms == pytest.approx(3000 * 30 / 2, rel=0.03)


@pytest.mark.parametrize(
    "step_ms",
    [
        lambda chance, step: chance.gauss(100, 5),
        lambda chance, step: chance.uniform(500, 1500),  # as with sequences of different lengths
        lambda chance, step: 900 if step % 4 == 3 else 300,
        lambda chance, step: 100 - step / 1000,
    ],
)
def test_a_jobs_own_noise_is_no_change(step_ms):
    chance = random.Random(0)
    assert judged([step_ms(chance, step) for step in range(20_000)]) == ({}, [])
