"""CPU runs laid out as PyTorch records them. Times are in milliseconds."""

import pytest

from tests.command import commscope
from tests.parsers.trace_json.traces import analyze, host, span, times, write
from tests.timelines import notes_of

MS = 1000
WAIT = "_c10d_functional::wait_tensor"


def operator(name, start, end):
    return host(name, round(start * MS), round((end - start) * MS), "cpu_op")


def gloo(start, end, name="gloo:all_reduce"):
    return host(name, round(start * MS), round((end - start) * MS), tid=901)


def subclass_step(at, *inside):
    """A matmul of 10 ms, an all-reduce of 80 ms, and then an addition that computes for its last 5 ms."""
    events = [operator("aten::mm", at, at + 10), gloo(at + 12, at + 92)]
    events += [operator("aten::add", at + 11, at + 98), operator("PythonSubclass", at + 11.1, at + 97.9)]
    events.append(operator("aten::add", at + 92.5, at + 97.5))
    return events + [operator(name, at + start, at + end) for name, start, end in inside]


@pytest.mark.parametrize(
    "inside",
    [(WAIT, 11.5, 92.1), ("c10d_functional::wait_tensor", 11.5, 92.1), ("c10d::allreduce_", 11.5, 11.9)],
)
def test_an_operator_that_waits_or_calls_a_collective_computes_only_in_the_operators_inside_it(inside, tmp_path):
    document = analyze(tmp_path, subclass_step(0, inside))
    assert (times(document, "compute_ns"), times(document, "exposed_comm_ns")) == ([15 * MS], [80 * MS])
    assert not {"inferred_waits", "unseen_waits"} & set(notes_of(document))


def test_naming_the_range_around_a_wait_as_compute_does_not_hide_it(tmp_path):
    events = [host("forward", 0, 99 * MS), *subclass_step(0, (WAIT, 11.5, 92.1))]
    assert times(analyze(tmp_path, events, compute="forward"), "exposed_comm_ns") == [80 * MS]


def test_a_wait_with_no_span_is_told_by_when_the_operator_goes_on(tmp_path):
    document = analyze(tmp_path, [event for step in range(3) for event in subclass_step(100 * step)])
    assert (times(document, "compute_ns"), times(document, "exposed_comm_ns")) == ([45 * MS], [240 * MS])
    assert notes_of(document)["inferred_waits"].count == 3


@pytest.mark.parametrize(("ends", "inner"), [((89.9, 89.9, 89.9), (1, 90)), ((89.9, 30, 60), (90, 91))])
def test_compute_that_only_happens_to_end_with_a_collective_hides_it(ends, inner, tmp_path):
    events = []
    for at, end in zip((0, 100, 200), ends, strict=True):
        events += [operator("aten::conv2d", at, at + 92), operator("aten::inner", at + inner[0], at + inner[1])]
        events.append(gloo(at + 2, at + end))
    assert times(analyze(tmp_path, events), "exposed_comm_ns") == [0]


def unrecorded_transfers(name):
    """Of 100 ms, 80 go to waiting for a transport that leaves no span, and 1 to gloo."""
    events = [operator("aten::mm", 0, 10), operator("aten::add", 10, 99), operator(name, 11, 91)]
    return [*events, operator("aten::add", 91, 99), gloo(99, 100)]


@pytest.mark.parametrize("name", [WAIT, "sgl_kernel::shm_allreduce"])
def test_a_wait_for_an_unrecorded_transfer_is_no_compute_and_is_warned_of(name, tmp_path):
    document = analyze(tmp_path, unrecorded_transfers(name))
    note = notes_of(document)["unseen_waits"]
    assert (
        times(document, "compute_ns") == [18 * MS] and note.severity == "warning" and f"--comm {name}" in note.message
    )
    named = analyze(tmp_path, unrecorded_transfers(name), comm=name)
    assert times(named, "exposed_comm_ns") == [81 * MS] and "unseen_waits" not in notes_of(named)


@pytest.mark.parametrize(
    ("collective", "warns"),
    [(gloo(10, 90), True), (gloo(0, 10), False), (gloo(10, 90, "gloo:broadcast"), False)],
)
def test_a_device_that_stands_still_for_gloo_beside_nccl_is_warned_of(collective, warns, tmp_path):
    kernels = [span("gemm", 0, 10 * MS), span("ncclDevKernel_AllReduce", 90 * MS, MS)]
    assert ("unseen_waits" in notes_of(analyze(tmp_path, [*kernels, collective]))) == warns


@pytest.mark.parametrize(
    ("events", "status"), [(subclass_step(0, (WAIT, 11.5, 92.1)), 1), (unrecorded_transfers(WAIT), 3)]
)
def test_a_run_that_waits_for_collectives_never_passes_a_budget(events, status, tmp_path):
    assert commscope("gate", write(tmp_path, events), "--max-exposed-fraction", "5%").returncode == status
