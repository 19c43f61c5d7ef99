"""Reasons to doubt a run's figures, or that two runs are of the same job."""

from collections.abc import Sequence

from commscope.comparison.mean_step import shared_phases
from commscope.comparison.runs import NamedRun
from commscope.model.batches import DECODE
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.result.phase_names import SERVING, step_unit
from commscope.result.phrases import sentence
from commscope.result.schema import Serving
from commscope.result.units import duration, number_list, plural

_INCOMPLETE: dict[str, str] = {
    NoteCode.TRUNCATED: "is truncated",
    NoteCode.UNREADABLE: "has a trace that cannot be read",
    NoteCode.MIXED_RUNS: "may hold several runs",
    NoteCode.UNKNOWN_ERROR: "has an error in its logs",
}
_LIKE_BATCH = 0.25  # of the larger; a decode's time grows far slower than its batch
_LIKE_WORK = 0.1  # of the larger; sizes and counts vary this much between runs of one job
_SAME_LENGTH = 0.001  # of the window; runs that end by themselves are never this close
_COMPUTE_MOVED = 0.01  # of the window; with less, the two may simply be equally fast
_RUNS_NAMED = 2  # in one sentence; more are counted


def incomplete(run: NamedRun) -> list[Note]:
    """Missing compute raises exposure and missing communication lowers it, so these can move a figure either way."""
    notes = [
        Note(note.code, "warning", 1, f"{run.name} {_INCOMPLETE[note.code]}. {note.message}")
        for note in run.document.notes
        if note.code in _INCOMPLETE
    ]
    if run.document.hang:
        notes.append(noted(NoteCode.HANG, f"{run.name} hung. {run.document.hang.message}"))
    return notes


def unknown_exposure(run: NamedRun) -> Note:
    why = " ".join(note.message for note in run.document.notes if note.severity == "warning")
    return noted(
        NoteCode.UNKNOWN_EXPOSURE, f"Exposure is unknown in {run.name}. {why or 'Record the device activity.'}"
    )


def differences(base: NamedRun, new: NamedRun) -> list[Note]:
    """What makes two runs not comparable. What only one of them states is no difference."""
    old, now = base.document.run, new.document.run
    found = []

    def differ(code: NoteCode, what: str, *sides: object, advice: str = "") -> None:
        before, after = sides
        found.append(
            noted(code, f"The {what}: {before} in {base.name}, {after} in {new.name}.{advice}", severity="warning")
        )

    if old.world_size and now.world_size and old.world_size != now.world_size:
        differ(NoteCode.OTHER_WORLD_SIZE, "world size differs", old.world_size, now.world_size)
    elif base.ranks != new.ranks:
        ranks = [number_list(run.ranks) or "none" for run in (base, new)]
        differ(
            NoteCode.OTHER_RANKS,
            "set of ranks differs",
            *ranks,
            advice=" Give each run as one folder of the same ranks.",
        )
    if old.devices and now.devices and set(old.devices) != set(now.devices):
        differ(NoteCode.OTHER_DEVICE, "device differs", ", ".join(old.devices), ", ".join(now.devices))
    if not (base.steady.by_phase and new.steady.by_phase):
        return found
    advice = " Mark the steps, and name the marker with --step-marker."
    if base.has_markers != new.has_markers:
        marks = ["marked" if run.has_markers else "not marked" for run in (base, new)]
        differ(NoteCode.OTHER_STEPS, "steps differ", *marks, advice=advice)
    elif not base.has_markers:
        calls = [sum(op.count for op in run.document.ops) for run in (base, new)]
        if all(calls) and _unlike(*calls):
            counts = [f"{count:,.0f} collectives" for count in calls]
            differ(NoteCode.OTHER_STEPS, "captures have no steps and may differ in length", *counts, advice=advice)
    elif not shared_phases([base, new]):
        phases = [", ".join(phase or "ordinary" for phase in run.steady.by_phase) for run in (base, new)]
        differ(NoteCode.OTHER_STEPS, "steps differ", *phases)
    return found


def same_length(base: NamedRun, new: NamedRun) -> list[Note]:
    """Captures cut to a fixed time, as by `nsys profile --duration`, are equally long whatever the job's speed."""
    old, now = base.document.lead, new.document.lead
    if base.has_markers or new.has_markers or not (old.window_ns and now.window_ns):
        return []
    compute_moved = abs((now.compute_ns or 0) - (old.compute_ns or 0)) / old.window_ns
    if not (abs(now.window_ns / old.window_ns - 1) < _SAME_LENGTH and compute_moved > _COMPUTE_MOVED):
        return []
    message = "The captures seem cut to the same length, so they show how the time is shared and not the job's speed."
    return [noted(NoteCode.FIXED_LENGTH, message)]


