"""Each rule that names a culprit, or spares one, with a run that needs it."""

import random

import pytest

from benchmarks.blame_accuracy import trial
from commscope.result.phrases import cause_phrase
from tests.lockstep import lockstep, named
from tests.timelines import US, analyze_files, analyze_rows, comm, compute, host


def test_a_device_that_is_always_slow():
    document = analyze_rows(lockstep(extra={(2, step): 1000 for step in range(10)}))
    assert named(document) == [(2, "compute", "slow_device")]
    assert document.stragglers.culprits[0].cost_ns == 10_000 * US


def test_a_slow_device_behind_a_slower_one():
    extra = {(rank, step): ns for rank, ns in ((1, 3000), (2, 2000)) for step in range(10)}
    assert named(analyze_rows(lockstep(8, extra=extra))) == [(1, "compute", "slow_device"), (2, "compute", "masked")]


def test_a_host_that_is_late_in_most_steps():
    assert named(analyze_rows(lockstep(idle={(1, step): 1200 for step in range(1, 8)}))) == [(1, "host", "most_steps")]


def test_a_stall_that_makes_its_step_slow():
    assert named(analyze_rows(lockstep(idle={(3, 4): 3000}))) == [(3, "host", "slow_step")]


@pytest.mark.parametrize(("scale", "culprits"), [(1, [(3, "host", "stall")]), (0.2, [])])
def test_in_two_steps_a_stall_counts_unless_it_is_mere_jitter(scale, culprits):
    assert named(analyze_rows(lockstep(steps=2, idle={(3, 1): 1500 * scale}, work=10_000 * scale))) == culprits


@pytest.mark.parametrize(("kind", "rules"), [("extra", {"adds_up"}), ("idle", set())])
def test_delays_that_wander_add_up_sooner_in_kernels_than_in_hosts(kind, rules):
    # 8% of each step: over the 5% asked of kernels, and under the 10% asked of hosts.
    rows = lockstep(8, 16, transfer=5000, **{kind: {(step % 8, step): 1200 for step in range(16)}})
    assert {rule for _, _, rule in named(analyze_rows(rows))} == rules


def test_where_delays_wander_a_rank_that_is_hit_often_does_not_last():
    # Rank 0 is last in 8 of 13 steps, but the others' delays cost more.
    idle = {(0, step): 1600 for step in range(5, 13)} | {(step, step): 3250 for step in range(1, 5)}
    stragglers = analyze_rows(lockstep(8, 13, idle=idle, transfer=5000)).stragglers
    assert stragglers.pattern == "rotating" and {culprit.rule for culprit in stragglers.culprits} == {"adds_up"}


def test_a_rank_that_is_a_little_late_in_most_steps_is_still_the_culprit_of_its_one_stall():
    extra = {(1, step): 800 for step in range(1, 8)}
    document = analyze_rows(lockstep(extra=extra, idle={(1, 4): 30_000}, transfer=20_000))
    assert named(document) == [(1, "host", "slow_step")]
    assert [step.culprit for step in document.steps if step.slow] == [1]


def test_a_small_delay_is_not_the_culprit_of_a_step_that_was_slow_on_every_rank():
    extra = {(rank, 5): 20_000 for rank in range(4)} | {(2, 5): 22_000}
    step = analyze_rows(lockstep(extra=extra)).steps[5]
    assert step.slow and step.culprit is None


