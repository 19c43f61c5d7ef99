import pytest

from tests.parsers.trace_json.traces import analyze, plain, times
from tests.timelines import notes_of


def test_an_enclosing_span_is_not_work_on_top_of_its_children(tmp_path):
    events = [plain("forward", 0, 100), plain("gemm", 0, 30), plain("all_reduce", 40, 50)]
    events += [plain("backward", 100, 100), plain("all_reduce", 120, 60)]
    document = analyze(tmp_path, events, compute="ward$")
    assert (times(document, "compute_ns"), times(document, "exposed_comm_ns")) == ([70], [110])


def test_unknown_names_are_listed_with_the_flag_to_use(tmp_path):
    events = [plain("crunch", 0, 100), plain("xfer", 100, 500)]
    document = analyze(tmp_path, events)
    message = notes_of(document)["unknown_names"].message
    assert (
        document.summary.exposed_comm_ns is None
        and message.index("xfer") < message.index("crunch")
        and "--comm" in message
    )
    assert times(analyze(tmp_path, events, comm="xfer"), "exposed_comm_ns") == [None]
    assert times(analyze(tmp_path, events, comm="xfer", compute="crunch"), "exposed_comm_ns") == [500]


def test_a_collective_is_not_lost_to_the_copies_and_compute_inside_it(tmp_path):
    events = [plain("all_reduce", 0, 100), plain("memcpy", 0, 10), plain("gemm", 40, 30)]
    events += [plain("all_gather", 200, 50), plain("nccl:all_gather", 210, 20)]
    document = analyze(tmp_path, events)
    assert [times(document, key) for key in ("compute_ns", "comm_ns", "exposed_comm_ns")] == [[30], [120], [90]]


def timers(names):
    return [plain("train", 10 * at, 100, pid=name) for at, name in enumerate(names)]


@pytest.mark.parametrize("spelling", ["rank{}", "rank {}", "rank-{}", "trainer_rank_{}"])
def test_processes_that_name_ranks_are_ranks_before_any_name_is_classified(spelling, tmp_path):
    document = analyze(tmp_path, timers([spelling.format(rank) for rank in (2, 0, 1)]))
    assert [(rank.rank, rank.exposed_comm_ns) for rank in document.ranks] == [(0, None), (1, None), (2, None)]
    assert "train (300 µs)" in notes_of(document)["unknown_names"].message


def test_a_driver_numbered_minus_one_is_not_rank_one(tmp_path):
    events = [*timers(["rank0", "rank1"]), plain("train", 0, 900, pid="rank-1")]
    document = analyze(tmp_path, events)
    assert [rank.rank for rank in document.ranks] == [0, 1]
    assert "train (200 µs)" in notes_of(document)["unknown_names"].message


def test_a_rank_with_no_known_name_stays_beside_those_that_have_some(tmp_path):
    events = [*timers(["rank1"]), plain("gemm", 0, 30, pid="rank0"), plain("all_reduce", 30, 50, pid="rank0")]
    assert times(analyze(tmp_path, events), "exposed_comm_ns") == [50, None]


def test_a_ranks_host_row_is_no_rank_of_its_own_and_marks_its_steps(tmp_path):
    events = []
    for rank in range(2):
        events += [plain("gemm", 0, 30, pid=f"rank{rank} GPU"), plain("all_reduce", 30, 50, pid=f"rank{rank} GPU")]
        events.append(plain("ProfilerStep#4", 0, 80, pid=f"rank{rank} CPU"))
    document = analyze(tmp_path, events)
    assert (times(document, "exposed_comm_ns"), [step.step for step in document.steps]) == ([50, 50], [4])
