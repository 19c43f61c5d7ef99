"""The simulator's answers against sums worked out on paper.

With the defaults a layer takes 2 ms forward and 4 ms backward, the input copy 0.1 ms and the optimizer 1 ms.
A 100 MB gradient bucket takes 0.5 ms within a host and 2 ms between hosts.
"""

from dataclasses import replace

import numpy as np
import pytest

from sample_traces.simulator import (
    FasterOp,
    HostStall,
    HotExpert,
    Job,
    Serving,
    SlowCopy,
    SlowDevice,
    SlowLink,
    simulate,
)

US, MS = 1_000, 1_000_000
IDEAL = {"noise": 0, "jitter_ns": 0, "gap_ns": 0, "latency_ns": 0, "copy_latency_ns": 0}


def ideal(**changes):
    return simulate(Job(**IDEAL | {"dp": 2, "steps": 1} | changes))


def test_only_the_last_gradient_bucket_is_exposed():
    run = ideal(steps=2)
    step_ns = 100 * US + 12 * MS + 500 * US + 1 * MS
    assert run.step_ns.tolist() == [[step_ns, 5 * US + step_ns]] * 2  # a later step includes its first launch
    assert run.comm_ns.tolist() == [2 * MS] * 2
    assert run.exposed_comm_ns.tolist() == [1 * MS] * 2
    assert run.exposed_copy_ns.tolist() == [200 * US] * 2
    assert run.idle_ns.tolist() == [5 * US] * 2


@pytest.mark.parametrize(
    ("changes", "exposed_us"),
    [
        ({"overlap": False}, 2 * 500),
        ({"ranks_per_host": 1}, 2000),
        ({"bytes_scale": 3}, 1500),
        ({"bandwidth_scale": 2}, 250),
        ({"latency_ns": 7 * US}, 507),
        ({"latency_ns": 7 * US, "grad_norm": True}, 507 + 7),
        ({"compute_scale": 0.1}, 2 * 500 - 400),  # the first bucket outlasts the second layer's backward pass
        ({"dp": 1, "tp": 2}, 8 * 80),
        ({"ep": 2, "expert_bytes": 8192 * 25_000}, 8 * 1024 + 500),
        ({"faults": (SlowLink(1, 3),)}, 1500),
        ({"faults": (FasterOp("all_reduce", 2),)}, 250),
        ({"faults": (FasterOp("all_reduce", 2, axis="tp"),)}, 500),
    ],
)
def test_exposed_communication(changes, exposed_us):
    assert ideal(**changes).exposed_comm_ns.tolist() == [exposed_us * US] * 2


def test_a_slow_device_makes_its_peer_wait():
    fault = SlowDevice(1, 1.5)
    run = ideal(faults=(fault,))
    # Rank 1's buckets are ready at 12 and 18 ms. Rank 0's start at 8 ms and, behind the first, at 12.5 ms.
    assert run.delays_ns.tolist() == [4 * MS, 5500 * US]
    assert run.collectives()["last_rank"].to_pylist() == [1, 1]
    assert run.wait_ns.tolist() == [9500 * US, 0]
    assert run.exposed_comm_ns.tolist() == [6500 * US, 500 * US]
    assert run.saving_ns(fault) == (6 * MS + 6500 * US) / 2  # only rank 1 has a slow optimizer too


@pytest.mark.parametrize(
    ("fault", "saving_ns"),
    [
        (HostStall(1, 30 * MS, steps=(1,)), 30 * MS),
        (SlowCopy(0, 21, steps=(1, 2)), 2 * 2 * MS),
        (SlowLink(0, 2), 3 * 500 * US),
        (FasterOp("all_reduce", 2), -3 * 250 * US),
    ],
)
def test_saving_is_the_same_whether_or_not_the_fault_is_planted(fault, saving_ns):
    assert ideal(steps=3, faults=(fault,)).saving_ns(fault) == saving_ns
    assert ideal(steps=3).saving_ns(fault) == saving_ns


