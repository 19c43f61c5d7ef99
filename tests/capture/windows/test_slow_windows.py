"""Verdicts on windows, with step times worked out on paper. The median is 100 throughout."""

import itertools
import sys
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from commscope.capture import environment
from commscope.capture.windows import shared_store
from commscope.capture.windows.kept_traces import Shelf
from commscope.capture.windows.slow_windows import SlowSteps

USUAL = [100] * 7


class Store(dict):
    """The part of PyTorch's store that we use."""

    reachable = True

    def compare_set(self, key, expected, desired):
        if not self.reachable:
            raise RuntimeError("Broken pipe")
        if self.get(key, "") == expected:
            self[key] = desired
        return self.get(key, expected).encode()

    def add(self, key, amount):
        return 0


@pytest.fixture
def store():
    return Store()


@pytest.fixture
def release():
    return "2.13.0+cpu"


@pytest.fixture
def ranks(monkeypatch, store, release):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__version__=release))
    group = SimpleNamespace(distributed_c10d=SimpleNamespace(_get_default_store=lambda: store))
    monkeypatch.setattr(environment, "distributed", lambda: group)
    monkeypatch.setattr(environment, "place", lambda: environment.Place(1, 3))
    monkeypatch.setattr(shared_store, "_boards", itertools.repeat(0))
    return [SlowSteps(1.3, shared_store.Board()) for _ in range(2)]


class Verdict(NamedTuple):
    slowness: float
    starts_with_pause: bool


def verdicts(ranks, *reports, window=0):
    """A report is a pause, the steps after it, and the device's lag."""
    for rank, (pause, steps, lag) in zip(ranks, reports, strict=True):
        rank.begin(window, pause)
        rank.report(window, steps, lag)
    found = [rank.verdict(window) for rank in ranks]
    return [own and Verdict(own.slowness, own.starts_with_pause) for own in found]


def test_one_ranks_slow_step_is_every_ranks(ranks):
    assert verdicts(ranks, (0, USUAL, 0), (0, [*USUAL, 130], 0)) == [Verdict(1.3, False)] * 2
    assert verdicts(ranks, (0, USUAL, 0), (0, [*USUAL, 129], 0), window=8) == [None] * 2


@pytest.mark.parametrize("waiting", [[500, 100], [100, 500]])
def test_waiting_for_a_peers_longer_pause_is_not_slow(ranks, waiting):
    assert verdicts(ranks, (50, waiting + USUAL, 0), (450, USUAL, 0)) == [None] * 2


def test_a_stall_on_top_of_that_wait_is(ranks):
    assert verdicts(ranks, (50, [700, *USUAL], 0), (450, [300, *USUAL], 0)) == [Verdict(3.0, False)] * 2


def test_a_kept_window_says_whether_it_starts_with_such_a_wait(ranks):
    assert verdicts(ranks, (50, [500, *USUAL, 200], 0), (450, USUAL, 0)) == [Verdict(2.0, True)] * 2


def test_only_unusual_lag_of_the_device_counts(ranks):
    assert verdicts(ranks, (0, USUAL, 90), (0, USUAL, 90)) == [None] * 2
    assert verdicts(ranks, (0, USUAL, 90), (0, USUAL, 190), window=7) == [Verdict(2.0, False)] * 2


def test_a_report_that_comes_after_the_verdict_does_not_split_the_ranks(ranks):
    assert verdicts(ranks[:1], (0, USUAL, 0)) == verdicts(ranks[1:], (0, [*USUAL, 900], 0)) == [None]


def test_without_the_store_each_rank_judges_alone(ranks, store):
    store.reachable = False
    assert verdicts(ranks, (200, [250, *USUAL], 0), (200, [*USUAL, 250], 0)) == [None, Verdict(2.5, False)]


@pytest.mark.parametrize(("release", "shared"), [("2.3.1", False), ("2.4.0a0+git12ab", True), ("2.10.0", True)])
def test_the_store_is_left_alone_where_compare_set_would_crash(ranks, store, shared):
    assert verdicts(ranks, (0, USUAL, 0), (0, [*USUAL, 250], 0))[1] == Verdict(2.5, False)
    assert bool(store) == shared


def test_a_clearly_slower_window_replaces_the_mildest(tmp_path):
    shelf = Shelf(2)
    for name, slowness in {"a": 1.5, "b": 4.0, "c": 1.6, "d": 3.0}.items():
        if shelf.wants({name: slowness}):
            (tmp_path / name).touch()
            shelf.add(tmp_path / name, {name: slowness})
    assert shelf.paths == sorted(tmp_path.iterdir()) == [tmp_path / "b", tmp_path / "d"]


def kept(ranks, folder, steps, saves=(), room=3):
    """The first steps of the windows of 10 that stay on the shelf. Both ranks take `steps`, and rank 0 saves."""
    shelf = Shelf(room)
    for first in range(0, len(steps), 10):
        for rank, own in zip(ranks, ([step for step in saves if first <= step < first + 10], ()), strict=True):
            rank.begin(first, 0)
            rank.report(first, steps[first : first + 10], 0, own)
        verdict, peers = (rank.verdict(first) for rank in ranks)
        assert verdict == peers
        if verdict:
            shelf.reweigh({**verdict.faults, **verdict.repeats})
            if shelf.wants(verdict.faults):
                shelf.add(folder / str(first), verdict.faults)
    return sorted(int(path.name) for path in shelf.paths)


def job(count, slow):
    return [slow.get(step, 100) for step in range(count)]


def test_a_checkpoint_is_kept_only_once_it_has_grown_even_if_peers_feel_it_a_window_later(ranks, tmp_path):
    steps = job(80, {15: 900, 30: 1100, 45: 800, 55: 150, 65: 5000})
    assert kept(ranks, tmp_path, steps, saves=[15, 29, 45, 65]) == [50, 60]


def test_a_job_that_saves_in_every_step_still_has_its_stalls_kept(ranks, tmp_path):
    assert kept(ranks, tmp_path, job(40, {15: 900, 33: 500}), saves=range(40)) == [10, 30]


def test_pauses_on_a_schedule_give_up_all_slots_but_one(ranks, tmp_path):
    evaluations = dict.fromkeys(range(15, 100, 20), 900)
    assert kept(ranks, tmp_path, job(100, evaluations | {63: 150, 84: 200})) == [10, 60, 80]


def test_a_lasting_slowdown_takes_one_slot_from_slower_stalls_and_keeps_it(ranks, tmp_path):
    # Each window of it costs 5 steps, and each stall 11 or more. Its third window is the first to be clearly worse.
    steps = job(40, {13: 1200, 24: 1300}) + [150] * 300
    steps[255] = 2000
    assert kept(ranks, tmp_path, steps, room=2) == [60, 250]


def test_a_slowdown_that_creeps_up_on_the_median_is_kept(ranks, tmp_path):
    # A tenth of a percent a step: the median of 200 steps is never 11% behind. The first window's is 100.
    assert kept(ranks, tmp_path, [100 + step // 10 for step in range(600)]) == [300]
