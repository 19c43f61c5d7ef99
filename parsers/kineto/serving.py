"""What vLLM and SGLang write besides one trace for each rank."""

import re
from collections.abc import Mapping
from pathlib import PurePath

import numpy as np
from msgspec.structs import replace

from commscope.columnar.columns import Labels
from commscope.model.trace import Trace, group_in_job, groups_of_job, jobs_note
from commscope.parsers.trace_json import fields
from commscope.parsers.trace_json.spans import Spans

_FRONT_END, _GRAPH_CAPTURE = "the server's front end", "graph capture at start-up"
_NAMES = (
    (re.compile(r"\.async_llm\b[^/]*$"), _FRONT_END),
    (re.compile(r"(^|/)(capture_traces/|(cuda_)?graph_capture[-_](rank|profile/|\w+-TP-))"), _GRAPH_CAPTURE),
)


def aside_by_name(label: str) -> str | None:
    name = "/".join(PurePath(label).parts[-2:])
    return next((what for pattern, what in _NAMES if pattern.search(name)), None)


def aside_by_content(spans: Spans) -> str | None:
    calls = {site.name for site in spans.sites if site.cat in fields.LAUNCHES}
    if any(map(fields.CAPTURE_EDGE.search, calls)) and not any("GraphLaunch" in name for name in calls):
        return _GRAPH_CAPTURE
    has_device = any(site.cat in fields.DEVICE for site in spans.sites)
    return _FRONT_END if not has_device and any("/async_llm.py(" in site.name for site in spans.sites) else None


def with_replicas_apart(trace: Trace, replicas: Mapping[str, range]) -> Trace:
    """Replicas that were merged into one file name their groups and peers alike."""
    if not replicas:
        return trace
    header, events, jobs = trace.header, trace.events, list(replicas)
    size = len(replicas[jobs[0]])
    replica = np.array([(timeline.rank or 0) // size for timeline in header.timelines])
    header = replace(
        header,
        timelines=[replace(old, job=jobs[own]) for old, own in zip(header.timelines, replica, strict=True)],
        world_size=size * len(jobs),
        groups=[group for job, ranks in replicas.items() for group in groups_of_job(header.groups, job, ranks)],
        notes=[*header.notes, jobs_note(replicas)],
    )
    own, group = replica[events.timeline], events.group
    names = [group_in_job(name, job) for job in jobs for name in group.values]
    codes = np.where(group.codes >= 0, group.codes + own * len(group.values), group.codes).astype(np.int32)
    peer = np.where(events.peer >= 0, events.peer + own * size, events.peer).astype(np.int32)
    return Trace(header, events.replace(group=Labels(codes, names), peer=peer), trace.host)
