"""Levers on the host: its loader, its syncs, its chores and its launches."""

import math
from functools import partial

import numpy as np

from commscope.analysis.advice.proposal import Proposal, Situation
from commscope.analysis.advice.traits import HostTimes
from commscope.analysis.reduce.tables import Chore, WaitKind
from commscope.analysis.whatif.changes import Changes
from commscope.columnar.groupby import Array
from commscope.model.codes import FindingCode
from commscope.result.phrases import per
from commscope.result.units import duration, plural

_SYNCS = {"item": ".item()", "nonzero": "nonzero() and masks", "synchronize": "torch.cuda.synchronize()"}
_KEEPS_UP = "If the workers then keep up."
_HEADROOM = 1.25  # times the workers that would just keep up
_LEAST_LEFT = 0.1  # of the step; the number of workers is not chosen for a step shorter than this


def _a_step(situation: Situation, times: HostTimes, kind: int) -> tuple[float, float]:
    """How many, and how long."""
    own = times.take(times.kind == kind)
    return situation.basis.of_ranks(own.step_index, own.count), situation.basis.of_ranks(own.step_index, own.ns)


def _chore(situation: Situation, chore: Chore) -> float:
    return _a_step(situation, situation.chores, chore)[1]


def _rest_ns(situation: Situation, ns: float) -> float:
    return max(situation.step_ns - ns, _LEAST_LEFT * situation.step_ns)


def more_workers(situation: Situation, calls: Array) -> Proposal | None:
    _, waited = _a_step(situation, situation.waits, WaitKind.LOADER)
    if not situation.matters(waited):
        return None
    return Proposal(
        f"The host waits {situation.time(waited)} for the loader's workers, so they set the pace.",
        FindingCode.IDLE,
        change=partial(Changes.without_waits, kind=WaitKind.LOADER),
        caveat=_KEEPS_UP,
        values={"factor": math.ceil(_HEADROOM * situation.step_ns / _rest_ns(situation, waited))},
    )


def load_in_background(situation: Situation, calls: Array) -> Proposal | None:
    if not situation.matters(took := _chore(situation, Chore.LOADING)):
        return None
    return Proposal(
        f"The training thread itself loads data, for {situation.time(took)}.",
        FindingCode.IDLE,
        change=partial(Changes.without_chore, chore=Chore.LOADING),
        caveat=_KEEPS_UP,
        values={"workers": max(math.ceil(_HEADROOM * took / _rest_ns(situation, took)), 2)},
    )


def collect_garbage(situation: Situation, calls: Array) -> Proposal | None:
    # One rank's pause holds up all, so the mean over ranks understates it.
    if not situation.matters((took := _chore(situation, Chore.GARBAGE)) * situation.run.exposed_ranks):
        return None
    return Proposal(
        f"Python collects garbage for {situation.time(took)} on the mean rank.",
        FindingCode.IDLE,
        change=partial(Changes.without_chore, chore=Chore.GARBAGE),
    )


def keep_buffers(situation: Situation, calls: Array) -> Proposal | None:
    took = _chore(situation, Chore.BUFFER_SYNC)
    if not calls.any() or not situation.matters(took + situation.exposed_ns(calls)):
        return None
    return Proposal(
        f"Each forward pass first broadcasts the model's buffers, which takes the host {situation.time(took)}.",
        FindingCode.IDLE,
        calls=calls,
        change=partial(Changes.without_chore, chore=Chore.BUFFER_SYNC, calls=situation.keys(calls)),
    )


def drop_syncs(situation: Situation, calls: Array) -> Proposal | None:
    count, waited = _a_step(situation, situation.waits, WaitKind.SYNC)
    times = "once" if round(count) <= 1 else f"{count:,.0f} times"
    names = [words for mark, words in _SYNCS.items() if mark in situation.marks]
    if not situation.matters(waited):
        return None
    return Proposal(
        f"The host stops for the device {times}{per(situation.step)}, for {duration(waited)} in all, "
        "and loses its lead each time.",
        FindingCode.IDLE,
        change=partial(Changes.without_waits, kind=WaitKind.SYNC),
        caveat="If all of them can go.",
        values={"syncs": ", ".join(names) or "blocking copies and synchronisations"},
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
        basis="bound",
        caveat="At most: every such gap is taken to close. A profiler slows the host, so check the step without it.",
    )
