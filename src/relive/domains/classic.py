"""Tuned settings for Gymnasium's classic control tasks."""

from typing import Any

from relive.collect.environments import Application


def _tuned(**algorithms: tuple[dict[str, Any], dict[str, Any]]) -> Application:
    """From each algorithm's run settings and own settings."""
    presets = {
        name: {"tuned": {"run": {"eval_episodes": 20, **run}, name: own}}
        for name, (run, own) in algorithms.items()
    }
    return Application(presets=presets)


_DQN = {
    "hidden": (128, 128),
    "dueling": True,
    "huber": False,
    "layer_norm": False,
    "advantage_learning": 0.0,
    "normalize_rewards": False,
    "normalize_observations": True,
    "n_step": 10,
    "learning_rate": 2e-3,
    "final_learning_rate_scale": 0.02,
    "train_every": 32,
    "updates": 8,
    "target_every": 50,
}

CARTPOLE = _tuned(
    dqn=({"steps": 50_000, "num_envs": 4}, _DQN | {"gamma": 0.995}),
    ppo=(
        {"steps": 100_000, "eval_every": 10_000},
        {
            "rollout_steps": 32,
            "batch_size": 256,
            "epochs": 20,
            "gamma": 0.98,
            "gae_lambda": 0.8,
            "entropy_weight": 0.0,
            "final_clip_scale": 0.1,
            "normalize_observations": False,
            "normalize_rewards": False,
        },
    ),
)
ACROBOT = _tuned(
    dqn=({"steps": 100_000, "num_envs": 4, "eval_every": 10_000}, _DQN | {"n_step": 5}),
    ppo=({"steps": 150_000, "eval_every": 25_000}, {}),
)
MOUNTAIN_CAR = _tuned(
    dqn=({"steps": 150_000, "num_envs": 4, "eval_every": 10_000}, _DQN | {"n_step": 5}),
)
PENDULUM = _tuned(
    sac=(
        {"steps": 12_000, "num_envs": 2, "eval_every": 2_000},
        {"learning_rate": 2e-3, "learning_starts": 500},
    ),
)
