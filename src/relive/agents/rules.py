"""A user's rule as a player: a function of the observation, or an object with `act` and `reset`."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

import gymnasium as gym
from gymnasium import Space

from relive.agents.playing import Player, Round, SoloRound
from relive.agents.rule_actions import batch_of, checked_action
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.experience import Act, Decision, Waiting
from relive.base.masks import as_given, mask_of
from relive.base.nested import Nested
from relive.base.spaces import EitherLayout, HashedText, PaddedSequence, leaf_spaces
from relive.collect.actors.factory import ActorEnvFactory
from relive.collect.environments import EnvFactory
from relive.collect.source import Source


class StatefulRule(Protocol):
    """`reset()`, if it has one, is called before each episode."""

    def act(self, observation: Any) -> Any:
        """The action."""


Rule: TypeAlias = Callable[..., Any] | StatefulRule
"""A class stands for an instance, and `pid.act` for `pid`. It gets `mask` and `agent` by name."""


def is_rule(value: Any) -> bool:
    """Whether it can be asked for actions."""
    return callable(value) or callable(getattr(value, "act", None))


def rule_acting(
    rule: Any,
    space: Space[Any],
    *,
    agent: str | None = None,
    shared: bool = False,
    observe: Callable[[Nested], Nested] = as_given,
) -> Act:
    """A function that acts by `rule`, of which each environment has a copy if it has state.

    Args:
        rule: The rule.
        space: The action space.
        agent: In a game, the name of the agent that it plays.
        shared: Whether the first environment gets the rule itself, an instance, and no copy.
        observe: From one row of a batch to what the rule gets.
    """
    copies: dict[int, Any] = {}
    rule = _owner(rule)
    has_act = hasattr(rule, "act")
    stateful = has_act or hasattr(rule, "reset") or isinstance(rule, type)
    keywords = _keywords(rule.act if has_act else _instance(rule))

    def choose(env: int, obs: Nested, first: bool) -> Nested:
        if env not in copies:
            as_it_is = not stateful or (shared and not env)
            copies[env] = rule if as_it_is else _another(rule)
        if first and hasattr(copies[env], "reset"):
            copies[env].reset()
        mask = mask_of(obs)
        offered = {"mask": mask, "agent": agent}
        function = copies[env].act if has_act else copies[env]
        action = function(observe(obs), **{key: offered[key] for key in keywords})
        return checked_action(action, space, mask, agent)

    def act(waiting: Waiting) -> Decision:
        rows = enumerate(zip(waiting.env_ids.tolist(), waiting.first.tolist(), strict=True))
        chosen = [choose(env, nested.take(waiting.obs, row), first) for row, (env, first) in rows]
        return Decision(batch_of(*chosen))

    return act


def _owner(rule: Any) -> Any:
    """`pid` for `pid.act`. Another method's object may be a simulator, which must not be reset."""
    if not (inspect.ismethod(rule) and hasattr(rule.__self__, "reset")):
        return rule
    if rule.__name__ != "act":
        raise UsageError(
            f"The rule is the method {rule.__qualname__}, whose object would never be reset. If it "
            "keeps state within an episode, name the method act. If not, call it from a function."
        )
    return rule.__self__


def _instance(rule: Any) -> Any:
    try:
        instance = rule() if isinstance(rule, type) else rule
    except TypeError as error:
        raise UsageError(
            f"The rule's class needs arguments: {error}. Give an instance of it."
        ) from error
    if not is_rule(instance):
        raise UsageError(f"A rule's class needs a method act, which {rule.__name__} lacks.")
    return instance


def _another(rule: Any) -> Any:
    if isinstance(rule, type):
        return _instance(rule)
    try:
        return deepcopy(rule)
    except TypeError as error:
        raise UsageError(
            f"Each environment needs its own copy of the rule, which cannot be copied: {error}. "
            "Give a class that takes no arguments, or a function if the rule keeps no state."
        ) from error


def _keywords(function: Any) -> set[str]:
    with suppress(ValueError):  # Some built-in functions have no signature.
        return inspect.signature(function).parameters.keys() & {"mask", "agent"}
    return set()


def rule_player(
    rule: Rule, env_factory: EnvFactory, observation_space: Space[Any] | None = None
) -> tuple[Player, EnvFactory]:
    """A rule's player, and the environments in which it sees observations as they are given.

    That takes a wrapper in this process, so actors, and a copy that training lends, serve only
    where `observation_space`, a source's, shows that it passes observations on unchanged.
    """
    player = _RulePlayer(rule)
    is_special = isinstance(env_factory, ActorEnvFactory) or env_factory.in_training()
    if is_special and observation_space is not None:
        leaves = nested.leaves(leaf_spaces(observation_space))
        if not any(isinstance(one, HashedText | PaddedSequence | EitherLayout) for one in leaves):
            return player, env_factory
    plain = EnvFactory(**env_factory.own_fields())
    return player, replace(plain, wrappers=(*plain.wrappers, player.watching))


class _RulePlayer:
    """Plays one episode at a time, since even a function may keep state."""

    most_envs = 1

    def __init__(self, rule: Any) -> None:
        self._rule = _instance(_owner(rule))
        self._latest: list[Any] = []

    def watching(self, env: Any) -> Any:
        """A collector hashes text and pads sequences, which a rule knows nothing of."""
        return _KeepsObservation(env, self._latest) if isinstance(env, gym.Env) else env

    def start(self, source: Source, first: int) -> Round:
        def observe(obs: Nested) -> Nested:
            return self._latest[0] if self._latest else as_given(obs)

        act = rule_acting(self._rule, source.action_space, shared=True, observe=observe)
        return SoloRound(source, act)


class _KeepsObservation(gym.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], latest: list[Any]) -> None:
        super().__init__(env)
        self._latest = latest

    def observation(self, observation: Any) -> Any:
        self._latest[:] = [observation]
        return observation
