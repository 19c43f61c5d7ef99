"""Each expected value is a ring's or a tree's arithmetic."""

import numpy as np
import pytest

from commscope.analysis.projection.collective_model import Link, Load, Timings, fit_link, time_ns
from commscope.analysis.projection.layout import Layout, Placement
from commscope.model.vocabulary import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER

INNER, OUTER = Link(100, 1000), Link(10, 5000)


@pytest.mark.parametrize(
    ("op", "placed", "on_cpu", "expected_ns"),
    [
        (ALL_GATHER, Placement(8, 8), False, 8e6 * 7 / 8 / 100 + 7 * 1000),
        (ALL_GATHER, Placement(16, 8), False, 8e6 * 15 / 16 / 10 + 14 * 1000 + 5000),
        (ALL_GATHER, Placement(4, 1, sharing=8), False, 8 * 8e6 * 3 / 4 / 10 + 3 * 5000),
        (ALL_REDUCE, Placement(64, 8), False, 8e6 * 2 * 63 / 64 / 10 + 2 * (7 * 1000 + 3 * 5000)),
        (ALL_REDUCE, Placement(4, 1), True, 8e6 * 1.5 / 10 + 6 * 5000),
        (REDUCE_SCATTER, Placement(4, 1), True, 8e6 * 1.5 / 10 + 6 * 5000),  # gloo all-reduces it
        (ALL_TO_ALL, Placement(16, 8), False, 8 * 8e6 / 2 / 10 + 7 * 1000 + 5000),
        (ALL_REDUCE, Placement(1, 1), False, 0),
    ],
)
def test_a_collective_costs_its_bytes_on_the_slower_link_and_its_hops(op, placed, on_cpu, expected_ns):
    assert time_ns(Load.of(op, placed, on_cpu), np.array([8e6]), INNER, OUTER) == pytest.approx([expected_ns])


def test_a_fit_finds_the_rate_and_the_latency():
    sizes = np.array([8, 1e9])
    link = fit_link(
        [Timings(Load.of(ALL_GATHER, Placement(4, 1), False), sizes, sizes * 0.75 / 20 + 6000)], None, False
    )
    assert (link.gb_s, link.hop_ns) == pytest.approx((20, 2000), rel=0.001)


def test_transfers_of_one_size_leave_the_latency_unknown():
    timings = Timings(Load.of(ALL_GATHER, Placement(2, 1), False), np.array([1e6, 1e6]), np.array([5e4, 5e5]))
    assert fit_link([timings], None, False) == Link(10, None)


def test_groups_fall_on_hosts_in_the_order_of_their_ranks():
    layout = Layout({"tp": 2, "dp": 16, "pp": 2}, inner_ep=4, ranks_per_host=8)
    assert [layout.placement(axis) for axis in ("tp", "ep", "dp", "edp")] == [
        Placement(2, 2),
        Placement(4, 4),
        Placement(16, 4, sharing=2),
        Placement(4, 1, sharing=8),
    ]
    assert Layout({"tp": 3, "dp": 8}, ranks_per_host=8).placement("tp").crosses  # ranks 6, 7 and 8
    stages = Layout({"pp": 4}, ranks_per_host=2)
    assert [stages.boundary(stage, on_cpu=True).crosses for stage in range(3)] == [False, True, False]
