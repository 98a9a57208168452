"""Writes `fixtures/` with the release, commit ff1d197. Newer code must never write them.

With that commit installed, from the folder `tests`: python -m release.write_fixtures
"""

import shutil
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector.utils import concatenate, create_empty_array
from release.cases import CASES, FIXTURES, Screen, actions_of, draws_from, flat, policy_routes

import relive
from relive.base import plugins
from relive.domains.routing.decode import SHIPPED
from relive.domains.routing.labels import Labelling, Labels
from relive.domains.traffic.env import Signals
from relive.replay import Greedy, Proportional, Rank, Replay, Shuffled, Uniform

RUN = {"steps": 400, "num_envs": 2, "log_every": 100, "eval_every": 200, "eval_episodes": 2}
STORES = {
    "uniform": ("Pendulum-v1", {"sampler": Uniform()}),
    "shuffled": ("CartPole-v1", {"sampler": Shuffled()}),
    "proportional": ("CartPole-v1", {"sampler": Proportional(), "n_step": 3}),
    "rank": ("CartPole-v1", {"sampler": Rank()}),
    "greedy": ("CartPole-v1", {"sampler": Greedy()}),
    "frames": (Screen, {"frame_stack": 4, "n_step": 2}),
}


def random_steps(env, count):
    env = gym.make(env) if isinstance(env, str) else env()
    env.action_space.seed(0)
    obs, _ = env.reset(seed=0)
    for _ in range(count):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        yield obs, action, reward, next_obs, terminated, truncated
        obs = env.reset()[0] if terminated or truncated else next_obs


def observations_for(case, space):
    if "env_args" in case.run:
        with closing(Signals("towns:4")) as env:
            env.reset(seed=0)
            seen = [env.step(np.zeros(4, np.int64))[0] for _ in range(24)][3::4]
        return {key: np.concatenate([obs[key] for obs in seen]) for key in seen[0]}
    seen = [step[0] for step in random_steps(case.env, 128)][::2]
    return concatenate(space, seen, create_empty_array(space, len(seen)))


def write_run(name, case):
    torch.manual_seed(0)
    algorithm = plugins.load("algorithm", case.algorithm)(
        encoder=case.make_encoder(), **case.settings
    )
    options = {"preset": None, **RUN, **case.run}
    run = relive.train(case.env, algorithm, out=FIXTURES / "runs" / name, **options)
    observations = observations_for(case, run.agent.observation_space)
    arrays = flat("observation", observations)
    for which in ("best", "latest"):
        agent = relive.load(run.folder, encoder=case.make_encoder(), best=which == "best")
        arrays |= flat(which, actions_of(agent, observations))
    np.savez_compressed(FIXTURES / "runs" / f"{name}.npz", **arrays)


def write_store(name, env, options):
    replay = Replay(40, seed=0, **options)
    for index, step in enumerate(random_steps(env, 60)):
        replay.add(*(np.asarray(part)[None] for part in step))
        if index > 20 and index % 5 == 0:
            ids = replay.sample(8).ids
            replay.update_priorities(ids, 0.5 + ids % 7)
    replay.save(FIXTURES / "stores" / f"{name}.replay")
    np.savez_compressed(FIXTURES / "stores" / f"{name}.npz", **draws_from(replay))


def write_labels():
    Labelling(count=12, stops=14).write(FIXTURES / "labels")
    labels = Labels(FIXTURES / "labels")
    points, tours = zip(*(labels[index] for index in range(len(labels))), strict=True)
    np.savez_compressed(FIXTURES / "labels.npz", points=points, tours=tours)


def write_pointer():
    weights = Path(shutil.copy(SHIPPED, FIXTURES))
    np.savez_compressed(FIXTURES / "pointer.npz", **policy_routes(weights))


if __name__ == "__main__":
    shutil.rmtree(FIXTURES, ignore_errors=True)
    (FIXTURES / "stores").mkdir(parents=True)
    for name, case in CASES.items():
        write_run(name, case)
    for name, (env, options) in STORES.items():
        write_store(name, env, options)
    write_labels()
    write_pointer()
