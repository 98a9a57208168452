"""Tuned settings for Gymnasium's classic control tasks."""

from typing import Any

from relive.collect.environments import Application


def _tuned(**algorithms: tuple[dict[str, Any], dict[str, Any]]) -> Application:
    """From each algorithm's run settings and own settings."""
    return Application(
        presets={
            name: {"tuned": {"run": run, name: own}} for name, (run, own) in algorithms.items()
        }
    )


CARTPOLE = _tuned(
    dqn=(
        {"steps": 50_000, "eval_episodes": 20},
        {
            "n_step": 5,
            "train_every": 256,
            "updates": 128,
            "target_every": 128,
            "learning_rate": 1e-3,
            "final_learning_rate_scale": 0.02,
            "huber": False,
            "double": False,
        },
    ),
    ppo=(
        {"steps": 100_000, "eval_episodes": 20, "eval_every": 10_000},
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
    dqn=(
        {"steps": 100_000, "num_envs": 4, "eval_episodes": 20},
        {
            "hidden": (128, 128),
            "n_step": 3,
            "train_every": 4,
            "batch_size": 128,
            "normalize_observations": True,
        },
    ),
    ppo=({"steps": 200_000, "eval_episodes": 20}, {}),
)
MOUNTAIN_CAR = _tuned(
    dqn=(
        {"steps": 200_000, "num_envs": 4, "eval_episodes": 20},
        {
            "hidden": (128, 128),
            "n_step": 5,
            "train_every": 4,
            "batch_size": 128,
            "normalize_observations": True,
            "capacity": 50_000,
        },
    ),
)
PENDULUM = _tuned(
    sac=({"steps": 15_000, "eval_episodes": 20}, {"learning_starts": 500, "gamma": 0.98})
)