def test_a_delay_is_the_culprit_of_the_next_step_too_where_most_ranks_feel_it_there():
    # Each step ends with a collective of ranks 0 and 1 alone, and rank 1 is late for it in step 4.
    rows, free = [], [0] * 8
    for step in range(10):
        met = max(free) + 11_000
        for rank in range(8):
            rows += [compute(free[rank], free[rank] + 10_000, rank, step=step, name="first")]
            rows += [comm(free[rank] + 10_000, met, rank, step=step, group="all")]
        ends = [met + 2000 + 20_000 * ((rank, step) == (1, 4)) for rank in range(8)]
        free = [max(ends[rank // 2 * 2 :][:2]) + 500 for rank in range(8)]
        for rank in range(8):
            rows += [compute(met, ends[rank], rank, step=step, name="second")]
            rows += [comm(ends[rank], free[rank], rank, step=step, group=f"pair{rank // 2}")]
    assert [step.culprit for step in analyze_rows(rows).steps][3:7] == [None, 1, 1, None]


def test_a_rank_that_leaves_a_collective_late():
    rows = []
    for row in lockstep(idle={(2, 5): 5000}, group="dp"):
        is_late = (row["timeline"], row["step"], row["kind"]) == (2, 4, "comm")
        rows.append(row | {"duration_ns": row["duration_ns"] + 5000 * US * is_late})
    (culprit,) = analyze_rows(rows).stragglers.culprits
    assert (culprit.rank, culprit.rule, culprit.cost_ns, culprit.saving_ns) == (2, "late_exit", 5000 * US, 5000 * US)


def moe(load, pace=(1, 1, 1, 1)):
    rows, now = [], 0
    for step in range(6):
        for phase, lengths in (("dispatch", [5000] * 4), ("combine", [5000 * share for share in load])):
            ends = [now + length * slower for length, slower in zip(lengths, pace, strict=True)]
            for rank in range(4):
                size = round(1e6 * (load[rank] if phase == "dispatch" else 1))
                rows.append(compute(now, ends[rank], rank, step=step, name=f"before {phase}"))
                rows.append(
                    comm(ends[rank], max(ends) + 200, rank, "all_to_all", step=step, phase=phase, received_bytes=size)
                )
            now = max(ends) + 200
    return analyze_rows(rows)


def test_a_hot_expert_is_not_a_slow_device():
    document = moe(load=(1, 3, 1, 1))
    assert named(document) == [(1, "compute", "hot_expert")] and "hot experts" in document.verdict
    assert document.findings[0].code == "expert_imbalance" and "straggler" not in [f.code for f in document.findings]
    assert named(moe(load=(1, 3, 1, 1), pace=(1, 2, 1, 1))) == [(1, "compute", "slow_device")]


def test_work_that_varies_on_every_rank_is_imbalance():
    dice = random.Random(1)
    document = analyze_rows(
        lockstep(16, 20, extra={(r, s): dice.randrange(10_000) for r in range(16) for s in range(20)})
    )
    assert "uneven" in document.verdict and "rank " not in document.verdict
    # The longest of 16 draws is about 4,400 µs above their mean.
    assert "imbalance" in document.findings[0].message
    assert document.findings[0].cost_ns == pytest.approx(20 * 4400 * US, rel=0.15)


@pytest.mark.parametrize(("others_wait", "culprits"), [(True, []), (False, [(1, "host", "most_steps")])])
def test_a_loader_is_slow_only_beside_loaders_that_are_never_waited_for(others_wait, culprits):
    waits = {(rank, step): 20_000 if rank == 1 else 12_000 * others_wait for rank in range(2) for step in range(8)}
    rows = [row | {"launch_ns": row["start_ns"] - 5 * US} for row in lockstep(2, 8, idle=waits)]
    loader = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
    for row in [row for row in rows if row["kind"] == "compute"]:
        end = row["start_ns"] / US - 10
        rows.append(host(loader, end - max(waits[row["timeline"], row["step"]] - 20, 5), end, row["timeline"]))
    assert named(analyze_rows(rows)) == culprits


@pytest.mark.parametrize("seed", range(3))
def test_deep_pipelines_whose_passes_share_kernel_names(seed):
    assert trial(seed, None, deep=True).right and trial(seed, "compute", deep=True).right


def test_real_gloo_pipelines_are_matched_and_only_a_planted_stall_is_named(corpus):
    healthy, stalled = (analyze_files(corpus / path).stragglers for path in ("testbed/pipeline", "gloo/pp3_slow_stage"))
    assert (healthy.unmatched, healthy.culprits) == (0, [])
    assert [(culprit.rank, culprit.cause) for culprit in stalled.culprits] == [(1, "host")]


def taking_turns(compute_us, idle_us):
    """Two ranks and 8 steps. In step n, rank n % 2 computes and idles for so much longer than the other."""
    rows = []
    for step, rank in ((step, rank) for step in range(8) for rank in range(2)):
        at, is_late = step * (11_100 + compute_us + idle_us), rank == step % 2
        began = at + 100 + idle_us * is_late
        ended = began + 10_000 + compute_us * is_late
        rows += [compute(at, at + 100, rank, step=step), compute(began, ended, rank, step=step, name="gemm")]
        rows.append(comm(ended, at + 11_100 + compute_us + idle_us, rank, step=step))
    return analyze_rows(rows)


def test_a_cause_with_a_third_of_the_cost_is_named_beside_the_main_one():
    (culprit, _), (alone, _) = (taking_turns(ns, 6000).stragglers.culprits for ns in (4000, 0))
    assert (culprit.cause, culprit.second_cause, culprit.second_share) == ("host", "compute", pytest.approx(0.4))
    assert "40% of its cost is longer compute" in cause_phrase(culprit) and alone.second_cause is None


def test_turns_are_called_uneven_compute_only_where_compute_is_most_of_their_cost():
    assert "compute time is uneven" in taking_turns(6000, 0).verdict
    assert "a different rank is late" in taking_turns(4000, 6000).verdict


def test_culprits_together_cost_no_more_than_the_ranks_waited(corpus):
    document = analyze_files(corpus / "gloo/zero2")
    costs = [culprit.cost_ns for culprit in document.stragglers.culprits]
    assert costs[1:] and sum(costs) <= sum(rank.wait_ns for rank in document.ranks)
