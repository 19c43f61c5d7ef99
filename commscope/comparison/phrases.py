"""Changes as people read them."""

import re
from collections.abc import Sequence

from commscope.comparison.schema import Change, Movement
from commscope.result.units import UNKNOWN, duration

_BARE_SITE = re.compile(r"(?!forward |backward |optimizer )(\w+ )?\w+( in groups of \d+)?")


def signed_duration(ns: float | None) -> str:
    return ("+" if ns and ns > 0 else "") + duration(ns)


def signed_percent(fraction: float | None) -> str:
    return UNKNOWN if fraction is None else f"{fraction:+.1%}" if fraction else "0.0%"


def noise_phrase(change: Change) -> str:
    """Empty where it was not measured, or there is none."""
    if not change.noise_ns:
        return ""
    where = "beyond" if abs(change.change_ns or 0) > change.noise_ns else "within"
    return f"{where} noise (±{duration(change.noise_ns)})"


def with_exposure(rows: Sequence[Movement]) -> list[Movement]:
    """Not those that are hidden in both runs."""
    return [row for row in rows if row.base_ns or row.new_ns]


def movement_sentence(row: Movement) -> str:
    return f"{row.label} {row.message}".strip() + f": {signed_duration(row.change_ns)} exposed."


def telling_sites(sites: Sequence[Movement], ops: Sequence[Movement]) -> list[Movement]:
    """With no annotations a site may be no more than `dp all_reduce`, which adds nothing to that of a lone group."""
    return [site for site in sites if not _BARE_SITE.fullmatch(site.label) or sum(row.op == site.op for row in ops) > 1]


def movement_sentences(ops: Sequence[Movement], sites: Sequence[Movement]) -> list[str]:
    """Each operation, and after it its sites. What a site has in common with its operation is not said twice."""
    sentences: list[str] = []
    for op in dict.fromkeys(row.op for row in (*ops, *sites)):
        own, places = [row for row in ops if row.op == op], [s for s in telling_sites(sites, ops) if s.op == op]
        sentences += map(movement_sentence, own)
        for site in places:
            if len(own) == 1 and own[0].message and site.message.endswith(own[0].message):
                more = site.message.removesuffix(own[0].message).removesuffix(" and ").rstrip(", ")
                sentences.append(f"By site: {site.label} {more}".rstrip() + ".")
            else:
                sentences.append(f"By site: {movement_sentence(site)}")
    return sentences
