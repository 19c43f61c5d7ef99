"""The spellings are those of vLLM's `annotate_profile` and SGLang's `build_step_span_name`."""

import pytest

from commscope.model.batches import batch_of


@pytest.mark.parametrize(
    ("marker", "phase", "tokens", "decodes", "attention", "speculates"),
    [
        ("execute_context_2(900)_generation_0(0)", "prefill", 900, 0, None, False),
        ("execute_context_1(512)_generation_7(7)", "mixed", 519, 7, None, False),
        ("execute_context_0(0)_generation_8(32)", "decode", 32, 8, None, True),
        ("execute_context_0(0)_generation_0(0)", "empty", 0, 0, None, False),
        ("execute_6_context_1(sq4sk8sqsq16sqsk32)_generation_2(sq2sk9sqsq2sqsk9)", "mixed", 6, 2, 41, False),
        ("execute_new_1_cached_3", "prefill", None, None, None, False),
        ("execute_new_0_cached_3", "decode", None, 3, None, False),
        ("step[EXTEND bs=2 toks=900 c_sqsq=5 c_sqsk=70 c_sk=9]", "prefill", 900, 0, 70, False),
        ("step[MIXED bs=5]", "mixed", None, None, None, False),
        ("step[MIXED bs=5 c=1 g=4 c_sq=10 c_sk=10 c_sqsk=100 g_sq=4 g_sk=8 g_sqsk=8]", "mixed", 14, 4, 108, False),
        ("step[DECODE bs=8]", "decode", 8, 8, None, False),
        ("step[TARGET_VERIFY bs=8]", "decode", None, 8, None, True),
        ("step[IDLE bs=0]", "empty", 0, 0, None, False),
    ],
)
def test_what_a_marker_states(marker, phase, tokens, decodes, attention, speculates):
    batch = batch_of(marker)
    stated = (batch.phase, batch.tokens, batch.decodes, batch.attention, batch.speculates)
    assert stated == (phase, tokens, decodes, attention, speculates)


@pytest.mark.parametrize("name", ["ProfilerStep#3", "step[DRAFT bs=8]", "step[DRAFT_LOOP raw_bs=3 bs=4 topk=1]", None])
def test_other_spans_mark_no_iteration(name):
    assert batch_of(name) is None
