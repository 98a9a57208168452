"""What a user would write without relive. Each imports only what it needs, as a script would."""

import math
from pathlib import Path


def push_back(obs):
    """A rule for Pendulum that costs next to nothing."""
    return -obs[2:]


def bare_loop(env_id, episodes):
    import gymnasium as gym

    env, returns = gym.make(env_id), []
    for episode in range(episodes):
        (obs, _), total, ended = env.reset(seed=episode), 0.0, False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(push_back(obs))
            total, ended = total + reward, terminated or truncated
        returns.append(total)
    return returns


def bare_game(make, games=math.inf, turns=math.inf):
    """Random legal moves, until either count is reached."""
    import numpy as np

    game, random = make(), np.random.default_rng(0)
    while games > 0 and turns > 0:
        game.reset()
        games -= 1
        for _ in game.agent_iter():
            obs, _, terminated, truncated, _ = game.last()
            if terminated or truncated:
                game.step(None)
            else:
                legal, turns = np.flatnonzero(obs["action_mask"]), turns - 1
                game.step(legal[random.integers(len(legal))])


def evaluate_saved(path, env_id, episodes=10):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    return evaluate_policy(PPO.load(path), make_vec_env(env_id, episodes), episodes)


def plot_runs(folder):
    """One chart, of each run's return."""
    import pandas as pd
    from matplotlib.figure import Figure

    axes = Figure().subplots()
    for path in Path(folder).rglob("metrics.jsonl"):
        metrics = pd.read_json(path, lines=True)
        axes.plot(metrics["step"], metrics["return"])
    axes.figure.savefig("returns.svg")


def export_onnx(model):
    """An SB3 policy's deterministic actions."""
    import torch

    class Actions(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.policy = model.policy

        def forward(self, obs):
            features = self.policy.extract_features(obs)
            return self.policy.action_net(self.policy.mlp_extractor.forward_actor(features))

    example = torch.zeros(1, *model.observation_space.shape)
    torch.onnx.export(Actions().eval(), (example,), "peer.onnx", verbose=False)


def solve_routes(path, capacity, seconds):
    """From a file with the columns x, y and demand, whose first row is the depot."""
    import numpy as np
    import pyvrp

    x, y, demand = np.loadtxt(path, int, delimiter=",", skiprows=1).T
    matrix = np.hypot(x - x[:, None], y - y[:, None]).round().astype(int)
    data = pyvrp.ProblemData(
        locations=list(map(pyvrp.Location, x, y)),
        clients=[pyvrp.Client(stop, delivery=[demand[stop]]) for stop in range(1, len(x))],
        depots=[pyvrp.Depot(0)],
        vehicle_types=[pyvrp.VehicleType(len(x), [capacity])],
        distance_matrices=[matrix],
        duration_matrices=[np.zeros_like(matrix)],
    )
    return pyvrp.solve(data, pyvrp.stop.MaxRuntime(seconds), display=False).best
