"""Checks the rows of an event table, and makes a Trace of them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from commscope.base.errors import InputError
from commscope.columnar.columns import Labels, constant
from commscope.columnar.groupby import NONE, Array, count_by, first_by, group_ids, max_by, min_by
from commscope.model import export_metadata
from commscope.model.codes import NoteCode
from commscope.model.events import NUMBER_COLUMNS, STORED_COLUMNS, TEXT_COLUMNS, TIME_COLUMNS, Events
from commscope.model.kernels.classify import Classifier, rule_operation
from commscope.model.notes import Note, noted
from commscope.model.trace import Group, Header, Timeline, Trace, compact_ranks
from commscope.model.vocabulary import (
    COMM,
    COMPUTE,
    COPY,
    DIRECTIONS,
    FUSED,
    HOST,
    KINDS,
    OPS,
    P2P,
    SEND,
    UNKNOWN_OP,
    operation,
)
from commscope.options.read_options import ReadOptions
from commscope.parsers.common.classify_events import classify
from commscope.parsers.io.quoting import quoted_value
from commscope.parsers.io.tabular.cells import nulls_as_none
from commscope.parsers.io.tabular.sheet import (
    BLANK,
    FIFTEENTH_DIGIT_NS,
    NINETEEN_DIGITS_NS,
    NS_PER_UNIT,
    SIXTEENTH_DIGIT_NS,
    Sheet,
    bad_value,
)

_KIND_SPELLINGS = {"communication": "comm", "computation": "compute", "memcpy": "copy"}
_END = "(h|d|p|host|device|peer)"
_DIRECTION = re.compile(f"(?i)(?<![a-z])(?:memcpy)?{_END}[ _-]?(?:2|to)[ _-]?{_END}(?![a-z])")
_UNKNOWN_WORD = -2
_MOST_BYTES = 10**15  # far above any buffer, and small enough to add up
_SAMPLE_ROWS = 1000  # so many start times do not all end in zeros by chance
_TOO_LARGE = "which is too large; correct it"


def trace_of_sheet(
    sheet: Sheet, facts: export_metadata.Exported | None, label: str, options: ReadOptions, format_name: str
) -> Trace:
    """`facts` are what an export says of its run. The sheet's columns are used up."""
    if not sheet.length:
        raise InputError(label, "is an event table with no rows; check the program that wrote it")
    rows = _Rows(sheet, label)
    rank, capture = rows.count("rank"), rows.count("capture")
    host = sheet.texts.pop("host", None) or Labels.repeat(None, sheet.length)
    events = rows.events()
    if not facts:
        for key in ("bytes", "received_bytes"):
            rows.refuse_any(getattr(events, key) > _MOST_BYTES, key, getattr(events, key), _TOO_LARGE)
        events = _with_what_names_tell(events.replace(group=_without_float_tails(events.group)))
    events = _with_user_rules(events, options.classifier)
    timeline, timelines = _timelines(events, rank, np.maximum(capture, 0), host, facts)
    events = events.replace(timeline=timeline)
    if facts:
        notes = [*facts.notes, *sheet.notes]
        header = Header(format_name, timelines, facts.world_size, facts.groups, facts.links, notes)
        return Trace(replace(header, program=facts.program), events)
    groups, notes = _groups(events, rank)
    return Trace(Header(format_name, timelines, groups=groups, notes=[*sheet.notes, *notes, *_doubts(events)]), events)


