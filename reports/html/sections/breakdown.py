"""Where the time goes: the buckets of the run, of each step and of each rank."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise

from msgspec import Struct

from commscope.reports.html.components import charts, tables
from commscope.reports.html.components.palette import BUCKETS, COLOURS, bucket_names
from commscope.reports.html.components.parts import Chart, Section, Stack, Swatch, Table, pair, section, sentences
from commscope.result import units
from commscope.result.schema import Document, Rank, Step, Times

_MOST_BARS = 100  # more would be too thin to point at
_OUTLIERS_OF_A_KIND = 6  # so that all kinds together leave bars for the ordinary
_MOST_MARKED, _MOST_EXPLAINED = 40, 20  # slow steps or culprits, and postmortems, that keep a bar of their own
_ALL_LABELLED_BARS = 24  # with more, the axis skips labels, so a mark needs its number
_NUMBERS_ACROSS = 20  # as many as fit side by side
_BARS_WITHOUT_GAPS = 60  # from here on, gaps would show as stripes
_HALF_WIDTH_BARS = 48  # with more, a chart needs the whole width
_ROUNDING_NS = 2  # means are stored rounded, which can leave this much
_LEAST_SHARE = 0.0005  # a smaller one would read "0.0%"
_MARKS = {"step": "Slow step", "rank": "Culprit"}

_BUCKET_COLUMNS = (
    tables.share("Exposed", "exposed_fraction", "exposed_comm"),
    tables.share("Overlap", "overlap_fraction"),
    tables.time("Exposed time", "exposed_comm_ns"),
    tables.time("Exposed: waiting", "exposed_wait_ns"),
    tables.time("Exposed copies", "exposed_copy_ns"),
    tables.time("Compute", "compute_ns"),
    tables.time("Idle", "idle_ns"),
)


class _Bar(Struct):
    tick: str
    title: str
    buckets: dict[str, float]  # empty if unknown
    marked: bool
    link: str | None = None

    @property
    def total_ns(self) -> float:
        return sum(self.buckets.values())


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
    return means | {"exposed_comm": rest if rest > _ROUNDING_NS else 0}


def _names(buckets: Iterable[dict[str, float]]) -> dict[str, str]:
    """Of the buckets that hold any time."""
    return bucket_names({key for times in buckets for key, ns in times.items() if ns})


def stack(times: Times) -> Stack | None:
    buckets, window_ns = mean_buckets([times]), times.window_ns
    if not buckets or not window_ns:
        return None
    shares = {key: ns / window_ns for key, ns in buckets.items()}
    shown = [(key, name) for key, name in _names([buckets]).items() if shares[key] >= _LEAST_SHARE]
    return Stack([Swatch(key, name, units.percent(shares[key]), shares[key]) for key, name in shown])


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
    slow = [index for index, step in enumerate(steps) if step.slow]
    slow = tables.largest(slow, lambda index: steps[index].duration_ns, _MOST_MARKED)
    explained = [postmortem.step_index for postmortem in document.postmortems[:_MOST_EXPLAINED]]
    return [*explained, *slow, *_extremes(steps, "duration_ns")]


def _rank_outliers(document: Document) -> list[int]:
    blamed = {culprit.rank for culprit in document.stragglers.culprits[:_MOST_MARKED]}
    ranks = document.ranks
    return [*(i for i, rank in enumerate(ranks) if rank.rank in blamed), *_extremes(ranks, "delay_caused_ns")]


def _chart(title: str, noun: str, bars: list[_Bar], *, count: int, axis_ns: float, caption: str) -> Chart | None:
    names = _names(bar.buckets for bar in bars)
    if not names:
        return None
    axis_ns = max(axis_ns, *(bar.total_ns for bar in bars))
    unit_ns, unit = charts.time_unit(axis_ns)
    x, marked = list(range(len(bars))), [at for at, bar in enumerate(bars) if bar.marked]
    numbered = len(bars) > _ALL_LABELLED_BARS and all(b - a > len(bars) / _NUMBERS_ACROSS for a, b in pairwise(marked))
    top = axis_ns / unit_ns * (1.22 if numbered and marked else 1.1)
    data = [
        charts.bars(x, [bar.buckets.get(key, 0) / unit_ns for bar in bars], COLOURS[key], [], hoverinfo="skip")
        for key in names
    ]
    # One clear bar over each stack carries its tooltip, so that thin layers need no aim.
    tooltips = [
        charts.tooltip(bar.title, *(f"{names[key]}: {units.duration(bar.buckets.get(key))}" for key in reversed(names)))
        for bar in bars
    ]
    data.append(charts.bars(x, [top] * len(x), "rgba(0,0,0,0)", tooltips, base=0))
    marks = [charts.mark(at, bars[at].total_ns / unit_ns, f"{bars[at].tick}<br>" * numbered + "▼") for at in marked]
    unknown = [charts.mark(at, 0, "?") for at, bar in enumerate(bars) if not bar.buckets]
    layout = {
        "barmode": "stack",
        "bargap": 0.2 if len(bars) < _BARS_WITHOUT_GAPS else 0,
        "xaxis": {"title": charts.axis_title(noun)},
        "yaxis": charts.time_axis(unit, range=[0, top]),
        "annotations": marks + unknown,
    }
    spec = {"data": data, "layout": layout, "ticks": [bar.tick for bar in bars], "links": [bar.link for bar in bars]}
    legend = [Swatch(key, name) for key, name in names.items()] + [Swatch("mark", _MARKS[noun])] * bool(marks)
    pooled = f"Of {count:,} {noun}s, outliers have a bar each; other bars are means of neighbours."
    caption = sentences(caption, pooled if len(bars) < count else "", "? marks an unknown." if unknown else "")
    return Chart(title, spec, 250, caption, legend)


def step_chart(document: Document, panels: dict[int, str], title: str = "By step", axis_ns: int = 0) -> Chart | None:
    """`panels` names the postmortem of each step that has one. `axis_ns` lets two charts share a scale."""
    if len(document.steps) < 2:
        return None
    bars = []
    for run in condense(len(document.steps), set(_step_outliers(document))):
        steps = [document.steps[index] for index in run]
        slow = any(step.slow for step in steps)
        bars.append(_Bar(step_tick(steps[0]), _step_title(steps), mean_buckets(steps), slow, panels.get(run[0])))
    caption = sentences(
        "Means over ranks." if len(document.ranks) > 1 else "",
        "Click a slow step for its postmortem." if any(bar.marked and bar.link for bar in bars) else "",
    )
    return _chart(title, "step", bars, count=len(document.steps), axis_ns=axis_ns, caption=caption)


def _step_title(steps: list[Step]) -> str:
    first = steps[0]
    if len(steps) > 1:
        slow = sum(step.slow for step in steps)
        return f"Steps {first.step} to {steps[-1].step}, mean of {len(steps):,}" + (f", {slow:,} slow" if slow else "")
    remarks = [units.duration(first.duration_ns), first.phase, "slow" if first.slow else None]
    remarks.append(None if first.culprit is None else f"culprit rank {first.culprit}")
    return f"{step_name(first.step)}: {', '.join(filter(None, remarks))}"


def rank_chart(document: Document, title: str = "By rank", axis_ns: int = 0) -> Chart | None:
    if len(document.ranks) < 2:
        return None
    blamed, bars = {culprit.rank for culprit in document.stragglers.culprits}, []
    for run in condense(len(document.ranks), set(_rank_outliers(document))):
        ranks = [document.ranks[index] for index in run]
        marked = any(rank.rank in blamed for rank in ranks)
        bars.append(_Bar(str(ranks[0].rank), _rank_title(ranks), mean_buckets(ranks), marked))
    return _chart(title, "rank", bars, count=len(document.ranks), axis_ns=axis_ns, caption="Totals over the capture.")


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
        tables.words("Began (UTC)", lambda step: step.began_at and step.began_at[11:-1]),
        tables.words("Phase", "phase"),
        tables.words("Slow", lambda step: "slow" if step.slow else None),
        tables.number("Culprit", "culprit"),
        tables.time("Duration", "duration_ns", "plain"),
        *_BUCKET_COLUMNS,
        tables.time("Start skew in these", lambda step: step.start_skew_ns or None),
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
    crowded = max(len(document.steps), len(document.ranks)) > _HALF_WIDTH_BARS
    return section(
        "time",
        "Where the time goes",
        *([by_step, by_rank] if crowded else [pair(by_step, by_rank)]),
        _step_table(document) if by_step else None,
        _rank_table(document) if by_rank else None,
        short_title="Steps and ranks",
    )
