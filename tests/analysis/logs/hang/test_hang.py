import os

import pytest

from commscope.analysis.logs import add_logs
from commscope.model.log_records import Fault, LogRecords, Wait, Whereabouts
from commscope.model.vocabulary import ALL_REDUCE
from commscope.reports.hang_text import whereabouts
from commscope.result.schema import Document, Hang, Summary
from sample_traces import make_hccl_logs
from tests.parsers.logs import logfiles as f
from tests.parsers.logs.logfiles import analyze, codes, dump, entry, waits, write, write_dumps

DONE = [entry(1), entry(2)]
PENDING = [*DONE, entry(3, state="scheduled")]
TIMED_OUT = [*DONE, entry(3, state="started", retired=True)]


def hccl_job(folder, size, reports):
    inits = [f.hccl_init(rank, rank, size) for rank in range(size)]
    lines = [f.hccl_timeout(rank, rank, size, **report) for rank, report in reports.items()]
    return analyze(write(folder / "a.log", *inits, *lines))


def nccl_job(folder, calls, *endings):
    size = len(calls)
    for rank, own in enumerate(calls):
        write(folder / f"{rank}.log", f.nccl_init(rank, size), *(f.nccl_call(rank, op, size=size) for op in own))
    return analyze(write(folder / "stderr.log", "starting\n", *endings).parent)


def test_a_chain_of_waits_ends_at_the_suspect(tmp_path):
    result = hccl_job(tmp_path, 4, {0: {"peer": 1}, 1: {"peer": 2}, 3: {"peer": 0}})
    assert (result.hang.suspects, waits(result)) == ([2], {0: [1], 1: [2], 3: [0]})


def test_a_suspect_comes_with_its_log_file_and_the_hang_with_its_time(tmp_path):
    hang = hccl_job(tmp_path, 4, {0: {"peer": 1}, 1: {"peer": 2}, 3: {"peer": 0}}).hang
    assert [(place.rank, place.log_file) for place in hang.places] == [(2, "a.log")] and hang.timed_out_at


def test_with_no_peer_named_the_one_silent_rank_is_suspect(tmp_path):
    assert hccl_job(tmp_path, 4, {0: {}, 1: {}, 3: {}}).hang.suspects == [2]


@pytest.mark.parametrize("reports", [{0: {}}, {r: {"peer": (r + 1) % 4} for r in range(4)}], ids=["few", "circle"])
def test_evidence_that_names_nobody(tmp_path, reports):
    hang = hccl_job(tmp_path, 4, reports).hang
    assert hang.suspects == [] and "names nobody" in hang.message


def test_a_peer_whose_log_was_not_collected_is_not_accused(tmp_path):
    result = analyze(write(tmp_path / "a.log", f.hccl_timeout(9, 0, 8, peer=1)))
    assert (result.hang.suspects, waits(result)) == ([], {0: [1]})


@pytest.mark.parametrize("odd", [{"api": "AllGather"}, {"count": 8}])
def test_a_rank_that_timed_out_in_another_call_is_suspect(tmp_path, odd):
    hang = hccl_job(tmp_path, 3, {0: {}, 1: odd, 2: {}}).hang
    assert (hang.suspects, hang.mismatched) == ([1], [1])


def test_two_ranks_that_differ_have_no_majority(tmp_path):
    hang = hccl_job(tmp_path, 2, {0: {}, 1: {"api": "AllGather"}}).hang
    assert (hang.suspects, hang.mismatched) == ([], [0, 1])


def test_one_watchdog_timeout_and_the_counts_find_the_rank_behind(tmp_path):
    hang = nccl_job(tmp_path, [["AllReduce"] * n for n in (4, 3, 2, 4)], f.watchdog(0)).hang
    assert (hang.suspects, hang.behind, hang.op, hang.group, hang.seq) == ([2], [2], "all_reduce", "0x1234", 3)


def test_a_log_that_merely_ends_earlier_is_no_hang(tmp_path):
    result = nccl_job(tmp_path, [["AllReduce"] * n for n in (4, 4, 2)])
    assert result.hang is None and ("uneven_logs", "warning") in {(note.code, note.severity) for note in result.notes}


def test_a_log_cut_mid_line_is_not_held_against_its_rank(tmp_path):
    nccl_job(tmp_path, [["AllReduce"] * 3] * 3, f.watchdog(0), f.watchdog(1))
    (tmp_path / "2.log").write_text((tmp_path / "2.log").read_text()[:-50])
    hang = analyze(tmp_path).hang
    assert (hang.suspects, hang.behind) == ([], [])


def test_logs_that_end_in_different_calls(tmp_path):
    hang = nccl_job(tmp_path, [["Broadcast", op] for op in ("AllGather", "AllReduce", "AllReduce")]).hang
    assert (hang.suspects, hang.mismatched, hang.op, hang.seq) == ([0], [0], "all_reduce", 2)


