"""Whether a game may be searched. OpenSpiel declares it, and for PettingZoo random play shows it.

A game hides information if two lines of play look alike to an agent at its turn, and then go on
differently under the same actions and the same dice. The lines tried differ in the seed of `reset`,
in one action, or in one outcome of chance.
"""

import math
from collections.abc import Collection, Hashable, Iterator
from copy import deepcopy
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
    HiddenInformationError,
    Payoffs,
    Position,
    Rules,
    UnsearchableError,
    is_spiel,
)

_MOST_RESETS, _PAIRS = 400, 12
_LONGEST_LINE, _MOST_MOVES, _MOST_MOVES_OF_PAIRS = 300, 600, 4_000
_DECLARE = f'If it hides nothing, set metadata["{PERFECT_INFORMATION}"] = True'
_UNALIKE = (
    "its copies do not play on alike. If it draws by a space's sample(), the clock or a global "
    "Generator, draw from a Generator in one of its attributes instead"
)

Line = list[Position]
Parting = tuple[Position, Position, int | None]
"""Where two lines stand as they part, and the player whose choice parted them."""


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
        raise HiddenInformationError("it hides information")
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
                raise UnsearchableError(_UNALIKE)
            rules.has_chance |= _looks(_line(rules, start, seed, dice=1)) != _looks(lines[-1])
    rules.payoffs = _payoffs(lines)
    if _declared(game):
        return
    if (player := _uninformed(rules, _partings(rules, starts, alike, lines))) is not None:
        raise HiddenInformationError(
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


def _partings(
    rules: CopiedRules, starts: Line, alike: list[tuple[Position, Position]], lines: list[Line]
) -> Iterator[Parting]:
    """At the start, and at every move, since a game may have just one that is secret."""
    for first, second in *alike[: max(len(lines), _PAIRS // 2)], *islice(pairwise(starts), _PAIRS):
        yield first, second, None

    def after(position: Position, action: int, dice: int) -> Position:
        rules.chance.seed(dice)
        return rules.step(position, action)

    positions = (position for line in lines for position in line if position.player != OVER)
    rng = np.random.default_rng(0)
    for seed, position in enumerate(islice(positions, _LONGEST_LINE)):
        actions = rng.permutation(np.flatnonzero(position.legal)).tolist()
        usual = after(position, actions[0], 2 * seed)
        if len(actions) > 1:
            yield usual, after(position, actions[-1], 2 * seed), position.player
        if rules.has_chance:
            yield usual, after(position, actions[0], 2 * seed + 1), None


def _uninformed(rules: CopiedRules, partings: Iterator[Parting]) -> int | None:
    """A player to whom two lines look alike at its first turn, though they go on differently.

    A secret may show only in the result, so lines that look alike are followed to the end.
    """
    moves = 0
    for seed, (*pair, mover) in enumerate(partings):
        others = set(range(len(rules.agents))) - {mover}
        for at, player in _alike_turns(rules, pair, seed, others):
            first, second = (_looks(_line(rules, start, seed))[at:] for start in pair)
            if first != second:
                return player
            moves += 2 * (at + len(first))
        if moves > _MOST_MOVES_OF_PAIRS:
            break
    return None


def _alike_turns(
    rules: CopiedRules, pair: Line, seed: int, players: set[int]
) -> Iterator[tuple[int, int]]:
    """The ply and player of each first turn at which two lines differ only out of its sight."""
    waiting, lines = set(players), [_line(rules, start, seed, until=players) for start in pair]
    for at, (own, other) in enumerate(zip(*lines, strict=False)):
        alike = own.player in waiting and own.appearance() == other.appearance()
        if alike and not rules.snapshot(own).matches(rules.snapshot(other)):
            yield at, own.player
        waiting -= {own.player, other.player}


def _line(
    rules: CopiedRules,
    start: Position,
    seed: int,
    *,
    until: Collection[int] = (OVER,),
    dice: int = 0,
    copying: bool = True,
) -> Line:
    """Random play until these players have all been on turn, or the game is over.

    `seed` decides the actions, and with `dice` the chance.
    """
    rules.chance.seed(1_000_000 + 2 * seed + dice)
    rng, line, waiting = np.random.default_rng(seed), [start], set(until)
    while (last := line[-1]).player != OVER and len(line) < _LONGEST_LINE:
        if not (waiting := waiting - {last.player}):
            break
        if not len(legal := np.flatnonzero(last.legal)):
            raise UnsearchableError(f"{rules.agents[last.player]} was left without a legal action")
        action = legal.item(int(rng.random() * len(legal)))
        if copying:
            line.append(rules.step(last, action))
        else:
            line[-1] = last._replace(obs=deepcopy(last.obs))  # It may be the game's own board.
            line.append(rules.play(last.state.game, last.player, action))
    return line


def _looks(line: Line) -> list[Any]:
    return [position.appearance() for position in line]


def _payoffs(lines: list[Line]) -> Payoffs:
    """A win has a known worth if only the last move pays, and every winner earns the same."""
    rewards = np.array([position.rewards for line in lines for position in line])
    ended = np.array([position.player == OVER for line in lines for position in line])
    decided = np.ptp(rewards, axis=1) > 0
    prizes = rewards[decided] if decided.any() else rewards  # A draw may pay too, but less.
    is_known = np.unique(prizes[prizes > 0]).tolist() == [rewards.max()]
    win = rewards.max().item() if is_known and not rewards[~ended].any() else math.inf
    zero_sum = bool(rewards.any() and np.allclose(rewards.sum(1), 0))
    return Payoffs(
        rivals=zero_sum or bool(win < math.inf and decided.any()),
        zero_sum=zero_sum,
        total=float(rewards[ended].sum() / max(ended.sum(), 1)),
        win=win,
    )
