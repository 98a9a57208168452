"""The settings of a run that are not its algorithm's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from relive.base.errors import UsageError
from relive.base.settings import Count, Natural, Positive, Range, Settings
from relive.base.spaces import MAX_ITEMS
from relive.collect.actors.pool import Plan
from relive.collect.stepper import ObservationOptions

GAME_SETTINGS = "groups", "competitive", "identify", "past_share"


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """The budget, the machine and the records."""

    steps: Count | None = None
    """The budget in steps over all environments: the preset's, or else 100,000."""
    minutes: Positive | None = None
    """The budget by the clock, in place of steps. Such a run is not reproducible."""
    seed: Natural = 0
    """The same seed gives the same weights on the same machine."""
    limits: Mapping[str, float] | None = None
    """For keys of info, the most that an episode's sum may be on average, such as cost=25."""
    num_envs: Count | None = None
    """Environments stepped together: the preset's, or else 8 for PPO and 1 for the others."""
    info_mask: bool | None = None
    """Obey info["action_mask"]. By default it is obeyed if reset() gives one; False ignores it."""
    max_items: Count = MAX_ITEMS
    """The most items in an observation that is a Sequence."""
    check_env: bool = True
    """Stop if a wrapper keeps running statistics, or renumbers actions but not their mask. False
    trains on, which is right for a filter that only takes long to forget the last episode."""
    groups: tuple[str, ...] | None = None
    """In a game, agents that share a policy: each group as names or patterns between commas, or
    the word each for no sharing. By default, agents with equal spaces share one."""
    competitive: bool | None = None
    """Whether a game's agents play against each other. By default, random play shows it."""
    identify: bool | None = None
    """Tell a shared policy whose turn it is. By default that is done in half of the games, so
    that act works with or without agent=, and never if the observation shows it."""
    past_share: Annotated[float, Range(0, 0.9)] | None = None
    """In self-play, the share of agents that past versions of the policy play: 0.2 in a competitive
    game, or else 0."""
    actors: Annotated[int, Range(0, 1024)] = 0
    """Worker processes that step the environments. Without a preset or num_envs, each has one."""
    asynchronous: bool = False
    """Let no actor wait for another or for updates. Such a run is not reproducible."""
    max_lag: Count | None = None
    """The most policy lag of asynchronous actors, in updates: 1,000 off-policy, or else 4."""
    actor_timeout: Positive = 60.0
    """Seconds for one step, after which an actor counts as hung and is replaced."""
    overlap: bool = False
    """Step the environments in a thread during updates: for a GPU or a network of your own."""
    device: str = "auto"
    """cpu, cuda or cuda:N. auto takes a GPU for convolutions or over a million weights."""
    precision: Literal["auto", "fp32", "bf16", "native"] = "auto"
    """Of the built-in CNNs in training. auto is fp32; native is bf16 on a CPU that has it."""
    threads: Count | None = None
    """Threads for updates: by default one for each core. A large network's run records them."""
    capture: bool = True
    """Record the networks' work once and replay it, which is faster. Turn it off to debug one."""
    eval_every: Count | None = None
    """Steps between evaluations: by default up to 20, as the budget allows. One ends the run."""
    eval_episodes: Natural = 10
    """Episodes in each evaluation: fewer where the default would outweigh a small budget. With 0
    there is none, and the best weights are the latest."""
    eval_max_steps: Count | None = None
    """Steps after which an evaluation's episode is scored; by default the environment's time
    limit, or else what the budget allows."""
    log_every: Count = 1_000
    """Steps between lines of metrics.jsonl."""
    checkpoint_every: Count | None = None
    """Steps between checkpoints: by default there is one every two minutes."""
    tensorboard: bool = False
    """Also write the metrics for TensorBoard, into the run folder."""

    def __post_init__(self) -> None:
        groups: Any = [self.groups] if isinstance(self.groups, str) else self.groups
        if isinstance(groups, list | tuple):  # In Python, a group may be a list of names.
            joined = [",".join(map(str, g)) if isinstance(g, list | tuple) else g for g in groups]
            object.__setattr__(self, "groups", joined)
        super().__post_init__()
        if self.limits and not self.eval_episodes:
            raise UsageError(
                "Evaluations show whether limits are kept. Leave eval_episodes above 0."
            )
        if self.steps and self.minutes:
            raise UsageError("Give a budget in steps or in minutes, not both.")
        if self.asynchronous and not self.actors:
            raise UsageError("asynchronous is a mode of actors. Say how many: --actors N.")
        if self.max_lag and not self.asynchronous:
            raise UsageError("max_lag is a limit for asynchronous actors. Add --asynchronous.")

    def unused(self) -> Mapping[str, str]:
        """Actors step their environments apart already."""
        return {"overlap" if self.actors else "actor_timeout": "actors"}

    @property
    def observation_options(self) -> ObservationOptions:
        """The settings that collectors need."""
        return ObservationOptions(self.info_mask, self.max_items, check_env=self.check_env)

    def actor_plan(self, pool: int) -> Plan:
        """Each rank has a pool of actors, and the one after the last evaluates."""
        return Plan(self.actors, self.num_envs or 1, self.actor_timeout, pool * self.actors)
