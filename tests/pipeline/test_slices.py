"""A run that is joined a few steps at a time, beside the same run joined whole and the faults planted in it."""

import pickle

import numpy as np
import pytest

import commscope
from commscope.analysis import assemble
from commscope.base.errors import CommscopeError
from commscope.columnar.merging import merged
from commscope.pipeline import joining, slices
from sample_traces.simulator import HostStall, Job, Serving, SlowDevice, SlowLink, simulate
from tests.lockstep import lockstep
from tests.timelines import analyze_files, notes_of, write_rows
from tests.variations import assert_same_answers

MS = 1_000_000
CLOCKS = {"ranks_per_host": 2, "clock_spread_ns": 50 * MS}
JOBS = {
    "healthy pipeline": Job(tp=2, dp=2, pp=2, microbatches=2, steps=9, **CLOCKS),
    "slow device": Job(tp=2, dp=4, steps=9, faults=(SlowDevice(5, 1.3),), **CLOCKS),
    "slow link": Job(tp=2, dp=4, steps=9, faults=(SlowLink(3, 3),), **CLOCKS),
    "one stall": Job(dp=4, ep=4, steps=9, faults=(HostStall(2, 30 * MS, steps=(7,)),), **CLOCKS),
    "serving": Serving(),
}
BYTES_AN_EVENT = 1000  # about, for a simulated communication event with its launches
SLICE_BYTES = 250 * BYTES_AN_EVENT


def written(name, folder):
    simulate(JOBS[name]).write_kineto(folder)
    return folder


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr(slices, "SLICE_BYTES", SLICE_BYTES)


def exact(document):
    totals = [(row.compute_ns, row.exposed_comm_ns, row.idle_ns) for row in (document.summary, *document.ranks)]
    return (
        totals,
        [(step.duration_ns, step.slow, step.culprit) for step in document.steps],
        [(op.op, op.count, op.bytes, op.exposed_comm_ns) for op in document.ops],
        (document.stragglers.matched, document.stragglers.unmatched, document.stragglers.pattern),
        [(culprit.rank, culprit.group, culprit.cause, culprit.rule) for culprit in document.stragglers.culprits],
        [(postmortem.step, postmortem.slow) for postmortem in document.postmortems],
        [row.scenario for row in document.what_if],
    )


def estimates(document):
    return {
        "wait": document.summary.exposed_wait_ns,
        **{f"cost of {culprit.rank}": culprit.cost_ns for culprit in document.stragglers.culprits},
        **{row.scenario: row.saving_ns for row in document.what_if},
        **{site.label: site.exposed_comm_ns for site in document.sites},
    }


@pytest.mark.parametrize("name", JOBS)
def test_slices_give_the_figures_of_the_whole(name, tmp_path, monkeypatch):
    whole = analyze_files(written(name, tmp_path))
    calls = sum(op.count for op in whole.ops) * len(whole.ranks)
    monkeypatch.setattr(slices, "SLICE_BYTES", calls * BYTES_AN_EVENT / 3)
    sliced = analyze_files(tmp_path)
    assert {note.code for note in sliced.notes} == {note.code for note in whole.notes} | {"sliced"}
    assert exact(sliced) == exact(whole)
    assert estimates(sliced) == pytest.approx(estimates(whole), rel=0.03, abs=0.001 * whole.summary.window_ns)
    assert sum(site.exposed_comm_ns for site in sliced.sites) == sliced.summary.exposed_comm_ns


