"""Tuned settings for each observation."""

_RUN = {"num_envs": 128, "threads": 1, "eval_episodes": 32, "log_every": 50_000}
_PPO = {
    "network": "rhythm",
    "rollout_steps": 16,
    "epochs": 2,
    "batch_size": 512,
    "learning_rate": 3e-3,
    "final_learning_rate_scale": 0.0,
    # A touch has all its effects within a few steps.
    "gamma": 0.9,
    "gae_lambda": 0.8,
    "final_entropy_scale": 0.0,
}

PRESETS = {
    "ppo": {
        "notes": {
            "run": _RUN | {"steps": 3_000_000, "eval_every": 150_000},
            "env_args": {"difficulty": 1.0},
            # With less entropy, some seeds settle on tapping and never find holding.
            "ppo": _PPO | {"entropy_weight": 0.15},
        },
        "pixels": {
            "run": _RUN | {"steps": 500_000, "eval_every": 100_000},
            "env_args": {"difficulty": 1.0, "observation": "pixels"},
            "ppo": _PPO | {"entropy_weight": 0.02, "learning_rate": 2e-3},
        },
    }
}
