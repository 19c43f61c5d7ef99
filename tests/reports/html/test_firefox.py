"""The pages draw in Firefox too."""

import pytest

from commscope.diffing.diff import diff_runs
from commscope.reports.html import render_diff, render_postmortem, render_report
from commscope.reports.trend.html import render_html
from commscope.trending.trend import trend_of
from tests.analysis.detail.timelines.jobs import analysis_of, training
from tests.comparison.runs import steps_run
from tests.reports.html import marionette

SHOWN = "[...document.querySelectorAll('{}')].filter(node => node.offsetWidth)"
CHARTS, CANVASES = SHOWN.format(".chart"), SHOWN.format(".plot canvas")
CHARTS_DRAWN = f"{CHARTS}.length && {CHARTS}.every(chart => chart.querySelector('.trace, .hm'))"
IS_PAINTED = "canvas => canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean)"
LANES_DRAWN = f"{CANVASES}.length && {CANVASES}.every({IS_PAINTED})"


@pytest.fixture(scope="module")
def visit(firefox, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")

    def open_page(name, html):
        (folder / f"{name}.html").write_text(html, encoding="utf-8")
        driver.call("Navigate", url=(folder / f"{name}.html").as_uri())
        return driver

    with marionette.started(firefox, tmp_path_factory.mktemp("profile")) as driver:
        yield open_page


def test_a_report_and_a_postmortem_draw_and_a_link_opens_its_evidence(visit, tmp_path):
    analysis = analysis_of(training(stall=30_000), tmp_path)
    page = visit("report", render_report(analysis))
    assert page.wait_for(f"{CHARTS_DRAWN} && {LANES_DRAWN} && {SHOWN.format('.boxes button')}.length")
    page.call(
        "ElementClick",
        id=next(iter(page.call("FindElement", using="partial link text", value="Rank 1 in the").values())),
    )
    assert page.wait_for(f"{SHOWN.format('.details .name')}[0]?.textContent") == "save_checkpoint"

    page = visit("postmortem", render_postmortem(analysis, analysis.document.postmortems[0]))
    assert page.wait_for(f"{CHARTS_DRAWN} && {LANES_DRAWN}")


def test_a_diff_and_a_trend_draw(visit):
    base, new = steps_run([20] * 3), steps_run([30] * 3)
    assert visit("diff", render_diff(diff_runs(base, new), base.document, new.document)).wait_for(CHARTS_DRAWN)
    assert visit("trend", render_html(trend_of([base] * 3 + [new] * 3))).wait_for(CHARTS_DRAWN)
