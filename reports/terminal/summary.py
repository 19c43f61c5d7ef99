"""The summary that `analyze` prints: the answer first, on one screen of 80 columns and 24 lines."""

import textwrap
from collections.abc import Sequence

from rich.text import Text

from commscope.model.codes import NoteCode
from commscope.reports.escaping import plain_text
from commscope.reports.terminal.console import make_console, text
from commscope.result.advice_phrases import advice_phrase
from commscope.result.phrases import (
    CLEARLY_MORE,
    no_step_phrases,
    per,
    phase_phrase,
    step_share,
    steps_phrase,
    with_share,
)
from commscope.result.schema import Document, Finding, Phase, WhatIf
from commscope.result.site_families import REASONS, site_families
from commscope.result.units import UNKNOWN, bandwidth, duration, number_list, percent, plural, shorten

SCREEN_LINES = 23  # and the prompt
_LABEL_WIDTH = 12  # the longest label, and a gap
_LEAST_TEXT_WIDTH = 20  # in a narrower terminal, lines run over instead of breaking after every word
# The lines that each part may take, so that all of them fit the screen.
_SENTENCE_LINES, _NEXT_STEP_LINES, _WARNING_LINES = 5, 3, 3
_NO_ANSWER_WARNING_LINES = 8  # with few figures to show there is room, and the warning says what to record
# As many as fit on the lines of their figure.
_OPS_SHOWN, _SLOW_RUNS_SHOWN, _LAST_RANKS_SHOWN = 4, 3, 3
_MOST_SITES = 2  # the findings need the room
_LEAST_PART = 0.001  # of exposed time; less is rounding
_WHOLE_COUNT = 10  # from here on, a mean count has two digits without a fraction
_BUCKETS = (
    ("compute_ns", "compute", "blue"),
    ("fused_ns", "fused", "magenta"),
    ("exposed_comm_ns", "exposed comm", "bold red"),
    ("exposed_copy_ns", "copies", "yellow"),
    ("idle_ns", "idle", "dim"),
)
# Shown in the verdict or beside a figure already.
_SAID_ELSEWHERE = (NoteCode.SINGLE_RANK, NoteCode.START_SKEW)


def paragraph(content: str, width: int, label: str = "", style: str = "", most: int | None = None) -> list[Text]:
    """Wrapped under its label, and cut short after `most` lines."""
    lines = textwrap.wrap(
        plain_text(content),
        max(width - len(label), _LEAST_TEXT_WIDTH),
        max_lines=most,
        placeholder=" …",
        break_on_hyphens=False,
    )
    return [
        text(" " * len(label) if index else label, "dim") + text(line.replace("\u00a0", " "), style)
        for index, line in enumerate(lines)
    ]


def what_if_phrase(row: WhatIf, document: Document) -> str:
    """A saving that is not mostly one of the leading phase's steps is given as a total too."""
    if row.saving_ns is None or row.step_saving_ns is None:
        return f"{row.description}: {UNKNOWN}. {row.caveat or ''}"
    verb = "costs" if row.saving_ns < 0 else "saves at most" if row.caveat else "saves"
    step, total, in_step = document.lead, abs(row.saving_ns), abs(row.step_saving_ns)
    if row.steps and step.unit:
        return f"{row.description}: {verb} {duration(total)}{steps_phrase(row.steps, len(document.steps))}"
    more = f", and {duration(total)} in all" * (total > CLEARLY_MORE * in_step * max(step.steps, 1))
    return f"{row.description}: {verb} {with_share(step, in_step) if in_step else 'nothing' + per(step)}{more}"


def print_summary(document: Document, report_path: str | None, asked: Sequence[str] = ()) -> None:
    """`asked` are the scenarios that the user gave to --what-if."""
    console = make_console()
    width = console.width
    top = [*paragraph(document.verdict, width, style="bold", most=_SENTENCE_LINES), Text()]
    figures = _figures(document, width, asked)
    footer = _footer(document, report_path, width)
    room = SCREEN_LINES - len(top) - len(figures) - len(footer)
    warnings = _warnings(document, width, room - (_SENTENCE_LINES if document.findings else 0))
    findings = _findings(document, width, room - len(warnings))
    for line in (*top, *findings, *figures, *warnings, *footer):
        console.print(line, no_wrap=True, overflow="ellipsis")


def _findings(document: Document, width: int, room: int) -> list[Text]:
    """The first with its next step, those that the verdict names, and then as many as fit."""
    parts = [_finding(document, number, finding, width) for number, finding in enumerate(document.findings, 1)]
    shown = {at for at, finding in enumerate(document.findings) if not at or finding.in_verdict}
    for at in range(len(parts)):
        if sum(len(parts[own]) for own in {*shown, at}) >= room and at not in shown:
            break
        shown.add(at)
    lines = [line for at in sorted(shown) for line in parts[at]]
    return [*lines, Text()] if lines else []


