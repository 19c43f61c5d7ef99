"""A claim is made only as far as its evidence goes. Each run has a planted truth, and times in microseconds."""

import json
from itertools import product

import pytest

from tests.lockstep import lockstep, named
from tests.timelines import US, analyze_files, analyze_rows, comm, compute, event, host, notes_of

STEPS, STEP = 6, 16_000


def late_host(*spans):
    """Rank 1 idles for the first 5 ms of each step but the first. `spans` are (name, length, thread) in that time."""
    rows = lockstep(4, STEPS, idle={(1, step): 5000 for step in range(1, STEPS)})
    rows = [row | {"launch_ns": row["start_ns"] - US, "thread": "main"} for row in rows]
    for step in range(1, STEPS):
        began = 11_000 + (step - 1) * STEP
        rows += [host(name, began, began + length, 1, stream=thread) for name, length, thread in spans]
    rows += [host("setup", 0, 1, rank, stream="main") for rank in range(4)]
    return analyze_rows(rows).stragglers.culprits[0]


def test_a_span_that_covers_the_stall_is_its_evidence():
    culprit = late_host(("load_batch", 4900, "main"), ("lock.acquire", 5000, "progress bar"))
    assert (culprit.rank, culprit.cause) == (1, "host")
    assert [(item.name, item.time_ns // item.steps) for item in culprit.evidence] == [("load_batch", 4900 * US)]


@pytest.mark.parametrize("span", [("lock.acquire", 5000, "progress bar"), ("log_metrics", 2000, "main")])
def test_a_span_on_an_idle_thread_or_under_half_of_the_stall_is_none(span):
    assert late_host(span).evidence == []


def test_of_frames_with_the_same_times_the_innermost_leads():
    culprit = late_host(("train.py(1): <module>", 4900, "main"), ("train.py(9): tokenize", 4900, "main"))
    assert culprit.evidence[0].name == "train.py(9): tokenize"


def test_garbage_collection_stops_every_thread():
    assert late_host(("Python GC", 4900, "worker")).evidence[0].name == "Python GC"


def blocks(of_rank, **columns):
    """`of_rank` gives a rank's kernels, as (length, grid)."""
    rows, longest = [], max(sum(length for length, _ in of_rank(rank)) for rank in range(4))
    for step in range(STEPS):
        for rank in range(4):
            now = step * (longest + 1000)
            for length, grid in of_rank(rank):
                rows.append(compute(now, now := now + length, rank, name="attention", grid=grid, step=step, **columns))
            rows.append(comm(now, (step + 1) * (longest + 1000), rank, step=step, bytes=1024, **columns))
    return analyze_rows([row | {"launch_ns": row["start_ns"] // 1000} for row in rows])


@pytest.mark.parametrize(
    ("kernels", "rule"),
    [([(3000, "8")] * 4, "more_work"), ([(3000, "8"), (9000, "24")], "more_work"), ([(6000, "8")] * 2, "slow_device")],
)
def test_more_or_larger_kernels_are_no_slow_device(kernels, rule):
    document = blocks(lambda rank: kernels if rank == 3 else [(3000, "8")] * 2, stream="7")
    assert named(document) == [(3, "compute", rule)]
    assert ("temperature" in document.findings[0].next_step) == (rule == "slow_device")
    (shown,) = document.findings[0].evidence
    assert (shown.name, shown.rank, shown.steps, shown.ns) == ("attention", 3, [*range(STEPS)], STEPS * 12_000 * US)


def slow_step_4(with_copy, **columns):
    rows = lockstep(4, 4, transfer=3000, **columns)
    for step, (start, transfer) in enumerate([(52_000, 12_000), (74_000, 3000), (87_000, 3000)], 4):
        rows += [row | {"step": step} for row in lockstep(4, 1, transfer=transfer, start=start, **columns)]
    copies = [event("copy", 62_000, 73_000, rank, step=4, stream="9", direction="d2h") for rank in range(4)]
    return analyze_rows(rows + copies * with_copy)


def test_a_copy_beside_a_slow_transfer_comes_before_a_bad_link():
    assert named(slow_step_4(False)) == [(None, "network", "slow_step")]
    document = slow_step_4(True)
    assert named(document) == [(None, "copy", "beside_copy")]
    assert all("link" not in finding.message + finding.next_step for finding in document.findings)


def test_one_late_step_that_is_not_slow_names_nobody():
    """It is 9% of one step in three, and so 3% of the run; but it would not hold with one step fewer."""
    assert named(analyze_rows(lockstep(4, 3, extra={(1, 1): 990}))) == []


def test_the_verdict_names_a_rank_only_if_fixing_it_saves_two_percent():
    for steps, is_named in ((10, True), (100, False)):
        document = analyze_rows(lockstep(4, steps, extra={(2, 5): 11_000}))
        assert named(document) == [(2, "compute", "slow_step")] and ("rank 2" in document.verdict) == is_named
        assert [f.in_verdict for f in document.findings if f.code == "straggler"] == [is_named]


def test_a_few_large_copies_are_not_too_small():
    def limit(large):
        rows = [event("copy", n * 10, n * 10 + 2, direction="h2d", bytes=512) for n in range(200)]
        rows += [
            event("copy", 2000 + n * 10_000, 12_000 + n * 10_000, direction="h2d", bytes=10**7) for n in range(large)
        ]
        return analyze_rows([*rows, compute(30_000, 31_000)]).copies[0].limit

    assert (limit(0), limit(2)) == ("small_copies", "link")


@pytest.mark.parametrize(
    ("kernel", "tool", "other"),
    [
        ("nvjet_tst", "nccl-tests", "hccl"),
        ("aclnnMatmul", "hccl_test", "nccl"),
        ("fusion.1", "a bandwidth test", "ccl"),
    ],
)
def test_next_steps_name_the_vendors_own_tools(kernel, tool, other):
    rows = lockstep(4, 4, transfer=3000) + [r | {"step": 4} for r in lockstep(4, 1, transfer=12_000, start=52_000)]
    document = analyze_rows([row | {"name": kernel} if row["kind"] == "compute" else row for row in rows])
    assert tool in (next_step := document.stragglers.culprits[0].next_step) and other not in next_step


def replicas(folder, slow_ns, between):
    """Two replicas of two ranks each count from 0. The second computes for longer. `between` joins them in a group."""
    for replica, rank in product(range(2), range(2)):
        events, work = [], 10_000 + slow_ns * replica
        length = (10_000 + slow_ns if between else work) + 1100
        for step in range(6 if replica or between else 12):
            now, inner = step * length, {"Process Group Name": "0", "Process Group Ranks": "[0, 1]"}
            outer = {"Process Group Name": f"quorum_rank_{rank}", "Process Group Ranks": f"[{rank}, {rank + 2}]"}
            spans = [("user_annotation", f"ProfilerStep#{step}", now, length, {}), ("kernel", "gemm", now, work, {})]
            spans.append(("kernel", "ncclDevKernel_AllGather", now + work, 100, inner))
            spans.append(
                (
                    "kernel",
                    "ncclDevKernel_AllReduce",
                    now + work + 100,
                    length - work - 100,
                    outer if between else inner,
                )
            )
            events += [
                {"ph": "X", "cat": c, "name": n, "ts": t, "dur": d, "pid": 0, "tid": 7, "args": a}
                for c, n, t, d, a in spans
            ]
        header = {"host_name": f"node-{replica}", "distributedInfo": {"rank": rank, "world_size": 2}}
        (folder / f"replica{replica}").mkdir(exist_ok=True)
        (folder / f"replica{replica}" / f"rank{rank}.json").write_text(json.dumps({**header, "traceEvents": events}))
    return analyze_files(folder)


def test_replicas_that_share_a_group_are_one_job(tmp_path):
    document = replicas(tmp_path, 5000, between=True)
    assert {(c.rank, c.host) for c in document.stragglers.culprits} == {(2, "node-1"), (3, "node-1")}
    assert len(document.steps) == 6 and "several_jobs" not in notes_of(document)


def test_a_slower_job_beside_another_has_no_slow_steps(tmp_path):
    document = replicas(tmp_path, 5000, between=False)
    assert "several_jobs" in notes_of(document) and len(document.steps) == 18
    assert not any(step.slow for step in document.steps) and not document.stragglers.culprits
