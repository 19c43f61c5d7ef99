"""What can be checked without a browser."""

import json
import re
import subprocess
import sys

import msgspec
import pytest

import commscope
from commscope.model.codes import NoteCode
from commscope.model.notes import noted
from commscope.reports.escaping import without_home_paths
from commscope.reports.html import render_postmortem, render_report
from commscope.reports.html.sections.breakdown import condense, mean_buckets
from commscope.result import schema
from commscope.result.report_data import Analysis
from tests.reports.html.analyses import MS, full_analysis, times


def own_part(html):
    """The page and its data, without its scripts."""
    return html[html.index("<body>") : html.index("<script>")]


def sections(html):
    return re.findall(r'<section id="(.*?)">', own_part(html))


def data(html, name):
    return json.loads(re.search(f'<script type="application/json" id="{name}">(.*?)</script>', html)[1])


def rows(html, title):
    table = html.partition(f"<summary>{title}</summary>")[2].partition("</table>")[0]
    return [re.findall(r"<td.*?>(.*?)</td>", row) for row in table.split("<tr>")[2:]]


def charts(html):
    return data(html, "charts")


def dead_links(html):
    """Those that lead to no element, no box of a tree and no lane of a timeline."""
    page, trees = own_part(html), json.dumps(data(html, "trees"))
    targets = {*re.findall(r'href="#(.*?)"', page), *re.findall(r'"link": "(.*?)"', trees)}
    known = {*re.findall(r' id="(.*?)"', page), *re.findall(r'"ids": \["(.*?)"', trees)}
    views = (data(html, "timelines") or {"views": []})["views"]
    lanes = tuple(f"at.{at}.{lane}." for at, view in enumerate(views) for lane in range(len(view["lanes"])))
    known |= {f"rank{lane.removeprefix('at').rstrip('.')}" for lane in lanes}
    return {target for target in targets - known if not target.startswith(lanes)}


def test_runs_of_neighbours_break_at_outliers():
    assert condense(3, {1}) == [[0], [1], [2]]
    assert condense(500, {7})[:4] == [[0, 1, 2, 3, 4], [5, 6], [7], [8, 9]]


def test_exposed_time_splits_into_waiting_transfer_and_the_unmatched_rest():
    row = schema.Times(exposed_comm_ns=10 * MS, exposed_wait_ns=3 * MS, exposed_transfer_ns=2 * MS)
    buckets = mean_buckets([row, schema.Times()])  # a rank with unknown exposure is not a zero
    assert [buckets[key] for key in ("exposed_wait", "exposed_transfer", "exposed_comm")] == [3 * MS, 2 * MS, 5 * MS]


def test_a_huge_run_stays_small_keeps_its_outliers_and_says_so():
    analysis = full_analysis("<kernel>" * 40, ranks=50_000, steps=10_000, slow=range(7, 10_000, 500))
    analysis.document.ranks[31_337] = schema.Rank(rank=31_337, **times(17, 0, 10_000))
    html = render_report(analysis)
    assert len(html.encode()) < 10_000_000
    by_step, by_rank = charts(html)[:2]
    assert "31337" in by_rank["ticks"] and len(by_rank["ticks"]) < 300
    assert {str(100 + step) for step in range(7, 10_000, 500)} <= set(by_step["ticks"])
    for admission in ("Of 50,000 ranks, outliers", "Of 10,000 steps, outliers", "of 50,000 rows"):
        assert admission in html


@pytest.mark.parametrize(
    "path",
    [
        *("/home/ana/train.py(7): step", r"C:\Users\ana\train.py", "/Users/ana/train.py"),
        *("/scratch/ana/moe/train.py(7): step", "/nfs/homes/ana/train.py(7): call"),
    ],
)
def test_home_paths_are_left_out(path):
    analysis, hung = full_analysis(path), render_report(full_analysis(path, hung=True))
    for html in (render_report(analysis), hung, render_postmortem(analysis, analysis.document.postmortems[0])):
        page = html[: html.index("<script>")]
        assert "train.py" in page and not re.search(r"\bana\b", page)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("in /tmp/torchinductor_ana/ob/cob.py(7): call", "in …/cob.py(7): call"),
        ("/fsx/ana/projects/mo… took 3 ms", "…/mo… took 3 ms"),
        *((same, same) for same in ("torch/nn/modules/module.py(9): f", "/job:worker/device:GPU:0", "/model/layer/0")),
    ],
)
def test_only_the_folders_of_absolute_source_paths_are_left_out(text, shown):
    assert without_home_paths(text) == shown


def test_unprintable_text_can_be_saved():
    page = own_part(render_report(full_analysis("a\x00\x1b\u202e\udc80b"))).encode()
    assert "a\ufffd\ufffd\ufffd\ufffdb".encode() in page


def test_one_rank_with_no_steps_and_no_communication_has_no_empty_parts():
    busy = {"window_ns": MS, "compute_ns": MS, "comm_ns": 0, "exposed_comm_ns": 0, "exposed_fraction": 0.0}
    document = schema.Document(
        summary=schema.Summary(**busy, step_ns=MS),
        ranks=[schema.Rank(rank=0, **busy)],
        steps=[schema.Step(step=None, duration_ns=MS, **busy)],
    )
    html = render_report(Analysis(document))
    assert sections(html) == ["inputs", "definitions"]
    for reason in ("No communication was recorded", "two or more ranks", "No steps are marked"):
        assert reason in html


