"""Levers on the reduction of gradients."""

from __future__ import annotations

from functools import partial

import numpy as np

from commscope.analysis.advice.doubts import Assumption
from commscope.analysis.advice.passes import USUAL_GRADIENTS, Passes
from commscope.analysis.advice.proposal import NEARLY_ALL_EXPOSED, Proposal, Situation
from commscope.analysis.advice.traits import Trait
from commscope.analysis.advice.transfers import halve, hide
from commscope.analysis.joined_slice import JoinedSlice
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.reduce.tables import Chore
from commscope.analysis.whatif.changes import Changes
from commscope.analysis.whatif.replay import Change
from commscope.columnar.groupby import Array, sum_by
from commscope.columnar.merging import Mergeable, merged
from commscope.model.vocabulary import element_bytes
from commscope.result.units import duration, plural, size

_SPLITS = (2, 4, 8, 16, 32)  # of the largest bucket
_NEARLY_BEST = 0.9  # of the best split's gain; fewer buckets that gain as much are the safer choice
_MEBIBYTE = 1 << 20


class _Buckets(Mergeable, frozen=True):
    """A slice's part of the mean step."""

    largest: list[tuple[int, int]]  # its bytes, and those of one element
    passes: float
    pass_ns: float
    filling_ns: float  # the last bucket
    unknown: float  # passes whose last bucket holds gradients of unknown sizes

    @staticmethod
    def of(calls: Array, basis: Basis, joined: JoinedSlice) -> _Buckets:
        passes = Passes.of(joined, calls)
        table, weights = passes.table, passes.weights(basis) * passes.is_last
        dtypes = joined.job.run.tables.comms.dtype[table.comm[:1]].tolist()
        largest = [(int(passes.sizes.max()), element_bytes(dtype or "") or 2) for dtype in dtypes]
        filling_ns, unknown = weights @ passes.since_last(table.progress_ns), weights @ (table.binding_share < 0)
        return _Buckets(largest, weights.sum(), weights @ table.pass_ns, filling_ns, unknown)


def _gains_ns(calls: Array, basis: Basis, caps: list[float], joined: JoinedSlice) -> list[float]:
    passes = Passes.of(joined, calls)
    now, weights = passes.left_ns(passes.table.progress_ns, passes.transfer_ns), passes.weights(basis)[passes.is_last]
    return [weights @ (now - passes.left_with_cap_ns(cap)) for cap in caps]


def _with_cap(calls: Array, cap: float, changes: Changes) -> Change:
    passes = Passes.of(changes.joined, calls)
    return changes.longer_transfers(passes.as_one_transfer(passes.left_with_cap_ns(cap)))


def split_buckets(situation: Situation, chosen: Array) -> Proposal | None:
    calls = chosen & situation.has(Trait.GRADIENT | Trait.IN_PASS | Trait.SIZED)
    if not situation.matters(situation.exposed_ns(calls)):
        return None
    keys = situation.keys(calls)
    seen = merged(situation.each(partial(_Buckets.of, keys, situation.basis)))
    largest, width = max(seen.largest)
    caps = [_rounded_down(largest / split / _MEBIBYTE) * _MEBIBYTE for split in _SPLITS]
    gains = np.sum(situation.each(partial(_gains_ns, keys, situation.basis, caps)), axis=0)
    if gains.max() <= 0:
        return None
    best = int(np.argmax(gains >= _NEARLY_BEST * gains.max()))
    knows_largest = situation.run.numbering.program.largest_parameter_bytes is not None
    unseen = Assumption.STEADY_GRADIENTS if knows_largest else Assumption.EVEN_GRADIENTS
    buckets = plural(round(situation.a_step(situation.flows.count, calls) / seen.passes), "bucket")
    return Proposal(
        f"Gradients go in {buckets} of up to {size(largest)}, "
        f"exposed for {situation.time(situation.exposed_ns(calls))}. The last is sent only when full, "
        f"which takes {seen.filling_ns / max(seen.pass_ns, 1):.0%} of the backward pass.",
        calls=calls,
        change=partial(_with_cap, keys, caps[best]),
        saving_ns=None if situation.flows.matched.any() else round(gains[best]),
        assumes=unseen if seen.unknown else None,
        values={"mebibytes": f"{caps[best] / _MEBIBYTE:g}", "elements": int(_rounded_down(caps[best] / width))},
    )


