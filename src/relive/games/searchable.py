"""Whether a game may be searched. OpenSpiel declares it, and for PettingZoo random play shows it.

A game hides information if two lines of play look alike to an agent at its turn, and then go on
differently under the same actions and the same dice. The lines tried differ in the seed of `reset`,
in one action, or in one outcome of chance.
"""

import math
from collections.abc import Hashable, Iterator
from itertools import islice, pairwise
from typing import Any

import numpy as np

from relive.base.errors import UsageError
from relive.collect.global_random import seeded_globals
from relive.collect.layers import layers
from relive.games.pettingzoo import PERFECT_INFORMATION, Game, is_game, is_parallel
from relive.games.rules import (
    OVER,
    CopiedRules,
    Payoffs,
    Position,
    Rules,
    UnsearchableError,
    is_spiel,
)

_MOST_RESETS, _PAIRS, _BRANCHES = 400, 12, 48
_LONGEST_LINE, _BRANCH_LENGTH, _MOST_MOVES = 300, 8, 600
_DECLARE = f'If it hides nothing, set metadata["{PERFECT_INFORMATION}"] = True'

Line = list[Position]


def kind_of(game: Any) -> Hashable:
    """Equal for games that have the same rules, as far as that shows at a glance."""
    if is_spiel(game):
        return str(getattr(game, "spiel_state", game).get_game())
    return _declared(game), *map(type, layers(game))


def rules_of(game: Any) -> Rules:
    """Those of a game in play, which is left as it is. Raises `UnsearchableError`."""
    if is_spiel(game):
        from relive.games.openspiel import SpielRules

        return SpielRules(game)
    if not is_game(game):
        raise UsageError(
            f"Search takes a PettingZoo game or an OpenSpiel state, not a {type(game).__name__}. "
            "It needs the game itself, since it cannot play on from an observation."
        )
    if is_parallel(game):
        raise UnsearchableError("its agents move at once")
    if _declared(game) is False:
        raise UnsearchableError("it hides information")
    if not hasattr(game.unwrapped, "agent_selection"):
        raise UsageError("The game has not begun. Call its reset() first.")
    rules = CopiedRules(game)
    try:
        with seeded_globals(0):
            _probe(rules, game)
    except UnsearchableError:
        raise
    except Exception as error:
        raise UnsearchableError(f"playing a copy of it raised {error!r}") from error
    return rules


def _declared(game: Game) -> bool | None:
    declared: bool | None = getattr(game, "metadata", {}).get(PERFECT_INFORMATION)
    return declared


def _probe(rules: CopiedRules, game: Game) -> None:
    _require_separate(rules, game)
    starts, alike = _starts(rules, game)
    lines: list[Line] = []
    for seed, start in enumerate(starts[:_PAIRS]):
        if sum(map(len, lines)) < _MOST_MOVES:
            lines.append(_line(rules, start, seed))
            direct = _line(rules, rules.position(start.state.game), seed, copying=False)
            if _looks(direct) != _looks(lines[-1]):
                raise UnsearchableError("its copies do not play on alike")
            rules.has_chance |= _looks(_line(rules, start, seed, dice=1)) != _looks(lines[-1])
    rules.payoffs = _payoffs(lines)
    if _declared(game):
        return
    for first, second, mover in _parted_lines(rules, starts, alike, lines):
        if (player := _uninformed(first, second, mover)) is not None:
            raise UnsearchableError(
                f"it hides information from {rules.agents[player]}, and a search would see that. "
                + _DECLARE
            )
    if not alike:
        raise UnsearchableError(
            f"no two of {_MOST_RESETS} games began alike, so it may hide information. {_DECLARE}"
        )


def _require_separate(rules: CopiedRules, game: Game) -> None:
    """One move in a copy shows whether the game keeps its state elsewhere."""
    position, before = rules.position(game), rules.views(game)
    if position.player != OVER:
        rules.step(position, int(position.legal.argmax()))
    if rules.views(game) != before:
        raise UnsearchableError(
            "a move in a copy changed the game itself, so it keeps its state in a class or a global"
        )


