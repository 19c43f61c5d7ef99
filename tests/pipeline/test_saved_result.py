import gzip
import json
import runpy

import jsonschema
import pytest

from commscope.base.errors import InputError
from commscope.comparison.runs import NamedRun
from commscope.gating.limits import Limits
from commscope.gating.verdict import judge
from commscope.parsers.io.sources import File
from commscope.pipeline.saved_result import open_result
from commscope.reports.json import render_json
from tests.command import commscope
from tests.conftest import ROOT
from tests.timelines import analyze_files

# Every later release must open this file. Never write it again.
VERSION_1 = ROOT / "tests" / "fixtures" / "result-v1.json"
WITHOUT_PHASES = ROOT / "tests" / "fixtures" / "result-v1-sites.json"  # likewise
TEXT = VERSION_1.read_text(encoding="utf-8")
SCHEMA = json.loads((ROOT / "docs" / "result.schema.json").read_text(encoding="utf-8"))


@pytest.fixture
def reopen(tmp_path):
    def reopen(content):
        (tmp_path / "saved").write_bytes(content if isinstance(content, bytes) else content.encode())
        return open_result(File(tmp_path / "saved", "saved", named=True))

    return reopen


def changed(**fields):
    return json.dumps({**json.loads(TEXT), **fields})


def test_version_1_opens_and_gates():
    """A simulated job of 4 ranks and 4 steps, in which rank 1 computes 1.3 times as long as the others."""
    document = open_result(File(VERSION_1, "v1", named=True))
    assert (len(document.ranks), len(document.steps), document.stragglers.culprits[0].rank) == (4, 4, 1)
    run = NamedRun("v1", document)
    assert judge([run], [run], Limits(max_regression=0.05)).verdict == "pass"
    assert judge([run], [], Limits(max_straggler_p99_ns=100_000)).verdict == "fail"


@pytest.mark.parametrize("saved", [VERSION_1, WITHOUT_PHASES])
def test_a_result_saved_without_phases_gets_them_from_its_steps(saved):
    steps = json.loads(saved.read_text(encoding="utf-8"))["steps"]
    mean_ns = sum(step["duration_ns"] - (step.get("start_skew_ns") or 0) for step in steps) / len(steps)
    (phase,) = open_result(File(saved, "saved", named=True)).phases
    assert (phase.steps, phase.duration_ns) == (len(steps), pytest.approx(mean_ns, abs=1))


def test_a_result_saved_without_phases_gates_diffs_and_trends_beside_a_new_one(samples):
    """It is of the sample `ddp_buckets/after`, whose step is shorter than that of `before`."""
    before, after = (samples / "ddp_buckets" / name for name in ("before", "after"))
    for run, status in ((after, 0), (before, 1)):
        assert commscope("gate", run, "--baseline", WITHOUT_PHASES, "--max-regression", "10%").returncode == status
    old, new = (json.loads(commscope("diff", before, own, "--json", "-").stdout) for own in (WITHOUT_PHASES, after))
    assert old["headline"] == new["headline"] and old["ops"] == new["ops"] != []
    trend = commscope("trend", *[WITHOUT_PHASES] * 3, after, "--json", "-")
    assert trend.returncode == 0 and json.loads(trend.stdout)["changes"] == []


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(TEXT.encode()),
        json.dumps(json.loads(TEXT), sort_keys=True, indent=400),
        changed(added_later={"x": 1}),
    ],
    ids=["bom", "powershell", "gzip", "sorted keys", "added field"],
)
def test_other_spellings_of_the_same_result(reopen, content):
    assert reopen(content) == open_result(File(VERSION_1, "v1", named=True))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"schema_version": 2, "summary": "reshaped"}', "version 2, from a newer commscope.*upgrade"),
        (changed(schema_version="one"), "no commscope wrote"),
        (TEXT[: len(TEXT) // 2], "damaged"),
        (changed(steps=[{"step": "x"}]), r"damaged.*steps\[0\]"),
        (TEXT.replace('  "summary"', '<<<<<<< HEAD\n  "summary"'), "merge conflict"),
        ('{"gate_version": 1, "verdict": "pass"}', "output of `gate`"),
    ],
    ids=["newer", "odd version", "cut short", "wrong type", "conflict", "gate"],
)
def test_refusals(reopen, content, message):
    with pytest.raises(InputError, match=f"^saved: .*{message}"):
        reopen(content)


@pytest.mark.parametrize("content", ["", "[]", "rank,name", '{"schema_version": 1, "traceEvents": []}'])
def test_other_files_are_left_to_the_trace_readers(reopen, content):
    assert reopen(content) is None


def shape(node):
    """Less what differs between releases of msgspec and Python."""
    if isinstance(node, dict):
        return {key: shape(item) for key, item in node.items() if key != "description" or not isinstance(item, str)}
    return sorted(map(shape, node), key=str) if isinstance(node, list) else node


def test_the_published_schema_is_current():
    made = runpy.run_path(str(ROOT / "docs" / "make_result_schema.py"))["result_schema"]()
    assert shape(SCHEMA) == shape(made), "run `python docs/make_result_schema.py`"


def test_results_follow_the_schema(samples):
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    validator = jsonschema.Draft202012Validator(SCHEMA)
    for name in ("gloo_4rank", "moe_8rank_simulated", "kv_offload_simulated"):
        validator.validate(json.loads(render_json(analyze_files(samples / name))))
    validator.validate(json.loads(changed(added_later=1, summary={"added_later": 1})))
    assert not validator.is_valid(json.loads(changed(summary={"idle_ns": "long"})))
    assert not validator.is_valid(json.loads(changed(schema_version=2)))
