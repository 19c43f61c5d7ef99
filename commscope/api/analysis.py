"""`commscope.load`, `analyze` and `open_result`, and what they return."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from commscope.api.inputs import Paths, Tables, Traces, as_paths, is_table, path_list
from commscope.api.keys import Key, Rows, Stored, frame_of_arrow
from commscope.base.errors import CommscopeError, InputError, NotFound
from commscope.base.urls import is_url
from commscope.model import export_metadata
from commscope.model.notes import Note
from commscope.monitoring.opening import is_monitored_run
from commscope.options.request import Numbers, PathLike, Request
from commscope.parsers.io.places import is_folder, matches
from commscope.pipeline import saved_result
from commscope.pipeline.analyze import analyze_paths
from commscope.pipeline.collectives import calls_for_later, is_read_once
from commscope.pipeline.load import load_paths
from commscope.result import schema
from commscope.result.report_data import Analysis

if TYPE_CHECKING:
    import pandas as pd

_Object = Key[dict[str, Any]]
_OptionalObject = Key[dict[str, Any] | None]


class Result(Stored):
    """An analysis. Every key of the JSON result is an attribute: lists are pandas DataFrames, and objects dicts."""

    schema_version = Key[int]()
    verdict = Key[str]()
    run = _Object()
    summary = _Object()
    phases = Rows(schema.Phase)
    outside_steps = _Object()
    findings = Rows(schema.Finding)
    advice = Rows(schema.Advice)
    why_exposed = _OptionalObject()
    why_idle = _OptionalObject()
    sites = Rows(schema.Site)
    overlap_cost = _OptionalObject()
    stragglers = _Object()
    ranks = Rows(schema.Rank)
    steps = Rows(schema.Step)
    ops = Rows(schema.Op)
    groups = Rows(schema.GroupOp)
    traffic = Rows(schema.StepTraffic)
    clocks = Rows(schema.Clock)
    copies = Rows(schema.Copies)
    what_if = Rows(schema.WhatIf)
    postmortems = Rows(schema.Postmortem)
    experts = _OptionalObject()
    serving = _OptionalObject()
    topology = _OptionalObject()
    efficiency = _Object()
    enqueue_skew = _OptionalObject()
    hang = _OptionalObject()
    notes = Rows(Note)

    def __init__(self, analysis: Analysis) -> None:
        super().__init__(analysis.document)
        self._analysis = analysis

    @cached_property
    def collectives(self) -> pd.DataFrame:
        """A row for each rank's call, built on first use. For a large job that reads the traces again."""
        from commscope.model.arrow_io import columns_to_arrow

        if self._analysis.calls is None:
            raise CommscopeError(
                "a saved result holds no single collectives; call commscope.analyze on its traces, or read the file "
                "that `commscope export --collectives` wrote"
            )
        return frame_of_arrow(columns_to_arrow(self._analysis.calls()))

    def to_html(self) -> str:
        """The self-contained report. That of a saved result has no timeline."""
        from commscope.reports.html import render_report

        return render_report(self._analysis)

    def _repr_html_(self) -> str:
        from commscope.reports.html.notebook import render_summary

        return render_summary(self._analysis.document)

    def __repr__(self) -> str:
        return f"<commscope.Result: {self._analysis.document.verdict}>"


def load(
    paths: Paths,
    *,
    steps: Numbers | None = None,
    ranks: Numbers | None = None,
    step_marker: str | None = None,
    comm: str | Sequence[str] = (),
    compute: str | Sequence[str] = (),
    config: PathLike | None = None,
    jobs: int | None = None,
) -> Tables:
    """Read traces into Arrow tables. The options are the command's. Raises CommscopeError on bad input."""
    import pyarrow as pa

    from commscope.model.arrow_io import trace_to_arrow

    request = Request.of(
        steps=steps, ranks=ranks, step_marker=step_marker, comm=comm, compute=compute, config=config, jobs=jobs
    )
    trace = load_paths(path_list(paths), request)
    groups = [{"group": g.name, "ranks": list(g.ranks), "description": g.description} for g in trace.header.groups]
    group_schema = pa.schema({"group": pa.string(), "ranks": pa.list_(pa.int32()), "description": pa.string()})
    note_schema = pa.schema({"code": pa.string(), "severity": pa.string(), "count": pa.int64(), "message": pa.string()})
    notes = pa.Table.from_pylist(msgspec.to_builtins(trace.header.notes), note_schema)
    described = {export_metadata.KEY: export_metadata.encode(trace.header, len(trace.events))}
    events = trace_to_arrow(trace).replace_schema_metadata(described)
    return Tables(events, pa.Table.from_pylist(groups, group_schema), notes)


def analyze(
    paths: Traces,
    *,
    steps: Numbers | None = None,
    ranks: Numbers | None = None,
    step_marker: str | None = None,
    comm: str | Sequence[str] = (),
    compute: str | Sequence[str] = (),
    config: PathLike | None = None,
    jobs: int | None = None,
    phase: str | None = None,
    what_if: str | Sequence[str] = (),
    reference: PathLike | Sequence[PathLike] = (),
    flops_per_step: float | None = None,
    peak_tflops: float | None = None,
    model_config: PathLike | None = None,
    scheduler: str | None = None,
) -> Result | Any:
    """Analyze traces or an event table, as `commscope analyze` does. Raises CommscopeError on bad input.

    The folder of a monitored run gives a History.
    """
    request = Request.of(
        steps=steps,
        ranks=ranks,
        step_marker=step_marker,
        comm=comm,
        compute=compute,
        config=config,
        jobs=jobs,
        phase=phase,
        what_if=what_if,
        reference=reference,
        flops_per_step=flops_per_step,
        peak_tflops=peak_tflops,
        model_config=model_config,
        scheduler=scheduler,
    )
    with as_paths(paths) as listed:
        if is_monitored_run(listed):
            from commscope.api.history import History

            return History(os.fspath(listed[0]), request)
        is_gone_later = is_table(paths) or is_read_once(listed)
        analysis = analyze_paths(listed, replace(request, with_calls=is_gone_later))
    calls = analysis.calls if is_gone_later else calls_for_later(analysis, listed, request)
    return Result(msgspec.structs.replace(analysis, calls=calls))


def open_result(path: PathLike) -> Result:
    """Open what `analyze --json` or `Result.to_json` saved. Raises CommscopeError if it is anything else."""
    name = os.fspath(path)
    if not (is_url(name) or os.path.exists(name)):
        raise NotFound(f"{name}: does not exist; give a result of `commscope analyze --json`")
    file = matches(name)[0]
    if is_folder(file) or not file.named or is_read_once([name]):
        raise InputError(name, "is not a file; give a result of `commscope analyze --json`")
    document = saved_result.open_result(file)
    if document is None:
        raise InputError(name, "is not a saved result; for traces, call commscope.analyze")
    return Result(Analysis(document))
