import pytest

from commscope.comparison.steady_state import steady_steps
from commscope.result.schema import Step
from tests.lockstep import lockstep
from tests.timelines import analyze_rows


def steps_of(durations, ranks=None):
    return [
        Step(step=n, exposed_comm_ns=0, duration_ns=time, ranks=ranks[n] if ranks else 2)
        for n, time in enumerate(durations)
    ]


@pytest.mark.parametrize(
    ("durations", "warmup", "partial"),
    [
        ([100], [], []),
        ([100, 100], [0], []),
        ([102, 100, 101], [], []),
        ([120, 100, 101], [0], []),
        ([900, 300, 150, 101, 100, 99, 100, 100], [0, 1, 2], []),
        ([900, 800, 700, 600, 100, 100], [0, 1, 2], []),  # never more than half
        ([100, 100, 100, 500, 100, 100], [0], []),  # a later slow step is no warm-up
        ([100, 200, 100, 200, 100, 200, 100, 200, 100, 100], [0], []),  # nor is a pattern
        ([100, 100, 100, 100, 0], [0], [4]),
    ],
)
def test_what_is_left_out(durations, warmup, partial):
    steady = steady_steps(steps_of(durations))
    assert (steady.warmup, steady.partial) == (warmup, partial)
    assert sorted([*steady.indexes, *warmup, *partial]) == list(range(len(durations)))


def test_a_step_that_some_ranks_lack_is_partial():
    assert steady_steps(steps_of([100] * 4, ranks=[2, 2, 2, 1])).partial == [3]


def test_the_only_prefill_is_kept():
    phases = ["prefill", "decode", "decode", "decode", "decode"]
    steps = [Step(step=n, exposed_comm_ns=0, duration_ns=100, ranks=1, phase=phase) for n, phase in enumerate(phases)]
    assert steady_steps(steps).by_phase == {"prefill": [0], "decode": [2, 3, 4]}


def test_steps_of_unknown_length_give_nothing():
    assert steady_steps(steps_of([None, None])).by_phase == {}


def test_a_step_that_the_capture_cut_short_is_left_out():
    rows = lockstep(steps=4) + lockstep(steps=1, work=200, transfer=100, start=44_000)
    rows[-8:] = [row | {"step": 4} for row in rows[-8:]]
    steady = steady_steps(analyze_rows(rows).steps)
    assert (steady.warmup, steady.partial) == ([0], [4])