def other_prompts(base: NamedRun, new: NamedRun, phases: Sequence[str | None] = SERVING) -> list[Note]:
    """A prefill's time follows its tokens, and a decode's its requests."""
    notes = []
    for phase in (own for own in phases if own in SERVING):
        old, now = (_mean_batch(run, phase) for run in (base, new))
        if old and now and _unlike(old, now, _LIKE_BATCH if phase == DECODE else _LIKE_WORK):
            what = f"{step_unit(phase, phases)} has {old:,.0f} {'requests' if phase == DECODE else 'tokens'}"
            message = sentence(f"{what} in {base.name} and {now:,.0f} in {new.name}")
            notes.append(noted(NoteCode.OTHER_PROMPTS, f"{message} Send the same requests in both runs."))
    return notes


def _mean_batch(run: NamedRun, phase: str | None) -> float | None:
    serving = run.document.serving or Serving(phases=[], prefills=[])
    if phase == DECODE:
        return next((row.decodes for row in serving.phases if row.phase == phase), None)
    kept = {run.document.steps[index].step for index in run.steady.by_phase.get(phase, ())}
    tokens = [prefill.tokens for prefill in serving.prefills if prefill.tokens and prefill.step in kept]
    return sum(tokens) / len(tokens) if tokens else None


def _unlike(first: float, second: float, like: float = _LIKE_WORK) -> bool:
    return abs(first - second) > like * max(first, second)


def step_notes(runs: Sequence[NamedRun], compared: bool) -> list[Note]:
    """What was left out of the mean step."""
    notes = []
    for code, field, what in (
        (NoteCode.WARMUP_STEPS, "warmup", "warm-up"),
        (NoteCode.PARTIAL_STEPS, "partial", "partly recorded"),
    ):
        names: dict[str, list[str]] = {}
        for run in runs:
            if numbers := [run.document.steps[index].step or 0 for index in getattr(run.steady, field)]:
                listed = f"step{'s' * (len(numbers) > 1)} {number_list(numbers)}"
                names.setdefault(listed, []).append(run.name)
        lists = [f"{listed} of {_names(own, len(runs))}" for listed, own in names.items()]
        notes.append(noted(code, f"Left out as {what}: {'; '.join(lists)}.", len(lists)))
    unmarked = [run.name for run in runs if run.steady.by_phase and not run.has_markers]
    message = f"In {_names(unmarked, len(runs))} no step is marked, so the whole capture counts as one step."
    notes.append(noted(NoteCode.NO_STEPS, f"{message} See --step-marker.", len(unmarked), severity="warning"))
    if compared and (shared := shared_phases(runs)):
        lone = sorted({phase or "ordinary" for run in runs for phase in run.steady.by_phase if phase not in shared})
        message = f"Not every run has these phases, so they were not compared: {'; '.join(lone)}."
        notes.append(noted(NoteCode.OTHER_PHASES, message, len(lone)))
    return [note for note in notes if note.count]


def start_skew_notes(runs: Sequence[NamedRun]) -> list[Note]:
    skews = {run.name: skew for run in runs if (skew := run.document.summary.start_skew_ns)}
    if not skews:
        return []
    message = (
        f"Left out as start skew: up to {duration(max(skews.values()))} of waiting in {_names([*skews], len(runs))}, "
        "whose profilers started at different times."
    )
    return [noted(NoteCode.START_SKEW, message, len(skews), severity="info")]


def _names(names: Sequence[str], runs: int) -> str:
    if len(names) == runs > 1:
        return "each run"
    return " and ".join(names) if len(names) <= _RUNS_NAMED else plural(len(names), "run")


def carried_warnings(runs: Sequence[NamedRun]) -> list[Note]:
    """The analyses' own warnings, once for each message."""
    names: dict[tuple[str, str], list[str]] = {}
    for run in runs:
        for note in run.document.notes:
            is_mended = note.code == NoteCode.START_SKEW and run.document.summary.start_skew_ns
            if note.severity == "warning" and note.code not in _INCOMPLETE and not is_mended:
                names.setdefault((note.code, note.message), []).append(run.name)
    return [
        Note(code, "warning", len(own), f"In {_names(own, len(runs))}: {text}") for (code, text), own in names.items()
    ]
