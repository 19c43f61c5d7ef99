"""Notes on what the figures cannot cover, and on where blame rests on more than matched collectives."""

import numpy as np

from commscope.analysis.blame.select_culprits import Named
from commscope.analysis.join.run_tables import RunTables
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.result.phrases import per
from commscope.result.schema import Document, Phase
from commscope.result.units import duration, percent

_MOST_REPLAY_ERROR = 0.05  # the bar of the OSDI 2025 straggler study


def inference_notes(document: Document, run: RunTables, blame: Named | None) -> list[Note]:
    """Where blame rests on more than matched collectives."""
    culprit = "Some collectives are unmatched, so the culprit was inferred: its extra work matches the others' waits."
    notes = [noted(NoteCode.CULPRIT_INFERRED, culprit, blame.inferred_steps if blame else 0)]
    worst = next(iter(document.stragglers.culprits), None)
    if worst and worst.cause == "host" and not worst.evidence and run.lacks_ranks:
        doubt = "It may be a victim, waiting outside any recorded collective for a rank with no trace."
        notes.append(noted(NoteCode.UNEXPLAINED_IDLING, f"No host span shows why rank {worst.rank} idles. {doubt}"))
    return notes


def join_notes(skew_ns: int | None, hidden_barriers: int) -> list[Note]:
    skew = (
        f"The profilers started at different times, "
        f"so the mean rank waits {duration(skew_ns)} in its first collective. "
        "That is in the totals, but in no step, finding or check of the gate."
    )
    barrier = "Ranks sat idle until a peer caught up. That was taken for a barrier which the trace does not record."
    return [
        noted(NoteCode.START_SKEW, skew, bool(skew_ns)),
        noted(NoteCode.HIDDEN_BARRIER, barrier, hidden_barriers),
    ]


def serving_notes(document: Document) -> list[Note]:
    """What a server's trace does not state."""
    serving = document.serving
    pauses = "Long pauses in which the server had no request that could run were taken for waiting for requests."
    kv = (
        "No trace says what a copy holds. Those of 16 KiB or more on streams that run no compute, and known cache "
        "kernels, were taken for KV traffic. Transfers by RDMA leave no event."
    )
    clocks = "Nothing ties the two servers' clocks, so the hand-over is off by as much as their hosts' clocks differ."
    own = serving.hand_over if serving else None
    return [
        noted(NoteCode.REQUEST_WAITS, pauses, bool(document.outside_steps.request_wait_ns)),
        noted(NoteCode.KV_INFERRED, kv, bool(serving and serving.kv)),
        noted(NoteCode.HAND_OVER_CLOCKS, clocks, bool(own and own.count and not own.one_clock)),
    ]


def limit_notes(document: Document, run: RunTables) -> list[Note]:
    """What the figures cannot cover."""
    world, summary, traced = run.least_world_size, document.summary, run.numbering.traced_ranks
    missing = world - (sum(rank < world for rank in traced) if run.numbering.world_size else len(traced))
    untied = sum(clock.offset_ns is None for clock in document.clocks) if document.stragglers.matched else 0
    error = document.stragglers.replay_error or 0
    at_least = "" if run.numbering.world_size else "at least "
    consequence = " Waiting for the others looks like transfer." if summary.comm_ns else ""
    fused = document.lead if document.lead.fused_ns else Phase(fused_ns=summary.fused_ns)
    no_markers = bool(run.exposed_ranks and np.all(run.tables.rank_steps.step < 0))
    return [
        noted(
            NoteCode.MISSING_RANKS,
            f"Only {world - missing:,} of {at_least}{world:,} ranks were recorded.{consequence}",
            missing,
        ),
        noted(
            NoteCode.UNALIGNED_CLOCKS,
            "Some clocks are not aligned: no matched collective connects them to the lowest rank's.",
            untied,
        ),
        noted(
            NoteCode.NO_STEPS,
            "There are no step markers, so the run counts as one step. See --step-marker.",
            no_markers,
        ),
        noted(
            NoteCode.STEPS_ALIGNED,
            "Ranks number their steps differently, so they were lined up by time. The lowest rank's numbers show.",
            run.steps.is_by_time,
        ),
        noted(
            NoteCode.FUSED,
            f"Fused kernels run for {duration(fused.fused_ns)}{per(fused)}. A trace cannot split them, "
            "so up to that much more "
            "communication may be exposed.",
            bool(summary.fused_ns),
        ),
        noted(
            NoteCode.HIDDEN_TRANSFERS,
            "Low-latency MoE kernels move data while none of them runs, so the trace understates communication.",
            bool(document.experts and document.experts.hidden_transfers),
        ),
        noted(
            NoteCode.REPLAY_ERROR,
            f"A replay with no change differs from the recording by {percent(error)}, so savings are rough.",
            error > _MOST_REPLAY_ERROR,
        ),
    ]
