"""A history's figures, changes and noise."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from commscope.comparison import comparability
from commscope.comparison.mean_step import Mix, leading_phase, step_weights
from commscope.comparison.runs import Given, NamedRun, Opener, unapplied_options
from commscope.gating.statistics.planning import runs_to_pass, smallest_limit
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.result.units import percent, plural
from commscope.trending.change_points import LEAST_RUNS
from commscope.trending.history import open_history
from commscope.trending.names import without_shared_folders
from commscope.trending.schema import Figure, Point, Shift, Support, Trend
from commscope.trending.series import Series, all_series, is_usable
from commscope.trending.shifts import find_shifts

DEFAULT_LIMIT = 0.05  # the --max-regression of the manual's examples
_SETUPS = ((1, 1), (5, 1), (3, 3))  # baselines and runs: a pull request, a night against its week, and a careful check
_LEAST_RUNS_FOR_NOISE = 3  # two differ by anything from nothing to three times the noise
_SHORT_HISTORY = 8  # runs; with fewer, a change of ten times the noise is often missed


def trend_of_given(
    runs: Sequence[Given],
    max_regression: float | None,
    open_path: Opener,
    options: Mapping[str, object],
    outputs: Sequence[str | None] = (),
) -> Trend:
    history, notes = open_history(runs, open_path, outputs)
    limit = DEFAULT_LIMIT if max_regression is None else max_regression
    return trend_of(history, limit, [*notes, *unapplied_options(history, options)])


def trend_of(runs: Sequence[NamedRun], max_regression: float = DEFAULT_LIMIT, notes: Sequence[Note] = ()) -> Trend:
    """Fields name a run as it was given, and sentences without the folders that all share."""
    short = [
        replace(run, name=name) for run, name in zip(runs, without_shared_folders([r.name for r in runs]), strict=True)
    ]
    series, usable = all_series(short), [run for run in short if is_usable(run)]
    changes = find_shifts(short, series, [run.name for run in runs])
    figures = [_figure(own, runs, max_regression) for own in series]
    phase = leading_phase(usable)
    said = {reason for change in changes for reason in change.reasons}
    unlike = [note for pair in pairwise(usable) for note in comparability.differences(*pair)]
    return Trend(
        headline=_headline(changes, figures, len(usable)) + _which_phase(usable, phase),
        phase=phase,
        max_regression=max_regression,
        runs=[_point(index, run, series, phase) for index, run in enumerate(runs)],
        changes=changes,
        figures=figures,
        notes=[
            *notes,
            *_left_out(short),
            *_short_history(len(usable)),
            *(note for note in unlike if note.message not in said),
            *comparability.carried_warnings(usable),
            *comparability.start_skew_notes(usable),
            *(note for note in comparability.step_notes(usable, bool(usable)) if note.severity == "warning"),
        ],
    )


def _point(index: int, run: NamedRun, series: Sequence[Series], phase: str | None) -> Point:
    step, exposed, p99 = (own.values.get(index) for own in series)
    return Point(
        run=run.name,
        recorded_at=run.document.run.recorded_at,
        labels=run.document.run.labels,
        steps=len(step_weights(run, Mix(phase))) if run.steady.by_phase else 0,
        step_ns=step,
        exposed_comm_ns=exposed,
        straggler_p99_ns=p99,
    )


def _figure(series: Series, runs: Sequence[NamedRun], limit: float) -> Figure:
    noise, gated = (series.noise, series.gate_noise) if len(series.values) >= _LEAST_RUNS_FOR_NOISE else (None, None)
    levels = series.levels
    return Figure(
        name=series.name,
        label=series.label,
        levels_ns=[levels.get(index) for index in range(len(runs))],
        outliers=[runs[index].name for index in series.outliers],
        noise=noise,
        step_noise=gated if gated and noise is not None and gated > noise else None,
        smallest_limits=[
            Support(baselines=baselines, runs=count, limit=smallest_limit(gated, baselines, count))
            for baselines, count in _SETUPS
            if gated is not None
        ],
        runs_needed=None if gated is None else runs_to_pass(gated, limit),
    )


def _headline(changes: Sequence[Shift], figures: Sequence[Figure], runs: int) -> str:
    if runs < LEAST_RUNS:
        return f"Whether anything changed is unknown: that takes {LEAST_RUNS} runs, and there are {runs} to use."
    if changes:
        latest = changes[-1].message
        latest = f"The latest: {latest[0].lower()}{latest[1:]}" if changes[1:] else latest
        return f"{plural(len(changes), 'change')} in {plural(runs, 'run')}. {latest} {changes[-1].cause}".rstrip()
    noise = " and ".join(f"{own.label} by {percent(own.noise)}" for own in figures if own.smallest_limits)
    return f"No change in {plural(runs, 'run')} stands out from the noise." + f" They vary in {noise}." * bool(noise)


def _which_phase(runs: Sequence[NamedRun], phase: str | None) -> str:
    several = next((run.document for run in runs if run.document.phases[1:]), None)
    return f" Figures are of {several.phase_named(phase).unit}; --phase picks another." if several else ""


def _left_out(runs: Sequence[NamedRun]) -> list[Note]:
    return [
        Note(note.code, "warning", 1, f"Left out: {note.message}")
        for run in runs
        if not is_usable(run)
        for note in comparability.incomplete(run)[:1] or [comparability.unknown_exposure(run)]
    ]


def _short_history(runs: int) -> list[Note]:
    message = f"With fewer than {_SHORT_HISTORY} runs, even a large change may be counted as noise."
    return [noted(NoteCode.SHORT_HISTORY, message)] * (runs < _SHORT_HISTORY)
