"""Simulated GPU traces of a slowdown, beside a healthy one."""

from dataclasses import replace

import pytest

from commscope.monitoring.trace_blame import Documents, blame_window
from commscope.options.request import Request
from sample_traces.simulator import Job, SlowDevice, SlowLink, simulate

JOB = Job(dp=4, steps=5)


def blamed(tmp_path, faults, before=(), added_ns=None):
    runs = [simulate(replace(JOB, faults=own)) for own in (faults, before)]
    for run, name in zip(runs, ("slow", "healthy"), strict=True):
        run.write_kineto(tmp_path / name)
    slow, healthy = (Documents(Request()).of(sorted((tmp_path / name).iterdir())) for name in ("slow", "healthy"))
    return blame_window(slow, healthy, added_ns or runs[0].step_ns.mean() - runs[1].step_ns.mean())


@pytest.mark.parametrize(
    ("faults", "rank", "cause"),
    [
        ((SlowDevice(2, 1.5),), 2, "compute"),
        (tuple(SlowDevice(rank, 1.5) for rank in range(4)), None, "compute"),
        ((SlowLink(1, 20),), None, "network"),  # one group cannot show whose link it is
    ],
)
def test_what_has_grown_is_named(tmp_path, faults, rank, cause):
    blame = blamed(tmp_path, faults)
    assert (blame.rank, blame.cause) == (rank, cause)


def test_a_rank_that_was_as_slow_while_the_job_was_healthy_is_not_blamed(tmp_path):
    always = SlowDevice(2, 1.5)
    assert blamed(tmp_path, (always, SlowLink(1, 20)), before=(always,)).rank is None
    assert blamed(tmp_path / "same", (always,), before=(always,), added_ns=10**7).cause is None
