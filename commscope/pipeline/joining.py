"""From the sources' reductions to the run's merged facts, and on to its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import PurePath
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.assemble import Context
from commscope.analysis.conclude import conclude
from commscope.analysis.detail.calls import count_collectives, every_call
from commscope.analysis.facts import Facts, join_slice
from commscope.analysis.join.run_tables import RunTables, StepIndex
from commscope.analysis.join.step_alignment import Fit, with_steps_aligned
from commscope.analysis.join.suspected_comm import Suspect, inference_note
from commscope.analysis.joined_slice import EachSlice, JoinedSlice
from commscope.analysis.metrics.slow_steps import StepTimes, time_steps
from commscope.analysis.metrics.step_waits import StepWaits
from commscope.analysis.reduce.tables import Reduction
from commscope.analysis.whole_run import WholeRun
from commscope.base.memory import release_freed_memory
from commscope.columnar.groupby import Array, order_by
from commscope.columnar.merging import merged
from commscope.model.codes import NoteCode
from commscope.model.notes import noted
from commscope.model.reference import Curve
from commscope.options.request import Request
from commscope.pipeline import slices
from commscope.pipeline.provenance import merged_labels, recorded_at, unprofiled
from commscope.pipeline.slices import Layout, plan_slices, slices_at_once
from commscope.pipeline.workers.local import Workers
from commscope.pipeline.workers.reading import Reading
from commscope.pipeline.workers.second_pass import SecondPass
from commscope.result.calls import Calls
from commscope.result.report_data import Analysis
from commscope.result.schema import RunInfo

T = TypeVar("T")
Joiner = Callable[[RunTables, StepTimes], tuple[Sequence[tuple[Facts, Fit]], EachSlice]]
"""Makes the first pass over the slices of a run."""

_INPUTS_NAMED = 8  # keeps the result small


def whole_run(run: RunTables, join: Joiner) -> WholeRun:
    def attempt(own: RunTables) -> tuple[WholeRun, Fit]:
        parts, each = join(own, time_steps(own, StepWaits.unknown(own)))
        fit = Fit.added([fit for _, fit in parts])
        return WholeRun(own, merged([facts for facts, _ in parts]), fit.clocks, each), fit

    return with_steps_aligned(run, attempt)


def in_memory(
    curves: Sequence[Curve], run: RunTables, times: StepTimes
) -> tuple[Sequence[tuple[Facts, Fit]], EachSlice]:
    """A Joiner for a run that is one slice."""
    part, joined = join_slice(run, 0, times, curves)
    return [part], partial(_on_one, joined)


def _on_one(joined: JoinedSlice, function: Callable[[JoinedSlice], T]) -> list[T]:
    return [function(joined)]


def _join_part(
    layout: Layout,
    keys: tuple[Array, Array],
    steps: StepIndex,
    times: StepTimes,
    curves: Sequence[Curve],
    number: int,
    reductions: list[Reduction],
) -> tuple[tuple[Facts, Fit], JoinedSlice]:
    release_freed_memory()  # of this process's last slice
    return join_slice(layout.part(reductions, keys, steps), number, times, curves)


class JoinedRun(Struct, frozen=True):
    whole: WholeRun
    context: Context
    read: Reading
    workers: Workers
    is_in_memory: bool

    @staticmethod
    def of(workers: Workers, read: Reading, layout: Layout, request: Request, curves: Sequence[Curve]) -> JoinedRun:
        """In this process if the run is small, and otherwise in slices, wherever the workers are."""
        detail = partial(SecondPass, layout.numbering.places, [(task, own.events) for task, own in read.sources])

        def on_workers(run: RunTables, times: StepTimes) -> tuple[Sequence[tuple[Facts, Fit]], EachSlice]:
            plan, table = plan_slices(run, layout, read.timelines), run.tables.rank_steps
            join = partial(_join_part, layout, (table.timeline, table.step), run.steps, times, curves)
            jobs = [(partial(join, number), own.rank_steps) for number, own in enumerate(plan)]
            return workers.join(read.stored, jobs, partial(slices_at_once, plan, run, request.read.jobs))

        if read.join_bytes > slices.SLICE_BYTES:
            outline = layout.whole(workers.outlines(read.stored))
            if len(plan := plan_slices(outline, layout, read.timelines)) > 1:
                message = f"The run was joined in {len(plan):,} slices of steps, to save memory."
                layout.numbering.notes.append(noted(NoteCode.SLICED, message))
                return JoinedRun(
                    whole_run(outline, on_workers), Context(request, detail(), curves), read, workers, False
                )
            slices_at_once(plan, outline, 1)
            del outline
        whole = whole_run(layout.whole(workers.whole(read.stored)), partial(in_memory, curves))
        context = Context(request, detail(workers.map), curves, jobs=1 if request.scheduler else request.read.jobs)
        return JoinedRun(whole, context, read, workers, True)

    @property
    def sure_suspects(self) -> list[Suspect]:
        """Kernels that no rule knows, and that are sure to communicate."""
        return [suspect for suspect in self.whole.suspects if suspect.is_sure]

    def having_inferred(self, suspects: Sequence[Suspect]) -> JoinedRun:
        """Notes the kernels that this reading has taken for communication."""
        self.whole.run.numbering.notes.append(inference_note(suspects))
        return self

    def analysis(self) -> Analysis:
        whole, sources = self.whole, self.read.sources
        numbering = whole.run.numbering
        about = RunInfo(
            world_size=numbering.world_size,
            devices=sorted({timeline.device for timeline in numbering.timelines if timeline.device}),
            formats=numbering.formats,
            inputs=[PurePath(task.source.label).name for task, _ in sources[:_INPUTS_NAMED]],
            input_count=len(sources),
            labels=merged_labels(read.header.labels for _, read in sources),
            recorded_at=recorded_at(window for _, read in sources for window in read.windows),
            unprofiled=unprofiled(read.header.unprofiled for _, read in sources),
        )
        analysis = conclude(
            whole, self.context, about, [own.header.logs for _, own in sources if own.header.logs is not None]
        )
        if self.is_in_memory:
            return replace(analysis, calls=partial(_calls, whole.each))
        return (
            replace(analysis, calls=partial(Calls.concat, [_calls(whole.each)]))
            if self.context.request.with_calls
            else analysis
        )


def each_slice_of_calls(each: EachSlice, function: Callable[[Calls], T]) -> list[T]:
    """The function's value for each slice's calls, whose collectives are numbered through the whole run."""
    return each(partial(_on_calls, function, [0, *accumulate(each(count_collectives))]))


def _on_calls(function: Callable[[Calls], T], firsts: Sequence[int], joined: JoinedSlice) -> T:
    return function(every_call(joined, firsts[joined.number]))


def _as_they_are(calls: Calls) -> Calls:
    return calls


def _calls(each: EachSlice) -> Calls:
    """By rank, and then by start."""
    calls = Calls.concat(each_slice_of_calls(each, _as_they_are))
    return calls.take(order_by(calls.rank, calls.start_ns))
