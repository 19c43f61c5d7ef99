"""The section for a server: its phases, how they move with their size, its KV traffic and its hand-overs."""

from collections.abc import Callable
from typing import Any

from commscope.model.batches import DECODE
from commscope.reports.html.components import tables
from commscope.reports.html.components.parts import Section, Table, Text, section
from commscope.result.schema import Document, Serving, ServingPhase
from commscope.result.serving_phrases import KV_KINDS, hand_over_phrase, size_range


def serving_section(document: Document) -> Section | None:
    if (serving := document.serving) is None:
        return None
    phase, times = (tables.words("Phase", "phase"), tables.count("Iterations", "iterations")), _times(serving)
    speculative = " With speculation it may give each several tokens; the trace does not say how many."
    own = serving.hand_over
    return section(
        "serving",
        "Serving",
        tables.table(
            "The mean iteration",
            serving.phases,
            *phase,
            tables.count("Tokens", "tokens"),
            tables.count("Decoding requests", "decodes"),
            *times,
            caption="A request that decodes waits one iteration between its tokens."
            + speculative * any(row.speculative for row in serving.phases),
        ),
        Text(f"The hand-over from a prefill to the request's first decode is {hand_over_phrase(own)}.")
        if own
        else None,
        tables.table(
            "By batch size",
            serving.by_size if len(serving.by_size) > len(serving.phases) else [],
            phase[0],
            tables.words("Size", lambda row: f"{size_range(row)} {'requests' if row.phase == DECODE else 'tokens'}"),
            phase[1],
            *times,
        ),
        _all_reduces(serving),
        tables.table(
            "KV traffic",
            serving.kv,
            tables.words("Kind", lambda row: KV_KINDS[row.kind]),
            tables.count("Ranks", "ranks"),
            tables.count("Copies", "count"),
            tables.size("Bytes", "bytes"),
            tables.time("Busy", "busy_ns"),
            tables.rate("While busy", "gb_s"),
            tables.time("Exposed", "exposed_ns"),
            caption="Totals for each of those ranks. A transfer by RDMA leaves no event, and is not here.",
        ),
        tables.table(
            "Prefills",
            serving.prefills,
            tables.number("Step", "step"),
            tables.count("Tokens", "tokens"),
            tables.count("Decoding requests", lambda row: row.decodes or None),
            *times,
            by="duration_ns",
            kept="the longest",
            caption="The part of time to first token that a trace can see. A prompt in chunks takes several.",
            id="prefills",
        ),
    )


def _times(serving: Serving) -> list[tables.Column]:
    def with_share(heading: str, read: Callable[[Any], int | None]) -> list[tables.Column]:
        share = tables.share("Share", lambda row: (ns := read(row)) and ns / max(row.duration_ns, 1))
        return [tables.time(heading, read), share]

    def collectives(row: Any) -> int | None:
        own: int | None = row.exposed_comm_ns if row.exposed_collective_ns is None else row.exposed_collective_ns
        return own

    copies = ("Exposed KV", "exposed_kv_ns") if serving.kv else ("Exposed host loads", "exposed_load_ns")
    return [
        tables.time("Duration", "duration_ns"),
        *with_share("Exposed collectives", collectives),
        *with_share(copies[0], lambda row: getattr(row, copies[1])),
    ]


def _all_reduces(serving: Serving) -> Table | None:
    def field(name: str) -> Callable[[ServingPhase], Any]:
        return lambda row: getattr(row.all_reduce, name)

    rows = [row for row in serving.phases if row.all_reduce]
    unsure = " Some members have no trace, so the time includes waiting for them, and the rate is a lower bound."
    return tables.table(
        "The mean all-reduce of the model's pass",
        rows,
        tables.words("Phase", "phase"),
        tables.count("Calls an iteration", field("count")),
        tables.size("Size", field("bytes")),
        tables.time("Transfer", field("transfer_ns")),
        tables.rate("Size over time", field("algbw_gb_s")),
        tables.words("Bound by", lambda row: "latency" if field("latency_bound")(row) else None),
        caption=unsure.strip() * any(map(field("includes_wait"), rows)),
    )
