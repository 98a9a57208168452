"""Settings for Atari. None of them is particular to one game."""

_WHOLE_GAMES = {"eval_max_steps": 108_000}  # A game ends by then, even at one frame a step.

_FAST_DQN = {
    "env_args": {"img_height": 42, "img_width": 42, "life_loss_info": True},
    "run": {
        **_WHOLE_GAMES,
        "steps": 1_500_000,
        "num_envs": 16,
        "log_every": 10_000,
        "eval_every": 750_000,
    },
    "dqn": {
        "network": "atari-normalized",
        "hidden": (),
        "normalize_observations": True,
        "dueling": True,
        "double": False,
        "advantage_learning": 0.7,
        "n_step": 5,
        "bins": 32,
        "huber": True,
        "normalize_rewards": False,
        "clip_rewards": True,
        "sampler": "proportional",
        "priority_alpha": 0.5,
        "capacity": 200_000,
        "frame_stack": 4,
        "learning_starts": 5_000,
        "train_every": 16,
        "updates": 2,
        "batch_size": 48,
        "learning_rate": 1.5e-3,
        "final_learning_rate_scale": 0.05,
        "adam_epsilon": 1e-5,
        "target_every": 200,
        "exploration_fraction": 0.04,
        "final_epsilon": 0.005,
        "noise_hold": 64,
        "image_shift": 1,
        "orthogonal_filters": True,
        "weight_decay": 0.1,
    },
}

# Mnih et al. (2015), with Adam in place of RMSProp as in Dopamine.
_NATURE_DQN = {
    "env_args": {"life_loss_info": True, "noop_max": 30},
    "run": {"steps": 10_000_000, "num_envs": 4, "log_every": 10_000, "eval_every": 250_000}
    | _WHOLE_GAMES,
    "dqn": {
        "hidden": (),
        "double": False,
        "dueling": False,
        "advantage_learning": 0.0,
        "n_step": 1,
        "huber": True,
        "normalize_rewards": False,
        "clip_rewards": True,
        "capacity": 1_000_000,
        "frame_stack": 4,
        "learning_starts": 50_000,
        "train_every": 4,
        "batch_size": 32,
        "learning_rate": 1e-4,
        "final_learning_rate_scale": 1.0,
        "adam_epsilon": 1.5e-4,
        "target_every": 2_500,
        "exploration_fraction": 0.1,
        "final_epsilon": 0.01,
    },
}

# Schulman et al. (2017), with the minibatches of RL Zoo.
_NATURE_PPO = {
    "env_args": {"life_loss_info": True, "noop_max": 30},
    "run": {"steps": 10_000_000, "num_envs": 8, "log_every": 10_000, "eval_every": 250_000}
    | _WHOLE_GAMES,
    "ppo": {
        "hidden": (),
        "rollout_steps": 128,
        "epochs": 4,
        "batch_size": 256,
        "learning_rate": 2.5e-4,
        "clip": 0.1,
        "entropy_weight": 0.01,
        "clip_rewards": True,
        "normalize_observations": False,
        "normalize_rewards": False,
    },
}

PRESETS = {"dqn": {"fast": _FAST_DQN, "nature": _NATURE_DQN}, "ppo": {"nature": _NATURE_PPO}}
