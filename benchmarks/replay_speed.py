"""relive's store beside those of SB3, Tianshou and cpprb, with all of relive's checks on.

    python benchmarks/replay_speed.py [--parts vectors scale atari] [--run DIR]

Times are microseconds a call: the median, lowest and highest of rounds that take turns among the
libraries. A prioritised sample includes its priority update. Every batch is freshly allocated.
"""

import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import tyro
from replay_atari import NUM_ENVS, Step, play
from replay_peers import (
    ALPHA,
    BETA,
    ERRORS,
    Contestant,
    cpprb_buffer,
    relive_buffer,
    sb3_buffer,
    tianshou_buffer,
)

from relive.replay import Proportional, Uniform
from relive.replay.samplers import SAMPLERS

ROUNDS, ROUND_SECONDS = 7, 0.03
PRIORITISED = Proportional(ALPHA, BETA)


@dataclass(frozen=True)
class Arguments:
    parts: tuple[Literal["vectors", "scale", "atari"], ...] = ("vectors", "scale", "atari")
    samplers: tuple[str, ...] = tuple(SAMPLERS)
    """Those that `scale` measures at 100k, 1M and 10M steps."""
    games: tuple[str, ...] = ("pong", "breakout", "seaquest", "ms_pacman", "enduro", "zaxxon")
    recorded: int = 8_000
    """Steps played of each game. They are repeated to fill the buffers."""
    atari_capacity: int = 100_000
    run: Path | None = None
    """A run trained on the first game, whose play is measured too."""


def race(calls: dict[str, Callable[[], object]]) -> dict[str, list[float]]:
    times = {name: [] for name in calls}
    for _ in range(ROUNDS + 1):
        for name, call in calls.items():
            count, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
                for _ in range(20):
                    call()
                count += 20
            times[name].append(elapsed / count * 1e6)
    return {name: rounds[1:] for name, rounds in times.items()}


def report(title: str, times: dict[str, list[float]]) -> None:
    medians = {name: statistics.median(rounds) for name, rounds in times.items()}
    peers = [medians[name] for name in ("SB3", "Tianshou", "cpprb") if name in times]
    print(f"\n{title}")
    for name, rounds in times.items():
        line = f"  {name:34}{medians[name]:9.2f}  ({min(rounds):.2f} to {max(rounds):.2f})"
        if name.startswith("relive") and peers:
            line += f"  {min(peers) / medians[name]:.1f}x the best peer"
        if name.startswith("relive") and "memcpy" in times:
            line += f", {medians[name] / medians['memcpy']:.1f}x the time of a memcpy"
        print(line, flush=True)


def sampling(contestants: dict[str, Contestant], size: int) -> dict[str, Callable[[], object]]:
    def call(sample):
        errors = itertools.cycle(list(ERRORS.reshape(-1, size)))
        return lambda: sample(size, next(errors))

    return {name: call(contestant.sample) for name, contestant in contestants.items()}


def memcpy(step: Step, size: int) -> Callable[[], object]:
    """One contiguous copy of a batch's bytes, from memory that is not in the cache."""
    length = size * sum(column[0].nbytes for column in step)
    source = memoryview(np.ones(1 << 28, np.uint8))
    blocks = [source[at : at + length] for at in range(0, len(source) - length, length)]
    order = itertools.cycle(np.random.default_rng(0).permutation(len(blocks)).tolist())
    target = memoryview(bytearray(length))

    def call():
        target[:] = blocks[next(order)]

    return call


def vector_steps() -> list[Step]:
    """float32[17] observations and float32[6] actions, in episodes of 200 steps."""
    random = np.random.default_rng(0)
    obs = random.standard_normal((201, NUM_ENVS, 17), np.float32)
    actions = random.standard_normal((200, NUM_ENVS, 6), np.float32)
    rewards = random.standard_normal((200, NUM_ENVS), np.float32)
    going = np.zeros(NUM_ENVS, bool)
    return [
        Step(obs[t], actions[t], rewards[t], obs[t + 1], going | (t == 199), going)
        for t in range(200)
    ]


def vectors(_: Arguments) -> None:
    steps, capacity = vector_steps(), 1_000_000
    for kind, sampler in ("uniform", Uniform()), ("prioritised", PRIORITISED):
        contestants = {
            "relive": relive_buffer(steps, capacity, sampler=sampler)[0],
            "relive, 3-step": relive_buffer(steps, capacity, sampler=sampler, n_step=3)[0],
            "cpprb": cpprb_buffer(steps, capacity, sampler.prioritised),
            "Tianshou": tianshou_buffer(steps, capacity, sampler.prioritised),
        }
        if not sampler.prioritised:
            contestants["SB3"] = sb3_buffer(steps, capacity)
        for size in 32, 256:
            calls = sampling(contestants, size) | {"memcpy": memcpy(steps[0], size)}
            report(f"Vectors, 1M steps, {kind} batch of {size}", race(calls))
        adds = {name: contestant.add for name, contestant in contestants.items()}
        report(f"Vectors, 1M steps, {kind} add of {NUM_ENVS}", race(adds))


def scale(arguments: Arguments) -> None:
    steps = vector_steps()
    for capacity in 100_000, 1_000_000, 10_000_000:
        for name in arguments.samplers:
            contestant = relive_buffer(steps, capacity, sampler=SAMPLERS[name]())[0]
            calls = {f"batch of {n}": sampling({"": contestant}, n)[""] for n in (32, 256)}
            calls[f"add of {NUM_ENVS}"] = contestant.add
            report(f"Vectors, {capacity:,} steps, {name}", race(calls))
            del contestant, calls


def atari(arguments: Arguments) -> None:
    capacity, contestants, sizes = arguments.atari_capacity, {}, {}
    plays = {game: play(game) for game in arguments.games}
    if arguments.run is not None:
        plays[f"{arguments.games[0]}, trained"] = play(arguments.games[0], run=arguments.run)
    for name, playing in plays.items():
        steps = list(itertools.islice(playing, arguments.recorded // NUM_ENVS))
        contestants[f"relive, {name}"], replay = relive_buffer(
            steps, capacity, sampler=PRIORITISED, frame_stack=4
        )
        sizes[f"relive, {name}"] = replay.nbytes
    # The peers keep frames raw, so which game they hold makes no difference to them.
    for name, build in ("Tianshou", tianshou_buffer), ("cpprb", cpprb_buffer):
        contestants[name] = build(steps, capacity, prioritised=True)
    calls = sampling(contestants, 32) | {"memcpy": memcpy(steps[0], 32)}
    report(f"Atari 4x84x84, {capacity:,} steps, prioritised batch of 32", race(calls))
    adds = {name: contestants[name].add for name in sizes}
    report(f"Atari 4x84x84, {capacity:,} steps, prioritised add of {NUM_ENVS}", race(adds))
    print("\nBytes a step, against the one raw frame that is the least a peer needs")
    for name, size in sizes.items():
        ratio = capacity * steps[0].obs[0, 0].nbytes / size
        print(f"  {name:34}{size / capacity:9,.0f}  {ratio:.1f}x smaller")


if __name__ == "__main__":
    given = tyro.cli(Arguments, description=__doc__)
    for part in given.parts:
        {"vectors": vectors, "scale": scale, "atari": atari}[part](given)
