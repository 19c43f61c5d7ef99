"""How the summary, the page and the findings put a server's figures."""

from commscope.model.batches import DECODE
from commscope.result.schema import BatchSize, HandOver, KvTraffic, PassCalls, ServingPhase
from commscope.result.units import UNKNOWN, bandwidth, duration, percent, plural, size

KV_KINDS = {"load": "loads", "offload": "offloads", "peer": "between devices", "unknown": "loads or offloads"}
_LEAST_LOADS = 0.01  # of an iteration; token ids take less


def iteration_phrase(row: ServingPhase) -> str:
    """Such as `42.4 ms for 888 tokens (mean of 3); exposed: collectives 465 µs, KV 21.8 ms`."""
    count = row.decodes if row.phase == DECODE else row.tokens
    batch = (
        ""
        if not count
        else f" at batch {count:,.0f}"
        if row.phase == DECODE
        else f" for {plural(round(count), 'token')}"
    )
    collectives = row.exposed_comm_ns if row.exposed_collective_ns is None else row.exposed_collective_ns
    exposed = f"collectives {duration(collectives)}"
    if row.exposed_kv_ns and 0 < row.kv_iterations < row.iterations:
        exposed += f", KV {duration(row.exposed_kv_ns * row.iterations / row.kv_iterations)} in {row.kv_iterations:,}"
        exposed += " of them"
    elif row.exposed_kv_ns:
        exposed += f", KV {duration(row.exposed_kv_ns)}"
    elif (row.exposed_load_ns or 0) >= _LEAST_LOADS * row.duration_ns:
        exposed += f", host loads {duration(row.exposed_load_ns)}"
    speculative = ", speculative" * (row.speculative and row.phase == DECODE)
    mean = f" (mean of {row.iterations:,})" * (row.iterations > 1)
    return f"{duration(row.duration_ns)}{batch}{speculative}{mean}; exposed: {exposed}"


def call_phrase(calls: PassCalls) -> str:
    """Such as `65.5 kB in 10.3 µs (6.4 GB/s)`."""
    took = duration(calls.transfer_ns) + " with its wait" * calls.includes_wait
    rate = f"{'at least ' * calls.includes_wait}{bandwidth(calls.algbw_gb_s)}"
    return f"{size(calls.bytes)} in {took} ({rate})" if calls.bytes else took


def latency_remark(calls: PassCalls | None) -> str:
    if not (calls and calls.latency_bound):
        return ""
    return (
        f"The all-reduces are bound by latency: at the rate of the largest iterations, their bytes take "
        f"{percent(calls.bytes_share)} of their {duration(calls.transfer_ns)}, so more bandwidth would hardly help."
    )


def size_range(row: BatchSize) -> str:
    return f"{row.low:,}" + f"-{row.high:,}" * (row.high > row.low)


def kv_phrase(row: KvTraffic) -> str:
    moved = f"{size(row.bytes)} at {bandwidth(row.gb_s)}" if row.bytes else "of unknown size"
    return f"{KV_KINDS[row.kind]} {moved}, {duration(row.exposed_ns)} of {duration(row.busy_ns)} exposed"


def hand_over_phrase(own: HandOver) -> str:
    if own.least_ns is None:
        return f"{UNKNOWN}: {own.why_unknown}"
    clocks = "" if own.one_clock else " if the hosts' clocks agree"
    whole = f"at least {duration(own.least_ns)}{clocks} (mean of {own.count:,})"
    if own.copy_ns is None:
        return f"{whole}; the traces do not show the transfer"
    before, copying, after = map(duration, (own.before_copy_ns, own.copy_ns, own.after_copy_ns))
    return f"{whole}: {before} before the copies, {copying} in them, {after} after"
