"""Simulated logs with planted faults. A step takes 100 ms."""

import pytest

from commscope.monitoring.run import MonitoredRun
from sample_traces.simulator.step_logs import EVALUATED, OVERDUE, SAVED, Logs


def status_of(logs, folder, **options):
    logs.write(folder, **options)
    return MonitoredRun(str(folder)).refresh(logs.ended_ns + round(1e9 * options.get("open_s", 0)))


def told(status):
    return [(own.kind, own.first_step, round(own.lost_ns / 1e6), own.rank, own.cause) for own in status.incidents]


def test_a_stall_has_its_time_cost_rank_cause_and_function(tmp_path):
    logs = Logs().delay(2, 150, 800, function="train.py(60): upload")
    (incident,) = (status := status_of(logs, tmp_path)).incidents
    assert told(status) == [("stall", 150, 800, 2, "host")]
    assert (incident.began_at, incident.function) == ("2026-03-07T02:50:15Z", "train.py(60): upload")


@pytest.mark.parametrize(
    ("plant", "rank", "cause", "says"),
    [
        (lambda logs: logs.delay(1, 150, 800, timer="loader"), 1, "host", "800 ms longer on its data loader"),
        (lambda logs: logs.delay(1, 150, 800), 1, None, "does not show with what"),
        (lambda logs: logs.delay(1, 150, 800, function="f", on_host=False), 1, None, "its host or its device"),
        (lambda logs: logs.delay(1, 150, 800, function="f", seen_ns=10**8), 1, None, "does not show with what"),
        (lambda logs: logs.delay(None, 150, 800), None, None, "Every rank on record had"),
        (lambda logs: logs.delay(1, 150, 400).delay(2, 150, 400), None, None, "does not show which rank"),
        (lambda logs: logs.delay(1, 150, 800, timer="starved"), None, "host", "for a CPU core, most of all rank 1"),
    ],
)
def test_a_stall_is_explained_only_as_far_as_the_log_goes(tmp_path, plant, rank, cause, says):
    status = status_of(plant(Logs()), tmp_path)
    assert told(status) == [("stall", 150, 800, rank, cause)] and says in status.incidents[0].message


def test_no_rank_is_named_when_the_late_one_has_no_log(tmp_path):
    status = status_of(Logs().delay(0, 150, 800), tmp_path, ranks=[1, 2, 3])
    assert told(status) == [("stall", 150, 800, None, None)]
    assert [(note.code, note.count) for note in status.notes] == [("missing_ranks", 1)]


def test_a_rank_that_was_not_seen_is_not_named_by_elimination(tmp_path):
    Logs().delay(None, 150, 800).write(tmp_path)
    unseen = Logs()
    unseen.steps_ms[150] += 800
    assert told(status_of(unseen, tmp_path, ranks=[3])) == [("stall", 150, 800, None, None)]


def test_with_no_trace_the_first_steps_of_a_slowdown_name_its_rank(tmp_path):
    status = status_of(Logs().delay(3, 100, 200, last=149, timer="loader"), tmp_path)
    assert told(status) == [("slowdown", 100, 50 * 200, 3, "host")]


def test_a_slowdown_that_the_log_cannot_explain_says_so_and_waits_for_its_trace_only_so_long(tmp_path):
    (early,) = status_of(Logs(steps=130).delay(None, 100, 50, last=129), tmp_path, ending=None).incidents
    (late,) = status_of(Logs(steps=500).delay(None, 100, 50, last=499), tmp_path, ending=None).incidents
    assert (early.pending, late.pending, late.last_step, late.rank, early.id) == (True, False, None, None, late.id)
    assert "no trace of it" in late.message and "commscope capture" in late.next_step


def test_checkpoints_and_evaluations_cost_time_and_are_no_incidents_unless_they_grow(tmp_path):
    logs = Logs()
    for step, ms in ((49, 2000), (99, 2500), (149, 2000), (199, 9000)):
        logs.delay(0, step, ms, timer="checkpoint")
    logs.delay(None, 220, 5000).flags[220] = EVALUATED
    status = status_of(logs, tmp_path)
    assert told(status) == [("stall", 199, 7000, 0, "host")]
    lost = status.efficiency.lost
    assert (lost.checkpoints_ns, lost.evaluations_ns, lost.stalls_ns) == (8500e6, 5000e6, 7000e6)
    assert (status.efficiency.effective_ns, status.efficiency.wall_ns) == (30e9, 50.5e9)


def test_a_stall_beside_a_routine_checkpoint_is_not_laid_on_the_rank_that_saves(tmp_path):
    logs = Logs().delay(0, 49, 500, timer="checkpoint").delay(0, 99, 500, timer="checkpoint").delay(2, 98, 1200)
    assert told(status_of(logs, tmp_path)) == [("stall", 98, 1200, 2, None)]


def test_a_checkpoint_that_used_to_be_too_short_to_notice_can_grow(tmp_path):
    logs = Logs().delay(0, 49, 20, timer="checkpoint").delay(0, 99, 3020, timer="checkpoint")
    assert told(status_of(logs, tmp_path)) == [("stall", 99, 3000, 0, "host")]


def test_a_job_that_saves_in_every_step_still_has_its_stalls(tmp_path):
    logs = Logs().delay(2, 150, 800)
    logs.flags[:] = SAVED
    assert told(status_of(logs, tmp_path)) == [("stall", 150, 800, 2, None)]


@pytest.mark.parametrize(
    ("steps", "incidents"),
    [
        ([60, 120, 180, 240], []),
        ([60, 120, 141, 180, 240], [141]),
        ([60, 90, 120], [60, 90, 120]),
        ([40, 77, 140, 240], [40, 77, 140, 240]),
    ],
)
def test_pauses_are_routine_while_they_keep_their_schedule(tmp_path, steps, incidents):
    logs = Logs()
    for step in steps:
        logs.delay(0, step, 500)
    assert [own.first_step for own in status_of(logs, tmp_path).incidents] == incidents


@pytest.mark.parametrize(("open_s", "state", "incidents"), [(50, "running", []), (70, "hung", ["hang"])])
def test_a_step_that_does_not_end_for_a_minute_is_a_hang(tmp_path, open_s, state, incidents):
    status = status_of(Logs(), tmp_path, ending=OVERDUE, open_s=open_s)
    assert (status.state, [own.kind for own in status.incidents]) == (state, incidents)


def test_a_log_that_just_stops_is_silent_and_no_hang(tmp_path):
    (logs := Logs()).write(tmp_path, ending=None)
    status = MonitoredRun(str(tmp_path)).refresh(logs.ended_ns + 120 * 10**9)
    assert (status.state, status.incidents) == ("silent", [])


def test_a_restarted_job_continues_the_history_and_pays_for_the_hang_and_the_restart_once(tmp_path):
    (first := Logs()).write(tmp_path, ending=OVERDUE, open_s=100)
    second = Logs(began_ns=first.ended_ns + 130 * 10**9).delay(None, 0, 10_000).delay(1, 50, 800)
    status = status_of(second, tmp_path)
    assert told(status) == [("hang", 300, 100_000, None, None), ("stall", 350, 800, 1, None)]
    assert (status.step, status.efficiency.lost.restarts_ns, status.efficiency.effective_ns) == (599, 40e9, 60e9)
    assert status.efficiency.wall_ns == second.ended_ns - first.began_ns


def test_too_few_steps_give_no_efficiency(tmp_path):
    status = status_of(Logs(steps=8), tmp_path)
    assert (status.efficiency.effective_fraction, status.step_ns) == (None, None)
