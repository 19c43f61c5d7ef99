"""Small jobs whose step at another layout can be worked out on paper, or is simulated again."""

from dataclasses import replace

import pytest

from commscope.base.errors import CommscopeError
from commscope.options.request import Request
from commscope.options.targets import Targets
from commscope.pipeline import slices
from commscope.pipeline.project import project_paths
from sample_traces.simulator import HostStall, Job, SlowDevice, simulate
from tests.timelines import US, comm, compute, write_rows

MB = 1_000_000


def project(path, reference=(), **targets):
    return project_paths([path], Targets.of(**targets), Request.of(jobs=1, reference=reference))


def job(tmp_path, step, length, hosts="ab", steps=3):
    """`step` lists (kind, start, end, columns) for every rank."""
    rows = [
        make(at * length + start, at * length + end, rank, step=at, host=host, **columns)
        | ({"seq": at * len(step) + index, "group_size": len(hosts)} if make is comm else {})
        for rank, host in enumerate(hosts)
        for at in range(steps)
        for index, (make, start, end, columns) in enumerate(step)
    ]
    return write_rows(rows, tmp_path / "events.csv")


def blocking(tmp_path, hosts="ab", group="dp", op="all_reduce", size=4 * MB):
    """6 ms of compute, 4 MB in 4 ms, and an optimizer of 2 ms."""
    call = {"group": group, "op": op, "bytes": size}
    return job(
        tmp_path, [(compute, 0, 6000, {}), (comm, 6000, 10_000, call), (compute, 10_000, 12_000, {})], 12_000, hosts
    )


def steps_us(result):
    return pytest.approx([row.step_ns / US for row in result.projections], rel=0.001)


def test_an_all_reduce_grows_with_its_ring(tmp_path):
    result = project(blocking(tmp_path), dp="1,2,4,8")
    assert steps_us(result) == [8000, 12_000, 8000 + 4000 * 1.5, 8000 + 4000 * 1.75]
    last = result.projections[-1]
    assert (last.exposed_comm_ns / US, last.efficiency) == pytest.approx((7000, 12 / 15), rel=0.001)
    assert last.low_ns < last.step_ns < last.high_ns


def test_the_headline_says_where_efficiency_falls_off_and_why(tmp_path):
    result = project(blocking(tmp_path), dp=[4, 16, 64])
    assert result.limit_world_size == 16  # 12 ms of 15.5
    assert "under 80% between 4 and 16 ranks. With dp 16 it is 77.4%" in result.headline
    assert "loses 3.50 ms to longer transfers, the data-parallel all_reduce" in result.headline


def test_a_stated_network_is_shared_by_a_hosts_ranks(tmp_path):
    # Each of a host's 2 ranks sends 6 of its 8 pieces through 0.5 GB/s.
    result = project(blocking(tmp_path, "aa", "ep", "all_to_all"), ep=8, ranks_per_host=2, network="4Gbit/s")
    assert steps_us(result) == [8000 + 2 * 4000 * 6 / 8 / 0.5]


def test_a_benchmark_of_the_same_layout_gives_its_own_time(tmp_path):
    ranks = "".join(f"#  Rank {rank} Group 0 Pid 1 on host{rank // 2} device 0 [0x00] GPU\n" for rank in range(4))
    (folder := tmp_path / "benchmarks").mkdir()
    (folder / "all_reduce.log").write_text(
        f"{ranks}# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
        "4000000 1000000 float sum -1 10000 0.40 0.60 0 10000 0.40 0.60 0\n# Avg bus bandwidth : 0.6\n"
    )
    traces = blocking(tmp_path, "aa")
    assert steps_us(project(traces, folder, dp=4, ranks_per_host=2)) == [8000 + 10_000]
    with pytest.raises(CommscopeError, match="not measured with 4 ranks on each"):
        project(traces, folder, dp=8, ranks_per_host=4)


def test_a_network_that_the_recording_measured_is_not_overruled_in_silence(tmp_path):
    result = project(blocking(tmp_path), dp=4, network="100GB/s")
    assert steps_us(result) == [14_000]
    assert "--network was not used" in result.notes[0].message


def test_sharded_state_shrinks(tmp_path):
    assert steps_us(project(blocking(tmp_path, op="reduce_scatter"), dp=4)) == [6000 + 4000 * 1.5 + 2000 / 2]


def test_tensor_parallel_ranks_divide_the_compute(tmp_path):
    result = project(blocking(tmp_path, group="tp"), tp=4)
    assert steps_us(result) == [8000 / 2 + 4000 * 1.5]
    assert result.projections[0].efficiency == pytest.approx(2 * 12 / (4 * 10), rel=0.001)


@pytest.mark.parametrize(("network", "expected_us"), [("2GB/s", 12_000), ("0.4GB/s", 1000 + 15_000 + 2000)])
def test_a_hidden_all_reduce_holds_the_optimizer_back_once_it_outlasts_the_compute(tmp_path, network, expected_us):
    call = {"group": "dp", "bytes": 4 * MB}
    work = [(compute, start, end, {}) for start, end in ((0, 1000), (1000, 5000), (5000, 10_000), (10_000, 12_000))]
    traces = job(tmp_path, [*work, (comm, 1000, 1100, call)], 12_000, "aa")
    assert steps_us(project(traces, dp=4, ranks_per_host=2, network=network)) == [expected_us]


