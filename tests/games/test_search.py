"""Which games may be searched, and `Search` as a user calls it."""

import functools
import gc
import json
import random
import threading
from copy import deepcopy

import numpy as np
import pettingzoo
import pyspiel
import pytest
from gymnasium import spaces
from kuhn_poker import KuhnPoker
from pettingzoo.utils import AssertOutOfBoundsWrapper
from toy_games import Doorway, InTurn, Nim, Pennies, Pig, perfect_nim

import relive
from relive import DQN, PPO
from relive.api.training import choose
from relive.base.errors import UsageError
from relive.cli.main import main
from relive.games import Search
from relive.games.searchable import rules_of

FOUR = "classic/connect_four-v3"


def untrained(env, out, algorithm=None):
    algorithm = algorithm or PPO(hidden=(8,))
    settings = {"steps": 1, "num_envs": 2, "eval_episodes": 0, "capture": False}
    return relive.train(env, algorithm, out=out, **settings)


def begun(game, moves=(), seed=0):
    game = pettingzoo.make("aec", game) if isinstance(game, str) else game()
    game.reset(seed=seed)
    for move in moves:
        game.step(move)
    return game


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    return untrained(FOUR, tmp_path_factory.mktemp("four"))


def test_it_wins_and_blocks_and_leaves_the_game_as_it_is(four):
    winning, threatened = begun(FOUR, [5, 0, 5, 0, 5, 1]), begun(FOUR, [2, 0, 2, 0, 2])
    board = list(threatened.unwrapped.board)
    assert Search(four.agent, 100).act([winning, threatened]) == [5, 2]
    assert Search(four.agent, 100).act(threatened) == 2
    assert (threatened.unwrapped.board, threatened.agent_selection) == (board, "player_1")
    assert not any(deepcopy(threatened.unwrapped).board)  # Which is why it is not used.


@pytest.mark.parametrize("algorithm", [PPO(hidden=(8,)), DQN(hidden=(8,))], ids=["ppo", "dqn"])
def test_it_solves_nim_with_masks_in_info_and_any_network(algorithm, tmp_path):
    games = [game for seed in range(6) if (game := begun(Nim, seed=seed)).stones % 4]
    search = Search(untrained(Nim, tmp_path, algorithm).agent, 500)
    assert search.act(games) == [perfect_nim(game.stones) for game in games]


class GlobalPig(Pig):
    def die(self):
        return random.randrange(3)


@pytest.mark.parametrize("kind", [Pig, GlobalPig])
def test_it_does_not_foresee_the_dice(kind, tmp_path):
    """Both need one point, so it must roll, even where the real die is about to show 0."""
    search, games = Search(untrained(kind, tmp_path).agent, 40), []
    for seed in range(8):
        games.append(begun(kind, seed=seed))
        games[-1].banked = {"first": 5, "second": 5}
    states = [game.rng.bit_generator.state for game in games], random.getstate()
    assert search.act(games) == [Pig.ROLL] * 8
    assert ([game.rng.bit_generator.state for game in games], random.getstate()) == states
    rules = rules_of(games[0])
    root = rules.position(games[0])
    assert {rules.step(root, 0).rewards[0] for _ in range(30)} == {0, 1}


class Stacked(Pig):
    """The rolls are drawn beforehand, like a deck."""

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.rolls = self.rng.integers(3, size=500).tolist()

    def die(self):
        return self.rolls.pop()


class Secretive(Nim):
    """The second player is not shown how many stones the first took."""

    def observe(self, agent):
        return self.stones if agent == "first" else 0


