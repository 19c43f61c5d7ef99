"""A ring in which each rank sends 1 MB a step to the next, in 20 ms while it is healthy."""

import pytest

from commscope.monitoring.attempt import Attempt
from commscope.monitoring.link_blame import blame_link
from commscope.monitoring.schema import Blame
from commscope.steplog.layout import Window
from sample_traces.simulator.step_logs import Logs, text

HEALTHY, SLOW = Window(40, 5, "healthy"), Window(200, 5, "slowdown")
TRACED = Blame(message="The network.", cause="network")
RING = [(rank, (rank + 1) % 32) for rank in range(32)]  # eight ranks a host


def blamed(tmp_path, slow_ms, routes=RING, added_ms=30, megabytes=1, silent=()):
    """`slow_ms` is by sender and receiver."""
    logs = Logs(ranks=32)
    for rank in set(range(32)) - set(silent):
        logs.lines[rank] = b""
        for window, times_ms, size in ((HEALTHY, {}, 1), (SLOW, slow_ms, megabytes)):
            sent = {"storage": (10**7, 10**6 * window.first)}  # no rank is at its other end
            sent |= {str(own): (100, 400_000) for own in routes if own[1] == rank}
            sent |= {str(own): (size * 10**7, 10_000 * times_ms.get(own, 20)) for own in routes if own[0] == rank}
            logs.lines[rank] += text(connections={"first": window.first, "steps": 10, "sent": sent})
    (attempt := Attempt(logs.write(tmp_path))).refresh()
    return blame_link(attempt, SLOW, HEALTHY, added_ms * 1e6, TRACED)


def test_the_host_where_slow_routes_cross_is_named(tmp_path):
    blame = blamed(tmp_path, {(7, 8): 55, (15, 16): 50, (23, 24): 26})
    assert (blame.host, blame.rank, blame.suspects, blame.cause) == ("node1", None, [8, 15], "network")


def test_so_is_its_rank_if_only_one_uses_the_link(tmp_path):
    blame = blamed(tmp_path, {(8, 16): 55, (16, 24): 50}, routes=[(0, 8), (8, 16), (16, 24), (24, 0)])
    assert (blame.host, blame.rank, blame.suspects) == ("node2", 16, [])


def test_one_slow_route_has_two_ends(tmp_path):
    blame = blamed(tmp_path, {(7, 8): 90, (15, 16): 31})
    assert (blame.host, blame.rank, blame.suspects) == (None, None, [7, 8])


@pytest.mark.parametrize(
    ("slow_ms", "options"),
    [
        pytest.param(dict.fromkeys(RING, 50), {}, id="every link"),
        pytest.param({(7, 8): 50, (15, 16): 50, (23, 24): 50}, {}, id="no one host"),
        pytest.param({(7, 8): 50, (15, 16): 50}, {"added_ms": 100}, id="too little of the slowdown"),
        pytest.param({(7, 8): 90, (15, 16): 90}, {"megabytes": 2}, id="other bytes"),
        pytest.param({(7, 8): 50, (15, 16): 50}, {"silent": [23]}, id="a rank has not counted"),
        pytest.param({(0, 8): 50, (8, 0): 50}, {"routes": [(0, 8), (8, 0)]}, id="two hosts"),
        pytest.param({(0, 8): 60, (16, 8): 60}, {"routes": [(0, 8), (16, 8), (8, 24), (24, 0)]}, id="late to answer"),
    ],
)
def test_what_the_counters_do_not_explain_is_left_as_it_was(tmp_path, slow_ms, options):
    assert blamed(tmp_path, slow_ms, **options) == TRACED
