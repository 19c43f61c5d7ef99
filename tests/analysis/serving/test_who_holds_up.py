"""Ranks with batches of their own, and calls that run at once."""

import pytest

from tests.timelines import US, analyze_rows, comm, compute, host

DECODE, PREFILL = "step[DECODE bs=16]", "step[EXTEND bs=1 toks=4096]"


def data_parallel(*job, **stall):
    return analyze_rows(data_parallel_rows(*job, **stall), groups={"ep": range(4)})


def data_parallel_rows(marker, attention_us, stall_us=0):
    """Four ranks and 4 steps. Rank 2 runs `marker`. The others attend for 1 ms, and everyone's experts take 2 ms."""
    rows, length = [], stall_us + attention_us + 2200
    for step, rank in ((step, rank) for step in range(4) for rank in range(4)):
        at = step * length
        began, ready = (at + stall_us, at + length - 2200) if rank == 2 else (at, at + 1000)
        call = {"rank": rank, "op": "all_to_all", "group": "ep", "launch": at + 2}
        rows += [
            host(marker if rank == 2 else DECODE, at, at + 10, rank),
            compute(began, ready, rank, name="attention", launch=at + 1),
            comm(ready, at + length - 2100, **call, seq=2 * step, phase="dispatch"),
            compute(at + length - 2100, at + length - 100, rank, name="experts", launch=at + 3),
            comm(at + length - 100, at + length, **call | {"launch": at + 4}, seq=2 * step + 1, phase="combine"),
        ]
    return rows


@pytest.mark.parametrize(
    ("marker", "phase", "words"),
    [(PREFILL, "mixed", "prefills while they decode"), ("step[DECODE bs=128]", "decode", "batch is larger")],
)
def test_the_rank_with_more_work_is_the_cause_and_its_victims_are_not_hot(marker, phase, words):
    document = data_parallel(marker, attention_us=7000)
    first = document.findings[0]
    assert (first.code, first.phase, first.step_cost_ns) == ("uneven_batches", phase, 6000 * US)
    assert words in first.message and "rank 2" in document.verdict and first.evidence[0].rank == 2
    assert [rank.delay_caused_ns for rank in document.ranks] == [0, 0, 4 * 6000 * US, 0]
    assert (document.experts.hot_ranks, document.stragglers.culprits) == ([], [])


def test_a_prefill_is_not_blamed_for_a_stall_beside_it():
    document = data_parallel(PREFILL, attention_us=1000, stall_us=6000)
    assert "uneven_batches" not in [finding.code for finding in document.findings]


def test_with_equal_batches_the_late_rank_is_a_straggler():
    document = data_parallel(DECODE, attention_us=7000)
    assert [culprit.rank for culprit in document.stragglers.culprits] == [2]


def exposed_us(rows):
    return {site.op: site.exposed_comm_ns // US for site in analyze_rows(rows).sites}


def test_a_receive_that_spins_gets_only_what_no_other_call_holds():
    rows = [comm(0, 400, op="recv"), compute(10, 100), comm(100, 150), compute(150, 250), comm(250, 300)]
    assert exposed_us(rows) == {"all_reduce": 100, "recv": 10 + 100}


def test_a_collective_does_not_hold_up_a_kernel_that_starts_beside_it():
    """But once the last such kernel has run, it may, and it started first."""
    rows = [comm(0, 400, op="all_gather"), compute(0, 100), comm(100, 150), compute(150, 250), comm(250, 300)]
    assert exposed_us(rows) == {"all_reduce": 50, "all_gather": 150}


def test_a_receive_that_nothing_ran_beside_holds_the_device():
    assert exposed_us([comm(0, 400, op="recv"), comm(100, 150), compute(400, 500)]) == {"recv": 400, "all_reduce": 0}
