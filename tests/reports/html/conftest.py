import pytest

from commscope.reports.html import render_report
from tests.analysis.detail.timelines.jobs import analysis_of

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser(chromium):
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture
def show(browser, tmp_path):
    """Opens HTML offline, with its charts drawn. The test fails on any console message, error or request."""
    contexts, trouble = [], []

    def open_page(html, width=1200, **options):
        path = tmp_path / f"report{len(contexts)}.html"
        path.write_text(html, encoding="utf-8")
        contexts.append(browser.new_context(offline=True, viewport={"width": width, "height": 900}, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: message.type in ("error", "warning") and trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("request", lambda request: request.url.startswith((path.as_uri(), "data:")) or trouble.append(request))
        page.goto(path.as_uri())
        for chart in page.locator(".chart:visible").all():
            chart.locator(".main-svg").first.wait_for(state="attached")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert trouble == []


@pytest.fixture
def follow(show, tmp_path):
    """Opens the report of some rows, and clicks a link of one finding."""

    def open_link(rows, code, phase=None, link="in the timeline", **options):
        analysis = analysis_of(rows, tmp_path, **options)
        place = [(own.code, own.phase) for own in analysis.document.findings].index((code, phase))
        page = show(render_report(analysis))
        page.locator(".findings > li").nth(place).get_by_role("link", name=link).first.click()
        return page

    return open_link
