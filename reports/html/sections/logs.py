"""What logs tell: a hang, and how far apart the hosts enqueued their collectives."""

from commscope.model.codes import Concern
from commscope.reports.hang_text import alike_waits, stack_lines, stack_title, whereabouts
from commscope.reports.html.components import caveats, tables
from commscope.reports.html.components.parts import Figure, Figures, Items, Section, Table, Text, first_lines, section
from commscope.result import units
from commscope.result.phrases import sentence
from commscope.result.schema import Document, Hang

_RUNS_IN_FIGURE, _RUNS_IN_CELL = 3, 8  # of consecutive ranks: as many as fit one line there
_MOST_LINES = 30  # of evidence: a screenful


def hang_figures(document: Document, hang: Hang) -> list[Figure]:
    numbers = (("group", hang.group), ("sequence number", hang.seq), ("step", hang.step))
    suspects = _ranks(hang.suspects) if hang.suspects else units.UNKNOWN
    places = [whereabouts(document, hang), hang.function and f"in {hang.function}"]
    where = " ".join(map(sentence, filter(None, places))) or "Where to look first."
    figures = [
        Figure("Suspects", suspects, where if hang.suspects else "The evidence names nobody."),
        Figure("Stuck in", hang.op or units.UNKNOWN, ", ".join(f"{name} {n}" for name, n in numbers if n is not None)),
    ]
    if hang.timed_out_at:
        day, _, time = hang.timed_out_at.partition(" ")
        figures.append(Figure("First timeout", time, f"On {day}, by the log's clock."))
    if hang.behind and hang.behind != hang.suspects:
        figures.append(Figure("Behind", _ranks(hang.behind), "Had not enqueued what others had."))
    if hang.mismatched:
        figures.append(Figure("Mismatched", _ranks(hang.mismatched), "Called something different."))
    return figures


def _ranks(ranks: list[int], most: int = _RUNS_IN_FIGURE) -> str:
    return ("rank " if len(ranks) == 1 else "ranks ") + units.number_list(ranks, most)


def hang_section(document: Document, with_figures: bool) -> Section | None:
    if (hang := document.hang) is None:
        return None
    return section(
        "hang",
        "Hang",
        Text(hang.message, "lead") if hang.message not in document.verdict else None,
        Figures(hang_figures(document, hang)) if with_figures else None,
        _wait_table(hang),
        caveats.partial_counts(document),
        Items("Evidence", first_lines(hang.evidence, _MOST_LINES), "log") if hang.evidence else None,
        *(Items(stack_title(stack), stack_lines(stack), "log") for stack in hang.stacks if stack.frames),
    )


def _wait_table(hang: Hang) -> Table | None:
    return tables.table(
        "Who waits for whom",
        alike_waits(hang),
        tables.words("Waiting", lambda waits: _ranks([wait.rank for wait in waits], _RUNS_IN_CELL)),
        tables.words(
            "For", lambda waits: _ranks(waits[0].waits_for, _RUNS_IN_CELL) if waits[0].waits_for else "not logged"
        ),
        tables.words("Operation", lambda waits: waits[0].op),
        tables.words("Group", lambda waits: waits[0].group),
        tables.number("Sequence number", lambda waits: waits[0].seq),
        kept="first those with a suspect",
    )


def skew_figure(document: Document) -> Figure | None:
    if document.enqueue_skew is None:
        return None
    skew, warnings = document.enqueue_skew.skew_ns, caveats.warnings_on(document, Concern.SKEW)
    return Figure("Enqueue skew P99, host-side", units.duration(skew.p99), tables.spread(skew), warnings)


def skew_section(document: Document, with_figures: bool) -> Section | None:
    if document.enqueue_skew is None or (figure := skew_figure(document)) is None:
        return None
    if document.hang and not with_figures:  # the headline has the figure
        return None
    return section(
        "skew",
        "Enqueue skew",
        Text("Host-side: how far apart the ranks enqueued each collective."),
        Figures([figure]) if with_figures else None,
        caveats.beside(document, Concern.SKEW),
        tables.table(
            "Ranks most often last",
            [] if document.hang else document.enqueue_skew.last_ranks,  # they would be taken for suspects
            tables.number("Rank", "rank"),
            tables.count("Times last", "times_last", "plain"),
        ),
    )
