import gzip

import pytest

from commscope.base.errors import CommscopeError
from commscope.model.vocabulary import COMM, COMPUTE, COPY, H2D
from commscope.options.request import Request
from commscope.pipeline.load import load_paths
from tests.parsers.nsys.exports import ORIGIN_NS, Export, two_ranks
from tests.timelines import analyze_files, notes_of

REPORT = b"NVIDIA Tegra Profiler Report 2026@2@1" + bytes(50)


def test_two_processes_in_one_file(tmp_path):
    result = analyze_files(two_ranks().write(tmp_path / "run.sqlite"))
    times = [(rank.compute_ns, rank.exposed_comm_ns, rank.exposed_copy_ns) for rank in result.ranks]
    assert times == [(100_000, 50_000, 10_000), (100_000, 60_000, 10_000)]
    assert [op.op for op in result.ops] == ["all_to_all"]
    assert [step.step for step in result.steps] == [4]
    assert result.run.devices == ["NVIDIA H100"]


def test_launches_ranges_and_copies(tmp_path):
    trace = load_paths([two_ranks().write(tmp_path / "run.sqlite")], Request())
    kernels, comms, copies = (trace.events.take(trace.events.kind == kind) for kind in (COMPUTE, COMM, COPY))
    assert (kernels.launch_ns - ORIGIN_NS).tolist() == [10_000, 11_000]  # both have correlation id 1
    assert comms.annotation.tolist() == ["moe", "moe"]
    assert (copies.memory.tolist(), copies.bytes.tolist()) == (["pageable", "pinned"], [4096, 4096])
    assert set(copies.direction) == {H2D}
    assert {timeline.host for timeline in trace.header.timelines} == {"node7"}


def test_kernels_alone_are_enough_and_a_peer_copy_is_communication(tmp_path):
    export = Export()
    export.kernel("gemm", 0, 10)
    export.work("MEMCPY", 10, 25, copyKind=10)
    export.work("MEMSET", 25, 27)
    export.kernel("backwards", 40, 30)
    path = export.write(tmp_path / "run.sqlite")
    (tmp_path / "packed").write_bytes(gzip.compress(path.read_bytes()))
    result = analyze_files(tmp_path / "packed")
    assert (result.summary.compute_ns, result.summary.exposed_comm_ns) == (12_000, 15_000)
    assert notes_of(result)["dropped_events"].count == 1


def test_a_file_for_each_rank_is_numbered_by_its_launcher(tmp_path):
    for name, rank in (("a", 5), ("b", 2)):
        export = Export()
        for n in range(200):
            export.kernel("gemm", n, n + 1, device=rank)
        export.work("MEMSET", 0, 1, device=0)
        for setting in (f'RANK="{rank}"', 'WORLD_SIZE="8"'):
            export.add("META_DATA_CAPTURE", name="PROCESS_0:ENVIRONMENT_VARIABLE", value=setting)
        export.write(tmp_path / f"{name}.sqlite")
    result = analyze_files(tmp_path)
    assert ([rank.rank for rank in result.ranks], result.run.world_size) == ([2, 5], 8)
    assert notes_of(result)["other_device"].count == 2


def test_graphs_recorded_whole_leave_exposure_unknown(tmp_path):
    export = Export()
    export.kernel("gemm", 0, 10)
    export.work("GRAPH_TRACE", 10, 500)
    result = analyze_files(export.write(tmp_path / "run.sqlite"))
    assert result.summary.exposed_comm_ns is None
    assert "--cuda-graph-trace=node" in notes_of(result)["opaque_graphs"].message


def test_a_report_gets_the_command_to_run_unless_its_export_lies_beside_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (tmp_path / "my run.nsys-rep").write_bytes(REPORT)
    with pytest.raises(CommscopeError, match=r"nsys export --type sqlite --include-blobs=true '.*my run\.nsys-rep'"):
        analyze_files(tmp_path)
    two_ranks().write(tmp_path / "my run.sqlite")
    assert "unreadable" not in notes_of(analyze_files(tmp_path))


def test_an_export_without_cuda_says_how_to_record(tmp_path):
    export = Export()
    export.range("train", 0, 5)
    with pytest.raises(CommscopeError, match="--trace=cuda"):
        analyze_files(export.write(tmp_path / "run.sqlite"))


def test_a_real_export_agrees_with_an_integer_sweep(corpus):
    result = analyze_files(corpus / "nsys/mfu_2gpu_before.sqlite")
    assert [rank.exposed_comm_ns for rank in result.ranks] == pytest.approx([17_172_652, 8_229_100], abs=1000)
