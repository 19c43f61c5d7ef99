"""Cuts exposed time into pieces that each have one collective and one reason."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.reduce.buckets import Buckets, Work
from commscope.analysis.reduce.host.activity import launch_returned_ns
from commscope.analysis.reduce.host.waits import Waits
from commscope.analysis.reduce.tables import ExposedPieces, Reason, WaitKind
from commscope.columnar.groupby import NONE, Array, gather, spans_of
from commscope.columnar.intervals import Cover, reach_before
from commscope.model.vocabulary import BROADCAST, COMM, RECV, SEND_RECV


def exposed_pieces(work: Work, buckets: Buckets, waits: Waits, comms: Array, by_launch: Array) -> ExposedPieces:
    """`comms` are the communication events, in the order that the pieces number them. The next kernel decides."""
    events, axis, exposed = work.events, work.axis, buckets.exposed_comm
    kernels = np.flatnonzero((events.kind < COMM) & (events.duration_ns > 0))

    def next_kernel(placed: Array) -> Array:
        found = np.append(kernels, NONE)[np.searchsorted(work.starts[kernels], placed)]
        return np.where(gather(events.timeline, found) == axis.lanes_of(placed), found, NONE)

    returned = gather(launch_returned_ns(events), next_kernel(exposed.starts))
    known = returned != NONE
    starts, ends = exposed.starts[known], exposed.ends[known]
    launch = np.clip(axis.place(axis.lanes_of(starts), returned[known]), starts, ends)
    waits = waits.take(waits.kind != WaitKind.LOADER)
    unlaunched, waiting = Cover.of(starts, launch), axis.cover(waits.timeline, waits.start_ns, waits.end_ns)
    busy = unlaunched - waiting
    covers = {
        Reason.BLOCKING: Cover.of(launch, ends),
        Reason.HOST_BLOCKED: unlaunched - busy,
        Reason.HOST_BUSY: busy,
        Reason.UNKNOWN: Cover(exposed.starts[~known], exposed.ends[~known]),
    }
    turns = _turns(work, comms, kernels)
    pieces = ExposedPieces.concat([own.pieces(cover, reason) for reason, cover in covers.items() for own in turns])

    if not len(rows := np.flatnonzero(pieces.reason == Reason.BLOCKING)):
        return pieces
    launched_before = np.empty(len(events), np.int64)  # compute alone
    launched_before[by_launch] = np.cumsum(events.kind[by_launch] < COMM) - (events.kind[by_launch] < COMM)
    own = comms[pieces.comm[rows]]
    between = launched_before[next_kernel(work.starts[own] + pieces.offset_ns[rows])] - launched_before[own]
    pieces.reason[rows[between > 0]] = Reason.OUTLASTED
    return pieces


class _Turns(Struct, frozen=True):
    """Stretches that do not overlap, in each of which exposed time goes to one communication event."""

    comm: Array
    began: Array  # the event's own start
    starts: Array
    ends: Array
    taken: Cover | None = None  # goes to others instead

    def pieces(self, cover: Cover, reason: Reason) -> ExposedPieces:
        cover = cover - self.taken if self.taken else cover
        starts, ends = (own if len(cover.starts) else own[:0] for own in (self.starts, self.ends))
        first = np.searchsorted(cover.ends, starts, "right")
        counts = np.where(ends > starts, np.searchsorted(cover.starts, ends) - first, 0)
        turn, piece = np.repeat(np.arange(len(starts)), counts), spans_of(first, counts)
        low, high = np.maximum(cover.starts[piece], starts[turn]), np.minimum(cover.ends[piece], ends[turn])
        reasons = np.full(len(turn), reason, np.int8)
        return ExposedPieces(self.comm[turn].astype(np.int32), low - self.began[turn], high - low, reasons)


def _turns(work: Work, comms: Array, kernels: Array) -> list[_Turns]:
    """Of several calls that run at once, an instant goes to the first to start of those that may hold the device up.

    A call does not while a kernel is still to start beside it. Nor does a receive that has spun beside one. Those get
    only what no other call does.
    """
    by_start = np.argsort(comms)
    starts, ends = work.starts[comms[by_start]], work.ends[comms[by_start]]
    reach = reach_before(starts, ends)
    in_order = _Turns(by_start, starts, np.maximum(starts, reach), ends)
    if np.all(reach <= starts):
        return [in_order]
    kernel_starts = work.starts[kernels]
    holds_from = np.maximum(gather(kernel_starts, np.searchsorted(kernel_starts, ends) - 1), starts)
    spins = (holds_from > starts) & np.isin(work.events.op[comms[by_start]], (RECV, SEND_RECV, BROADCAST))
    rows = np.flatnonzero(~spins)
    rows = rows[np.argsort(holds_from[rows], kind="stable")]
    low, high = holds_from[rows], ends[rows]
    holding = _Turns(by_start[rows], starts[rows], np.maximum(low, reach_before(low, high)), high)
    return [holding, replace(in_order, taken=Cover.of(low, high))]
