"""Which steps are drawn, and where links lead. Times are in microseconds."""

import numpy as np
import pandas as pd

from commscope.options.request import Request
from commscope.pipeline.analyze import analyze_paths
from commscope.reports.html import render_report
from commscope.result.timelines import BAR_KINDS
from tests.analysis.detail.timelines.jobs import AFTER, BEFORE, COLLECTIVE, SITE, SLOW_STEP, analysis_of, training
from tests.timelines import US, comm, compute


def names_at(timelines, spot):
    bars = timelines.views[spot.view].bars
    return bars.name[
        (bars.lane == spot.lane) & (bars.start_ns == spot.start_ns) & (bars.end_ns == spot.end_ns)
    ].tolist()


def in_step(view, lane):
    """Kind, name, start and end of the device's bars."""
    low, high = view.lanes[lane].step_ns
    bars = view.bars.take((view.bars.lane == lane) & (view.bars.start_ns >= low) & (view.bars.end_ns <= high))
    found = zip(bars.kind, bars.name.tolist(), bars.start_ns // US, bars.end_ns // US, strict=True)
    return {(BAR_KINDS[kind], *rest) for kind, *rest in found if BAR_KINDS[kind] != "annotation"}


def test_a_slow_step_is_drawn_beside_a_typical_one_with_its_wait(tmp_path):
    slow, typical = analysis_of(training(stall=30_000), tmp_path).visuals.timelines.views[:2]
    assert (slow.role, slow.step_index, slow.beside, typical.role) == ("explained", SLOW_STEP, 1, "typical")
    assert in_step(slow, [lane.rank for lane in slow.lanes].index(0)) == {
        ("compute", BEFORE, 3000, 11_000),
        ("comm", COLLECTIVE, 11_000, 46_000),
        ("exposed_wait", "all_reduce", 11_000, 41_000),
        ("exposed_transfer", "all_reduce", 41_000, 46_000),
        ("compute", AFTER, 46_000, 50_000),
    }
    assert [(a.late_rank, a.waiting_rank, a.since_ns, a.until_ns) for a in slow.arrows] == [
        (1, 0, 11_000 * US, 41_000 * US)
    ]


def test_links_lead_to_the_call_and_to_the_span_that_they_name(tmp_path):
    timelines = analysis_of(training(stall=30_000), tmp_path).visuals.timelines
    worst = timelines.most_exposed[0]
    assert (worst.rank, worst.step, worst.wait_ns, worst.late_rank) == (0, SLOW_STEP, 30_000 * US, 1)
    assert COLLECTIVE in names_at(timelines, worst.spot)
    usual = timelines.sites[None][SITE]
    assert COLLECTIVE in names_at(timelines, usual) and usual.end_ns - usual.start_ns == 5000 * US
    assert names_at(timelines, timelines.views[0].evidence[1, "save_checkpoint"]) == ["save_checkpoint"]


def test_idle_time_is_put_under_the_hosts_spans_as_a_mean_over_ranks(tmp_path):
    (waiting,) = analysis_of(training(stall=30_000), tmp_path).visuals.timelines.views[0].idle
    assert (waiting.kind, waiting.idle_ns) == ("host", 18_000 * US)
    saving, loading = waiting.children
    assert (saving.name, saving.idle_ns, saving.rank, saving.rank_share) == ("save_checkpoint", 15_000 * US, 1, 1)
    assert (loading.name, loading.idle_ns, loading.rank_share) == ("load_batch", 3000 * US, 0.5)


def test_a_costly_call_outside_the_steps_gets_a_close_up(tmp_path):
    rows = training()
    for rank in (0, 1):
        rows += [comm(170_000, 190_000, rank, "broadcast", name="weights"), compute(190_000, 190_100, rank)]
    timelines = analysis_of(rows, tmp_path).visuals.timelines
    worst = timelines.most_exposed[0]
    assert (worst.step, timelines.views[worst.spot.view].role) == (None, "close_up")
    assert "weights" in names_at(timelines, worst.spot)


def test_a_dense_job_with_long_names_fits_the_page_and_keeps_the_kernels_next_to_its_worst_call(tmp_path):
    """Four ranks have 20,000 kernels and as many host spans each, all named apart. Every seventh is a collective."""
    at, worst = np.arange(20_000), 7 * 1500
    length = np.where(at == worst, 5_000_000, 10_000 + at * 7919 % 9973)
    start, is_comm = np.cumsum(length + 1234) - length, at % 7 == 0
    names = np.array([f"<{n}>" + "<µ>" * 60 for n in at])
    work = pd.DataFrame({"kind": np.where(is_comm, "comm", "compute"), "name": np.where(is_comm, "all_reduce", names)})
    work = work.assign(start_ns=start, duration_ns=length, launch_ns=start - 555, stream="7", thread="main")
    spans = pd.DataFrame(
        {"kind": "host", "name": "aten::" + pd.Series(names), "start_ns": start - 999, "stream": "main"}
    )
    rank = pd.concat([work, spans.assign(duration_ns=987)]).astype({"launch_ns": "Int64"})
    pd.concat([rank.assign(rank=n) for n in range(4)]).to_parquet(tmp_path / "events.parquet")

    analysis = analyze_paths([tmp_path / "events.parquet"], Request.of(jobs=1))
    html, timelines = render_report(analysis), analysis.visuals.timelines
    assert len(html.encode()) < 10_000_000
    assert "are merged into" in html and "host spans, none longer than 987 ns, are left out" in html
    spot = timelines.most_exposed[0].spot
    bars = timelines.views[spot.view].bars
    own = bars.take((bars.lane == spot.lane) & (bars.kind == BAR_KINDS.index("compute")))
    assert (own.count.sum(), own.busy_ns.sum()) == ((~is_comm).sum(), length[~is_comm].sum())
    assert {names[worst - 1], names[worst + 1]} <= set(own.name[own.count == 1].tolist())
    assert all(f'"\\u003c{n}>' in html for n in (worst - 1, worst + 1))
