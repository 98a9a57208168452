"""The bytes that an Atari step takes in relive's store, with everything included.

    python benchmarks/replay_memory.py [--capacities N...] [--turns N] [--run DIR]

Each game is played once, into a prioritised 3-step store of each capacity, until the smallest has
been filled `turns` times and the largest once. A store never gives memory back, so each figure is
also its peak so far. The process's resident memory shows whether anything escapes `nbytes`.
"""

import os
import statistics
from dataclasses import dataclass
from pathlib import Path

import tyro
from replay_atari import NUM_ENVS, play

from relive.replay import Proportional, Replay

RAW_FRAME = 84 * 84  # The least that SB3, Tianshou or cpprb need for a step.


@dataclass(frozen=True)
class Arguments:
    games: tuple[str, ...] = ("pong", "breakout", "seaquest", "ms_pacman")
    capacities: tuple[int, ...] = (10_000, 100_000)
    """Multiples of the smallest."""
    turns: int = 10
    seed: int = 0
    run: Path | None = None
    """A run trained on the games, which plays in place of a random policy."""


def resident_bytes() -> int:
    """Linux only; 0 elsewhere."""
    pages = Path("/proc/self/statm")
    return int(pages.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") if pages.exists() else 0


def measure(game: str, arguments: Arguments) -> list[float]:
    """Bytes a step at each capacity, at the end."""
    stores = [
        Replay(capacity, num_envs=NUM_ENVS, frame_stack=4, n_step=3, sampler=Proportional())
        for capacity in sorted(arguments.capacities)
    ]
    smallest, steps = stores[0], play(game, arguments.seed, arguments.run)
    by_turn, claimed, resident = [], [], []
    for _ in range(max(arguments.turns, stores[-1].capacity // smallest.capacity)):
        for _ in range(-(-smallest.capacity // NUM_ENVS)):
            step = next(steps)
            for store in stores:
                store.add(*step)
        by_turn.append(f"{smallest.nbytes / len(smallest):.0f}")
        claimed.append(sum(store.nbytes for store in stores))
        resident.append(resident_bytes())
    sizes = [store.nbytes / len(store) for store in stores]
    print(f"{game}: {describe(sizes, arguments)}")
    print(f"  at {smallest.capacity:,}, after each turn: {' '.join(by_turn)}")
    print(
        f"  since the first turn, nbytes grew by {(claimed[-1] - claimed[0]) / 1e6:.1f} MB "
        f"and the process by {(resident[-1] - resident[0]) / 1e6:.1f} MB",
        flush=True,
    )
    return sizes


def describe(sizes: list[float], arguments: Arguments) -> str:
    return "; ".join(
        f"{size:.0f} bytes a step at {capacity:,} ({RAW_FRAME / size:.0f}x below a raw frame)"
        for size, capacity in zip(sizes, sorted(arguments.capacities), strict=True)
    )


if __name__ == "__main__":
    given = tyro.cli(Arguments, description=__doc__)
    results = [measure(game, given) for game in given.games]
    means = [statistics.mean(sizes) for sizes in zip(*results, strict=True)]
    print(f"mean: {describe(means, given)}")
