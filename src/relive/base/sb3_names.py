"""What Stable-Baselines3's settings are called here, for the error that one of them gets."""

from collections.abc import Collection

_RENAMED = {
    "buffer_size": ("capacity",),
    "clip_range": ("clip",),
    "clip_range_vf": ("value_clip",),
    "ent_coef": ("entropy_weight", "temperature"),
    "eval_freq": ("eval_every",),
    "exploration_final_eps": ("final_epsilon",),
    "exploration_initial_eps": ("initial_epsilon",),
    "features_extractor_class": ("encoder",),
    "gradient_steps": ("updates",),
    "log_interval": ("log_every",),
    "n_envs": ("num_envs",),
    "n_epochs": ("epochs",),
    "n_eval_episodes": ("eval_episodes",),
    "n_quantiles": ("quantiles",),
    "n_steps": ("rollout_steps", "n_step"),
    "n_timesteps": ("steps",),
    "net_arch": ("hidden",),
    "activation_fn": ("activation",),
    "normalize_advantage": ("normalize_advantages",),
    "norm_obs": ("normalize_observations",),
    "norm_reward": ("normalize_rewards",),
    "policy_kwargs": ("hidden",),
    "save_freq": ("checkpoint_every",),
    "target_update_interval": ("target_every",),
    "tensorboard_log": ("tensorboard",),
    "total_timesteps": ("steps",),
    "train_freq": ("train_every",),
    "vf_coef": ("value_weight",),
}


def renamed(name: str, known: Collection[str]) -> str | None:
    """The one among `known` that does the job of SB3's setting `name`, if any."""
    return next((own for own in _RENAMED.get(name, ()) if own in known), None)
