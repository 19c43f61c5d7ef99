"""Where the time goes: the buckets of the run, of each step and of each rank."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby

from commscope import units
from commscope.reports.html import charts, tables
from commscope.reports.html.palette import BUCKETS, COLOURS
from commscope.reports.html.parts import Chart, Section, Stack, Swatch, Table, pair, section, sentences
from commscope.schema import Document, Rank, Step, Times

_MOST_BARS = 100
_OUTLIERS_OF_A_KIND = 6
_MARKS = {"step": "Slow step", "rank": "Culprit"}

_BUCKET_COLUMNS = (
    tables.share("Exposed", "exposed_fraction", "exposed_comm"),
    tables.share("Overlap", "overlap_fraction"),
    tables.time("Exposed time", "exposed_comm_ns"),
    tables.time("of which waiting", "exposed_wait_ns"),
    tables.time("Compute", "compute_ns"),
    tables.time("Idle", "idle_ns"),
)


def step_name(step: int | None) -> str:
    return "Whole capture" if step is None else f"Step {step}"


def step_tick(step: Step) -> str:
    return "all" if step.step is None else str(step.step)


def mean_buckets(rows: Sequence[Times]) -> dict[str, float]:
    """Over the rows where exposure is known. `exposed_comm` is what waiting and transfer leave."""
    known = [row for row in rows if row.exposed_comm_ns is not None]
    if not known:
        return {}
    means = {key: sum(getattr(row, f"{key}_ns") or 0 for row in known) / len(known) for key in BUCKETS}
    rest = means["exposed_comm"] - means["exposed_wait"] - means["exposed_transfer"]
    # Means are stored rounded, which can leave a nanosecond or two.
    return means | {"exposed_comm": rest if rest > 2 else 0}


def _names(buckets: Iterable[dict[str, float]]) -> dict[str, str]:
    """Of the buckets that hold any time."""
    used = {key for times in buckets for key, ns in times.items() if ns}
    names = {key: name for key, name in BUCKETS.items() if key in used}
    if "exposed_comm" in used and used & {"exposed_wait", "exposed_transfer"}:
        names["exposed_comm"] = "Exposed: unmatched"
    return names


def stack(times: Times, title: str = "") -> Stack | None:
    buckets, window_ns = mean_buckets([times]), times.window_ns
    if not buckets or not window_ns:
        return None
    shares = {key: ns / window_ns for key, ns in buckets.items()}
    return Stack([Swatch(k, name, units.percent(shares[k]), shares[k]) for k, name in _names([buckets]).items()], title)


def condense(count: int, outliers: set[int]) -> list[list[int]]:
    """Indexes for each bar: an outlier alone, and the others in runs of neighbours."""
    width = math.ceil(count / _MOST_BARS)
    runs = groupby(range(count), lambda index: (index // width, index if index in outliers else -1))
    return [list(run) for _, run in runs]


def _extremes(rows: Sequence[Times], *fields: str) -> list[int]:
    """Indexes of the largest in each field, and of the least exposed, since a straggler waits for nobody."""
    found: list[int] = []
    for field in ("exposed_comm_ns", "compute_ns", "idle_ns", "exposed_copy_ns", *fields):
        values = [getattr(row, field) for row in rows]
        order = sorted((index for index, value in enumerate(values) if value is not None), key=values.__getitem__)
        if order and values[order[0]] != values[order[-1]]:
            found += order[: -_OUTLIERS_OF_A_KIND - 1 : -1]
            found += order[:_OUTLIERS_OF_A_KIND] if field == "exposed_comm_ns" else []
    return found


def _step_outliers(document: Document) -> list[int]:
    steps = document.steps
    slow = tables.largest([i for i, step in enumerate(steps) if step.slow], lambda i: steps[i].duration_ns, 40)
    explained = [postmortem.step_index for postmortem in document.postmortems[:20]]
    return [*explained, *slow, *_extremes(steps, "duration_ns")]


def _rank_outliers(document: Document) -> list[int]:
    blamed = {culprit.rank for culprit in document.stragglers.culprits[:40]}
    ranks = document.ranks
    return [*(i for i, rank in enumerate(ranks) if rank.rank in blamed), *_extremes(ranks, "delay_caused_ns")]


def _stacked(
    noun: str, rows: Sequence[Times], runs: list[list[int]], titles: list[str], marked: list[bool], axis_ns: float
) -> tuple[charts.Spec, list[Swatch]] | None:
    buckets = [mean_buckets([rows[index] for index in run]) for run in runs]
    names = _names(buckets)
    if not names:
        return None
    totals = [sum(times.values()) for times in buckets]
    axis_ns = max(axis_ns, *totals)
    unit_ns, unit = charts.time_unit(axis_ns)
    x = list(range(len(runs)))
    data = [
        charts.bars(x, [times.get(key, 0) / unit_ns for times in buckets], COLOURS[key], [], hoverinfo="skip")
        for key in names
    ]
    # One clear bar over each stack carries its tooltip, so that thin layers need no aim.
    tooltips = [
        charts.tooltip(title, *(f"{name}: {units.duration(times.get(key))}" for key, name in reversed(names.items())))
        for title, times in zip(titles, buckets, strict=True)
    ]
    top = axis_ns / unit_ns * 1.09
    data.append(charts.bars(x, [top] * len(x), "rgba(0,0,0,0)", tooltips, base=0))
    layout = {
        "barmode": "stack",
        "bargap": 0.2 if len(x) < 60 else 0.08,
        "xaxis": {"title": charts.axis_title(noun)},
        "yaxis": charts.time_axis(unit, range=[0, top]),
        "annotations": [charts.mark(at, totals[at] / unit_ns) for at in x if marked[at]],
    }
    legend = [Swatch(key, name) for key, name in names.items()] + [Swatch("mark", _MARKS[noun])] * any(marked)
    return {"data": data, "layout": layout}, legend


def _condensed(noun: str, count: int, runs: list[list[int]]) -> str:
    if len(runs) == count:
        return ""
    most = max(map(len, runs))
    return f"Of {count:,} {noun}s, outliers have a bar each; other bars are means of up to {most:,} neighbours."


def step_chart(document: Document, panels: dict[int, str], title: str = "By step", axis_ns: int = 0) -> Chart | None:
    """`panels` names the postmortem of each step that has one. `axis_ns` lets two charts share a scale."""
    steps = document.steps
    if len(steps) < 2:
        return None
    runs = condense(len(steps), set(_step_outliers(document)))
    titles = [_step_title([steps[index] for index in run]) for run in runs]
    slow = [any(steps[index].slow for index in run) for run in runs]
    if not (drawn := _stacked("step", steps, runs, titles, slow, axis_ns)):
        return None
    spec, legend = drawn
    spec["ticks"] = [step_tick(steps[run[0]]) for run in runs]
    spec["links"] = [panels.get(run[0]) if len(run) == 1 else None for run in runs]
    caption = sentences(
        "Means over ranks." if len(document.ranks) > 1 else "",
        "Click a slow step for its postmortem." if any(slow) and panels else "",
        _condensed("step", len(steps), runs),
    )
    return Chart(title, spec, 250, caption, legend)


def _step_title(steps: list[Step]) -> str:
    first = steps[0]
    if len(steps) > 1:
        slow = sum(step.slow for step in steps)
        return f"Steps {first.step} to {steps[-1].step}, mean of {len(steps):,}" + (f", {slow:,} slow" if slow else "")
    remarks = [units.duration(first.duration_ns), first.phase, "slow" if first.slow else None]
    remarks.append(None if first.culprit is None else f"culprit rank {first.culprit}")
    return f"{step_name(first.step)}: {', '.join(filter(None, remarks))}"


def rank_chart(document: Document, title: str = "By rank", axis_ns: int = 0) -> Chart | None:
    ranks = document.ranks
    if len(ranks) < 2:
        return None
    runs = condense(len(ranks), set(_rank_outliers(document)))
    titles = [_rank_title([ranks[index] for index in run]) for run in runs]
    blamed = {culprit.rank for culprit in document.stragglers.culprits}
    marked = [any(ranks[index].rank in blamed for index in run) for run in runs]
    if not (drawn := _stacked("rank", ranks, runs, titles, marked, axis_ns)):
        return None
    spec, legend = drawn
    spec["ticks"] = [str(ranks[run[0]].rank) for run in runs]
    caption = sentences("Totals over the capture.", _condensed("rank", len(ranks), runs))
    return Chart(title, spec, 250, caption, legend)


def _rank_title(ranks: list[Rank]) -> str:
    first = ranks[0]
    if len(ranks) > 1:
        return f"Ranks {first.rank} to {ranks[-1].rank}, mean of {len(ranks):,}"
    return f"Rank {first.rank}" + (f" on {first.host}" if first.host else "")


def _outliers_first(rows: Sequence[Times], outliers: list[int]) -> Sequence[Times]:
    if len(rows) <= tables.MOST_ROWS:
        return rows
    return [rows[index] for index in dict.fromkeys([*outliers, *range(len(rows))])]


def _step_table(document: Document) -> Table | None:
    return tables.table(
        "Steps as a table",
        _outliers_first(document.steps, _step_outliers(document)),
        tables.number("Step", "step"),
        tables.words("Phase", "phase"),
        tables.words("Slow", lambda step: "slow" if step.slow else None),
        tables.number("Culprit", "culprit"),
        tables.time("Duration", "duration_ns", "plain"),
        *_BUCKET_COLUMNS,
        kept="the outliers, then the earliest",
        folded=True,
    )


def _rank_table(document: Document) -> Table | None:
    return tables.table(
        "Ranks as a table",
        _outliers_first(document.ranks, _rank_outliers(document)),
        tables.number("Rank", "rank"),
        tables.words("Host", "host"),
        tables.time("Window", "window_ns"),
        *_BUCKET_COLUMNS,
        tables.time("Delay caused", "delay_caused_ns", "caused"),
        kept="the outliers, then the lowest ranks",
        folded=True,
    )


def time_section(document: Document, panels: dict[int, str]) -> Section | None:
    by_step, by_rank = step_chart(document, panels), rank_chart(document)
    crowded = max(len(document.steps), len(document.ranks)) > 48
    return section(
        "time",
        "Where the time goes",
        *([by_step, by_rank] if crowded else [pair(by_step, by_rank)]),
        _step_table(document) if by_step else None,
        _rank_table(document) if by_rank else None,
    )
