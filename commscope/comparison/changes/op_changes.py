"""Which operation's exposed time changed, and why."""

from msgspec.structs import replace

from commscope.comparison.mean_step import Flow, Flows, MeanStep, total_flow
from commscope.comparison.schema import Movement, Reason
from commscope.result.units import duration, percent, size

_SECOND_CAUSE = 1 / 3  # of the largest; a smaller one is not mentioned
_ROUNDING_NS = 1_000  # stored figures are rounded, so their sum may miss the total by this much
_BYTES_CHANGED = 0.01  # less is padding, or the rounding of a mean
_MOVEMENTS_NAMED = 3  # as many as one sentence holds
_LEAST_SHARE = 0.1  # of all that moved the same way


def movements(base: MeanStep, new: MeanStep, phase: str | None = None) -> list[Movement]:
    """The largest change first. Where exposure is known, they add up to its change exactly."""
    totals = base.buckets["exposed_comm_ns"], new.buckets["exposed_comm_ns"]
    rows = [
        replace(movement(*key, (new if after.count else base).label(*key), before, after), phase=phase)
        for key, (before, after) in paired_flows(base, new).items()
    ]
    if totals[0] is not None and totals[1] is not None:
        rows = _balanced(rows, totals[0], totals[1], phase)
    return sorted(rows, key=lambda row: (-abs(row.change_ns or 0), row.label))


def paired_flows(base: MeanStep, new: MeanStep) -> dict[tuple[str, str | None], tuple[Flow, Flow]]:
    """By operation and group: the flow before, and after."""
    old, now = _align_groups(base.flows, new.flows)
    absent = [Flow(exposed_ns=None if step.buckets["exposed_comm_ns"] is None else 0.0) for step in (base, new)]
    return {key: (old.get(key, absent[0]), now.get(key, absent[1])) for key in [*old, *now]}


def main_movements(rows: list[Movement], sign: int, most: int = _MOVEMENTS_NAMED) -> list[Movement]:
    """Those that explain a rise (`sign` 1) or a fall (-1)."""
    moved = [(sign * row.change_ns, row) for row in rows if row.change_ns and sign * row.change_ns > 0]
    least = min(_LEAST_SHARE * sum(change for change, _ in moved), max((change for change, _ in moved), default=0))
    return [row for change, row in moved if change >= least][:most]


def _align_groups(base: Flows, new: Flows) -> tuple[Flows, Flows]:
    """Some profilers name a group anew in each run. An operation's groups with no namesake are taken together."""
    strays = [[key for key in own if key not in other] for own, other in ((base, new), (new, base))]
    aligned = dict(base), dict(new)
    for op in sorted({op for op, _ in strays[0]} & {op for op, _ in strays[1]}):
        keys = [[key for key in side if key[0] == op] for side in strays]
        name = keys[1][0][1] if len(keys[0]) == len(keys[1]) == 1 else "renamed groups"
        for flows, own in zip(aligned, keys, strict=True):
            flows[op, name] = total_flow([flows.pop(key) for key in own])
    return aligned


def _balanced(rows: list[Movement], base_ns: int, new_ns: int, phase: str | None) -> list[Movement]:
    """A collective belongs to the step that launched it, but may run during another. The rest is a row of its own."""
    base_ns -= sum(row.base_ns or 0 for row in rows)
    new_ns -= sum(row.new_ns or 0 for row in rows)
    if not (base_ns or new_ns):
        return rows
    if rows and max(abs(base_ns), abs(new_ns)) <= _ROUNDING_NS:
        rest = max(rows, key=lambda row: min(row.base_ns or 0, row.new_ns or 0))
        base_ns, new_ns = base_ns + (rest.base_ns or 0), new_ns + (rest.new_ns or 0)
        rows = [row for row in rows if row is not rest]
    else:
        label = "communication across step boundaries"
        rest = Movement(op=None, group=None, phase=phase, label=label, base_ns=0, new_ns=0, change_ns=0)
    return [*rows, replace(rest, base_ns=base_ns, new_ns=new_ns, change_ns=new_ns - base_ns)]


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)


