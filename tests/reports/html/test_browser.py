"""The pages as a reader meets them, in Chromium."""

import json

import pytest

from commscope import analyze
from commscope.reports.html import render_postmortem, render_report
from commscope.result import units
from sample_traces.simulator import Job, simulate
from tests.command import commscope
from tests.reports.html.analyses import MS, full_analysis

MARKUP = '</script><img src=x><a href="x">%{y}</a><b>&amp;'


def block(page, title):
    return page.locator(".block:visible", has=page.get_by_text(title, exact=True))


def figure(page, label):
    return page.locator("header .figures > div", has=page.get_by_text(label, exact=True))


def column(table, at):
    return table.locator(f"tbody td:nth-child({at})").all_inner_texts()


def point_at(chart, x, y):
    """Moves the mouse to a point given in the axes' units, and returns where that is."""
    chart.scroll_into_view_if_needed()
    box = chart.locator(".nsewdrag").bounding_box()
    (left, right), (bottom, top) = chart.evaluate("c => [c._fullLayout.xaxis.range, c._fullLayout.yaxis.range]")
    where = box["x"] + box["width"] * (x - left) / (right - left), box["y"] + box["height"] * (top - y) / (top - bottom)
    chart.page.mouse.move(*where)
    chart.locator(".hovertext").wait_for()
    return where


