"""From the sources' reductions to the result: the join, whole or in slices, and the conclusion."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import PurePath

from commscope.analysis.assemble import Context, SliceResult, analyze_slice
from commscope.analysis.conclude import conclude
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables
from commscope.analysis.join.step_alignment import Fit, with_steps_aligned
from commscope.analysis.join.suspected_comm import Suspect, inference_note
from commscope.analysis.merge.slices import merge_slices, typical_first
from commscope.analysis.metrics.slow_steps import StepWaits, time_steps
from commscope.analysis.reduce.tables import Reduction
from commscope.base.memory import release_freed_memory
from commscope.columnar.groupby import Array
from commscope.model.reference import Curve
from commscope.options.request import Request
from commscope.pipeline import slices
from commscope.pipeline.provenance import merged_labels, recorded_at
from commscope.pipeline.slices import Layout, plan_slices, slices_at_once
from commscope.pipeline.workers.local import Workers
from commscope.pipeline.workers.reading import Reading
from commscope.pipeline.workers.second_pass import SecondPass
from commscope.pipeline.workers.tasks import Read, Task
from commscope.result.report_data import Analysis
from commscope.result.schema import RunInfo

_INPUTS_NAMED = 8  # keeps the result small


def join_run(
    workers: Workers,
    read: Reading,
    layout: Layout,
    request: Request,
    curves: Sequence[Curve],
    inferred: list[Suspect] | None,
) -> Analysis | list[Suspect]:
    """On the first reading it stops at any kernels that are sure to communicate, and gives those."""
    layout.numbering.notes.append(inference_note(inferred or []))
    run, whole, context = _join(workers, read, layout, request, curves)
    if inferred is None and (sure := [suspect for suspect in whole.suspects if suspect.is_sure]):
        return sure
    logs = [own.header.logs for _, own in read.sources if own.header.logs is not None]
    return conclude(whole, run, context, _describe(run, read.sources), logs)


def _join(
    workers: Workers, read: Reading, layout: Layout, request: Request, curves: Sequence[Curve]
) -> tuple[RunTables, SliceResult, Context]:
    """In this process if the run is small, and otherwise in slices, wherever the workers are."""
    detail = partial(SecondPass, layout.numbering.places, [(task, own.events) for task, own in read.sources])
    if read.join_bytes > slices.SLICE_BYTES:
        outline = layout.join(workers.outlines(read.stored))
        plan = plan_slices(outline, layout, read.timelines)

        def in_slices(run: RunTables) -> tuple[tuple[list[SliceResult], Context], Fit]:
            own = plan if run.aligned_steps is None else plan_slices(run, layout, read.timelines)
            context = Context(request, detail(), curves, time_steps(run, StepWaits.unknown(run)))
            join = partial(_join_slice, dataclasses.replace(layout, aligned_steps=run.aligned_steps), context)
            jobs = [(partial(join, each.own_steps), each.rank_steps) for each in own]
            results = list(workers.join(read.stored, jobs, partial(slices_at_once, own, run, request.read.jobs)))
            return (results, context), Fit.added([each.fit for each in typical_first(results, context) if each.fit])

        if len(plan) > 1:
            outline, (results, context) = with_steps_aligned(outline, in_slices)
            return outline, merge_slices(results, outline, context), context
        slices_at_once(plan, outline, 1)
    job = MatchedJob.of(layout.join(workers.whole(read.stored)))
    context = Context(request, detail(workers.map), curves, jobs=1 if request.scheduler else request.read.jobs)
    return job.run, analyze_slice(job, context), context


def _join_slice(layout: Layout, context: Context, own_steps: Array, reductions: list[Reduction]) -> SliceResult:
    release_freed_memory()  # of this process's last slice
    return analyze_slice(MatchedJob.of(layout.join(reductions, own_steps)), context)


def _describe(run: RunTables, sources: Sequence[tuple[Task, Read]]) -> RunInfo:
    return RunInfo(
        world_size=run.numbering.world_size,
        devices=sorted({timeline.device for timeline in run.numbering.timelines if timeline.device}),
        formats=run.numbering.formats,
        inputs=[PurePath(task.source.label).name for task, _ in sources[:_INPUTS_NAMED]],
        input_count=len(sources),
        labels=merged_labels(read.header.labels for _, read in sources),
        recorded_at=recorded_at(window for _, read in sources for window in read.windows),
    )
