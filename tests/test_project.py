"""The packaging and the manual stay true to the code."""

import os
import re
import shlex
from pathlib import Path

import pytest

from commscope.model.codes import FindingCode
from commscope.result import schema
from tests.command import commscope

ROOT = Path(__file__).resolve().parent.parent
PAGES = (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "sample_traces/README.md")
TERMINAL = os.environ | {"COLUMNS": "80", "PYTHONUTF8": "1"}
EXAMPLE = re.compile(r"```console\n\$ commscope ([^\n]*sample_traces/[^\n]*)\n([^$]*?)```")
EXAMPLES = [found for page in PAGES for found in EXAMPLE.findall(page.read_text(encoding="utf-8"))]


def test_the_readme_shows_what_the_sample_really_prints(samples, tmp_path):
    printed = commscope("analyze", samples / "moe_8rank_simulated", cwd=tmp_path, env=TERMINAL).stdout
    assert printed in (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("command", "shown"), EXAMPLES, ids=[command for command, _ in EXAMPLES])
def test_the_manual_shows_what_its_examples_really_print(command, shown, tmp_path):
    (tmp_path / "sample_traces").symlink_to(ROOT / "sample_traces")
    printed = commscope(*shlex.split(command), cwd=tmp_path, env=TERMINAL).stdout
    printed = [line.rstrip() for line in printed.splitlines()]
    assert [line for line in shown.splitlines() if line.strip() != "..." and line not in printed] == []


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_in_the_manual_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors_of(target), f"{page.name} links to {path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_manual_lists_exactly_the_finding_codes():
    section = (ROOT / "docs/results.md").read_text(encoding="utf-8").split("## Finding codes")[1].split("\n## ")[0]
    assert sorted(re.findall(r"`(\w+)`", section)) == sorted(code.value for code in FindingCode)


def test_every_top_level_field_of_the_result_is_documented():
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    assert [name for name in schema.Document.__struct_fields__ if not re.search(rf"`{name}(\[\])?`", page)] == []
