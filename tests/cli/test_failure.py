"""With `--json -`, an error is JSON too."""

import json
import re

import pytest

from commscope.base import errors
from tests.command import commscope
from tests.conftest import ROOT


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (("analyze", "absent"), "not_found"),
        (("gate", "absent", "--max-exposed-ms", "1"), "not_found"),
        (("analyze", "empty"), "no_traces"),
        (("names", "cut.json"), "bad_input"),
        (("analyze", "cut.json", "--html", "absent/page.html"), "cannot_write"),
        (("analyze", "--no-such-flag"), "usage"),
        (("analyze", "cut.json", "--ranks", "x"), "cannot_run"),
    ],
)
def test_an_error_has_its_code_and_the_line_of_standard_error(tmp_path, arguments, code):
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.json").write_text('{"traceEvents": [')
    run = commscope(*arguments, "--json", "-", cwd=tmp_path)
    error = json.loads(run.stdout)["error"]
    assert (run.returncode, error["code"]) == (2, code) and error["message"] in run.stderr


def test_without_it_standard_output_stays_empty(tmp_path):
    assert commscope("analyze", "absent", "--json", "result.json", cwd=tmp_path).stdout == ""


def test_an_error_after_the_result_adds_no_second_document(samples):
    run = commscope("analyze", samples / "gloo_4rank", "--json", "-", "--html", "/dev/full")
    assert run.returncode == 2 and json.loads(run.stdout)["schema_version"] == 1


def test_the_manual_lists_every_code():
    listed = re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / "docs/scripting.md").read_text(encoding="utf-8"))
    assert {kind.code for kind in vars(errors).values() if hasattr(kind, "code")} <= set(listed)
