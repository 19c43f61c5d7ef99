import pytest

from tests.parsers.trace_json.traces import analyze, plain, times
from tests.timelines import notes_of


def tpu_events(ops):
    def named(kind, pid, tid, name):
        return {"ph": "M", "name": f"{kind}_name", "pid": pid, "tid": tid, "args": {"name": name}}

    events = [named("process", 3, 0, "/device:TPU:0"), named("process", 9, 0, "/host:CPU")]
    events += [named("thread", 3, 1, "XLA Modules"), named("thread", 3, 2, "XLA Ops")]
    events += [plain("jit_step", 0, 100, pid=3), plain("all-reduce-combiner", 0, 900, pid=9)]
    return events + [plain(name, ts, dur, pid=3, tid=2, args={"hlo_category": kind}) for name, ts, dur, kind in ops]


def test_xla_reads_one_row_of_each_device_and_ignores_compiler_passes(tmp_path):
    ops = [("while.1", 0, 100, "while"), ("fusion.2", 0, 30, "loop fusion"), ("psum.7", 30, 70, "all-reduce")]
    document = analyze(tmp_path, tpu_events(ops))
    assert (times(document, "compute_ns"), times(document, "exposed_comm_ns")) == ([30], [70])
    assert document.ops[0].op == "all_reduce"


@pytest.mark.parametrize(
    "neighbour",
    [("slice-start.3", 40.0012, 0.0012, "async-start"), ("copy-done.3", 10.0005, 0.0001, "copy-done")],
)
def test_rounding_does_not_make_a_short_neighbour_a_child(neighbour, tmp_path):
    # In picoseconds nothing overlaps. In nanoseconds the operations last from 10,001 to 40,002 and on to 60,002.
    ops = [("psum.1", 10.0006, 30.0006, "all-reduce"), neighbour, ("while.4", 40.0026, 19.9996, "while")]
    document = analyze(tmp_path, tpu_events([*ops, ("fusion.5", 50, 10, "loop fusion")]))
    assert [(row.op, row.count, row.comm_ns) for row in document.ops] == [("all_reduce", 1, 30_001)]
    assert abs(document.summary.compute_ns - 10_000) <= 1


@pytest.mark.parametrize("loop_start", [5, 10.0006])
def test_a_loop_does_not_hide_the_collective_that_rounding_puts_past_its_end(loop_start, tmp_path):
    ops = [("psum.1", 10.0006, 30.0006, "all-reduce"), ("while.2", loop_start, 40.0012 - loop_start - 0.0002, "while")]
    document = analyze(tmp_path, tpu_events([("fusion.0", 0, 5, "loop fusion"), *ops]))
    assert document.summary.exposed_comm_ns == 30_001


def test_a_collective_with_a_negative_length_is_dropped_with_a_note(tmp_path):
    document = analyze(tmp_path, tpu_events([("fusion.0", 0, 5, "loop fusion"), ("psum.1", 10, -3, "all-reduce")]))
    assert notes_of(document)["dropped_events"].count == 1