def test_logs_alone_lead_with_the_hang_and_carry_no_plotly():
    full = full_analysis(hung=True).document
    document = schema.Document(summary=schema.Summary(), ranks=[schema.Rank(rank=0), schema.Rank(rank=1)])
    html = render_report(Analysis(msgspec.structs.replace(document, hang=full.hang)))
    assert sections(html) == ["hang", "inputs", "definitions"]
    assert re.search(r'<dt>(.*?)</dt><dd class="value">(.*?)<', html).groups() == ("Suspects", "rank 1")
    assert len(html) < 50_000


def log_page(**fields):
    """Eight ranks made 11 calls between them, by flight recorders that had wrapped around."""
    skew = schema.EnqueueSkew(
        skew_ns=schema.Distribution(n=1, p50=1, p99=1, max=1), last_ranks=[schema.LateRank(rank=3, times_last=1)]
    )
    document = schema.Document(
        summary=schema.Summary(),
        ranks=[schema.Rank(rank=rank) for rank in range(8)],
        clocks=[schema.Clock(rank=rank, offset_ns=None, error_ns=None) for rank in range(8)],
        ops=[schema.Op(op="all_reduce", count=11 / 8)],
        enqueue_skew=skew,
        notes=[
            noted(NoteCode.PARTIAL_LOG, "Counts are partial."),
            noted(NoteCode.DROPPED_EVENTS, "Left out lines.", 63),
        ],
        **fields,
    )
    return own_part(render_report(Analysis(document))).partition('<section id="notes">')[0:3:2]


def test_logs_show_no_fraction_of_a_call_no_unknown_clocks_and_one_warning_as_one():
    body, appendix = log_page()
    assert rows(body, "By operation") == [["all_reduce", "about 1"]]
    assert "Counts are partial." in body and "most often last" in body
    assert "<b>Warning:</b> Left out lines. Number affected: 63." in body
    assert "Clock offsets" not in appendix


def test_a_hang_is_not_buried_under_counts_and_says_that_they_are_partial():
    body, _ = log_page(hang=full_analysis(hung=True).document.hang)
    assert "Operations" not in body and "most often last" not in body
    assert "Counts are partial." in body


def test_exposure_under_a_hang_is_not_given_as_time_a_step():
    card = re.search("<dt>Exposed communication</dt>.*?</div>", render_report(full_analysis(hung=True)))[0]
    assert "30.0 ms of 120 ms" in card and "Well-tuned" not in card


def test_advice_follows_the_findings_with_its_saving_and_its_site():
    top = own_part(render_report(full_analysis("bucket_cap_mb"))).partition("</header>")[0]
    advice = top.partition("<h3>Findings</h3>")[2].partition("<h3>What to change</h3>")[2]
    for words in ("≤ 1.00 ms", "Set bucket_cap_mb", "Saving: An upper bound.", '<a href="#site-2">The site'):
        assert words in advice


def test_the_benchmark_is_a_dashed_curve_in_the_colour_of_its_operation():
    html = render_report(full_analysis(slow=()))
    *measured, benchmark = next(
        chart["data"] for chart in charts(html) if chart["layout"]["xaxis"].get("type") == "log"
    )
    assert (benchmark["x"], benchmark["y"]) == ([10**5, 10**7], [90, 120])  # 8 bytes is far from the run's sizes
    assert [trace["x"] for trace in measured] == [[10**4], [10**6], [10**8]]  # too far apart to be joined
    assert benchmark["line"] == measured[0]["line"] | {"dash": "dash"}
    assert rows(html, "Against the benchmark") == [["all_reduce", "60.0 GB/s", "100 GB/s", "60.0%", "12.0 ms"]]


def test_the_tail_ratio_has_no_card():
    analysis = full_analysis()
    stragglers = msgspec.structs.replace(analysis.document.stragglers, tail_ratio=247, tail_max=300, tail_n=9)
    html = render_report(Analysis(msgspec.structs.replace(analysis.document, stragglers=stragglers), analysis.visuals))
    assert not re.search(r'class="value">247', html) and "the slowest 1% of calls last at least 247" in html


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ("torch/rocm_merged_all", {"time", "heat", "steps", "stragglers", "operations"}),
        ("torch/vllm_b200_symm_mem", {"steps", "operations", "serving"}),
        ("ascend/qwen3_pp2dp2_4rank", {"time", "links"}),
        ("logs/flight_recorder_stall", {"hang"}),
    ],
)
def test_real_runs_get_their_sections_and_no_dead_link(corpus, run, expected):
    html = commscope.analyze(corpus / run).to_html()
    assert expected <= set(sections(html))
    assert dead_links(html) == set()
    assert not re.search(r"\b(None|nan|inf)\b(?!</dd><dd>No rank)", own_part(html).partition("</main>")[0])


def test_rendering_imports_neither_plotlys_figures_nor_pandas(samples):
    code = (
        "import sys, commscope; commscope.analyze(sys.argv[1]).to_html();"
        "print(sorted({'plotly.basedatatypes', 'pandas'} & set(sys.modules)))"
    )
    run = subprocess.run([sys.executable, "-c", code, samples / "gloo_4rank"], capture_output=True, text=True)
    assert run.stdout == "[]\n", run.stderr
