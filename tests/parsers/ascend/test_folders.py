"""Finding ranks, choosing among their files, and comparing with the vendor's totals."""

import dataclasses
import gzip
import re
import shutil

import pytest

from commscope.base.errors import CommscopeError
from sample_traces.make_ascend import JOB, make_profile
from sample_traces.simulator import simulate
from tests.command import analyze_json
from tests.parsers.ascend.exports import (
    OUTPUT,
    SIMPLE,
    SIMPLE_US,
    Op,
    Task,
    analyze,
    communication,
    database,
    kernels,
    notes,
    rank_folder,
    timeline,
    timeline_events,
    times_us,
    write_json,
)

TOTALS = "Step,Computing,Communication(Not Overlapped),Overlapped,Communication\n1,{},{},0,{}\n"


def ranks(result):
    return [rank["rank"] for rank in result["ranks"]]


@pytest.mark.parametrize("suffix", ["ascend_pt", "ascend_ms", "renamed"])
def test_a_folder_with_every_export_counts_once_and_raises_no_note(suffix, tmp_path):
    folder = rank_folder(tmp_path, 0, {"group_name_0": ("default_group", [0])}, suffix)
    for export in (timeline, kernels, database, communication):
        export(folder, SIMPLE)
    (folder / "step_trace_time.csv").write_text(TOTALS.format(150, 50, 90))
    (folder / "op_statistic.csv").write_text("OP Type,Count\nAdd,1\n")
    write_json(folder.parent / "FRAMEWORK" / "torch.op_range", [])
    raw = folder.parent / "PROF_000001_20250101120000000_ABC"
    write_json(raw / "host" / "sample.json", {"a": 1})
    timeline(raw / "mindstudio_profiler_output", SIMPLE[:1], "msprof_20250101120000.json")
    result = analyze(tmp_path)
    assert (ranks(result), times_us(result)) == ([0], SIMPLE_US)
    assert not {"skipped_files", "captures", "duplicate_capture", "vendor_totals", "unreadable"} & set(notes(result))


def test_a_file_named_from_inside_its_folder_finds_its_rank(tmp_path):
    path = timeline(rank_folder(tmp_path, 5), SIMPLE)
    assert ranks(analyze_json(path.name, cwd=path.parent)) == [5]


