"""Merging bars to fit the page."""

import random
from collections import Counter

import numpy as np
import pytest

from commscope.analysis.detail.timelines.thinning import SPANS, Focus, share_room, thin_spans, thin_work
from commscope.model.vocabulary import HOST
from commscope.result.timelines import EXPOSED_WAIT, Bars
from tests.reports.html.analyses import bar, columns

NOWHERE = np.zeros(0, np.int64)


def random_bars(seed, streams):
    dice, rows = random.Random(seed), []
    for lane in (0, 1):
        now = 0
        for number in range(1500):
            kind, length = dice.choice(["compute", "compute", "copy", "comm", "operator"]), dice.randrange(1, 100)
            call = number if kind == "comm" else None
            rows.append(bar(lane, kind, now, length, f"name {number}", f"{dice.randrange(streams)}", call=call))
            rows += [bar(lane, "exposed_wait", now, length, "all_reduce", call=call)] * (kind == "comm")
            now += length + dice.randrange(20)
    return columns(Bars, rows)


def thin(bars, room, focus_of):
    is_span = (bars.kind >= HOST) & (bars.kind < EXPOSED_WAIT)
    spans, left_out = thin_spans(bars.take(is_span), room, focus_of)
    return Bars.concat([thin_work(bars.take(~is_span), room, focus_of), spans]), left_out


def totals(*tables):
    found = Counter()
    for bars in tables:
        for lane, kind, count, busy_ns in zip(bars.lane, bars.kind, bars.count, bars.busy_ns, strict=True):
            found.update({(lane, kind, "count"): count, (lane, kind, "ns"): busy_ns})
    return found


@pytest.mark.parametrize(("seed", "streams"), [(0, 1), (1, 3), (2, 3), (3, 200)])
def test_thinning_keeps_every_total_and_leaves_out_only_host_spans(seed, streams):
    bars, room = random_bars(seed, streams), np.full((2, SPANS + 1), 100)
    drawn, left_out = thin(bars, room, lambda _: Focus(np.array([40_000]), NOWHERE))
    assert len(drawn) <= room.sum() < len(bars)
    assert totals(drawn, left_out) == totals(bars)
    assert len(left_out)
    assert (drawn.call[drawn.count > 1] < 0).all()  # a merged bar is no one call


def test_the_bars_near_a_costly_place_and_the_longest_stay_whole():
    rows = [bar(0, "compute", 100 * n, 90 if n == 77 else 10, f"kernel {n}", "7") for n in range(2000)]
    drawn, _ = thin(columns(Bars, rows), np.array([[100, 0, 0, 0]]), lambda _: Focus(np.array([150_000]), NOWHERE))
    assert {f"kernel {n}" for n in (77, *range(1490, 1511))} <= set(drawn.name[drawn.count == 1].tolist())
    order = np.argsort(drawn.start_ns)
    assert (drawn.end_ns[order][:-1] <= drawn.start_ns[order][1:]).all()  # no merged bar lies over one that stayed


def test_what_fits_is_not_touched():
    bars = random_bars(0, 3)
    drawn, left_out = thin(bars, np.full((2, SPANS + 1), 2000), lambda _: pytest.fail("nothing is crowded"))
    assert (len(drawn), len(left_out), set(drawn.count)) == (len(bars), 0, {1})


def test_room_that_a_small_lane_does_not_need_goes_to_the_others_by_weight():
    flood = np.full(SPANS + 1, 10**6)
    whole = share_room(np.array([flood]), np.array([1]), 1)[0]
    small, plain, focused = share_room(np.array([np.full(SPANS + 1, 10), flood, flood]), np.array([1, 1, 4]), 1)
    assert (small == 10).all() and (small + plain + focused == whole).all()
    assert focused == pytest.approx(4 * plain, abs=5)
