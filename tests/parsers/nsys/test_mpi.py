"""MPI in the tables of Nsight Systems' schema reference, and in the NVTX ranges of older releases."""

from tests.parsers.nsys.exports import Export, global_id
from tests.timelines import analyze_files, notes_of

WORLD, PAIR = 0x1000, 0x2000  # handles, which are the same in every process


def call(export, table, name, start, end, rank, **columns):
    row = {
        "start": start * 1000,
        "end": end * 1000,
        "globalTid": global_id(20 - rank, 1),
        "textId": export.string(name),
    }
    export.add(f"MPI_{table}_EVENTS", **row, **columns)


def job(ranks, computes=True):
    """Each computes for 100 µs. The processes and the devices are numbered against the ranks."""
    export = Export()
    for rank in range(ranks):
        export.add("MPI_RANKS", globalTid=global_id(20 - rank, 1), rank=rank)
        for handle, root, size in ((WORLD, 0, ranks), (PAIR, rank // 2 * 2, 2)):
            own = {"commHandle": handle, "localRank": rank - root, "size": size}
            export.add("MPI_COMMUNICATORS", rank=rank, timestamp=0, groupRoot=root, groupRootUid=handle >> 12, **own)
        call(export, "OTHER", "MPI_Init", 1, 90, rank)
        if computes:
            export.kernel("gemm", 100, 200, launch=95, pid=20 - rank, device=ranks - 1 - rank)
    return export


def test_collectives_are_matched_within_their_communicator(tmp_path):
    export = job(4)
    for rank, (start, end) in enumerate([(200, 300), (280, 300), (200, 500), (450, 500)]):
        call(export, "COLLECTIVES", "MPI_Allreduce", start, end, rank, commHandle=PAIR, size=8)
    result = analyze_files(export.write(tmp_path / "run.sqlite"))
    assert [rank.exposed_comm_ns for rank in result.ranks] == [100_000, 20_000, 300_000, 50_000]
    assert [rank.wait_ns for rank in result.ranks] == [80_000, 0, 250_000, 0]
    assert ([op.op for op in result.ops], result.run.world_size) == (["all_reduce"], 4)


def test_a_receive_waits_for_its_send_and_holds_the_host(tmp_path):
    export = job(2)
    call(export, "P2P", "MPI_Recv", 150, 400, 0, commHandle=WORLD, remoteRank=1, size=4096)
    call(export, "P2P", "MPI_Send", 380, 400, 1, commHandle=WORLD, remoteRank=0, size=4096)
    for rank in range(2):
        export.kernel("gemm", 410, 420, launch=405, pid=20 - rank, device=1 - rank)
    result = analyze_files(export.write(tmp_path / "run.sqlite"))
    assert [(rank.comm_ns, rank.exposed_comm_ns) for rank in result.ranks] == [(250_000, 200_000), (20_000, 20_000)]
    assert [rank.exposed_wait_ns for rank in result.ranks] == [180_000, 0]
    assert result.why_exposed.host_blocked_ns == 110_000


def test_calls_that_start_or_await_an_operation_count_once_and_are_not_matched(tmp_path):
    export = job(2)
    for rank in range(2):
        call(export, "COLLECTIVES", "MPI_Iallreduce", 200, 202 + 8 * rank, rank, commHandle=WORLD)
        for request in range(3):
            call(export, "START_WAIT", "MPI_Waitall", 220, 300, rank, requestHandle=request)
    result = analyze_files(export.write(tmp_path / "run.sqlite"))
    assert [rank.exposed_comm_ns for rank in result.ranks] == [82_000, 90_000]
    assert (sum(op.count for op in result.ops), result.stragglers.matched) == (2, 0)
    assert notes_of(result)["async_collectives"].count == 4


def test_ranks_with_no_cuda_work_have_waits_but_no_exposure(tmp_path):
    export = job(2, computes=False)
    for rank in range(2):
        call(export, "COLLECTIVES", "MPI_Barrier", 200 + 70 * rank, 300, rank, commHandle=WORLD)
    result = analyze_files(export.write(tmp_path / "run.sqlite"))
    assert [(rank.exposed_comm_ns, rank.wait_ns) for rank in result.ranks] == [(None, 70_000), (None, 0)]
    assert notes_of(result)["comm_only"].count == 2


def test_an_older_export_has_its_calls_and_its_rank_in_nvtx(tmp_path):
    export = Export()
    for name, start, end in (("MPI_Init", 0, 90), ("MPI_Recv", 150, 260), ("MPI_Finalize", 300, 900)):
        export.range(name, start, end)
    export.add("NVTX_EVENTS", **export.tables["NVTX_EVENTS"][0] | {"eventType": 39, "text": "MPI Rank 5", "end": None})
    export.kernel("saxpy", 100, 200)
    (rank,) = analyze_files(export.write(tmp_path / "run.sqlite")).ranks
    assert (rank.rank, rank.window_ns, rank.comm_ns, rank.exposed_comm_ns) == (5, 160_000, 110_000, 60_000)
