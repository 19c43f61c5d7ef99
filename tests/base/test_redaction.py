"""Every secret here is made up."""

import pytest

from commscope.base.redaction import redact
from tests.parsers.logs.logfiles import analyze, hccl_init, plog, write


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("GET https://ana:pw@host/a?Signature=abc&x=1 failed", "GET https://***@host/a?*** failed"),
        ("'postgres://ana:p/w@d@host:5432/db'", "'postgres://***@host:5432/db'"),
        ("https://abcdef@host/repo.git", "https://***@host/repo.git"),
        ("cut off at https://ana:hunt", "cut off at https://***"),
        (
            "retries exceeded with url: /a/b.bin?sig=abc (Caused by",
            "retries exceeded with url: /a/b.bin?*** (Caused by",
        ),
        ("{'Authorization': 'Basic YWJj', 'a': 1}", "{'Authorization': '***', 'a': 1}"),
        ("sent Bearer abcdefgh123", "sent Bearer ***"),
        ("{'api_key': 'a b', 'lr': 1} HF_TOKEN=abc", "{'api_key': ***, 'lr': 1} HF_TOKEN=***"),
        ("['login', '--password', 'abc'] or --hf-token abc", "['login', '--password', ***] or --hf-token ***"),
        ("bad hf_" + "a" * 30 + " or AKIA" + "B" * 16, "bad *** or ***"),
        ("no '/home/ana/x', /nfs/home/bo/y or /root/z", "no '~/x', /nfs~/y or ~/z"),
        (r"C:\Users\ana\x and /Users/ana", r"~\x and ~"),
    ],
)
def test_secrets_and_homes_go_and_the_rest_stays(text, left):
    assert redact(text) == redact(left) == left


@pytest.mark.parametrize(
    "text",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB. See https://pytorch.org/docs/stable/notes/cuda.html",
        "max_tokens=512, pad_token_id=0, tokenizer: fast; KeyError: 'lr'. Did you mean x? No",
        "Connection closed by peer [127.0.0.1]:29500 at tcp://node1:29500",
        "http://node1:8000/v1 asked by ana@node2 in /data/root/x",
    ],
)
def test_ordinary_errors_are_left_alone(text):
    assert redact(text) == text


def test_a_process_knows_its_own_secrets_and_home():
    variables = {"WANDB_API_KEY": "0123456789abcdef", "USE_TOKEN": "1", "HOME": "/u/ana", "USER": "somebody"}
    text = "1 bad key 0123456789abcdef in /u/ana/x, not /u/anais"
    assert redact(text, variables) == "1 bad key *** in ~/x, not /u/anais"


def test_an_error_line_quoted_from_a_log_is_stripped(tmp_path):
    error = plog(1, "cannot read https://ana:hunter2@host/t.json?sig=abc or /home/ana/t.json", 5, "ERROR")
    notes = analyze(write(tmp_path / "plog-1_1.log", hccl_init(1, 0, 1), error)).notes
    assert any(note.message.endswith("cannot read https://***@host/t.json?*** or ~/t.json") for note in notes)
