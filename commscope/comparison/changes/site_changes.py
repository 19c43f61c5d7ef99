"""At which place in the program exposed time changed, and why."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import isclose

from msgspec.structs import replace

from commscope.comparison.changes.op_changes import movement
from commscope.comparison.mean_step import Flow, Mix, mean_step, total_flow
from commscope.comparison.runs import NamedRun
from commscope.comparison.schema import Movement
from commscope.result.schema import Site
from commscope.result.site_families import family_label

_LIKE_CAPTURE = 2  # times; if the compared steps differ more from all of their phase, its sites say little about them
_ONE_SITE_MOVED = 0.75  # of its family's change, for a site to be named alone
_SAME_CALLS = 0.01  # less is the rounding of a mean
_FIGURES: dict[str, Callable[[Site], float | None]] = {
    "count": lambda site: site.count,
    "bytes": lambda site: site.bytes,
    "comm_ns": lambda site: site.comm_ns,
    "exposed_ns": lambda site: site.exposed_comm_ns,
    "exposed_wait_ns": lambda site: site.exposed_wait_ns,
}


@dataclass
class _Family:
    """Sites that differ only in a layer's or a bucket's number, in the mean step."""

    flows: dict[str, Flow] = field(default_factory=dict)  # by label
    buckets: int = 0  # of DDP's gradients

    @property
    def flow(self) -> Flow:
        return total_flow(self.flows.values())


_Families = dict[str, _Family]


def site_movements(base: Sequence[NamedRun], new: Sequence[NamedRun], mix: Mix) -> list[Movement]:
    """The largest change first. There are none unless both sides have a run with sites; older results have none."""
    old, now = _families_by_op(base, mix), _families_by_op(new, mix)
    if old is None or now is None:
        return []
    rows = []
    for op in dict.fromkeys([*old, *now]):
        before, after = old.get(op, {}), now.get(op, {})
        if before is not None and after is not None:
            rows += [replace(row, phase=mix.phase) for row in _movements(op, before, after)]
    return sorted(rows, key=lambda row: (-abs(row.change_ns or 0), row.label))


def _families_by_op(runs: Sequence[NamedRun], mix: Mix) -> dict[str, _Families | None] | None:
    """An operation has None if its sites cannot speak for the compared steps."""
    runs = [run for run in runs if run.steady.by_phase and (run.document.sites or not run.document.ops)]
    by_op: dict[str, _Families | None] = {}
    for run in runs:
        flows = mean_step([run], mix).flows
        for op in dict.fromkeys(op for op, _ in flows):
            whole = total_flow(flow for key, flow in flows.items() if key[0] == op)
            sites = [site for site in run.document.phase_named(mix.phase).sites if site.op == op]
            families = by_op.setdefault(op, defaultdict(_Family))
            if families is None or not _speak_for(sites, whole):
                by_op[op] = None
                continue
            for site, flow in zip(sites, _shares(sites, whole * (1 / len(runs))), strict=True):
                family = families[family_label(site)]
                family.flows[site.label] = total_flow(filter(None, (family.flows.get(site.label), flow)))
                family.buckets = max(family.buckets, site.calls or 1) if site.is_bucket else 0
    return by_op if runs else None


def _speak_for(sites: Sequence[Site], whole: Flow) -> bool:
    captured, compared = sum(site.exposed_comm_ns or 0 for site in sites), whole.exposed_ns or 0
    is_alike = max(captured, compared) <= _LIKE_CAPTURE * min(captured, compared)
    return len({family_label(site) for site in sites}) == 1 or (bool(sites) and is_alike)


def _shares(sites: Sequence[Site], whole: Flow) -> Iterator[Flow]:
    """Sites cover the whole phase, warm-up included. Each gets its share of its operation's mean step."""
    totals = {name: sum(read(site) or 0 for site in sites) for name, read in _FIGURES.items()}
    for site in sites:
        shares = {
            name: (read(site) or 0) / totals[name] if totals[name] else 1 / len(sites)
            for name, read in _FIGURES.items()
        }
        own = {name: getattr(whole, name) and getattr(whole, name) * share for name, share in shares.items()}
        hidden_wait = ((whole.wait_ns or 0) - (whole.exposed_wait_ns or 0)) * shares["comm_ns"]
        yield Flow(**own, wait_ns=whole.wait_ns and (own["exposed_wait_ns"] or 0) + hidden_wait)


def _movements(op: str, old: _Families, now: _Families) -> Iterator[Movement]:
    gone, added = ([name for name in own if name not in other] for own, other in ((old, now), (now, old)))
    before, after = total_flow(old[name].flow for name in gone), total_flow(now[name].flow for name in added)
    if gone and added and isclose(before.count, after.count, rel_tol=_SAME_CALLS):
        # The same calls under other names: the code moved, or only one run was recorded with Python stacks.
        label = f"{added[0]} (was {gone[0]})" if len(gone) == len(added) == 1 else f"{op} at renamed sites"
        yield movement(op, None, label, before, after)
    else:
        yield from (_family_movement(op, name, old.get(name, _Family()), _Family()) for name in gone)
        yield from (_family_movement(op, name, _Family(), now[name]) for name in added)
    for name in [name for name in old if name in now]:
        yield from _shared_family(op, name, old[name], now[name])


def _shared_family(op: str, name: str, old: _Family, now: _Family) -> Iterator[Movement]:
    whole = _family_movement(op, name, old, now)
    if len(old.flows) > 1 and old.flows.keys() == now.flows.keys() and whole.change_ns:
        sites = [movement(op, None, label, flow, now.flows[label]) for label, flow in old.flows.items()]
        main = max(sites, key=lambda row: abs(row.change_ns or 0))
        moved = sum(abs(row.change_ns or 0) for row in sites)
        if abs(main.change_ns or 0) >= _ONE_SITE_MOVED * moved:
            before, after = (total_flow(f for key, f in own.flows.items() if key != main.label) for own in (old, now))
            yield from (main, movement(op, None, f"the rest of {name}", before, after))
            return
    yield whole


def _family_movement(op: str, name: str, old: _Family, now: _Family) -> Movement:
    labels = {*old.flows, *now.flows}
    label = labels.pop() if len(labels) == 1 and not (old.buckets or now.buckets) else name
    before, after = old.flow, now.flow
    row = movement(op, None, label, before, after)
    if old.buckets and now.buckets and old.buckets != now.buckets:
        counts = f"went from {old.buckets:,} to {now.buckets:,}"
    elif before.count and after.count and not isclose(before.count, after.count, rel_tol=_SAME_CALLS):
        counts = f"went from {round(before.count, 2):,g} to {round(after.count, 2):,g} calls a step"
    else:
        return row
    more = [part for part in row.message.split(", and ") if part and not part.startswith("is called")]
    *first, last = counts, *more
    return replace(row, message=", and ".join(filter(None, (", ".join(first), last))))
