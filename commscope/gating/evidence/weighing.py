"""From the timings' verdict on a figure to the gate's, given what else is known of the runs."""

from dataclasses import replace

from commscope.comparison.phrases import signed_duration
from commscope.comparison.steady_state import usual_range
from commscope.gating.evidence import program_changes
from commscope.gating.evidence.machine_noise import MachineNoise, machine_noise
from commscope.gating.evidence.program_changes import Growth
from commscope.gating.evidence.trial import Trial, total_of
from commscope.gating.schema import Verdict
from commscope.gating.statistics.decision import Decision
from commscope.gating.statistics.estimate import STEADY_NOISE
from commscope.gating.statistics.planning import MOST_RUNS, runs_to_pass, runs_to_settle
from commscope.result.units import duration, percent, plural


def _ruled(decision: Decision, verdict: Verdict, *reasons: str) -> Decision:
    return replace(decision, verdict=verdict, reasons=reasons)


def weigh_step_time(trial: Trial) -> Decision:
    return _weigh(trial, trial.decide("duration_ns"), "duration_ns")


def weigh_exposure(trial: Trial, *more: str) -> Decision:
    """`more` are fields of a step to count as exposed communication."""
    decision = trial.decide("exposed_comm_ns", *more)
    estimate, strict = decision.estimate, trial.at_limit(decision.limit)
    if decision.verdict == "pass":
        return _weigh(trial, decision, "exposed_comm_ns")
    # Communication that compute no longer covers is exposed, though nothing got worse.
    comm, step = (_unless_lucky(trial, strict.decide(*fields)) for fields in (("comm_ns", *more), ("duration_ns",)))
    if comm.verdict == step.verdict == "pass":
        reason = (
            f"Exposed time rose, but communication ({signed_duration(comm.estimate.change)}) and the step "
            f"({signed_duration(step.estimate.change)}) held: the work that hid it got faster. That is no regression."
        )
        held = _ruled(decision, "pass", *[reason] * (estimate.change > 0))
        return _priced(trial, held, program_changes.growth(trial), True) or held
    saved_ns = -trial.without(decision.set_aside).estimate("compute_ns").change
    is_excused = saved_ns >= estimate.change - decision.limit and "fail" not in (comm.verdict, step.verdict)
    if decision.verdict == "fail" and is_excused:
        reason = f"Compute got faster by {duration(saved_ns)}, which may be all that exposed more communication."
        decision = _ruled(decision, "inconclusive", reason)
    return _weigh(trial, decision, "exposed_comm_ns")


def _weigh(whole: Trial, decision: Decision, field: str) -> Decision:
    trial, estimate, limit = whole.without(decision.set_aside), decision.estimate, decision.limit
    noise, resized = machine_noise(trial, estimate), program_changes.growth(trial)
    is_over, has_stall = estimate.change > limit, program_changes.has_new_stall(trial)
    if is_over and (resized.most_ns > limit or has_stall or program_changes.calls_changed(trial)):
        what = "A new stall in every step" if has_stall else "A change in bytes or calls"
        reason = f"{what} is no noise, so it needs no interval."
        return decision if decision.verdict == "fail" else _ruled(decision, "fail", reason)
    if priced := _priced(trial, decision, resized, _surely_passes(decision, noise)):
        return priced
    if decision.verdict == "fail" and noise and not program_changes.sites_changed(trial):
        return _allow_for(noise, trial, decision)
    if decision.verdict == "pass" and has_stall and field == "duration_ns" and not _surely_passes(decision, noise):
        decision = _ruled(decision, "inconclusive", "The host has a new stall, which unsteady timings could hide.")
    decision = _unless_lucky(whole, decision)
    if decision.verdict == "inconclusive":
        reasons = decision.reasons or _spans(trial, decision, field)
        return _with_runs_needed(trial, _ruled(decision, "inconclusive", *reasons))
    return decision


