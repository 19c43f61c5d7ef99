"""Exposure by site and by reason, as means over ranks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.analysis.join.matched_job import MatchedJob
from commscope.analysis.metrics.basis import Basis
from commscope.analysis.metrics.flows import SiteFlows
from commscope.analysis.metrics.traffic import mean_traffic
from commscope.analysis.reduce.tables import CallPlace, Reason
from commscope.columnar.columns import Labels
from commscope.columnar.groupby import NONE, Array, argmin_by, first_by, group_ids, sum_by
from commscope.model.program_places import short_path
from commscope.model.vocabulary import OPS, UNKNOWN_OP
from commscope.result.phrases import site_label
from commscope.result.schema import Site, WhyExposed

MOST_SITES = 500  # keeps the result small; the rest pool in one row
_REASONS = [reason.name.lower() for reason in Reason]
_FIGURES = ("count", "bytes", "comm_ns", "exposed_wait_ns")


class Sites(Struct, frozen=True):
    labels: Labels  # by communication event
    facts: Sequence[dict[str, Any]]  # by label: the fields of Site that are no figures

    @staticmethod
    def of(job: MatchedJob) -> Sites:
        run = job.run
        comms, called, roles = run.tables.comms, run.tables.places.call_place, job.roles
        # Where a group has no role, its size tells it from the others, unless it holds every rank.
        size = np.where((roles.codes < 0) & (comms.group_size < run.least_world_size), comms.group_size, NONE)
        ids, count = group_ids(called.codes, comms.op, roles.codes, size)
        first = first_by(ids, count)
        facts = [
            _facts(CallPlace.decode(str(called.at(row))), OPS[comms.op[row]], roles.at(row), int(size[row]))
            for row in first.tolist()
        ]
        # In order of label, so that rounding does not depend on the order of the input.
        ordered = sorted({each["label"] for each in facts})
        labels = Labels(Labels.of([*ordered, *(each["label"] for each in facts)]).codes[len(ordered) :], ordered)
        # Calls from two lines of code may share a label. The one that is exposed more speaks for it.
        main = argmin_by(labels.codes, -sum_by(ids, run.tables.places.exposed_ns, count), len(labels.values))
        return Sites(labels[ids], [facts[index] for index in main.tolist()])


def _facts(place: CallPlace, op: str, role: str | None, size: int) -> dict[str, Any]:
    which = None
    if place.call is not None:
        which = f"{'gradient bucket' if place.is_bucket else 'call'} {place.call} of {place.calls}"
        which += "" if place.is_one else " and others of its size"
    elif not place.was_launched:
        which = "launch not recorded"
    return {
        "label": site_label(short_path(place.path), place.stage, role, op, size if size > 0 else None, which),
        "op": op,
        "role": role,
        "stage": place.stage,
        "path": list(place.path),
        "source": place.source,
        "call": place.call,
        "calls": place.calls,
        "is_bucket": place.is_bucket,
    }


def apportion(total: int, weights: Array) -> Array:
    """Whole numbers in these proportions that add up to the total."""
    exact = np.cumsum(weights, dtype=float) * (total / (weights.sum(dtype=float) or 1))
    parts: Array = np.diff(np.rint(exact).astype(np.int64), prepend=0)
    return parts


def site_rows(
    flows: SiteFlows, facts: Mapping[str, dict[str, Any]], basis: Basis, exposed_ns: int | None
) -> tuple[list[Site], WhyExposed | None]:
    """Both add up to `exposed_ns`. Rounding would break that, and so would a collective that spans a left-out step.

    The most exposed come first, and the rest in one row.
    """
    labels, site = sorted(flows.site.values), flows.site.sort_keys()
    by_exposure = flows.weights(basis)[1]
    cells = np.stack([np.bincount(site, ns * by_exposure, len(labels)) for ns in flows.reasons_ns.T], axis=1)
    cells = apportion(exposed_ns or 0, cells.ravel()).reshape(cells.shape)
    traffic = mean_traffic(flows, basis, site, len(labels))
    order = [at for at, row in enumerate(traffic) if row["count"]]
    exposed = cells.sum(axis=1).tolist()
    order.sort(key=lambda at: (-exposed[at], -(traffic[at]["comm_ns"] or 0)))

    def row(own: dict[str, Any], figures: dict[str, Any], reasons: Array) -> Site:
        site = Site(**own, **{name: figures[name] for name in _FIGURES})
        return site if exposed_ns is None else _with_reasons(site, reasons.tolist())

    rows = [row(facts[labels[at]], traffic[at], cells[at]) for at in order[:MOST_SITES]]
    if rest := order[MOST_SITES:]:
        pooled = mean_traffic(flows, basis, np.isin(site, rest).astype(int), 2)[1]
        rows.append(
            row({"label": f"{len(rest):,} other sites", "op": OPS[UNKNOWN_OP]}, pooled, cells[rest].sum(axis=0))
        )
    why = {f"{name}_ns": ns for name, ns in zip(_REASONS, cells.sum(axis=0).tolist(), strict=True)}
    return rows, None if exposed_ns is None else WhyExposed(**why)


def _with_reasons(site: Site, reasons: Sequence[int]) -> Site:
    return replace(
        site,
        **{f"{name}_ns": ns for name, ns in zip(_REASONS, reasons, strict=True)},
        exposed_comm_ns=sum(reasons),
        reason=_REASONS[np.argmax(reasons)] if any(reasons) else None,
        exposed_wait_ns=site.exposed_wait_ns and min(site.exposed_wait_ns, sum(reasons)),
    )


def with_step_figures(sites: Sequence[Site], in_step: Sequence[Site]) -> list[Site]:
    """The whole run's sites, each with its figures in a mean step."""
    own = {site.label: site for site in in_step}

    def figure(site: Site, field: str) -> int | None:
        return getattr(site, field) and (getattr(own.get(site.label), field, None) or 0)

    return [
        replace(site, step_exposed_ns=figure(site, "exposed_comm_ns"), step_wait_ns=figure(site, "exposed_wait_ns"))
        for site in sites
    ]
