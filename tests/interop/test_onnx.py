import json
import zlib
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from torch import nn
from untrained import observations, saved

import relive
from relive import export, offline
from relive.actions import Choose
from relive.base import nested
from relive.base.errors import UsageError
from relive.base.masks import MASK, as_given, join_mask, mask_of
from relive.base.spaces import array_space
from relive.cli.main import main
from relive.interop import onnx_check
from relive.interop.onnx import require_writable

FAR_FROM_ZERO = Box(1000, 3000, (3,), np.float64)


def named(root, values):
    return {".".join(map(str, (root, *path))): leaf for path, leaf in nested.items(values)}


def assert_acts_alike(file, agent, space):
    """Over three steps, feeding the memory back, for a batch of one and a larger one."""
    session = onnxruntime.InferenceSession(file)
    names = [output.name for output in session.get_outputs()]
    for count in 1, 40:
        agent.reset()
        size = agent.policy.memory_size
        memory = {"memory": np.zeros((count, size), np.float32)} if size else {}
        for step in range(3):
            obs = observations(space, count, seed=step)
            mask = None if as_given(obs) is obs else mask_of(obs)
            inputs = named("observation", as_given(obs)) | memory
            inputs |= {} if mask is None else named("action_mask", mask)
            found = dict(zip(names, session.run(None, inputs), strict=True))
            memory = {"memory": found.pop("next_memory")} if size else {}
            wanted = named("action", agent.act(as_given(obs), mask))
            assert found.keys() == wanted.keys()
            for name, values in wanted.items():
                np.testing.assert_allclose(found[name], values, atol=1e-4, strict=True)
    for name, values in found.items():
        assert len(np.unique(values, axis=0)) > 1, f"{name} never varies, so nothing was tested"
    return obs, found


def exported(folder, algorithm, observation_space, action_space):
    weights = saved(folder, algorithm, observation_space, action_space)
    export(weights, folder / "agent.onnx", encoder=algorithm.encoder)
    agent = relive.load(weights, encoder=algorithm.encoder)
    return assert_acts_alike(folder / "agent.onnx", agent, observation_space)


def test_dueling_quantile_dqn_on_images_keeps_to_its_mask(tmp_path):
    space = Dict({"screen": Box(0, 255, (12, 12, 3), np.uint8), MASK: MultiBinary(6)})
    dqn = relive.DQN(hidden=(16,), dueling=True, quantiles=5, normalize_observations=True)
    obs, found = exported(tmp_path, dqn, space, Discrete(6, start=-2))
    assert obs[MASK][np.arange(40), found["action"] + 2].all()


@pytest.mark.parametrize(
    ("algorithm", "seen", "actions"),
    [
        (
            relive.DQN(network="atari-normalized", bins=32, hidden=(), normalize_observations=True),
            Box(0, 255, (4, 42, 42), np.uint8),
            6,
        ),
        (offline.BCQ(hidden=(16,)), FAR_FROM_ZERO, 4),
    ],
    ids=["histograms", "bcq"],
)
def test_other_q_networks(algorithm, seen, actions, tmp_path):
    exported(tmp_path, algorithm, seen, Discrete(actions))


def test_recurrent_ppo_with_structured_actions_and_masks_from_a_method(tmp_path):
    actions = Dict(
        fingers=Choose(6, 2, Discrete(3)),
        keys=Tuple([MultiDiscrete([3, 4], np.int32), MultiBinary(3)]),
        push=Box(-0.1, 0.1, (4,), np.float64),
        turns=Box(-1, 1, (4,), np.int16),
    )
    masks = Dict(fingers=Box(0, 1, (6,), bool))
    space = Dict(join_mask(Tuple([FAR_FROM_ZERO, Discrete(4, start=1)]), masks))
    obs, found = exported(tmp_path, relive.PPO(hidden=(16,), memory=8), space, actions)
    assert np.take_along_axis(obs[MASK]["fingers"], found["action.fingers.items"], 1).all()
    assert np.abs(found["action.push"]).max() == 0.1