def _priced(trial: Trial, decision: Decision, grown: Growth, timings_pass: bool) -> Decision | None:
    """Bytes and calls have no noise, whereas a baseline's link may happen to be slow. So such growth never passes."""
    if grown.least_ns <= decision.limit or (decision.verdict == "fail" and _calls_differ(trial)):
        return None
    cost = f"{grown.what} a step. At the baseline's rate that adds {duration(grown.least_ns)}."
    if timings_pass or _calls_differ(trial):
        advice = "If that is intended, take a new baseline."
        return _ruled(decision, "inconclusive", f"The timings do not show it, but {cost} {advice}")
    return _ruled(decision, "fail", f"The timings are too unsteady to show it, but {cost}")


def _calls_differ(trial: Trial) -> bool:
    """Then the baseline's rate and overlap need not hold."""
    return any(round(row.base_count or 0) != round(row.new_count or 0) for row in trial.change.ops)


def _surely_passes(decision: Decision, noise: MachineNoise | None) -> bool:
    if noise is None or not noise.is_unsteady:
        return decision.verdict == "pass"
    return decision.estimate.change + decision.estimate.sure_reach <= decision.limit


def _widened(decision: Decision) -> Decision:
    """With the interval that holds on a noisy machine."""
    estimate = decision.estimate
    interval = estimate.interval and (estimate.change - estimate.sure_reach, estimate.change + estimate.sure_reach)
    return replace(decision, estimate=replace(estimate, interval=interval))


def _unless_lucky(trial: Trial, decision: Decision) -> Decision:
    """A lone baseline that met a busy machine lets any regression pass, so a pass needs as much as a failure does."""
    estimate, is_lone = decision.estimate, len(trial.base) == len(trial.new) == 1
    if decision.verdict != "pass" or not is_lone or estimate.change + estimate.sure_reach <= decision.limit:
        return decision
    spread = trial.decide("duration_ns").estimate.unsteadiness
    if spread <= STEADY_NOISE:
        return decision
    reason = f"Steps vary by {percent(spread)}, so the one baseline may have been slow by chance and hide a regression."
    return _ruled(_widened(decision), "inconclusive", reason)


def _allow_for(noise: MachineNoise, trial: Trial, decision: Decision) -> Decision:
    estimate, decision = decision.estimate, _widened(decision)
    if estimate.change - estimate.sure_reach > decision.limit and not noise.is_unbounded:
        return decision
    reason = f"A noisy machine could give this: no change in calls, bytes or sites explains it, and {noise.signs}."
    return _with_runs_needed(trial, _ruled(decision, "inconclusive", reason))


def _spans(trial: Trial, decision: Decision, field: str) -> list[str]:
    interval = decision.estimate.interval
    if interval is None:
        return ["With one step in each run, only a change of twice the limit is sure. Record more steps."]
    if interval[0] > decision.limit:
        return ["The change lies in a step that is the only one of its kind in its run. Record more steps."]
    base, new = ([value for run in side for value in run] for side in trial.series(total_of(field)))
    highest = usual_range(base, decision.limit)[1]
    slow = [value for value in new if value > highest]
    minority = ""
    if slow and len(slow) < len(new) - len(slow):
        minority = f" In {len(slow)} of {plural(len(new), 'step')} it is far higher, up to {duration(max(slow))}."
    return [f"The change may be over the limit or under it.{minority}"]


def _with_runs_needed(trial: Trial, decision: Decision) -> Decision:
    """For the change as it was measured. It may be noise, so what unchanged code needs is said too."""
    estimate, given = decision.estimate, min(len(trial.base), len(trial.new))
    noise = estimate.run_noise
    unchanged = runs_to_pass(noise / estimate.base, decision.limit / estimate.base) if estimate.base else None
    if runs := runs_to_settle(noise, abs(estimate.change - decision.limit), given):
        advice = f"About {runs} runs of the baseline and {runs} of the new code would settle a change of this size."
    else:
        advice = f"The change is so near the limit that {MOST_RUNS} runs of each would not settle it."
    if estimate.base and (unchanged is None or unchanged > given):
        advice += f" If it is noise, passing this limit takes {unchanged or MOST_RUNS} or more of each."
    return replace(decision, reasons=(*decision.reasons, advice), runs_needed=runs)
