"""A server's iterations: by phase, by size, and each prefill."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from commscope.analysis.diagnoses.serving.hand_over import hand_over
from commscope.analysis.diagnoses.serving.kv_traffic import kv_rows
from commscope.analysis.diagnoses.serving.pass_calls import AllReduces
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.join.step_batches import step_batches
from commscope.columnar.groupby import Array, sum_by
from commscope.model.batches import DECODE, Batch
from commscope.model.vocabulary import P2P
from commscope.result.mean_step import Weights, mean_figure, phase_weights
from commscope.result.phase_names import SERVING
from commscope.result.schema import BatchSize, Prefill, Serving, ServingPhase, Step


class _Times:
    """The fields of IterationTimes, for any mean of steps."""

    def __init__(self, run: RunTables, steps: Sequence[Step]) -> None:
        own, kv, count = run.by_rank_step, run.tables.kv, run.step_count + 1
        ranks = run.ranks_by_step(own.has_exposure).clip(min=1)

        def by_step(rank_step: Array, ns: Array) -> Array:
            means: Array = sum_by(own.step_index[rank_step] % count, ns * own.has_exposure[rank_step], count) / ranks
            return means

        self._steps = steps
        self._loads = by_step(np.arange(len(own.step_index)), run.tables.rank_steps.exposed_load_ns)
        self.kv = by_step(kv.rank_step, kv.exposed_ns)
        self._between_devices = by_step(kv.rank_step, kv.exposed_ns * (kv.direction == P2P))

    def of(self, weights: Weights) -> dict[str, Any]:
        loads, kv, between_devices = (
            round(sum(ns[index] * weight for index, weight in weights.items()))
            for ns in (self._loads, self.kv, self._between_devices)
        )
        exposed = mean_figure(self._steps, weights, "exposed_comm_ns")
        parts = {
            "exposed_load_ns": loads,
            "exposed_comm_ns": exposed,
            "exposed_collective_ns": max((exposed or 0) - between_devices, 0),
            "exposed_kv_ns": kv,
        }
        duration = mean_figure(self._steps, weights, "duration_ns") or 0
        return {"duration_ns": duration, **(dict.fromkeys(parts) if exposed is None else parts)}


def diagnose_serving(run: RunTables, steps: Sequence[Step], all_reduces: AllReduces) -> Serving | None:
    if not any(step.phase in SERVING and step.weight for step in steps):
        return None
    batches = {index: batch for index, batch in enumerate(step_batches(run)) if batch}
    times, timed = _Times(run, steps), {index: batch for index, batch in batches.items() if steps[index].weight}

    def mean(weights: Weights, read: Callable[[Batch], int | None]) -> float | None:
        values = [(read(batches[index]), weight) for index, weight in weights.items()]
        known = [value * weight for value, weight in values if value is not None]
        return round(sum(known), 3) if len(known) == len(values) else None

    phases = [
        ServingPhase(
            phase=cast(Any, name),
            iterations=len(weights),
            tokens=mean(weights, lambda batch: batch.tokens),
            decodes=mean(weights, lambda batch: batch.decodes),
            speculative=any(batches[index].speculates for index in weights),
            kv_iterations=int(np.count_nonzero(times.kv[list(weights)])),
            all_reduce=all_reduces.in_mean_step(run, batches, weights),
            **times.of(weights),
        )
        for name in SERVING
        if (weights := phase_weights(steps, name))
    ]
    prefills = [
        Prefill(
            step=steps[index].step,
            tokens=batch.prefill_tokens,
            decodes=batch.decodes,
            attention=batch.attention,
            **times.of({index: 1}),
        )
        for index, batch in timed.items()
        if batch.has_prefill
    ]
    return Serving(
        phases=phases,
        prefills=prefills,
        by_size=_by_size(timed, times),
        kv=kv_rows(run),
        hand_over=hand_over(run, batches),
    )


def _by_size(batches: dict[int, Batch], times: _Times) -> list[BatchSize]:
    """A row for each phase and power of two."""
    bins: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
    for index, batch in batches.items():
        if batch.phase in SERVING and (size := batch.decodes if batch.phase == DECODE else batch.tokens):
            bins[SERVING.index(batch.phase), (size - 1).bit_length()][index] = size
    return [
        BatchSize(
            phase=cast(Any, SERVING[phase]),
            low=min(sizes.values()),
            high=max(sizes.values()),
            iterations=len(sizes),
            **times.of(dict.fromkeys(sizes, 1 / len(sizes))),
        )
        for (phase, _), sizes in sorted(bins.items())
    ]
