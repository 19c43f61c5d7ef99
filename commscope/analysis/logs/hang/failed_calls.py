"""Gloo's dumps show a call that failed as one that ended, and its errors name no call. Together they tell both."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from commscope.analysis.logs.sequences import Sequences
from commscope.model.log_records import Calls, LogRecords, Wait
from commscope.model.vocabulary import SYNCHRONISING


def with_failed_calls(log: LogRecords, groups: Mapping[str, Sequences], failures: Sequence[Wait]) -> LogRecords:
    """A rank failed in its last call, if that needs every member and one of them never came to it."""
    unplaced = {wait.rank: wait for wait in failures if not wait.has_op}
    for wait in log.waits:
        unplaced.pop(wait.rank, None)
    last: dict[int, Calls] = {}
    for calls in log.calls if unplaced and not log.states else ():
        if calls.on_host and calls.rank in unplaced and len(calls.op):
            last[calls.rank] = max(calls, last.get(calls.rank, calls), key=lambda own: own.time_ns[-1])
    waits = []
    for rank, calls in last.items():
        op, seq = int(calls.op[-1]), int(calls.seq[-1])
        if calls.group and op in SYNCHRONISING and groups[calls.group].slowest[0] < seq:
            waits.append(replace(unplaced[rank], group=calls.group, op=op, seq=seq))
    return replace(log, waits=[*log.waits, *waits]) if waits else log
