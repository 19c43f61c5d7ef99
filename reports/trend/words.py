"""A trend's tables in words, the same for every output."""

from collections.abc import Sequence

from commscope.gating.statistics.planning import MOST_RUNS
from commscope.result.units import UNKNOWN, duration, percent, plural
from commscope.trending.names import told_apart, without_shared_folders
from commscope.trending.schema import Figure, Point, Trend

Rows = list[list[str]]
"""Headings, and then the rows."""

_MOST_RUNS_LISTED = 30  # a month of nights; the JSON and the page have all
_MOST_LABELS = 2  # keeps a row on one line
_NAME_LENGTH = 40  # likewise
_LABEL_VALUE_LENGTH = 13  # enough of a commit's hash


def value_ns(point: Point, figure: Figure) -> int | None:
    value: int | None = getattr(point, f"{figure.name}_ns")
    return value


def short_names(trend: Trend) -> list[str]:
    return without_shared_folders([point.run for point in trend.runs])


def recorded(point: Point) -> str:
    return (point.recorded_at or "").replace("T", " ")[: len("2026-03-07 02:14")]


def label_lists(trend: Trend) -> list[str]:
    """By run: a few of its labels, first those that differ between runs."""
    keys = dict.fromkeys(key for point in trend.runs for key in point.labels)
    values = {key: [point.labels.get(key, "") for point in trend.runs] for key in keys}
    shown = sorted(keys, key=lambda key: len(set(values[key])) == 1)[:_MOST_LABELS]
    short = {key: told_apart(values[key], _LABEL_VALUE_LENGTH) for key in shown}
    return [" ".join(f"{key}={short[key][at]}" for key in shown if short[key][at]) for at in range(len(trend.runs))]


def marks(trend: Trend) -> list[str]:
    """By run: what begins or ends there, or that it stands out."""
    found = {name: "outlier" for figure in trend.figures for name in figure.outliers}
    found |= {change.until: "drift ends" for change in trend.changes if change.until}
    found |= {change.run: "drift begins" if change.until else "change" for change in trend.changes}
    return [found.get(point.run, "") for point in trend.runs]


def _without_empty_columns(rows: Rows) -> Rows:
    used = [column for column in range(len(rows[0])) if any(row[column] for row in rows[1:])]
    return [[row[column] for column in used] for row in rows]


def run_table(trend: Trend) -> tuple[Rows, int]:
    """The latest runs, and how many columns hold text before the figures begin."""
    names = told_apart(short_names(trend), _NAME_LENGTH)
    rows = [
        [name, recorded(point), labels, mark] + [duration(value_ns(point, figure)) for figure in trend.figures]
        for point, name, labels, mark in zip(trend.runs, names, label_lists(trend), marks(trend), strict=True)
    ]
    title = "run" if len(rows) <= _MOST_RUNS_LISTED else f"run (the last {_MOST_RUNS_LISTED} of {len(rows):,})"
    headings = [title, "recorded (UTC)", "labels", "", *(figure.label for figure in trend.figures)]
    table = _without_empty_columns([headings, *rows[-_MOST_RUNS_LISTED:]])
    return table, len(table[0]) - len(trend.figures)


def noise_table(trend: Trend) -> Rows:
    """One column for each figure."""
    figures: Sequence[Figure] = trend.figures
    rows = [["between runs", *(figure.label for figure in figures)]]
    rows.append(["noise (standard deviation)", *(percent(figure.noise) for figure in figures)])
    if any(percent(own.step_noise) != percent(own.noise) for own in figures if own.step_noise):
        implied = (percent(own.step_noise) if own.step_noise else "" for own in figures)
        rows.append(["noise that their steps imply (used below)", *implied])
    setups = next((figure.smallest_limits for figure in figures if figure.smallest_limits), [])
    for place, setup in enumerate(setups):
        limits = (percent(figure.smallest_limits[place].limit) if figure.smallest_limits else "" for figure in figures)
        rows.append([f"smallest limit: {plural(setup.baselines, 'baseline')}, {plural(setup.runs, 'run')}", *limits])
    if setups:
        needed = (str(own.runs_needed or f"over {MOST_RUNS}") if own.smallest_limits else "" for own in figures)
        rows.append([f"runs of each for a {100 * trend.max_regression:g}% limit", *needed])
    return rows if any(cell != UNKNOWN for cell in rows[1][1:]) else []
