import base64
import io
import json
import pickle
import subprocess
import sys
import zipfile
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from torch import nn

sb3 = pytest.importorskip("stable_baselines3")

from stable_baselines3.common.policies import ActorCriticPolicy  # noqa: E402
from stable_baselines3.common.torch_layers import FlattenExtractor  # noqa: E402
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize  # noqa: E402

import relive  # noqa: E402
from relive.base import nested  # noqa: E402
from relive.base.errors import UsageError  # noqa: E402
from relive.cli.main import main  # noqa: E402
from relive.interop.from_sb3 import import_model  # noqa: E402
from relive.interop.from_sb3.pickles import UnreadableError  # noqa: E402
from relive.interop.from_sb3.tensors import read_state_dict  # noqa: E402

VECTOR, FAR = Box(-3, 3, (5,)), Box(1e6, 1e6 + 2, (2, 3), np.float64)
IMAGE, BYTES = Box(0, 255, (36, 44, 3), np.uint8), Box(0, 255, (6,), np.uint8)
MIXED = Dict([("z", VECTOR), ("camera", IMAGE), ("gear", Discrete(4))])
THREE, LEVERS = Discrete(3), Box(np.float32([0, -0.3]), np.float32([10, 0.1]))


class Noise(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed or 0)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), float(np.sum(action)), False, self.time == 4, {}


def make_model(kind, env, policy="MlpPolicy", use_sde=False, **policy_kwargs):
    """With weights far from their first values, so that a misplaced one changes the actions."""
    options = {"buffer_size": 8} if kind not in ("PPO", "A2C") else {}
    options |= {"use_sde": True} if use_sde else {}
    policy_kwargs.setdefault("net_arch", [8, 6])
    model = getattr(sb3, kind)(policy, env, policy_kwargs=policy_kwargs, seed=0, **options)
    for weight in model.policy.parameters():
        weight.data.normal_(0, 1.5 * weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.1)
    return model


def samples(space, count=64):
    space.seed(1)
    return nested.stack([space.sample() for _ in range(count)])


def assert_acts_like(model, folder, obs, seen=None):
    wanted, _ = model.predict(obs if seen is None else seen, deterministic=True)
    assert len(np.unique(wanted)) > 1
    np.testing.assert_allclose(relive.load(folder).act(obs), wanted, rtol=0, atol=1e-5)


def rewrite(path, data=None, weights=None):
    """Edit a saved model's attributes or its state_dict in place."""
    with zipfile.ZipFile(path) as archive:
        attributes = json.loads(archive.read("data"))
        tensors = torch.load(io.BytesIO(archive.read("policy.pth")))
    for edit, target in (data, attributes), (weights, tensors):
        if edit:
            edit(target)
    with zipfile.ZipFile(path, "w") as archive, io.BytesIO() as content:
        torch.save(tensors, content, _use_new_zipfile_serialization=False)  # As before SB3 1.0.
        archive.writestr("data", json.dumps(attributes))
        archive.writestr("policy.pth", content.getvalue())


SMALL_CNN = {"policy": "CnnPolicy", "features_extractor_kwargs": {"features_dim": 16}}
UNEQUAL = {"net_arch": {"pi": [7], "vf": [4, 5], "qf": [4, 5]}, "activation_fn": nn.ELU}
MODELS = {
    "ppo": ("PPO", VECTOR, THREE, {}),
    "ppo clipped": ("PPO", VECTOR, LEVERS, UNEQUAL),
    "ppo gsde": ("PPO", VECTOR, LEVERS, {"use_sde": True, "full_std": False}),
    "ppo squashed": ("PPO", VECTOR, LEVERS, {"use_sde": True, "squash_output": True}),
    "ppo multi": ("PPO", MultiDiscrete([3, 4]), MultiDiscrete([2, 5]), {}),
    "ppo flat image": ("PPO", IMAGE, LEVERS, {}),
    "ppo cnn": ("PPO", IMAGE, LEVERS, SMALL_CNN | {"net_arch": []}),
    "ppo two cnns": ("PPO", IMAGE, LEVERS, SMALL_CNN | {"share_features_extractor": False}),
    "ppo dict": ("PPO", MIXED, LEVERS, {"policy": "MultiInputPolicy"}),
    "a2c binary": ("A2C", MultiBinary(5), MultiBinary(3), {"activation_fn": nn.LeakyReLU}),
    "a2c bytes": ("A2C", BYTES, THREE, {}),
    "dqn": ("DQN", Discrete(9), Discrete(7), {"activation_fn": nn.Tanh}),
    "dqn cnn": ("DQN", IMAGE, Discrete(30), SMALL_CNN | {"normalize_images": False}),
    "sac": ("SAC", VECTOR, LEVERS, UNEQUAL),
    "sac gsde": ("SAC", VECTOR, LEVERS, {"use_sde": True, "clip_mean": 0.5}),
    "sac cnn": ("SAC", IMAGE, LEVERS, SMALL_CNN),
    "td3": ("TD3", VECTOR, Box(-2, 3, (2, 2)), {"n_critics": 3}),
    "ddpg": ("DDPG", VECTOR, LEVERS, {}),
}


