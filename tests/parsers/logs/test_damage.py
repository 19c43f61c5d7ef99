"""Any damage gives a result or a message, never another exception."""

import json
import pickle
import random
import re

import msgspec
import pytest

from commscope.base.errors import CommscopeError
from tests.parsers.logs import logfiles as f
from tests.parsers.logs.hccl import test_failures as failures
from tests.parsers.logs.ras import test_ras as ras
from tests.parsers.logs.stderr import test_checks as checks
from tests.parsers.logs.stderr import test_folds as folded
from tests.parsers.logs.stderr import test_watchdog_lines as pasted
from tests.parsers.logs.stderr import test_wording as wordings

ODD_NUMBERS = (b"0", b"1", b"7", b"-1", b"9999999", b"4294967295", b"9" * 18, b"9" * 19, b"9" * 200, b"", b"1e400")
ODD_VALUES = (None, True, -1, 0, 2**62, 2**70, 1.5, float("nan"), "", "7", "x" * 2000, [], [[]], [None], {}, {"a": 1})


def hccl_files():
    link = f.plog(1, "[Wait][LinkEstablish]timeout, rank[1]") + f.plog(1, "|  192.0.2.7(2)   |  1  | time out |")
    for r in range(3):
        calls = "".join(
            f.hccl_call(r, us, api) for us, api in enumerate(("AllReduce", "Send", "AllGather")[: 3 - r // 2])
        )
        ending = (f.hccl_timeout(0, 0, 3, peer=1), link, "")[r]
        yield (f.hccl_init(r, r, 3) + f.hccl_init(r, 0, 1, f"own{r}") + calls + ending).encode()


def nccl_files():
    for r in range(3):
        split = f.nccl_init(r, 3, comm="0xb0", joins="parent 0xa0 color 0 key 1")
        calls = f.nccl_call(r, us=r) + f.nccl(r, "4 Bytes -> Algo 1 proto 0") + f.nccl_call(r, "AllGather", comm="0xb0")
        yield (f.nccl_init(r, 3) + split + calls + (f.nccl_call(r, us=9) + f.watchdog(r)) * (r < 2)).encode()


def pasted_files():
    errors = (failures.CQE[1].format(1), failures.CAME + "[0000000000000001];", failures.GAVE_UP, "something new")
    yield (failures.agent(0) + "".join(failures.error(0, line) for line in errors)).encode()
    yield failures.quoted(failures.EI0002[0], 1, 0).encode()
    yield (pasted.timeouts([0, 1]) + pasted.signal(2, 2, 2) + "[rank3]: KeyError: 1\n").encode()
    yield (checks.absent(0, "Ranks 1, 2") + checks.reached(3) + checks.differs(4, 0, 1, seat=0)).encode()
    yield (wordings.nccl2(0) + wordings.stuck(1) + folded.ray(f.watchdog(2), 2)).encode()
    yield ((ras.HEAD + ras.one_behind()) * 2).encode()


def evidence():
    for rank, content in enumerate(dumps()):
        times = {"time_ns": f.EPOCH_NS, "quiet_ns": 9, "limit_ns": 5, "step_ends_ns": [[1, f.EPOCH_NS]], "step": 2}
        state = {"rank": rank, "world_size": 3, "event": "stalled", "function": "a.py(1): f", "stack": ["a.py(1): f"]}
        yield {"commscope": state | times, **content}


def dumps():
    status = {"0": {"last_enqueued_collective": 2, "last_completed_collective": 1}}
    pending = [f.entry(2, state="scheduled"), f.entry(2, "nccl:recv 0<-1", "started", "1", is_p2p=True)]
    return [f.dump([f.entry(1), *pending * (r < 2)], groups={"1": [0, 2]}, pg_status=status) for r in range(3)]


def damage_bytes(data, draw):
    for _ in range(draw.randint(1, 4)):
        at, to = draw.randint(0, len(data)), draw.randint(0, len(data))
        number = draw.choice(list(re.finditer(rb"\d+|\Z", data)))
        renumbered = data[: number.start()] + draw.choice(ODD_NUMBERS) + data[number.end() :]
        spliced = data[:at] + data[to:]
        data = draw.choice([renumbered, renumbered, spliced, data[:at] + draw.randbytes(1) + data[at + 1 :]])
    return data


def damage_values(value, draw):
    if draw.random() < 0.03:
        return draw.choice(ODD_VALUES)
    if isinstance(value, dict):
        return {key: damage_values(item, draw) for key, item in value.items() if draw.random() > 0.02}
    return [damage_values(item, draw) for item in value] if isinstance(value, list | tuple) else value


DAMAGED = {
    "hccl": lambda draw: [damage_bytes(data, draw) for data in hccl_files()],
    "nccl": lambda draw: [damage_bytes(data, draw) for data in nccl_files()],
    "pasted": lambda draw: [damage_bytes(data, draw) for data in pasted_files()],
    "evidence": lambda draw: [json.dumps(damage_values(content, draw)).encode() for content in evidence()],
    "json": lambda draw: [damage_bytes(f.as_json(content), draw) for content in dumps()],
    "pickle": lambda draw: [damage_bytes(pickle.dumps(content, 2), draw) for content in dumps()],
    "values": lambda draw: [pickle.dumps(damage_values(content, draw)) for content in dumps()],
}


def outcome(folder, kind, seed):
    for rank, data in enumerate(DAMAGED[kind](random.Random(seed))):
        (folder / f"log_{rank}").write_bytes(data)
    try:
        return msgspec.json.encode(f.analyze(folder))
    except CommscopeError as error:
        return str(error)


@pytest.mark.parametrize("kind", DAMAGED)
def test_damage_gives_a_result_or_a_message(tmp_path, kind):
    outcomes = [outcome(tmp_path, kind, seed) for seed in range(40)]
    assert all(isinstance(found, bytes) or str(tmp_path) in found for found in outcomes)


def test_an_absurd_group_size_is_not_taken_for_the_world(tmp_path):
    result = f.analyze(f.write(tmp_path / "a.log", f.nccl_init(0, 2), f.nccl_init(1, 9_999_999), f.watchdog(0)))
    assert result.run.world_size == 2
