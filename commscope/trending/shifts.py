"""Joins the figures that changed at one run, and says what moved there."""

from collections.abc import Sequence

from commscope.comparison import comparability
from commscope.comparison.changes.op_changes import main_movements
from commscope.comparison.changes.step_change import StepChange, step_change
from commscope.comparison.mean_step import leading_phase
from commscope.comparison.phrases import movement_sentences, signed_percent
from commscope.comparison.runs import NamedRun
from commscope.comparison.schema import Change
from commscope.result.units import duration
from commscope.trending.names import told_apart
from commscope.trending.schema import Shift
from commscope.trending.series import Move, Series, is_usable

_RUNS_AROUND_JUMP = 5  # on either side, to tell what moved; more add little, and may hold a smaller change
_RUNS_AROUND_DRIFT = 3  # likewise; its ends are less sure
_LABELS_NAMED = 2  # in a sentence
_LABEL_LENGTH = 40  # a whole commit hash


def find_shifts(runs: Sequence[NamedRun], series: Sequence[Series], given: Sequence[str]) -> list[Shift]:
    """`given` has each run's name for the fields."""
    groups: list[list[Move]] = []
    for move in (move for own in series for move in own.moves):
        if same := next((group for group in groups if _coincide(group, move)), None):
            same.append(move)
        else:
            groups.append([move])
    groups.sort(key=lambda group: group[0].first)
    starts = [0, *(group[0].first for group in groups), len(runs)]
    outliers = {index for own in series if own.is_gated for index in own.outliers}
    return [_shift(runs, given, group, starts, outliers) for group in groups]


def _coincide(group: Sequence[Move], move: Move) -> bool:
    """The ends of a drift are never sure, so drifts that overlap are one."""
    main = group[0]
    if main.shape.kind != move.shape.kind or any(other.series is move.series for other in group):
        return False
    return max(main.first, move.first) <= min(main.last, move.last)


def _shift(
    runs: Sequence[NamedRun], given: Sequence[str], moves: Sequence[Move], starts: Sequence[int], outliers: set[int]
) -> Shift:
    first, last, is_drift = moves[0].first, moves[0].last, moves[0].shape.kind == "drift"

    def stretch(start: int, end: int) -> list[NamedRun]:
        usable = [index for index in range(start, end) if is_usable(runs[index])]
        return [runs[index] for index in [index for index in usable if index not in outliers] or usable]

    # What moved is told from runs that no other change lies between.
    most, end = _RUNS_AROUND_DRIFT if is_drift else _RUNS_AROUND_JUMP, min(at for at in starts if at > first)
    before = stretch(max(at for at in starts if at < first), first)[-most:]
    after = stretch(last, end)[:most] or stretch(first, end)[-1:]
    change = step_change(before, after, leading_phase([*filter(is_usable, runs)]))
    figures, since = [_figure(move) for move in moves], len(stretch(first, end))
    start = _named(runs[first], before[-1])
    where = f"From {start} to {runs[last].name}" if is_drift else f"At {start}"
    told = ", and ".join(_figure_phrase(figure, is_drift) for figure in figures)
    parts, moved = _what_moved(change, any(move.series.is_gated for move in moves))
    return Shift(
        run=given[first],
        index=first,
        kind="drift" if is_drift else "jump",
        until=given[last] if is_drift else None,
        previous=next(name for name, run in zip(given, runs, strict=True) if run is before[-1]),
        runs_since=since,
        figures=figures,
        message=f"{where}, {told}.",
        cause=f"What moved most: {moved[0]}" if moved and not change.holdups else next(iter(moved or parts), ""),
        reasons=[
            *([] if is_drift else _lone_run(runs, first)),
            *(note.message for note in comparability.differences(before[-1], after[0])),
            *parts,
            *moved,
        ],
        parts=list(change.parts.values()),
        ops=main_movements(change.ops, change.exposure_sign),
        sites=main_movements(change.sites, change.exposure_sign),
        holdups=change.holdups,
    )


def _figure(move: Move) -> Change:
    change_ns = move.new_ns - move.base_ns
    return Change(
        name=move.series.name,
        label=move.series.label,
        base_ns=move.base_ns,
        new_ns=move.new_ns,
        change_ns=change_ns,
        change_fraction=change_ns / move.base_ns if move.base_ns else None,
    )


def _figure_phrase(figure: Change, is_drift: bool) -> str:
    verb = (("fell", "rose"), ("drifted down", "drifted up"))[is_drift][(figure.change_ns or 0) > 0]
    share = f" ({signed_percent(figure.change_fraction)})" if figure.base_ns else ""
    return f"{figure.label} {verb} from {duration(figure.base_ns)} to {duration(figure.new_ns)}{share}"


def _named(run: NamedRun, previous: NamedRun) -> str:
    """With the labels that changed, which bound the commits to look at."""
    old = previous.document.run.labels
    labels = [
        f"{key} " + ", after ".join(told_apart([value, old[key]] if key in old else [value], _LABEL_LENGTH))
        for key, value in run.document.run.labels.items()
        if old.get(key) != value
    ]
    return run.name + (f" ({'; '.join(labels[:_LABELS_NAMED])})" if labels else "")


def _lone_run(runs: Sequence[NamedRun], first: int) -> list[str]:
    if not any(map(is_usable, runs[first + 1 :])):
        return ["Only the last run shows it, so it may yet prove to be noise."]
    return ["Only one run came before it, which may have been an odd one."] * (sum(map(is_usable, runs[:first])) == 1)


def _what_moved(change: StepChange, step_moved: bool) -> tuple[list[str], list[str]]:
    """By part of the step, and then by culprit, operation and site."""
    parts = [f"The step changed by: {change.listed_parts}."] if change.main_parts and step_moved else []
    ops, sites = (main_movements(rows, change.exposure_sign * step_moved) for rows in (change.ops, change.sites))
    return parts, [*(row.message for row in change.holdups), *movement_sentences(ops, sites)]
