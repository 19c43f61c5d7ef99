"""Logs that grow, and logs that are damaged."""

import random

import pytest

from commscope.base.errors import CommscopeError
from commscope.capture.monitor.log_file import LogFile
from commscope.monitoring.course import course_of
from commscope.monitoring.run import MonitoredRun
from commscope.reports.json import render_json
from commscope.steplog import slots
from sample_traces.simulator.step_logs import BEGAN_NS, Logs


def test_logs_read_as_they_grow_by_any_number_of_bytes_give_the_same_and_are_read_once(tmp_path):
    logs = Logs(noise=0.02).delay(2, 90, 800, function="f").delay(1, 150, 200, last=199, timer="loader")
    contents = {path: path.read_bytes() for path in sorted(logs.write(tmp_path).iterdir())}
    whole, run, chance = MonitoredRun(str(tmp_path)).refresh(), MonitoredRun(str(tmp_path)), random.Random(0)
    sizes = {path: 200 * bool(at) for at, path in enumerate(contents)}  # rank 0 comes late
    while any(sizes[path] < len(contents[path]) + 1500 for path in contents):
        for path, content in contents.items():
            path.write_bytes(content[: sizes[path]])
            sizes[path] += chance.randrange(1500)
        assert {own.rank for own in run.refresh(BEGAN_NS).incidents if not own.pending} <= {1, 2}
    assert run.refresh() == whole and len(whole.incidents) == 2
    assert run.attempts[0][0].bytes_read == sum(map(len, contents.values()))


@pytest.mark.parametrize("seed", range(30))
def test_no_damage_past_the_header_stops_the_reader(tmp_path, seed):
    chance = random.Random(seed)
    for path in Logs().delay(1, 90, 800, function="f").delay(1, 150, 50, last=199).write(tmp_path).iterdir():
        content = bytearray(path.read_bytes())
        for _ in range(60):
            content[chance.randrange(4 * slots.SLOT_BYTES, len(content))] = chance.randrange(256)
        path.write_bytes(content)
    status = (run := MonitoredRun(str(tmp_path))).refresh()
    assert render_json(status) and course_of(run, status) and "dropped_events" in [note.code for note in status.notes]


def test_a_log_of_a_later_version_is_refused_and_a_stray_is_noted(tmp_path):
    folder = Logs(ranks=2).write(tmp_path)
    (folder / "rank1.0.steplog").write_bytes(b"no log" * 20)
    assert "rank1.0.steplog is not a step log." in [own.message for own in MonitoredRun(str(tmp_path)).refresh().notes]
    (folder / "rank0.0.steplog").write_bytes(b"commscope step log 2\n".ljust(88, b"\0"))
    with pytest.raises(CommscopeError, match="later release"):
        MonitoredRun(str(tmp_path)).refresh()


def write(log, steps, note=None):
    for step in steps:
        if note:
            log.add(note)
        log.add(slots.Slot(slots.STEP, 0, step, BEGAN_NS + (step + 1) * 10**8, 100_000))
        log.flush()


@pytest.fixture
def log(tmp_path):
    return LogFile(tmp_path / "20260307-025000.000", {"rank": 0, "world_size": 1, "began_ns": BEGAN_NS})


def test_at_its_cap_a_log_drops_its_oldest_steps_and_the_reader_says_so(log, tmp_path, monkeypatch):
    monkeypatch.setattr(slots, "PART_BYTES", 100 * slots.SLOT_BYTES)
    write(log, range(1000))
    assert sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= 4 * slots.PART_BYTES
    status = MonitoredRun(str(tmp_path)).refresh()
    assert (status.step, status.efficiency.effective_fraction, status.notes[0].code) == (999, 1, "truncated")


def test_notes_on_every_step_leave_it_under_100_bytes_a_step(log, tmp_path):
    write(log, range(3000), {"overdue": {"step": 0, "seen_ns": 1, "stack": ["x" * 600]}})
    assert next(tmp_path.glob("*/*")).stat().st_size <= 100 * 3000


def test_a_full_disk_is_one_warning_and_no_step_is_lost_once_there_is_room(log, tmp_path, capsys):
    write(log, range(20))
    (path,) = tmp_path.glob("*/*")
    kept = path.rename(tmp_path / "kept")
    path.symlink_to("/dev/full")
    write(log, range(20, 40))
    kept.rename(path)
    write(log, range(40, 50))
    status = MonitoredRun(str(tmp_path)).refresh()
    assert (status.step, status.notes, capsys.readouterr().err.count("No space left")) == (49, [], 1)
