"""Against fakes of the devices' recorders. They show what we ask for, not what a device would answer."""

import json
import os
import pickle
import sys
from types import SimpleNamespace

import pytest

from commscope.capture import device_graphs, environment
from commscope.capture.watch import flight_recorder
from commscope.capture.watch.evidence import Evidence
from commscope.capture.watch.pace import Pace
from tests.parsers.logs.logfiles import analyze

BUFFER = "TORCH_HCCL_TRACE_BUFFER_SIZE"


def recorder(name, ended=6, encode=json.dumps):
    def dump(with_entries, with_stacks=False):
        assert not with_stacks
        entries = [{"pg_id": 0, "process_group": ("0", ""), "profiling_name": name}] if with_entries else []
        status = {"last_enqueued_collective": "7", "last_completed_collective": str(ended), "of": name}
        return encode({"entries": entries, "pg_status": {"0": status}})

    return dump


@pytest.fixture
def bind(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(flight_recorder, "_unwatched", set())
    monkeypatch.setattr(device_graphs, "may_have_been_captured", lambda: False)
    monkeypatch.setattr(environment, "distributed", lambda: None)

    def bind(**dumpers):
        for package in ("torch", "torch_npu"):
            bindings = SimpleNamespace(_distributed_c10d=SimpleNamespace(**dumpers))
            monkeypatch.setitem(sys.modules, package, SimpleNamespace(_C=bindings))

    return bind


def listed(in_trouble=True):
    return [entry["profiling_name"] for entry in flight_recorder.dump({}, in_trouble=in_trouble)["entries"]]


def test_the_recorders_of_two_backends_stay_apart_in_one_dump(bind):
    bind(_dump_nccl_trace_json=recorder("nccl"), _dump_fr_trace_json=recorder("gloo"))
    dump = flight_recorder.dump({"0": {"ranks": "[0, 1]"}}, in_trouble=True)
    assert [dump["pg_status"][str(entry["pg_id"])]["of"] for entry in dump["entries"]] == ["nccl", "gloo"]
    assert [entry["process_group"][0] for entry in dump["entries"]] == list(dump["pg_config"]) == ["0", "0 on the CPU"]


def test_a_clean_exit_asks_no_device_for_its_entries(bind, tmp_path):
    bind(**{f"_dump_{name}_trace_json": recorder(name) for name in ("nccl", "hccl", "fr")})
    Evidence(str(tmp_path), environment.Place(0, 2), Pace(None)).exited(tmp_path)
    dump = json.loads((tmp_path / "rank0.evidence.json").read_text())
    assert ([entry["profiling_name"] for entry in dump["entries"]], len(dump["pg_status"])) == (["fr"], 3)


@pytest.mark.parametrize(
    ("variables", "safe"),
    [
        ({}, ["nccl", "hccl"]),
        ({"HCCL_ASYNC_ERROR_HANDLING": "1", "HCCL_BLOCKING_WAIT": "0"}, ["nccl", "hccl"]),
        ({"HCCL_ASYNC_ERROR_HANDLING": "0"}, ["nccl"]),
        ({"TORCH_HCCL_ASYNC_ERROR_HANDLING": "0"}, ["nccl"]),
        ({"HCCL_BLOCKING_WAIT": "1"}, ["nccl"]),
        ({"TORCH_NCCL_BLOCKING_WAIT": "True"}, ["hccl"]),
    ],
)
def test_with_no_watchdog_a_recorder_stays_off_and_its_entries_unread(bind, variables, safe):
    bind(_dump_nccl_trace_json=recorder("nccl"), _dump_hccl_trace_json=recorder("hccl"))
    os.environ.update(variables)
    flight_recorder.turn_on()
    assert (BUFFER in os.environ) == ("hccl" in safe)
    os.environ.clear()  # the group has read them by now
    assert listed() == safe


def test_record_decides_on_the_recorder_only_once_the_job_has_set_its_variables(jobs):
    script = """
    from torch.testing._internal.distributed.fake_pg import FakeStore
    os.environ["HCCL_ASYNC_ERROR_HANDLING"] = "{}"
    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    print(os.getenv("TORCH_HCCL_TRACE_BUFFER_SIZE"))
    """
    assert [jobs.script(script.format(value), record={}).out for value in (0, 1)] == ["None\n", "2000\n"]


def test_after_a_capture_no_entry_is_read_and_the_counters_still_name_the_rank(bind, monkeypatch, tmp_path):
    monkeypatch.setattr(device_graphs, "may_have_been_captured", lambda: True)
    for rank, ended in enumerate([6, 7, 6]):
        bind(_dump_nccl_trace_json=recorder("nccl", ended))
        assert listed() == []
        Evidence(str(tmp_path), environment.Place(rank, 3), Pace(None)).stalled()
    monkeypatch.undo()
    assert analyze(tmp_path).hang.suspects == [1]


def test_torch_npu_7_0_has_only_a_pickle(bind):
    bind(_dump_hccl_trace=recorder("hccl", encode=pickle.dumps))
    assert listed() == ["hccl"]