def _starts(rules: CopiedRules, game: Game) -> tuple[Line, list[tuple[Position, Position]]]:
    """First positions from different seeds, and pairs of them that look alike."""
    starts, alike, seen = [], list[tuple[Position, Position]](), dict[Any, Position]()
    for seed in range(_MOST_RESETS):
        rules.chance.seed(seed)
        (copy := rules.copy(game)).reset(seed=seed)
        starts.append(start := rules.position(copy))
        if (look := start.appearance()) in seen:
            alike.append((seen[look], start))
        seen[look] = start
        if len(starts if _declared(game) else alike) == _PAIRS:
            break
    return starts, alike


def _parted_lines(
    rules: CopiedRules, starts: Line, alike: list[tuple[Position, Position]], lines: list[Line]
) -> Iterator[tuple[Line, Line, int | None]]:
    """Pairs of lines from where they parted, each with the player whose choice parted them."""
    for seed, pair in enumerate(alike[: max(len(lines), _PAIRS // 2)]):
        yield _line(rules, pair[0], seed), _line(rules, pair[1], seed), None
    for first, second in islice(pairwise(starts), _PAIRS):
        yield _line(rules, first, 0, _BRANCH_LENGTH), _line(rules, second, 0, _BRANCH_LENGTH), None

    def branch(position: Position, action: int, seed: int, dice: int) -> Line:
        rules.chance.seed(2 * seed + dice)
        return _line(rules, rules.step(position, action), seed, _BRANCH_LENGTH)

    positions = [position for line in lines for position in line if position.player != OVER]
    rng = np.random.default_rng(0)
    for seed, index in enumerate(rng.permutation(len(positions))[:_BRANCHES].tolist()):
        position = positions[index]
        actions = rng.permutation(np.flatnonzero(position.legal)).tolist()
        usual = branch(position, actions[0], seed, 0)
        yield usual, branch(position, actions[-1], seed, 0), position.player
        if rules.has_chance:
            yield usual, branch(position, actions[0], seed, 1), None


def _uninformed(first: Line, second: Line, mover: int | None) -> int | None:
    """A player to whom the lines look alike at its first turn, though they go on differently."""
    waited = {OVER, mover}
    for at, (own, other) in enumerate(zip(first, second, strict=False)):
        alike = own.player not in waited and own.appearance() == other.appearance()
        if alike and _looks(first[at:]) != _looks(second[at:]):
            return own.player
        waited |= {own.player, other.player}
    return None


def _line(
    rules: CopiedRules,
    start: Position,
    seed: int,
    length: int = _LONGEST_LINE,
    *,
    dice: int = 0,
    copying: bool = True,
) -> Line:
    """Random play from a position. `seed` decides the actions, and with `dice` the chance."""
    rules.chance.seed(1_000_000 + 2 * seed + dice)
    rng, line = np.random.default_rng(seed), [start]
    while (last := line[-1]).player != OVER and len(line) < length:
        if not len(legal := np.flatnonzero(last.legal)):
            raise UnsearchableError(f"{rules.agents[last.player]} was left without a legal action")
        action = legal.item(int(rng.random() * len(legal)))
        line.append(
            rules.step(last, action)
            if copying
            else rules.play(last.state.game, last.player, action)
        )
    return line


def _looks(line: Line) -> list[Any]:
    return [position.appearance() for position in line]


def _payoffs(lines: list[Line]) -> Payoffs:
    """A win has a known worth if only the last move pays, and every winner earns the same."""
    rewards = np.array([position.rewards for line in lines for position in line])
    ended = np.array([position.player == OVER for line in lines for position in line])
    prizes = np.unique(rewards[rewards > 0])
    win = prizes.item() if len(prizes) == 1 and not rewards[~ended].any() else math.inf
    zero_sum = bool(rewards.any() and np.allclose(rewards.sum(1), 0))
    return Payoffs(
        rivals=zero_sum or bool(win < math.inf and np.ptp(rewards, axis=1).any()),
        zero_sum=zero_sum,
        total=float(rewards[ended].sum() / max(ended.sum(), 1)),
        win=win,
    )
