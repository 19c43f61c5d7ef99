"""The summary that `analyze` prints: the answer first, on one screen of 80 columns and 24 lines."""

import textwrap
from collections.abc import Sequence

from rich.text import Text

from commscope.model.codes import NoteCode
from commscope.reports.escaping import plain_text
from commscope.reports.terminal.console import make_console, text
from commscope.reports.terminal.serving import serving_rows
from commscope.result.advice_phrases import advice_phrase
from commscope.result.phrases import (
    CLEARLY_MORE,
    REASON_PHRASES,
    no_step_phrases,
    per,
    phase_phrase,
    step_share,
    steps_phrase,
    with_share,
)
from commscope.result.schema import Distribution, Document, Finding, Phase, WhatIf
from commscope.result.site_families import REASONS, site_families
from commscope.result.units import UNKNOWN, bandwidth, duration, number_list, percent, plural

SCREEN_LINES = 23  # and the prompt
_LABEL_WIDTH = 12  # the longest label, and a gap
_LEAST_TEXT_WIDTH = 20  # in a narrower terminal, lines run over instead of breaking after every word
# The lines that each part may take, so that all of them fit the screen.
_SENTENCE_LINES, _NEXT_STEP_LINES, _WARNING_LINES = 5, 3, 3
_NO_ANSWER_WARNING_LINES = 8  # with few figures to show there is room, and the warning says what to record
# As many as fit on the lines of their figure.
_OPS_SHOWN, _SLOW_RUNS_SHOWN, _LAST_RANKS_SHOWN = 4, 3, 3
_MOST_SITES = 2  # the findings need the room
_LEAST_REASON = 0.25  # of exposed time; the largest is shown anyway
_LEAST_SLOWDOWN = 1.005  # less would read as none
_LEAST_PART = 0.001  # of exposed time; less is rounding
_WHOLE_COUNT = 10  # from here on, a mean count has two digits without a fraction
_BUCKETS = (
    ("compute_ns", "compute", "blue"),
    ("fused_ns", "fused", "magenta"),
    ("exposed_comm_ns", "exposed communication", "bold red"),
    ("exposed_copy_ns", "copies", "yellow"),
    ("idle_ns", "idle", "dim"),
)
_DISPENSABLE = ("Why", "By size", "KV traffic", "Stragglers", "All-reduce")  # they give way in this order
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
    footer = _footer(document, report_path, width)
    for left_out in range(len(_DISPENSABLE) + 1):
        figures = _figures(document, width, asked, _DISPENSABLE[:left_out])
        room = SCREEN_LINES - len(top) - len(figures) - len(footer)
        warnings = _warnings(document, width, room - (_SENTENCE_LINES if document.findings else 0))
        findings = _findings(document, width, room - len(warnings))
        if len(warnings) + len(findings) <= room:
            break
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


def _figures(document: Document, width: int, asked: Sequence[str], left_out: Sequence[str]) -> list[Text]:
    step = document.lead
    sites = _sites(step, width - _LABEL_WIDTH)
    rows = [  # label, content, and the lines that it may take
        ("Advice", _advice(document), _NEXT_STEP_LINES),
        *serving_rows(document.serving),
        ("Steps", _steps(document), 2),
        ("Exposed", _exposure(step), 2),
        *(("" if index else "Where", line, 1) for index, line in enumerate(sites)),
        ("Why", _reasons(step), 2),
        ("Operations", "" if sites or document.hang else _operations(step), 2),
        ("Stragglers", _stragglers(document), 2),
        ("Late hosts", _enqueue_skew(document), 3),
        ("Phases", _other_phases(document), 2),
        ("In no step", _no_step(document), 2),
        ("Reference", _reference(document), 2),
        ("MFU", _mfu(document), 1),
        *(("What if", what_if_phrase(row, document), 2) for row in document.what_if if row.scenario in asked),
    ]
    lines = [_time_line(step)] if step.window_ns else []
    for label, content, most in rows:
        lines += paragraph(content * (label not in left_out), width, label.ljust(_LABEL_WIDTH), most=most)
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
    parts = [
        text(f"{name} {share:.0%}", style)
        for share, name, style in shares
        if round(100 * share) or name not in ("fused", "copies")
    ]
    return text("Time".ljust(_LABEL_WIDTH), "dim") + Text(", ").join(parts)


