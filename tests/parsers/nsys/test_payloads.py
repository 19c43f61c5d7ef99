import shutil
import sqlite3
from contextlib import closing

import pytest

from commscope.model.vocabulary import COMM, OPS
from commscope.options.request import Request
from commscope.pipeline.load import load_paths
from tests.parsers.nsys.exports import CALL, Export, blob, with_payloads
from tests.timelines import analyze_files, notes_of


def described(export, tmp_path):
    events = load_paths([export.write(tmp_path / "run.sqlite")], Request()).events
    comm = events.take(events.kind == COMM)
    return list(zip([OPS[op] for op in comm.op], comm.group.tolist(), comm.bytes.tolist(), strict=True))


@pytest.mark.parametrize("stored", [bytes, bytes.hex])
def test_sibling_groups_are_matched_apart_and_have_a_bandwidth(stored, tmp_path):
    result = analyze_files(with_payloads(stored).write(tmp_path / "run.sqlite"))
    assert [rank.wait_ns for rank in result.ranks] == [0, 10_000, 0, 10_000] and result.stragglers.matched == 2
    assert [(row.op, row.bytes, row.algbw_gb_s) for row in result.ops] == [("all_gather", 2000, 0.05)]


def test_grouped_calls_add_up_in_the_kernel_that_the_outermost_end_launches(tmp_path):
    export = Export().with_schemas()
    calls = ["GroupStart", "GroupStart", "Send", "Recv", "GroupEnd", "Send", "GroupEnd"]
    calls += ["GroupStart", "AllReduce", "AllReduce", "GroupEnd", "AllGather", "AllReduce"]
    for at, name in enumerate(calls):
        export.range(f"nccl{name}", 10 * at, 10 * at + 5, payload=None if "Group" in name else blob(CALL, 11, 100))
    for at in (6, 10, 11, 12):
        export.kernel("ncclDevKernel_Generic", 200 + 10 * at, 205 + 10 * at, launch=10 * at + 1)
    # With no record of the communicator's making, its size and so the all-gather's whole buffer are unknown.
    sizes = [("send_recv", 200), ("all_reduce", 200), ("all_gather", -1), ("all_reduce", 100)]
    assert described(export, tmp_path) == [(op, "0xb", size) for op, size in sizes]


def test_one_thread_that_calls_for_two_devices_sends_each_its_own_buffer(tmp_path):
    export = Export().with_schemas()
    for at, name in enumerate(["GroupStart", "AllReduce", "AllReduce", "GroupEnd"]):
        export.range(f"nccl{name}", 10 * at, 10 * at + 5, payload=None if "Group" in name else blob(CALL, 11, 100))
    for device in range(2):
        export.kernel("ncclDevKernel_Generic", 50, 60, launch=31 + device, device=device)
    assert described(export, tmp_path) == [("all_reduce", "0xb", 100)] * 2


def test_an_export_without_the_blobs_is_told_how_to_keep_them(tmp_path):
    result = analyze_files(with_payloads(lambda _: None).write(tmp_path / "run.sqlite"))
    assert "--include-blobs=true" in notes_of(result)["unknown_sizes"].message


def test_a_real_export_with_blobs_put_in_matches_as_before_and_has_sizes(corpus, tmp_path):
    source = corpus / "nsys/mfu_2gpu_after.sqlite"
    with closing(sqlite3.connect(shutil.copyfile(source, tmp_path / "run.sqlite"))) as database, database:
        for name, schema in (("ncclSend", 2**24 + 9), ("ncclRecv", 2**24 + 10)):
            named = "textId IN (SELECT id FROM StringIds WHERE value = ?)"
            database.execute(f"UPDATE NVTX_EVENTS SET binaryData = ? WHERE {named}", (blob(schema, 11, 500, 0), name))
    before, after = analyze_files(source), analyze_files(tmp_path)
    assert after.stragglers.matched == before.stragglers.matched > 0
    (row,) = (row for row in after.ops if row.op == "all_to_all")
    assert row.bytes == 1000 * row.count


def test_a_schema_of_another_domain_is_not_applied_and_the_flag_in_use_is_not_advised(tmp_path):
    export = Export().with_schemas(domain=1)
    export.range("ncclAllReduce", 0, 5, payload=blob(CALL, 11, 100))
    export.kernel("ncclDevKernel_Generic", 50, 60, launch=1)
    assert described(export, tmp_path) == [("all_reduce", None, -1)]
    message = notes_of(analyze_files(tmp_path))["unknown_sizes"].message
    assert "no schema that fits" in message and "--include-blobs" not in message
