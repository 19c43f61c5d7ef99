"""Each kind of finding leads to evidence of its own rank and step, in Chromium. Times are in microseconds."""

import re

import pytest

from commscope.reports.html import render_report
from tests.analysis.detail.timelines.jobs import SLOW_STEP, analysis_of, training
from tests.analysis.diagnoses.test_stages_and_links import pipeline_rows
from tests.reports.html.test_exploring import fact, finding, open_timeline, shown_ms
from tests.timelines import comm, compute, event, host


def job(plan, ranks=3, steps=8):
    """In lockstep. `plan(rank, step)` lists (kind, microseconds, name); a collective lasts so long once all are in."""
    rows, now, seq = [], [0] * ranks, 0
    for step in range(steps):
        for parts in zip(*(plan(rank, step) for rank in range(ranks)), strict=True):
            last, seq = max(now), seq + 1
            for rank, (kind, length, name) in enumerate(parts):
                start, own = now[rank], {"step": step, "launch": now[rank], "thread": "main", "name": name}
                now[rank] = (last if kind == "comm" else start) + length
                if kind == "comm":
                    rows.append(comm(start, now[rank], rank, group="dp", seq=seq, bytes=length, stream="20", **own))
                elif kind == "host":
                    rows += [host(name, start, now[rank], rank, stream="main")] * bool(length)
                elif kind == "queued":
                    rows.append(compute(now[rank] - 10, now[rank], rank, stream="7", **own))
                else:
                    copied = {"direction": name, "bytes": 10**8} if kind == "copy" else {}
                    rows.append(event(kind, start, now[rank], rank, stream="7", **own, **copied))
    return rows


WORK, SYNC = ("compute", 10_000, "gemm"), ("comm", 1000, "allreduce")
# By the finding's code: the job, and what its link must open: the bar's name, its rank, its steps and its length.
CASES = {
    "straggler": (
        lambda rank, step: [("compute", 40_000 if rank == 2 and step in (3, 6) else 10_000, "gemm"), SYNC],
        ("gemm", "2", "[36]", "40.0 ms"),
    ),
    "exposed_comm": (  # one call in six is long, and is most of the cost
        lambda rank, step: [
            WORK,
            ("comm", 6000, "allreduce"),
            *[("compute", 100, "add"), ("comm", 33, "allreduce")] * 5,
        ],
        ("allreduce", r"\d", r"\d", "6.00 ms"),
    ),
    "exposed_h2d": (  # the longest copy goes the other way, and rank 1 has the most
        lambda rank, step: [("copy", 3000 + 100 * (rank == 1), "h2d"), WORK, ("copy", 5000, "d2h"), SYNC],
        ("h2d", "1", r"\d", "3.10 ms"),
    ),
    "exposed_d2h": (
        lambda rank, step: [("copy", 5000, "h2d"), WORK, ("copy", 3000 + 100 * (rank == 2), "d2h"), SYNC],
        ("d2h", "2", r"\d", "3.10 ms"),
    ),
    "idle": (  # a longer stall in one step is not what the finding is of
        lambda rank, step: [SYNC, ("host", 5000, "load"), WORK, ("host", 9000 * (step == 4), "save"), WORK],
        ("Idle for 5.00 ms", r"\d", r"\d", ""),
    ),
    "queued_work": (lambda rank, step: [WORK, ("queued", 4010, "add"), SYNC], ("Idle for 4.00 ms", r"\d", r"\d", "")),
}


def assert_opens(expect, page, name, rank, steps, length):
    details = open_timeline(page).locator(".details")
    expect(details.locator(".name")).to_have_text(name)
    expect(fact(details, "Where")).to_have_text(re.compile(rf"^Rank {rank}\b.* in step {steps}\b.*{length}$"))
    expect(open_timeline(page).locator(".selected:visible")).to_be_in_viewport()


@pytest.mark.parametrize("code", CASES)
def test_a_finding_opens_a_typical_example_on_its_rank_and_in_its_steps(follow, expect, code):
    plan, wanted = CASES[code]
    assert_opens(expect, follow(job(plan), code), *wanted)


def test_a_pipeline_bubble_opens_a_wait_of_the_lighter_stage(follow, expect):
    page = follow(pipeline_rows([10_000, 10_000, 30_000, 30_000]), "pipeline_bubble")
    assert_opens(expect, page, "comm", "[01]", r"\d", "30.1 ms")


def test_a_finding_of_a_lesser_phase_opens_a_step_of_that_phase(follow, expect):
    rows = job(
        lambda rank, step: [("compute", 20_000, "gemm"), ("comm", 9000 if step in (2, 7) else 700, "allreduce")],
        steps=12,
    )
    for step, rank in ((step, rank) for step in range(12) for rank in range(3)):
        own = [row for row in rows if (row["step"], row["timeline"]) == (step, rank)]
        start, end = own[0]["start_ns"] / 1000, (own[-1]["start_ns"] + own[-1]["duration_ns"]) / 1000
        name = "step[EXTEND bs=1 toks=4096]" if step in (2, 7) else "step[DECODE bs=32]"
        rows.append(event("step", start, end, rank, name, step=step))
    assert_opens(expect, follow(rows, "exposed_comm", "prefill"), "allreduce", r"\d", "[27]", "9.00 ms")