def _rounded_down(value: float) -> float:
    """To two digits."""
    unit = 10.0 ** (np.floor(np.log10(value)) - 1)
    return float(f"{np.floor(round(value / unit, 6)) * unit:.2g}")


class _EarlyCalls(Mergeable, frozen=True):
    """A slice's part of the mean step. Early calls have some of the pass still to come."""

    pass_ns: float  # summed over all calls
    count: float
    piled_up: float  # the next began before it had ended
    exposed_ns: float
    comm_ns: float

    @staticmethod
    def of(calls: Array, basis: Basis, joined: JoinedSlice) -> _EarlyCalls:
        passes, job, comms = Passes.of(joined, calls), joined.job, joined.job.run.tables.comms
        table, rows, weights = passes.table, passes.table.comm, passes.weights(basis)
        early, skew = weights * (table.progress_ns < _NEARLY_BEST * table.pass_ns), job.start_skew_ns[rows]
        following = np.append(comms.start_ns[1:], np.iinfo(np.int64).max)[rows]
        piles_up = job.links.is_shared[rows] | (following < comms.end_ns[rows])
        exposed, took = job.run.tables.places.exposed_ns[rows] - skew, comms.duration_ns[rows] - skew
        sums = (weights @ table.pass_ns, early.sum(), early @ piles_up, early @ exposed, early @ took)
        return _EarlyCalls(*map(float, sums))

    @property
    def block(self) -> bool:
        """Whether compute stands still for them."""
        is_unhidden = self.exposed_ns >= NEARLY_ALL_EXPOSED * self.comm_ns
        return self.count > 0 and is_unhidden and self.piled_up <= (1 - _NEARLY_BEST) * self.count


def _overlapped(calls: Array, pieces: int, changes: Changes) -> Change:
    passes = Passes.of(changes.joined, calls)
    table, total = passes.table, np.maximum(sum_by(passes.series, passes.transfer_ns, passes.count), 1)[passes.series]
    ready = np.where(table.in_pass, table.progress_ns, table.pass_ns * passes.so_far(passes.transfer_ns) / total)
    return changes.longer_transfers(passes.as_one_transfer(passes.left_ns(ready, passes.transfer_ns, pieces)))


def overlap_gradients(situation: Situation, chosen: Array) -> Proposal | None:
    """For reductions that block in their hook, or that begin only after the backward pass."""
    if not situation.has(Trait.FOLLOWS_BACKWARD).any():  # the passes were not recorded
        reduces = situation.at_sites(
            lambda site: site["op"] in ("all_reduce", "reduce_scatter") and site["role"] == "dp"
        )
        return hide(situation, chosen & reduces)
    calls = chosen & situation.has(Trait.GRADIENT) & ~situation.at_sites(lambda site: site["is_bucket"])
    if not situation.matters(situation.exposed_ns(calls)):
        return None
    keys, all_after = situation.keys(calls), not (calls & situation.has(Trait.IN_PASS)).any()
    seen = merged(situation.each(partial(_EarlyCalls.of, keys, situation.basis)))
    if not (all_after or seen.block):
        return None
    # A framework that overlaps its one buffer cuts it into buckets.
    pieces = USUAL_GRADIENTS // 2 if all_after and {"megatron", "deepspeed"} & situation.marks else 1
    why = "they begin only after it" if all_after else "it stops for each"
    computes = duration(seen.pass_ns / situation.a_step(situation.flows.count, calls))
    return Proposal(
        f"{situation.describe(calls)}. The backward pass computes for {computes}, but {why}.",
        calls=calls,
        change=partial(_overlapped, keys, pieces),
        assumes=Assumption.STEADY_GRADIENTS if all_after else None,
    )


def skip_syncs(situation: Situation, chosen: Array) -> Proposal | None:
    every = chosen & situation.has(Trait.GRADIENT)
    calls = every & situation.has(Trait.ACCUMULATES)
    needed = situation.a_step(situation.flows.count, every & ~calls)
    if not (needed and situation.matters(situation.exposed_ns(calls))):
        return None
    each = situation.a_step(situation.flows.count, every) / needed
    return Proposal(
        f"Gradients are reduced after each of {each:.0f} backward passes, but the optimizer steps after the last.",
        calls=calls,
        change=partial(Changes.without_chore, chore=Chore.BUCKETING, calls=situation.keys(calls), share=1 - 1 / each),
        drops_calls=True,
    )


def halve_gradients(situation: Situation, chosen: Array) -> Proposal | None:
    return halve(situation, chosen & situation.has(Trait.GRADIENT))
