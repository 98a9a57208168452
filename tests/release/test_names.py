"""The release's names are importable where they were. These lists never shrink."""

import importlib

import pytest

EXPORTED = {
    "relive": "DQN PPO SAC Agent Collector Run evaluate load record resume train",
    "relive.actions": "Choose",
    "relive.actions.build": "Distribution distribution parameter_count",
    "relive.collect": "Application Collector actor_index",
    "relive.domains.rhythm": "Chart Rules generate_chart read_chart",
    "relive.domains.routing": (
        "APPLICATION Problem Solution Solver read_problem read_routes write_solution"
    ),
    "relive.interop.onnx": "export",
    "relive.interop.sb3": "ReplayBuffer",
    "relive.replay": (
        "Batch Greedy Proportional Rank Replay Sampler Sequences Shuffled TaskReplay Uniform"
    ),
    "relive.runs.report": "write_report",
}

# Beyond those, what its README, docs and examples name, and the modules whose paths they give.
DOCUMENTED = {
    "relive": "actions replay",
    "relive.base.experience": "Transitions",
    "relive.base.state": "Stateful",
    "relive.collect.source": "Source",
    "relive.domains.atari": "APPLICATION",
    "relive.domains.routing.env": "Maps",
    "relive.domains.traffic": "APPLICATION",
    "relive.learners.equations": (
        "of_action q_target action_gap td_loss quantile_loss soft_target generalized_advantages "
        "standardize clipped_surrogate clipped_value_loss"
    ),
    "relive.learners.imitation": "Imitation",
    "relive.learners.learner": "Algorithm Learner",
    "relive.learners.meta": "MetaLight",
    "relive.learners.off_policy": "OffPolicy ReplayLearner",
    "relive.learners.reinforce": "Reinforce",
    "relive.learners.sac": "SAC",
    "relive.policies.action_head": "ActionHead",
    "relive.policies.actor_critic": "ActorCriticPolicy",
    "relive.policies.policy": "Policy",
    "relive.policies.q_network": "QPolicy",
    "relive.runs.loop": "Clock Loop Parts",
}

# What a copy of its `learners/sac.py` or `learners/reinforce.py` imports, but for `fused`.
COPIED = {
    "relive.base.errors": "UsageError",
    "relive.base.experience": "Decision Transitions Waiting",
    "relive.base.masks": "as_given mask_of",
    "relive.base.nested": "Array Nested take",
    "relive.base.settings": "Count Fraction NonNegative Positive Range",
    "relive.base.state": "State",
    "relive.learners.equations": "generalized_advantages soft_target",
    "relive.learners.learner": "Context Metrics Part anneal restore snapshot training",
    "relive.learners.off_policy": "OffPolicy ReplayLearner",
    "relive.learners.optimizer": "Adam Target",
    "relive.learners.policy_algorithm": "PolicyAlgorithm TASK",
    "relive.learners.rollout": "Rollout link",
    "relive.policies.actor_critic": "ActorCriticPolicy",
    "relive.policies.encoders": "Encoder",
    "relive.policies.policy": "Spaces to_arrays to_tensors",
    "relive.policies.squashed": "Critics SquashedPolicy squashed_gaussian",
    "relive.replay": "Batch",
}

NAMES = sorted(
    (module, names) for table in (EXPORTED, DOCUMENTED, COPIED) for module, names in table.items()
)


@pytest.mark.parametrize(("module", "names"), NAMES, ids=[module for module, _ in NAMES])
def test_names_are_where_they_were(module, names):
    found = importlib.import_module(module)
    assert [name for name in names.split() if not hasattr(found, name)] == []
