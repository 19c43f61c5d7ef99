"""Judges exposed time and step time against the baselines, one phase at a time."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import fmean

from msgspec.structs import replace

from commscope.comparison import comparability
from commscope.comparison.mean_step import shared_phases
from commscope.comparison.runs import NamedRun
from commscope.gating.checks import causes, doubts
from commscope.gating.evidence.trial import Trial
from commscope.gating.evidence.weighing import weigh_exposure, weigh_step_time
from commscope.gating.schema import Check
from commscope.gating.statistics.decision import Decision
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.result.phase_names import is_judged
from commscope.result.phrases import phase_phrase
from commscope.result.units import duration, number_list

_LABELS = {"exposed_comm": "exposed time", "step_time": "step time"}
_FUSED_BASELINE = (
    "The limit is broken only if the baseline's fused kernels count as compute; a trace cannot split them."
)


def regression_checks(
    base: Sequence[NamedRun], new: Sequence[NamedRun], margin: float, least_change_ns: float
) -> tuple[list[Check], list[Note]]:
    runs = [*base, *new]
    unknown = [comparability.unknown_exposure(run).message for run in runs if not run.steady.by_phase]
    unlike = next(filter(None, (comparability.differences(*pair) for pair in combinations(runs, 2))), [])
    reasons = [*doubts.either_way(runs), *(unknown or [note.message for note in unlike])]
    phases = [phase for place, phase in enumerate(shared_phases(runs)) if not place or is_judged(phase)]
    if not phases:
        reasons = reasons or ["The runs have no phase of steps in common."]
        return [doubts.doubted(_blank(name, None), reasons) for name in _LABELS], []
    cut = [note.message for run in new for note in comparability.same_length(base[0], run)]
    checks: list[Check] = []
    notes: list[Note] = []
    for phase in phases:
        trial = Trial(base, new, phase, margin, least_change_ns)
        prompts = [
            note.message for run in new for note in comparability.other_prompts(base[0], run) if phase == "prefill"
        ]
        for name, decision in zip(_LABELS, (weigh_exposure(trial), weigh_step_time(trial)), strict=True):
            is_excused = decision.verdict == "pass" and decision.estimate.change > decision.limit  # since the step held
            unmeasured = cut if name == "step_time" or is_excused else []
            if name == "step_time" and decision.verdict == "pass" and phase == phases[0]:
                unmeasured = [*unmeasured, *_other_steps(trial, phases, decision)]
            checks.append(doubts.doubted(_check(name, trial, decision), [*reasons, *prompts, *unmeasured]))
            notes += _set_aside_notes(trial, decision)
            if least_change_ns > margin * decision.estimate.base:
                message = (
                    f"Growth of less than {duration(least_change_ns)} a step always passes, though that is more than "
                    f"{100 * margin:g}% of the baseline. Lower --min-change-ms to catch it."
                )
                notes.append(noted(NoteCode.MIN_CHANGE, message))
    return checks, list(dict.fromkeys([*_evidence_notes(base, new, checks), *notes]))


def _other_steps(trial: Trial, judged: Sequence[str | None], decision: Decision) -> Iterator[str]:
    """Steps that no check covers, such as those that save a checkpoint, must not hide a slower job."""

    def extra_ns(run: NamedRun) -> float:
        """Over the judged step, and spread over those."""
        own = run.document.phase_named(trial.phase)
        others = (row for row in run.document.phases if row.phase not in judged and not is_judged(row.phase))
        return sum(row.steps * max((row.duration_ns or 0) - (own.duration_ns or 0), 0) for row in others) / max(
            own.steps, 1
        )

    growth = fmean(map(extra_ns, trial.new)) - fmean(map(extra_ns, trial.base))
    if trial.new[0].only is None and growth + max(decision.estimate.change, 0) > decision.limit:
        names = "; ".join(
            dict.fromkeys(phase_phrase(row) for row in trial.new[0].document.phases if row.phase not in judged)
        )
        yield (
            f"Steps of another kind take more time than in the baseline ({names}). "
            "Judge them with --phase, or leave them out with --steps."
        )


def _blank(name: str, phase: str | None) -> Check:
    label = f"{_LABELS[name]} regression" + (f", {phase}" if phase else "")
    return Check(
        name=f"{name}_regression", kind="regression", label=label, phase=phase, verdict="pass", unit="ns", limit=None
    )


def _check(name: str, trial: Trial, decision: Decision) -> Check:
    estimate = decision.estimate
    check = replace(
        _blank(name, trial.phase),
        verdict=decision.verdict,
        limit=round(decision.limit),
        value=round(estimate.new),
        baseline=round(estimate.base),
        change=round(estimate.new) - round(estimate.base),
        change_fraction=estimate.change / estimate.base if estimate.base else None,
        interval=estimate.interval and (round(estimate.interval[0]), round(estimate.interval[1])),
        reasons=[*decision.reasons],
        runs_needed=decision.runs_needed,
    )
    reasons = [*_exposure_doubts(trial, decision)] if name == "exposed_comm" else []
    if decision.verdict == "pass":
        return doubts.doubted(check, [*doubts.missing_data([*trial.base, *trial.new]), *reasons])
    if reasons or (decision.verdict == "inconclusive" and estimate.change <= decision.limit):
        return doubts.doubted(check, reasons)
    return causes.with_what_moved(check, trial.without(decision.set_aside).change, name == "step_time", trial.new[0])


def _exposure_doubts(trial: Trial, decision: Decision) -> Iterator[str]:
    """Fused kernels and suspected ones count as compute. A verdict must hold if they are communication, too."""
    if decision.verdict == "pass":
        yield from doubts.unseen_communication(trial.new)
    for field in ("fused_ns", "suspected_comm_ns"):
        if not any(getattr(step, field) for run in (*trial.base, *trial.new) for step in run.document.steps):
            continue
        change = trial.estimate(field).change
        if decision.verdict == "pass" and change > 0 and weigh_exposure(trial, field).verdict != "pass":
            yield from [doubts.FUSED] if field == "fused_ns" else doubts.suspected(trial.new)
        elif decision.verdict == "fail" and -change >= decision.estimate.change - decision.limit > 0:
            yield from [_FUSED_BASELINE] if field == "fused_ns" else doubts.suspected(trial.base)


def _set_aside_notes(trial: Trial, decision: Decision) -> Iterator[Note]:
    for index, run in enumerate([*trial.base, *trial.new]):
        if steps := [trial.step_number(run, place) for own, place in decision.set_aside if own == index]:
            message = (
                f"Set aside as isolated and slow: step{'s' * (len(steps) > 1)} {number_list(steps)} of {run.name}. "
                "`commscope explain` shows why; give more runs to see whether it recurs."
            )
            yield noted(NoteCode.SLOW_STEPS_SET_ASIDE, message, len(steps))


def _evidence_notes(base: Sequence[NamedRun], new: Sequence[NamedRun], checks: list[Check]) -> Iterator[Note]:
    if len(base) == len(new) == 1:
        basis = (
            "One step in each gives no interval."
            if all(check.interval is None for check in checks)
            else "The interval comes from the noise between steps."
        )
        message = f"With one baseline and one run, run-to-run variance is unknown. {basis} More baselines measure it."
        yield noted(NoteCode.RUN_VARIANCE_UNKNOWN, message)
