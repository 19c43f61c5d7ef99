"""A gate's checks in words, the same for every output."""

from collections.abc import Iterable

from commscope.comparison.phrases import movement_sentences, signed_duration, signed_percent
from commscope.gating.schema import Check, Report
from commscope.result.units import UNKNOWN, duration

HEADINGS = ("verdict", "check", "value", "change", "interval", "limit")
WORD_COLUMNS = HEADINGS.index("value")  # the others hold figures


def _figure(check: Check, value: float | None, more_digits: bool = False) -> str:
    if value is None:
        return UNKNOWN
    if check.unit == "ns":
        return f"{value / 1e6:,.6f} ms" if more_digits else duration(value)
    if check.unit == "ratio":
        return f"{value:.{5 if more_digits else 2}f}x"
    return f"{value:.{4 if more_digits else 1}%}"


def cells(check: Check) -> tuple[str, ...]:
    """Under HEADINGS. A change is in percent, unless the baseline is zero."""
    if check.kind == "budget":
        # A failure must not read as 15.0% against 15.0%.
        close = check.value != check.limit and _figure(check, check.value) == _figure(check, check.limit)
        spread = " to ".join(_figure(check, end) for end in check.interval or ())
        value, limit = (_figure(check, figure, close) for figure in (check.value, check.limit))
        return check.verdict, check.label, value, "", spread, limit
    if check.change is None:
        return check.verdict, check.label, UNKNOWN, "", "", ""

    def change(ns: float | None) -> str:
        return signed_percent(ns / check.baseline) if check.baseline and ns is not None else signed_duration(ns)

    value = f"{duration(check.baseline)} to {duration(check.value)}"
    interval = " to ".join(map(change, check.interval)) if check.interval else UNKNOWN
    return check.verdict, check.label, value, change(check.change), interval, change(check.limit)


def used_columns(report: Report) -> list[int]:
    rows = [cells(check) for check in report.checks]
    return [column for column in range(len(HEADINGS)) if any(row[column] for row in rows)]


def sentence(check: Check) -> str:
    named = zip(HEADINGS[2:], cells(check)[2:], strict=True)
    return f"{check.label}: " + ", ".join(f"{heading} {cell}" for heading, cell in named if cell)


def details(check: Check) -> list[str]:
    return [*check.reasons, *(row.message for row in check.holdups), *movement_sentences(check.moved, check.sites)]


def explanations(checks: Iterable[Check]) -> list[tuple[str, list[str]]]:
    """Titles and their lines, failures first. Checks with the same lines share a title, and no line is said twice."""
    labels: dict[tuple[str, ...], list[str]] = {}
    for check in sorted(checks, key=lambda check: check.verdict != "fail"):
        labels.setdefault(tuple(details(check)), []).append(check.label)
    said: set[str] = set()
    sections = []
    for lines, own in labels.items():
        if fresh := [line for line in lines if line not in said]:
            sections.append(("; ".join(own), fresh))
        said.update(lines)
    return sections
