"""Runs the cross-rank analyses in order, and puts the result together."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from commscope.analysis import overview, tails, totals, traffic
from commscope.analysis.barriers import with_hidden_barriers
from commscope.analysis.blame import Blame, assign_blame
from commscope.analysis.copies import copy_rows, diagnose_serving
from commscope.analysis.culprits import common_ground
from commscope.analysis.efficiency import diagnose_efficiency
from commscope.analysis.evidence import Detail
from commscope.analysis.experts import diagnose_experts
from commscope.analysis.findings import findings, verdict
from commscope.analysis.inquest import hold_inquest
from commscope.analysis.joined import Joined
from commscope.analysis.peers import compare_with_peers
from commscope.analysis.postmortem import choose_steps, draft_postmortem
from commscope.analysis.run import Run
from commscope.analysis.slow_steps import StepTimes, time_steps
from commscope.analysis.topology import diagnose_topology
from commscope.analysis.what_if import default_scenarios
from commscope.arrays import Array, sum_by
from commscope.logrecords import LogRecords
from commscope.notes import Note, info, merge_notes, warning
from commscope.request import Request
from commscope.schema import Document, RunInfo, Step
from commscope.units import duration, percent
from commscope.visuals import Analysis, Visuals

_MOST_REPLAY_ERROR = 0.05


def assemble(run: Run, request: Request, about: RunInfo, detail: Detail, logs: Sequence[LogRecords]) -> Analysis:
    joined = Joined.of(run)
    times = time_steps(joined)
    ops, by_step = traffic.op_rows(joined), traffic.step_traffic(joined)
    blame, barriers = None, 0
    if len(run.ranks) > 1 and len(run.tables.comms):
        comparison, slow_devices = compare_with_peers(run, times)
        joined, barriers = with_hidden_barriers(joined, comparison)
        comparison = compare_with_peers(joined.run, times)[0] if barriers else comparison
        blame = assign_blame(joined, comparison, slow_devices, times)
        blame = blame if joined.any_matched or blame.inferred_steps else None
    steps = _flag_steps(run, totals.step_rows(joined), times, blame)
    summary = totals.summary(joined, steps)

    slots = choose_steps(steps, times, request.explain_step)
    drafts = [draft_postmortem(joined, blame, steps, by_step, times, slot) for slot in slots]
    scenarios = list(dict.fromkeys([*request.what_if, *default_scenarios(joined, blame, ops[0].op if ops else None)]))
    inquest = hold_inquest(joined, blame, times, drafts, scenarios, detail)
    hidden = next((row.saving_fraction for row in inquest.what_if if row.scenario == "hide-comm"), None if ops else 0.0)
    efficiency, mfu_notes = diagnose_efficiency(run, times, request, hidden)

    document = Document(
        run=about,
        summary=summary,
        stragglers=replace(
            tails.straggler_tails(joined),
            pattern=blame.pattern if blame else None,
            slowdown=inquest.slowdown,
            replay_error=inquest.replay_error,
            culprits=inquest.culprits,
            shared=common_ground(joined, blame.origins) if blame else None,
        ),
        ranks=totals.rank_rows(joined, _delay_caused_ns(run, blame) if blame else None),
        steps=steps,
        ops=ops,
        groups=traffic.group_rows(joined),
        traffic=by_step,
        clocks=joined.matching.clocks.records(run.ranks),
        copies=copy_rows(run),
        what_if=inquest.what_if,
        postmortems=inquest.postmortems,
        experts=diagnose_experts(joined, summary, ops),
        serving=diagnose_serving(run, steps),
        topology=diagnose_topology(joined, blame.transfers if blame else None),
        efficiency=efficiency,
    )
    notes = [*run.identity.notes, *_limits(document, run), *tails.matching_notes(joined), *mfu_notes]
    document = replace(document, notes=merge_notes([*notes, *_inferences(document, run, blame, barriers)]))
    if logs:
        from commscope.analysis.logs import add_logs

        document = add_logs(document, logs)
    visuals = Visuals(
        views=inquest.views,
        heat_map=overview.heat_map(joined, blame, times),
        delay_bins=overview.delay_bins(tails.delays_ns(joined)),
        most_exposed=overview.most_exposed(joined),
    )
    return Analysis(replace(document, verdict=verdict(document), findings=findings(document)), visuals)


def _flag_steps(run: Run, steps: list[Step], times: StepTimes, blame: Blame | None) -> list[Step]:
    ranks = (
        {slot: int(run.ranks[origin]) for slot, (origin, _) in blame.step_origins.items() if origin >= 0}
        if blame
        else {}
    )
    return [replace(step, slow=bool(times.slow[slot]), culprit=ranks.get(slot)) for slot, step in enumerate(steps)]


def _delay_caused_ns(run: Run, blame: Blame) -> Array:
    own = blame.bookings.take(blame.bookings.origin >= 0)
    return sum_by(own.origin, own.cost_ns, len(run.ranks))


def _inferences(document: Document, run: Run, blame: Blame | None, barriers: int) -> list[Note]:
    """Where blame rests on more than matched collectives."""
    barrier = "Ranks sat idle until a peer caught up. That was taken for a barrier which the trace does not record."
    culprit = "Where waits cannot be followed, the one rank whose own work stood out as much was taken for their cause."
    notes = [
        info("hidden_barrier", barrier, barriers),
        info("culprit_inferred", culprit, blame.inferred_steps if blame else 0),
    ]
    worst = next(iter(document.stragglers.culprits), None)
    if worst and worst.cause == "host" and not worst.evidence and run.lacks_ranks:
        doubt = "It may be a victim, waiting outside any recorded collective for a rank with no trace."
        notes.append(warning("unexplained_idling", f"No host span shows why rank {worst.rank} idles. {doubt}"))
    return notes


def _limits(document: Document, run: Run) -> list[Note]:
    """What the figures cannot cover."""
    world, summary, traced = run.least_world_size, document.summary, run.identity.traced_ranks
    missing = world - (sum(rank < world for rank in traced) if run.identity.world_size else len(traced))
    untied = sum(clock.offset_ns is None for clock in document.clocks) if document.stragglers.matched else 0
    error = document.stragglers.replay_error or 0
    at_least = "" if run.identity.world_size else "at least "
    consequence = " Waiting for the others looks like transfer." if summary.comm_ns else ""
    no_markers = bool(run.exposed_ranks and np.all(run.tables.segments.step < 0))
    return [
        warning(
            "missing_ranks",
            f"Only {world - missing:,} of {at_least}{world:,} ranks were recorded.{consequence}",
            missing,
        ),
        info("unaligned_clocks", "No synchronising collective ties some ranks' clocks to the lowest rank's.", untied),
        info("no_steps", "There are no step markers, so the run counts as one step. See --step-marker.", no_markers),
        warning(
            "fused",
            f"Fused kernels run for {duration(summary.fused_ns)}. A trace cannot split them, so up to that much more "
            "communication may be exposed.",
            bool(summary.fused_ns),
        ),
        warning(
            "hidden_transfers",
            "Low-latency MoE kernels move data while no kernel runs, so the trace understates communication.",
            bool(document.experts and document.experts.hidden_transfers),
        ),
        warning(
            "replay_error",
            f"The unchanged replay is {percent(error)} off the recording, so savings are rough.",
            error > _MOST_REPLAY_ERROR,
        ),
    ]
