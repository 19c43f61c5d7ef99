"""`commscope.load`, `analyze` and `open_result`, and what they return."""

from __future__ import annotations

import os
import typing
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import msgspec

from commscope.base.errors import CommscopeError, InputError
from commscope.model.notes import Note
from commscope.options.request import Numbers, PathLike, Request
from commscope.pipeline import saved_result
from commscope.pipeline.analyze import analyze_paths
from commscope.pipeline.collectives import calls_for_later, is_read_once
from commscope.pipeline.load import load_paths
from commscope.reports.json import render_json
from commscope.result import schema
from commscope.result.report_data import Analysis

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

Paths = PathLike | Iterable[PathLike]
T = TypeVar("T")


def path_list(paths: Paths) -> list[PathLike]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not listed:
        raise CommscopeError("no path was given; give a trace or a folder of traces")
    return listed


def frame(rows: Sequence[msgspec.Struct], row_type: type[msgspec.Struct]) -> pd.DataFrame:
    """Whole numbers stay exact beside missing values, and an empty table keeps its columns."""
    import pandas as pd

    dtypes = {int: "Int64", int | None: "Int64", float: "float64", float | None: "float64", bool: "bool"}
    hints, records = typing.get_type_hints(row_type), msgspec.to_builtins(rows)
    names = sorted(row_type.__struct_fields__, key=lambda name: name not in ("rank", "step", "op", "group"))
    return pd.DataFrame({n: pd.Series([row[n] for row in records], dtype=dtypes.get(hints[n], object)) for n in names})


class _Key(Generic[T]):
    """A key of the JSON result, as plain Python values. Each reading gives a fresh copy."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, result: Result | None, owner: type) -> T:
        return cast(T, self if result is None else self._convert(getattr(result._analysis.document, self._name)))

    def _convert(self, value: Any) -> Any:
        return msgspec.to_builtins(value)


class _Table(_Key["pd.DataFrame"]):
    """A key that holds a list."""

    def __init__(self, row_type: type[msgspec.Struct]) -> None:
        self._row_type = row_type

    def _convert(self, value: Any) -> pd.DataFrame:
        return frame(value, self._row_type)


_Object = _Key[dict[str, Any]]
_OptionalObject = _Key[dict[str, Any] | None]


class Result:
    """An analysis. Every key of the JSON result is an attribute: lists are pandas DataFrames, and objects dicts."""

    schema_version = _Key[int]()
    verdict = _Key[str]()
    run = _Object()
    summary = _Object()
    phases = _Table(schema.Phase)
    outside_steps = _Object()
    findings = _Table(schema.Finding)
    advice = _Table(schema.Advice)
    why_exposed = _OptionalObject()
    why_idle = _OptionalObject()
    sites = _Table(schema.Site)
    overlap_cost = _OptionalObject()
    stragglers = _Object()
    ranks = _Table(schema.Rank)
    steps = _Table(schema.Step)
    ops = _Table(schema.Op)
    groups = _Table(schema.GroupOp)
    traffic = _Table(schema.StepTraffic)
    clocks = _Table(schema.Clock)
    copies = _Table(schema.Copies)
    what_if = _Table(schema.WhatIf)
    postmortems = _Table(schema.Postmortem)
    experts = _OptionalObject()
    serving = _OptionalObject()
    topology = _OptionalObject()
    efficiency = _Object()
    enqueue_skew = _OptionalObject()
    hang = _OptionalObject()
    notes = _Table(Note)

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis

    @cached_property
    def collectives(self) -> pd.DataFrame:
        """A row for each rank's call, built on first use. For a large job that reads the traces again."""
        import pandas as pd
        import pyarrow as pa

        from commscope.reports.export.collectives import calls_to_arrow

        if self._analysis.calls is None:
            raise CommscopeError(
                "a saved result holds no single collectives; call commscope.analyze on its traces, or read the file "
                "that `commscope export --collectives` wrote"
            )
        table = calls_to_arrow(self._analysis.calls())
        calls: pd.DataFrame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
        return calls.astype(dict.fromkeys(calls.select_dtypes("category"), object))

    def to_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self._analysis.document))

    def to_json(self) -> str:
        """What `analyze --json` writes."""
        return render_json(self._analysis.document)

    def to_html(self) -> str:
        """The self-contained report. That of a saved result has no timeline."""
        from commscope.reports.html import render_report

        return render_report(self._analysis)

    def _repr_html_(self) -> str:
        from commscope.reports.html.notebook import render_summary

        return render_summary(self._analysis.document)

    def __repr__(self) -> str:
        return f"<commscope.Result: {self._analysis.document.verdict}>"


@dataclass(frozen=True)
class Tables:
    """A run as Arrow tables."""

    events: pa.Table
    groups: pa.Table
    notes: pa.Table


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
    return Tables(trace_to_arrow(trace), pa.Table.from_pylist(groups, group_schema), notes)


def analyze(
    paths: Paths,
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
) -> Result:
    """Analyze traces, as `commscope analyze` does with the same options. Raises CommscopeError on bad input."""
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
    listed = path_list(paths)
    analysis = analyze_paths(listed, replace(request, with_calls=is_read_once(listed)))
    return Result(msgspec.structs.replace(analysis, calls=calls_for_later(analysis, listed, request)))


def open_result(path: PathLike) -> Result:
    """Open what `analyze --json` or `Result.to_json` saved. Raises CommscopeError if it is anything else."""
    name = os.fspath(path)
    if not os.path.isfile(name):
        problem = "is not a file" if os.path.exists(name) else "does not exist"
        raise InputError(name, f"{problem}; give a result of `commscope analyze --json`")
    document = saved_result.open_result(Path(name), name)
    if document is None:
        raise InputError(name, "is not a saved result; for traces, call commscope.analyze")
    return Result(Analysis(document))
