"""Steps of 100 ms, which take 150 from step 300 on. Rank 0 looks after every step."""

import pytest

from commscope.capture.monitor import trigger
from commscope.capture.settings import Settings
from commscope.steplog.slots import SAVED, STEP, Slot


@pytest.fixture
def ordered(tmp_path, monkeypatch):
    monkeypatch.setattr(trigger.other_profilers, "has_been_used", bool)

    def run(starved_ms=lambda step: 0, saves=()):
        own = trigger.Trigger(Settings.of(tmp_path, 5, 5, None, None, 5, monitor=True, capture_every=600), 0.5)
        windows = []
        for step in range(400):
            took_us, starved_us = 1000 * (100 if step < 300 else 150), 1000 * starved_ms(step)
            own.add(Slot(STEP, SAVED * (step in saves), step, 0, took_us, starved_us=starved_us))
            windows.append(own.window(step + 1))
        return [window for window in windows if window and window.reason == "slowdown"]

    return run


def test_a_slowdown_is_recorded_unless_it_is_a_wait_for_a_core(ordered):
    assert len(ordered()) == 1
    assert ordered(lambda step: 50 * (step >= 300)) == []
    assert ordered(lambda step: 100 * (step >= 300 and step % 3 == 0)) == []  # that comes and goes
    assert len(ordered(lambda step: 5000 * (step == 305))) == 1


def test_a_window_waits_for_a_checkpoint_that_is_due(ordered):
    due = ordered()[0].first + 2
    assert [own.first for own in ordered(saves=(due - 200, due - 100, due))] == [due + 2]
    assert len(ordered(saves=range(0, 400, 4))) == 1