def _finding(document: Document, number: int, finding: Finding, width: int) -> list[Text]:
    said = finding.message == document.verdict
    lines = [] if said else paragraph(finding.message, width, f"{number}. ", most=_SENTENCE_LINES)
    if number == 1 and finding.next_step:
        lines += paragraph(f"Next: {finding.next_step}", width, "" if said else "   ", "cyan", most=_NEXT_STEP_LINES)
    return lines


def _figures(document: Document, width: int, asked: Sequence[str]) -> list[Text]:
    step = document.lead
    sites = _sites(step, width - _LABEL_WIDTH)
    rows = [  # label, content, and the lines that it may take
        ("Advice", _advice(document), _NEXT_STEP_LINES),
        ("Steps", _steps(document), 2),
        ("Exposed", _exposure(step), 2),
        *(("" if index else "Where", line, 1) for index, line in enumerate(sites)),
        ("Why", _reasons(step), 2),
        ("Operations", "" if sites or document.hang else _operations(step), 2),
        ("Stragglers", _stragglers(document), 2),
        ("Host skew", _enqueue_skew(document), 2),
        ("Serving", _serving(document), 2),
        ("Phases", _other_phases(document), 2),
        ("In no step", _no_step(document), 2),
        ("Reference", _reference(document), 2),
        ("MFU", _mfu(document), 1),
        *(("What if", what_if_phrase(row, document), 2) for row in document.what_if if row.scenario in asked),
    ]
    lines = [_time_line(step)] if step.window_ns else []
    for label, content, most in rows:
        lines += paragraph(content, width, label.ljust(_LABEL_WIDTH), most=most)
    return lines


def _advice(document: Document) -> str:
    """The best, unless it stands above as the first finding's next step."""
    said = document.findings[0].next_step if document.findings else ""
    if not document.advice:
        is_judged = document.summary.exposed_comm_ns is not None and not (document.hang or document.stragglers.culprits)
        return "no setting is worth changing" if is_judged and not said else ""
    best = document.advice[0]
    return "" if best.change in said else advice_phrase(document.phase_named(best.phase), best)


def _time_line(step: Phase) -> Text:
    shares = [(getattr(step, key) / (step.window_ns or 1), name, style) for key, name, style in _BUCKETS]
    parts = [text(f"{name} {share:.0%}", style) for share, name, style in shares if share or name != "fused"]
    return text("Time".ljust(_LABEL_WIDTH), "dim") + Text(", ").join(parts)


def _steps(document: Document) -> str:
    steps, ranks = [step for step in document.steps if step.step is not None], plural(len(document.ranks), "rank")
    if not (steps and document.phases):
        return f"{plural(len(steps), 'step') if steps else 'none marked'}, on {ranks}"
    slow = [step.step or 0 for step in steps if step.slow]
    remark = f"; slow: step {number_list(slow, _SLOW_RUNS_SHOWN)}" if slow else ""
    if len(document.phases) > 1:
        return f"{len(steps):,} on {ranks}; shown: {phase_phrase(document.lead)}{remark}"
    return f"{len(steps):,} on {ranks}, mean {duration(document.lead.duration_ns)}{remark}"


def _other_phases(document: Document) -> str:
    served = {row.phase for row in document.serving.phases} if document.serving else set()
    return "; ".join(
        f"{phase_phrase(step)}: {step_share(step, step.exposed_comm_ns or 0)}\u00a0exposed"
        for step in document.phases[1:]
        if step.phase not in served
    )


def _no_step(document: Document) -> str:
    skew = document.summary.start_skew_ns
    waited = [f"{duration(skew)} waiting for profilers that started late"] * bool(skew)
    return "; ".join([*no_step_phrases(document), *waited])


def _exposure(step: Phase) -> str:
    if not step.comm_ns:
        return ""
    if step.exposed_comm_ns is None:
        return f"{UNKNOWN}, of {duration(step.comm_ns)}{per(step)} of communication"
    content = f"{duration(step.exposed_comm_ns)} of {duration(step.comm_ns)}{per(step)}"
    if step.exposed_wait_ns is None:
        return f"{content}, overlap {percent(step.overlap_fraction)}"
    rest = step.exposed_comm_ns - step.exposed_wait_ns - (step.exposed_transfer_ns or 0)
    unmatched = f", unmatched {duration(rest)}" * (rest > _LEAST_PART * step.exposed_comm_ns)
    return f"{content}; wait {duration(step.exposed_wait_ns)}, transfer {duration(step.exposed_transfer_ns)}{unmatched}"


def _reasons(step: Phase) -> str:
    why, total = step.why_exposed, step.exposed_comm_ns
    if not (why and total) or why.unknown_ns == total:
        return ""
    shares = sorted(((getattr(why, f"{name}_ns") / total, name) for name in REASONS), reverse=True)
    return ", ".join(f"{name.replace('_', ' ')} {share:.0%}" for share, name in shares if round(100 * share))


def _sites(step: Phase, width: int) -> list[str]:
    """The most exposed, where the trace tells more of them than their operation."""
    lines = []
    for family in site_families(step.sites)[:_MOST_SITES]:
        if exposed := family.total("exposed_comm_ns"):
            time, label = f"{duration(exposed)} in ", family.label
            room = width - len(time)
            lines.append(time + (_ending(label, room)))
    return lines if any(site.label != site.op for site in step.sites) else []