def imported(name, folder):
    kind, observation, action, options = MODELS[name]
    model = make_model(kind, Noise(observation, action), **options)
    model.save(folder / "model")
    result = import_model(folder / "model", folder / "run", lambda: Noise(observation, action))
    assert result.source == kind
    return model, result


@pytest.mark.parametrize("name", MODELS)
def test_actions_and_critics_are_sb3s(name, tmp_path):
    model, result = imported(name, tmp_path)
    obs = samples(MODELS[name][1])
    assert_acts_like(model, result.folder, obs)

    ours, theirs = nested.apply(torch.tensor, obs), model.policy.obs_to_tensor(obs)[0]
    policy = relive.load(result.folder).policy
    if result.algorithm == "ppo":
        found, wanted = policy.value(policy.encode(ours)), model.policy.predict_values(theirs)[:, 0]
    elif result.algorithm == "dqn":
        found, wanted = policy(ours), model.q_net(theirs)
    else:
        action = torch.rand(64, policy.action_size)
        found = policy.critics(policy.critics.encoder(ours), action)
        wanted = torch.cat((model.critic(theirs, action) * 2)[:2], 1)
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "algorithm"),
    [
        ("ppo squashed", relive.PPO(rollout_steps=8, epochs=1)),
        ("dqn", relive.DQN(learning_starts=8, batch_size=8)),
        ("sac gsde", relive.SAC(learning_starts=8, batch_size=8, capacity=100)),
    ],
)
def test_training_goes_on_from_the_imported_weights(name, algorithm, tmp_path):
    _, result = imported(name, tmp_path)
    options = {"steps": 16, "num_envs": 1, "eval_episodes": 0, "out": tmp_path / "more"}
    relive.train(lambda: Noise(*MODELS[name][1:3]), algorithm, init_from=result.folder, **options)
    before, after = (
        nn.utils.parameters_to_vector(relive.load(folder, best=False).policy.parameters())
        for folder in (result.folder, tmp_path / "more")
    )
    assert 0 < (after - before).abs().max() < 0.05


@pytest.mark.parametrize(
    ("algorithm", "action", "cause"),
    [
        (relive.SAC(), LEVERS, "Only ppo"),
        (relive.PPO(hidden=(9,)), LEVERS, r"has hidden=\[7\]"),
        (relive.PPO(), Box(-1, 1, (2,)), "was made for"),
    ],
)
def test_training_on_refuses_what_the_model_was_not_made_for(algorithm, action, cause, tmp_path):
    _, result = imported("ppo clipped", tmp_path)
    with pytest.raises(UsageError, match=cause):
        relive.train(Noise(VECTOR, action), algorithm, init_from=result.folder, out=tmp_path / "b")


