"""Steps that differ by design, and ranks that number them differently."""

import pytest

from commscope.pipeline import slices
from tests.lockstep import lockstep, named
from tests.timelines import US, analyze_files, analyze_rows, comm, compute, notes_of, write_rows


def renumbered(rows, rank, by):
    """Steps that would be numbered below 0 are unmarked."""
    return [r | {"step": r["step"] + by if r["step"] + by >= 0 else None} if r["timeline"] == rank else r for r in rows]


@pytest.mark.parametrize("by", [-3, 2, 100])
@pytest.mark.parametrize("hosts", [None, ["a"] * 3])
def test_a_rank_that_counts_its_steps_differently_is_matched_and_blamed(by, hosts):
    rows = renumbered(lockstep(3, 12, idle={(2, 6): 8000}), 2, by)
    document = analyze_rows(rows, hosts=hosts)
    assert document.stragglers.unmatched == 0 and "steps_aligned" in notes_of(document)
    assert [(step.step, step.culprit) for step in document.steps if step.slow] == [(6, 2)]


@pytest.mark.parametrize("by", [2, 100])
@pytest.mark.parametrize("steps_a_slice", [1, 4])
def test_so_it_is_in_a_run_that_is_joined_in_slices(by, steps_a_slice, tmp_path, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_BYTES", 2100 * steps_a_slice)
    rows = [row | {"host": "a"} for row in renumbered(lockstep(3, 12, idle={(2, 6): 8000}), 2, by)]
    document = analyze_files(write_rows(rows, tmp_path / "events.csv"))
    assert document.stragglers.unmatched == 0 and {"sliced", "steps_aligned"} <= notes_of(document).keys()
    assert [(step.step, step.culprit) for step in document.steps if step.slow] == [(6, 2)]


def test_clocks_that_are_a_few_steps_apart_are_no_reason_to_renumber():
    rows = [r | {"start_ns": r["start_ns"] + 33_000 * US * (r["timeline"] == 1)} for r in lockstep(2, 12)]
    document = analyze_rows(rows, hosts=["a", "b"])
    assert "steps_aligned" not in notes_of(document) and document.clocks[1].offset_ns == 33_000 * US


def accumulating(steps, every, stall=0, always_reduces=False):
    rows, now = [], 0
    for step in range(steps):
        is_last = step % every == every - 1
        for rank in range(2):
            end = now + 10_000
            rows.append(compute(now, end, rank, step=step))
            if is_last or always_reduces:
                rows.append(comm(end, end := end + 4000, rank, step=step))
            if is_last:
                rows.append(compute(end + stall, end := end + stall + 3000, rank, step=step, name="adam"))
        now = end
    return analyze_rows(rows)


@pytest.mark.parametrize("options", [{"steps": 12}, {"steps": 5}, {"steps": 12, "always_reduces": True}])
def test_the_last_of_several_accumulating_steps_is_not_slow(options):
    document = accumulating(every=4, **options)
    assert not any(step.slow for step in document.steps) and not named(document)


def test_a_step_with_other_work_is_still_slow_if_its_extra_time_is_a_stall():
    assert [step.step for step in accumulating(6, 4, stall=50_000).steps if step.slow] == [3]
