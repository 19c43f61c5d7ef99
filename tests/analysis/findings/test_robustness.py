"""On a slightly different capture of a real run, the first finding stays or is withheld. It never becomes another."""

import pytest

from tests.timelines import analyze_files
from tests.variations import analyzed, exported, ranks_of, repeated, steps_of, without_rank

RUNS = {
    "torch": "dlrm_8rank lightllm_decode lightllm_decode_overlap megatron_tp2_shared_gpu nanogpt_8rank recsys_2of128"
    " rocm_merged_all",
    "gloo": "fsdp2 hf_trainer lightning moe_hot pp3_slow_stage zero2",
    "testbed": "accumulation async blocking bucket_huge bucket_small ddp dtensor_tp loader mesh_slow_link"
    " one_large_gradient pipeline pipeline_fixed_cost",
    "tables": "heavy_last_stage.parquet slow_worker.parquet uneven_sequences.parquet",
    "ascend": "ddp_2024_db_level1 ddp_2024_text_level1 ddp_db_level1 ddp_text_level0 ddp_text_level1"
    " mindspore_prof_2dev qwen3_pp2dp2_4rank",
    "nsys": "h100_2gpu_1s.sqlite mfu_2gpu_after.sqlite mfu_2gpu_before.sqlite",
    "scale": "ddp_2 ddp_2_one_host experts_4 fsdp_2 stages_4",
}


def accused(document):
    """Whom the verdict or the first finding names. Ranks that take turns are nobody, and so is one with no trace."""
    stragglers, findings = document.stragglers, document.findings
    told = [f for f in findings if f.code == "straggler" and (f.in_verdict or f is findings[0])]
    if not told or stragglers.pattern == "rotating" or "No one rank" in told[0].message:
        return None
    culprit = next((c for c in stragglers.culprits if c.cost_ns == told[0].cost_ns), stragglers.culprits[0])
    return stragglers.shared or (None if culprit.cause == "unknown" else (culprit.rank, culprit.cause))


def variants(table, document, folder):
    steps, ranks = steps_of(table), ranks_of(table)
    if len(steps) > 1:
        yield "no first step", analyzed(table, folder, steps=f"{steps[1]}-")
        yield "no last step", analyzed(table, folder, steps=f"{steps[0]}-{steps[-2]}")
    if steps:
        yield "repeated", analyzed(repeated(table), folder)
    innocent = sorted(set(ranks) - {culprit.rank for culprit in document.stragglers.culprits})
    if innocent and len(ranks) > 2:
        yield "a rank fewer", analyzed(without_rank(table, innocent[-1]), folder)


@pytest.mark.parametrize("name", [f"{folder}/{run}" for folder, runs in RUNS.items() for run in runs.split()])
def test_the_first_finding_stays_or_is_withheld(corpus, tmp_path, name):
    document = analyze_files(corpus / name)
    codes, known = [f.code for f in document.findings], [(c.rank, c.cause) for c in document.stragglers.culprits[:1]]
    for how, varied in variants(exported(corpus / name, tmp_path), document, tmp_path):
        assert accused(varied) in (None, accused(document), *known), how
        # Where a culprit is withheld, the waiting and idling that it caused are still told.
        allowed = [*codes, *["idle", "exposed_comm"] * bool(accused(document))]
        assert all(f.code in allowed for f in varied.findings[:1]), how
