import json

import pytest

from commscope.base.labels import LABELS_KEY
from tests.command import analyze_json, commscope
from tests.parsers.trace_json.traces import span, write
from tests.timelines import analyze_files

MARCH_7_S = 1_772_849_649  # 2026-03-07T02:14:09Z


def trace(folder, name="trace.json", start_us=0, **header):
    return write(folder, json.dumps({**header, "traceEvents": [span("gemm", start_us, 40)]}), name)


@pytest.mark.parametrize(
    ("start_us", "header", "expected"),
    [
        (9_500_000, {"baseTimeNanoseconds": (MARCH_7_S - 9) * 10**9}, "2026-03-07T02:14:09Z"),
        (MARCH_7_S * 10**6, {}, "2026-03-07T02:14:09Z"),
        (400 * 86_400 * 10**6, {}, None),  # since the host booted
    ],
)
def test_when_the_capture_began(tmp_path, start_us, header, expected):
    assert analyze_files(trace(tmp_path, start_us=start_us, **header)).run.recorded_at == expected


def test_labels_come_from_the_traces_and_the_flag_and_change_nothing_else(tmp_path):
    for rank in range(2):
        trace(tmp_path, f"rank{rank}.json", **{LABELS_KEY: {"commit": "old", "job": 7, "node": f"n{rank}"}})
    plain, labelled = analyze_json(tmp_path), analyze_json(tmp_path, "--label", "commit=a=b")
    assert labelled["run"].pop("labels") == {"commit": "a=b", "job": "7", "node": "n0, n1"}
    assert plain["run"].pop("labels")["commit"] == "old" and plain == labelled


def test_labels_that_cannot_be_used(tmp_path):
    assert analyze_files(trace(tmp_path, **{LABELS_KEY: ["commit"]})).run.labels == {}
    run = commscope("analyze", tmp_path, "--label", "commit", "--no-html")
    assert run.returncode == 2 and "KEY=VALUE" in run.stderr