class _Rows(Struct, frozen=True):
    sheet: Sheet
    label: str

    def refuse_any(self, bad: Array, key: str, values: Array | Labels, cause: str) -> None:
        if bad.any():
            row = int(bad.argmax())
            value = values.at(row) if isinstance(values, Labels) else values[row]
            raise bad_value(self.label, self.sheet.where(row), key, value, cause)

    def require(self, blank: Array, key: str) -> None:
        if blank.any():
            where = self.sheet.where(int(blank.argmax()))
            raise InputError(self.label, f"has no {key} on {where}; fill it in, or remove the row")

    def count(self, key: str) -> Array:
        values, dtype, required = (
            self.sheet.numbers.pop(key, None),
            STORED_COLUMNS[key].dtype,
            STORED_COLUMNS[key].required,
        )
        if values is None:
            return constant(NONE, self.sheet.length, dtype)
        if required:
            self.require(values == BLANK, key)
        fix = "use numbers from 0" if required else "leave the cell empty where there is none"
        self.refuse_any((values < 0) & (values != BLANK), key, values, f"which is negative; {fix}")
        self.refuse_any(values >= np.iinfo(dtype).max, key, values, _TOO_LARGE)
        return nulls_as_none(values, dtype)

    def time(self, name: str) -> Array | None:
        key = next((key for unit in NS_PER_UNIT if (key := f"{name}_{unit}") in self.sheet.numbers), None)
        if key is None:
            return None
        values = self.sheet.numbers.pop(key)
        if not STORED_COLUMNS[f"{name}_ns"].required:
            return nulls_as_none(values)
        self.require(values == BLANK, key)
        if name == "duration" and np.any(values < 0):
            shown = values if key.endswith("_ns") else values / NS_PER_UNIT[key.rpartition("_")[2]]
            self.refuse_any(values < 0, key, shown, "which is negative; correct it, or remove the row")
        return values

    def words(self, key: str, words: Sequence[str], index_of: Any) -> Array:
        texts = self.sheet.texts.pop(key, None) or Labels.repeat(None, self.sheet.length)
        values = texts.map(index_of, dtype=np.int8)
        self.refuse_any(values == _UNKNOWN_WORD, key, texts, f"which is not known; use one of {', '.join(words)}")
        return values

    def events(self) -> Events:
        kind = self.words("kind", KINDS, _kind)
        self.require(kind == NONE, "kind")
        ops = self.sheet.texts.pop("op", None) or Labels.repeat(None, len(kind))
        op = np.where((kind == COMM) | (kind == FUSED), ops.map(operation, dtype=np.int8), np.int8(NONE))
        strange = (op == UNKNOWN_OP) & ops.test(lambda text: text.lower() != "unknown")
        if strange.any():
            example = quoted_value(ops.at(strange.argmax()))
            message = f"Operations such as {example} count as unknown. The known ones are {', '.join(OPS[:-1])}."
            self.sheet.notes.append(noted(NoteCode.UNKNOWN_OP, message, int(np.count_nonzero(strange))))
        columns: dict[str, Any] = {key: text for key, text in self.sheet.texts.items() if key in TEXT_COLUMNS}
        counts = [key for key in NUMBER_COLUMNS if key not in TIME_COLUMNS and key in self.sheet.numbers]
        columns |= {key: self.count(key) for key in counts}
        columns |= {key: self.time(key.removesuffix("_ns")) for key in TIME_COLUMNS}
        if np.any(columns["name"].codes < 0):
            columns["name"] = columns["name"].otherwise(Labels(kind, KINDS))
        direction = self.words("direction", DIRECTIONS, _direction)
        # A copy between peers is communication, by definition.
        kind[(kind == COPY) & (direction == P2P)] = COMM
        return Events.make(len(kind), kind=kind, op=op, direction=direction, **columns)


def _without_float_tails(names: Labels) -> Labels:
    """pandas writes a column of numbers that has gaps as floats, but only in the files that have gaps."""
    has_tails = any(name.endswith(".0") for name in names.values)
    return names.rename(lambda name: re.sub(r"^(\d+)\.0$", r"\1", name)) if has_tails else names


def _kind(text: str) -> int:
    word = _KIND_SPELLINGS.get(text.lower(), text.lower())
    return KINDS.index(word) if word in KINDS else _UNKNOWN_WORD


def _direction(text: str, otherwise: int = _UNKNOWN_WORD) -> int:
    match = _DIRECTION.search(text)
    word = f"{match[1][0]}2{match[2][0]}".lower() if match else None
    return DIRECTIONS.index(word) if word in DIRECTIONS else otherwise


def _with_what_names_tell(events: Events) -> Events:
    """The operation, phase and direction where the table leaves them out. Its kinds stand."""
    names, is_comm, is_copy = events.name, events.kind == COMM, events.kind == COPY
    used = np.flatnonzero(count_by(names.codes[is_comm | is_copy], len(names.values))).tolist()
    op, direction = np.full((2, len(names.values)), NONE, np.int8)
    phases: list[str | None] = [None] * len(names.values)
    for code in used:
        name = names.values[code]
        rule = Classifier().rule(name, spans=True)
        op[code], phases[code] = rule_operation(rule, name), rule.phase if rule else None
        direction[code] = DIRECTIONS.index(rule.direction) if rule and rule.direction else _direction(name, NONE)
    told = direction[names.codes]
    fits = (events.direction == NONE) & np.where(told == P2P, is_comm & (events.seq == NONE), is_copy)
    if any(phases):
        phase = Labels.of(phases).gather(np.where(is_comm, names.codes, NONE))
        events = events.replace(phase=events.phase.otherwise(phase))
    return events.replace(
        op=np.where(is_comm & (events.op == NONE), op[names.codes], events.op),
        direction=np.where(fits, told, events.direction),
    )