def _ending(label: str, room: int) -> str:
    """The innermost parts of a path that fit."""
    while len(label) > room and " > " in label:
        label = label.partition(" > ")[2]
    return label if len(label) <= room else "…" + label[1 - room :]


def _operations(step: Phase) -> str:
    """A step: exposed time where that is known, and calls."""
    parts = []
    for op in step.ops[:_OPS_SHOWN]:
        time, count = op.comm_ns if op.exposed_comm_ns is None else op.exposed_comm_ns, op.count
        calls = f"{count:,.0f}x" if count >= _WHOLE_COUNT else f"{count:.2g}x"
        parts.append(f"{op.op} {calls}" if time is None else f"{op.op} {duration(time)} ({calls})")
    return ", ".join(part.replace(" ", "\u00a0") for part in parts)


def _stragglers(document: Document) -> str:
    stragglers, slowdown = document.stragglers.tails, document.stragglers.slowdown
    delay = stragglers.delay_ns
    if not document.summary.comm_ns:
        return ""
    why = "one rank" if len(document.ranks) == 1 else "no synchronising collective was matched"
    content = f"delay {UNKNOWN} ({why})"
    if delay.n:
        content = (
            f"delay P50 {duration(delay.p50)}, P99 {duration(delay.p99)}, max {duration(delay.max)} (n={delay.n:,})"
        )
    if stragglers.tail_ratio is not None and not delay.n:  # all that one rank can tell of its peers
        content += (
            f"; tail\u00a0ratio {stragglers.tail_ratio:.2f} (max {stragglers.tail_max:.2f}, n={stragglers.tail_n:,})"
        )
    return content + (f"; slowdown {slowdown:.2f}x" if slowdown else "")


def _enqueue_skew(document: Document) -> str:
    if not (document.enqueue_skew and document.enqueue_skew.skew_ns.n):
        return ""
    skew = document.enqueue_skew.skew_ns
    last = ", ".join(
        f"rank {row.rank} ({row.times_last}x)" for row in document.enqueue_skew.last_ranks[:_LAST_RANKS_SHOWN]
    )
    figures = f"P50 {duration(skew.p50)}, P99 {duration(skew.p99)}, max {duration(skew.max)} (n={skew.n:,})"
    return f"host-side enqueue {figures}" + (f"; most often last: {last}" if last and not document.hang else "")


def _serving(document: Document) -> str:
    return "; ".join(
        f"{plural(row.iterations, row.phase)} of {duration(row.duration_ns)}: "
        f"{row.exposed_load_ns / row.duration_ns:.0%}\u00a0loads, {row.exposed_comm_ns / row.duration_ns:.0%}\u00a0comm"
        for row in (document.serving.phases if document.serving else ())
    )


def _reference(document: Document) -> str:
    own = {gap.op: gap for gap in (document.topology.reference_gaps if document.topology else ())}
    return "; ".join(
        f"{row.op} {bandwidth(gap.busbw_gb_s)} of {bandwidth(gap.reference_gb_s)}"
        if (gap := own.get(row.op))
        else f"{row.op} {UNKNOWN} of {bandwidth(row.reference_gb_s)}"
        for row in document.ops
        if row.reference_gb_s
    )


def _mfu(document: Document) -> str:
    efficiency = document.efficiency
    return (
        f"{percent(efficiency.mfu)}; {percent(efficiency.mfu_comm_hidden)} with communication hidden"
        if efficiency.mfu
        else ""
    )


def _warnings(document: Document, width: int, room: int) -> list[Text]:
    """Warnings come first in the notes. Where exposure is unknown, what to record matters most, so all may show."""
    no_answer = document.summary.exposed_comm_ns is None
    most = _NO_ANSWER_WARNING_LINES if no_answer else _WARNING_LINES
    lines: list[Text] = []
    for note in document.notes:
        if note.code not in _SAID_ELSEWHERE and (
            note.severity == "warning" or no_answer or note.code == NoteCode.REPAIRED
        ):
            count = (
                f" ({note.count:,})"
                if note.count > 1 and note.code not in (NoteCode.MISSING_RANKS, NoteCode.UNKNOWN_NAMES)
                else ""
            )
            label, style = ("Warning", "yellow") if note.severity == "warning" else ("Note", "")
            own = paragraph(note.message + count, width, label.ljust(_LABEL_WIDTH), style, most)
            if lines and len(lines) + len(own) > room:
                break
            lines += own
    return lines


def _footer(document: Document, report_path: str | None, width: int) -> list[Text]:
    warnings = sum(note.severity == "warning" for note in document.notes)
    counts = ((len(document.findings), "finding"), (warnings, "warning"), (len(document.notes) - warnings, "note"))
    listed = ", ".join(plural(count, noun) for count, noun in counts if count)
    if report_path:
        return paragraph(report_path + (f" ({listed})" if listed else ""), width, "Report".ljust(_LABEL_WIDTH))
    return paragraph(shorten(f"{listed} in --json", width) if listed else "", width, "In all".ljust(_LABEL_WIDTH))
