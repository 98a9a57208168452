"""Whoever a user may ask to play: a run, an agent, a rule, or random play."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import ismethod
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

from gymnasium import Space

from relive.agents.agent import Agent, player_of
from relive.agents.evaluation import environment_for
from relive.agents.playing import Player
from relive.agents.random_play import RandomPlay
from relive.agents.rules import Rule, is_rule, rule_player
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.collect.environments import EnvFactory, EnvLike
from relive.collect.wrappers import Wrapper, import_named
from relive.runs.config import EnvConfig
from relive.runs.dependencies import name_of, require_wrappers
from relive.runs.folder import RunFolder
from relive.runs.recovery import stored_inputs

RANDOM = "random"
PlayerLike: TypeAlias = PathLike | Agent | Rule
"""A run folder or weights file, an agent, a rule or its name as `module:name`, or `random`."""
Entry: TypeAlias = tuple[Player, EnvFactory]
"""A player, and the environments that it plays in."""


class Contender(NamedTuple):
    """A `PlayerLike` that has been loaded. Random play has neither an agent nor a rule."""

    name: str
    agent: Agent | None = None
    rule: Rule | None = None
    run: PathLike | None = None

    def entry(self, env_factory: EnvFactory, observation_space: Space[Any] | None) -> Entry:
        """In an environment that has one agent. The arguments are those of `rule_player`."""
        if self.agent:
            return player_of(self.agent), env_factory
        if self.rule is not None:
            return rule_player(self.rule, env_factory, observation_space)
        return RandomPlay(), env_factory


RANDOM_PLAY = Contender("random play")


def contender(given: Any, load: Callable[[PathLike], Agent]) -> Contender:
    """What the user means by `given`. A path that exists wins over a name."""
    if isinstance(given, Agent):
        return Contender("the agent", agent=given)
    if names_rule(given):
        return Contender(str(given).rpartition(":")[2], rule=rule_named(str(given)))
    if is_rule(given):
        name = name_of(given).partition("(")[0].rpartition(":")[2]
        name = type(given.__self__).__name__ if ismethod(given) and name == "act" else name
        return Contender(name if name.isidentifier() else "the rule", rule=given)
    if not isinstance(given, str | os.PathLike):
        raise UsageError(
            f"Expected a run folder, an agent or a rule, not a {type(given).__name__}. A rule is "
            "a function from an observation to an action, or a class with act and reset. What "
            "train returns has its folder as .folder, and its agent as .agent."
        )
    if str(given).lower() == RANDOM and not Path(given).exists():
        return RANDOM_PLAY
    return Contender(str(given), agent=load(given), run=given)


def names_rule(given: Any) -> bool:
    """Whether it is `module:name`, and no path."""
    is_text = isinstance(given, str | os.PathLike)
    is_name = is_text and re.fullmatch(r"[\w.-]{2,}:\w+", str(given))
    return bool(is_name) and not Path(given).exists()


def rule_named(name: str) -> Rule:
    """The rule that `module:name` names."""
    module, _, own = name.rpartition(":")
    rule: Any = getattr(import_named(module, name), own, None)
    if not is_rule(rule):
        raise UsageError(f"Cannot load '{name}': {module} has no function or class {own}.")
    return cast(Rule, rule)


def require_its_wrappers(given: Any, host: EnvConfig) -> None:
    """Refuse a run as a guest in `host`'s evaluations, if those lack wrappers that it had."""
    if not (isinstance(given, str | os.PathLike) and Path(given).exists()):
        return
    own = stored_inputs(RunFolder.around(given))
    if own is None or not (host.wrappers or (own.env, own.env_name) == (host.env, host.env_name)):
        return  # Another environment may have the wrappers inside.
    try:
        require_wrappers(given, host.wrappers, own.wrappers)
    except UsageError:
        raise UsageError(
            f"{given} was trained with the wrappers {list(own.wrappers)}, and would play without "
            "them here. Give this run the same (--wrapper, or wrappers=). If they do not change "
            "what it sees or does, name a copy of its best.safetensors outside its folder."
        ) from None


def shared_environment(
    contenders: Sequence[Contender],
    env: EnvLike | None,
    wrappers: Sequence[Wrapper] | None,
    env_args: Mapping[str, Any] | None,
) -> list[EnvFactory]:
    """The first run's environment, or `env`, for each contender with its own observations."""
    host = max(contenders, key=lambda one: (one.run is not None, one.agent is not None))
    shared = environment_for(host.agent, host.run, env, wrappers, env_args)

    def for_guest(guest: Contender) -> EnvFactory:
        if guest is host or guest.agent is None:
            return shared
        # This also refuses a run whose wrappers are missing.
        own = environment_for(guest.agent, guest.run, shared.env, wrappers)
        return replace(shared, options=own.options)

    return list(map(for_guest, contenders))
