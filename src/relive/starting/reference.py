"""A frozen copy of the imitation, which labels new steps once the rule is gone."""

from copy import deepcopy

from torch import Tensor

from relive.base.experience import Waiting
from relive.base.nested import Nested
from relive.learners.checkpointed import Checkpointed
from relive.learners.learner import Context
from relive.policies.memory import EpisodeMemories
from relive.policies.policy import Policy


class Reference(Checkpointed):
    """An off-policy critic moves the policy furthest in states that the rule never met, where
    it knows least. The rule's own labels cannot hold the policy there.
    """

    def __init__(self, policy: Policy, context: Context) -> None:
        self.policy = deepcopy(policy).eval().requires_grad_(False)
        self.memories = EpisodeMemories(context.num_envs, policy.memory_size)
        self._greedy = context.capture.inference(self._decide, self.policy)

    def _decide(self, obs: Nested, memory: Tensor) -> tuple[Nested, Tensor]:
        return self.policy.decide(obs, memory, deterministic=True)

    def label(self, waiting: Waiting) -> Nested:
        """Its greedy actions. It must see each step of an episode."""
        actions, memory = self._greedy(waiting.obs, self.memories.of(waiting))
        self.memories.keep(waiting, memory)
        return actions
