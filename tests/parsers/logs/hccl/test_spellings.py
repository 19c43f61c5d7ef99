"""The same facts, as different releases and engines of HCCL write them."""

import pytest

from tests.parsers.logs.hccl.test_failures import BASE, error, job, quoted
from tests.parsers.logs.logfiles import analyze, codes, counts, hccl_call, hccl_init, hccl_timeout, plog, waits, write

REPORTS = {
    "host": (
        "[TaskExceptionHost]Task run failed, base information is deviceID:[1], streamID(sqId):[3], "
        "taskID(sqeId):[7], taskType:[TASK_NOTIFY_WAIT].",
        "[TaskExceptionHost]Task run failed, para information is notify id:[0x48], value:[1], remote rank:[3].",
        "[TaskExceptionHost]Task run failed, groupRank information is group:[g], rankSize[4], rankId[1].",
        "[TaskExceptionHost]Task run failed, opData information is opIndex[5], algTag[AllGather_g_x], count[8].",
    ),
    "device": (
        "[TaskExecStage][Timeout][AICPU] base information is streamId:5, type:NOTIFY WAIT, localRank:1, remoteRank:3",
        "[TaskExecStage][Timeout][AICPU] opData information is group:g, opIndex:5, tag:AllGather_g, count:8",
    ),
    "counters": (
        "[TaskExceptionHandler]Task run failed, base information is taskType[Notify Wait], tag[AllGather_g].",
        "[TaskExceptionHandler]Task run failed, groupRank information is group:[g], rankSize[4], localRank[1], "
        "remoteRank[3].",
        "[TaskExceptionHandler]Task run failed, headOpCounter[5] tailOpCounter[4] opIndex[5].",
    ),
    "other case and marks": (
        "[New]Base task failed, base information is task_type=[Notify Wait], Tag: [AllGather_g], Remote Rank: 3",
        "[New]groupRank information is Group [g], rank_size=4, rank_id=1, Index=5",
    ),
}


@pytest.mark.parametrize("lines", REPORTS.values(), ids=REPORTS)
def test_a_timeouts_report(tmp_path, lines):
    result = job(tmp_path, *(error(1, line) for line in lines))
    assert (waits(result), result.hang.op, result.hang.group, result.hang.seq) == ({1: [3]}, "all_gather", "g", 5)


@pytest.mark.parametrize("change", [("] HCCL(", "]HCCL("), (" [op_base", "[op_base"), ("-07-11:", "-07 11:")])
def test_a_lines_header(tmp_path, change):
    lines = hccl_init(0, 0, 2) + hccl_init(1, 1, 2) + hccl_timeout(0, 0, 2, peer=1)
    assert analyze(write(tmp_path / "a.log", lines.replace(*change))).hang.suspects == [1]


def test_a_vector_cores_report_has_a_plain_rank_and_a_counter_for_a_tag(tmp_path):
    line = "[TaskExceptionHandler][AIV]Task run failed, para information is deviceId[0], tag[{}],rank[{}],rankSize[4]"
    result = job(tmp_path, *(error(rank, line.format(7 + rank // 3, rank)) for rank in (0, 1, 3)))
    assert (list(waits(result)), result.hang.mismatched) == ([0, 1, 3], [])


def test_a_calls_fields(tmp_path):
    call = hccl_call(0).replace("dataType[", "data_type:[").replace("deviceLogicId[", "DeviceLogicID [")
    assert counts(analyze(write(tmp_path / "a.log", hccl_init(0, 0, 1), call))) == {"all_reduce": (1, 1024)}


@pytest.mark.parametrize("with_entry", [False, True])
def test_key_info_lines_give_the_rank_and_its_host(tmp_path, with_entry):
    lines = (
        hccl_init(9, 5, 8) * with_entry,
        plog(9, "[Communicator Key Info]identifier[g] rankSize[8] serverNum[2] moduleNum[2]"),
        plog(9, "[LocalRank Key Info]userRank[5] hostIp[192.0.2.1] devicePhyId[1] server[b] deviceIp[198.51.100.5]"),
    )
    result = analyze(write(tmp_path / "a.log", *lines))
    assert ([(rank.rank, rank.host) for rank in result.ranks], result.run.world_size) == ([(5, "b")], 8)


def test_a_task_that_failed_is_no_timeout(tmp_path):
    report = hccl_timeout(1, 1, 4, peer=3).replace("[Timeout]", "[RunFailed]")
    result = job(tmp_path, report)
    assert result.hang is None and "unknown_error" in codes(result)


WAITING_END = (
    "[rank{rank}]: [PID: {{pid}}] Communication_Error_Timeout(EI0002): Communication operator execution waiting times "
    "out. Waiting peer end: {{peer}}; task information: {{base}}; Communication: {group}.\n"
)


def test_ei0002_is_known_by_its_code(tmp_path):
    lines = (quoted(WAITING_END.format(rank=rank, group="{group}"), rank, 2) for rank in (0, 1, 3))
    result = analyze(write(tmp_path / "a.log", *lines))
    assert (waits(result), result.hang.op) == ({0: [2], 1: [2], 3: [2]}, "all_reduce")


def test_with_no_communicator_its_peer_end_may_be_a_devices_number(tmp_path):
    line = WAITING_END.format(rank=0, group="none").format(pid=70, peer=2, base=BASE)
    starts = (hccl_init(70 + rank, rank, 4, "group_name_0") for rank in range(4))
    assert waits(analyze(write(tmp_path / "a.log", *starts, line))) == {0: []}


def test_ei0006_is_a_timeout_while_connecting(tmp_path):
    line = "[rank3]: [PID: 9] Communication_Error_Get_Socket(EI0006): Getting socket times out. Reason: none\n"
    result = analyze(write(tmp_path / "a.log", line))
    assert result.verdict.startswith("Timed out while connecting.") and waits(result) == {3: []}
