"""A benchmark's output as curves, with the operation and the ranks where the file states them."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePath

import numpy as np
from msgspec.structs import replace

from commscope.base.errors import InputError
from commscope.base.text import decode_field
from commscope.columnar.groupby import distinct, group_ids, median_by
from commscope.model.events import LATEST_NS
from commscope.model.reference import Curve, StatedIn
from commscope.model.vocabulary import ALL_REDUCE, BROADCAST, OPS, REDUCE, SEND_RECV, operation
from commscope.parsers.benchmarks.output import Test, tests_in
from commscope.parsers.io.bytestream import ByteStream
from commscope.parsers.io.quoting import quoted_value
from commscope.parsers.io.sources import HEAD_BYTES, File
from commscope.parsers.logs.common.lines import Lines

MOST_ROWS = 500_000  # far more than a sweep over every type and size, or than the ranks of any cluster
_SIMULATOR_TIME_US = 1000.0  # what hccl-vm prints for every size
_BUSBW_ROUNDING_GB_S = 0.02  # it and algbw have two decimals, and algbw counts up to twice
_BUSBW_ROUNDING = 0.001  # past 1,000 GB/s they have one decimal or none

_OPERATION = re.compile(
    r"(?i)(?<![a-z])(all[-_]?(?:reduce|gather|to[-_]?allv?)|reduce[-_]?scatter|send[-_]?recv|broadcast|reduce|gather|scatter)"
    r"(?![a-z])"
)
_RANKS = re.compile(r"(?i)(?<![a-z\d])(\d{1,6})[-_]?(?:[gn]pu|rank)s?(?![a-z\d])")
_HOSTS = re.compile(r"(?i)node|host|server|\dx|(?<![a-z])n\d|\dn(?![a-z])")  # beside these, a count may be one host's


def read_reference(path: Path, label: str) -> list[Curve]:
    """One curve for each test that has timings. Raises InputError if none has."""
    curves, failures, rows = [], [], 0
    for test in tests_in(_lines(path, label), MOST_ROWS):
        if (rows := rows + 1 + len(test.rows) + len(test.members)) > MOST_ROWS:
            raise InputError(label, f"has more than {MOST_ROWS:,} rows, which is the limit; give one run's output")
        if cause := _why_unusable(test):
            failures.append(cause)
        else:
            curves.append(_curve(test, label))
    if not curves:
        raise InputError(label, failures[0] if failures else _why_foreign(path, label))
    left_out = [f"Left out a test in {label}: {cause}." for cause in dict.fromkeys(failures)]
    return [replace(curve, caveats=(*curve.caveats, *left_out)) for curve in curves]


def _lines(path: Path, label: str) -> Iterator[str]:
    ByteStream(path, label).head()  # says why a file cannot be opened
    lines = Lines(File(path, label, named=True), [])
    for block in lines.blocks():
        yield from decode_field(block).splitlines()
    if lines.cut:
        raise InputError(label, "its compressed data is cut short or corrupt; copy it again")


def _why_foreign(path: Path, label: str) -> str:
    head = ByteStream(path, label, HEAD_BYTES).head()
    if not head.strip():
        return "is empty; save what the benchmark prints, as in `all_reduce_perf -b 8 -e 8G -f 2 -g 8 > FILE`"
    if b"inspector_output_format_version" in head:
        cause = "is an NCCL Inspector log, which times a job and not what its links can do"
        return f"{cause}; give it to `commscope analyze`, and the output of nccl-tests as the reference"
    return "holds no table of nccl-tests, rccl-tests or hccl_test; give the text that one prints, with its headings"


def _why_unusable(test: Test) -> str | None:
    subject = f"the test {quoted_value(test.program)}" if test.program else "the test"
    if test.times_the_host:
        return f"{subject} reports the host's time; run it again without -C"
    if test.program and test.program.endswith("_perf") and _operation_in(test.program) is None:
        return f"{subject} times no operation that commscope knows; give the output of one such as all_reduce_perf"
    if not any(row.bytes and row.time_us for row in test.rows):
        if test.failure:
            return f"{subject} failed before it timed anything ({quoted_value(test.failure)}); run it again"
        return f"{subject} has no row of timings; give the whole output of a run that finished"
    if test.open_size is not None and not (test.has_footer or test.failure):
        return f"{subject} is cut short inside its row for {test.open_size} bytes; copy it again, or delete that row"
    if test.is_hccl and all(row.time_us == _SIMULATOR_TIME_US for row in test.rows):
        return "every time is 1000.00 us, as the hccl-vm simulator prints; run hccl_test on real devices"
    return None


def _curve(test: Test, label: str) -> Curve:
    rows = [row for row in test.rows if row.bytes and row.time_us]
    sizes = np.array([row.bytes for row in rows], np.int64)
    times = np.array([min(max(round(row.time_us * 1000), 1), LATEST_NS) for row in rows], np.int64)
    ids, count = group_ids(sizes)
    op, op_from = _stated_operation(test, label)
    ranks, hosts, ranks_from = _stated_ranks(test, label)
    device = " and ".join(sorted({member.device for member in test.members.values()} - {""})) or None
    curve = Curve(op, ranks, hosts, device, distinct(sizes), median_by(ids, times, count), label, op_from, ranks_from)
    if test.has_wrong_results:
        curve = _with_caveat(curve, "found wrong results, so its links or devices may be faulty")
    if not (test.is_hccl or test.has_footer):
        curve = _with_caveat(curve, f"stops after {sizes[-1]} bytes, with no closing lines")
    return _checked_against_busbw(curve, test)


def _with_caveat(curve: Curve, what: str) -> Curve:
    return replace(curve, caveats=(*curve.caveats, f"A test in {curve.label} {what}."))


def _operation_in(text: str) -> int | None:
    named = {operation(word) for word in _OPERATION.findall(text)}
    return named.pop() if len(named) == 1 else None


def _stated_operation(test: Test, label: str) -> tuple[int | None, StatedIn | None]:
    if (op := _operation_in(test.program or " ".join(test.command.programs))) is not None:
        return op, "content"
    op = _operation_in(PurePath(label).name)
    return op, None if op is None else "name"


def _stated_ranks(test: Test, label: str) -> tuple[int | None, int | None, StatedIn | None]:
    """And the hosts. NCCL_TESTS_SPLIT runs several communicators at once, which count only if they are alike."""
    if test.members:
        sizes = Counter(member.group for member in test.members.values())
        spans = Counter(group for group, _ in {member[:2] for member in test.members.values()})
        if len(test.members) <= max(test.members) or len(set(sizes.values())) > 1:
            return None, None, None
        return max(sizes.values()), max(spans.values()) if len(set(spans.values())) == 1 else None, "content"
    ranks, per_host = test.command.processes, test.command.per_host
    if test.is_hccl and ranks:  # which runs one process a device
        return ranks, -(-ranks // per_host) if per_host else None, "content"
    name = PurePath(label).name
    counts = {int(count) for count in _RANKS.findall(name)} - {0}
    return (counts.pop(), None, "name") if len(counts) == 1 and not _HOSTS.search(name) else (None, None, None)


def _checked_against_busbw(curve: Curve, test: Test) -> Curve:
    """The ratio of busbw to algbw follows from the operation and the ranks, so it shows up a wrong name or list."""
    _, _, algbw, busbw = max(test.rows, key=lambda row: row.algbw_gb_s or 0)
    if not (algbw and busbw and curve.ranks):
        return curve
    share = (curve.ranks - 1) / curve.ranks
    factors = dict.fromkeys(range(len(OPS)), share) | {ALL_REDUCE: 2 * share, BROADCAST: 1, REDUCE: 1, SEND_RECV: 1}
    rounding = _BUSBW_ROUNDING_GB_S + _BUSBW_ROUNDING * busbw
    fitting = {op for op, factor in factors.items() if abs(algbw * factor - busbw) <= rounding}
    if curve.op in fitting or (fitting and curve.op is None):
        return curve
    if fitting and curve.op is not None and not test.program:
        what = f"has a busbw column that is not that of {OPS[curve.op]}, so its operation is unknown"
        return _with_caveat(replace(curve, op=None, op_from=None), what)
    what = f"has a busbw column that is not that of {curve.ranks} ranks, so its ranks are unknown"
    return _with_caveat(replace(curve, ranks=None, hosts=None, ranks_from=None), what)
