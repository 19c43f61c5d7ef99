from commscope.monitoring.course import course_of
from commscope.monitoring.run import MonitoredRun
from commscope.reports.monitoring.html import render_html
from sample_traces.simulator.step_logs import Logs


def test_a_click_on_an_incident_opens_its_evidence_whose_text_stays_text(show, tmp_path):
    name = "<img src=x onerror=alert(1)>"
    Logs(ranks=100).delay(70, 90, 800, function=name).delay(3, 150, 200, last=199, timer="loader").write(tmp_path)
    status = (run := MonitoredRun(str(tmp_path))).refresh()
    course = course_of(run, status)
    assert [(own[0], own[1]) for own, row in zip(course.heat.rows, course.heat.caused_ns, strict=True) if any(row)] == [
        (3, 5),
        (70, 71),
    ]
    page = show(render_html(status, course))
    assert "Rank 3 " in page.locator("#evidence .lead:visible").inner_text()
    page.locator("#pace .scatterlayer .point").first.click(force=True)
    assert name in page.locator("#evidence .lead:visible").inner_text()
