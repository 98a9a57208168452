"""The code for a GPU, on a stand-in that is as strict as one about where tensors lie."""

import numpy as np
import pytest
import torch
from stand_in_device import DEVICE, stand_in_device

import relive
from relive.training import devices

SMALL = {"hidden": (16,), "learning_starts": 40, "batch_size": 8, "train_every": 8}
CASES = {
    "dqn": (
        "CartPole-v1",
        relive.DQN(**SMALL, sampler="proportional", quantiles=3, normalize_observations=True),
    ),
    "ppo": ("Pendulum-v1", relive.PPO(hidden=(16,), memory=4, rollout_steps=16, epochs=2)),
    "sac": ("Pendulum-v1", relive.SAC(**SMALL)),
}


def test_the_stand_in_keeps_the_host_and_the_device_apart():
    with stand_in_device():
        host = torch.ones(2)
        there = host.to(DEVICE) * torch.arange(2, device=DEVICE)
        assert (there.device, there.is_cpu, there.cpu().device) == (DEVICE, False, host.device)
        with pytest.raises(RuntimeError, match="on the host and on the device"):
            there + host
        with pytest.raises(TypeError, match="cannot be read"):
            there.numpy()


@pytest.mark.parametrize("case", CASES)
def test_a_run_on_a_device_trains_evaluates_and_resumes_as_on_the_host(case, tmp_path, monkeypatch):
    def weights(folder):
        settings = {"num_envs": 2, "eval_episodes": 1, "eval_every": 500, "capture": False}
        relive.train(
            *CASES[case],
            steps=64,
            out=tmp_path / folder,
            env_args={"max_episode_steps": 20},
            **settings,
        )
        relive.resume(tmp_path / folder, steps=128)
        return relive.load(tmp_path / folder, best=False).policy.state_dict()

    expected = weights("host")
    monkeypatch.setattr(devices, "_device", lambda *_: DEVICE)
    with stand_in_device() as device:
        found = weights("device")
    assert device.operations > 1_000
    for name, tensor in expected.items():
        np.testing.assert_allclose(found[name], tensor, atol=1e-4, err_msg=name)
