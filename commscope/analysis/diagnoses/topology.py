"""Communication by parallel axis and by reach, bandwidth against size, and the links that are slow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

import numpy as np
from msgspec.structs import replace

from commscope.analysis.diagnoses.slow_routes import MOST_SLOW
from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.join.run_tables import RunTables, optional, ratio
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.metrics.flows import SiteFlows, bus_factor, rated_collectives, reaches
from commscope.analysis.metrics.traffic import bandwidths, mean_traffic
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, first_by, group_ids, sum_by
from commscope.columnar.merging import Mergeable
from commscope.columnar.samples import Classes, Samples
from commscope.model.trace import Link
from commscope.model.vocabulary import OPS, RECV, SEND
from commscope.result.schema import BandwidthFit, LinkRate, Share, SizeBin, SlowPath, Topology

_MOST_FITS = 24  # keeps the result small

_LEAST_TIME_RANGE = 1.5  # if all sizes take about as long, they say nothing of the rate
_SLOW_LINK_FACTOR = 2  # healthy links of one type differ by less
_LEAST_LINKS = 3  # for their median to be a healthy one
_LEAST_SMALL_CALLS = 10
_MOST_MISS = 2  # times the line, either way, for the median time of any size
_LEAST_SIZES = 3  # any two lie on a line
_LEAST_SIZE_RANGE = 4  # a fit over sizes closer than this says nothing of latency


class SizedTransfers(Mergeable, frozen=True):
    """By family of like collectives, tagged by the power of two of their size. They add up over steps."""

    families: dict[int, BandwidthFit]  # by key, with no figures
    sizes: Samples
    times: Samples

    @staticmethod
    def of(job: MatchedJob) -> SizedTransfers:
        rated, comms = rated_collectives(job), job.run.tables.comms
        collectives, reach = job.collectives.take(rated), reaches(job)[rated]
        op, algorithm = comms.op[collectives.last], comms.algorithm[collectives.last]
        op = np.where(op == RECV, SEND, op)
        classes, power = Classes.of(op, collectives.size, algorithm, reach), np.log2(collectives.bytes).astype(np.int8)
        families = {
            key: BandwidthFit(
                op=OPS[op[row]],
                size=optional(collectives.size[row]),
                algorithm=algorithm.at(row),
                reach=reach.at(row),
                bins=[],
            )
            for key, row in zip(classes.keys.tolist(), first_by(classes.ids, len(classes.keys)), strict=True)
        }
        return SizedTransfers(
            families, *(Samples.of(classes, power, own) for own in (collectives.bytes, collectives.transfer_ns))
        )


def diagnose_topology(run: RunTables, flows: SiteFlows, sized: SizedTransfers, routes: Sequence[SlowPath]) -> Topology:
    links = _summed(run.numbering.links)
    return Topology(
        axes=shares(flows, flows.role, Basis.window(run)),
        reach=shares(flows, flows.reach, Basis.window(run)),
        fits=_fits(sized),
        transports=[
            _rate(None, None, kind, [k for k in links if k.transport == kind])
            for kind in sorted({k.transport for k in links})
        ],
        links=[_rate(link.source, link.target, link.transport, [link]) for link in links],
        compared_links=sum(map(len, _alike_links(links))),
        slow=sorted([*routes, *_slow_links(links)], key=lambda path: -path.cost_ns)[:MOST_SLOW],
    )


def shares(flows: SiteFlows, labels: Labels, basis: Basis) -> list[Share]:
    labels = labels.compact()
    if not labels.values:
        return []
    ids, count = labels.codes.astype(np.int64) + 1, len(labels.values) + 1
    traffic, times = (
        mean_traffic(flows, basis, ids, count),
        ("comm_ns", "exposed_comm_ns", "exposed_wait_ns", "exposed_transfer_ns"),
    )
    rows = [
        Share(name=name, busbw_gb_s=rate["busbw_gb_s"], **{key: row[key] for key in times})
        for name, row, rate in zip([None, *labels.values], traffic, bandwidths(flows, ids, count), strict=True)
        if row["count"]
    ]
    return sorted(rows, key=lambda row: (-(row.exposed_comm_ns or 0), -row.comm_ns))


def _fits(sized: SizedTransfers) -> list[BandwidthFit]:
    """The busiest families."""
    times, (ids, count) = sized.times, group_ids(sized.times.key)
    busiest = np.argsort(-sum_by(ids, times.value * times.count.astype(float), count), kind="stable")[:_MOST_FITS]
    return [
        _fitted(sized.families[key], sized.sizes.take(sized.sizes.key == key), times.take(times.key == key))
        for key in times.key[first_by(ids, count)[busiest]].tolist()
    ]


def _fitted(family: BandwidthFit, sizes: Samples, times: Samples) -> BandwidthFit:
    (size,), (time,) = (own.percentiles(*group_ids(own.tag), 50) for own in (sizes, times))
    counts = sum_by(group_ids(sizes.tag)[0], sizes.count, len(size))
    factor = float(bus_factor(np.array(OPS.index(family.op)), np.array(family.size or NONE)))
    latency, rate = _line(size, time)

    def bus(rate: float | None) -> float | None:
        return None if rate is None or factor != factor else float(rate * factor)

    half = None if latency is None or rate is None else round(latency * rate)
    return replace(
        family,
        bins=[
            SizeBin(bytes=own, count=count, transfer_ns=took, busbw_gb_s=bus(own / took))
            for own, count, took in zip(size.tolist(), counts.tolist(), time.tolist(), strict=True)
        ],
        largest_bytes=int(sizes.value.max()),
        latency_ns=latency,
        peak_busbw_gb_s=bus(rate),
        half_rate_bytes=half,
        too_small=None if half is None else int(sizes.count[sizes.value < half].sum()),
    )


def shows_latency(fit: BandwidthFit) -> bool:
    """Whether many small calls bear its line out. Some line goes near any three sizes."""
    if not (fit.latency_ns and fit.half_rate_bytes) or (fit.too_small or 0) < _LEAST_SMALL_CALLS:
        return False
    misses = (own.transfer_ns / fit.latency_ns / (1 + own.bytes / fit.half_rate_bytes) for own in fit.bins)
    return all(1 / _MOST_MISS <= miss <= _MOST_MISS for miss in misses)


def _line(size: Array, time: Array) -> tuple[int | None, float | None]:
    """Latency and bytes per nanosecond, by least relative error, so that the large sizes do not drown the small."""
    if (
        len(size) < _LEAST_SIZES
        or size.max() / size.min() < _LEAST_SIZE_RANGE
        or time.max() < _LEAST_TIME_RANGE * time.min()
    ):
        return None, None
    terms = np.stack([1 / time, size / size.max() / time], axis=1)
    latency, slope = np.linalg.lstsq(terms, np.ones(len(time)), rcond=None)[0]
    return (max(round(latency), 0), float(size.max() / slope)) if slope > 0 else (None, None)


def _summed(links: Sequence[Link]) -> list[Link]:
    parts = defaultdict(list)
    for link in links:
        parts[link.source, link.target, link.transport].append(link)
    return [Link(*key, sum(k.bytes for k in same), sum(k.busy_ns for k in same)) for key, same in sorted(parts.items())]


def _rate(source: int | None, target: int | None, transport: str, links: Sequence[Link]) -> LinkRate:
    size, busy = sum(link.bytes for link in links), sum(link.busy_ns for link in links)
    return LinkRate(source=source, target=target, transport=transport, bytes=size, busy_ns=busy, gb_s=ratio(size, busy))


def _alike_links(links: Sequence[Link]) -> list[list[Link]]:
    """Those of one type that carried about as much, since small messages are slow on any link."""
    alike = defaultdict(list)
    for link in links:
        if _rate(None, None, link.transport, [link]).tells_speed:
            alike[link.transport, round(np.log2(link.bytes) / 2)].append(link)
    return [same for same in alike.values() if len(same) >= _LEAST_LINKS]


def _slow_links(links: Sequence[Link]) -> list[SlowPath]:
    paths = []
    for same in _alike_links(links):
        usual = median(link.bytes / link.busy_ns for link in same)
        for link in same:
            if (factor := usual * link.busy_ns / link.bytes) >= _SLOW_LINK_FACTOR:
                name, cost = f"{link.transport} link {link.source} to {link.target}", link.busy_ns - link.bytes / usual
                ranks = [link.source, link.target]
                paths.append(SlowPath(name=name, ranks=ranks, factor=factor, cost_ns=round(cost)))
    return paths