def test_exposure_apart_from_waiting_opens_a_call_that_did_not_wait(follow, expect):
    rows = job(lambda rank, step: [("compute", 30_000 if rank == 1 else 10_000, "gemm"), ("comm", 4000, "allreduce")])
    assert_opens(expect, follow(rows, "exposed_comm"), "allreduce", "1", r"\d", "4.00 ms")


def test_a_slow_step_with_no_culprit_opens_that_step(follow, expect):
    page = follow(
        job(lambda rank, step: [WORK, ("host", 50_000 * (step == 4), "save"), WORK, SYNC]), "slow_step", link="Step 4"
    )
    expect(open_timeline(page).locator(".view h3").first).to_contain_text("Step 4")


def test_a_late_host_opens_its_own_thread_and_its_own_tree(follow, expect):
    rows = training(stall=30_000)
    start = next(row["start_ns"] for row in rows if row["name"] == "save_checkpoint") / 1000
    rows.append(host("save_checkpoint", start - 2000, start + 40_000, 1, stream="background"))
    page = follow(rows, "straggler")
    assert_opens(expect, page, "save_checkpoint", "1, main", SLOW_STEP, "30.0 ms")

    finding(page, "Rank 1 costs").get_by_role("link", name="What its host was doing").click()
    expect(page.locator("#idle .boxes:visible span").first).to_have_text(f"Rank 1 idle in step {SLOW_STEP}")
    expect(fact(page.locator("#idle .card:visible"), "Idle").first).to_contain_text("30.0 ms")  # not the mean, 15 ms


def test_a_culprit_that_no_span_explains_opens_its_own_rank(follow, expect):
    rows = job(lambda rank, step: [WORK, ("host", 30_000 * (rank == 2 and step == 4), "unseen"), WORK, SYNC])
    timeline = open_timeline(follow([row for row in rows if row["name"] != "unseen"], "straggler"))
    expect(timeline.locator(".view", has=timeline.page.locator(".lane.open")).locator("h3")).to_contain_text("Step 4")
    expect(timeline.locator(".lane.open .rank")).to_contain_text("rank 2")


def test_a_link_forgets_the_last_zoom_and_selection(follow, expect):
    page = follow(training(stall=30_000), "straggler")
    timeline = open_timeline(page)
    timeline.get_by_role("button", name="Reset").click()
    whole = shown_ms(timeline)
    timeline.get_by_role("button", name="Zoom in").click()
    page.evaluate(f"location.hash = 'step-{SLOW_STEP}'")
    expect(timeline.locator(".details")).to_be_hidden()
    assert shown_ms(timeline) == whole


def test_a_search_finds_what_only_another_step_has(show, tmp_path, expect):
    def plan(rank, step):
        return [
            WORK,
            ("host", {3: 60_000, 6: 40_000}.get(step, 0) * (rank == 1), f"pause_{'abcdefgh'[step]}"),
            WORK,
            SYNC,
        ]

    page = show(render_report(analysis_of(job(plan), tmp_path)))
    open_timeline(page).get_by_role("searchbox").fill("pause_g")
    page.keyboard.press("Enter")
    assert_opens(expect, page, "pause_g", "1", "6", "40.0 ms")
    expect(open_timeline(page).get_by_role("searchbox")).to_be_focused()


def test_an_annotation_is_not_nested_under_the_frames_that_entered_it(show, tmp_path):
    page = show(render_report(analysis_of(training(), tmp_path)))
    spans = {"run": (0, 100), "__enter__": (1, 4), "enter_op": (2, 4), "step": (3, 90), "model": (5, 80)}
    rows = page.evaluate(
        "bars => stackRows({bars}, null, true).map(row => row.map(bar => bar.name))",
        [{"name": name, "start": start, "end": end} for name, (start, end) in spans.items()],
    )
    assert rows == [["run"], ["__enter__", "step"], ["enter_op", "model"]]


def test_many_layers_are_told_apart_by_their_numbers(show, tmp_path):
    def plan(rank, step):
        return [part for _ in range(36) for part in (("compute", 500, "gemm"), SYNC)]

    rows = job(plan, ranks=2, steps=3)
    for at, row in enumerate([row for row in rows if row["kind"] == "comm"]):
        start, name = row["start_ns"] / 1000, f"nn.Module: TransformerBlock_{at // 2 % 36}"
        rows.append(host(name, start - 5, start + 5, row["timeline"], stream="main"))
    page = show(render_report(analysis_of(rows, tmp_path)))
    assert sorted(map(int, page.locator("#sites .boxes small:visible").all_inner_texts())) == list(range(36))
