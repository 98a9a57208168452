"""The rows of `features.py`. Each case writes what it needs into the working directory."""

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import hindsight
import numpy as np
import offline_reading as reading
import onnxruntime
import pandas as pd
import pettingzoo
import stable_baselines3 as sb3
import sumolib
from features_peers import bare_game, bare_loop, export_onnx, plot_runs, push_back
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from tasks.images import Picker

import relive
from relive.domains.traffic.loading import load_scenario
from relive.report import write_report

PENDULUM, CALLS = "Pendulum-v1", 500
LSTM = {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False}
GAMES = {"tic-tac-toe": "classic/tictactoe-v3", "Connect Four": "classic/connect_four-v3"}


class Row(NamedTuple):
    feature: str
    input: str
    peer: str
    ours: Callable[[], object]
    theirs: Callable[[], object]
    calls: int = 1
    """How many calls each side makes. The times shown are those of one."""
    warm_ups: int = 2
    """How many sides, from relive's on, first run once untimed to import and to compile."""
    by_clock: bool = False
    """Wall time in place of CPU time. It needs one idle core."""


def process(*command, **variables):
    """A function that runs the command in a fresh process, which can import the benchmarks."""
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parent)]))
    env = os.environ | {"PYTHONPATH": path} | variables
    return partial(subprocess.run, command, env=env, stdout=subprocess.DEVNULL, check=True)


def cli(line, **variables):
    return process(sys.executable, "-m", "relive", *line.split(), **variables)


def script(code, **variables):
    return process(sys.executable, "-c", code, **variables)


def train(env, algorithm=None, **options):
    options = {"out": "run", "overwrite": True, "eval_episodes": 0, "threads": 1} | options
    return relive.train(env, algorithm, progress=False, **options)


@functools.cache
def agents(name):
    """A run folder and an SB3 model with the same network. Neither has learned."""
    ppo = partial(relive.PPO, rollout_steps=16, batch_size=16, epochs=1)
    env, algorithm, peer, policy, network = {
        "layers of 64": (PENDULUM, ppo(), sb3.PPO, "MlpPolicy", {}),
        "layers of 256": (
            *(PENDULUM, ppo(hidden=(256, 256))),
            *(sb3.PPO, "MlpPolicy", {"net_arch": [256, 256]}),
        ),
        "memory": (PENDULUM, ppo(memory=64), RecurrentPPO, "MlpLstmPolicy", LSTM),
        "84 by 84 image": (camera, ppo(hidden=()), sb3.PPO, "CnnPolicy", {}),
    }[name]
    folder = name.replace(" ", "-")
    train(env, algorithm, steps=32, num_envs=1, out=folder, preset=None)
    model = peer(policy, env() if callable(env) else env, policy_kwargs=network, device="cpu")
    model.save(folder)
    return folder, model


def camera():
    """A small task, at the size of an Atari frame."""
    return gym.wrappers.ResizeObservation(Picker(), (84, 84))


def repeated(function, *arguments, **keywords):
    return lambda: [function(*arguments, **keywords) for _ in range(CALLS)]


def acting():
    for name in ("layers of 64", "layers of 256", "memory", "84 by 84 image"):
        folder, model = agents(name)
        agent = relive.load(folder)
        obs = agent.observation_space.sample()
        sides = repeated(agent.act, obs), repeated(model.predict, obs, deterministic=True)
        yield Row("`agent.act`", name, "SB3's `predict`", *sides, CALLS)
    folder, _ = agents("layers of 64")
    act = "([0.0, 1.0, 0.0])"
    ours = script(f"import relive; relive.load('{folder}').act{act}")
    theirs = script(f"from stable_baselines3 import PPO; PPO.load('{folder}.zip').predict{act}")
    yield Row("Start to first action", "layers of 64", "SB3", ours, theirs, warm_ups=0)


def exporting():
    folder, model = agents("layers of 64")
    ours = partial(relive.export, folder, "agent.onnx", overwrite=True)
    yield Row("`export`", "layers of 64", "`torch.onnx.export`", ours, partial(export_onnx, model))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, agent = onnxruntime.InferenceSession("agent.onnx", options), relive.load(folder)
    obs = agent.observation_space.sample()
    sides = repeated(agent.act, obs), repeated(session.run, None, {"observation": obs[None]})
    yield Row("`agent.act`", "layers of 64", "its export, in ONNX Runtime", *sides, CALLS)


