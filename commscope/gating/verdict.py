"""All checks, and the one verdict that they come to."""

from collections.abc import Sequence

from commscope.comparison import comparability
from commscope.comparison.changes.step_change import step_change
from commscope.comparison.mean_step import shared_phases
from commscope.comparison.runs import NamedRun
from commscope.gating.checks import doubts
from commscope.gating.checks.budgets import budget_checks
from commscope.gating.checks.causes import with_what_moved
from commscope.gating.checks.regression import regression_checks
from commscope.gating.limits import Limits
from commscope.gating.schema import Check, Report, Verdict
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.result.units import duration, plural, rank_list


def judge(
    runs: Sequence[NamedRun], baselines: Sequence[NamedRun], limits: Limits, notes: Sequence[Note] = ()
) -> Report:
    """Each check has already given way to the doubts that could change it, so any failure that is left is definite."""
    checks, notes = budget_checks(runs, limits), list(notes)
    compared = bool(baselines) and limits.max_regression is not None
    if baselines and limits.max_regression is not None:
        more_checks, more_notes = regression_checks(baselines, runs, limits.max_regression, limits.min_change_ns)
        checks, notes = checks + more_checks, notes + more_notes
    elif baselines:
        checks = _with_movements(checks, baselines, runs, limits)
        notes.append(noted(NoteCode.NO_REGRESSION_CHECK, "The baseline sets no limit by itself; add --max-regression."))
    elif limits.max_regression is not None:
        notes.append(noted(NoteCode.NO_REGRESSION_CHECK, "The config's max_regression was not judged; add --baseline."))
    used = [*baselines, *runs] if compared else runs
    reasons = " ".join(reason for check in checks for reason in check.reasons)
    notes += [
        note
        for note in comparability.carried_warnings(used)
        if note.code != NoteCode.MISSING_RANKS
        and note.message.partition(": ")[2] not in reasons  # both are said elsewhere
    ]
    notes += [*comparability.start_skew_notes(used), *_outside_notes(runs)]
    if any(check.unit == "ns" and check.name != "straggler_p99" for check in checks):
        notes += comparability.step_notes(used, compared)
    verdicts = {check.verdict for check in checks}
    verdict: Verdict = "fail" if "fail" in verdicts else "pass" if verdicts == {"pass"} else "inconclusive"
    return Report(
        verdict=verdict,
        headline=_headline(verdict, checks),
        runs=[run.name for run in runs],
        baselines=[run.name for run in baselines],
        checks=checks,
        notes=sorted([*notes, *_rank_notes(runs)], key=lambda note: note.severity != "warning"),
    )


def _with_movements(
    checks: list[Check], baselines: Sequence[NamedRun], runs: Sequence[NamedRun], limits: Limits
) -> list[Check]:
    """With no regression check to say what moved since the baseline, a broken budget on exposure says it."""
    everyone = [*baselines, *runs]
    phases = shared_phases(everyone)
    if not phases or doubts.either_way(everyone) or any(comparability.differences(runs[0], run) for run in everyone):
        return checks
    change = step_change(baselines, runs, phases[0])
    if (change.parts["exposed_comm"].change_ns or 0) < limits.min_change_ns:
        return checks
    return [
        with_what_moved(check, change, False, runs[0])
        if check.verdict == "fail" and check.phase == phases[0] and check.name in ("exposed_fraction", "exposed_comm")
        else check
        for check in checks
    ]


def _outside_notes(runs: Sequence[NamedRun]) -> list[Note]:
    """Where more is exposed outside the steps than in them."""
    return [
        noted(
            NoteCode.OUTSIDE_STEPS,
            f"{run.name} has {duration(outside)} of exposed communication outside its steps, which no check covers.",
        )
        for run in runs
        if (outside := run.document.outside_steps.exposed_comm_ns or 0)
        > sum(own.steps * (own.exposed_comm_ns or 0) for own in run.document.phases)
        and run.document.phases
    ]


def _rank_notes(runs: Sequence[NamedRun]) -> list[Note]:
    if len({run.ranks for run in runs}) > 1:
        message = "The runs hold different ranks. Each argument is a run of its own: give one run's ranks as a folder."
        return [noted(NoteCode.OTHER_RANKS, message)]
    ranks, world = runs[0].ranks, runs[0].document.run.world_size or 0
    if 0 < len(ranks) < world:
        listed = rank_list(ranks)
        return [
            noted(
                NoteCode.MISSING_RANKS,
                f"Judged on {listed} of a job of {world:,}.",
                world - len(ranks),
                severity="info",
            )
        ]
    return []


def _headline(verdict: Verdict, checks: list[Check]) -> str:
    if verdict == "pass":
        return f"{plural(len(checks), 'check')} passed."
    labels = [check.label for check in checks if check.verdict == verdict]
    outcome = "failed" if verdict == "fail" else "could not be decided"
    return f"{len(labels)} of {plural(len(checks), 'check')} {outcome}: {'; '.join(labels)}."
