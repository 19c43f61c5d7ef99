"""Builds Spans from columns, so that a format other than Chrome's JSON is read by the same dialects."""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any

import msgspec
import numpy as np

from commscope.columnar.columns import Columns, Labels
from commscope.columnar.groupby import NONE, Array, first_by, group_ids, order_by, run_starts
from commscope.parsers.common.limits import SMALL_NUMBER_LIMIT, WHOLE_NUMBER_LIMIT
from commscope.parsers.trace_json import fields
from commscope.parsers.trace_json.scanner import Id
from commscope.parsers.trace_json.spans import Rows, Site, Spans

NUMBER, TEXT, JSON = range(3)
"""What a value is. The last two are codes of texts."""

SPAN_ARGS = frozenset(fields._WANTED_ARGS)


class Texts:
    """Gives each text one code, so that codes from different parts of a file compare."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}
        self.values: list[str] = []

    def code(self, text: str) -> int:
        if text not in self._codes:
            self._codes[text] = len(self.values)
            self.values.append(text)
        return self._codes[text]

    def codes(self, labels: Labels) -> Array:
        return labels.map(self.code)

    def labels(self, codes: Array) -> Labels:
        return Labels(codes.astype(np.int32), self.values).compact()

    def among(self, codes: Array, texts: Container[str]) -> Array:
        found = np.zeros(len(self.values) + 1, bool)
        found[codes] = True
        used = np.flatnonzero(found[:-1])
        found[used], found[NONE] = [self.values[code] in texts for code in used.tolist()], False
        return found[codes]


class Arguments:
    """The named values of events. Most events have few of the names, so each name keeps only the rows that do."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._parts: defaultdict[str, list[tuple[Array, Array, Array]]] = defaultdict(list)

    def add(self, name: str, rows: Array, form: Array | int, values: Array) -> None:
        self._parts[name].append((rows.astype(np.int32), np.full(len(rows), form, np.int8), values))

    def add_named(self, names: Array, rows: Array, forms: Array, values: Array) -> None:
        """`names` are codes of texts. What has the form NONE is left out."""
        order = np.flatnonzero(forms >= 0)
        order = order[order_by(names[order])]
        for same in np.split(order, np.flatnonzero(run_starts(names[order])))[1:]:
            self.add(self._texts.values[names[same[0]]], rows[same], forms[same], values[same])

    def add_labels(self, name: str, rows: Array, labels: Labels) -> None:
        stated = labels.codes >= 0
        self.add(name, rows[stated], TEXT, self._texts.codes(labels)[stated])

    def add_numbers(self, name: str, rows: Array, numbers: Array) -> None:
        self.add(name, rows[numbers != NONE], NUMBER, numbers[numbers != NONE])

    def column(self, name: str, rows: Array) -> tuple[Array, Array]:
        """The form and the value of each row; the form is NONE where it has none. Of several, the last added."""
        size = int(rows.max(initial=NONE)) + 1
        forms, values = np.full(size + 1, NONE, np.int8), np.zeros(size + 1, np.int64)  # the last takes other rows
        for own, own_forms, own_values in self._parts.get(name, ()):
            at = np.minimum(own, size, dtype=np.intp)
            forms[at], values[at] = own_forms, own_values
        return forms[rows], values[rows]

    def numbers(self, name: str, rows: Array, missing: Array | int = NONE) -> Array:
        if name not in self._parts:
            return np.full(len(rows), missing, np.int64)
        forms, values = self.column(name, rows)
        return np.where(
            (forms == NUMBER) & (values < WHOLE_NUMBER_LIMIT) & (values > -WHOLE_NUMBER_LIMIT), values, missing
        )

    def labels(self, name: str, rows: Array) -> Labels:
        if name not in self._parts:
            return Labels.repeat(None, len(rows))
        forms, values = self.column(name, rows)
        return self._texts.labels(np.where(forms == TEXT, values, NONE))

    def combinations(self, rows: Array) -> tuple[Array, list[dict[str, Any]]]:
        """The distinct combinations of SPAN_ARGS, and which of them each row has."""
        names = [name for name in self._parts if name in SPAN_ARGS]
        ids, count = np.zeros(len(rows), np.int64), min(len(rows), 1)
        for name in names:
            ids, count = group_ids(ids, *self.column(name, rows))
        combinations: list[dict[str, Any]] = [{} for _ in range(count)]
        for name in names:
            forms, values = self.column(name, rows[first_by(ids, count)])
            for index in np.flatnonzero(forms >= 0).tolist():
                combinations[index][name] = self._value(forms[index], int(values[index]))
        return ids, combinations

    def _value(self, form: int, value: int) -> Any:
        if form != JSON:
            return value if form == NUMBER else self._texts.values[value]
        try:
            return msgspec.json.decode(self._texts.values[value])
        except (msgspec.DecodeError, RecursionError):
            return self._texts.values[value]


class Timed(Columns, frozen=True):
    """Complete spans, as a format found them."""

    row: Array  # in its Arguments
    lane: Array  # index into a list of processes and threads
    category: Labels
    name: Labels
    start_ns: Array
    duration_ns: Array
    link: Array  # what a launch call shares with its device work


def build_spans(timed: Timed, lanes: Sequence[tuple[Id, Id]], arguments: Arguments, **described: Any) -> Spans:
    """It keeps of each span what the JSON reader would. `described` is the rest of the Spans."""
    site, count = group_ids(timed.lane, timed.category.codes, timed.name.codes)
    first = timed.take(first_by(site, count))
    places = zip(first.category.tolist(), first.name.tolist(), first.lane.tolist(), strict=True)
    sites = [Site("X", category or "", name or "", *lanes[lane]) for category, name, lane in places]
    need = np.array([fields.need(*each[:3]) for each in sites], np.int8)[site]
    timed, site, need = timed.take(need > 0), site[need > 0], need[need > 0]
    described_rows = np.flatnonzero(need >= fields.ARGS)
    args = np.full(len(site), NONE, np.int32)
    args[described_rows], combinations = arguments.combinations(timed.row[described_rows])
    rank = np.where(need >= fields.LINK, arguments.numbers("rank", timed.row), NONE).clip(NONE, SMALL_NUMBER_LIMIT)
    link = np.where(need >= fields.LINK, timed.link, NONE)
    seq = np.maximum(arguments.numbers("Seq", timed.row), NONE)
    rows = Rows(site.astype(np.int32), timed.start_ns, timed.duration_ns, link, rank.astype(np.int32), seq, args)
    return Spans(rows, sites, combinations, **described)