@pytest.mark.parametrize(
    ("kind", "space", "keys", "options", "protocol"),
    [
        ("PPO", FAR, None, {}, 4),
        ("SAC", VECTOR, None, {}, 2),
        ("A2C", MIXED, ["z"], {"policy": "MultiInputPolicy"}, 5),
    ],
)
def test_vecnormalize_goes_with_the_weights(kind, space, keys, options, protocol, tmp_path):
    env = DummyVecEnv([lambda: Noise(space, LEVERS)])
    env = VecNormalize(env, clip_obs=1.25, epsilon=0.01, norm_obs_keys=keys)
    env.reset()
    for _ in range(9):
        env.step(LEVERS.sample()[None])
    if space is FAR:
        env.obs_rms.mean[:], env.obs_rms.var[:] = 1e6 + 1.01, 0.3  # Single floats would not do.
    model = make_model(kind, env, **options)
    model.save(tmp_path / "model")
    (tmp_path / "statistics").write_bytes(pickle.dumps(env, protocol))
    run, statistics = tmp_path / "run", tmp_path / "statistics"
    import_model(tmp_path / "model.zip", run, Noise(space, LEVERS), vecnormalize=statistics)
    assert_acts_like(model, run, samples(space), env.normalize_obs(samples(space)))
    if kind == "PPO":
        values = model.policy.predict_values(torch.tensor(env.normalize_obs(samples(space))))
        wanted = env.unnormalize_reward(values.detach().numpy()[:, 0])
        np.testing.assert_allclose(relive.load(run).values(samples(space)), wanted, atol=1e-4)


@pytest.mark.parametrize("name", ["ppo cnn", "ppo dict"])
def test_images_may_have_their_channels_first_or_last(name, tmp_path):
    model, result = imported(name, tmp_path)
    alone = import_model(tmp_path / "model", tmp_path / "alone").folder
    for space in MODELS[name][1], model.observation_space:
        for folder in result.folder, alone:
            assert_acts_like(model, folder, samples(space))
        make, agent = partial(Noise, space, LEVERS), relive.load(alone)
        scores = [relive.evaluate(one, make, episodes=2) for one in (result.folder, agent)]
        assert scores[0] == scores[1]
        options = {"steps": 1, "eval_episodes": 0, "out": tmp_path / "more", "overwrite": True}
        relive.train(make, relive.PPO(), init_from=alone, **options)
        assert_acts_like(model, tmp_path / "more", samples(space))
    with pytest.raises(UsageError, match="was made for"):
        relive.evaluate(alone, Noise(Box(0, 255, (44, 36, 3), np.uint8), LEVERS))


@pytest.mark.parametrize("space", [VECTOR, Box(2, 9, (2, 3))])
def test_frames_that_were_stacked_after_vecnormalize_are_normalised_each(space, tmp_path):
    normalized = VecNormalize(DummyVecEnv([lambda: Noise(space, LEVERS)] * 2))
    env = VecFrameStack(normalized, 3)
    model = make_model("PPO", env)
    normalized.obs_rms.update(samples(space))
    normalized.training = False
    raw = VecFrameStack(DummyVecEnv([lambda: Noise(space, LEVERS)] * 2), 3)
    raw.seed(0)
    seen, given = (
        [e.reset(), *(e.step(np.zeros((2, 2)))[0] for _ in range(3))] for e in (env, raw)
    )
    model.save(tmp_path / "model")
    normalized.save(tmp_path / "v.pkl")
    import_model(tmp_path / "model", tmp_path / "run", vecnormalize=tmp_path / "v.pkl")
    assert_acts_like(model, tmp_path / "run", np.concatenate(given), np.concatenate(seen))


@pytest.mark.parametrize(("kind", "action"), [("DQN", THREE), ("TD3", LEVERS)])
def test_an_off_policy_model_must_be_told_about_vecnormalize(kind, action, tmp_path):
    model = make_model(kind, Noise(VECTOR, action)).learn(2)
    model.save(tmp_path / "model")
    with pytest.raises(UsageError, match="--no-vecnormalize"):
        import_model(tmp_path / "model", tmp_path / "run")
    import_model(tmp_path / "model", tmp_path / "run", vecnormalize=False)
    assert_acts_like(model, tmp_path / "run", samples(VECTOR))
    make_model(kind, Noise(Discrete(4), action)).learn(2).save(tmp_path / "discrete")
    assert import_model(tmp_path / "discrete", tmp_path / "other").steps >= 2


