"""Builds a small run in a few lines, and analyzes it. Times are in microseconds."""

import csv
from functools import partial

from commscope.analysis.assemble import Context
from commscope.analysis.conclude import conclude
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE
from commscope.model.events import TEXT_COLUMNS, WORDS, Events
from commscope.model.step_markers import assign_steps
from commscope.model.trace import Group, Header, Timeline
from commscope.options.request import Request
from commscope.pipeline.analyze import analyze_paths
from commscope.pipeline.joining import in_memory, whole_run
from commscope.pipeline.slices import run_of
from commscope.result.schema import RunInfo

US = 1000


def event(kind, start, end, rank=0, name=None, launch=None, **columns):
    times = {"start_ns": round(start * US), "duration_ns": round(end * US) - round(start * US)}
    launch_ns = None if launch is None else round(launch * US)
    return {"kind": kind, "timeline": rank, "name": name or kind, "launch_ns": launch_ns, **times, **columns}


def compute(start, end, rank=0, **columns):
    return event("compute", start, end, rank, **columns)


def comm(start, end, rank=0, op="all_reduce", **columns):
    return event("comm", start, end, rank, op=op, **columns)


def host(name, start, end, rank=0, **columns):
    return event("host", start, end, rank, name, **columns)


def events_of(rows):
    columns = {}
    for name in {name for row in rows for name in row}:
        values = [row.get(name) for row in rows]
        if name in TEXT_COLUMNS:
            columns[name] = Labels.of(values)
        else:
            columns[name] = [NONE if v is None else WORDS[name].index(v) if name in WORDS else v for v in values]
    return Events.make(len(rows), **columns)


def analyze_rows(rows, groups=None, hosts=None, world_size=None, **options):
    """The result document. Ranks must run from 0; `groups` maps names to members, and `hosts` lists each rank's."""
    request, count = Request.of(**options), max(row["timeline"] for row in rows) + 1
    events, notes = assign_steps(events_of(rows), count, request.read.step_marker)
    timelines = [Timeline(rank, host=hosts and hosts[rank]) for rank in range(count)]
    listed = [Group(name, tuple(ranks)) for name, ranks in (groups or {}).items()]
    header = Header("test", timelines, world_size, listed, notes=notes)
    whole = whole_run(run_of(header, events, request), partial(in_memory, ()))
    return conclude(whole, Context(request, lambda *_: events), RunInfo(), []).document


def write_rows(rows, path):
    """As an event table."""
    with path.open("w", encoding="utf-8", newline="") as file:
        columns = sorted({name for row in rows for name in row})
        writer = csv.DictWriter(file, columns)
        writer.writerow({name: "rank" if name == "timeline" else name for name in columns})
        writer.writerows(rows)
    return path


def analyze_files(*paths, **options):
    """The result document, in this process."""
    return analyze_paths(paths, Request.of(**{"jobs": 1, **options})).document


def notes_of(document):
    return {note.code: note for note in document.notes}
