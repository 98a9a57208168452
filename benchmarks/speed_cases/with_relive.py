from functools import partial

import torch

import relive
from speed_cases.common import OwnModule, make_env, mean_return


def plain(kind, **settings):
    """Without the parts that the peers lack. An earlier version of relive may lack them too."""
    plain = {"normalize_rewards": False, "layer_norm": False, "bins": 0, "actor_every": 1}
    plain = {name: off for name, off in plain.items() if hasattr(kind, name)}
    return {"hidden": (256, 256), "n_step": 1, **plain, **settings}


def train(case, variant, job):
    torch.manual_seed(job.seed)
    own = {
        "own": {"encoder": OwnModule(), "hidden": (64,)},
        "memory": {"memory": 64},
        "quantiles": {"quantiles": 10},
    }.get(variant, {})
    env = partial(make_env, case.env, variant) if variant in ("masks", "memory") else case.env
    raw = {"normalize_observations": False, "normalize_rewards": False}
    run = {"num_envs": 8 if case.algorithm == "ppo" else 1, "preset": None}
    if variant == "preset":
        algorithm, run = getattr(relive, case.algorithm.upper())(), {}
    elif case.env == "ALE/Pong-v5":
        run = {"preset": "nature", "precision": variant, "num_envs": run["num_envs"]}
        algorithm = relive.PPO(final_learning_rate_scale=1.0)
        if case.algorithm == "dqn":
            algorithm = relive.DQN(learning_starts=100, capacity=10_000, target_every=250)
    elif case.algorithm == "ppo":
        algorithm = relive.PPO(
            rollout_steps=32,
            batch_size=256,
            epochs=20,
            gamma=0.98,
            gae_lambda=0.8,
            entropy_weight=0.0,
            final_learning_rate_scale=0.0,
            final_clip_scale=0.0,
            **raw,
            **own,
        )
    elif case.algorithm == "dqn":
        algorithm = relive.DQN(
            learning_rate=2.3e-3,
            final_learning_rate_scale=1.0,
            train_every=256,
            updates=128,
            target_every=128,
            double=False,
            **plain(relive.DQN, dueling=False, huber=True, advantage_learning=0.0) | own,
            final_epsilon=0.04,
            exploration_fraction=0.16,
        )
    else:
        algorithm = relive.SAC(
            learning_starts=case.batch_size,
            batch_size=case.batch_size,
            final_learning_rate_scale=1.0,
            tau=0.005,
            temperature=1.0,
            target_entropy=-1.0,
            **plain(relive.SAC, hidden=(case.width,) * 2, normalize_observations=False),
        )

    def watch(line):
        job.observe(line["seconds"], line.get("return"))

    result = relive.train(
        env,
        algorithm,
        steps=job.steps,
        seed=job.seed,
        out=job.folder,
        callback=watch,
        eval_episodes=0,
        **run,
    )
    agent = result.agent
    return (
        result.steps,
        result.seconds,
        partial(mean_return, case.env, agent.act, variant, agent.reset),
    )