def _with_user_rules(events: Events, classifier: Classifier) -> Events:
    """Only the user's rules outrank a stated kind. As in a profiler's trace, they leave the host's spans alone."""
    if classifier.user_rules:
        chosen = events.name.test(classifier.user_rule) & (events.kind < HOST)
        index = np.arange(len(events))
        index[chosen] = len(events) + np.arange(np.count_nonzero(chosen))
        events = Events.concat([events, classify(events.take(chosen), classifier)]).take(index)
    lacking = (events.kind == COMM) & (events.op == NONE)
    return events.replace(op=np.where(lacking, np.int8(UNKNOWN_OP), events.op)) if lacking.any() else events


def _timelines(
    events: Events, rank: Array, capture: Array, host: Labels, facts: export_metadata.Exported | None
) -> tuple[Array, list[Timeline]]:
    ids, count = group_ids(rank, capture)
    first = first_by(ids, count)
    hosts = Labels(max_by(ids, host.codes, count), host.values).tolist()
    has_work = (count_by(ids[events.kind < HOST], count) > 0).tolist()
    keys = list(zip(rank[first].tolist(), capture[first].tolist(), strict=True))
    stated = {(timeline.rank, timeline.capture): timeline for timeline in facts.timelines} if facts else {}
    timelines = [
        stated.pop(key, Timeline(*key, host=name, coverage="full" if works else "none"))
        for key, name, works in zip(keys, hosts, has_work, strict=True)
    ]
    # Ranks that never had events stay. If rows were removed since the export, so were their ranks.
    is_whole = facts is not None and facts.rows == len(events)
    return ids.astype(np.int32), [*timelines, *(stated.values() if is_whole else ())]


def _groups(events: Events, rank: Array) -> tuple[list[Group], list[Note]]:
    """The ranks seen in a group are its members only if `group_size` says that there are no others."""
    rows = np.flatnonzero((events.group.codes >= 0) & (events.kind == COMM))
    group, rank, size = events.group.codes[rows], rank[rows], events.group_size[rows]
    names = events.group.values
    sized = size > 0
    least, most = min_by(group[sized], size[sized], len(names)), max_by(group[sized], size[sized], len(names))
    once = first_by(*group_ids(group, rank))
    seen = count_by(group[once], len(names))
    members, ends = rank[once].tolist(), np.cumsum(seen).tolist()
    whole = np.flatnonzero((least == most) & (seen == most)).tolist()
    groups = [Group(names[g], compact_ranks(members[ends[g] - seen[g] : ends[g]])) for g in whole]
    has_collectives = count_by(group[events.op[rows] < SEND], len(names)) > 0
    crowded = np.flatnonzero((most > 0) & (seen > most) & has_collectives)
    if not len(crowded):
        return groups, []
    example = quoted_value(names[crowded[0]])
    message = f"Groups such as {example} have more ranks than their group_size. Give each group a name of its own."
    return groups, [noted(NoteCode.SHARED_GROUP_NAME, message, len(crowded))]


def _doubts(events: Events) -> list[Note]:
    only_comm = np.any(events.kind == COMM) and not np.any(events.kind == COMPUTE)
    starts, durations = events.start_ns[:_SAMPLE_ROWS], events.duration_ns[:_SAMPLE_ROWS]
    rounded = starts.min() > NINETEEN_DIGITS_NS and not np.any(starts % FIFTEENTH_DIGIT_NS)
    rounded = rounded and np.any(durations % SIXTEENTH_DIGIT_NS)
    return [
        noted(
            NoteCode.NO_COMPUTE,
            "The table has no compute rows, so all communication counts as exposed.",
            bool(only_comm),
        ),
        noted(
            NoteCode.ROUNDED_TIMES, "Start times have only 15 digits, as if a spreadsheet rounded them.", bool(rounded)
        ),
    ]
