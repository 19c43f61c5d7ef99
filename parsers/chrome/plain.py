"""Chrome traces from any other tool. Names decide what is work, and which processes are ranks."""

import re
from collections import Counter, defaultdict

import numpy as np

from commscope.columnar.groupby import NONE
from commscope.model.codes import NoteCode
from commscope.model.events import Events
from commscope.model.notes import noted
from commscope.model.trace import Header, Timeline, Trace, rank_among
from commscope.model.vocabulary import HOST
from commscope.options.read_options import ReadOptions
from commscope.parsers.common.json_numbers import whole_number
from commscope.parsers.common.named_spans import KIND_OF_CATEGORY, trace_of_spans
from commscope.parsers.kineto.reader import NO_DEVICE_WORK
from commscope.parsers.trace_json.pairs import ASYNC_THREAD
from commscope.parsers.trace_json.scanner import Id
from commscope.parsers.trace_json.spans import Site, Spans

_LEGACY_HOST, _LEGACY_DEVICE = "CPU functions", "CUDA functions"
_DEVICE_THREAD = re.compile(r"(?i)(?:rank|gpu|npu|device|cuda)[ _:=#-]*(\d{1,9})(?!\d)")


def read_plain(spans: Spans, options: ReadOptions) -> Trace:
    # PyTorch's legacy profiler draws each operator twice, if it timed the device.
    has_device = any(site.pid == _LEGACY_DEVICE for site in spans.sites)
    rows = spans.where(lambda site: site.ph == "X" and not (has_device and site.pid == _LEGACY_HOST))
    rows = rows.take(rows.duration_ns >= 0)
    device = _devices_of_threads(spans)
    owners = sorted(
        {(pid, number) for (pid, _), number in device.items()},
        key=lambda owner: (whole_number(owner[0]) or 0, repr(owner[0]), owner[1]),
    )
    numbered = Counter(number for _, number in owners)
    position = {owner: index for index, owner in enumerate(owners)}
    process = spans.numbers(rows, lambda site: position[site.pid, device[site.pid, site.tid]])
    by_args = bool(np.all(rows.rank >= 0))
    events = Events.make(
        len(rows),
        name=spans.labels(rows, lambda site: site.name),
        start_ns=rows.start_ns,
        duration_ns=rows.duration_ns,
        stream=spans.labels(rows, lambda site: None if site.tid == ASYNC_THREAD else str(site.tid)),
        bytes=spans.arg_numbers(rows, lambda args: whole_number(args.get("bytes"))),
    )
    if not has_device and _is_host_only(spans, options):
        header = Header(
            "chrome", [Timeline(None, coverage="none")], notes=[noted(NoteCode.NO_DEVICE_WORK, NO_DEVICE_WORK)]
        )
        return Trace(
            header, events.replace(timeline=np.zeros(len(rows), np.int32), kind=np.full(len(rows), HOST, np.int8))
        )
    default = spans.numbers(rows, _kind_of_category)
    negative = np.count_nonzero(spans.where(lambda site: site.ph == "X").duration_ns < 0)
    notes = [noted(NoteCode.DROPPED_EVENTS, "Events with a negative length were dropped.", int(negative))]
    names = {pid: spans.process_names.get(pid, str(pid)) for pid, _ in owners}
    named_rank = rank_among(names.values())

    def rank_of(owner: int) -> int | None:
        if by_args:
            return owner
        pid, number = owners[owner]
        if number != NONE:  # several hosts each have a GPU 0
            return number if numbered[number] == 1 else None
        return named_rank(names[pid])

    return trace_of_spans("chrome", events, rows.rank if by_args else process, rank_of, default, options, notes)


def _is_host_only(spans: Spans, options: ReadOptions) -> bool:
    """PyTorch's spans on the host time only the enqueue of a device's work. gloo's time the transfer."""
    sites = [site for site in spans.sites if site.ph == "X"]
    if any(site.name.startswith("gloo:") or options.classifier.user_rule(site.name) for site in sites):
        return False
    return all(site.pid == _LEGACY_HOST for site in sites)


def _kind_of_category(site: Site) -> int:
    """`cat` is a list, parted by commas."""
    kinds = {KIND_OF_CATEGORY.get(word.strip(), HOST) for word in site.cat.lower().split(",")} - {HOST}
    return kinds.pop() if len(kinds) == 1 else HOST


def _devices_of_threads(spans: Spans) -> dict[tuple[Id, Id], int]:
    """By process and thread. NONE, unless the process draws several devices as threads such as `rank 1` or `GPU 1`."""
    devices: dict[tuple[Id, Id], int] = {}
    of_process: dict[Id, set[int]] = defaultdict(set)
    for thread in {(site.pid, site.tid) for site in spans.sites}:
        match = _DEVICE_THREAD.match(spans.thread_names.get(thread, str(thread[1])))
        devices[thread] = int(match[1]) if match else NONE
        of_process[thread[0]].update([devices[thread]] if match else [])
    return {thread: number if len(of_process[thread[0]]) > 1 else NONE for thread, number in devices.items()}
