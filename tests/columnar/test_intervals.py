import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from commscope.columnar.intervals import Cover, enclosing, parents, self_times

intervals = st.lists(
    st.tuples(st.integers(-20, 60), st.integers(0, 15)).map(lambda p: (p[0], p[0] + p[1])), max_size=12
)


def columns(pairs):
    return tuple(np.array([pair[side] for pair in pairs], np.int64) for side in (0, 1))


def instants(pairs):
    return {t for start, end in pairs for t in range(start, end)}


def listed(cover):
    assert np.all(cover.ends > cover.starts) and np.all(cover.starts[1:] > cover.ends[:-1])
    return instants(zip(cover.starts, cover.ends, strict=True))


@given(intervals, intervals)
def test_union_and_difference_are_those_of_sets_of_instants(a, b):
    first, second = Cover.of(*columns(a)), Cover.of(*columns(b))
    assert listed(first) == instants(a)
    assert listed(first | second) == instants(a) | instants(b)
    assert listed(first - second) == instants(a) - instants(b)


@given(intervals, intervals)
def test_measure_counts_the_covered_instants(covered, asked):
    expected = [len(instants(covered) & instants([pair])) for pair in asked]
    assert Cover.of(*columns(covered)).within(*columns(asked)).tolist() == expected


@given(intervals, st.lists(st.integers(-25, 80), max_size=8))
def test_enclosing_finds_the_latest_started_span_that_holds_an_instant(spans, times):
    found = enclosing(np.zeros(len(spans), int), *columns(spans), np.zeros(len(times), int), np.array(times, np.int64))
    for time, row in zip(times, found, strict=True):
        holders = [(start, -end) for start, end in spans if start <= time <= end]
        assert (None if row < 0 else (spans[row][0], -spans[row][1])) == max(holders, default=None)


def test_a_parent_is_on_the_same_lane():
    starts, ends = columns([(0, 100), (10, 50), (20, 30), (60, 70), (20, 30)])
    assert parents(np.array([0, 0, 0, 0, 1]), starts, ends).tolist() == [-1, 0, 1, 0, -1]


@given(intervals)
def test_each_instant_goes_to_the_open_span_that_began_last(pairs):
    pairs.sort(key=lambda pair: pair[0])
    expected = [len(instants([pair]) - instants(pairs[at + 1 :])) for at, pair in enumerate(pairs)]
    assert self_times(*columns(pairs)).tolist() == expected