@pytest.mark.parametrize("zipped", [True, False])
def test_tensors_are_read_as_torch_reads_them_or_refused(zipped):
    whole = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
    tensors = {"a": whole, "view": whole.T[1:, ::2], "half": whole.half(), "one": whole[2, 3]}
    torch.save(tensors, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    content = file.getvalue()
    found = read_state_dict(content, 1 << 20)
    assert all(torch.equal(found[name], tensor.float()) for name, tensor in tensors.items())
    refused = 0
    for place in range(len(content)):
        try:
            read_state_dict(content[:place] + b"\x7f" + content[place + 1 :], 1 << 20)
        except UnreadableError:
            refused += 1
    assert refused > 100


@pytest.fixture
def saved(tmp_path):
    model = make_model("PPO", Noise(VECTOR, LEVERS), net_arch=[5, 5])
    model.save(tmp_path / "model")
    return model, tmp_path / "model.zip"


class Touch:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_a_file_of_the_gym_era_is_read_and_its_pickles_are_not_run(saved, tmp_path):
    model, path = saved

    def age(data):
        for value in data.values():
            if isinstance(value, dict) and ":serialized:" in value:
                trap = pickle.dumps(Touch(tmp_path / "touched"))
                value[":serialized:"] = base64.b64encode(trap).decode()
                value[":type:"] = value[":type:"].replace("gymnasium", "gym")
                value["shape"] = value.pop("_shape", None)

    def share_first_layer(tensors):
        for part in "weight", "bias":
            first = f"mlp_extractor.policy_net.0.{part}"
            tensors[first.replace("policy", "shared")] = tensors[first]
            tensors[first] = tensors.pop(first.replace("0", "2"))

    rewrite(path, age, share_first_layer)
    import_model(path, tmp_path / "run")
    assert_acts_like(model, tmp_path / "run", samples(VECTOR))

    (tmp_path / "trap").write_bytes(pickle.dumps(Touch(tmp_path / "touched")))
    with pytest.raises(UsageError, match=r"VecNormalize.save: it holds a _?io.open"):
        import_model(path, tmp_path / "other", vecnormalize=tmp_path / "trap")
    rewrite(path, weights=lambda tensors: tensors.update(trap=Touch(tmp_path / "touched")))
    with pytest.raises(UsageError, match=r"policy.pth' would run _?io.open"):
        import_model(path, tmp_path / "other")
    assert not (tmp_path / "touched").exists()


class OwnPolicy(ActorCriticPolicy):
    pass


class OwnExtractor(FlattenExtractor):
    pass


@pytest.mark.parametrize(
    ("options", "action", "cause"),
    [
        ({"policy": OwnPolicy}, THREE, "policy_class is .*OwnPolicy"),
        ({"features_extractor_class": OwnExtractor}, THREE, "of its own, .*OwnExtractor"),
        ({"activation_fn": nn.PReLU}, THREE, "PReLU"),
        ({}, Discrete(3, start=1), "action_space has a start"),
    ],
)
def test_what_cannot_be_rebuilt_is_refused_by_name(options, action, cause, tmp_path):
    make_model("PPO", Noise(VECTOR, action), **options).save(tmp_path / "model")
    with pytest.raises(UsageError, match=cause):
        import_model(tmp_path / "model", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def printed_shape(data, shape):
    data["observation_space"] |= {":serialized:": "", "_shape": shape, "low": "0", "high": "1"}


@pytest.mark.parametrize(
    ("data", "weights", "cause"),
    [
        (lambda d: d.pop("action_space"), None, "no action_space"),
        (lambda d: d.update(_last_original_obs={}), None, "trained under VecNormalize"),
        (lambda d: printed_shape(d, [10**6] * 2), None, "from 1 to 4,194,304 values"),
        (lambda d: printed_shape(d, [4]), None, "reads 5 values where 4 arrive"),
        (None, lambda t: t.pop("value_net.bias"), "lacks the weight 'value_net.bias'"),
        (None, lambda t: t.update(gate=torch.ones(1)), "a weight 'gate'"),
        (None, lambda t: t["action_net.bias"].fill_(np.nan), "'action_net.bias' holds NaN"),
        (None, lambda t: t.update(wide=torch.ones(1).expand(2**40)), "over 1,024 MB"),
    ],
)
def test_flaws_are_named(saved, data, weights, cause, tmp_path):
    rewrite(saved[1], data, weights)
    with pytest.raises(UsageError, match=rf"model.zip cannot be imported\. .*{cause}"):
        import_model(saved[1], tmp_path / "run")


def test_a_damaged_file_is_refused_or_acts_as_before(saved, tmp_path):
    model, path = saved
    whole = path.read_bytes()
    for place in [*range(0, len(whole), len(whole) // 12), *range(len(whole) - 420, len(whole), 7)]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x8C]) + whole[place + 1 :])
        try:
            import_model(path, tmp_path / "run", overwrite=True)
        except UsageError:
            continue
        assert_acts_like(model, tmp_path / "run", samples(VECTOR, 8))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("model.zip --env Acrobot-v1", "records no wrappers"),
        ("model.zip --env Pendulum-v1 --vecnormalize model.zip", "not a file from VecNormalize"),
        ("missing.zip", "does not exist"),
        ("notes.txt", "not a zip file"),
    ],
)
def test_the_command_names_mistakes(saved, words, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("PPO")
    assert main(["import", *words.split(), "--out", "run"]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_other_action_bounds_and_an_occupied_folder_are_refused(saved, tmp_path):
    with pytest.raises(UsageError, match="It acts in"):
        import_model(saved[1], tmp_path / "run", Noise(VECTOR, Box(-1, 1, (2,))))
    import_model(saved[1], tmp_path / "run")
    with pytest.raises(UsageError, match="already holds a run"):
        import_model(saved[1], tmp_path / "run")


def test_the_command_needs_no_sb3_and_its_run_plays_and_exports(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    env = VecNormalize(DummyVecEnv([lambda: gym.make("Pendulum-v1")]))
    env.reset()
    model = make_model("TD3", env)
    model.save(tmp_path / "model")
    env.save(tmp_path / "v.pkl")
    program = (
        "import sys; sys.modules['stable_baselines3'] = None; from relive.cli.main import main\n"
        "sys.exit(main(sys.argv[1:]))"
    )
    words = "import model.zip --out run --env Pendulum-v1 --vecnormalize v.pkl --json"
    printed = subprocess.check_output([sys.executable, "-c", program, *words.split()], cwd=tmp_path)
    assert json.loads(printed) == {"out": "run", "source": "TD3", "algorithm": "sac", "steps": 0}

    run, obs = tmp_path / "run", samples(env.observation_space)
    assert relive.record(run, tmp_path / "run.gif", max_steps=2).steps == 2
    assert main(["export", str(run), "--out", str(tmp_path / "run.onnx")]) == 0
    (action,) = runtime.InferenceSession(tmp_path / "run.onnx").run(None, {"observation": obs})
    wanted, _ = model.predict(env.normalize_obs(obs), deterministic=True)
    np.testing.assert_allclose(action, wanted, atol=1e-5)


def test_published_models_act_as_in_sb3(data, tmp_path):
    acrobot, lander = data / "sb3/ppo-Acrobot-v1.zip", data / "sb3/a2c-LunarLander-v2.zip"
    with pytest.raises(UsageError, match="--vecnormalize"):
        import_model(acrobot, tmp_path / "acrobot", "Acrobot-v1")
    statistics = acrobot.with_suffix(".vecnormalize.pkl")
    import_model(acrobot, tmp_path / "acrobot", "Acrobot-v1", vecnormalize=statistics)
    assert np.mean(relive.evaluate(tmp_path / "acrobot")) > -100

    assert import_model(lander, tmp_path / "lander")[1:] == ("A2C", "ppo", 200_000)
    space = Box(-np.inf, np.inf, (8,))
    twin = sb3.A2C("MlpPolicy", Noise(space, Discrete(4)))
    twin.policy.load_state_dict(torch.load(io.BytesIO(zipfile.ZipFile(lander).read("policy.pth"))))
    assert_acts_like(twin, tmp_path / "lander", samples(space))


@pytest.mark.parametrize("steps", [0, 5000])
def test_resume_and_the_report_know_an_imported_run(steps, saved, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rewrite(saved[1], lambda data: data.update(num_timesteps=steps))
    import_model(saved[1], "old")
    assert main(["resume", "old"]) == 2
    assert "relive train ppo ENV --init-from old" in capsys.readouterr().err
    assert main(["report", "old"]) == 0
    assert capsys.readouterr().out.splitlines()[:-1] == [f"old: imported after {steps:,} steps"]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "1 (imported)" in page
    assert "unfinished" not in page

    env = Noise(VECTOR, LEVERS)
    relive.train(env, relive.PPO(), init_from="old", steps=1, out="new")
    assert relive.resume("new", env=env, steps=2).steps == 2
