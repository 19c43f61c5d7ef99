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
