"""Pipelines, and what is said of sizes and links. Times are in microseconds."""

import pytest
from msgspec.structs import replace

from commscope.reports.html.sections.network import link_section
from commscope.result.schema import Document, LinkRate, Summary, Topology
from tests.timelines import US, analyze_rows, comm, compute


def pipeline_rows(work):
    """Ranks 0 and 1 feed ranks 2 and 3, which answer. `work` has each rank's compute in each of four steps."""
    rows = []
    for step in range(4):
        for first, last in ((0, 2), (1, 3)):
            now, own = step * (work[first] + work[last] + 200), {"step": step, "group": f"pp{first}", "bytes": 1000}
            sent, back = now + work[first], now + work[first] + 100 + work[last]
            rows += [
                compute(now, sent, first, name="embed", step=step),
                comm(sent, sent + 100, first, "send", seq=2 * step, **own),
                comm(now, sent + 100, last, "recv", seq=2 * step, **own),
                compute(sent + 100, back, last, name="loss", step=step),
                comm(back, back + 100, last, "send", seq=2 * step + 1, **own),
                comm(sent + 100, back + 100, first, "recv", seq=2 * step + 1, **own),
            ]
    return rows


def test_stages_are_in_the_order_of_their_transfers_whatever_their_ranks():
    numbers = {0: 3, 1: 0, 2: 1, 3: 2}
    rows = [row | {"timeline": numbers[row["timeline"]]} for row in pipeline_rows([10_000, 10_000, 30_000, 30_000])]
    assert [stage.ranks for stage in analyze_rows(rows).topology.stages] == [[0, 3], [1, 2]]


def test_the_heaviest_stage_is_named_with_its_ranks():
    result = analyze_rows(pipeline_rows([10_000, 10_000, 30_000, 30_000]))
    assert [(stage.ranks, stage.compute_ns) for stage in result.topology.stages] == [
        ([0, 1], 10_000 * US),
        ([2, 3], 30_000 * US),
    ]
    bubble = next(finding for finding in result.findings if finding.code == "pipeline_bubble")
    assert bubble.message.endswith(
        "The heaviest stage (ranks 2, 3) computes for 30.0 ms a step, and the lightest (ranks 0, 1) for 10.0 ms."
    )


@pytest.mark.parametrize("last", [10_200, 30_000], ids=["even", "one slow device"])
def test_no_stage_is_heaviest_unless_all_of_its_ranks_are(last):
    stages = analyze_rows(pipeline_rows([10_000, 10_000, 10_200, last])).topology.stages
    assert [stage.is_heaviest for stage in stages] == [False, False]


def test_the_largest_size_is_no_median():
    rows = [
        comm(at * 1000, at * 1000 + 500, rank, group="dp", seq=at, bytes=size)
        for at, size in enumerate((1100, 1200, 2000))
        for rank in (0, 1)
    ]
    assert analyze_rows(rows, groups={"dp": range(2)}).topology.fits[0].largest_bytes == 2000


def test_a_link_that_carried_little_has_no_bandwidth_and_is_not_the_slowest():
    links = [
        LinkRate(source=at, target=9, transport="HCCS", bytes=size, busy_ns=10**6, gb_s=size / 10**6)
        for at, size in enumerate((100, 12 * 10**6, 10 * 10**6, 11 * 10**6))
    ]
    document = Document(summary=Summary(), topology=Topology(links=links, compared_links=3))
    text, *_, table = link_section(document).parts
    assert text.text.startswith("No link is slow for its type and load, of the 3")
    assert [row[-1].text for row in table.rows] == ["10.0 GB/s", "11.0 GB/s", "12.0 GB/s", "unknown"]
    document = replace(document, topology=Topology(links=links[:2], compared_links=0))
    assert link_section(document).parts[0].text.startswith("Whether a link is slow is unknown")
