"""What `record` says of its job, and the times that it leaves beside a trace."""

import gzip
import json

import pytest

from commscope.model.host_spans import ACCUMULATE_GRAD, BACKWARD_NODE, DDP_FORWARD
from tests.command import commscope
from tests.timelines import analyze_files, notes_of

MB = 1 << 20


def record(folder, job, passes=1, model=DDP_FORWARD):
    """A 20 ms backward pass, and then a 10 ms all-reduce of 2 MiB. The gradients' shapes are not recorded."""
    for rank in range(2):
        spans = []
        for step in range(4):
            spans += [(f"ProfilerStep#{step}", step * 32_000 * passes, 32_000 * passes, 1)]
            for at in range(step * 32_000 * passes, (step + 1) * 32_000 * passes, 32_000):
                spans += [(model, at, 1000, 1), ("aten::linear", at + 10, 980, 1)]
                for start in (at + 1000, at + 11_000):
                    spans += [(BACKWARD_NODE + "MmBackward0", start, 9960, 1), ("aten::mm", start + 5, 9950, 1)]
                    spans += [(BACKWARD_NODE + ACCUMULATE_GRAD, start + 9965, 30, 1)]
                spans += [("c10d::allreduce_", at + 20_975, 10, 1), ("gloo:all_reduce", at + 21_000, 10_000, 2)]
                spans += [("aten::add_", at + 31_010, 980, 1)]
            spans += [("Optimizer.step#SGD.step", at + 31_005, 990, 1)]
        size = {"Input Dims": [[MB]], "Input type": ["c10::Half"]}
        events = [
            {"ph": "X", "pid": 1, "tid": thread, "name": name, "ts": start, "dur": length}
            | {"cat": "cpu_op" if "::" in name else "user_annotation", "args": size if thread == 2 else {}}
            for name, start, length, thread in spans
        ]
        header = {"distributedInfo": {"backend": "gloo", "rank": rank, "world_size": 2}, "commscope_job": job}
        text = json.dumps({**header, "traceEvents": events})
        (folder / f"rank{rank}.steps0-3.pt.trace.json.gz").write_bytes(gzip.compress(text.encode()))
    return folder


def advised(path):
    return [advice.setting for advice in analyze_files(path).advice]


@pytest.mark.parametrize(("largest", "settings"), [(MB // 2, ["bucket_cap_mb"]), (2 * MB - 128, [])])
def test_a_bucket_that_is_one_parameter_is_not_split(tmp_path, largest, settings):
    assert advised(record(tmp_path, {"parameters": {"sizes": [{"bytes": largest, "tensors": 1}]}})) == settings


def test_the_zero_stage_chooses_the_setting_in_an_export_too(tmp_path):
    (traces := tmp_path / "traces").mkdir()
    record(traces, {"deepspeed": {"zero_stage": 2, "overlap_comm": True}}, passes=2, model="model")
    commscope("export", traces, "--events", tmp_path / "events.parquet")
    assert advised(traces)[0] == advised(tmp_path / "events.parquet")[0] == "stage"


def test_a_framework_that_is_only_imported_is_not_taken_to_be_in_use(tmp_path):
    record(tmp_path, {"frameworks": {"deepspeed": "0.19.6", "vllm": None}}, passes=2, model="model")
    assert {advice.framework for advice in analyze_files(tmp_path).advice} == {None}


@pytest.mark.parametrize("rest", ['{"before": [1], "after": [2', '{"before": [-1], "after": []}}', "7}"])
def test_damaged_facts_and_times_are_done_without(tmp_path, rest):
    record(tmp_path, {"parameters": "many"})
    (tmp_path / "rank0.steps0-3.unprofiled.json").write_text('{"commscope_unprofiled_ns": ' + rest)
    document = analyze_files(tmp_path)
    assert document.run.unprofiled is None and len(document.ranks) == 2
    assert "damaged" in notes_of(document)["skipped_files"].message
    assert "damaged" in notes_of(document)["repaired"].message
