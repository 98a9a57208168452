import math
import os
import pickle
import time
from contextlib import closing

import pytest
import unruly_tasks
from processes import alive, eventually

from relive.training import workers
from relive.training.worker import Message
from relive.training.workers import Job, OverdueError, Workers


def test_the_pool_goes_on_after_an_exception_and_a_crash(capfd):
    works = unruly_tasks.divide_by_zero, unruly_tasks.crash, unruly_tasks.count
    ends = []
    with closing(Workers(1)) as pool:
        pool.run(Job(work, math.inf, ends.append, lambda number: number < 3) for work in works)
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
        pool.run(iter([Job(unruly_tasks.hang, deadline, ends.append, pass_the_deadline)]))
        assert isinstance(ends[0], OverdueError)
        assert eventually(lambda: not any(map(alive, pids)))


@pytest.mark.parametrize(("on_gpu", "at_once"), [(True, 4), (False, 16)])
def test_tasks_are_dealt_over_the_gpus_and_limited(on_gpu, at_once, monkeypatch):
    class Instant:
        exited = False

        def __init__(self, index, inbox, graceful):
            self.index, self.inbox = index, inbox
            started.append(index)

        def send(self, _):
            self.inbox.put((self, Message(True, on_gpu, pickle.dumps(None))))

    started = []
    monkeypatch.setattr(workers, "_Worker", Instant)
    monkeypatch.setattr(workers, "pack", id)
    monkeypatch.setattr(workers, "usable_cores", lambda: 16)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    Workers(None).run(Job(print, math.inf, bool) for _ in range(40))
    assert started == list(range(at_once))


def test_each_worker_has_its_own_local_rank():
    ranks = []
    with closing(Workers(2)) as pool:
        pool.run(Job(lambda _: os.environ["LOCAL_RANK"], math.inf, ranks.append) for _ in "ab")
    assert sorted(ranks) == ["0", "1"]


def test_an_interrupt_leaves_no_worker():
    pids = []

    def interrupt(news):
        pids.extend(news)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), closing(Workers(1)) as pool:
        pool.run(iter([Job(unruly_tasks.hang, math.inf, print, interrupt)]))
    assert eventually(lambda: not any(map(alive, pids)))
