"""Waits in an all-to-all whose members end apart. Times are in microseconds."""

import pytest

from tests.timelines import analyze_rows, comm, compute

ROUNDS = 6


def exchanges(times, offset=0, all_reduces=False):
    """Each round, rank r computes until times[r][0] and communicates until times[r][1]. Rank 1's clock is ahead."""
    rows = []
    for turn in range(ROUNDS):
        for rank, (start, end) in enumerate(times):
            at = 3000 * turn + offset * (rank == 1)
            rows += [
                compute(at, at + start, rank),
                comm(at + start, at + end, rank, "all_to_all", group="ep", seq=2 * turn),
            ]
            rows += [comm(at + 2000, at + 2050, rank, group="ep", seq=2 * turn + 1)] * all_reduces
    return rows


def waits_us(document):
    return [rank.wait_ns / 1000 / ROUNDS for rank in document.ranks]


# Rank 2 starts last, at 300. Rank 1 receives the most, and stays 700 longer.
UNEVEN = [(100, 400), (200, 1100), (300, 400)]


def test_on_one_host_a_member_waits_only_until_the_last_one_starts():
    document = analyze_rows(exchanges(UNEVEN), hosts="aaa")
    assert waits_us(document) == [200, 100, 0] and document.stragglers.delay_ns.max == 200_000
    assert [rank.exposed_transfer_ns / 1000 / ROUNDS for rank in document.ranks] == [100, 800, 100]


def test_between_hosts_the_clocks_come_from_collectives_that_end_together():
    document = analyze_rows(exchanges(UNEVEN, offset=5_000_000, all_reduces=True), hosts="abc")
    assert waits_us(document) == [200, 100, 0] and document.clocks[1].offset_ns == 5_000_000_000


@pytest.mark.parametrize(("hosts", "offset"), [("abc", 0), ("aaa", 5_000_000)])
def test_with_no_clock_in_common_the_shortest_member_is_the_measure(hosts, offset):
    assert waits_us(analyze_rows(exchanges(UNEVEN, offset), hosts=hosts)) == [200, 800, 0]


def test_a_faster_link_shortens_each_members_own_transfer():
    document = analyze_rows(exchanges(UNEVEN)[:6], hosts="aaa", what_if=["all_to_all=2x"])
    # Halves of 100, 800 and 100, as the mean over ranks.
    assert [row.saving_ns for row in document.what_if if row.scenario == "all_to_all=2x"] == [166_667]
