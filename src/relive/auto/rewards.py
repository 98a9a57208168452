"""Whether the rewards of random play give a learner anything to climb, and what to do if not."""

import numpy as np

from relive.auto.probe import Play
from relive.auto.recommendation import Choice
from relive.base import nested
from relive.base.experience import Transitions
from relive.base.goals import has_goals
from relive.base.nested import Array
from relive.base.spaces import leaf_spaces
from relive.learners.dqn import DQN
from relive.learners.ppo import PPO
from relive.policies.inputs import is_grid, is_image
from relive.policies.policy import Spaces
from relive.policies.small_images import CODES
from relive.runs.layers import merged, recommended

_NEARLY_ALL = 0.8
_FEW_VALUES = 4
_MOST_CHOICES = 64
"""A part of an action with more values than this is taken for a quantity."""
_COMPARED_STARTS = 32
_ROLLOUT = 2_048


def with_bonus(choice: Choice, play: Play, spaces: Spaces) -> tuple[Choice, str | None]:
    """The choice, with the exploration bonus if the reward is sparse, and then a line on why."""
    steps = play.steps
    leaves = nested.leaves(leaf_spaces(spaces.observation))
    parts = list(zip(leaves, nested.leaves(steps.obs), strict=True))
    maps = [values for space, values in parts if is_grid(space) and values.max() < CODES]
    # Hindsight does more for goals. Counts of changing scenes are crude, so a last resort.
    pictures = [] if maps else [values for space, values in parts if is_image(space)]
    paid_in_pictures = steps.reward.max() > 0 and _starts_vary(pictures, steps)
    if has_goals(spaces.observation) or paid_in_pictures or not (why := why_sparse(steps)):
        return choice, None
    line = f"The reward looks sparse, so the exploration bonus is on: {why}."
    if choice.kind is DQN and _starts_vary(maps, steps):
        choice = _for_changing_maps(choice)
        line += " PPO learns, since each episode has another map."
        weight = 0.3  # Here it is harder to exploit a reward than to find it.
    else:
        weight = 1.0
    layer = recommended(why, algorithm={"exploration_bonus": weight})
    return choice._replace(layers=[*choice.layers, layer]), line


def _starts_vary(parts: list[Array], steps: Transitions) -> bool:
    """Whether most episodes begin with values of their own in these parts of the observation."""
    firsts = np.flatnonzero(steps.extras)[:_COMPARED_STARTS]
    distinct = {b"".join(values[row].tobytes() for values in parts) for row in firsts}
    return 2 * len(distinct) > max(len(firsts), 2)


def _for_changing_maps(choice: Choice) -> Choice:
    """Many cheap steps teach more than replays do, and a random policy gets out of loops."""
    shared = [layer for layer in choice.layers if layer.algorithm.keys() <= {*PPO.names()}]
    own = {
        "rollout_steps": max(_ROLLOUT // merged(shared, "run")["num_envs"], 16),
        "epochs": 4,
        "batch_size": 256,
        "entropy_weight": 0.01,
    }
    return Choice(PPO, [*shared, recommended("each episode has another map", algorithm=own)])


def why_sparse(steps: Transitions) -> str | None:
    """In words, the evidence that these random steps' rewards say little of the state, if any."""
    values, counts = np.unique(steps.reward, return_counts=True)
    share, usual = counts.max() / counts.sum(), values[counts.argmax()]
    if share >= _NEARLY_ALL:
        if usual > 0 and (steps.terminated.any() or values[0] < usual):
            return None  # An income that mistakes cut short says how well each episode went.
        return f"{np.floor(100 * share):.0f}% of random steps earn {usual + 0:g}"
    if _follows_from_action(steps):
        return "the rewards of random steps follow from their actions alone"
    if len(values) <= _FEW_VALUES and values[-1] <= 0:
        return "random steps meet fixed costs and no reward"
    if len(values) <= _FEW_VALUES and usual <= 0 and _comes_in_runs(steps, values[-1]):
        return "random steps earn nothing, but for a fixed rate in some states"
    return None


def _comes_in_runs(steps: Transitions, reward: float) -> bool:
    """Whether this reward usually follows itself, as it does for a place and not for an answer."""
    paid = steps.reward[np.argsort(steps.env_ids, kind="stable")] == reward
    return bool(paid[1:][paid[:-1]].sum() > _NEARLY_ALL * paid.sum())


def _follows_from_action(steps: Transitions) -> bool:
    """Whether a price on the action explains the reward, apart from rare prizes and crashes."""
    reward = steps.reward.astype(float)
    low, high = np.quantile(reward, [0.05, 0.95])
    usual = (low <= reward) & (reward <= high)
    actions = np.column_stack([leaf.reshape(len(leaf), -1) for leaf in nested.leaves(steps.action)])
    terms = np.column_stack([np.ones(len(reward)), *map(_terms, actions.T)])
    surprise = reward - terms @ np.linalg.lstsq(terms[usual], reward[usual], rcond=None)[0]
    if high > 0 and surprise.min() < 0.1 * (low - high):
        return False  # Again an income that mistakes cut short.
    return bool(surprise[usual].std() < 0.1 * reward[usual].std())


def _terms(part: Array) -> Array:
    """What the price of one part of an action may be linear in."""
    values = np.unique(part)
    if len(values) <= _MOST_CHOICES:
        return np.asarray(part[:, None] == values, float)
    return np.column_stack([part, np.abs(part), part**2])