class Sealed(InTurn):
    """One of 30 moves is secret, and the last must guess it."""

    possible_agents = ("first", "second")
    observed, actions = spaces.Box(0, 60, (2,)), spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.begin(self.possible_agents)
        self.rng, self.moves, self.total = np.random.default_rng(seed), 0, 0

    def observe(self, agent):
        return np.array([self.moves, self.total], np.float32)

    def seal(self, action):
        self.secret = action

    def move(self, agent, action):
        self.moves += 1
        self.agent_selection = self.possible_agents[self.moves % 2]
        if self.moves == 3:
            self.seal(action)
        else:
            self.total += action
        if self.moves == 30:
            result = 1 if action == self.secret else -1
            self.rewards = {"first": -result, "second": result}
            self.terminations = dict.fromkeys(self.agents, True)


class FaceDown(Sealed):
    """The move is open, and the secret is a card that is dealt then."""

    def seal(self, action):
        self.total += action
        self.secret = int(self.rng.integers(3))


class Locked(Nim):
    def __init__(self):
        self.lock = threading.Lock()


class Closure(Nim):
    def __init__(self):
        self.left = lambda: self.stones


class ClassLevel(Nim):
    stones = property(lambda _: ClassLevel.kept, lambda _, n: setattr(ClassLevel, "kept", n))


class Forgetful(Pig):
    """Its copies lose something that no observation shows."""

    class Counter:
        rolls = 0

        def __getstate__(self):
            return {}

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.counter = self.Counter()

    def die(self):
        self.counter.rolls += 1
        return self.counter.rolls % 3


class SpaceAsDie(Pig):
    def __init__(self):
        self.faces = spaces.Discrete(3)

    def die(self):
        return int(self.faces.sample())


class Declared(Nim):
    metadata = {"perfect_information": False}  # noqa: RUF012


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (KuhnPoker, "hides information"),
        (Stacked, "hides information"),
        (Secretive, "hides information from second"),
        (Sealed, "hides information from second"),
        (FaceDown, "hides information from second"),
        ("classic/rps-v2", "hides information"),
        (Declared, "hides information"),
        (Pennies, "move at once"),
        (Locked, "cannot be copied"),
        (Closure, "cannot be copied"),
        (ClassLevel, "keeps its state in a class"),
        (Forgetful, "do not play on alike"),
        (SpaceAsDie, r"sample\(\).*Generator in one of its attributes"),
    ],
)
def test_a_game_that_hides_something_or_cannot_be_copied_is_refused(game, message):
    with pytest.raises(UsageError, match=message):
        rules_of(begun(game))


class OwnBoard(Pig):
    """Its observation is an array that later moves change."""

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.board = np.zeros(3, np.float32)

    def observe(self, agent):
        self.board[:] = super().observe(agent)
        return self.board


class HalfPoints(Nim):
    """Scored as chess is. Taking the last two stones draws."""

    def move(self, agent, action):
        super().move(agent, action)
        if not self.stones:
            self.rewards = {one: 0.5 if action == 1 else float(one == agent) for one in self.agents}


@pytest.mark.parametrize(
    ("game", "name"),
    [
        (Pig, "klent"),
        (OwnBoard, "klent"),
        (HalfPoints, "klent"),
        (Stacked, "mmd"),
        (Pennies, "mmd"),
        ("openspiel/sheriff", "mmd"),
        ("classic/rps-v2", "ppo"),
        (Doorway, "ppo"),
    ],
)
def test_the_algorithm_suits_the_game(game, name):
    assert choose(game, steps=100).kind.name == name


def test_given_actors_share_the_usual_number_of_games():
    (layer,) = choose(Pennies, steps=100, actors=3).layers
    assert layer.run["num_envs"] == 63


