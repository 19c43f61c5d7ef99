import pytest
from msgspec.structs import replace

from commscope.comparison.runs import NamedRun
from commscope.diffing.diff import diff_runs
from commscope.gating.limits import Limits
from commscope.gating.verdict import judge
from commscope.reports.gate_text import details
from sample_traces.simulator import HostStall, Job, simulate
from tests.comparison.runs import MS, collective, edited, program_run, stall, work
from tests.timelines import analyze_files


def layers(*exposed_ms, prefix="layers"):
    """Each layer's all-gather takes 10 ms, of which so much is exposed."""
    return [
        part
        for layer, ms in enumerate(exposed_ms)
        for part in (work(20), collective(ms, hidden=10 - ms, op="all_gather", annotation=f"{prefix}.{layer}"))
    ]


def told(base, new):
    return [(row.label, row.message, row.change_ns) for row in diff_runs(base, new).sites if row.change_ns]


def test_one_layer_that_lost_its_overlap_is_named():
    base, new = program_run([layers(1, 1, 1, 1)] * 4), program_run([layers(1, 1, 10, 1)] * 4)
    assert told(base, new) == [("layers.2, dp all_gather", "lost overlap (90.0% to 0.0% hidden)", 9 * MS)]
    assert "layers.2, dp all_gather lost overlap" in diff_runs(base, new).headline
    assert "layers.2, dp all_gather lost overlap" in " ".join(
        details(judge([new], [base], Limits(max_regression=0.05)).checks[0])
    )


def test_layers_that_moved_alike_are_one_row():
    base, new = program_run([layers(1, 1, 1)] * 4), program_run([layers(5, 5, 5)] * 4)
    assert told(base, new) == [("layers.*, dp all_gather", "lost overlap (90.0% to 50.0% hidden)", 12 * MS)]


def test_more_layers_are_more_calls():
    base, new = program_run([layers(2, 2)] * 4), program_run([layers(2, 2, 2)] * 4)
    message = "went from 2 to 3 calls a step, and grew in bytes (200 MB to 300 MB)"
    assert told(base, new) == [("layers.*, dp all_gather", message, 2 * MS)]


def test_the_same_calls_under_another_name_are_not_new():
    base, new = program_run([layers(2, 2)] * 4), program_run([layers(3, 3, prefix="blocks")] * 4)
    ((label, _, change_ns),) = told(base, new)
    assert (label, change_ns) == ("blocks.*, dp all_gather (was layers.*, dp all_gather)", 2 * MS)


def test_sites_are_not_guessed_from_a_capture_that_its_warm_up_dominates():
    def run(first_ms, last_ms):
        steps = [
            [work(20), collective(ms, annotation="embed"), work(20), collective(last_ms, annotation="head")]
            for ms in (first_ms, 2, 2, 2)
        ]
        return program_run(steps)

    assert [label for label, _, _ in told(run(2, 2), run(2, 6))] == ["head, dp all_reduce"]
    assert told(run(2, 2), run(900, 6)) == []


def test_a_baseline_from_before_sites_is_told_by_operation():
    base, new = program_run([layers(1, 1)] * 4), program_run([layers(1, 10)] * 4)
    diff = diff_runs(edited(base, sites=[], why_idle=None), new)
    assert diff.sites == [] and "all_gather in group dp lost overlap" in diff.headline


def test_smaller_buckets_in_a_real_job(corpus):
    runs = (NamedRun(name, analyze_files(corpus / "testbed" / name)) for name in ("bucket_huge", "bucket_small"))
    assert "gradient buckets went from 1 to 8, and gained overlap" in diff_runs(*runs).headline


@pytest.fixture(scope="module")
def late_rank(tmp_path_factory):
    runs = []
    for faults in ((), (HostStall(1, 8 * MS),), (HostStall(1, 80 * MS, steps=[0]),)):
        folder = tmp_path_factory.mktemp("run")
        simulate(Job(dp=4, faults=faults)).write_kineto(folder)
        runs.append(NamedRun(folder.name, analyze_files(folder)))
    return runs


def test_a_new_culprit_and_its_stall(late_rank):
    base, late, _ = late_rank
    culprit, span = diff_runs(base, late).holdups
    assert (culprit.rank, culprit.is_new, span.name, span.is_new) == (1, True, "DataLoader", True)
    assert (culprit.new_ns, span.new_ns) == pytest.approx((8 * MS, 8 * MS / 4), rel=0.05)
    lines = [line for check in judge([late], [base], Limits(max_regression=0.05)).checks for line in details(check)]
    assert {culprit.message, span.message} <= set(lines)
    assert diff_runs(late, base).holdups[0].message.startswith("No longer a culprit: rank 1")


def test_what_both_runs_have_or_only_the_warm_up_has_is_not_named(late_rank):
    base, late, late_at_first = late_rank
    assert diff_runs(late, late).holdups == diff_runs(base, late_at_first).holdups == []


def test_a_stall_of_every_rank_has_no_culprit():
    base, new = (program_run([[stall("load", ms), work(80), collective(10)]] * 5) for ms in (1, 30))
    (found,) = diff_runs(base, new).holdups
    assert (found.kind, found.name, found.base_ns, found.new_ns) == ("host_stall", "load", MS, 30 * MS)
    old = NamedRun("old", replace(base.document, why_idle=None))
    assert [(row.is_new, row.base_ns) for row in diff_runs(old, new).holdups] == [(False, None)]