def test_a_lost_line_is_no_hang(tmp_path):
    calls = ["AllGather", "AllReduce"] * 3
    result = nccl_job(tmp_path, [calls, calls[:2] + calls[3:], calls])
    assert result.hang is None and "mismatched_calls" in codes(result)


@pytest.mark.parametrize("waiting", [PENDING, TIMED_OUT])
def test_a_dump_that_lacks_the_awaited_collective(tmp_path, waiting):
    result = analyze(write_dumps(tmp_path, [dump(waiting), dump(DONE), dump(waiting)]))
    assert (result.hang.suspects, result.hang.seq, waits(result)) == ([1], 3, {0: [1], 2: [1]})
    assert ("No timeout is recorded" in result.hang.message) == (waiting is PENDING)


def test_waits_are_followed_through_groups(tmp_path):
    pair = {"1": [1, 2]}
    held = dump([*DONE, entry(1, state="scheduled", group="1", record_id=2)], 4, pair)
    result = analyze(write_dumps(tmp_path, [dump(PENDING, 4), held, dump(DONE, 4, pair), dump(PENDING, 4)]))
    assert (result.hang.suspects, result.hang.behind) == ([2], [1, 2])


def test_collectives_called_in_opposite_orders(tmp_path):
    dumps = [dump([entry(1, state="scheduled", group=name, record_id=0)], 2, {"1": [0, 1]}) for name in "01"]
    for content in dumps:
        content["entries"].insert(0, entry(1, group="2", record_id=0))
    hang = analyze(write_dumps(tmp_path, dumps)).hang
    assert hang.suspects == [] and "circle" in hang.message


@pytest.mark.parametrize(
    "entries",
    [
        [DONE] * 3,
        [PENDING] * 3,
        [PENDING, PENDING, None],
        [PENDING, DONE, [*DONE, entry(3)]],
        [PENDING, DONE[:1], PENDING],
        [PENDING, [entry(1), entry(2, retired=False)], PENDING],
    ],
    ids=["idle", "in flight", "not collected", "ended elsewhere", "dumped earlier", "watchdog at work"],
)
def test_dumps_of_a_running_job(tmp_path, entries):
    assert analyze(write_dumps(tmp_path, [own and dump(own) for own in entries])).hang is None


def pending_only(first, last):
    return dump([entry(seq, state="scheduled") for seq in range(first, last + 1)])


def test_a_rank_whose_device_failed_still_holds_calls_that_its_peers_have_ended(tmp_path):
    hang = analyze(write_dumps(tmp_path, [pending_only(9, 12), pending_only(5, 12), pending_only(9, 12)])).hang
    assert (hang.suspects, hang.behind) == ([1], [1])


def test_a_rank_whose_host_stopped_before_its_peers_hosts_did(tmp_path):
    hang = analyze(write_dumps(tmp_path, [pending_only(5, 12), pending_only(5, 7), pending_only(5, 12)])).hang
    assert hang.suspects == [1]


def test_the_network_is_suggested_only_if_no_rank_is_behind(tmp_path):
    assert "network" in analyze(write_dumps(tmp_path, [dump(TIMED_OUT)] * 3)).hang.next_step
    later = dump([*DONE, entry(3), entry(4, state="started", retired=True)])
    hang = analyze(write_dumps(tmp_path, [dump(TIMED_OUT), dump(TIMED_OUT), later])).hang
    assert hang.behind == [0, 1] and "network" not in hang.message + hang.next_step


def test_a_hang_from_the_traces_stands_unless_the_logs_show_one(tmp_path):
    traced = Document(summary=analyze(write_dumps(tmp_path, [dump(DONE)])).summary, hang=Hang(suspects=[], message="t"))
    assert add_logs(traced, [LogRecords([0], [], {})]).hang == traced.hang
    assert add_logs(traced, [LogRecords([0, 1], [], {}, [Wait(0, peers=[1])])]).hang.suspects == [1]


GLOO_DONE = entry(1, "gloo:all_reduce", "scheduled", retired=True)


@pytest.mark.parametrize(
    ("entries", "suspects"),
    [
        ([PENDING, DONE, PENDING], [1]),
        ([PENDING] * 3, None),
        ([[GLOO_DONE, entry(2, "gloo:all_reduce", "scheduled")], [GLOO_DONE]], None),
        ([[GLOO_DONE]] * 3, None),
    ],
    ids=["one is idle", "all in flight", "pending on gloo", "ended on gloo"],
)
def test_a_files_time_changes_nothing(tmp_path, entries, suspects):
    write_dumps(tmp_path, [dump(own, len(entries)) for own in entries])
    results = []
    for age_s in (0.05, 30, 601, 86_400):  # the timeout is 600 s
        for path in tmp_path.iterdir():
            os.utime(path, ns=(0, f.EPOCH_NS + int(age_s * 10**9)))
        results.append(analyze(tmp_path))
    assert results == results[:1] * 4 and (results[0].hang and results[0].hang.suspects) == suspects


