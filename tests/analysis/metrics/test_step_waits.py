from tests.analysis.detail.timelines.jobs import analysis_of
from tests.timelines import US, comm, compute


def test_waiting_in_two_calls_at_once_counts_once(tmp_path):
    """Rank 0 waits from 1 to 9 ms in one group, and from 3 to 10 ms in another."""
    rows = [compute(0, 1000, 0), compute(0, 9000, 1)]
    for group, early, late in (("a", 1000, 9000), ("b", 3000, 10_000)):
        rows += [comm(start, late + 500, rank, group=group, seq=0) for rank, start in enumerate((early, late))]
    analysis = analysis_of(rows, tmp_path)
    assert [rank.wait_ns for rank in analysis.document.ranks] == [9000 * US, 0]
    assert [row.wait_ns for row in analysis.visuals.heat_map.rows] == [[9000 * US], [0]]
