"""Answers depend on neither the order of the rows, the ranks' numbers, their clocks, nor the slices."""

import random

import pyarrow.parquet as pq
import pytest

from benchmarks.blame_accuracy import CAUSES, draw
from commscope.pipeline import slices
from sample_traces.simulator import simulate
from tests.lockstep import named
from tests.timelines import analyze_files, notes_of
from tests.variations import analyzed, assert_same_answers, exported, ranks_of, renumbered, shuffled, with_clock_offset

MS = 1_000_000
STEADY = ["testbed/accumulation", "testbed/mesh_slow_link", "testbed/one_large_gradient", "testbed/dtensor_tp"]
# Their hosts barely keep ahead or are noisy, which one step alone does not show. So their times are less exact.
RESTLESS = ["torch/rocm_merged_all", "torch/nanogpt_8rank", "gloo/fsdp2"]


def check_rows_and_numbers(table, folder, seed):
    expected, ranks = analyzed(table, folder), ranks_of(table)
    assert_same_answers(analyzed(shuffled(table, seed), folder), expected)
    others = random.Random(seed).sample(ranks, len(ranks))
    numbers = dict(zip(ranks, ranks[::-1] if others == ranks else others, strict=True))
    assert_same_answers(analyzed(renumbered(table, numbers), folder), expected, numbers)
    return expected


def step_by_step(table, folder, monkeypatch):
    monkeypatch.setattr(slices, "SLICE_BYTES", 1)
    sliced = analyzed(table, folder)
    assert "sliced" in notes_of(sliced)
    return sliced


@pytest.mark.parametrize("seed", range(6))
def test_a_simulated_run(tmp_path, monkeypatch, seed):
    simulate(draw(seed, CAUSES[seed % 3])[0]).write_table(tmp_path / "events.parquet")
    table = pq.read_table(tmp_path / "events.parquet")
    expected = check_rows_and_numbers(table, tmp_path, seed)
    assert_same_answers(analyzed(with_clock_offset(table, range(4, 8), 200 * MS), tmp_path), expected)  # one host
    assert_same_answers(step_by_step(table, tmp_path, monkeypatch), expected)


@pytest.mark.parametrize("name", [*STEADY, *RESTLESS])
def test_a_real_run(corpus, tmp_path, monkeypatch, name):
    table = exported(corpus / name, tmp_path)
    expected = check_rows_and_numbers(table, tmp_path, 0)
    assert_same_answers(expected, analyze_files(corpus / name))
    assert_same_answers(analyzed(with_clock_offset(table, [1], 200 * MS), tmp_path), expected)
    sliced = step_by_step(table, tmp_path, monkeypatch)
    if name in STEADY:
        assert_same_answers(sliced, expected)
    assert named(sliced) == named(expected) and [a.setting for a in sliced.advice] == [
        a.setting for a in expected.advice
    ]
    assert [f.code for f in sliced.findings] == [f.code for f in expected.findings]
    for own, whole in zip(sliced.what_if, expected.what_if, strict=True):
        assert own.saving_ns == pytest.approx(whole.saving_ns, abs=0.03 * expected.summary.window_ns)


@pytest.mark.parametrize("name", ["heavy_last_stage", "slow_worker"])
def test_a_real_table(corpus, tmp_path, name):
    check_rows_and_numbers(pq.read_table(corpus / f"tables/{name}.parquet"), tmp_path, 0)
