"""The summary's rows for a server."""

from commscope.model.batches import DECODE
from commscope.result.schema import BatchSize, Serving
from commscope.result.serving_phrases import call_phrase, hand_over_phrase, iteration_phrase, kv_phrase, size_range


def serving_rows(serving: Serving | None) -> list[tuple[str, str, int]]:
    """Each label, its content, and the lines that it may take."""
    if serving is None:
        return []
    calls = [
        f"{row.phase} {call_phrase(own)}" + ", bound by latency" * bool(own.latency_bound)
        for row in serving.phases
        if (own := row.all_reduce) and (own.bytes or own.latency_bound)
    ]
    return [
        *((row.phase.capitalize(), iteration_phrase(row), 2) for row in serving.phases),
        ("By size", "; ".join(filter(None, (_trend(serving, row.phase) for row in serving.phases))), 2),
        ("All-reduce", "on average, " * bool(calls) + "; ".join(calls), 2),
        ("KV traffic", "for each rank, " * bool(serving.kv) + "; ".join(map(kv_phrase, serving.kv)), 2),
        ("Hand-over", hand_over_phrase(serving.hand_over) if serving.hand_over else "", 2),
    ]


def _trend(serving: Serving, phase: str) -> str:
    """From the smallest batches to the largest."""
    rows = [row for row in serving.by_size if row.phase == phase and row.exposed_comm_ns and row.duration_ns]
    if len(rows) < 2:
        return ""

    def share(row: BatchSize) -> str:
        at = f"batch {size_range(row)}" if phase == DECODE else f"{size_range(row)} tokens"
        return f"{(row.exposed_comm_ns or 0) / row.duration_ns:.0%}{' exposed' * (row is rows[0])} at {at}"

    return f"{phase} {share(rows[0])}, {share(rows[-1])}"