def evaluating():
    def with_peer(episodes):
        evaluate_policy(model, make_vec_env(PENDULUM, min(episodes, 32)), episodes)

    folder, model = agents("layers of 64")
    for episodes, warm_ups in ((10, 2), (160, 0)):
        ours, size = partial(relive.evaluate, folder, episodes=episodes), f"{episodes} episodes"
        sides, peer = (ours, partial(with_peer, episodes)), "SB3's `evaluate_policy`"
        yield Row("`evaluate`, an agent", size, peer, *sides, warm_ups=warm_ups)
        ours = partial(relive.evaluate, push_back, PENDULUM, episodes=episodes)
        sides = ours, partial(bare_loop, PENDULUM, episodes)
        yield Row("`evaluate`, a rule", size, "a bare loop", *sides, warm_ups=warm_ups)
    ours = cli(f"eval {folder} --episodes 10")
    theirs = script(f"import features_peers as p; p.evaluate_saved('{folder}.zip', '{PENDULUM}')")
    yield Row("`relive eval`, an agent", "10 episodes", "SB3", ours, theirs, warm_ups=0)
    ours = cli(f"eval features_peers:push_back --env {PENDULUM} --episodes 10")
    theirs = script(f"import features_peers as p; p.bare_loop('{PENDULUM}', 10)")
    yield Row("`relive eval`, a rule", "10 episodes", "a bare loop", ours, theirs, warm_ups=0)


def ppo_rows(feature, env, sizes, own, peer, policy, network=None):
    """Both take 4 epochs over rollouts of 8 by 64 steps, in batches of 256."""

    def ours(steps):
        algorithm = relive.PPO(rollout_steps=64, batch_size=256, epochs=4, **own)
        train(env, algorithm, steps=steps, num_envs=8, preset=None)

    def theirs(steps):
        settings = {"n_steps": 64, "batch_size": 256, "n_epochs": 4, "policy_kwargs": network}
        peer(policy, make_vec_env(env, 8), device="cpu", **settings).learn(steps)

    for steps in sizes:
        sides = partial(ours, steps), partial(theirs, steps)
        size, name = f"{steps:,} steps", f"SB3's `{peer.__name__}`"
        yield Row(feature, size, name, *sides, warm_ups=int(steps == sizes[0]))


def memory():
    peer = RecurrentPPO, "MlpLstmPolicy", LSTM
    return ppo_rows("`train`, memory", PENDULUM, (512, 8_192), {"memory": 64}, *peer)


def images():
    return ppo_rows("`train`, images", camera, (512, 2_048), {"hidden": ()}, sb3.PPO, "CnnPolicy")


def goals():
    for steps, warm_ups in ((300, 1), (1_000, 0)):
        sides = (partial(side, 0, steps) for side in (hindsight.with_relive, hindsight.with_sb3))
        size, peer = f"{steps:,} steps", "SB3's `HerReplayBuffer`"
        yield Row("`train`, hindsight", size, peer, *sides, warm_ups=warm_ups)


def games():
    for (name, game), turns in zip(GAMES.items(), (4_096, 8_192), strict=True):
        make = partial(pettingzoo.make, "aec", game)
        ours = partial(train, game, steps=turns, out="game")
        theirs, peer = partial(bare_game, make, turns=turns), "random play in a bare loop"
        yield Row("`train`, a game", f"{name}, {turns:,} turns", peer, ours, theirs, warm_ups=1)
        ours = partial(relive.evaluate, "game", episodes=200)
        theirs = partial(bare_game, make, games=200)
        yield Row("`evaluate`, a game", f"{name}, 200 games", peer, ours, theirs, warm_ups=0)


def logs():
    def row(size):
        sides = (partial(side, path) for side in (reading.with_relive, reading.with_pandas))
        return Row("Reading a log", size, "pandas's `read_csv`", *sides)

    path = Path("log.csv")
    for rows, mixed in ((2_000, False), (300_000, True), (300_000, False)):
        reading.write(path, rows, mixed)
        yield row(f"{rows:,} rows of " + ("numbers, times and text" if mixed else "numbers"))
    frame = pd.read_csv(path, nrows=100_000)
    frame[frame.filter(like="obs_").columns] /= 7
    frame.to_csv(path, index=False)
    yield row("100,000 rows of numbers with 17 digits")


