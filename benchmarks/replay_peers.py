"""Each library's replay buffer, set up at its best, filled, and wrapped for timing.

A builder takes a recording of vector steps, which it repeats until the buffer is full.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import cpprb
import numpy as np
import tianshou.data
from gymnasium import spaces
from replay_atari import NUM_ENVS, Step
from stable_baselines3.common import buffers

from relive.replay import Replay

ALPHA, BETA = 0.6, 0.4
ERRORS = np.random.default_rng(0).exponential(size=1 << 16).astype(np.float32)


class Contestant(NamedTuple):
    add: Callable[[], object]
    """Adds one vector step."""
    sample: Callable[[int, np.ndarray], object]
    """Draws a batch and, if prioritised, gives it these errors."""


def relive_buffer(steps: list[Step], capacity: int, **options) -> tuple[Contestant, Replay]:
    replay = Replay(capacity, num_envs=NUM_ENVS, seed=0, **options)
    recording = itertools.cycle(steps)

    def add():
        replay.add(*next(recording))

    def sample_and_update(size, errors):
        replay.update_priorities(replay.sample(size).ids, errors)

    _fill(add, capacity)
    if options["sampler"].prioritised:
        replay.update_priorities(np.arange(capacity), np.resize(ERRORS, capacity))
        return Contestant(add, sample_and_update), replay
    return Contestant(add, lambda size, _: replay.sample(size)), replay


def sb3_buffer(steps: list[Step], capacity: int) -> Contestant:
    """Uniform only. It is spared the conversion to tensors, which the others do not make."""
    first = steps[0]
    images = first.obs.dtype == np.uint8
    buffer = buffers.ReplayBuffer(
        capacity,
        spaces.Box(0, 1, first.obs.shape[1:], first.obs.dtype),
        spaces.Box(0, 1, first.action.shape[1:] or (1,), first.action.dtype),
        device="cpu",
        n_envs=NUM_ENVS,
        optimize_memory_usage=images,
        handle_timeout_termination=False,
    )
    buffer.to_torch = lambda array: array
    recording = itertools.cycle(
        [(s.obs, s.next_obs, s.action, s.reward, s.terminated) for s in steps]
    )

    def add():
        buffer.add(*next(recording), [])

    _fill(add, capacity)
    return Contestant(add, lambda size, _: buffer.sample(size))


def cpprb_buffer(steps: list[Step], capacity: int, prioritised: bool) -> Contestant:
    first = steps[0]
    images = first.obs.dtype == np.uint8
    obs = {"shape": (84, 84, 4) if images else first.obs.shape[1:], "dtype": first.obs.dtype}
    action = {"shape": first.action.shape[1:] or 1, "dtype": first.action.dtype}
    fields = {"obs": obs, "action": action, "reward": {}, "terminated": {"dtype": np.bool_}}
    options = {"next_of": "obs", "stack_compress": "obs"} if images else {}
    if not images:
        fields["next_obs"] = obs
    if prioritised:
        buffer = cpprb.PrioritizedReplayBuffer(capacity, fields, alpha=ALPHA, **options)
    else:
        buffer = cpprb.ReplayBuffer(capacity, fields, **options)
    recording = itertools.cycle(_by_episode(steps) if images else map(_cpprb_fields, steps))

    def add():
        buffer.add(**next(recording))

    def sample_and_update(size, errors):
        buffer.update_priorities(buffer.sample(size, BETA)["indexes"], errors)

    while buffer.get_stored_size() < capacity:
        add()
        if images:
            buffer.on_episode_end()
    if prioritised:
        buffer.update_priorities(np.arange(capacity), np.resize(ERRORS, capacity))
        return Contestant(add, sample_and_update)
    return Contestant(add, lambda size, _: buffer.sample(size))


def tianshou_buffer(steps: list[Step], capacity: int, prioritised: bool) -> Contestant:
    """Vectors are sampled from its plain buffer, which is quicker than the one for many envs."""
    images = steps[0].obs.dtype == np.uint8
    options = {"alpha": ALPHA, "beta": BETA} if prioritised else {}
    if images:
        options |= {"stack_num": 4, "save_only_last_obs": True, "ignore_obs_next": True}
    data = tianshou.data
    many = data.PrioritizedVectorReplayBuffer if prioritised else data.VectorReplayBuffer
    buffer = vector_buffer = many(capacity, NUM_ENVS, **options)
    recording = itertools.cycle([_tianshou_batch(step) for step in steps])

    def add():
        vector_buffer.add(next(recording))

    if images:
        _fill(add, capacity)
    else:
        buffer = (data.PrioritizedReplayBuffer if prioritised else data.ReplayBuffer)(
            capacity, **options
        )
        columns = (np.concatenate(column) for column in zip(*steps, strict=True))
        whole = _tianshou_batch(Step(*(np.resize(c, (capacity, *c.shape[1:])) for c in columns)))
        whole.done = whole.terminated | whole.truncated
        buffer.set_batch(whole)
        buffer._size = capacity

    def sample_and_update(size, errors):
        buffer.update_weight(buffer.sample(size)[1], errors)

    if prioritised:
        buffer.update_weight(np.arange(capacity), np.resize(ERRORS, capacity))
        return Contestant(add, sample_and_update)
    return Contestant(add, lambda size, _: buffer.sample(size))


def _fill(add: Callable[[], object], capacity: int) -> None:
    for _ in range(-(-capacity // NUM_ENVS)):
        add()


def _cpprb_fields(step: Step) -> dict[str, np.ndarray]:
    return {name: value for name, value in step._asdict().items() if name != "truncated"}


def _by_episode(steps: list[Step]):
    """cpprb shares frames only along one episode, and only if they are stacked on the last axis."""
    for env in range(NUM_ENVS):
        run = Step(
            *(np.stack([part[env] for part in column]) for column in zip(*steps, strict=True))
        )
        run = run._replace(
            obs=np.moveaxis(run.obs, 1, -1), next_obs=np.moveaxis(run.next_obs, 1, -1)
        )
        ends = np.flatnonzero((run.terminated | run.truncated)[:-1]) + 1
        for start, end in itertools.pairwise([0, *ends, len(steps)]):
            yield _cpprb_fields(Step(*(column[start:end] for column in run)))


def _tianshou_batch(step: Step) -> tianshou.data.Batch:
    return tianshou.data.Batch(
        obs=step.obs,
        act=step.action,
        rew=step.reward,
        obs_next=step.next_obs,
        terminated=step.terminated,
        truncated=step.truncated,
    )
