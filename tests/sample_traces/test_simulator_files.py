"""The files that the simulator writes, read back with nothing but json and pyarrow."""

import gzip
import json
from collections import defaultdict
from decimal import Decimal

import pyarrow.csv
import pyarrow.parquet
import pytest

from sample_traces.simulator import HostStall, HotExpert, Job, Serving, simulate

JOB = Job(
    tp=2,
    dp=2,
    ep=2,
    pp=3,
    microbatches=2,
    steps=2,
    ranks_per_host=2,
    grad_norm=True,
    clock_spread_ns=50_000_000,
    faults=(HostStall(2, 9_000_000, "gc", steps=(1,)), HotExpert(0, 3)),
)


@pytest.fixture(scope="module")
def run():
    return simulate(JOB)


def read(run, folder, rank, **options):
    (path,) = run.write_kineto(folder, [rank], **options)
    return json.loads(gzip.decompress(path.read_bytes()), parse_float=Decimal)


def events(trace, *categories):
    return [event for event in trace["traceEvents"] if event.get("cat") in categories]


def test_trace_and_table_hold_the_same_work(run, tmp_path):
    trace = read(run, tmp_path, 5)
    traced = [
        (event["name"], trace["baseTimeNanoseconds"] + event["ts"] * 1000, event["dur"] * 1000, event["tid"])
        for event in events(trace, "kernel", "gpu_memcpy")
    ]
    rows = [row for row in run.table().to_pylist() if row["rank"] == 5]
    assert traced == [(row["name"], row["start_ns"], row["duration_ns"], row["stream"]) for row in rows]
    assert (trace["host_name"], trace["distributedInfo"]["world_size"]) == ("node-02", 12)


def test_work_is_launched_within_its_step_and_before_it_starts(run, tmp_path):
    trace = read(run, tmp_path, 2)
    launches = {call["args"].get("correlation"): call for call in events(trace, "cuda_runtime", "cuda_driver")}
    spans = {span["name"]: span for span in events(trace, "user_annotation")}
    rows = [row for row in run.table().to_pylist() if row["rank"] == 2 and row["kind"] != "host"]
    for event, row in zip(events(trace, "kernel", "gpu_memcpy"), rows, strict=True):
        launch, step = launches[event["args"]["correlation"]], spans[f"ProfilerStep#{row['step']}"]
        assert step["ts"] < launch["ts"] < step["ts"] + step["dur"]
        assert launch["ts"] + launch["dur"] < event["ts"]
    assert (spans["gc"]["ts"], spans["gc"]["dur"]) == (spans["ProfilerStep#1"]["ts"], 9000)


def test_members_end_together_once_their_clocks_are_corrected(run):
    members = defaultdict(list)
    for row in run.table().to_pylist():
        if row["kind"] == "comm":
            members[row["group"], row["seq"]].append(row)
    answers = run.collectives().to_pylist()
    assert len(answers) == len(members)
    assert 1_000_000 < run.clock_offsets_ns.max() - run.clock_offsets_ns.min() <= JOB.clock_spread_ns
    for answer in answers:
        rows = members[answer["group"], answer["seq"]]
        ends = [row["start_ns"] + row["duration_ns"] - run.clock_offsets_ns[row["rank"]] for row in rows]
        durations = [row["duration_ns"] for row in rows]
        assert max(ends) - min(ends) <= JOB.jitter_ns
        assert (answer["transfer_ns"], answer["delay_ns"]) == (min(durations), max(durations) - min(durations))
        if answer["op"] == "send_recv":
            assert sorted(row["op"] for row in rows) == ["recv", "send"]
        else:
            assert [row["rank"] for row in rows] == run.groups[answer["group"]]


def test_a_drifting_clock_gains_in_proportion_to_time():
    run = simulate(Job(dp=2, ranks_per_host=1, drift_ppm=100, jitter_ns=0))
    rows = run.table().to_pylist()
    ends = {row["rank"]: row["start_ns"] + row["duration_ns"] for row in rows if row["kind"] == "comm"}
    elapsed_ns = ends[0] - rows[0]["start_ns"]
    assert abs(ends[1] - ends[0]) > 100
    assert ends[1] - ends[0] == pytest.approx(elapsed_ns * run.clock_drift_ppm[1] / 1e6, abs=2)


def test_collective_args(run, tmp_path):
    def calls(rank, name):
        kernels = events(read(run, tmp_path, rank, seq=True), "kernel")
        return [event["args"] for event in kernels if event["args"].get("Collective name") == name]

    dispatch, combine = calls(0, "all_to_allv")[:2]  # of 4,000 tokens a rank, three quarters go to rank 0
    assert (dispatch["In split size"], dispatch["Out split size"]) == ("[3000, 1000]", "[3000, 3000]")
    assert (combine["In split size"], combine["Out split size"]) == ("[3000, 3000]", "[3000, 1000]")
    assert (dispatch["Seq"], combine["Seq"], dispatch["Process Group Ranks"]) == (1, 2, "[0, 2]")
    assert (calls(5, "recv")[0]["Src Rank"], calls(5, "send")[0]["Dst Rank"]) == (1, 9)
    bare = read(run, tmp_path, 0, collective_args=False)
    assert not any("Collective name" in event.get("args", ()) for event in bare["traceEvents"])


def test_deepep_kernels_come_with_a_notify_and_no_args(tmp_path):
    trace = read(simulate(Job(ep=4, deepep=True, steps=1)), tmp_path, 0)
    kernels = [event for event in events(trace, "kernel") if "deep_ep::intranode::" in event["name"]]
    names = [event["name"].split("::")[2].split("<")[0] for event in kernels]
    assert names == ["notify_dispatch", "dispatch", "cached_notify_combine", "combine"] * 4
    assert not any("Collective name" in event["args"] for event in kernels)


def test_serving_has_iterations_instead_of_profiler_steps(tmp_path):
    run = simulate(Serving(requests=1, decodes=1))
    expected = ["execute_context_1(888)_generation_0(0)", "execute_context_0(0)_generation_8(8)"]
    assert [span["name"] for span in events(read(run, tmp_path, 0), "user_annotation")] == expected
    assert [row["name"] for row in run.table().to_pylist() if row["kind"] == "step"] == expected * 2


def test_parquet_and_csv_hold_the_table(run, tmp_path):
    rows = run.table().to_pylist()
    nullable = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
    assert pyarrow.parquet.read_table(run.write_table(tmp_path / "run.parquet")).to_pylist() == rows
    assert pyarrow.csv.read_csv(run.write_table(tmp_path / "run.csv"), convert_options=nullable).to_pylist() == rows
    assert [(row["rank"], row["name"], row["step"]) for row in rows if row["kind"] == "host"] == [(2, "gc", 1)]