@pytest.mark.parametrize(("export", "name"), [(timeline, "a.json"), (kernels, "a.txt"), (database, "a.sqlite")])
def test_a_renamed_or_compressed_file_is_told_by_its_content(export, name, tmp_path):
    path = export(tmp_path, SIMPLE, name)
    assert times_us(analyze(path)) == SIMPLE_US
    (tmp_path / "b.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert times_us(analyze(tmp_path / "b.gz")) == SIMPLE_US


def test_another_dialect_under_the_vendors_name_is_read_as_what_it_is(tmp_path):
    kernel = {"ph": "X", "cat": "kernel", "name": "ncclKernel_AllReduce", "pid": 0, "tid": 7, "ts": 5, "dur": 40}
    assert times_us(analyze(write_json(tmp_path / "trace_view.json", {"traceEvents": [kernel]}))) == (0, 40, 40)


def test_a_plain_trace_that_speaks_of_task_types_is_not_taken_for_ascends(tmp_path):
    span = {"ph": "X", "name": "all_reduce", "pid": 0, "tid": 0, "ts": 5, "dur": 40, "args": {"Task Type": "network"}}
    assert analyze(write_json(tmp_path / "timers.json", [span]))["ranks"][0]["comm_ns"] == 40_000


def test_logs_kept_in_a_ranks_folder_are_left_for_their_own_reader(tmp_path):
    folder = rank_folder(tmp_path, 0)
    kernels(folder, SIMPLE)
    for name in ("plog-1.log", "logs/plog-2.log", "logs/plog/plog-3.log", "logs/profiler_1.log"):
        write_json(folder.parent / name, "text")
    assert "plog-1.log, plog-2.log, plog-3.log." in notes(analyze(tmp_path))["skipped_files"]


def test_ranks_gathered_in_one_folder_stay_apart(tmp_path):
    for rank in (3, 4):
        timeline(tmp_path / "text", SIMPLE, f"trace_view_rank{rank}.json")
        kernels(tmp_path / "text", SIMPLE, f"kernel_details_rank{rank}.csv")
        database(tmp_path / "db", SIMPLE, f"ascend_pytorch_profiler_{rank}.db")
    for result in (analyze(tmp_path / "text"), analyze(tmp_path / "db")):
        assert (ranks(result), times_us(result, 0), times_us(result, 1)) == ([3, 4], SIMPLE_US, SIMPLE_US)


def test_one_ranks_files_copied_out_of_their_folders_count_once(tmp_path):
    timeline(tmp_path, SIMPLE)
    kernels(tmp_path, SIMPLE)
    database(tmp_path, SIMPLE, "ascend_pytorch_profiler_3.db")
    write_json(tmp_path / "profiler_info_3.json", {"rank_id": 3})
    result = analyze(tmp_path)
    assert (ranks(result), times_us(result)) == ([3], SIMPLE_US)


@pytest.mark.parametrize(
    ("export", "name"),
    [(timeline, "msprof_{}.json"), (kernels, "op_summary_{}.csv"), (database, "msprof_{}.db")],
)
def test_an_msprof_run_keeps_its_devices_apart_and_reads_the_newest_export(export, name, tmp_path):
    root = tmp_path / "PROF_000001_20250101120000000_ABC"
    for device, rank in ((4, 2), (5, 3)):
        write_json(root / f"device_{device}" / f"info.json.{device}", {"rank_id": rank})
    rows = [*(dataclasses.replace(row, device=4) for row in SIMPLE), Task("MatMul", 90, 70, device=5)]
    folder = root if export is database else root / "mindstudio_profiler_output"
    export(folder, rows, name.format("20250101120001"))
    export(folder, rows[:1], name.format("20250101120000"))
    result = analyze(root)
    assert (ranks(result), times_us(result, 0), times_us(result, 1)) == ([2, 3], SIMPLE_US, (70, 0, 0))


@pytest.mark.parametrize("subfolder", ["", "PROF_1_2_A/mindstudio_profiler_output"])
def test_slices_are_joined_and_a_missing_one_is_noted(subfolder, tmp_path):
    events = timeline_events(SIMPLE)
    for number, part in enumerate([events[:1], events[1:2], events[2:]]):
        write_json(tmp_path / "json" / subfolder / f"msprof_slice_{number}_2025010112000{number}.json", part)
        kernels(tmp_path / "csv" / subfolder, [SIMPLE[number]], f"op_summary_slice_{number}_2025010112000{number}.csv")
    for folder in (tmp_path / "json", tmp_path / "csv"):
        assert times_us(analyze(folder)) == SIMPLE_US
        next(folder.rglob("*slice_0*")).unlink()
        assert "truncated" in notes(analyze(folder), "warning")


def test_a_slice_that_holds_only_names_still_lends_them(tmp_path):
    events = timeline_events([Op("MatmulAllReduceAicpu_612_0_1", 0, 30), Task("Add", 30, 10)])
    write_json(tmp_path / "msprof_slice_0_20250101120000.json", events[2:])
    write_json(tmp_path / "msprof_slice_1_20250101120000.json", events[:2])
    assert times_us(analyze(tmp_path)) == (10, 30, 30)


def test_a_profile_that_was_never_exported_says_how_to_export_it(tmp_path):
    write_json(rank_folder(tmp_path, 0).parent / "FRAMEWORK" / "torch.op_range", [])
    with pytest.raises(CommscopeError, match="msprof --export"):
        analyze(tmp_path)


def test_a_side_file_given_alone_asks_for_its_folder(tmp_path):
    with pytest.raises(CommscopeError, match=r"profiler_info_0\.json: is part of an Ascend profile"):
        analyze(rank_folder(tmp_path, 0).parent / "profiler_info_0.json")


def test_a_profile_of_the_host_alone_has_unknown_exposure(tmp_path):
    result = analyze(timeline(rank_folder(tmp_path, 0), [], host=[("ProfilerStep#1", 0, 100)]))
    assert result["ranks"][0]["exposed_comm_ns"] is None
    assert "ProfilerActivity.NPU" in notes(result)["no_device_work"]


@pytest.mark.parametrize(
    ("extra", "vendor_us", "options", "severity", "words"),
    [
        ([Task("MoeDistributeDispatchV3", 200, 30)], (180, 50, 90), {}, "info", "compute is 30.0 µs less.*because MoE"),
        ([Task("MatmulAllReduce", 200, 30)], (180, 50, 90), {}, "info", "because MC2"),
        ([], (150, 50, 90), {"comm": "Add"}, "info", "because your own rules"),
        ([], (150, 50, 95), {}, "warning", "communication is 5.00 µs less, which is not explained"),
        ([], (152.5, 50, 90), {}, "info", "compute is 2.50 µs less, which is too little to matter"),
        ([Task("MatmulAllReduce", 200, 30)], (182, 50, 90), {}, "info", "mostly because MC2"),
        ([Task("MatmulAllReduce", 200, 30)], (240, 50, 90), {}, "warning", "only partly explained: MC2"),
    ],
)
def test_a_difference_from_the_vendors_totals_is_explained(extra, vendor_us, options, severity, words, tmp_path):
    folder = rank_folder(tmp_path, 0)
    kernels(folder, [*SIMPLE, *extra])
    (folder / "step_trace_time.csv").write_text(TOTALS.format(*vendor_us))
    assert re.search(words, notes(analyze(tmp_path, **options), severity)["vendor_totals"])


def test_work_outside_every_step_explains_a_difference(tmp_path):
    folder = rank_folder(tmp_path, 0)
    timeline(folder, [*SIMPLE, Task("Late", 300, 40)], host=[("ProfilerStep#1", 0, 250)])
    (folder / "step_trace_time.csv").write_text(TOTALS.format(150, 50, 90))
    assert "outside every step" in notes(analyze(tmp_path), "info")["vendor_totals"]


def test_the_sample_gives_the_simulators_answers_and_is_what_the_script_makes(samples, tmp_path):
    result, run = analyze(samples / "ascend_simulated"), simulate(JOB)
    for key in ("compute_ns", "comm_ns", "exposed_comm_ns", "exposed_copy_ns", "wait_ns"):
        assert [rank[key] for rank in result["ranks"]] == getattr(run, key).tolist()
    assert [(culprit["rank"], culprit["cause"]) for culprit in result["stragglers"]["culprits"][:1]] == [(2, "compute")]

    def contents(folder):
        files = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.json*")}
        return {name: gzip.decompress(data) if name.suffix == ".gz" else data for name, data in files.items()}

    make_profile(tmp_path)
    up_to_date = contents(tmp_path) == contents(samples / "ascend_simulated")
    assert up_to_date, "run python -m sample_traces.make_ascend"


@pytest.mark.parametrize(
    "case", ["ddp_text_level0", "ddp_text_level1", "ddp_db_level1", "ddp_2024_text_level1", "single_npu_2024"]
)
def test_real_profiles_agree_with_the_vendors_totals(case, corpus):
    result = analyze(corpus / "ascend" / case)
    assert result["summary"]["compute_ns"] > 0
    assert not {"vendor_totals", "skipped_files"} & set(notes(result))


def test_real_ranks_match_across_a_timeline_and_a_kernel_table(corpus, tmp_path):
    for rank, name in enumerate(["trace_view.json", "kernel_details.csv"]):
        source = corpus / "ascend" / "ddp_text_level1" / f"rank{rank}_ascend_pt" / OUTPUT
        (folder := rank_folder(tmp_path, rank)).mkdir()
        shutil.copyfile(source / name, folder / name)
    assert analyze(tmp_path)["stragglers"]["matched"] == 4
