"""torch_npu's entries have no name, and its status numbers only collectives."""

import pytest

from tests.parsers.logs.logfiles import analyze, as_json, codes, dump, entry, watchdog, write, write_dumps


def npu(done, *pending):
    enqueued = max([done, *(own["collective_seq_id"] for own in pending)])
    status = {"0": {"last_enqueued_collective": enqueued, "last_completed_collective": done}}
    return dump([*(entry(seq, "") for seq in range(1, done + 1)), *pending], version="2.4", pg_status=status)


WAITING = npu(2, entry(3, "", "scheduled"))


@pytest.mark.parametrize("options", [{}, {"encode": as_json}], ids=["pickle", "json"])
def test_the_rank_that_never_enqueued_the_pending_call(tmp_path, options):
    result = analyze(write_dumps(tmp_path, [WAITING, npu(2), WAITING], **options))
    assert (result.hang.suspects, result.hang.seq, result.hang.op) == ([1], 3, None) and "unknown_op" in codes(result)


def test_a_call_that_was_retired_unfinished_timed_out(tmp_path):
    failed = npu(2, entry(3, "", "scheduled", retired=True))
    hang = analyze(write_dumps(tmp_path, [failed, None, failed])).hang
    assert hang.message.startswith("Timed out") and hang.suspects == [1]


@pytest.mark.parametrize("dumps", [[npu(3)] * 3, [WAITING] * 3, [WAITING, npu(2), npu(3)]])
def test_dumps_of_a_running_job(tmp_path, dumps):
    assert analyze(write_dumps(tmp_path, dumps)).hang is None


def test_a_pending_send_counts_although_the_status_has_caught_up(tmp_path):
    sending = npu(2, entry(2, "", "scheduled", is_p2p=True, p2p_seq_id=1, record_id=2))
    assert "pending_work" in codes(analyze(write_dumps(tmp_path, [sending, npu(2), npu(2)])))


def test_the_watchdogs_line_proves_the_timeout_when_every_rank_waits(tmp_path):
    write(write_dumps(tmp_path, [WAITING] * 3) / "err.log", watchdog(0).replace("NCCL", "HCCL"))
    hang = analyze(tmp_path).hang
    assert hang.message.startswith("Timed out") and [wait.rank for wait in hang.waits] == [0, 1, 2]
