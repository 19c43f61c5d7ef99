import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import commscope as library
from commscope.comparison.changes.op_changes import movement
from commscope.comparison.mean_step import Flow
from commscope.comparison.runs import NamedRun
from commscope.diffing.diff import diff_runs
from sample_traces.simulator import Job, SlowDevice, simulate
from tests.command import commscope
from tests.comparison.runs import MS, steps_run, with_phases
from tests.timelines import analyze_files, analyze_rows, comm, compute, notes_of


def changes(diff):
    return {part.name: part.change_ns for part in diff.parts}


def test_the_change_is_split_by_bucket_without_the_warm_up_step():
    diff = diff_runs(steps_run([90, 20, 20], copy=1), steps_run([5, 26, 26], compute=70, copy=3))
    assert (diff.step.base_ns, diff.step.new_ns, diff.step.change_ns) == (101 * MS, 99 * MS, -2 * MS)
    assert changes(diff) == {"compute": -10 * MS, "fused": 0, "exposed_comm": 6 * MS, "exposed_copy": 2 * MS, "idle": 0}
    assert (diff.base.warmup_steps, diff.base.steps) == ([0], 2)


@pytest.mark.parametrize(
    ("exposed", "options", "reason", "message"),
    [
        (35, {"bytes": 150_000_000}, "bytes", "grew in bytes (100 MB to 150 MB)"),
        (35, {}, "slower", "got slower (transfer 30.0 ms to 45.0 ms)"),
        (35, {"bytes": 102_000_000}, "slower", "got slower (transfer 30.0 ms to 45.0 ms)"),
        (20, {"late": 8}, "wait", "waited longer (0 to 4.00 ms)"),
        (30, {"hidden": 0}, "overlap", "lost overlap (33.3% to 0.0% hidden)"),
        (5, {"bytes": 50_000_000}, "bytes", "shrank in bytes (100 MB to 50.0 MB)"),
        (10, {"hidden": 20}, "overlap", "gained overlap (33.3% to 66.7% hidden)"),
    ],
)
def test_why_an_operation_moved(exposed, options, reason, message):
    (row,) = diff_runs(steps_run([20] * 3, hidden=10), steps_run([exposed] * 3, **{"hidden": 10, **options})).ops
    assert (row.op, row.group, row.reason, row.message) == ("all_reduce", "dp", reason, message)


def test_one_rank_cannot_tell_slower_from_waiting():
    (row,) = diff_runs(steps_run([20] * 3, ranks=1), steps_run([30] * 3, ranks=1)).ops
    assert (row.reason, row.change_ns) == ("duration", 10 * MS)


def test_an_operation_that_replaces_another():
    ops = diff_runs(steps_run([20] * 3), steps_run([25] * 3, op="reduce_scatter")).ops
    assert [(row.op, row.message, row.change_ns) for row in ops] == [
        ("reduce_scatter", "is new", 25 * MS),
        ("all_reduce", "is gone", -20 * MS),
    ]


def test_a_group_named_anew_is_the_same_group():
    (row,) = diff_runs(steps_run([20] * 3, group="0x1a"), steps_run([25] * 3, group="0x7f")).ops
    assert (row.group, row.reason, row.change_ns) == ("0x7f", "slower", 5 * MS)


def test_another_mix_of_phases_is_no_change():
    base = with_phases(steps_run([50, 50, 2, 2, 2]), ["prefill"] * 2 + ["decode"] * 3)
    new = with_phases(steps_run([50, 50, 50, 50, 2, 2]), ["prefill"] * 4 + ["decode"] * 2)
    diff = diff_runs(base, new)
    assert diff.step.change_ns == 0
    assert [(row.phase, row.exposed_comm.new_ns) for row in diff.phases] == [("prefill", 50 * MS), ("decode", 2 * MS)]


def test_unlike_runs_are_shown_with_a_warning():
    diff = diff_runs(steps_run([20] * 3), steps_run([20] * 3, ranks=3))
    assert "other_ranks" in notes_of(diff) and "may not be comparable" in diff.headline


spans = st.tuples(st.booleans(), st.integers(0, 900), st.integers(1, 300), st.integers(0, 2), st.integers(0, 3))


@settings(max_examples=25)
@given(st.lists(st.lists(spans, min_size=1, max_size=12), min_size=2, max_size=2))
def test_the_parts_add_up_exactly(sides):
    runs = []
    for side in sides:
        rows = [compute(0, 1, rank, step=0) for rank in range(3)]
        for is_comm, start, length, rank, step in side:
            rows.append((comm if is_comm else compute)(start, start + length, rank, step=step))
        runs.append(NamedRun("run", analyze_rows(rows)))
    diff = diff_runs(*runs)
    for field in ("base_ns", "new_ns", "change_ns"):
        assert sum(getattr(part, field) for part in diff.parts) == getattr(diff.step, field)
    assert sum(row.change_ns for row in diff.ops) == changes(diff)["exposed_comm"]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    runs = [simulate(Job(dp=2, steps=4, faults=faults)) for faults in ((), (SlowDevice(1, 1.3),))]
    for name, run in zip(("base", "new"), runs, strict=True):
        run.write_kineto(folder / name)
    return folder, runs[1].step_ns[:, 1:].mean() - runs[0].step_ns[:, 1:].mean()


