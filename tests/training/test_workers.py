import math
import time
from contextlib import closing

import pytest
import unruly_tasks
from processes import alive, eventually

from relive.training import workers
from relive.training.workers import OverdueError, Task, Workers


def test_the_pool_goes_on_after_an_exception_and_a_crash(capfd):
    works = unruly_tasks.divide_by_zero, unruly_tasks.crash, unruly_tasks.count
    ends = []
    with closing(Workers(1)) as pool:
        pool.run(Task(work, math.inf, ends.append, lambda number: number < 3) for work in works)
    assert "ZeroDivisionError" in str(ends[0])
    assert "unruly_tasks.py, line" in str(ends[0])
    assert "died (Killed)" in str(ends[1])
    assert ends[2] == 3
    assert "noise" not in capfd.readouterr().out


def test_a_task_that_hangs_is_killed_with_its_children(monkeypatch):
    pids, ends, deadline = [], [], time.monotonic() + 1e6

    def pass_the_deadline(news):
        pids.extend(news)
        monkeypatch.setattr(workers.time, "monotonic", lambda real=time.monotonic: real() + 2e6)
        return True

    with closing(Workers(1)) as pool:
        pool.run(iter([Task(unruly_tasks.hang, deadline, ends.append, pass_the_deadline)]))
        assert isinstance(ends[0], OverdueError)
        assert eventually(lambda: not any(map(alive, pids)))


def test_an_interrupt_leaves_no_worker():
    pids = []

    def interrupt(news):
        pids.extend(news)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), closing(Workers(1)) as pool:
        pool.run(iter([Task(unruly_tasks.hang, math.inf, print, interrupt)]))
    assert eventually(lambda: not any(map(alive, pids)))