def movement(op: str, group: str | None, label: str, base: Flow, new: Flow) -> Movement:
    base_ns, new_ns = _whole(base.exposed_ns), _whole(new.exposed_ns)
    change_ns = None if base_ns is None or new_ns is None else new_ns - base_ns
    reasons = _reasons(base, new) if change_ns else []
    return Movement(
        op=op,
        group=group,
        label=label,
        base_ns=base_ns,
        new_ns=new_ns,
        change_ns=change_ns,
        reason=reasons[0] if reasons else None,
        message=", and ".join(_describe(reason, base, new, (change_ns or 0) > 0) for reason in reasons),
        base_count=round(base.count, 3),
        new_count=round(new.count, 3),
        base_bytes=_whole(base.bytes),
        new_bytes=_whole(new.bytes),
        base_comm_ns=_whole(base.comm_ns),
        new_comm_ns=_whole(new.comm_ns),
    )


def _reasons(base: Flow, new: Flow) -> list[Reason]:
    """Exposed time is transfer plus wait less what compute hides, so its change splits the same way."""
    if not (base.count and new.count):
        return ["presence"]
    exposed = (new.exposed_ns or 0) - (base.exposed_ns or 0)
    longer = (new.comm_ns or 0) - (base.comm_ns or 0)
    split = base.wait_ns is not None and new.wait_ns is not None
    waited = (new.wait_ns or 0) - (base.wait_ns or 0) if split else 0.0
    transfer, base_transfer = longer - waited, (base.comm_ns or 0) - ((base.wait_ns or 0) if split else 0)
    volume: Reason = "calls"
    growth = new.count / base.count
    if base.bytes and new.bytes is not None and abs(new.bytes / base.bytes - 1) > _BYTES_CHANGED:
        volume, growth = "bytes", new.bytes / base.bytes
    # More of it explains as much of the transfer's change as the old rate predicts, and no more.
    by_volume = sorted((0.0, base_transfer * (growth - 1), transfer))[1]
    parts: dict[Reason, float] = {volume: by_volume, "wait": waited, "overlap": exposed - longer}
    parts["slower" if split else "duration"] = transfer - by_volume
    sign = 1 if exposed > 0 else -1
    ranked = sorted(parts, key=lambda reason: -sign * parts[reason])
    main = [reason for reason in ranked[:2] if sign * parts[reason] > _SECOND_CAUSE * sign * parts[ranked[0]]]
    return [reason for reason in main if _shows(reason, base, new, sign)]


def _hidden_share(flow: Flow) -> float:
    return max(1 - (flow.exposed_ns or 0) / flow.comm_ns, 0) if flow.comm_ns else 0


def _shows(reason: Reason, base: Flow, new: Flow, sign: int) -> bool:
    """Whether its figures bear it out. A longer call hides more time, though no larger a share of itself."""
    is_borne_out = reason != "overlap" or sign * (_hidden_share(base) - _hidden_share(new)) > 0
    return is_borne_out and _figure(reason, base) != _figure(reason, new)


def _figure(reason: Reason, flow: Flow) -> str:
    return {
        "bytes": size(flow.bytes),
        "calls": f"{flow.count:,.6g}",
        "slower": duration((flow.comm_ns or 0) - (flow.wait_ns or 0)),
        "wait": duration(flow.wait_ns),
        "duration": duration(flow.comm_ns),
        "overlap": percent(_hidden_share(flow)),
    }[reason]


def _describe(reason: Reason, base: Flow, new: Flow, rose: bool) -> str:
    if reason == "presence":
        return "is new" if new.count else "is gone"
    up, down, figures = {
        "bytes": ("grew in bytes", "shrank in bytes", "{} to {}"),
        "calls": ("is called more", "is called less", "{} to {} calls"),
        "slower": ("got slower", "got faster", "transfer {} to {}"),
        "wait": ("waited longer", "waited less", "{} to {}"),
        "duration": ("got slower or waited longer", "got faster or waited less", "{} to {}"),
        "overlap": ("lost overlap", "gained overlap", "{} to {} hidden"),
    }[reason]
    return f"{up if rose else down} ({figures.format(_figure(reason, base), _figure(reason, new))})"
