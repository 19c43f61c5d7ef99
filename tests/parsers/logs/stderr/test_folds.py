"""Ray's driver prints the first of like lines at once, and the last of those that follow with their count."""

import pytest

from tests.parsers.logs.hccl.test_failures import EI0002, quoted
from tests.parsers.logs.logfiles import analyze, codes, hccl_init, nccl_call, watchdog, write
from tests.parsers.logs.stderr.test_watchdog_lines import hang_of, inits, timeouts
from tests.parsers.logs.stderr.test_wording import nccl2


def ray(lines, count=0):
    fold = f"\x1b[32m [repeated {count}x across cluster]\x1b[0m" * bool(count)
    return "".join(f"\x1b[36m(Worker pid=41)\x1b[0m {line}{fold}\n" for line in lines.splitlines())


@pytest.mark.parametrize("line", [lambda rank: timeouts([rank]), nccl2])
def test_a_rank_whose_timeout_may_be_folded_is_not_accused(tmp_path, line):
    result = analyze(write(tmp_path / "a.log", inits(4), ray(line(0)), ray(line(2), 2), ray(line(3))))
    assert result.hang.suspects == [] and "Ray folded" in result.verdict and "dropped_events" in codes(result)


def test_other_folded_lines_excuse_nobody(tmp_path):
    assert hang_of(tmp_path, inits(4), ray("loading shard 3", 3), ray(timeouts([0, 1, 3]))).suspects == [2]


def test_the_workers_own_logs_hold_the_folded_lines(tmp_path):
    write(tmp_path / "driver.log", inits(4), ray(timeouts([0])), ray(timeouts([3]), 2))
    write(tmp_path / "worker-1.err", timeouts([1]))
    assert analyze(tmp_path).hang.suspects == [2]


@pytest.mark.parametrize(("made", "suspects"), [(2, [2]), (3, [])], ids=["short of the call", "in it"])
def test_a_ranks_own_calls_can_show_that_no_folded_timeout_is_its(tmp_path, made, suspects):
    write(tmp_path / "nccl.log", inits(4), *(nccl_call(r, size=4) * (made if r == 2 else 4) for r in range(4)))
    write(tmp_path / "stderr.log", ray(watchdog(0)), ray(watchdog(3), 2))
    assert analyze(tmp_path).hang.suspects == suspects


def test_folded_calls_put_no_rank_behind(tmp_path):
    calls = nccl_call(0) * 3, nccl_call(1), ray(nccl_call(1), 2)
    result = analyze(write(tmp_path / "a.log", inits(2), *calls))
    assert "dropped_events" in codes(result) and "uneven_logs" not in codes(result)


def test_a_folded_exception_may_be_every_ranks(tmp_path):
    lines = ray("[rank0]: KeyError: 7"), ray("[rank2]: KeyError: 7", 2), ray(timeouts([3]))
    assert hang_of(tmp_path, inits(4), *lines).suspects == []


@pytest.mark.parametrize(("count", "suspects"), [(0, [0]), (2, [])])
def test_a_folded_ei0002(tmp_path, count, suspects):
    starts = (hccl_init(70 + rank, rank, 4, "group_name_0") for rank in range(4))
    reports = ray(quoted(EI0002[1], 1, 0)), ray(quoted(EI0002[1], 3, 0), count)
    assert hang_of(tmp_path, *starts, *reports).suspects == suspects
