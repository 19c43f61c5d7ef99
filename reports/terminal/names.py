"""The table that `commscope names` prints."""

from collections.abc import Sequence

from commscope.analysis.metrics.kernel_names import Name, Names
from commscope.model.notes import Note
from commscope.reports.escaping import plain_text
from commscope.reports.terminal.console import make_console, text
from commscope.result.units import duration, shorten

_HEADINGS = ("Total", "Count", "Kind", "Operation", "Rule", "Name")
_FIGURES = _HEADINGS.index("Kind")  # the columns before it are aligned to the right
_CONTEXT = ("host", "step")
_MOST_CONTEXT_ROWS = 20  # thousands of host spans would scroll the work off the screen
_LEAST_NAME_WIDTH = 30  # a shorter piece of a name tells nothing, so the line runs over instead


def print_names(names: Names) -> None:
    """Work first, since only it is measured. Piped, no name is cut or left out, so that it can be searched."""
    console = make_console()
    context = [name for name in names.names if name.kind in _CONTEXT]
    shown = context[:_MOST_CONTEXT_ROWS] if console.is_terminal else context
    sections = (
        ("Work, added up over all ranks", [name for name in names.names if name.kind not in _CONTEXT]),
        ("Host spans and step markers, which fall in no bucket", shown),
    )
    for title, rows in sections:
        if rows:
            heading, *lines = _lines(rows, console.size.width if console.is_terminal else None)
            console.print(text(title, "bold"), text(heading, "dim"), sep="\n", soft_wrap=True)
            console.file.write("\n".join(lines) + "\n\n")
    if len(shown) < len(context):
        console.print(text(f"{len(context) - len(shown):,} more host spans: pipe the output, or use --json."))
    console.print(text("With no rule (-), the kind is the one that the input states, or the default for its format."))
    console.print(text("To change a kind, use --comm REGEX, --compute REGEX or rules in commscope.toml."))
    print_warnings(names.notes)


def print_warnings(notes: Sequence[Note], to_stderr: bool = False) -> None:
    for note in notes:
        if note.severity == "warning":
            make_console(to_stderr).print(text(f"Warning: {note.message}", "yellow"), soft_wrap=True)


def _lines(names: Sequence[Name], width: int | None) -> list[str]:
    rows = [
        _HEADINGS,
        *(
            (duration(n.total_ns), f"{n.count:,}", n.kind, n.op or "-", plain_text(n.rule or "-"), n.name)
            for n in names
        ),
    ]
    widths = [max(len(row[column]) for row in rows) for column in range(len(_HEADINGS) - 1)]
    lines = []
    for *cells, name in rows:
        lead = "  ".join(
            cell.rjust(widths[i]) if i < _FIGURES else cell.ljust(widths[i]) for i, cell in enumerate(cells)
        )
        room = len(name) if width is None else max(width - len(lead) - 2, _LEAST_NAME_WIDTH)
        lines.append(f"{lead}  {shorten(plain_text(name), room)}")
    return lines