def test_a_host_that_runs_ahead_hides_a_short_stall():
    assert ideal(steps=3, run_ahead=True).saving_ns(HostStall(1, 5 * MS, steps=(2,))) == 0


@pytest.mark.parametrize("schedule", ["1f1b", "gpipe"])
@pytest.mark.parametrize(("stages", "microbatches"), [(2, 1), (4, 2), (4, 8)])
def test_a_pipeline_has_the_textbook_bubble(schedule, stages, microbatches):
    run = ideal(dp=1, pp=stages, layers=1, microbatches=microbatches, activation_bytes=0, schedule=schedule)
    assert run.window_ns[0] == 100 * US + (microbatches + stages - 1) * 6 * MS + 1 * MS
    assert run.exposed_comm_ns[0] == (stages - 1) * 6 * MS


def test_a_hot_expert_takes_tokens_from_its_peer():
    run = ideal(ep=2, layers=1, faults=(HotExpert(0, 3),))
    experts_ns = 0.45 * 6 * MS
    assert run.compute_ns.tolist() == [7 * MS + experts_ns / 2, 7 * MS - experts_ns / 2]


def test_groups_follow_megatrons_order():
    groups = ideal(tp=2, dp=4, ep=2, pp=2).groups
    assert (groups["tp-5"], groups["dp-3"]) == ([10, 11], [9, 11, 13, 15])
    assert (groups["ep-1"], groups["pp-3"]) == ([4, 6], [3, 11])


def test_faults_leave_the_noise_as_it_was():
    job = Job(tp=2, dp=4, ep=2, pp=2, microbatches=2, steps=2, step_noise=0.02, run_noise=0.02)
    faults = (SlowDevice(3, 2), SlowLink(5, 4), HostStall(9, 9 * MS), SlowCopy(0, 5), HotExpert(1, 2))
    changed = simulate(job).compute_ns != simulate(replace(job, faults=faults)).compute_ns
    assert np.flatnonzero(changed).tolist() == [1, 3]


def test_run_noise_scales_a_run_and_step_noise_a_step():
    steps_ns = ideal(steps=3, run_noise=0.1).step_ns[0]
    assert steps_ns[1] == steps_ns[2] != ideal(steps=3).step_ns[0, 2]
    assert ideal(steps=300, step_noise=0.02).step_ns[0].std() == pytest.approx(0.02 * 13.6 * MS, rel=0.15)


@pytest.mark.parametrize(
    ("kv_load", "exposed_us", "idle_us"),
    [
        ("none", 0, 0),
        ("hidden", 0, 0),
        ("saturated", 2048, 0),
        ("pageable", 3 * 2048, 7 * 5 + 5),  # each copy holds up the next launch
        ("slow_submit", 2048, 8 * 1005 - 7 * 256),
    ],
)
def test_kv_loads(kv_load, exposed_us, idle_us):
    """Eight copies of 8 MiB at 32.768 GB/s take 256 us each."""
    run = simulate(Serving(**IDEAL, layers=1, requests=1, decodes=0, copy_gb_s=32.768, kv_load=kv_load))
    token_ids_ns, embedding_launch_ns = 125, 5 * US - 125
    assert run.exposed_copy_ns.tolist() == [token_ids_ns + exposed_us * US] * 2
    assert run.idle_ns.tolist() == [embedding_launch_ns + idle_us * US] * 2


def test_small_kv_copies_each_pay_the_latency():
    changes = {"copy_latency_ns": 5 * US, "copy_gb_s": 32.768}
    run = simulate(Serving(**IDEAL | changes, layers=1, requests=1, decodes=0, kv_load="small"))
    assert run.exposed_copy_ns[0] == 5125 + 2048 * 6 * US


@pytest.mark.parametrize(
    "changes",
    [
        {"ep": 3},
        {"faults": (SlowDevice(4, 2),)},
        {"faults": (SlowLink(0, 2, steps=(6,)),)},
        {"faults": (HotExpert(0, 2),)},
    ],
)
def test_a_job_that_makes_no_sense_is_refused(changes):
    with pytest.raises(ValueError):
        Job(**changes)
