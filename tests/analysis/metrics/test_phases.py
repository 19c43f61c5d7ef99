"""What "a step" is, on runs whose times are planted. Times are in microseconds."""

from itertools import product

import pytest

from commscope.base.errors import CommscopeError
from tests.lockstep import lockstep
from tests.timelines import US, analyze_rows, comm, compute, event, host

TRAIN, EVAL = (9000, [1000]), (2000, [])


def run_of(steps, markers=None, pause=0, **options):
    """Each step is its compute, and its all-reduces one after the other."""
    rows, now = [], 0
    for step, (work, calls) in enumerate(steps):
        began = now = now + pause * (step > 0)
        for rank in range(2):
            rows.append(compute(began, began + work, rank, step=step))
            now = began + work
            for took in calls:
                rows.append(comm(now, now := now + took, rank, step=step, bytes=1024))
            if markers:
                rows.append(event("step", began, now, rank, markers[step], step=step))
    return analyze_rows(rows, **options)


def means(document):
    return [(p.phase, p.steps, p.duration_ns // US, p.exposed_comm_ns // US) for p in document.phases]


def test_steps_that_run_another_program_are_a_phase_of_their_own():
    document = run_of([TRAIN] * 4 + [EVAL] * 8)
    assert means(document) == [(None, 4, 10_000, 1000), ("without all_reduce calls", 8, 2000, 0)]
    assert "10.0% of an ordinary step (1.00 ms of 10.0 ms)" in document.verdict


def test_a_phase_is_named_by_the_span_that_holds_its_work():
    rows = lockstep(2, 6)
    rows += [host("Trainer.evaluate", 44_000, 66_000, rank) for rank in range(2)]
    assert [(p.phase, p.steps) for p in analyze_rows(rows).phases] == [(None, 4), ("eval", 2)]


@pytest.mark.parametrize(("trains_too", "unit"), [(False, "an eval step"), (True, "a step with evaluation")])
def test_a_step_that_trains_as_well_is_not_called_an_eval_step(trains_too, unit):
    rows = lockstep(2, 6)
    for rank, step in product(range(2), range(6)):
        rows += [compute(at := 11_000 * step + 9000, at + 500, rank, step=step, stream="8")]
        rows += [host("Optimizer.step#AdamW.step", at, at + 500, rank)] * (step < 5 or trains_too)
    rows += [host("Trainer.evaluate", 55_000, 60_000, rank) for rank in range(2)]
    assert [p.unit for p in analyze_rows(rows).phases] == ["a training step", unit]


def test_steps_that_alternate_are_averaged_over_whole_cycles():
    """Every third step reduces. Eight steps hold two such, which is not a third of them."""
    (phase,) = run_of(([(3000, [])] * 2 + [(3000, [6000])]) * 2 + [(3000, [])] * 2).phases
    assert (phase.duration_ns, phase.exposed_comm_ns) == (5000 * US, 2000 * US)


def test_a_phase_can_be_asked_for():
    markers = ["step[EXTEND bs=1 toks=512]"] * 2 + ["step[DECODE bs=8]"] * 4
    steps = [(40_000, [2000])] * 2 + [(1500, [500])] * 4
    assert [p.phase for p in run_of(steps, markers).phases] == ["prefill", "decode"]
    asked = run_of(steps, markers, phase="decode", what_if=["all_reduce=2x"])
    assert "25.0% of a decode step (500 µs of 2.00 ms)" in asked.verdict
    assert asked.what_if[0].step_saving_ns == 250 * US and {f.phase for f in asked.findings} == {"decode"}
    with pytest.raises(CommscopeError, match="has no phase 'eval'; choose from 'prefill', 'decode'"):
        run_of(steps, markers, phase="eval")


def test_work_outside_the_steps_is_a_total_and_no_part_of_a_step():
    rows = lockstep(2, 5, work=9000) + [comm(50_000, 550_000, rank, "all_gather") for rank in range(2)]
    document = analyze_rows(rows, what_if=["all_reduce=2x", "all_gather=2x"])
    assert means(document) == [(None, 5, 10_000, 1000)] and document.outside_steps.exposed_comm_ns == 500_000 * US
    assert [(row.step_saving_ns, row.saving_ns) for row in document.what_if[:2]] == [
        (500 * US, 2500 * US),
        (0, 250_000 * US),
    ]
    assert document.verdict.endswith("Most of the capture lies outside the steps.")


def test_a_servers_wait_for_requests_is_in_no_step():
    document = run_of([TRAIN] * 4, ["execute_context_1(512)_generation_0(0)"] * 4, pause=200_000)
    assert means(document) == [("prefill", 4, 10_000, 1000)] and not any(step.slow for step in document.steps)
    assert document.outside_steps.request_wait_ns == 600_000 * US


def test_a_run_with_no_markers_speaks_in_totals():
    document = analyze_rows([{k: v for k, v in row.items() if k != "step"} for row in lockstep(2, 5, work=9000)])
    assert "10.0% of the time (5.00 ms of 50.0 ms)" in document.verdict
    assert all(" a step" not in finding.message for finding in document.findings)


def test_a_wait_in_the_first_selected_step_is_no_start_skew():
    rows = lockstep(4, 8, idle={(2, 4): 30_000})
    document = analyze_rows(rows, steps="4-7")
    assert not document.summary.start_skew_ns and document.stragglers.culprits[0].rank == 2


def test_a_wait_that_every_step_has_is_no_start_skew():
    """Rank 1 ends each step 6 ms after rank 0, so its capture begins later too. Most calls have no wait."""
    rows = []
    for step, rank in product(range(5), range(2)):
        now = 20_000 * step
        rows += [compute(now + 6000 * rank, now + 1000 + 6000 * rank, rank, step=step)]
        rows += [comm(now + 1000 + 6000 * rank, now + 8000, rank, step=step)]
        rows += [comm(now + start, now + start + 1000, rank, step=step) for start in (8000, 9000, 10_000)]
        rows += [compute(now + 11_000, now + 20_000 + 6000 * rank, rank, step=step)]
    document = analyze_rows(rows)
    assert not document.summary.start_skew_ns and document.phases[0].duration_ns == 20_000 * US


def test_a_first_step_that_lacks_its_stall_is_partial_and_the_others_keep_their_spans():
    rows = []
    for step in range(5):
        now = 10_000 * step
        rows += [event("step", now, now + 10_000, 0, f"ProfilerStep#{step}", step=step), host("load", now, now + 3990)]
        rows += [compute(now + 4000, now + 10_000, step=step, launch=now + 3995)]
    document = analyze_rows(rows)
    assert means(document) == [(None, 4, 10_000, 0), ("partial", 1, 6000, 0)]
    assert [(span.name, span.idle_ns) for span in document.phases[0].why_idle.causes] == [("load", 3990 * US)]
