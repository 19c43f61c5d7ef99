"""An analysis with every section filled, written out by hand. Every field that can hold a trace's text holds `text`."""

import numpy as np
from msgspec.structs import fields

from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE
from commscope.model.codes import NoteCode
from commscope.model.notes import noted
from commscope.result import report_data as v
from commscope.result import schema as s
from commscope.result import timelines as t
from commscope.result.calls import Calls

MS = 1_000_000
CULPRIT = 1


def times(compute_ms, wait_ms, steps=1):
    """With 2 ms of transfer, 1 ms idle and as much communication hidden as exposed."""
    compute, wait, transfer, idle = (steps * ms * MS for ms in (compute_ms, wait_ms, 2, 1))
    exposed, window = wait + transfer, compute + wait + transfer + idle
    return {
        "window_ns": window,
        "compute_ns": compute,
        "fused_ns": 0,
        "exposed_comm_ns": exposed,
        "exposed_copy_ns": 0,
        "idle_ns": idle,
        "comm_ns": 2 * exposed,
        "exposed_fraction": exposed / window,
        "overlap_fraction": 0.5,
        "exposed_wait_ns": wait,
        "exposed_transfer_ns": transfer,
    }


def postmortem(step, text):
    return s.Postmortem(
        step=100 + step,
        step_index=step,
        slow=True,
        verdict=f"Step {100 + step} stalled in {text}.",
        duration_ns=50 * MS,
        typical_step=100,
        typical_ns=20 * MS,
        buckets=[s.Excess(name="exposed_comm", time_ns=35 * MS, typical_ns=5 * MS)],
        ops=[s.Excess(name=text, time_ns=35 * MS, typical_ns=5 * MS)],
        ranks=[s.Excess(name="rank 1", time_ns=48 * MS, typical_ns=18 * MS)],
        culprit=culprit(CULPRIT, text),
        chain=[s.Hop(op="all_reduce", group=text, late_rank=CULPRIT, waiting_ranks=[0], waiting=1, delay_ns=30 * MS)],
    )


def culprit(rank, text):
    reference = {"reference_ns": MS, "reference": text}
    evidence = [s.Evidence(kind="host_span", name=text, time_ns=30 * MS, step_numbers=[102, 104], **reference)]
    return s.Culprit(rank=rank, cost_ns=30 * MS, cause="host", host=text, group=text, saving_ns=MS, evidence=evidence)


def columns(table, rows):
    """A table from a dict for each row. A number that is left out is unknown."""

    def column(name, field):
        values = [row.get(name) for row in rows]
        return (
            Labels.of(values) if "Labels" in str(field.type) else np.array([NONE if n is None else n for n in values])
        )

    return table(**{field.name: column(field.name, field) for field in fields(table)})


def bar(lane, kind, start_ns, duration_ns, name, track=None, **more):
    times = {"start_ns": start_ns, "duration_ns": duration_ns, "busy_ns": duration_ns, "count": 1}
    return {"lane": lane, "kind": t.BAR_KINDS.index(kind), "name": name, "track": track, **times, **more}


def view(index, step, stall_ms, text):
    """Rank 1's host stalls after 14 ms of compute, while rank 0 waits in a collective."""
    stall, work, whole = stall_ms * MS, 14 * MS, (0, (16 + stall_ms) * MS)
    bars = [
        *(bar(lane, "compute", 0, work, text, text) for lane in (0, 1)),
        bar(0, "comm", work, stall + 2 * MS, text, text, call=0),
        bar(0, "exposed_wait", work, stall, "all_reduce", call=0),
        bar(0, "exposed_transfer", work + stall, 2 * MS, "all_reduce", call=0),
        bar(1, "annotation", work, stall, text, text),
        bar(1, "comm", work + stall, 2 * MS, text, text, call=1),
        bar(1, "exposed_transfer", work + stall, 2 * MS, "all_reduce", call=1),
    ]
    call = {
        "site": text,
        "op": "all_reduce",
        "group": text,
        "reason": "blocking",
        "late_rank": CULPRIT,
        "collective": 0,
    }
    calls = [call | {"exposed_ns": wait + 2 * MS, "wait_ns": wait, "transfer_ns": 2 * MS} for wait in (stall, 0)]
    idle = {
        "idle_ns": stall // 2,
        "rank": CULPRIT,
        "rank_share": 1,
        "example": t.Spot(index, 1, "idle", work, work + stall),
    }
    return t.View(
        role="explained" if index else "typical",
        step_index=step,
        lanes=[t.Lane(rank=rank, host=text, drawn_ns=whole, step_ns=whole) for rank in (0, 1)],
        bars=columns(t.Bars, bars),
        calls=columns(Calls, calls),
        beside=0 if index else None,
        arrows=[t.Arrow(CULPRIT, 0, work, work + stall)] if index else [],
        idle=[
            t.IdleNode(name="host", kind="host", children=[t.IdleNode(name=text, kind="annotation", **idle)], **idle)
        ],
        evidence={(CULPRIT, text): t.Spot(index, 1, "host", work, work + stall)},
    )


def timelines(slow, text):
    views = [view(0, 0, 3, text), *(view(at + 1, step, 30, text) for at, step in enumerate(slow[:12]))]
    spot = t.Spot(1, 0, "work", 14 * MS, 46 * MS)
    times = {"duration_ns": 32 * MS, "exposed_ns": 32 * MS, "wait_ns": 30 * MS}
    worst = t.ExposedCollective(
        rank=0, step=102, site=text, name=text, group=text, bytes=1, late_rank=CULPRIT, spot=spot, **times
    )
    return t.Timelines(views, {None: {text: spot}}, most_exposed=[worst])