def test_a_stall_is_explained_though_its_step_is_alone_in_a_slice(tmp_path, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_BYTES", 1)
    document = analyze_files(written("one stall", tmp_path))
    (postmortem,) = document.postmortems
    assert (postmortem.step, postmortem.culprit.rank, postmortem.culprit.cause) == (7, 2, "host")
    assert postmortem.culprit.cost_ns == pytest.approx(30 * MS, rel=0.1)
    assert postmortem.culprit.evidence[0].name == "DataLoader"


def test_a_replay_in_a_fork_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(assemble, "_LEAST_NODES_TO_FORK", 0)
    assert analyze_files(written("slow device", tmp_path), jobs=2) == analyze_files(tmp_path, jobs=1)


def test_more_processes_change_nothing(tmp_path, small_slices):
    assert analyze_files(written("slow device", tmp_path), jobs=2) == analyze_files(tmp_path, jobs=1)


def test_selections_and_scenarios_hold_in_slices(tmp_path, small_slices):
    document = analyze_files(written("slow device", tmp_path), steps="2-7", ranks="2-7", what_if=["rank=5"])
    assert [step.step for step in document.steps] == [*range(2, 8)] and len(document.ranks) == 6
    assert document.what_if[0].scenario == "rank=5" and "sliced" in [note.code for note in document.notes]
    with pytest.raises(CommscopeError, match="has no group nowhere"):
        analyze_files(tmp_path, what_if=["group:nowhere=2x"])


def test_the_table_of_collectives_has_every_slice(tmp_path, monkeypatch):
    whole = commscope.analyze(written("slow device", tmp_path), jobs=1).collectives
    monkeypatch.setattr(slices, "SLICE_BYTES", SLICE_BYTES)
    sliced = commscope.analyze(tmp_path, jobs=1).collectives
    columns = ["rank", "step", "site", "op", "duration_ns", "exposed_ns"]
    assert sorted(sliced[columns].values.tolist()) == sorted(whole[columns].values.tolist())


@pytest.mark.parametrize(
    ("slice_bytes", "free", "advice", "followed", "ranks"),
    [
        (1, 40_000, "--ranks with at most 4 ranks", {"ranks": "0-3"}, 4),
        (
            SLICE_BYTES,
            40_000,
            "--ranks with at most 4 ranks and --steps with one step",
            {"ranks": "0-3", "steps": "3"},
            4,
        ),
        (SLICE_BYTES, 100_000, "--steps with one step", {"steps": "3"}, 8),
    ],
)
def test_a_run_that_does_not_fit_in_memory_is_refused_with_advice_that_works(
    slice_bytes, free, advice, followed, ranks, tmp_path, monkeypatch
):
    """A step of the 8 ranks needs about 66 kB."""
    for name, value in {"SLICE_BYTES": slice_bytes, "_BASE_BYTES": 0, "_BYTES_A_RANK": 0}.items():
        monkeypatch.setattr(slices, name, value)
    monkeypatch.setattr(slices, "available_bytes", lambda: free)
    with pytest.raises(CommscopeError, match=f"needs about .* is free; give {advice}, or --scheduler"):
        analyze_files(written("slow device", tmp_path))
    assert len(analyze_files(tmp_path, **followed).ranks) == ranks


def test_a_run_with_much_work_around_few_collectives_is_sliced_too(tmp_path, monkeypatch):
    """Both have 20 communication events. Each kernel on a stream of its own is one more node to join."""
    monkeypatch.setattr(slices, "SLICE_BYTES", 40_000)
    plain = lockstep(ranks=2, steps=10)
    busy = [row | {"stream": f"side {n}"} for row in plain if row["kind"] == "compute" for n in range(10)]
    assert "sliced" not in notes_of(analyze_files(write_rows(plain, tmp_path / "plain.csv")))
    assert "sliced" in notes_of(analyze_files(write_rows(plain + busy, tmp_path / "busy.csv")))


def test_steps_with_no_communication_make_no_slice_of_their_own():
    of_step, count = slices._even_slices(np.array([0, 10, 0, 10, 10, 10, 0]), 20)
    assert (of_step.tolist(), count) == ([0, 0, 0, 0, 1, 1, 1], 2)


def slow_network_beside_a_slow_rank(steps):
    """Rank 5 is always 6% slow, and in the middle third of the steps every transfer takes 5 times as long."""
    rows, calls = [], 20
    for step in range(steps):
        transfer, start = (
            500 if steps <= 3 * step < 2 * steps else 100,
            rows[-1]["start_ns"] + rows[-1]["duration_ns"] if rows else 0,
        )
        extra = {(5, call): 24 for call in range(calls)}
        own = lockstep(8, calls, extra=extra, work=400, transfer=transfer, start=start / 1000)
        rows += [row | {"step": step} for row in own]
    return rows


def test_what_compares_steps_is_decided_over_all_slices(tmp_path, monkeypatch):
    """A call takes 524 µs, or 924 µs in 8 of 24 steps. Levelled, it would take 503 µs."""
    path = write_rows(slow_network_beside_a_slow_rank(24), tmp_path / "events.csv")
    whole = analyze_files(path)
    monkeypatch.setattr(slices, "SLICE_BYTES", 250_000)
    sliced = analyze_files(path)
    assert "12 slices" in notes_of(sliced)["sliced"].message
    for document in (whole, sliced):
        assert [(c.rank, c.cause) for c in document.stragglers.culprits] == [(None, "network"), (5, "compute")]
        assert document.stragglers.slowdown == pytest.approx((16 * 524 + 8 * 924) / 24 / 503, rel=0.01)
    assert_same_answers(sliced, whole)


def test_what_a_slice_returns_does_not_grow_with_the_run(tmp_path, monkeypatch):
    def largest_bytes(steps):
        sizes = []
        monkeypatch.setattr(
            joining, "merged", lambda parts: sizes.extend(len(pickle.dumps(p)) for p in parts) or merged(parts)
        )
        analyze_files(write_rows(lockstep(4, steps), tmp_path / "events.csv"))
        return max(sizes)

    monkeypatch.setattr(slices, "SLICE_BYTES", 1)
    assert largest_bytes(60) <= 1.02 * largest_bytes(6)
