import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from tianshou.algorithm import DQN, PPO, SAC
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy
from tianshou.algorithm.modelfree.sac import AutoAlpha, SACPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory, LRSchedulerFactoryLinear
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams, OnPolicyTrainerParams
from tianshou.utils.logger.logger_base import LazyLogger
from tianshou.utils.net.common import Net
from tianshou.utils.net.continuous import ContinuousActorProbabilistic, ContinuousCritic
from tianshou.utils.net.discrete import DiscreteActor, DiscreteCritic

from speed_cases.common import mean_return


def ppo(space, steps):
    body = partial(Net, state_shape=4, hidden_sizes=(64, 64), activation=torch.nn.Tanh)
    actor = DiscreteActor(preprocess_net=body(), action_shape=2, softmax_output=False)
    schedule = LRSchedulerFactoryLinear(1, steps, 256)
    algorithm = PPO(
        policy=DiscreteActorPolicy(actor=actor, action_space=space, deterministic_eval=True),
        critic=DiscreteCritic(preprocess_net=body()),
        optim=AdamOptimizerFactory(1e-3, eps=1e-5).with_lr_scheduler_factory(schedule),
        ent_coef=0.0,
        max_grad_norm=0.5,
        gae_lambda=0.8,
        gamma=0.98,
    )
    schedule = {"collection_step_num_env_steps": 256, "update_step_num_repetitions": 20}
    return algorithm, 8, 0, partial(OnPolicyTrainerParams, batch_size=256, **schedule)


def dqn(space, steps):
    model = Net(state_shape=4, action_shape=2, hidden_sizes=(256, 256))
    policy = DiscreteQLearningPolicy(model=model, action_space=space, eps_training=1.0)
    algorithm = DQN(
        policy=policy,
        optim=AdamOptimizerFactory(2.3e-3),
        target_update_freq=128,
        is_double=False,
        huber_loss_delta=1.0,
    )
    trainer = partial(
        OffPolicyTrainerParams,
        collection_step_num_env_steps=256,
        update_step_num_gradient_steps_per_sample=0.5,
        training_fn=lambda _, step: policy.set_eps_training(max(0.04, 1 - 6 * step / steps)),
    )
    return algorithm, 1, 1_000, trainer


def sac(space, _):
    body, adam = partial(Net, state_shape=3, hidden_sizes=(256, 256)), AdamOptimizerFactory(1e-3)
    actor = ContinuousActorProbabilistic(
        preprocess_net=body(), action_shape=1, unbounded=True, conditioned_sigma=True
    )
    first, second = (
        ContinuousCritic(preprocess_net=body(action_shape=1, concat=True)) for _ in range(2)
    )
    algorithm = SAC(
        policy=SACPolicy(actor=actor, action_space=space),
        policy_optim=adam,
        critic=first,
        critic_optim=adam,
        critic2=second,
        alpha=AutoAlpha(-1.0, 0.0, adam),
    )
    trainer = partial(OffPolicyTrainerParams, collection_step_num_env_steps=1, batch_size=256)
    return algorithm, 1, 256, trainer


def train(case, variant, job):
    np.random.seed(job.seed)
    torch.manual_seed(job.seed)
    build = {"ppo": ppo, "dqn": dqn, "sac": sac}[case.algorithm]
    algorithm, num_envs, warm_up, trainer = build(gym.make(case.env).action_space, job.steps)
    envs = DummyVectorEnv([partial(gym.make, case.env)] * num_envs)
    envs.seed(job.seed)
    buffer = VectorReplayBuffer(100_000, num_envs)
    collector = Collector(algorithm, envs, buffer, exploration_noise=True)

    class Watcher(LazyLogger):
        def log_training_data(self, data, step):
            returns.extend(np.ravel(data.get("returns", [])))
            if step >= 1_000 * len(reported) + 1_000:
                reported.append(step)
                job.observe(time.perf_counter() - started, np.mean(returns) if returns else None)
                returns.clear()

    returns, reported, started = [], [], time.perf_counter()
    if warm_up:
        collector.collect(n_step=warm_up, random=True, reset_before_collect=True)
    quiet = {"logger": Watcher(), "verbose": False, "show_progress": False}
    result = algorithm.run_training(
        trainer(
            training_collector=collector, max_epochs=1, epoch_num_steps=job.steps - warm_up, **quiet
        )
    )
    seconds = time.perf_counter() - started
    return (
        warm_up + result.train_step,
        seconds,
        partial(mean_return, case.env, algorithm.policy.compute_action),
    )
