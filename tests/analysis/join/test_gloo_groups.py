"""gloo names no group. Four hosts make the world, then pairs for tensor parallelism, then others for data."""

import pytest

from tests.timelines import analyze_rows, comm, compute

GROUPS = {"0": [0, 1, 2, 3], "1": [0, 1], "2": [2, 3], "3": [0, 2], "4": [1, 3]}
HOSTS = ["a", "b", "c", "d"]
MS = 1000
LAGS_MS = (1, 4, 2, 6, 0.5, 3, 5, 1.5)  # of ranks 2 and 3, by step


def call(step, rank, start_ms, end_ms, pool, turn=0, size=10**6):
    """A pool has two workers, with neighbouring numbers."""
    zero, thread = 500 * step, 1000 * (rank + 1) + 10 * pool + (step + turn) % 2
    times = ((zero + start_ms) * MS, (zero + end_ms) * MS)
    return comm(*times, rank, name="gloo:all_reduce", stream=str(thread), step=step, bytes=size)


def counts(rows, groups=GROUPS):
    return {row.group: row.count for row in analyze_rows(rows, groups, HOSTS).groups if row.transfer_ns}


def test_pairs_that_overlap_in_every_call_are_not_taken_for_the_world():
    """The first end when their own members have come. The second all end together, but were made after the first."""
    rows = []
    for step, lag in enumerate(LAGS_MS):
        for rank in range(4):
            late = lag * (rank > 1)
            rows += [call(step, rank, late, late + 10, pool=1), call(step, rank, 20 + late, 30 + lag, pool=2)]
    assert counts(rows) == dict.fromkeys("1234", 8)


def test_a_late_pair_does_not_make_the_world_of_the_groups_that_wait_for_it():
    rows = []
    for step in range(8):
        for rank in range(4):
            late = 60 * (rank < 2)
            rows += [call(step, rank, late, late + 10, pool=1), call(step, rank, 20 + late, 90 + rank % 2, pool=2)]
    assert counts(rows) == dict.fromkeys("1234", 8)


@pytest.mark.parametrize("late", range(4))
def test_the_world_is_known_by_all_waiting_for_one(late):
    rows = [call(step, rank, 50 * (rank == late), 60 + rank / 4, pool=0) for step in range(8) for rank in range(4)]
    assert counts(rows) == {"0": 8}


def test_ends_that_chance_to_coincide_do_not_split_the_world():
    ends = [(40, 40.001, 41, 41.001), (40, 41, 40.001, 41.001)]
    rows = [call(step, rank, rank, ends[step % 2][rank], pool=0) for step in range(8) for rank in range(4)]
    assert set(counts(rows)) <= {"0"}


def test_a_slow_link_is_where_slow_groups_cross_though_calls_queue_on_it_and_another_group_jitters():
    """Rank 0's link is eight times slower. Its two buckets overlap, and those of ranks 1 and 3 vary by a third."""
    rows = []
    for step in range(8):
        for rank in range(4):
            zero, ready = 500 * step * MS, 90 if rank < 2 else 20
            ends = (140, 180) if rank % 2 == 0 else (105 + 2 * (step % 2), 125 + 2 * (step % 2))
            rows += [call(step, rank, 10, ready, pool=1)]
            rows += [call(step, rank, ready + 10 + 20 * at, ends[at], 2, at, size=500_000) for at in (0, 1)]
            work = ((0, 10), (ready, ready + 30), (ends[1], ends[1] + 5))
            rows += [compute(zero + start * MS, zero + end * MS, rank, step=step) for start, end in work]
    culprits = analyze_rows(rows, GROUPS, HOSTS).stragglers.culprits
    assert [(own.rank, own.cause) for own in culprits] == [(0, "network")]
