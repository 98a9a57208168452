"""Games with no settings, each scored by a measure that training never sees.

    python benchmarks/multi_agent.py tictactoe connect_four kuhn spread --seeds 0 1 2

`--cpu-seconds` replaces a task's minutes by CPU time in one process, for a machine whose cores are
shared. Needs `relive[openspiel]`, and for Connect Four's solved positions the folder `RELIVE_DATA`.
"""

import argparse
import csv
import itertools
import json
import os
import runpy
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import relive
from relive.api.agents import arena_for
from relive.games import Search
from relive.games.pettingzoo import make_game

KUHN = runpy.run_path(str(Path(__file__).parent.parent / "examples/kuhn_poker.py"))
GAMES, MATCH = 400, 30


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

    planes = observation["observation"].astype(bool)
    if "player" in observation:  # OpenSpiel's are by colour, and have the lowest row first.
        mover = observation["player"]
        own, other = planes[[mover, 1 - mover], ::-1].reshape(2, 42)
    else:
        own, other = planes.reshape(42, 2).T
    values = {
        column: 1 if won(after) else -any(won(reply) for _, reply in moves(other, after))
        for column, after in moves(own, other)
    }
    return np.random.choice([column for column in values if values[column] == max(values.values())])


def score_connect_four(env, run):
    """The bare network's wins, from each seat in turn, and mistakes in solved positions."""
    returns = relive.evaluate(run.folder, episodes=GAMES, seed=1, opponent=two_ply)
    with (Path(os.environ["RELIVE_DATA"]) / "games/connect4.csv").open() as file:
        rows = list(csv.reader(file))[1:]
    values = np.array([[float(value or "nan") for value in row[2:]] for row in rows])
    open_rows = np.flatnonzero(np.nanmin(values, 1) < np.nanmax(values, 1))
    games = [position(env, rows[row][1]) for row in open_rows]
    found = {"wins_against_two_ply": np.mean(np.equal(returns, 1))}
    for simulations in 0, 600:
        chosen = values[open_rows, Search(run.agent, simulations).act(games)]
        mistakes = np.sum(chosen < np.nanmax(values[open_rows], 1))
        found[f"mistakes_at_{simulations}"] = mistakes / len(rows)
    return found


def position(env, moves):
    game = make_game(env)
    game.reset()
    for column in moves:
        game.step(int(column) - 1)
    return game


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


def score_exploitability(run):
    return arena_for([run.folder], None, None, None, None, {}).measures()


def score_against_rollouts(name, run):
    """Wins against OpenSpiel's MCTS, which may spend the CPU time that the search has spent."""
    import pyspiel

    game, search = pyspiel.load_game(name), Search(run.agent, 200)
    search.act(game.new_initial_state())  # The first search records the network.
    rng, results, seconds = np.random.default_rng(0), [], np.zeros(2)
    rollouts, per_rollout = pyspiel.RandomRolloutEvaluator(1, 0), 1e-4
    for index in range(MATCH):
        state, seat = game.new_initial_state(), index % 2
        for _ in range(2):  # Or the games would be much alike.
            state.apply_action(rng.choice(state.legal_actions()))
        while not state.is_terminal():
            started, is_own = time.process_time(), state.current_player() == seat
            if is_own:
                action = search.act(state)
            else:
                saved = seconds[0] - seconds[1]  # It spends a part, so that its moves are alike.
                count = max(int(saved / 4 / per_rollout), 2)
                bot = pyspiel.MCTSBot(game, rollouts, 2**0.5, count, 1_000, True, index, False)
                root = bot.mcts_search(state)
                action = root.best_child().action
                per_rollout = (time.process_time() - started) / root.explore_count
            seconds[int(not is_own)] += time.process_time() - started
            state.apply_action(action)
        results.append(state.returns()[seat])
    return {"wins": np.mean(np.greater(results, 0)), "seconds": seconds.round(1).tolist()}


ZOO_FOUR, SPIEL_FOUR = "classic/connect_four-v3", "openspiel/connect_four"
HEX = "hex(board_size=7)"
TASKS = {
    "tictactoe": ("classic/tictactoe-v3", 1, score_tictactoe),
    "connect_four": (ZOO_FOUR, 10, partial(score_connect_four, ZOO_FOUR)),
    "spiel_connect_four": (SPIEL_FOUR, 10, partial(score_connect_four, SPIEL_FOUR)),
    "othello": ("openspiel/othello", 10, partial(score_against_rollouts, "othello")),
    "hex": (f"openspiel/{HEX}", 10, partial(score_against_rollouts, HEX)),
    "kuhn": (KUHN["KuhnPoker"], 2, score_kuhn),
    "spiel_kuhn": ("openspiel/kuhn_poker", 2, score_exploitability),
    "leduc": ("openspiel/leduc_poker", 10, score_exploitability),
    "liars_dice": ("openspiel/liars_dice", 10, score_exploitability),
    "spread": ("mpe/simple_spread-v4", 5, score_spread),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--cpu-seconds", type=float)
    parser.add_argument("--out", type=Path, help="a folder in which to keep the runs")
    arguments = parser.parse_args()
    budget = {}
    if arguments.cpu_seconds:
        time.perf_counter = time.process_time
        budget = {"minutes": arguments.cpu_seconds / 60, "actors": 0, "threads": 1}
    for task, seed in itertools.product(arguments.tasks, arguments.seeds):
        env, minutes, score = TASKS[task]
        with tempfile.TemporaryDirectory() as temporary:
            out = (arguments.out or Path(temporary)) / f"{task}-{seed}"
            settings = {"minutes": minutes, "seed": seed, "progress": False} | budget
            run = relive.train(env, out=out, **settings)
            print(
                json.dumps({"task": task, "seed": seed, "steps": run.steps, **score(run)}),
                flush=True,
            )


if __name__ == "__main__":
    main()
