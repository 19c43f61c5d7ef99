import pytest

from commscope.analysis.join.shared_links import SharedLinks
from tests.timelines import US, analyze_rows, comm


def test_members_that_take_queued_calls_in_different_turns_lose_no_time_on_the_link(monkeypatch):
    """Four calls keep the link busy for 400 µs."""
    spans = [[(0, 150), (50, 200), (150, 350), (200, 400)], [(0, 100), (50, 250), (100, 300), (250, 400)]]
    rows = [
        comm(start, end, rank, group="dp", seq=seq, stream=str(seq % 2), bytes=8)
        for rank, own in enumerate(spans)
        for seq, (start, end) in enumerate(own)
    ]
    found, of = [], SharedLinks.of
    monkeypatch.setattr(SharedLinks, "of", lambda *tables: found.append(of(*tables)) or found[-1])
    analyze_rows(rows)
    assert found[0].busy_ns == pytest.approx(100 * US, rel=0.15)
