"""An account in sections, laid out for the terminal or as Markdown."""

from collections.abc import Sequence

from msgspec import Struct

from commscope.reports.escaping import markdown_text, without_home_paths
from commscope.reports.terminal.console import LABEL_CELL_WIDTH, make_console, table, text
from commscope.reports.terminal.summary import paragraph
from commscope.result.units import shorten


class Section(Struct, frozen=True):
    title: str
    items: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()  # under the headings in the first row
    names: int = 1  # columns that hold text; the rest hold figures


class WriteUp(Struct, frozen=True):
    title: str
    lead: str
    sections: Sequence[Section]

    def print(self) -> None:
        console = make_console()
        for line in paragraph(self.lead, console.width, style="bold"):
            console.print(line)
        for section in self._filled():
            console.print()
            console.print(text(section.title, "cyan"))
            for line in (line for item in section.items for line in paragraph(item, console.width, "- ")):
                console.print(line)
            if section.rows:
                grid = table(*section.rows[0], names=section.names)
                for row in section.rows[1:]:
                    grid.add_row(*(text(shorten(cell, LABEL_CELL_WIDTH)) for cell in row))
                console.print(grid)

    def markdown(self) -> str:
        def safe(content: str) -> str:
            return markdown_text(without_home_paths(content))

        lines = [f"# {self.title}", "", safe(self.lead)]
        for section in self._filled():
            lines += ["", f"## {safe(section.title)}", "", *(f"- {safe(item)}" for item in section.items)]
            if rows := [f"| {' | '.join(map(safe, row))} |" for row in section.rows]:
                rule = "|---" * section.names + "|---:" * (len(section.rows[0]) - section.names) + "|"
                lines += [rows[0], rule, *rows[1:]]
        return "\n".join(lines) + "\n"

    def _filled(self) -> list[Section]:
        return [section for section in self.sections if section.items or section.rows]
