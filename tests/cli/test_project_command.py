import json

import pytest

from tests.command import commscope
from tests.parsers.benchmarks.outputs import hccl_test

ONE_EACH = ("--ranks-per-host", "1")


def test_json_on_standard_output_has_the_fixed_fields_and_writes_no_page(samples, tmp_path):
    run = commscope("project", samples / "ddp_buckets/after", "--dp", "4,50000", *ONE_EACH, "--json", "-", cwd=tmp_path)
    rows = json.loads(run.stdout)["projections"]
    assert [row["world_size"] for row in rows] == [4, 50_000]
    assert {"dp", "step_ns", "low_ns", "high_ns", "exposed_comm_ns", "efficiency", "assumptions"} <= rows[0].keys()
    assert not list(tmp_path.iterdir())


def test_the_page_and_the_terminal_show_a_benchmarks_name_as_text(samples, tmp_path):
    reference = tmp_path / "<img src=x>\x1b[31m.txt"
    reference.write_text(hccl_test())
    run = commscope(
        "project", samples / "ddp_buckets/after", "--dp", "4", *ONE_EACH, "--reference", reference, cwd=tmp_path
    )
    page = (tmp_path / "commscope-projection.html").read_text(encoding="utf-8")
    assert "<img src=x>" in run.stdout and "\x1b" not in run.stdout
    assert "&lt;img src=x&gt;" in page and "<img src=x>" not in page
    assert "Memory is not modelled" in run.stdout and "Memory is not modelled" in page


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "nothing to project"),
        (["--dp", "4,x"], "--dp: '4,x' is not usable"),
        (["--dp", "4", "--ranks-per-host", "0"], "--ranks-per-host: '0' is not usable"),
        (["--dp", "4", "--network", "400"], "is no rate"),
        (["--dp", "4", "--ranks", "0"], "give the traces of all ranks"),
        (["--pp", "4"], "record it with pp of at least 2"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_nothing(samples, tmp_path, flags, said):
    run = commscope("project", samples / "ddp_buckets/after", *flags, cwd=tmp_path)
    assert (run.returncode, len(run.stderr.splitlines()), run.stdout) == (2, 1, "")
    assert said in run.stderr
    assert not list(tmp_path.iterdir())
