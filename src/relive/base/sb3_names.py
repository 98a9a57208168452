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
_OF_THE_RUN = "It is an argument of train here: relive.train(env, algorithm, {})."
_PROGRESS = "Progress shows by itself in a terminal or a notebook, unless train has progress=False."
_NO_GSDE = "relive has no gSDE. Its policies learn the size of their own noise."
_NO_BUFFER = "The store is set by capacity, sampler, n_step and frame_stack."
_ADVICE = {
    "action_noise": "SAC explores by its entropy: see temperature and target_entropy.",
    "device": _OF_THE_RUN.format("device=..."),
    "env": _OF_THE_RUN.format("..."),
    "optimize_memory_usage": _NO_BUFFER,
    "policy": "The policy follows from the observation space; hidden and encoder change it.",
    "progress_bar": _PROGRESS,
    "replay_buffer_class": _NO_BUFFER,
    "replay_buffer_kwargs": _NO_BUFFER,
    "rollout_buffer_class": "A rollout is set by rollout_steps, gamma and gae_lambda.",
    "rollout_buffer_kwargs": "A rollout is set by rollout_steps, gamma and gae_lambda.",
    "sde_sample_freq": _NO_GSDE,
    "seed": _OF_THE_RUN.format("seed=..."),
    "stats_window_size": _OF_THE_RUN.format("log_every=..."),
    "target_update_interval": "The target follows at every update, by tau.",
    "tau": "The target network is copied whole, every target_every updates.",
    "tensorboard_log": _OF_THE_RUN.format("tensorboard=True"),
    "use_sde": _NO_GSDE,
    "use_sde_at_warmup": _NO_GSDE,
    "verbose": _PROGRESS,
}
"""For those of SB3's arguments that no setting of the same class stands for."""
_NEEDS = {"action_noise": "temperature", "target_update_interval": "tau", "tau": "target_every"}


def advice_on(name: str, known: Collection[str]) -> str | None:
    """What to do in place of SB3's argument `name`, for an algorithm with the `known` settings."""
    if own := renamed(name, known):
        return f"What SB3 calls that is '{own}' here."
    return _ADVICE.get(name) if _NEEDS.get(name, "learning_rate") in known else None


def renamed(name: str, known: Collection[str]) -> str | None:
    """The one among `known` that does the job of SB3's setting `name`, if any."""
    return next((own for own in _RENAMED.get(name, ()) if own in known), None)
