"""The straggler delay's distribution, the tail ratio, and notes on how far they can be trusted."""

import numpy as np

from commscope.analysis.joined import Joined
from commscope.arrays import NONE, Array, first_by, group_ids, median_by, min_by, ordinals, percentile
from commscope.notes import Note, info, warning
from commscope.schema import Distribution, Stragglers
from commscope.steps import serving_phase
from commscope.units import duration

_LEAST_STEPS_FOR_PLACES = 3
_LEAST_START_SKEW_NS = 1_000_000


def distribution(values: Array) -> Distribution:
    if not len(values):
        return Distribution()
    return Distribution(n=len(values), p50=percentile(values, 50), p99=percentile(values, 99), max=int(values.max()))


def delays_ns(joined: Joined) -> Array:
    delays: Array = joined.meetings.delay_ns[joined.meetings.synchronises]
    return delays


def _tail_ratios(joined: Joined) -> Array:
    """Each collective's duration over the median of its like; nothing if no two are alike."""
    run, rows = joined.run, ~joined.is_pair
    comms = run.tables.comms.take(rows) if not rows.all() else run.tables.comms
    size = np.where(comms.group_size >= 0, comms.group_size, joined.meetings.size[joined.waits.meeting[rows]])
    keys = [comms.op, size, comms.bytes, comms.phase.codes]
    if run.slots >= _LEAST_STEPS_FOR_PLACES and np.any(comms.bytes < 0):
        # With no size recorded, the same place among a like step's collectives stands in for it.
        segment = run.tables.places.segment[rows]
        phase = run.tables.segments.marker.rename(lambda name: str(serving_phase(name))).codes[segment]
        keys += [np.where(comms.bytes < 0, key, NONE) for key in (ordinals(segment, comms.op), phase)]
    like, count = group_ids(*keys)
    median = median_by(like, comms.duration_ns, count)[like]
    usable = (median > 0) & (count < len(like))
    ratios: Array = comms.duration_ns[usable] / median[usable]
    return ratios


def straggler_tails(joined: Joined) -> Stragglers:
    ratios = _tail_ratios(joined)
    return Stragglers(
        matched=int(np.count_nonzero(joined.meetings.members > 1)),
        unmatched=int(np.count_nonzero(~joined.waits.matched)),
        delay_ns=distribution(delays_ns(joined)),
        tail_ratio=percentile(ratios, 99) if len(ratios) else None,
        tail_n=len(ratios),
        tail_max=float(ratios.max()) if len(ratios) else None,
    )


def matching_notes(joined: Joined) -> list[Note]:
    run, comms = joined.run, joined.run.tables.comms
    unmatched = ~joined.waits.matched & ~joined.is_alone
    notes = [
        info(
            "unknown_sizes",
            "Collectives have no recorded size, so they have no bandwidth and the tail ratio may mix sizes.",
            int(np.count_nonzero(comms.bytes < 0)),
        )
    ]
    if len(run.ranks) == 1:
        message = "One rank cannot tell waiting from transfer, or name a straggler. Give the other ranks' traces too."
        return [info("single_rank", message, bool(len(comms))), *notes]
    ambiguous = np.count_nonzero(unmatched & (joined.matching.group < 0))
    assumed = joined.waits.matched & (joined.matching.group == joined.matching.membership.assumed)
    inferred = joined.waits.matched & (joined.matching.membership.group < 0)
    make = warning if 10 * np.count_nonzero(unmatched) > len(comms) else info
    return [
        make(
            "unmatched",
            "Communication events have no certain partner on another recorded rank, so their wait is unknown.",
            int(np.count_nonzero(unmatched) - ambiguous),
        ),
        make(
            "unmatched", "Events that name no group fit none of their rank's, so their wait is unknown.", int(ambiguous)
        ),
        info(
            "group_assumed",
            "Collectives name no group; all ranks were taken as one, as their ends agree.",
            assumed.sum(),
        ),
        info("group_inferred", "Collectives name no group; it was inferred from which ends coincide.", inferred.sum()),
        *_start_skew_note(joined),
        *notes,
    ]


def start_skews_ns(joined: Joined) -> tuple[Array, Array]:
    """The first collectives, and their waits, where the late rank's capture simply began that much later."""
    run, meetings = joined.run, joined.meetings
    comms, nodes = run.tables.comms, run.tables.nodes
    rows = np.flatnonzero(meetings.synchronises[joined.waits.meeting])
    first = first_by(comms.timeline[rows], len(run.identity.timelines))
    first = rows[first[first >= 0]]
    began = min_by(
        run.tables.segments.timeline[nodes.segment], nodes.start_ns - nodes.gap_ns, len(run.identity.timelines)
    )
    lead = comms.start_ns - began[comms.timeline]
    wait, last = joined.waits.wait_ns[first], meetings.last[joined.waits.meeting[first]]
    head_start = wait + lead[first] - lead[last]
    skewed = (wait > _LEAST_START_SKEW_NS) & (10 * head_start >= 8 * wait)
    if skewed.any():
        skewed &= wait >= 3 * percentile(delays_ns(joined), 50)
    return first[skewed], wait[skewed]


def _start_skew_note(joined: Joined) -> list[Note]:
    _, wait = start_skews_ns(joined)
    if not len(wait):
        return []
    message = (
        f"The first collective's wait of {duration(wait.max())} comes from the profilers starting at different "
        "times. It is in the figures but blames nobody; leave the first step out with --steps."
    )
    return [warning("start_skew", message)]