@pytest.mark.parametrize(("seen_after_s", "timed_out"), [(599, False), (600, True)])
def test_a_time_inside_the_dump_proves_a_timeout(tmp_path, seen_after_s, timed_out):
    late = entry(3, state="started", time_discovered_started_ns=f.EPOCH_NS + 3 * 10**6 + seen_after_s * 10**9)
    assert (analyze(write_dumps(tmp_path, [dump([*DONE, late])] * 3)).hang is not None) == timed_out


def test_a_traces_suspect_outlasts_a_log_that_names_nobody(tmp_path):
    summary = analyze(write_dumps(tmp_path, [dump(DONE)])).summary
    traced = Document(summary=summary, hang=Hang(suspects=[1], message="t"))
    assert add_logs(traced, [LogRecords([0], [], {}, [Wait(0)])]).hang == traced.hang


def test_a_ring_that_dropped_the_groups_entries_accuses_nobody(tmp_path):
    wrapped = dump([entry(5000, group="1")], groups={"1": [1]})
    assert analyze(write_dumps(tmp_path, [dump(TIMED_OUT), wrapped, dump(TIMED_OUT)])).hang.suspects == []


def test_after_a_timeout_the_one_rank_without_a_dump_is_suspect(tmp_path):
    assert analyze(write_dumps(tmp_path, [dump(TIMED_OUT), None, dump(TIMED_OUT)])).hang.suspects == [1]


def test_a_timeout_in_the_nccl_log_confirms_the_dumps(tmp_path):
    write(write_dumps(tmp_path, [dump(PENDING), dump(DONE), dump(PENDING)]) / "err.log", f.watchdog(0))
    hang = analyze(tmp_path).hang
    assert hang.suspects == [1] and hang.message.startswith("Timed out")


def test_the_account_stays_small_when_half_of_many_ranks_wait_for_the_rest(tmp_path):
    lines = [f.nccl_init(r, 3000) + (f.nccl_call(r) + f.watchdog(r)) * (r % 2) + f.nccl_call(r) for r in range(3000)]
    hang = analyze(write(tmp_path / "a.log", *lines)).hang
    assert hang.suspects == list(range(0, 3000, 2))
    assert sum(len(wait.waits_for) for wait in hang.waits) == 1024 * 16


def test_the_sample_shows_its_planted_faults(samples, tmp_path):
    result = analyze(samples / "hccl_logs_simulated")
    assert (result.hang.suspects, result.hang.op) == ([make_hccl_logs.STOPPED_RANK], "all_gather")
    assert result.enqueue_skew.last_ranks[0].rank == make_hccl_logs.LATE_RANK
    make_hccl_logs.write(tmp_path)
    for path in tmp_path.rglob("*.log"):
        assert path.read_bytes() == (samples / "hccl_logs_simulated" / path.relative_to(tmp_path)).read_bytes()


@pytest.mark.parametrize(
    ("name", "suspects", "op"),
    [
        ("flight_recorder_stall", [9, 14], "all_to_all"),
        ("hccl_transport_timeout", [9], None),
        ("fr_gpu_error_1st", [12, 14], "all_to_all"),
        ("hccl_notify_timeout", [1], "all_reduce"),
        ("hccl_transport_init", [0], "all_gather"),
        ("hccl_remote_local", [2], "all_reduce"),
        ("hccl_cycle", [], "all_reduce"),
    ],
)
def test_real_hangs(corpus, name, suspects, op):
    hang = analyze(corpus / "logs" / name).hang
    assert (hang.suspects, hang.op) == (suspects, op)


def test_each_rank_is_told_in_its_own_call_and_a_circle_is_remarked_on():
    calls = {0: (3, 3), 1: (2, 2), 2: (3, 3), 3: (3, 1)}  # by rank: its call's number, and whom it awaited
    at_ns = 1_712_544_904 * 10**9
    own = [
        Wait(rank, "g", ALL_REDUCE, seq, peers=[peer], at_ns=at_ns + rank * 10**9)
        for rank, (seq, peer) in calls.items()
    ]
    stranger = Fault("unreachable", None, "device 5 stopped answering")
    log = LogRecords(range(4), [], {}, own, faults=[stranger], whereabouts={1: Whereabouts(6, "b.log")})
    result = add_logs(Document(summary=Summary()), [log])
    assert result.hang.evidence == [
        "Ranks 0, 2, 3 timed out in all_reduce #3 of group g, awaiting ranks 1, 3.",
        "Rank 1 timed out in all_reduce #2 of group g, awaiting rank 2.",
        "Ranks 1-3 waited for each other in a circle (1 for 2, 2 for 3, 3 for 1), so the waits alone do not show who "
        "began it.",
        "Also on record: device 5 stopped answering.",
    ]
    assert (result.hang.timed_out_at, whereabouts(result, result.hang)) == (
        "2024-04-08 02:55:04",
        "device 6, log b.log",
    )
