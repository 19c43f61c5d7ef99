"""The summary's rows, in words that need no manual. Times are in microseconds."""

from tests.lockstep import lockstep
from tests.relations import terminal_text
from tests.timelines import analyze_rows


def test_the_rows_of_a_job_with_one_late_rank():
    # Three of four ranks wait 2 ms, which is 1.5 ms on the mean rank. Evened out, 13 ms would be 11.5.
    text = terminal_text(analyze_rows(lockstep(extra={(2, step): 2000 for step in range(10)})))
    assert "all 2.50 ms of communication a step: 1.00 ms moving data, 1.50 ms waiting for peers" in text
    assert "the last rank is late by 2.00 ms (P50), 2.00 ms (P99), 2.00 ms (max of 10 calls)" in text
    assert "with even ranks the job runs 1.13x as fast" in text


def test_one_rank_cannot_tell_waiting_from_moving_data():
    text = terminal_text(analyze_rows(lockstep(ranks=1)))
    assert "unknown, since one rank was recorded" in text and "moving data" not in text
