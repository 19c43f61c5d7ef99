"""Self-contained HTML pages. Each module builds some of the parts in parts.py, and page.py writes them out."""

from commscope.reports.html import breakdown, caveats, overview
from commscope.reports.html.page import render_page
from commscope.reports.html.parts import Page, present
from commscope.visuals import Analysis


def render_report(analysis: Analysis) -> str:
    document = analysis.document
    sections = [section for section in [breakdown.time_section(document, {})] if section]
    opening = present(
        overview.headline(document),
        caveats.general_warnings(document),
        breakdown.stack(document.summary),
        overview.findings(document, sections),
    )
    return render_page(Page(overview.facts(document), document.verdict, opening, sections))