def test_the_commands_report_shows_the_figures_of_its_json(show, samples, tmp_path):
    run = commscope("analyze", samples / "moe_8rank_simulated", "--json", "result.json", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    result = json.loads((tmp_path / "result.json").read_text())
    page = show((tmp_path / "commscope-report.html").read_text(encoding="utf-8"))

    assert page.locator("h1").inner_text() == result["verdict"]
    assert page.locator("header .value").all_inner_texts() == [
        f"{result['phases'][0]['exposed_fraction']:.1%}",
        f"{result['phases'][0]['overlap_fraction']:.1%}",
        units.duration(result["stragglers"]["delay_ns"]["p99"]),
        units.duration(result["phases"][0]["duration_ns"]),
    ]
    assert page.locator(".findings").first.locator("li").count() == len(result["findings"]) > 0
    exposed = block(page, "By operation").locator("td.exposed_comm").evaluate_all("c => c.map(c => +c.dataset.order)")
    assert exposed == sorted((op["exposed_comm_ns"] for op in result["ops"]), reverse=True)
    layers = block(page, "By step").locator(".chart").evaluate("chart => chart.data.slice(0, -1).map(t => t.y)")
    heights_ms = [sum(stack) for stack in zip(*layers, strict=True)]
    assert heights_ms == pytest.approx([step["window_ns"] / MS for step in result["steps"]], abs=1e-4)


def test_diff_draws_both_runs_on_one_scale(show, tmp_path):
    runs = tmp_path / "ana"
    runs.mkdir()
    simulate(Job()).write_table(runs / "base.parquet")
    simulate(Job(bytes_scale=3)).write_table(runs / "new.parquet")
    outputs = ("--html", "diff.html", "--json", "diff.json")
    assert commscope("diff", runs / "base.parquet", runs / "new.parquet", *outputs, cwd=tmp_path).returncode == 0
    result = json.loads((tmp_path / "diff.json").read_text())
    page = show((tmp_path / "diff.html").read_text(encoding="utf-8"))

    assert page.locator("h1").inner_text() == result["headline"]
    assert figure(page, "Step time").locator(".value").inner_text() == "+" + units.duration(result["step"]["change_ns"])
    assert page.locator("header > .caption").inner_text() == "Base: base.parquet · New: new.parquet"
    scales = page.locator("#time .chart").evaluate_all("charts => charts.map(chart => chart.layout.yaxis.range)")
    assert scales[0] == pytest.approx(scales[1]) and scales[2] == pytest.approx(scales[3])


def test_tables_sort_by_value_with_unknown_last(show):
    table = block(show(render_report(full_analysis())), "By operation")
    table.get_by_role("button", name="Exposed", exact=True).click()
    assert column(table, 1) == ["all_reduce", "send", "all_gather"]
    table.get_by_role("button", name="Bytes").click()
    assert column(table, 7) == ["2.00 GB", "900 kB", "unknown"]
    table.page.keyboard.press("Enter")
    assert column(table, 7) == ["900 kB", "2.00 GB", "unknown"]
    table.get_by_role("button", name="Operation").click()
    assert column(table, 1) == ["all_gather", "all_reduce", "send"]


def test_a_slow_step_opens_by_click_and_by_keyboard(show):
    page = show(render_report(full_analysis()))
    verdict = page.locator("#steps .lead:visible")
    assert verdict.inner_text() == "Step 102 stalled in name."

    page.mouse.click(*point_at(block(page, "By step").locator(".chart"), 4, 10))
    page.get_by_text("Step 104 stalled").wait_for()
    assert 0 < verdict.bounding_box()["y"] < 300
    page.locator("#step-4 canvas").first.wait_for()

    page.keyboard.press("ArrowLeft")
    assert verdict.inner_text() == "Step 102 stalled in name."


def test_the_heat_map_switches_measure_and_offers_none_that_is_unknown(show):
    page = show(render_report(full_analysis()))
    assert page.locator("#heat [role=tab]").all_inner_texts() == ["Delay caused", "Exposed time"]
    page.get_by_role("tab", name="Exposed time").click()
    chart = page.locator("#heat .chart:visible")
    point_at(chart, 1, 3)
    assert chart.locator(".hovertext .line").all_text_contents() == [
        "Exposed time: 5.00 ms",
        "Rank 3 on name",
        "Step 101",
    ]


def test_markup_stays_text_in_the_page_and_in_tooltips(show):
    page = show(render_report(full_analysis(MARKUP)))
    assert page.locator("h1").inner_text() == f"Rank 1 is late in {MARKUP}."
    assert MARKUP in column(block(page, "By group"), 1)
    for chart, x, y in [
        (block(page, "By rank").locator(".chart"), 0, 10),
        (page.locator("#heat .chart:visible"), 0, 0),
        (page.locator("#bandwidth .chart"), 6, 60),
    ]:
        point_at(chart, x, y)
        assert MARKUP in chart.locator(".hovertext").text_content()
        assert page.locator("img, .chart a, [href=x]").count() == 0


def test_warnings_stand_beside_their_figure_and_findings_link_to_evidence(show):
    page = show(render_report(full_analysis(hung=True)))
    assert "The profilers started apart" in figure(page, "Straggler P99").inner_text()
    assert figure(page, "Overlap").locator(".note").count() == 0
    assert page.locator("header > .note").all_inner_texts() == ["Warning: name is cut short."]
    links = (
        page.locator(".findings").first.locator("li").evaluate_all("all => all.map(li => li.querySelector('a')?.hash)")
    )
    assert links == [
        "#at.1.0.work.14000000.46000000",
        "#at.1.1.host.14000000.44000000",
        "#steps",
        "#prefills",
        "#links",
        "#experts",
        None,
    ]


def test_a_narrow_dark_window_needs_no_sideways_scrolling(show):
    page = show(render_report(full_analysis("k" * 200)), width=380, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != "rgb(255, 255, 255)"


def test_a_long_name_of_a_phase_stays_out_of_its_findings_text(show):
    costs = show(render_report(full_analysis())).locator(".findings li > b")
    costs.locator("small").first.evaluate("unit => unit.textContent = 'of a step with more all_gather calls'")
    assert set(costs.evaluate_all("all => all.map(own => own.scrollWidth - own.clientWidth)")) == {0}


def test_the_first_column_stays_while_a_narrow_table_scrolls(show):
    table = block(show(render_report(full_analysis()), width=380), "By operation")
    first, last = table.locator("tbody td").first, table.locator("tbody td").last
    before = first.bounding_box()["x"], last.bounding_box()["x"]
    table.locator(".scroll").evaluate("box => box.scrollLeft = box.scrollWidth")
    assert first.bounding_box()["x"] == before[0] and last.bounding_box()["x"] < before[1]


def test_copies_lead_where_they_cost_most_and_link_to_the_prefills(show, samples):
    page = show(analyze(samples / "kv_offload_simulated", jobs=1).to_html())
    assert page.locator("h1").inner_text().startswith("KV traffic is exposed")
    assert page.locator("header dt").first.inner_text() == "Exposed copies"
    assert "Exposed copies" in block(page, "Steps as a table").locator("th").all_text_contents()
    assert page.locator(".findings a").first.get_attribute("href") == "#prefills"
    assert block(page, "Prefills").get_attribute("id") == "prefills"


def test_charts_fit_the_paper_when_printed(show):
    analysis = full_analysis()
    page = show(render_postmortem(analysis, analysis.document.postmortems[1]))
    assert page.locator("h1").inner_text() == "Step 104 stalled in name."
    page.evaluate(
        """addEventListener("beforeprint", () => {
            window.printed = [...document.querySelectorAll(".main-svg")].map(svg => svg.clientWidth);
        })"""
    )
    page.pdf(format="A4")
    assert max(page.evaluate("printed")) == 700  # of the 703 between A4's margins


def test_no_fixed_column_covers_the_sentences_of_a_narrow_table(show):
    table = block(show(render_report(full_analysis("a long description " * 4)), width=380), "Savings")
    first = table.locator("tbody td").first
    before = first.bounding_box()["x"]
    table.locator(".scroll").evaluate("box => box.scrollLeft = box.scrollWidth")
    assert first.bounding_box()["x"] < before
