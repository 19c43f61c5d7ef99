"""From the headline down to the kernel, in Chromium."""

import pytest

from commscope.reports.html import render_report
from tests.analysis.detail.timelines.jobs import AFTER, BEFORE, COLLECTIVE, SITE, analysis_of, training
from tests.reports.html.test_browser import MARKUP, block

MS = 1_000_000
# What the open timeline's canvases are given to write. A canvas holds no text that could be read back.
LABELS = """timeline => {
  const pen = CanvasRenderingContext2D.prototype, write = pen.fillText, labels = [];
  pen.fillText = (text) => labels.push(text);
  built.get(timeline).draw();
  pen.fillText = write;
  return labels;
}"""


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    return render_report(analysis_of(training(), tmp_path_factory.mktemp("steady")))


@pytest.fixture(scope="module")
def stalled(tmp_path_factory):
    return render_report(analysis_of(training(stall=30_000), tmp_path_factory.mktemp("stalled")))


def finding(page, words):
    return page.locator(".findings").first.locator("li", has_text=words)


def fact(card, term):
    return card.locator(f"dt:text-is('{term}') + dd")


def open_timeline(page):
    return page.locator(".timeline:visible")


def shown_ms(timeline):
    """Once the frame that draws the last change has passed."""
    edges = timeline.evaluate("node => new Promise(done => requestAnimationFrame(() => done(node.dataset.range)))")
    return [int(edge) / MS for edge in edges.split(",")]


def point_at(timeline, lane, ms):
    """Moves the mouse there in a rank's own row, and returns its position."""
    (low, high), plot = shown_ms(timeline), lane.locator(".plot")
    plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
    shown_ms(timeline)  # a scroll hides the tooltip, in the next frame
    box = plot.bounding_box()
    where = box["x"] + box["width"] * (ms - low) / (high - low), box["y"] + 8
    timeline.page.mouse.move(*where)
    return where


def drag(timeline, lane, start_ms, end_ms):
    end = point_at(timeline, lane, end_ms)
    point_at(timeline, lane, start_ms)
    timeline.page.mouse.down()
    timeline.page.mouse.move(*end, steps=3)
    timeline.page.mouse.up()


def test_a_finding_leads_to_its_site_and_on_to_the_named_kernel(show, steady, expect):
    page = show(steady)
    finding(page, SITE).get_by_role("link", name="The site").click()
    card = page.locator("#sites .card")
    expect(card).to_be_in_viewport()
    expect(card.locator(".name").first).to_have_text(SITE)
    expect(fact(card, "Why")).to_have_text("nothing runs beside it (100%)")
    expect(page.locator("#sites .boxes span")).to_have_text(
        ["All exposed communication", "forward", "attention", "tp all_reduce"]
    )

    card.get_by_role("link", name="Show in the timeline").click()
    timeline = open_timeline(page)
    details = timeline.locator(".details")
    expect(details.locator(".name")).to_have_text(COLLECTIVE)
    expect(timeline.locator(".selected:visible")).to_be_in_viewport()
    expect(fact(details, "Before it")).to_have_text("gemm<float>(Params) (8.00 ms)")
    expect(fact(details, "After it")).to_have_text(f"{AFTER} (4.00 ms)")
    assert {COLLECTIVE, AFTER} <= set(timeline.evaluate(LABELS))  # both have parentheses

    fact(details, "Before it").get_by_role("link").click()
    expect(details.locator(".name")).to_have_text(BEFORE)
    expect(fact(details, "Launched")).to_contain_text("forward")


def test_an_idle_finding_leads_to_what_the_host_was_doing(show, steady, expect):
    page = show(steady)
    finding(page, "waits for its host").get_by_role("link", name="What the host did").click()
    card = page.locator("#idle .card:visible")
    expect(card).to_be_in_viewport()
    expect(card.locator(".name").first).to_have_text("load_batch")
    card.get_by_role("link", name="Show in the timeline").click()
    details = open_timeline(page).locator(".details")
    expect(details.locator(".name")).to_have_text("Idle for 3.00 ms")
    expect(fact(details, "Host was in")).to_have_text("load_batch")


