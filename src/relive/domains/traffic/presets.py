"""Training settings. They are for one signal, and `hooks.py` scales them to the scenario."""

from typing import Any

from relive.collect.environments import Preset

# Episodes end by the clock and are long, so runs are judged afterwards, by `compare`.
_RUN = {"eval_episodes": 0, "log_every": 2_000}
# One unlucky jam can spoil good weights, so an adaptation keeps those that evaluate best.
_ADAPTING = _RUN | {"eval_episodes": 3}
_RETURNS = {"network": "frap", "gamma": 0.96, "n_step": 4}
_DQN = _RETURNS | {
    "double": False,
    "huber": True,
    "advantage_learning": 0.0,
    "normalize_rewards": False,
    "target_every": 100,
    "max_grad_norm": 1.0,
    "capacity": 250_000,
    "final_learning_rate_scale": 0.05,
}
_PAPER: dict[str, Any] = {
    "network": "frap-published",
    "gamma": 0.8,
    "huber": False,
    "batch_size": 30,
    "capacity": 360,
    "learning_starts": 100,
    "target_every": 5,
    "task_per_episode": True,
    "individual_updates": 10,
    "individual_learning_rate": 1e-3,
    "second_order": True,
    "global_step": "published",
    "optimizer": "sgd",
    "learning_rate": 1e-3,
    "final_learning_rate_scale": 1.0,
    "initial_epsilon": 0.8,
    "final_epsilon": 0.2,
    "exploration_fraction": 0.09,
}
_PAPER_TASK = {
    "interval": 10,
    "reach": 300,
    "reward": "queue",
    "min_green": 5,
    "max_green": 3600,
}

PRESETS: dict[str, dict[str, Preset]] = {
    "dqn": {
        "train": {
            "run": _RUN,
            "dqn": _DQN
            | {
                "learning_rate": 2e-3,
                "batch_size": 192,
                "learning_starts": 1_000,
                "initial_epsilon": 0.5,
                "final_epsilon": 0.02,
                "exploration_fraction": 0.05,
            },
        },
        "adapt": {
            "run": _ADAPTING,
            "dqn": _DQN
            | {
                "learning_rate": 4e-5,
                "batch_size": 96,
                "learning_starts": 0,
                "initial_epsilon": 0.02,
                "final_epsilon": 0.02,
            },
        },
    },
    "metalight": {
        "meta-train": {
            "run": _RUN,
            "metalight": _RETURNS
            | {
                "task_per_episode": True,
                "learning_starts": 40,
                "train_every": 4,
                "learning_rate": 2e-3,
                "initial_epsilon": 0.5,
            },
        },
        "published": {"run": _RUN, "env_args": _PAPER_TASK, "metalight": _PAPER},
        # With no individual level left, the global update is the paper's update of one task.
        "published-adapt": {
            "run": _ADAPTING,
            "env_args": _PAPER_TASK,
            "metalight": _PAPER
            | {
                "task_per_episode": False,
                "individual_updates": 0,
                "learning_starts": 0,
                "initial_epsilon": 0.2,
            },
        },
    },
}
