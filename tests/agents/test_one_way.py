"""For random spaces, algorithms and options, every way of using a run acts as its evaluation."""

import os
import pickle
import subprocess
import sys
from copy import deepcopy
from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import relive
from relive.base import nested

CASES = int(os.environ.get("RELIVE_CASES", "3"))
FRESH_PROCESS = """
import pickle, sys, relive
actions = []
for run, episodes in pickle.load(sys.stdin.buffer):
    agent = relive.load(run)
    for episode in episodes:
        agent.reset()
        actions += [agent.act(obs, mask) for obs, mask, _ in episode]
pickle.dump(actions, sys.stdout.buffer)
"""


class Noise(gym.Env):
    """Shows random observations and masks, and appends each episode to `log`."""

    def __init__(self, observation, action, masks, log):
        self.observation_space, self.action_space = deepcopy(observation), action
        self.masks, self.log = masks, log
        if masks == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.episode = []
        return self.observe()

    def observe(self):
        self.obs, self.mask = self.observation_space.sample(), None
        if self.masks:
            self.mask = self.np_random.permutation(self.action_space.n) < 2
        return self.obs, {"action_mask": self.mask} if self.masks == "info" else {}

    def step(self, action):
        self.episode.append((self.obs, self.mask, action))
        if ended := len(self.episode) == 5:
            self.log.append(self.episode)
        obs, info = self.observe()
        return obs, self.np_random.normal(), ended, False, info


def random_case(number):
    rng = np.random.default_rng(number)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    vector, small = Box(1000, 3000, (3,), pick(np.float32, np.float64)), Discrete(5, start=-2)
    image = Box(0, 255, (10, 10, 3), np.uint8)
    observation = pick(vector, small, Tuple([small, MultiBinary(3)]), Dict(a=vector, b=image))
    push = Box(-2, 5, (2,))
    options = {"hidden": (8,), "memory": pick(0, 4), "normalize_observations": pick(True, False)}
    replay = options | {"learning_starts": 16, "train_every": 8, "batch_size": 4, "capacity": 99}
    if number % 3 == 0:
        action = pick(Discrete(4, start=1), MultiDiscrete([2, 3]), Dict(a=Discrete(3), b=push))
        algorithm = relive.PPO(rollout_steps=8, epochs=1, learning_rate=0.03, **options)
    elif number % 3 == 1:
        action, algorithm = Discrete(4), relive.DQN(dueling=pick(True, False), **replay)
    else:
        action, algorithm = push, relive.SAC(**replay)
    masks = pick("info", "method", None) if isinstance(action, Discrete) else None
    settings = {"capture": pick(True, False), "info_mask": masks == "info" or None}
    return partial(Noise, observation, action, masks), algorithm, settings


def exported_actions(file, episode):
    session = onnxruntime.InferenceSession(file)
    sizes = [port.shape[1] for port in session.get_inputs() if port.name == "memory"]
    memory = {"memory": np.zeros((1, *sizes), np.float32)} if sizes else {}
    for obs, mask, _ in episode:
        inputs = {".".join(map(str, ("observation", *path))): x for path, x in nested.items(obs)}
        inputs |= {} if mask is None else {"action_mask": mask}
        outputs = session.run(None, {key: np.array([x]) for key, x in inputs.items()} | memory)
        memory = {"memory": outputs.pop()} if memory else {}
        yield tuple(outputs)


def numbers(actions):
    return np.concatenate([np.ravel(leaf) for one in actions for leaf in nested.leaves(one)])


def test_evaluation_a_fresh_process_and_the_export_act_alike(tmp_path):
    runs, scored = [], []
    for number in range(CASES):
        (make, algorithm, settings), episodes = random_case(number), []
        settings |= {"steps": 48, "num_envs": 2, "eval_every": 48, "eval_episodes": 4}
        out = tmp_path / str(number)
        relive.train(
            partial(make, []), algorithm, eval_env=partial(make, episodes), out=out, **settings
        )
        assert len(episodes) == 4
        actions = [action for episode in episodes for *_, action in episode]
        relive.export(out, out / "agent.onnx")
        found = [
            one for episode in episodes for one in exported_actions(out / "agent.onnx", episode)
        ]
        np.testing.assert_allclose(numbers(found), numbers(actions), atol=1e-4, err_msg=str(number))
        runs.append((out, episodes))
        scored += actions

    command = [sys.executable, "-c", FRESH_PROCESS]
    loaded = subprocess.run(command, input=pickle.dumps(runs), stdout=subprocess.PIPE, check=True)
    np.testing.assert_allclose(numbers(pickle.loads(loaded.stdout)), numbers(scored), atol=1e-4)
    assert len(np.unique(numbers(scored))) > 10
