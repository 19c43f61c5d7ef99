"""Work that runs beside the caller's."""

import errno
import multiprocessing
import os
import signal
import sys
import time
from functools import partial

import pytest

from commscope.base import processes
from commscope.base.errors import CommscopeError
from commscope.base.processes import in_background, on_standby, run_beside_processes, run_in_processes, while_waiting

forks = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.mark.parametrize(("jobs", "expected"), [(1, []), (2, ["loaded"])])
def test_what_can_be_loaded_early_is_loaded_once_and_only_beside_workers(jobs, expected):
    calls = []
    with while_waiting(lambda: calls.append("loaded")):
        assert [list(run_in_processes(abs, [-1, -2, -3], jobs)) for _ in range(2)] == [[1, 2, 3]] * 2
    assert list(run_in_processes(abs, [-1, -2], 2)) == [1, 2] and calls == expected


def where(item):
    return item, os.getpid()


def test_beside_its_workers_this_process_takes_the_first_item():
    items, places = zip(*run_beside_processes(where, "abc"), strict=True)
    assert items == ("a", "b", "c") and [place == os.getpid() for place in places] == [True, False, False]


def test_an_error_in_the_first_item_ends_the_workers():
    before = set(multiprocessing.active_children())
    with pytest.raises(ValueError, match="non-negative"):
        run_beside_processes(time.sleep, [-1, 600])
    assert set(multiprocessing.active_children()) <= before


def note_preparation():
    os.environ["PREPARED_IN"] = str(os.getpid())


def where_and_where_prepared():
    return os.getpid(), os.environ.get("PREPARED_IN")


@forks
def test_a_process_on_standby_has_prepared_for_its_work_and_with_one_job_there_is_none():
    with on_standby(note_preparation, jobs=2) as beside:
        pid, prepared = beside(where_and_where_prepared)
    assert prepared == str(pid) and pid != os.getpid()
    with on_standby(note_preparation, jobs=1) as beside:
        assert beside(where_and_where_prepared) == (os.getpid(), None)


@forks
def test_the_work_of_a_standby_that_was_killed_is_done_here():
    with on_standby(partial(signal.raise_signal, signal.SIGKILL), jobs=2) as beside:
        assert beside(os.getpid) == os.getpid()


def test_on_a_machine_that_gives_no_pool_spare_work_is_done_here(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(processes, "ProcessPoolExecutor", refuse)
    with on_standby(int, jobs=2) as beside, in_background(os.getpid, jobs=2) as wait:
        assert beside(os.getpid) == wait() == os.getpid()


def test_with_one_job_the_work_stays_in_this_process():
    with in_background(os.getpid, jobs=1) as wait:
        assert wait() == os.getpid()


@forks
def test_a_fork_works_on_data_that_cannot_be_pickled():
    squares = (number**2 for number in range(4))
    with in_background(lambda: (sum(squares), os.getpid()), jobs=2) as wait:
        total, pid = wait()
    assert total == 14 and pid != os.getpid()


@pytest.mark.parametrize("jobs", [1, 2])
def test_an_error_in_the_work_reaches_the_caller(jobs):
    def refuse():
        raise CommscopeError("no such group")

    with pytest.raises(CommscopeError, match="no such group"), in_background(refuse, jobs) as wait:
        wait()


@forks
def test_a_killed_fork_gives_advice():
    with (
        pytest.raises(CommscopeError, match="--jobs 1"),
        in_background(lambda: os.kill(os.getpid(), signal.SIGKILL), jobs=2) as wait,
    ):
        wait()


@forks
def test_an_error_in_the_caller_ends_the_fork():
    before = set(multiprocessing.active_children())
    with pytest.raises(KeyError), in_background(lambda: time.sleep(600), jobs=2):
        raise KeyError
    assert set(multiprocessing.active_children()) <= before
