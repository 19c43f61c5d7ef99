"""Projects a joined run to each layout that was asked for."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from pathlib import PurePath

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.joined_slice import JoinedSlice
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.projection import conclusions
from commscope.analysis.projection.axes import read_axes
from commscope.analysis.projection.links import NETWORK, is_usable
from commscope.analysis.projection.projector import MeanStep, Projector, step_fields
from commscope.analysis.projection.targets import (
    check_axes,
    layout_assumptions,
    layout_doubts,
    target_layout,
    with_hosts,
)
from commscope.analysis.whole_run import WholeRun
from commscope.base.errors import CommscopeError
from commscope.columnar.groupby import NONE
from commscope.model.codes import NoteCode
from commscope.model.notes import Note, noted
from commscope.model.reference import Curve
from commscope.options.targets import Targets, flag_of
from commscope.result.mean_step import Weights, own_figure, phase_weights
from commscope.result.projection import Projection, Projections, StepAt
from commscope.result.schema import Document
from commscope.result.units import plural

_STANDARD_ERRORS = 2.5  # of the mean step; a little over 2, since steps are few
_ONE_STEP_ERROR = 0.1  # of the step, where nothing shows how steps vary


class _Projected(Struct, frozen=True):
    recorded: StepAt
    rows: list[Projection]
    warnings: list[str]


def project_run(whole: WholeRun, document: Document, targets: Targets, curves: Sequence[Curve]) -> Projections:
    _check_run(whole, document)
    lead, weights = document.lead, phase_weights(document.steps, document.lead.phase)
    kinds = np.full(len(document.steps) + 1, NONE)
    kinds[list(weights)] = [document.steps[at].kind or 0 for at in weights]
    assert lead.duration_ns
    basis, error = Basis.each_step(whole.run).mean_step(weights), _error(document, weights) / lead.duration_ns
    step = MeanStep(lead.duration_ns, lead.exposed_comm_ns or 0, lead.idle_ns or 0, error, basis, kinds)
    (projected,) = whole.each(partial(_project, step, targets, curves))

    if len(weights) == 1:
        projected.warnings.append(f"One step cannot show how steps vary. The range allows {_ONE_STEP_ERROR:.0%}.")
    notes: list[Note] = [noted(NoteCode.PROJECTION, message) for message in projected.warnings]
    rows, limit = conclusions.with_places(projected.rows), conclusions.limit(projected.rows)
    return Projections(
        headline=conclusions.headline(projected.recorded, rows, lead.unit),
        phase=lead.phase,
        steps=lead.steps,
        recorded=projected.recorded,
        projections=rows,
        limit_world_size=limit.world_size if limit else None,
        rankings=conclusions.rankings(rows),
        notes=notes + [note for note in document.notes if note.severity == "warning"],
    )


def _check_run(whole: WholeRun, document: Document) -> None:
    run = whole.run
    if not run.exposed_ranks or run.exposed_ranks < len(run.ranks) or document.lead.exposed_comm_ns is None:
        why = "it does not time all of each device's work; record the device's kernels"
    elif run.lacks_ranks:
        why = (
            f"it has {len(run.ranks):,} of {plural(run.least_world_size, 'rank')}, so transfers cannot be told from "
            "waiting; give the traces of all ranks"
        )
    elif len(run.ranks) == 1:
        why = "one rank shows no communication to scale; record at least two"
    elif not document.stragglers.matched:
        why = "none of its collectives was matched across ranks; `commscope analyze` says why"
    elif not document.lead.duration_ns or all(step.step is None for step in document.steps):
        why = "it has no steps; give --step-marker"
    elif (slices := len(whole.each(attrgetter("number")))) > 1:
        fitting = plural(max(len(document.steps) // slices, 1), "step")
        why = f"it is too large to replay in one piece; give --steps with at most {fitting}"
    else:
        return
    raise CommscopeError(f"this run cannot be projected: {why}")


def _error(document: Document, weights: Weights) -> float:
    """Of the mean step. Steps that differ by design are each compared with their own kind."""
    ns = np.array([own_figure(document.steps[at], "duration_ns") for at in weights], float)
    kind = np.unique([document.steps[at].kind or 0 for at in weights], return_inverse=True)[1]
    if not (freedom := len(ns) - kind.max() - 1):
        return float(_ONE_STEP_ERROR * ns.mean())
    off = ns - (np.bincount(kind, ns) / np.bincount(kind))[kind]
    return float(_STANDARD_ERRORS * np.sqrt(off @ off / freedom / len(ns)))


def _project(step: MeanStep, targets: Targets, curves: Sequence[Curve], joined: JoinedSlice) -> _Projected:
    axes = with_hosts(read_axes(joined, targets.counts), targets)
    check_axes(axes, targets)
    projector, old = Projector(joined, axes, step, curves, targets.network_gb_s), axes.layout
    if old.size("pp") > 1:
        # Its other axes can be projected without its schedule.
        is_needed = "micro_batches" in targets.counts or targets.counts.get("pp", ()) not in ((), (old.size("pp"),))
        with suppress(*[CommscopeError] * (not is_needed)):
            old = replace(old, micro_batches=projector.stages.micro_batches)

    rows, impossible, doubts = [], [], []
    for counts in targets.combinations():
        if isinstance(new := target_layout(axes, old, counts, targets.ranks_per_host), str):
            impossible.append(f"{' '.join(f'{flag_of(name)} {count}' for name, count in counts.items())}: {new}")
        else:
            row = projector.project(old, new)
            doubts += (own := [*layout_doubts(axes, old, new), *projector.variation.doubts(new)])
            said = [*own, *row.assumptions, *layout_assumptions(axes, old, new)]
            rows.append(msgspec.structs.replace(row, assumptions=said))
    if not rows:
        raise CommscopeError(impossible[0])
    warnings = [*dict.fromkeys(doubts), *(f"Left out {why}." for why in impossible)]
    warnings += _unused(projector.sources, targets, curves)
    return _Projected(StepAt(**step_fields(axes, old, step.ns, step.exposed_ns)), rows, warnings)


def _unused(used: set[str], targets: Targets, curves: Sequence[Curve]) -> list[str]:
    said = [
        f"{PurePath(curve.label).name} was not used: it does not say what was run. State that, as in --reference "
        "FILE,op=all_reduce,ranks=16,hosts=2."
        for curve in curves
        if not is_usable(curve)
    ]
    unused = ["--network"] * bool(targets.network_gb_s and NETWORK not in used)
    names = {PurePath(curve.label).name for curve in curves if is_usable(curve)}
    unused += ["--reference"] * bool(names and not names & used)
    said += [f"{flag} was not used: it describes no link that was needed and not measured already." for flag in unused]
    return list(dict.fromkeys(said))
