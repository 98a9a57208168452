"""Train on tic-tac-toe by self-play, and then play the agent and its search in the terminal.

    python examples/play_tictactoe.py [MINUTES or a run's folder]

Needs `relive[games]`.
"""

import sys
from pathlib import Path

import pettingzoo

import relive
from relive.games import Search

GAME = "classic/tictactoe-v3"


def ask(observation):
    """Show the board from the person's side, and read a free cell."""
    planes = observation["observation"].reshape(9, 2)
    cells = ["X" if own else "O" if other else str(at) for at, (own, other) in enumerate(planes, 1)]
    print("", *(" ".join(cells[row : row + 3]) for row in (0, 3, 6)), sep="\n")
    while (cell := input("Your X goes to: ").strip()) not in filter(str.isdigit, cells):
        print("Type one of the numbers on the board.")
    return int(cell) - 1


def play(search, person_starts):
    """One game. Returns the person's reward."""
    env = pettingzoo.make("aec", GAME)
    env.reset()
    person, result = env.possible_agents[0 if person_starts else 1], 0
    for name in env.agent_iter():
        observation, reward, terminated, truncated, _ = env.last()
        result += reward * (name == person)
        if terminated or truncated:
            env.step(None)
        else:
            env.step(ask(observation) if name == person else search.act(env))
    return result


def main(given="1"):
    trained = Path(given).is_dir()
    agent = relive.load(given) if trained else relive.train(GAME, minutes=float(given)).agent
    search = Search(agent, simulations=200)
    for person_starts in (True, False):
        print({1: "You win.", 0: "A draw.", -1: "You lose."}[play(search, person_starts)])


if __name__ == "__main__":
    main(*sys.argv[1:])