@pytest.mark.parametrize(
    ("made", "asked", "why"),
    [
        ({}, {"tp": 2}, "no tensor-parallel communication"),
        ({}, {"micro_batches": 4}, "no pipeline communication"),
        ({"hosts": "aa"}, {"dp": 4}, "give --ranks-per-host"),
        ({"hosts": ["", ""]}, {"dp": 4}, "does not name its hosts"),
        ({"hosts": "aa"}, {"dp": 4, "ranks_per_host": 2}, "nothing describes the links between hosts"),
        ({}, {"ranks_per_host": 2}, "nothing describes the links within a host"),
        ({"hosts": "aab"}, {"dp": 6}, "same number of consecutive ranks"),
        ({"size": None}, {"dp": 4}, "100.0% of the transfer time is in collectives of unknown size"),
        ({"group": "g"}, {"dp": 4, "tp": 4}, "does not say what its group of 2 ranks is for"),
    ],
)
def test_what_cannot_be_known_is_refused(tmp_path, made, asked, why):
    with pytest.raises(CommscopeError, match=why):
        project(blocking(tmp_path, **made), **asked)


def test_an_axis_that_only_the_flag_names_is_a_warning(tmp_path):
    assert "only because --dp was given" in project(blocking(tmp_path, group="g"), dp=4).notes[0].message


# The simulator's transfers take as long in any group, so these jobs make them negligible.
QUIET = Job(ranks_per_host=1, bytes_scale=0.001, latency_ns=100, steps=8)


def recorded(tmp_path, spec):
    simulate(spec).write_kineto(tmp_path)
    return tmp_path


def true_step_ns(spec):
    return simulate(spec).step_ns[:, 1:].mean()


def test_the_slowest_of_many_is_later_than_the_slowest_of_few(tmp_path):
    spec = replace(QUIET, dp=4, tp=2, noise=0.15)
    result = project(recorded(tmp_path, spec), dp=128)
    row, truth = result.projections[0], true_step_ns(replace(spec, dp=128))
    assert result.recorded.step_ns * 1.02 < row.step_ns == pytest.approx(truth, rel=0.04)
    assert row.low_ns < truth < row.high_ns
    assert row.losses[0].cause == "slowest_rank"


@pytest.mark.parametrize(
    ("fault", "said"),
    [(SlowDevice(rank=2, factor=1.3), "Rank 2 is slow"), (HostStall(2, 30_000_000, steps=(3,)), "Rank 2 stalled once")],
)
def test_a_fault_is_not_multiplied(tmp_path, fault, said):
    result = project(recorded(tmp_path, replace(QUIET, faults=(fault,))), dp=50_000)
    assert result.projections[0].step_ns == pytest.approx(result.recorded.step_ns, rel=0.02)
    assert any(said in sentence for sentence in result.projections[0].assumptions)


def test_a_job_that_is_bound_by_its_host_stays_so(tmp_path):
    result = project(recorded(tmp_path, replace(QUIET, dp=1, tp=2, host_op_ns=2_000_000)), tp=8)
    assert result.projections[0].step_ns == pytest.approx(result.recorded.step_ns, rel=0.05)


@pytest.mark.parametrize("schedule", ["1f1b", "gpipe"])
def test_a_pipeline_keeps_its_schedule_on_other_stages(tmp_path, schedule):
    spec = replace(QUIET, dp=2, pp=4, microbatches=6, steps=3, schedule=schedule)
    row = project(recorded(tmp_path, spec), pp=8, micro_batches=16).projections[0]
    assert row.step_ns == pytest.approx(true_step_ns(replace(spec, pp=8, layers=1, microbatches=16)), rel=0.02)
    assert any(f"stays {schedule}" in sentence.lower() for sentence in row.assumptions)


@pytest.mark.parametrize("stages", [2, 4])
def test_an_interleaved_pipeline_gets_more_replicas_but_no_more_stages(tmp_path, stages):
    traces = recorded(tmp_path, replace(QUIET, dp=2, pp=stages, microbatches=4, steps=2, schedule="interleaved"))
    assert project(traces, dp=4).projections[0].world_size == 4 * stages
    with pytest.raises(CommscopeError, match="interleaved"):
        project(traces, pp=8)


def test_layouts_of_one_size_are_ranked_by_work_a_second(tmp_path):
    result = project(recorded(tmp_path, replace(QUIET, dp=2, pp=2, microbatches=2, steps=3)), dp="2,4", pp="2,4")
    # Two micro-batches keep 2 stages busy for 2 turns in 3, and 4 stages for 2 in 5.
    assert [(row.dp, row.pp, row.place) for row in result.projections] == [
        (2, 2, None),
        (2, 4, 2),
        (4, 2, 1),
        (4, 4, None),
    ]


def test_a_link_that_two_transfers_share_is_as_busy_as_both_together(tmp_path):
    """They hold it for 8 ms in all, and at 4 ranks for 12."""
    calls = [
        (comm, *span, {"group": "dp", "bytes": 4 * MB, "stream": span[0]}) for span in ((1000, 8000), (2000, 9000))
    ]
    work = [(compute, *span, {}) for span in ((0, 1000), (1000, 2000), (9000, 10_000))]
    assert steps_us(project(job(tmp_path, [*work, *calls], 10_000), dp=4)) == [14_000]


def test_a_run_that_is_too_large_is_projected_from_fewer_steps(tmp_path, monkeypatch):
    traces = blocking(tmp_path)
    monkeypatch.setattr(slices, "SLICE_BYTES", 1)
    with pytest.raises(CommscopeError, match="give --steps with at most 1 step"):
        project(traces, dp=4)
    assert steps_us(project_paths([traces], Targets.of(dp=4), Request.of(jobs=1, steps=1))) == [14_000]


def test_size_is_not_blamed_for_what_tensor_parallelism_costs(tmp_path):
    result = project(recorded(tmp_path, replace(QUIET, dp=2, tp=2, host_op_ns=2_000_000, steps=3)), dp="2,16", tp="2,4")
    assert result.limit_world_size is None  # 8 and 64 ranks are half as efficient, but 32 are not
    assert "2 of the 4 layouts are under 80%" in result.headline
