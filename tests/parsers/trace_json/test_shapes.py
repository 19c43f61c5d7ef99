"""Reading by shapes gives what reading event by event gives, or declines."""

import json
import random

import numpy as np
import pytest

from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.trace_json import collector, container, scanner
from commscope.parsers.trace_json.collector import Collector
from commscope.parsers.trace_json.scanner import Scanner
from commscope.parsers.trace_json.shapes import known
from tests.parsers.trace_json.traces import EPOCH_US, analyze, host, launch, span, write
from tests.timelines import US

STEPS = 120


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(scanner, "BLOCK_BYTES", 12_000)


def job(time=lambda us: EPOCH_US + us):
    """Each step: 100 µs of compute, and an all-reduce of which 60 µs is exposed."""
    events = [{"ph": "M", "name": "thread_name", "pid": 0, "tid": 7, "ts": time(0), "args": {"name": "stream 7"}}]
    for step in range(STEPS):
        zero, link, counters = 200 * step + 20, 2 * step, {"Ev Idx": 7 * step, "a new counter": 3 * step}
        events += [launch(time(zero - 10), link, **counters), launch(time(zero - 5), link + 1)]
        events.append(host("aten::mm", time(zero - 11), 3 + step / 1000, "cpu_op", **counters))
        events.append({"ph": "s", "id": link, "pid": 900, "tid": 900, "ts": time(zero), "cat": "ac2g", "name": "f"})
        events.append({"ph": "s", "id": step, "pid": 900, "tid": 900, "ts": time(zero), "cat": "fwdbwd", "name": "f"})
        events.append(span("gemm<{lambda(int)#1}, 128>", time(zero), 100, correlation=link, grid=[step % 3, 1, 1]))
        events.append(span("ncclDevKernel_AllReduce", time(zero + 60), 100, tid=20, correlation=link + 1, Seq=step))
    return {"traceEvents": events, "traceName": "x"}


def read(path, by_shapes):
    """All that a reading gives, and how many events went through the decoder."""
    decoded, without_noise = [], collector._without_noise
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collector, "_without_noise", lambda events: decoded.extend(events) or without_noise(events))
        scan = Scanner(ByteStream(path), piece_bytes=1000)
        part = Collector().collect(scan, by_shapes)
    rows = part.rows[0]
    columns = [
        np.asarray(column).tolist() for column in (rows.start_ns, rows.duration_ns, rows.link, rows.rank, rows.seq)
    ]
    sites, args = [part.sites[code] for code in rows.site], [[*part.args, None][code] for code in rows.args]
    return (columns, sites, args, set(part.args), part.repaired, scan.scan), len(decoded)


@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"separators": (",", ":")}])
@pytest.mark.parametrize(
    "time",
    [lambda us: EPOCH_US + us, lambda us: us + 0.125, lambda us: f"{EPOCH_US + us}.{us % 997}"],
    ids=["epoch", "fraction", "quoted"],
)
def test_most_events_are_never_decoded(tmp_path, layout, time):
    path = write(tmp_path, json.dumps(job(time), **layout))
    (quick, few), (plain, every) = read(path, True), read(path, False)
    assert quick == plain and every == 7 * STEPS + 1 and few < every / 2


def test_events_that_never_repeat_are_not_learned(tmp_path, monkeypatch):
    monkeypatch.setattr(known, "_FREE_SHAPES", 0)
    monkeypatch.setattr(known, "decode_each", lambda _: pytest.fail("it learned a shape"))
    path = write(tmp_path, json.dumps([span(f"kernel {number}", EPOCH_US + number, 1) for number in range(1000)]))
    assert read(path, True) == read(path, False)


def test_the_whole_analysis_by_shapes(tmp_path, monkeypatch):
    monkeypatch.setattr(container, "LEAST_BYTES_BY_SHAPES", 0)
    summary = analyze(tmp_path, job()).summary
    assert (summary.compute_ns, summary.exposed_comm_ns) == (100 * US * STEPS, 60 * US * STEPS)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"Seq": 50', '"Seq": 50, "ts": 5, "dur": 6, "id": 7'),
        ('"Seq": 50', '"Seq": 50, "name": {"id": 3}'),
        ('"Seq": 50', '"Seq": 50, "list": [{"id": 1}, {"id": 2}]'),
        ('"Seq": 50', '"Seq": 50, "Seq": 9'),
        ('"Seq": 50', '"Seq": '),
        ('"Seq": 50', '"Seq": ""'),
        ('"Seq": 50', '"Seq": -4'),
        ('"Seq": 50', '"Seq": 5.5'),
        ('"Seq": 50', '"Seq": 99999999999999999999'),
        ('"Seq": 50', '"Seq": 50, "dtype": "caf\udce9"'),
        ('"Ev Idx": 350', '"Ev Idx": '),
        ('"id": 50,', '"id": "0x32",'),
        ('"id": 50,', '"id": "50",'),
        ('"id": 50,', '"id2": {"local": 50},'),
        ('"dur": 3.05', '"dur": 305e-2'),
        ('"dur": 3.05', '"dur" : 3.05'),
        ('"dur": 3.05', '"dur": null'),
        ('"dur": 3.05', '"dur": 3.0499999999999998'),
        ('"dur": 3.05', '"dur": 9999999999999999.5'),
        ('"id": 50,', '"id": 1736408883686516740,'),
        ('"id": 50,', '"id": 9999999999999999999,'),
        ('"id": 50,', '"id2": 50,'),
        ('"aten::mm"', '": 12, "'),
        (f'"ts": {EPOCH_US + 10_020}', f'"ts": {EPOCH_US + 10_020}.00071'),
        (f'"ts": {EPOCH_US + 10_020}', '"ts": 9999999999999999'),
        ('"dur": 3.05', '"dur": 3.0.5'),
        (f'"ts": {EPOCH_US + 10_020}', '"ts": 99999999999999999999'),
        ('"aten::mm"', r'"{ \"ts\": 5, }, {\"ph\""'),
    ],
)
def test_odd_events_read_the_same(tmp_path, old, new):
    text = json.dumps(job())
    path = write(tmp_path, text.replace(old, new).encode(errors="surrogateescape"))
    assert old in text and read(path, True)[0] == read(path, False)[0]


def test_damage_reads_the_same(tmp_path):
    text, chance = json.dumps(job(), indent=1).encode(), random.Random(0)
    for _ in range(40):
        at = chance.randrange(100, len(text))
        path = write(
            tmp_path,
            text[:at] + chance.choice([b"", b'"', b"}", b"{", b":", b"\0"]) + text[at + chance.randrange(40) :],
        )
        assert read(path, True)[0] == read(path, False)[0], at
