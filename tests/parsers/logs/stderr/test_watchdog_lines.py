"""Standard error as people paste it: often partial, and with no NCCL_DEBUG line."""

import pytest

from commscope.base.errors import CommscopeError
from tests.parsers.logs.logfiles import analyze, nccl, nccl_init, waits, watchdog, write

DEFAULT = "PG ID 0 PG GUID 0(default_pg)"


def status(rank, seq=3, group=DEFAULT, seat=None):
    progress = f"PG status: last enqueued work: {seq}, last completed work: {seq - 1}"
    where = f"[rank{rank}]:[E307 11:10:00.09 ProcessGroupNCCL.cpp:2271] [{group} Rank {rank if seat is None else seat}]"
    return f"{where}  failure detected by watchdog at work sequence id: {seq} {progress}\n"


def signal(rank, enqueued, completed, origin=" rank 0"):
    where = f"[rank{rank}]:[E307 11:10:00.1 ProcessGroupNCCL.cpp:1746] [{DEFAULT} Rank {rank}]"
    return (
        f"{where} Received a dump signal due to a collective timeout from {origin} and we will try our best to dump "
        f"the debug info. Last enqueued NCCL work: {enqueued}, last completed NCCL work: {completed}.This is most\n"
    )


def timeouts(ranks, seq=3, op="ALLREDUCE", group=DEFAULT):
    return "".join(watchdog(rank, seq, op) + status(rank, seq, group) for rank in ranks)


def inits(size):
    return "".join(nccl_init(rank, size) for rank in range(size))


def hang_of(folder, *lines):
    return analyze(write(folder / "err.log", *lines)).hang


@pytest.mark.parametrize(
    ("op", "suspects"),
    [("ALLREDUCE", [3]), ("BROADCAST", []), ("REDUCE", []), ("GATHER", []), ("SEND", []), ("COALESCED", [])],
)
def test_silence_accuses_only_in_a_call_that_needs_every_member(tmp_path, op, suspects):
    assert hang_of(tmp_path, inits(4), timeouts(range(3), op=op)).suspects == suspects


def test_many_silent_ranks_may_have_been_killed_before_their_watchdogs_spoke(tmp_path):
    assert hang_of(tmp_path, inits(8), timeouts(range(5))).suspects == []


def test_a_rank_that_the_paste_leaves_out_is_not_accused(tmp_path):
    hang = hang_of(tmp_path, timeouts([0, 1, 3]))
    assert (hang.suspects, hang.op, hang.seq) == ([], "all_reduce", 3)


@pytest.mark.parametrize(
    ("enqueued", "completed", "suspects"), [(2, 2, [3]), (3, 2, []), (3, 3, [])], ids=["short", "waiting", "past it"]
)
def test_a_dump_signal_tells_how_far_a_silent_rank_got(tmp_path, enqueued, completed, suspects):
    assert hang_of(tmp_path, inits(4), timeouts(range(3)), signal(3, enqueued, completed)).suspects == suspects


def test_dump_signals_alone(tmp_path):
    lines = signal(1, 22, 21, "this local rank"), signal(0, 21, 21, " rank 1"), signal(2, 22, 21, " rank 1")
    result = analyze(write(tmp_path / "err.log", *lines))
    assert (result.hang.suspects, result.hang.seq, waits(result)) == ([0], 22, {1: [0], 2: [0]})


def test_when_most_ranks_are_short_of_the_call_none_is_accused_and_nor_is_the_network(tmp_path):
    hang = hang_of(tmp_path, timeouts([0]), *(signal(rank, 2, 2) for rank in (1, 2, 3)))
    assert (hang.suspects, hang.behind) == ([], [1, 2, 3]) and "network" not in hang.message + hang.next_step


def test_the_default_groups_numbers_say_nothing_of_a_timeout_in_another(tmp_path):
    pair = "".join(
        watchdog(r, 3).replace(f"Rank {r}", f"Rank {r - 2}") + status(r, 3, "PG ID 2 PG GUID 7", r - 2) for r in (2, 3)
    )
    hang = hang_of(tmp_path, inits(4), pair, signal(0, 2, 2, " rank 2"), signal(1, 2, 2, " rank 2"))
    assert (hang.suspects, hang.group) == ([], "PG 7")


@pytest.mark.parametrize("group", ["PG 1", "PG ID 1 PG GUID 1"])
def test_a_copy_of_the_default_group_is_known_by_its_ranks(tmp_path, group):
    assert hang_of(tmp_path, inits(4), timeouts([1, 2, 3], group=group)).suspects == [0]


def test_the_line_that_terminate_repeats_has_no_global_rank_and_makes_no_waiter(tmp_path):
    again = "  what():  [PG 2 Rank 1] Process group watchdog thread terminated with exception: "
    line = watchdog(5).replace("Rank 5", "Rank 1")
    result = analyze(write(tmp_path / "err.log", line, again + line[line.index("[Rank") :]))
    assert list(waits(result)) == [5]


def test_old_lines_number_ranks_within_groups_and_accuse_nobody(tmp_path):
    halves = [nccl_init(rank, 2, rank % 2, "0xb0", f"commId 0x{rank // 2}") for rank in range(4)]
    lines = [watchdog(rank).partition(":")[2] for rank in range(3)]
    assert hang_of(tmp_path, inits(4), *halves, *lines).suspects == []


@pytest.mark.parametrize(("op", "suspects"), [("ALLREDUCE", [0]), ("REDUCE", [])])
def test_a_rank_in_an_earlier_collective_unless_it_is_a_root_that_waits_for_a_third(tmp_path, op, suspects):
    assert hang_of(tmp_path, timeouts([0], 2, op), timeouts([1, 2], 3)).suspects == suspects


@pytest.mark.parametrize(("others", "suspects"), [([1, 2], [0]), ([1, 7], [])])
def test_an_odd_call_needs_a_majority_of_the_group_and_not_of_the_paste(tmp_path, others, suspects):
    assert hang_of(tmp_path, timeouts([0], op="BROADCAST"), timeouts(others)).suspects == suspects


def test_torch_npus_watchdog(tmp_path):
    line = watchdog(1, 196).replace("NCCL", "HCCL").replace(" NumelIn=256, NumelOut=256,", "")
    result = analyze(write(tmp_path / "err.log", line))
    assert (result.run.formats, result.hang.op, result.hang.seq, waits(result)) == (
        ["hccl_log"],
        "all_reduce",
        196,
        {1: []},
    )


@pytest.mark.parametrize(
    ("error", "suspects"),
    [("torch.OutOfMemoryError: CUDA out of memory.", [2]), ("RuntimeError: NCCL communicator was aborted", [])],
)
def test_a_ranks_own_exception_before_the_timeouts(tmp_path, error, suspects):
    hang = hang_of(tmp_path, f"[rank2]: {error}\n", timeouts([0]))
    assert hang.suspects == suspects and f"rank 2: {error[:20]}" in " ".join(hang.evidence)


def test_the_earliest_warning_is_shown_with_its_rank(tmp_path):
    lines = [nccl(rank, f"text {rank}").replace("NCCL INFO", "misc/socket.cc:49 NCCL WARN") for rank in (1, 0)]
    result = analyze(write(tmp_path / "err.log", inits(2), *lines))
    [note] = [note for note in result.notes if note.code == "unknown_error"]
    assert result.hang is None and note.message.endswith("on rank 1: NCCL WARN text 1")
    with pytest.raises(CommscopeError, match="NCCL WARN text 1"):
        analyze(write(tmp_path / "alone.log", *lines))
