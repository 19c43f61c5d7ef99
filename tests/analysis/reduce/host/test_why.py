"""Why time is exposed or idle. Times are in microseconds."""

import random
import re
from itertools import pairwise

import pytest

from tests.timelines import US, analyze_rows, comm, compute, host


def reasons(rows):
    why = analyze_rows(rows).why_exposed
    return {name[:-3]: getattr(why, name) / US for name in why.__struct_fields__ if getattr(why, name)}


def test_nothing_was_launched_between_a_collective_and_the_kernel_that_waits_for_it():
    rows = [compute(10, 100, launch=0), comm(100, 160, launch=1), compute(160, 200, launch=2)]
    assert reasons(rows) == {"blocking": 60}


def test_the_compute_beside_a_collective_ran_out():
    rows = [comm(10, 160, launch=0), compute(10, 100, launch=1), compute(160, 200, launch=2)]
    assert reasons(rows) == {"outlasted": 60}


def test_the_host_waited_and_then_ran_before_it_launched_the_next_kernel():
    rows = [compute(10, 100, launch=0), comm(20, 200, launch=1, stream="c"), compute(200, 210, launch=170)]
    rows.append(host("cudaStreamSynchronize", 50, 130))
    assert reasons(rows) == {"host_blocked": 30, "host_busy": 40, "blocking": 30}


def test_with_no_kernel_after_it_or_no_launch_the_reason_is_unknown():
    assert reasons([compute(10, 100, launch=0), comm(100, 160, launch=1)]) == {"unknown": 60}
    assert reasons([compute(10, 100), comm(100, 160), compute(160, 200)]) == {"unknown": 60}


def test_in_a_cpu_run_a_silent_thread_that_goes_on_with_a_collectives_end_was_waiting():
    def run(resumes):
        return [
            compute(0, 100, launch=0),
            comm(100, 9000, launch=100, stream="gloo"),
            compute(resumes, 50_000, launch=resumes),
        ]

    assert reasons(run(9050)) == {"host_blocked": 8900}
    assert reasons(run(40_000)) == {"host_busy": 8900}


def test_idle_time_is_the_hosts_until_the_launch_returns_and_queued_after():
    rows = [compute(10, 100, launch=0), compute(200, 300, launch=130, launch_duration_ns=10 * US), compute(350, 400)]
    why = analyze_rows(rows).why_idle
    assert (why.host_ns, why.queued_ns, why.unknown_ns) == (40 * US, 60 * US, 50 * US)


def test_idle_time_goes_to_the_spans_of_the_thread_that_launches_next():
    rows = [compute(10, 100, launch=0, thread="main"), compute(1100, 1200, launch=1100, thread="main")]
    rows += [host("data", 50, 1000, stream="main"), host("aten::stack", 200, 900, stream="main")]
    rows += [host("aten::stack", 300, 400, stream="main"), host("logger", 0, 2000, stream="other")]
    why = analyze_rows(rows).why_idle
    assert [(s.name, s.kind, s.idle_ns / US, s.self_ns / US) for s in why.spans] == [
        ("data", "annotation", 900, 200),
        ("aten::stack", "operator", 700, 700),
    ]
    assert [(span.name, span.within) for span in why.causes] == [("aten::stack", "data")]


@pytest.mark.parametrize("seed", range(10))
def test_time_under_spans_is_what_counting_each_microsecond_gives(seed):
    dice, rows, spans, now = random.Random(seed), [], [], 0

    def nest(low, high):
        while (low := low + dice.randrange(1, 30)) < high - 2:
            end = dice.randrange(low + 1, high)
            spans.append((f"aten::{dice.choice('abcd')}", low, end))
            nest(low, end)
            low = end

    for _ in range(12):
        launch = now + dice.randrange(0, 40)
        rows.append(compute(launch + 3, now := launch + 3 + dice.randrange(5, 40), launch=launch))
    nest(0, now)
    late = [t for a, b in pairwise(rows) for t in range((a["start_ns"] + a["duration_ns"]) // US, b["launch_ns"] // US)]
    stacks = [[name for name, low, high in spans if low <= t < high] for t in late]
    expected = {
        name: (sum(name in stack for stack in stacks) * US, sum(stack[-1:] == [name] for stack in stacks) * US)
        for name in {name for stack in stacks for name in stack}
    }
    found = analyze_rows([*rows, *(host(*span) for span in spans)]).why_idle.spans
    assert {span.name: (span.idle_ns, span.self_ns) for span in found} == expected


def test_the_finding_tells_launch_gaps_from_stalls_and_skips_wrappers():
    def message(gap, count, span):
        rows = [host("DistributedDataParallel.forward", 0, 10**6)]
        for zero in range(0, count * (gap + 10), gap + 10):
            rows += [host(span, zero + 1, zero + gap), compute(zero + gap + 1, zero + gap + 10, launch=zero + gap)]
        return analyze_rows(rows).findings[0].message

    assert re.search("is then in aten::add for .* in 99 launch gaps of about 50.0 µs", message(50, 100, "aten::add"))
    assert re.search("is then in save for .* in 3 stalls of about 20.0 ms", message(20_000, 4, "save"))


def test_launched_work_that_does_not_start_is_the_devices_fault_and_not_the_hosts():
    rows = []
    for step in range(6):
        zero = 10_000 * step
        for rank in range(3):
            held = 3000 * (rank == 1)
            own = {"step": step, "launch": zero - 100}
            rows += [
                compute(zero + held, zero + held + 5000, rank, **own),
                comm(zero + held + 5000, zero + 10_000, rank, **own),
            ]
    (culprit,) = analyze_rows(rows).stragglers.culprits
    assert (culprit.rank, culprit.cause, culprit.evidence[0].kind) == (1, "device", "queued")


def test_kernels_that_run_slower_beside_a_collective_are_the_cost_of_overlap():
    rows = [compute(100 * n, 100 * n + 100, name="gemm") for n in range(8)]
    rows += [compute(800 + 130 * n, 930 + 130 * n, name="gemm") for n in range(4)] + [comm(800, 1320)]
    result = analyze_rows(rows)
    assert (result.overlap_cost.alone_ns, result.overlap_cost.lost_ns) == (400 * US, 120 * US)
    assert "30.0% longer" in result.findings[0].message
    other_shape = [row | {"grid": str(row["duration_ns"])} for row in rows]
    assert analyze_rows(other_shape).overlap_cost is None


def test_each_phase_has_the_spans_of_its_own_steps():
    rows = []
    for step in range(12):
        at, name = 2000 * step, "load_images" if step in (2, 7, 8) else "load_text"
        own = {"step": step, "thread": "main"}
        rows += [compute(at, at + 100, launch=at, **own), host(name, at + 100, at + 1000, stream="main")]
        rows += [compute(at + 1000, at + 1900, launch=at + 1000, **own)]
        rows += [comm(at + 1900, at + 2000, launch=at + 1001, **own)]
        rows += [host("validation_step", at + 1000, at + 1100, stream="main")] * (name == "load_images")
    causes = [[span.name for span in phase.why_idle.causes] for phase in analyze_rows(rows).phases]
    assert causes == [["load_text"], ["load_images"]]
