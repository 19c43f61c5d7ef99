"""What logs add to a result: counts and sizes, enqueue skew, and the account of a hang."""

from collections.abc import Sequence

from msgspec.structs import replace

from commscope.analysis.logs.counts import add_counts
from commscope.analysis.logs.enqueue_skew import enqueue_skew
from commscope.analysis.logs.hang.account import earliest_error, find_hang
from commscope.analysis.logs.hang.failed_calls import with_failed_calls
from commscope.analysis.logs.sequences import sequences_of
from commscope.model.codes import NoteCode
from commscope.model.log_records import LogRecords
from commscope.model.notes import Note, merge_notes
from commscope.result.schema import Document


def add_logs(document: Document, logs: Sequence[LogRecords]) -> Document:
    """Logs of different formats tell of the same calls, so each figure comes from the one that knows it best.

    A hang that the traces show stands only if the logs show none, or if it alone has suspects.
    """
    logs = sorted(logs, key=lambda log: -sum(len(calls.op) for calls in log.calls))
    timed_out = any(wait.timed_out for log in logs for wait in log.waits)
    failures = [wait for log in logs for wait in log.waits if wait.failed]
    notes: list[Note] = []
    doubts: list[Note] = []
    traced = [rank.rank for rank in document.ranks if rank.window_ns]
    skew, hangs = None, []
    for log in logs:
        sequences = sequences_of(log)
        log = with_failed_calls(log, sequences, failures)
        if not log.states:  # our own evidence would show the pauses of our own profiler
            skew = skew or enqueue_skew(sequences, notes)
        if hang := find_hang(log, sequences, timed_out, traced, doubts):
            hangs.append(((bool(hang.suspects), bool(log.states), log.snapshot), hang))
        notes += earliest_error(log)
    if document.hang:
        hangs.append(((bool(document.hang.suspects), False, False), document.hang))
    hang = max(hangs, key=lambda found: found[0])[1] if hangs else None
    document = add_counts(document, logs, notes)
    kept = document.notes
    if document.ranks and all(rank.exposed_comm_ns is not None for rank in document.ranks):
        kept = [note for note in kept if note.code != NoteCode.LOGS_ONLY]
    return replace(
        document, enqueue_skew=skew, hang=hang, notes=merge_notes([*kept, *notes, *([] if hang else doubts)])
    )
