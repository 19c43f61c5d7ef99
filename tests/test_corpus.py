"""Diagnoses on real traces. The corpus's own check covers the figures."""

import pytest

from tests.timelines import analyze_files, notes_of


def test_a_pipeline_jobs_axes_stand_apart(corpus):
    axes = {row.name: row for row in analyze_files(corpus / "ascend/qwen3_pp2dp2_4rank").topology.axes}
    assert axes["pp"].exposed_wait_ns > axes["pp"].exposed_transfer_ns > 0 and axes["dp"].exposed_comm_ns > 0


def test_vllm_iterations_are_steps(corpus):
    (prefill,) = analyze_files(corpus / "torch/vllm_b200_symm_mem").serving.prefills
    assert prefill.tokens == 888
    assert [step.phase for step in analyze_files(corpus / "torch/vllm_graph_no_comm").steps] == ["decode"]


def test_only_the_rank_slowed_on_purpose_is_named_in_every_step(corpus):
    document = analyze_files(corpus / "tables/slow_worker.parquet")
    assert [culprit.rank for culprit in document.stragglers.culprits] == [0]
    assert [step.culprit for step in document.steps] == [0] * 44


@pytest.mark.parametrize("ranks", ["1-", "8,40,48,56"])
def test_without_the_slowed_ranks_trace_no_victim_is_named(corpus, ranks):
    (culprit,) = analyze_files(corpus / "tables/slow_worker.parquet", ranks=ranks).stragglers.culprits
    assert (culprit.rank, culprit.cause) == (None, "unknown")
    assert culprit.cost_ns == pytest.approx(44 * 23e9, rel=0.05)  # the published slowdown of 1.973 is 23 s a step


def test_idling_that_may_be_a_wait_for_a_rank_with_no_trace_is_doubted(corpus):
    document = analyze_files(corpus / "tables/slow_worker.parquet", ranks="4,20,32,52")
    assert "unexplained_idling" in notes_of(document) and "holds up" not in document.verdict