def test_a_wait_leads_from_the_table_to_the_late_rank_and_a_culprit_to_its_stall(show, stalled, expect):
    page = show(stalled)
    block(page, "The most exposed collectives").get_by_role("link").first.click()
    timeline = open_timeline(page)
    details = timeline.locator(".details")
    expect(fact(details, "Waiting")).to_have_text("30.0 ms for rank 1; transfer 5.00 ms")
    expect(timeline.locator(".overlay path").first).to_be_attached()
    fact(details, "Waiting").get_by_role("link").click()
    expect(fact(details, "Waiting")).to_contain_text("this rank came last")

    finding(page, "Rank 1 costs").get_by_role("link", name="Rank 1 in the timeline").click()
    expect(details.locator(".name")).to_have_text("save_checkpoint")
    expect(fact(details, "Device")).to_have_text("idle for 30.0 ms of that")


def test_a_rank_opens_and_its_bars_have_names_on_hover_and_by_search(show, stalled, expect):
    page = show(stalled)
    timeline = open_timeline(page)
    lane = timeline.locator(".lane", has_text="rank 0").first
    point_at(timeline, lane, 5)
    expect(page.locator(".tooltip p").first).to_have_text(BEFORE)
    lane.get_by_role("button", name="rank 0").click()
    assert sorted(lane.locator(".gutter span").all_inner_texts()) == ["main", "stream 20", "stream 7"]

    timeline.get_by_role("searchbox").fill("layer_NORM")
    page.keyboard.press("Enter")
    expect(timeline.locator(".details .name")).to_have_text(AFTER)


def test_both_steps_zoom_together_keep_their_labels_and_cannot_be_left(show, stalled):
    page = show(stalled)
    timeline = open_timeline(page)
    whole, (slow, typical) = (
        shown_ms(timeline),
        (view.locator(".lane").first for view in timeline.locator(".view").all()),
    )
    drag(timeline, slow, 17, 19)
    assert shown_ms(timeline) == pytest.approx([17, 19], abs=0.1)
    # The stall of the slow step and the last kernel of the typical one both start off screen.
    assert {"save_checkpoint", AFTER} <= set(timeline.evaluate(LABELS))
    assert BEFORE not in " ".join(timeline.evaluate(LABELS))

    timeline.get_by_role("button", name="Reset").click()
    drag(timeline, typical, 1, 19)
    for key, edge in (("ArrowRight", 1), ("ArrowLeft", 0)):
        timeline.locator(".views").focus()
        for _ in range(12):
            page.keyboard.press(key)
        low, high = shown = shown_ms(timeline)
        assert shown[edge] == whole[edge] and high - low == pytest.approx(18, abs=0.2)
    for _ in range(3):
        page.keyboard.press("-")
    assert shown_ms(timeline) == whole


def test_markup_in_a_name_stays_text_in_trees_and_timelines(show, tmp_path, expect):
    page = show(render_report(analysis_of(training(span=MARKUP, after=MARKUP), tmp_path)))
    expect(page.locator("#idle .card:visible .name").first).to_have_text(MARKUP)
    expect(fact(page.locator("#sites .card"), "After it")).to_contain_text(MARKUP)
    page.locator("#sites .card").get_by_role("link", name=MARKUP).click()
    timeline = open_timeline(page)
    expect(timeline.locator(".details .name")).to_have_text(MARKUP)
    assert any(label.startswith(MARKUP[:20]) for label in timeline.evaluate(LABELS))
    point_at(timeline, timeline.locator(".lane.open").first, sum(shown_ms(timeline)) / 2)
    expect(page.locator(".tooltip")).to_be_visible()
    assert page.locator("img, [href=x]").count() == 0