def test_the_command_finds_a_planted_slow_device(pair):
    folder, change_ns = pair
    diff = json.loads(commscope("diff", "base", "new", "--json", "-", cwd=folder).stdout)
    assert diff["step"]["change_ns"] == pytest.approx(change_ns, abs=2)
    assert (diff["ops"][0]["op"], diff["ops"][0]["reason"]) == ("all_reduce", "wait")
    assert not (folder / "commscope-diff.html").exists()
    run = commscope("diff", "base", "new", cwd=folder)
    assert run.returncode == 0 and "waited longer" in run.stdout
    assert "waited longer" in (folder / "commscope-diff.html").read_text(encoding="utf-8")


def test_the_library_takes_traces_results_and_saved_results(pair, tmp_path):
    folder, _ = pair
    result = library.analyze(folder / "base", jobs=1)
    (tmp_path / "base.json").write_text(result.to_json(), encoding="utf-8")
    bases = (result, tmp_path / "base.json", str(folder / "base"), sorted((folder / "base").iterdir()))
    first, *others = (library.compare(base, folder / "new", jobs=1) for base in bases)
    assert isinstance(first, library.Comparison)
    assert first.parts.change_ns.sum() == first.step["change_ns"] > 0
    assert all(other.to_dict()["ops"] == json.loads(first.to_json())["ops"] for other in others)
    with pytest.raises(library.CommscopeError, match="applies to traces"):
        library.compare(result, result, steps="1-2")


def test_real_captures_cut_to_one_length(corpus):
    """The expected figures are means of the two ranks' in the corpus's integer sweep."""
    paths = [corpus / "nsys" / f"mfu_2gpu_{name}.sqlite" for name in ("before", "after")]
    diff = diff_runs(*(NamedRun(path.name, analyze_files(path)) for path in paths))
    assert changes(diff)["compute"] == pytest.approx(227_640_364 - 254_999_932, abs=2000)
    assert changes(diff)["exposed_comm"] == pytest.approx(16_871_050 - 12_700_876, abs=2000)
    assert diff.ops[0].reason == "wait" and "fixed_length" in notes_of(diff)


def test_a_change_within_the_noise_between_steps_is_given_no_reason():
    diff = diff_runs(steps_run([20, 19, 21, 20]), steps_run([20, 21.5, 19.5, 20.5]))
    # Each has three steady steps that vary by 1 ms, which is 5% of exposed time and so a noisy machine's.
    assert diff.step.is_noise and diff.parts[2].noise_ns == 4 * MS
    assert "within what noise could give" in diff.headline and "moved" not in diff.headline
    assert (diff.ops[0].change_ns, diff.ops[0].reason) == (MS // 2, None)


@pytest.mark.parametrize("order", [1, -1], ids=["rise", "fall"])
def test_a_change_beyond_the_noise_says_so_with_the_gates_interval(order):
    diff = diff_runs(*[steps_run([20, 19, 21, 20]), steps_run([30, 31, 29, 30])][::order])
    # Student's t for four degrees, times the error of a difference of two means of three.
    assert diff.step.noise_ns == pytest.approx(2.132 * (2 / 3) ** 0.5 * MS, rel=1e-3)
    assert "beyond what noise could give (±1.74 ms)" in diff.headline and "What moved most" in diff.headline


def test_more_bytes_are_no_noise_and_one_step_measures_none():
    noisy = diff_runs(steps_run([20, 19, 21, 20]), steps_run([20, 21.5, 19.5, 20.5], bytes=2 * 10**8))
    assert noisy.step.is_noise and "grew in bytes" in noisy.headline
    assert "Whether that is noise is unknown" in diff_runs(steps_run([20]), steps_run([30])).headline


def test_overlap_is_no_reason_where_the_hidden_share_held():
    before, after = Flow(1, None, 20 * MS, 10 * MS), Flow(1, None, 19 * MS, 11 * MS)
    assert movement("all_reduce", None, "", before, after).message == "lost overlap (50.0% to 42.1% hidden)"
    before, after = Flow(1, None, 20 * MS, 30 * MS), Flow(1, None, 20 * MS, 21 * MS)
    assert movement("all_reduce", None, "", before, after).message == ""
