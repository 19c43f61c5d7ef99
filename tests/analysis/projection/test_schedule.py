import numpy as np
import pytest

from commscope.analysis.projection.schedule import Pipeline


def pipeline(schedule, micro_batches, passes, hop=0):
    none = np.zeros(len(passes))
    return Pipeline(schedule, micro_batches, 1 / 3, np.array(passes, float), none, none, none[1:] + hop)


@pytest.mark.parametrize("schedule", ["1F1B", "GPipe"])
@pytest.mark.parametrize(("stages", "micro_batches"), [(1, 3), (4, 2), (4, 8), (8, 1_000_000)])
def test_even_stages_take_a_pass_for_each_micro_batch_and_each_further_stage(schedule, stages, micro_batches):
    assert pipeline(schedule, micro_batches, [30] * stages).step_ns() == pytest.approx(
        30 * (micro_batches + stages - 1)
    )


def test_a_heavy_last_stage_sets_the_pace():
    assert pipeline("1F1B", 8, [30, 30, 60]).step_ns() == pytest.approx(8 * 60 + 2 * 30)


def test_one_micro_batch_crosses_each_boundary_twice():
    assert pipeline("1F1B", 1, [30, 30, 30], hop=2).step_ns() == pytest.approx(90 + 4 * 2)


def test_more_stages_divide_the_layers_but_not_the_head():
    assert pipeline("1F1B", 8, [30, 30, 40]).resized(np.zeros(5), 8).pass_ns == pytest.approx([15] * 5 + [25])
