"""The replay against a scalar oracle: a program is run one statement at a time, with and without the change."""

import random
from bisect import bisect

import pytest

from commscope.analysis.whatif import graph
from commscope.pipeline import slices
from tests.timelines import US, analyze_files, analyze_rows, comm, compute, host, notes_of, write_rows

LATENCY = 5  # from a launch to the earliest start, in microseconds like all times here
LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"


def run(program, ranks, link=1.0, host_speed=1.0):
    """The events of a program on each rank, and the mean window. Each statement has a time for each rank."""
    rows, clock, main, side = [], [0.0] * ranks, [0.0] * ranks, [0.0] * ranks
    awaited = [None] * ranks
    for seq, (verb, times) in enumerate(program):
        if verb == "all_reduce":
            starts = [max(clock[r] + LATENCY, main[r], side[r]) for r in range(ranks)]
            side = [max(starts) + times[0] / link] * ranks
            rows += [
                comm(starts[r], side[r], r, launch=clock[r], stream="20", group="g", seq=seq) for r in range(ranks)
            ]
        for r in range(ranks):
            if verb == "kernel":
                start = max(clock[r] + LATENCY, main[r], awaited[r] or 0)
                after_ns = awaited[r] and round(awaited[r] * US)
                main[r], awaited[r] = start + times[r], None
                rows.append(compute(start, main[r], r, launch=clock[r], stream="7", after_ns=after_ns))
            elif verb == "wait":
                awaited[r] = side[r] or None
            elif verb == "python":
                clock[r] += times[r] / host_speed
            elif verb == "sync":
                began, clock[r] = clock[r], max(clock[r], main[r], side[r]) + 1 / host_speed
                rows.append(host("cudaDeviceSynchronize", began, clock[r], r))
            elif verb == "load":
                began, clock[r] = clock[r], max(clock[r], times[r])
                rows.append(host(LOADER, began, clock[r], r))
            rows.append(host("cudaLaunchKernel", clock[r], clock[r], r))
            clock[r] += 2 / host_speed
    first = [
        min(row["start_ns"] for row in rows if row["timeline"] == r and row["kind"] != "host") for r in range(ranks)
    ]
    return rows, sum(max(main[r], side[r]) * US - first[r] for r in range(ranks)) / ranks


def random_program(seed, ranks):
    dice = random.Random(seed)
    verbs = dice.choices(["kernel", "python", "all_reduce", "wait", "sync"], [8, dice.choice([1, 6]), 3, 3, 1], k=60)
    return [(verb, [dice.randrange(50, 900) for _ in range(ranks)]) for verb in ["kernel", "all_reduce", *verbs]]


def saving(rows, scenario):
    return analyze_rows(rows, what_if=scenario).what_if[0]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("seed", range(15))
def test_a_faster_link_saves_what_running_the_program_again_does(seed, ranks):
    program = random_program(seed, ranks)
    rows, window = run(program, ranks)
    for factor in (2, 50):
        truth = window - run(program, ranks, link=factor)[1]
        assert saving(rows, f"all_reduce={factor}x").saving_ns == pytest.approx(truth, abs=0.003 * window)


@pytest.mark.parametrize("seed", range(15))
def test_so_does_a_faster_host(seed):
    program = random_program(seed, 3)
    rows, window = run(program, 3)
    truth = window - run(program, 3, host_speed=2)[1]
    assert saving(rows, "host=2x").saving_ns == pytest.approx(truth, abs=0.003 * window)


def test_a_job_that_waits_for_its_launches_saves_only_its_last_transfer():
    step = [("kernel", [100]), ("all_reduce", [300]), ("wait", [0]), ("python", [1000])]
    assert saving(run(step * 10, 1)[0], "hide-comm").saving_ns == 300 * US


def test_a_batch_comes_when_it_came_however_early_it_is_asked_for():
    work = [("kernel", [1000]), ("all_reduce", [3000]), ("sync", [0])]
    program = [statement for step in range(5) for statement in (("load", [20_000 * step]), *work)]
    assert saving(run(program, 1)[0], "hide-comm").saving_ns == 3000 * US


@pytest.mark.parametrize("apart", ["slices", "parts"])
@pytest.mark.parametrize("late_steps", [range(8), range(1, 3), [5], []])
def test_a_late_batch_takes_back_what_earlier_steps_saved_though_they_are_replayed_apart(
    apart, late_steps, tmp_path, monkeypatch
):
    work = [("kernel", [1000, 1000]), ("all_reduce", [3000]), ("sync", [0, 0])]
    program = []
    for step in range(8):
        program += [*([("load", [20_000 * step] * 2)] if step in late_steps else []), *work]
    rows, window = run(program, 2)
    starts = sorted({row["start_ns"] for row in rows if row["kind"] == "compute"})
    rows = [row if row["kind"] == "host" else row | {"step": bisect(starts, row["start_ns"])} for row in rows]
    monkeypatch.setattr(*{"slices": (slices, "SLICE_BYTES"), "parts": (graph, "_MOST_DEPTH")}[apart], 2)
    document = analyze_files(write_rows(rows, tmp_path / "events.csv"), what_if=["all_reduce=2x"])
    assert ("sliced" in notes_of(document)) == (apart == "slices")
    assert document.what_if[0].saving_ns == pytest.approx(window - run(program, 2, link=2)[1], rel=0.02)


def test_with_no_launch_times_a_saving_is_only_a_bound_and_the_host_cannot_be_changed():
    rows = [compute(0, 100), comm(100, 150), compute(150, 250)]
    assert (saving(rows, "hide-comm").saving_ns, saving(rows, "hide-comm").caveat[:7]) == (50 * US, "At most")
    assert (saving(rows, "host=2x").saving_ns, saving(rows, "host=2x").caveat) == (None, "It needs launch times.")


def test_transfers_that_run_at_once_share_their_link():
    """Two of 100 µs each start 10 µs apart and end together at 200 µs. On a link twice as fast, both end by 100."""
    rows = [compute(-50, 0, launch=-50), compute(0, 10, launch=0), compute(200, 210, launch=200)]
    rows += [comm(0, 199, launch=0, stream="a", bytes=8), comm(10, 200, launch=10, stream="b", bytes=8)]
    assert saving(rows, "all_reduce=2x").saving_ns == 100 * US


def test_a_site_is_chosen_by_its_label():
    rows = [compute(0, 100), comm(100, 140, annotation="embedding"), comm(140, 200, annotation="layers.1")]
    assert saving([*rows, compute(200, 300)], r"site:layers\.\d=2x").saving_ns == 30 * US