def full_analysis(text="name", ranks=4, steps=6, slow=(2, 4), hung=False):
    """Steps are numbered from 100. A slow one takes 50 ms, and the others 20. A hang displaces the operations."""
    traffic = {"count": 12, "comm_ns": 60 * MS, "exposed_wait_ns": MS, "exposed_transfer_ns": MS}
    bins = [s.SizeBin(bytes=10**n, count=3, transfer_ns=MS, busbw_gb_s=10.0 * n) for n in (4, 6, 8)]
    shares = [s.Share(name=text, comm_ns=MS, exposed_comm_ns=MS, exposed_wait_ns=0, exposed_transfer_ns=MS)]
    links = [
        s.LinkRate(source=rank, target=(rank + 1) % ranks, transport=text, bytes=10**9, busy_ns=MS, gb_s=20.0 + rank)
        for rank in range(ranks)
    ]
    exposed = {"exposed_comm_ns": MS, "step_exposed_ns": MS, "blocking_ns": MS, "reason": "blocking"}
    span = s.IdleSpan(name=text, kind="annotation", idle_ns=MS, self_ns=MS, source=text, within=text)
    waits = [s.HangWait(rank=rank, waits_for=[rank + 1], group=text) for rank in range(ranks)]
    hang = s.Hang(suspects=[CULPRIT], message=f"Stuck in {text}", op=text, group=text, waits=waits, evidence=[text])
    document = s.Document(
        verdict=f"Rank 1 is late in {text}.",
        run=s.RunInfo(world_size=ranks, devices=[text], formats=["kineto"], inputs=[text], input_count=ranks),
        summary=s.Summary(**times(14, 3, steps), step_ns=20 * MS),
        findings=[
            s.Finding(code=code, message=f"{code} in {text}", cost_ns=MS, next_step=text)
            for code in ("hang", "straggler", "slow_step", "exposed_h2d", "slow_link", "expert_imbalance", "novel")
        ],
        advice=[
            s.Advice(sites=[text], message=text, change=f"Set {text}", evidence=text, step_saving_ns=MS, basis="bound")
        ],
        sites=[s.Site(label=text, op="all_reduce", path=[text], source=text, count=6, comm_ns=MS, **exposed)],
        why_idle=s.WhyIdle(host_ns=MS, queued_ns=0, unknown_ns=0, spans=[span], causes=[span]),
        stragglers=s.Stragglers(
            matched=12,
            delay_ns=s.Distribution(n=12, p50=50_000, p99=30 * MS, max=30 * MS),
            pattern="one_off",
            slowdown=1.5,
            culprits=[culprit(CULPRIT, text)],
            shared=text,
        ),
        ranks=[s.Rank(rank=rank, host=text, **times(14, 3, steps)) for rank in range(ranks)],
        steps=[
            s.Step(step=100 + at, duration_ns=(17 + wait) * MS, slow=at in slow, **times(14, wait))
            for at in range(steps)
            for wait in [33 if at in slow else 3]
        ],
        ops=[
            s.Op(op="all_gather", bytes=900_000, exposed_comm_ns=900_000, **traffic),
            s.Op(op="all_reduce", bytes=None, exposed_comm_ns=20 * MS, reference_gb_s=100, **traffic),
            s.Op(op="send", bytes=2 * 10**9, exposed_comm_ns=3 * MS, **traffic),
        ],
        groups=[s.GroupOp(op="send", group=text, role=text, algorithms=[text], **traffic) for _ in range(ranks)],
        clocks=[s.Clock(rank=rank, offset_ns=rank, error_ns=1) for rank in range(ranks)],
        copies=[s.Copies(rank=r, direction="h2d", count=1, bytes=1, busy_ns=1, exposed_ns=r) for r in range(ranks)],
        what_if=[s.WhatIf(scenario=text, description=text, saving_ns=MS, saving_fraction=0.1, caveat=text)],
        postmortems=[postmortem(step, text) for step in slow],
        experts=s.Experts(
            share=0.3, exposed_share=0.2, phases=[s.ExpertPhase(phase=text, comm_ns=MS, exposed_comm_ns=MS)]
        ),
        serving=s.Serving(
            phases=[], prefills=[s.Prefill(step=1, tokens=9, duration_ns=MS, exposed_load_ns=1, exposed_comm_ns=1)]
        ),
        topology=s.Topology(
            axes=shares,
            reach=shares,
            fits=[s.BandwidthFit(op="all_reduce", size=ranks, algorithm=text, reach=None, bins=bins)],
            links=links,
            references=[
                s.ReferenceCurve(
                    op="all_reduce", name=text, ranks=ranks, sizes=[8, 10**5, 10**7], busbw_gb_s=[1, 90, 120]
                )
            ],
            reference_gaps=[s.ReferenceGap(op="all_reduce", busbw_gb_s=60, reference_gb_s=100, lost_ns=12 * MS)],
            slow=[s.SlowPath(name=text, ranks=[0, 1], factor=2.0, cost_ns=MS)],
        ),
        hang=hang if hung else None,
        notes=[
            noted(NoteCode.START_SKEW, f"The profilers started apart in {text}."),
            noted(NoteCode.TRUNCATED, f"{text} is cut short."),
            noted(NoteCode.REPAIRED, f"{text} was repaired."),
        ],
    )
    shown = range(min(steps, 100))
    rows = [
        v.HeatRow(rank, rank, 1, text, [5 * MS for _ in shown], [None for _ in shown], [rank * MS for _ in shown])
        for rank in range(min(ranks, 100))
    ]
    visuals = v.Visuals(
        timelines=timelines(slow, text),
        heat_map=v.HeatMap(list(shown), rows),
        delay_bins=[v.Bin(0, 100_000, 10), v.Bin(100_000, 2 * MS, 0), v.Bin(2 * MS, 40 * MS, 2)],
    )
    return v.Analysis(document, visuals)
