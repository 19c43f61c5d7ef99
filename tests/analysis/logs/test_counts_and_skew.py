from tests.parsers.logs import logfiles as f
from tests.parsers.logs.logfiles import analyze, codes, counts, write


def test_skew_is_from_the_first_enqueue_to_the_last(tmp_path):
    late_us = [(0, 10, 40), (0, 30, 20), (5, 0, 105), (7, 7, 7)]
    for rank in range(3):
        calls = [f.hccl_call(rank, 1000 * (index + 1) + late[rank]) for index, late in enumerate(late_us)]
        write(tmp_path / f"{rank}.log", f.hccl_init(rank, rank, 3), *calls)
    skew = analyze(tmp_path).enqueue_skew
    assert (skew.skew_ns.n, skew.skew_ns.p50, skew.skew_ns.p99, skew.skew_ns.max) == (4, 30_000, 105_000, 105_000)
    assert [(late.rank, late.times_last) for late in skew.last_ranks] == [(2, 2), (1, 1)]


def test_hosts_in_different_time_zones_give_no_skew(tmp_path):
    calls = f.nccl_call(0, us=1), f.nccl_call(1, us=1).replace(" 11:", " 19:")
    result = analyze(write(tmp_path / "a.log", f.nccl_init(0, 2), f.nccl_init(1, 2), *calls))
    assert result.enqueue_skew is None and "enqueue_skew" in codes(result)


def test_a_log_that_lost_its_start_is_not_matched(tmp_path):
    write(tmp_path / "0.log", f.hccl_init(0, 0, 2), f.hccl_call(0, 1), f.hccl_call(0, 1000))
    write(tmp_path / "1.log", f.hccl_call(1, 1000))
    result = analyze(tmp_path)
    assert (counts(result), result.enqueue_skew, result.hang) == ({"all_reduce": (1.5, 1536)}, None, None)


def test_a_log_and_dumps_of_one_run_count_once(tmp_path):
    f.write_dumps(tmp_path, [f.dump([f.entry(2)], 2)] * 2)
    write(tmp_path / "a.log", *(f.nccl_init(rank, 2) + f.nccl_call(rank) * 2 for rank in range(2)))
    result = analyze(tmp_path)
    assert (counts(result), len(result.groups), len(result.ranks)) == ({"all_reduce": (2, 2048)}, 1, 2)


def test_a_log_adds_algorithms_to_traces_and_changes_no_time(tmp_path, samples):
    lines = [f.nccl_init(rank, 4) + f.nccl_call(rank, size=4, us=rank) for rank in range(4)]
    log = write(tmp_path / "a.log", *lines, f.nccl(0, "1024 Bytes -> Algo 1 proto 0 time 8.6"))
    alone, both = analyze(samples / "gloo_4rank"), analyze(samples / "gloo_4rank", log)
    assert (both.summary, both.ranks, both.ops) == (alone.summary, alone.ranks, alone.ops)
    assert [row.algorithms for row in both.groups if row.op == "all_reduce"] == [["ring"]]
    assert both.enqueue_skew.skew_ns.max == 3000 and "logs_only" not in codes(both)
