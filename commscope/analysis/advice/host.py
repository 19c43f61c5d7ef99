"""Levers on the host: its loader, its syncs, its chores and its launches."""

import math
from functools import partial

import numpy as np

from commscope.analysis.advice.doubts import Assumption, Risk
from commscope.analysis.advice.proposal import Proposal, Situation
from commscope.analysis.reduce.tables import Chore, WaitKind
from commscope.analysis.whatif.changes import Changes
from commscope.columnar.groupby import Array
from commscope.model.codes import FindingCode
from commscope.result.phrases import per
from commscope.result.units import duration, plural

_SYNCS = {
    WaitKind.ITEM: ".item()",
    WaitKind.SHAPE: "nonzero()",
    WaitKind.DRAIN: "synchronize()",
    WaitKind.UPLOAD: "blocking .to(device)",
}
_HEADROOM = 1.25  # times the workers that would just keep up
_LEAST_LEFT = 0.1  # of the step; the number of workers is not chosen for a step shorter than this


def _rest_ns(situation: Situation, ns: float) -> float:
    return max(situation.step_ns - ns, _LEAST_LEFT * situation.step_ns)


def _times(count: float) -> str:
    return "once" if round(count) <= 1 else f"{count:,.0f} times"


def more_workers(situation: Situation, calls: Array) -> Proposal | None:
    waits = situation.waits.of_kind(WaitKind.LOADER)
    if not situation.matters(waited := situation.host_step(waits)[1]):
        return None
    return Proposal(
        f"The host waits {situation.time(waited)} for the loader's workers, so they set the pace.",
        FindingCode.IDLE,
        host=waits,
        change=partial(Changes.without_waits, kinds=[WaitKind.LOADER]),
        assumes=Assumption.WORKERS_SCALE,
        values={"factor": math.ceil(_HEADROOM * situation.step_ns / _rest_ns(situation, waited))},
    )


def load_in_background(situation: Situation, calls: Array) -> Proposal | None:
    chore = situation.chores.of_kind(Chore.LOADING)
    if not situation.matters(took := situation.host_step(chore)[1]):
        return None
    return Proposal(
        f"The training thread itself loads data, for {situation.time(took)}.",
        FindingCode.IDLE,
        host=chore,
        change=partial(Changes.without_chore, chore=Chore.LOADING),
        assumes=Assumption.WORKERS_SCALE,
        values={"workers": max(math.ceil(_HEADROOM * took / _rest_ns(situation, took)), 2)},
    )


def collect_garbage(situation: Situation, calls: Array) -> Proposal | None:
    chore = situation.chores.of_kind(Chore.GARBAGE)
    # One rank's pause holds up all, so the mean over ranks understates it.
    if not situation.matters((took := situation.host_step(chore)[1]) * situation.run.exposed_ranks):
        return None
    return Proposal(
        f"Python collects garbage for {situation.time(took)} on the mean rank.",
        FindingCode.IDLE,
        host=chore,
        change=partial(Changes.without_chore, chore=Chore.GARBAGE),
    )


def keep_buffers(situation: Situation, calls: Array) -> Proposal | None:
    chore = situation.chores.of_kind(Chore.BUFFER_SYNC)
    took, exposed = situation.host_step(chore)[1], situation.exposed_ns(calls)
    if not situation.matters(took + exposed):
        return None
    return Proposal(
        f"Each forward pass first broadcasts the model's buffers, which takes the host {situation.time(took)} "
        f"and is exposed for {duration(exposed)}.",
        FindingCode.IDLE if took > exposed else FindingCode.EXPOSED_COMM,
        calls=calls,
        host=chore,
        change=partial(Changes.without_chore, chore=Chore.BUFFER_SYNC, calls=situation.keys(calls)),
        assumes=Assumption.HOST_IS_SLOW if took > 2 * exposed and not situation.on_cpu else None,
    )


def drop_syncs(situation: Situation, calls: Array) -> Proposal | None:
    """Only those whose purpose the trace shows. One that takes no time now would, once the others have gone."""
    kinds = [kind for kind in _SYNCS if situation.basis.exposure[situation.waits.of_kind(kind).step_index].any()]
    waits = situation.waits.of_kind(*kinds)
    count, waited = situation.host_step(waits)
    if not situation.matters(waited):
        return None
    return Proposal(
        f"The host stops for the device {_times(count)}{per(situation.step)}, for {duration(waited)} in all, "
        "and loses its lead each time.",
        FindingCode.IDLE,
        host=waits,
        change=partial(Changes.without_waits, kinds=kinds),
        assumes=Assumption.SYNCS_CAN_GO,
        values={"syncs": " and ".join(", ".join(_SYNCS[kind] for kind in kinds).rsplit(", ", 1))},
    )


def keep_memory(situation: Situation, calls: Array) -> Proposal | None:
    waits = situation.waits.of_kind(WaitKind.FREE)
    count, waited = situation.host_step(waits)
    if not situation.matters(waited):
        return None
    return Proposal(
        f"The allocator returns memory to the driver, which stops the host {_times(count)}{per(situation.step)}, "
        f"for {duration(waited)} in all.",
        FindingCode.IDLE,
        host=waits,
        change=partial(Changes.without_waits, kinds=[WaitKind.FREE]),
        assumes=Assumption.FRAGMENTED,
    )


def capture_graphs(situation: Situation, calls: Array) -> Proposal | None:
    why = situation.step.why_idle
    if not why or situation.on_cpu or not situation.scenarios.knows_host:
        return None
    if not situation.matters(idle := why.host_ns - why.stall_ns):
        return None
    gaps = max(round(why.gaps - why.stalls), 1)
    return Proposal(
        f"The device waits {situation.time(idle)} for its host, in {plural(gaps, 'short gap')} between launches.",
        FindingCode.IDLE,
        change=partial(Changes.faster_host, factor=np.inf),
        saving_ns=idle,
        risk=Risk.PROFILER,
    )
