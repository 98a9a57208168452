"""Games with no settings, each scored by a measure that training never sees.

    python benchmarks/multi_agent.py tictactoe connect_four kuhn spread --seeds 0 1 2

`--steps` replaces a task's minutes, for a machine whose cores are shared. Needs `relive[games]`.
"""

import argparse
import json
import runpy
import tempfile
import time
from pathlib import Path

import numpy as np

import relive

KUHN = runpy.run_path(str(Path(__file__).parent.parent / "examples/kuhn_poker.py"))
GAMES = 1_000


def lines_of(rows, columns, length):
    """Every straight line of a board, as indices into its flattened cells."""
    return np.array(
        [
            [(row + i * down) * columns + column + i * across for i in range(length)]
            for row in range(rows)
            for column in range(columns)
            for down, across in ((0, 1), (1, 0), (1, 1), (1, -1))
            if row + (length - 1) * down < rows and 0 <= column + (length - 1) * across < columns
        ]
    )


THREES, FOURS = lines_of(3, 3, 3), lines_of(6, 7, 4)


def score_tictactoe(run):
    """The lines of play, of all that an opponent can choose, in which the agent loses."""
    agent = run.agent

    def losses(own, other, to_move):
        free = ~(own | other)
        if other[THREES].all(1).any():
            return 1
        if own[THREES].all(1).any() or not free.any():
            return 0
        if not to_move:
            return sum(losses(own, other | cell, True) for cell in np.eye(9, dtype=bool)[free])
        board = np.stack([own, other], 1).reshape(3, 3, 2).astype(np.int8)
        move = agent.act({"observation": board, "action_mask": free.astype(np.int8)})
        return losses(own | (np.arange(9) == move), other, False)

    empty = np.zeros(9, bool)
    return {"lost_first": losses(empty, empty, True), "lost_second": losses(empty, empty, False)}


def two_ply(observation):
    """Wins if it can, and otherwise makes a random move that allows no winning reply."""

    def moves(own, other):
        heights = (own | other).reshape(6, 7).sum(0)
        for column in np.flatnonzero(heights < 6):
            yield column, own | (np.arange(42) == (5 - heights[column]) * 7 + column)

    def won(cells):
        return cells[FOURS].all(1).any()

    own, other = observation["observation"].reshape(42, 2).T.astype(bool)
    values = {
        column: 1 if won(after) else -any(won(reply) for _, reply in moves(other, after))
        for column, after in moves(own, other)
    }
    return np.random.choice([column for column in values if values[column] == max(values.values())])


def score_connect_four(run):
    """The share of games won, half of them from each seat."""
    return {
        f"wins_against_{name}": np.mean(
            np.equal(relive.evaluate(run.folder, episodes=GAMES, seed=1, opponent=opponent), 1)
        )
        for name, opponent in (("random", "random"), ("two_ply", two_ply))
    }


def score_kuhn(run):
    return {"exploitability": KUHN["exploitability"](run.agent.probabilities)}


def score_spread(run):
    """The return of an agent, with `act` not told which agent it plays."""
    from mpe2 import simple_spread_v4

    env, agent, total, episodes = simple_spread_v4.parallel_env(), run.agent, 0.0, 200
    for episode in range(episodes):
        observations, _ = env.reset(seed=episode)
        while env.agents:
            actions = agent.act(np.stack([observations[name] for name in env.agents]))
            observations, rewards, *_ = env.step(dict(zip(env.agents, actions, strict=True)))
            total += np.mean(list(rewards.values()))
    return {"return": total / episodes}


TASKS = {
    "tictactoe": ("classic/tictactoe-v3", 2, score_tictactoe),
    "connect_four": ("classic/connect_four-v3", 10, score_connect_four),
    "kuhn": (KUHN["KuhnPoker"], 2, score_kuhn),
    "spread": ("mpe/simple_spread-v4", 5, score_spread),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_args()
    for task in arguments.tasks:
        env, minutes, score = TASKS[task]
        budget = {"steps": arguments.steps} if arguments.steps else {"minutes": minutes}
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as out:
                started = time.process_time()
                run = relive.train(env, seed=seed, out=out, progress=False, **budget)
                spent = {"steps": run.steps, "cpu_seconds": round(time.process_time() - started)}
                print(json.dumps({"task": task, "seed": seed, **spent, **score(run)}), flush=True)


if __name__ == "__main__":
    main()
