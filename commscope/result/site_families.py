"""Sites that differ only in a layer's or a bucket's number, taken together."""

import re
from collections.abc import Sequence

from msgspec import Struct

from commscope.result.schema import Site

REASONS = ("blocking", "outlasted", "host_blocked", "host_busy", "unknown")
_STANDS_OUT = 2  # times the mean of the others
_CLEARLY_FIRST = 1.25  # times the next
_ONE_CALL = 1.5  # a step; calls of one size under one path are one site


def family_label(site: Site) -> str:
    """`layers.2, backward all_gather` gives `layers.*, backward all_gather`."""
    label = re.sub(r", call \d+ of \d+.*$", "", re.sub(r"gradient bucket \d+ of \d+$", "gradient buckets", site.label))
    return re.sub(r"(?<=[._ \[/-])(?<!groups of )\d+(?![\dA-Za-z])", "*", label) if site.path else label


class Family(Struct, frozen=True):
    sites: Sequence[Site]  # the most exposed first

    @property
    def label(self) -> str:
        return self.sites[0].label if len(self.sites) == 1 else family_label(self.sites[0])

    def total(self, field: str) -> int:
        return sum(getattr(site, field) or 0 for site in self.sites)

    @property
    def reason(self) -> str:
        return max(REASONS, key=lambda reason: self.total(f"{reason}_ns"))

    @property
    def source(self) -> str | None:
        return self.sites[0].source

    def outlier(self, without_waits: bool) -> Site | None:
        """The site that is exposed far more than the others."""
        times = [(site.exposed_comm_ns or 0) - without_waits * (site.exposed_wait_ns or 0) for site in self.sites]
        stands_out = max(times) * (len(times) - 1) > _STANDS_OUT * (sum(times) - max(times))
        stands_out = stands_out and max(times) > _CLEARLY_FIRST * sorted(times)[-2]
        return self.sites[times.index(max(times))] if stands_out else None


def site_families(sites: Sequence[Site]) -> list[Family]:
    """The most exposed first."""
    by_label: dict[str, list[Site]] = {}
    for site in sorted(sites, key=lambda site: -(site.exposed_comm_ns or 0)):
        by_label.setdefault(family_label(site), []).append(site)
    return sorted(map(Family, by_label.values()), key=lambda family: -family.total("exposed_comm_ns"))


def within_family(site: Site) -> str:
    """What tells a site from the rest of its family."""
    if site.is_bucket:
        return f"the last of {site.calls} buckets" if site.call == site.calls else f"bucket {site.call} of {site.calls}"
    numbered = [part for part in site.path if re.search(r"[._ \[/-]\d+(?![\dA-Za-z])", part) and part in site.label]
    alike = " (with the others of its size)" * (site.count > _ONE_CALL)
    call = [f"call {site.call} of {site.calls}{alike}"] if site.call else []
    return ", ".join([*numbered[:1], *call]) or site.label