def traffic():
    """In fresh processes, and by the clock: nobody waits for relive's last simulator."""

    def with_sumo(name, times):
        scenario = load_scenario(name)
        options = [f"--{key}={value}" for key, value in scenario.options.items()]
        sumo = process(sumolib.checkBinary("sumo"), *options, "--no-step-log", "--no-warnings")
        return lambda: [sumo(cwd=scenario.folder) for _ in range(times)]

    for name, controller in (("demo", "learned"), ("demo", "fixed"), ("grid:2x2:7", "fixed")):
        ours = script(
            "from relive.domains.traffic.learned import compare;"
            f"compare('{name}', seeds=1, controllers=['{controller}'])"
        )
        sides, size = (ours, with_sumo(name, 1)), f"an hour of `{name}`, `{controller}`"
        yield Row("Traffic, `compare`", size, "SUMO alone", *sides, warm_ups=1, by_clock=True)
    sides, size = (cli("traffic compare demo --seeds 1"), with_sumo("demo", 5)), "five controllers"
    yield Row(
        "`relive traffic compare`",
        f"`demo`, {size}",
        "SUMO alone",
        *sides,
        warm_ups=1,
        by_clock=True,
    )


def routing():
    """Both search for a tenth of a second, so this times all that comes before and after."""
    for stops in (50, 1_000):
        random = np.random.default_rng(stops)
        x, y = random.integers(10_000, size=(2, stops))
        demand = np.r_[0, random.integers(1, 20, stops - 1)]
        pd.DataFrame({"x": x, "y": y, "demand": demand}).to_csv("stops.csv", index=False)
        ours = cli("route solve stops.csv --capacity 100 --seconds 0.1")
        theirs = script("import features_peers as p; p.solve_routes('stops.csv', 100, 0.1)")
        size = f"{stops:,} stops, 0.1 s of search"
        yield Row("`relive route solve`", size, "PyVRP", ours, theirs, warm_ups=1)


def rhythm():
    sides = cli("rhythm play"), cli("rhythm play --player scripted")
    yield Row("`relive rhythm play`", "a generated chart", "the scripted player", *sides)


def reports():
    train("CartPole-v1", relive.PPO(), steps=20_000, log_every=100, eval_episodes=2, out="one")
    _checksum, config = Path("one/config.toml").read_text().split("\n", 1)
    for count in (1, 40):
        for run in range(count):
            folder = Path(shutil.copytree("one", f"runs{count}/{run // 10}/seed-{run % 10}"))
            shutil.rmtree(folder / "checkpoint")
            (folder / "config.toml").write_text(config.replace("\nseed = 0", f"\nseed = {run}"))
        runs, size, peer = f"runs{count}", f"{count} run{'s' * (count > 1)}", "pandas, matplotlib"
        ours = partial(write_report, [runs], "report.html")
        yield Row("`write_report`", size, peer, ours, partial(plot_runs, runs))
        ours = cli(f"report {runs} --out report.html")
        theirs = script(f"import features_peers as p; p.plot_runs('{runs}')")
        yield Row("`relive report`", size, peer, ours, theirs, warm_ups=0)


def helping():
    theirs = script("import argparse; argparse.ArgumentParser().print_help()")
    for line in ("--help", "train --help"):
        yield Row(f"`relive {line}`", "", "an empty `argparse` program", cli(line), theirs)


def starting():
    """From the start of a process to its end, after one rollout or a few updates."""

    def cold(run):
        shutil.rmtree(cache["NUMBA_CACHE_DIR"], ignore_errors=True)
        run()

    cache = {"NUMBA_CACHE_DIR": str(Path("numba").absolute())}
    for name, env, steps, own, peers in (
        ("PPO", "CartPole-v1", 64, "rollout_steps=64", "n_steps=64"),
        ("SAC", PENDULUM, 104, "learning_starts=100", "learning_starts=100"),
    ):
        options = f"steps={steps}, num_envs=1, eval_episodes=0, out='first', overwrite=True"
        code = f"import relive; relive.train('{env}', relive.{name}({own}), {options})"
        ours = script(code, **cache)
        theirs = script(
            f"from stable_baselines3 import {name}; "
            f"{name}('MlpPolicy', '{env}', {peers}).learn({steps})"
        )
        for state, run in (("fresh install", partial(cold, ours)), ("later runs", ours)):
            yield Row("Start to first update", f"{name}, {state}", "SB3", run, theirs, warm_ups=0)
    ours = cli(
        f"train sac {env} --learning-starts 100 --steps {steps} --num-envs 1 --eval-episodes 0 "
        "--out first --overwrite",
        **cache,
    )
    yield Row("`relive train` to first update", "SAC, later runs", "SB3", ours, theirs, warm_ups=0)


CASES = {
    case.__name__: case
    for case in (
        *(acting, exporting, evaluating, memory, goals, images, games),
        *(logs, traffic, routing, rhythm, reports, helping, starting),
    )
}