def _steps(document: Document) -> str:
    steps, ranks = [step for step in document.steps if step.step is not None], plural(len(document.ranks), "rank")
    if not (steps and document.phases):
        return f"{plural(len(steps), 'step') if steps else 'none marked'}, on {ranks}"
    slow = [step.step or 0 for step in steps if step.slow]
    remark = f"; slow: step {number_list(slow, _SLOW_RUNS_SHOWN)}" if slow else ""
    if len(document.phases) > 1:
        return f"{len(steps):,} on {ranks}; figures are for {phase_phrase(document.lead)}{remark}"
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
    whole = f"of {duration(step.comm_ns)} of communication{per(step)}"
    if step.exposed_comm_ns is None:
        return f"{UNKNOWN}, {whole}"
    content = f"{duration(step.exposed_comm_ns)} {whole}"
    if step.overlap_fraction == 0:  # on the ranks where it is known, which may communicate less than the others
        content = f"all {duration(step.exposed_comm_ns)} of communication{per(step)}"
    if step.exposed_wait_ns is None or not step.exposed_comm_ns:
        return content
    rest = step.exposed_comm_ns - step.exposed_wait_ns - (step.exposed_transfer_ns or 0)
    parts = (
        (step.exposed_transfer_ns, "moving data"),
        (step.exposed_wait_ns, "waiting for peers"),
        (rest * (rest > _LEAST_PART * step.exposed_comm_ns), "unknown"),
    )
    return f"{content}: {', '.join(f'{_whole(duration(ns))} {what}' for ns, what in parts if ns)}"


def _whole(words: str) -> str:
    """So that no line ends within them."""
    return words.replace(" ", "\u00a0")


def _reasons(step: Phase) -> str:
    why, total = step.why_exposed, step.exposed_comm_ns
    if not (why and total) or why.unknown_ns == total:
        return ""
    shares = sorted(((getattr(why, f"{name}_ns") / total, name) for name in REASONS), reverse=True)
    shown = [own for own in shares[:2] if own is shares[0] or own[0] >= _LEAST_REASON]
    return ", ".join(
        f"{share:.0%} {'unknown' if name == 'unknown' else f'because {REASON_PHRASES[name]}'}" for share, name in shown
    )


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
        calls = plural(round(count), "call") if count >= _WHOLE_COUNT or count == 1 else f"{count:.2g} calls"
        parts.append(f"{op.op} {calls}" if time is None else f"{op.op} {duration(time)} ({calls})")
    return ", ".join(map(_whole, parts))


def _stragglers(document: Document) -> str:
    stragglers, slowdown = document.stragglers.tails, document.stragglers.slowdown
    if not document.summary.comm_ns:
        return ""
    if stragglers.delay_ns.n:
        content = f"the last rank is late by {_spread(stragglers.delay_ns)}"
        return content + f"; with even ranks the job runs {slowdown or 1:.2f}x as fast" * (
            (slowdown or 1) >= _LEAST_SLOWDOWN
        )
    why = "one rank was recorded" if len(document.ranks) == 1 else "no collective was matched between ranks"
    if stragglers.tail_ratio is None:
        return f"{UNKNOWN}, since {why}"
    # All that one rank can tell of its peers.
    tail = f"{stragglers.tail_ratio:.2f} times its usual time at P99, {stragglers.tail_max:.2f} at most"
    return f"{UNKNOWN}, since {why}; a collective takes {tail} (n={stragglers.tail_n:,})"


def _spread(ns: Distribution) -> str:
    p50, p99, most = (_whole(duration(own)) for own in (ns.p50, ns.p99, ns.max))
    return f"{p50} (P50), {p99} (P99), {most} (max of {plural(ns.n, 'call')})"


def _enqueue_skew(document: Document) -> str:
    if not (document.enqueue_skew and document.enqueue_skew.skew_ns.n):
        return ""
    last = ", ".join(
        f"rank {row.rank} ({plural(row.times_last, 'time')})"
        for row in document.enqueue_skew.last_ranks[:_LAST_RANKS_SHOWN]
    )
    figures = f"the last host is late by {_spread(document.enqueue_skew.skew_ns)}"
    return figures + (f"; most often last: {last}" if last and not document.hang else "")


def _reference(document: Document) -> str:
    own = {gap.op: gap for gap in (document.topology.reference_gaps if document.topology else ())}
    return "; ".join(
        f"{row.op} reaches {bandwidth(gap.busbw_gb_s)} of the benchmark's {bandwidth(gap.reference_gb_s)}"
        if (gap := own.get(row.op))
        else f"{row.op} {UNKNOWN}, against the benchmark's {bandwidth(row.reference_gb_s)}"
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
    return paragraph(f"--json has {listed}" if listed else "", width, "More".ljust(_LABEL_WIDTH))