def test_a_run_with_actors_searches_in_this_process(tmp_path, capsys):
    relive.train("openspiel/nim", PPO(), steps=1, actors=1, eval_episodes=0, out=tmp_path)
    assert main(["eval", str(tmp_path), "--episodes", "2", "--simulations", "2", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["returns"]) == 2


def test_a_secret_after_an_open_first_move_makes_the_agent_draw(tmp_path):
    class Bluff(InTurn):
        """An opening that both see, and then matching pennies."""

        possible_agents = ("first", "second")
        observed, actions = spaces.Discrete(8), spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            self.begin(self.possible_agents)
            self.moves = []

        def observe(self, agent):
            return 2 * len(self.moves) + sum(self.moves[:1])

        def move(self, agent, action):
            self.moves.append(int(action))
            self.agent_selection = self.possible_agents[len(self.moves) % 2]
            if len(self.moves) == 3:
                gain = 1 if self.moves[1] == self.moves[2] else -1
                self.rewards = {"first": gain, "second": -gain}
                self.terminations = dict.fromkeys(self.agents, True)

    assert choose(Bluff, steps=100).kind.name == "mmd"
    assert not untrained(Bluff, tmp_path).agent.deterministic


def test_a_game_that_caches_its_spaces_does_not_keep_the_copies():
    class Cached(Nim):
        @functools.cache  # noqa: B019
        def action_space(self, agent):
            return spaces.Discrete(3)

    game = begun(lambda: AssertOutOfBoundsWrapper(Cached()))
    rules_of(game)
    gc.collect()
    assert [each for each in gc.get_objects() if type(each) is Cached] == [game.unwrapped]


def test_mistakes_are_named(four):
    search, game = Search(four.agent), begun(FOUR)
    for given, message in [
        (game.observe("player_0"), "needs the game itself"),
        (pettingzoo.make("aec", "classic/tictactoe-v3"), "reset"),
        (begun(FOUR, [0, 1] * 3 + [0]), "game is over"),
        (pyspiel.load_game("connect_four").new_initial_state(), "was made for"),
        (pyspiel.load_game("kuhn_poker").new_initial_state(), "hides information"),
    ]:
        with pytest.raises(UsageError, match=message):
            search.act(given)
    with pytest.raises(UsageError, match="whole number"):
        Search(four.agent, -1)
    with pytest.raises(UsageError, match="turn-based game"):
        relive.evaluate("random", "CartPole-v1", simulations=5)


def test_eval_and_watch_search(tmp_path, capsys):
    run = untrained("openspiel/tic_tac_toe", tmp_path / "run")
    main(["eval", str(run.folder), "--simulations", "300", "--episodes", "20", "--json"])
    assert min(json.loads(capsys.readouterr().out)["returns"]) >= 0
    assert min(relive.evaluate(run.folder, episodes=20)) < 0
    film = relive.record(run.folder, tmp_path / "game.gif", simulations=1_000)
    assert (film.returns, film.steps) == ([0], 9)


def test_it_plays_an_openspiel_state_with_dice(tmp_path):
    name = "pig(winscore=6)"
    state = pyspiel.load_game(name).new_initial_state()
    for action in 0, 5:  # It rolls a 6, and must stop to win.
        state.apply_action(action)
    before = state.history()
    assert Search(untrained(f"openspiel/{name}", tmp_path).agent, 50).act(state) == 1
    assert state.history() == before
    assert np.array_equal(state.child(1).returns(), [1, -1])


def test_another_game_with_the_same_spaces_is_refused(tmp_path):
    agent = untrained("openspiel/nim(is_misere=True)", tmp_path / "spiel").agent
    same, other = (pyspiel.load_game(name) for name in ("nim", "nim(is_misere=False)"))
    for game, options in (same, {}), (other, {"check_game": False}):
        state = game.new_initial_state()
        assert Search(agent, 0, **options).act(state) in state.legal_actions()
    with pytest.raises(UsageError, match=r"trained on nim\(is_misere=True.*check_game=False"):
        Search(agent, 0).act(other.new_initial_state())

    search = Search(untrained(OwnBoard, tmp_path / "zoo").agent, 0)
    assert search.act(begun(type("Shown", (OwnBoard,), {}))) in (Pig.ROLL, Pig.HOLD)
    with pytest.raises(UsageError, match=r"class OwnBoard, but this is .* class Pig"):
        search.act(begun(Pig))