def test_the_command_exports_sac_and_lists_inputs_and_outputs(tmp_path, capsys):
    actions = Box(np.float32([0, -1]), np.float32([2, 0]))
    sac = relive.SAC(hidden=(16,), normalize_observations=True)
    weights, out = saved(tmp_path, sac, FAR_FROM_ZERO, actions), tmp_path / "new" / "agent.onnx"
    assert main(["export", str(weights), "--out", str(out), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {
        "out": str(out),
        "inputs": {"observation": {"dtype": "float64", "shape": ["batch", 3]}},
        "outputs": {"action": {"dtype": "float32", "shape": ["batch", 2]}},
    }
    assert_acts_alike(out, relive.load(weights), FAR_FROM_ZERO)
    assert list(out.parent.iterdir()) == [out]
    assert b"policies/" not in out.read_bytes(), "paths of this machine are in the file"
    require_writable(out, overwrite=False)
    out.write_bytes(b"another model")
    assert main(["export", str(weights), "--out", str(out)]) == 2
    assert out.read_bytes() == b"another model"


class Flat(nn.Module):
    def forward(self, values):
        return values.reshape(len(values), -1)  # A plain tracer would freeze this batch size.


def test_an_encoder_of_ones_own_is_exported_from_python(tmp_path):
    ppo = relive.PPO(encoder=nn.Sequential(Flat(), nn.Linear(3, 8), nn.Dropout()), hidden=())
    exported(tmp_path, ppo, FAR_FROM_ZERO, Discrete(4))
    with pytest.raises(UsageError, match=r"from Python: relive\.export"):
        export(tmp_path / "agent.safetensors", tmp_path / "other.onnx")


class Branching(nn.Module):
    def forward(self, values):
        return values if values.sum() > 0 else -values


class Noisy(nn.Module):
    def forward(self, values):
        return torch.randn_like(values)


@pytest.mark.parametrize(
    ("encoder", "cause"),
    [(Branching(), "cannot hold.*data-dependent"), (Noisy(), "another 'action'.*random numbers")],
)
def test_what_cannot_be_exported_is_named_and_leaves_no_file(tmp_path, encoder, cause):
    weights = saved(tmp_path, relive.DQN(encoder=encoder, hidden=()), Box(-1, 1, (8,)), Discrete(9))
    with pytest.raises(UsageError, match=cause):
        export(weights, tmp_path / "agent.onnx", encoder=encoder)
    assert list(tmp_path.iterdir()) == [weights]


def test_the_weights_are_never_replaced_by_the_export(tmp_path):
    weights = saved(tmp_path, relive.DQN(), FAR_FROM_ZERO, Discrete(2))
    with pytest.raises(UsageError, match=r"must end in \.onnx"):
        export(weights, weights)


def test_text_and_sequences_go_in_as_the_documented_arrays(tmp_path):
    item = Dict([("place", Box(-9, 9, (2,))), ("kind", Discrete(2))])
    space = array_space(Dict(mission=Text(20), orders=Sequence(item)), max_items=3)
    file = saved(tmp_path, relive.PPO(hidden=(8,)), space, Box(-99, 99, (2,)))
    export(file, tmp_path / "agent.onnx")

    flags, rows = np.zeros((1, 512), np.int8), np.zeros((1, 3, 5), np.float32)
    for term in "go", "on", "!", " go", "go on", "on !", "! ":
        flags[0, zlib.crc32(term.encode()) % 512] = 1
    rows[0, 0] = 1, 4, -2, 0, 1
    session = onnxruntime.InferenceSession(tmp_path / "agent.onnx")
    (found,) = session.run(None, {"observation.mission": flags, "observation.orders": rows})
    obs = {"mission": "go on!", "orders": ({"place": np.float32([4, -2]), "kind": 1},)}
    np.testing.assert_allclose(found[0], relive.load(file).act(obs), rtol=1e-4)


@pytest.mark.parametrize("fault", ["ignores the mask", "wrong for one row", "never samples"])
def test_the_check_finds_a_graph_that_acts_otherwise(fault, monkeypatch):
    def agent(arrays):
        scores = np.random.rand(*arrays[0].shape) if fault == "never samples" else 1
        return {"action": (arrays[0] * scores).argmax(1)}

    def run(_, inputs):
        wrong = fault == "ignores the mask" or (len(inputs[MASK]) == 1 and "row" in fault)
        return [inputs[MASK].argmax(1) * (not wrong)]

    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda *_: SimpleNamespace(run=run))
    (masks,) = onnx_check.examples({MASK: MultiBinary(4)}, 0, [], agent)
    with pytest.raises(UsageError, match="another 'action'"):
        onnx_check.check(b"", {MASK: masks}, agent, deterministic=fault != "never samples")
