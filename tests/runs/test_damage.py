"""Damage to a run's files is noticed, and costs nothing while the checkpoint is whole."""

import shutil

import pytest
import torch
from stranger_envs import Cue, tiny

import relive
from relive.base.errors import UsageError
from relive.report import write_report
from relive.runs.checkpoint import read_checkpoint
from relive.runs.weights import PolicyFactory, Weights
from relive.runs.weights_file import read_description


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A run, and the weights that it has after it was extended."""
    folder = tiny(Cue, tmp_path_factory.mktemp("whole"), log_every=16).folder
    longer = shutil.copytree(folder, tmp_path_factory.mktemp("longer"), dirs_exist_ok=True)
    relive.resume(longer, env=Cue, steps=128)
    return folder, (longer / "weights.safetensors").read_bytes()


@pytest.fixture
def run(whole, tmp_path):
    return shutil.copytree(whole[0], tmp_path / "run")


def flip(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


DAMAGE = {
    "cut": lambda content: content[: len(content) * 2 // 3],
    "empty": lambda content: b"",
    "digit": lambda content: flip(content, content.rindex(b"0.") + 2),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "name", ["config.toml", "metrics.jsonl", "weights.safetensors", "best.safetensors"]
)
def test_resume_warns_and_goes_on_from_the_checkpoint(name, damage, run, whole, caplog):
    damaged = DAMAGE[damage]((run / name).read_bytes())
    (run / name).write_bytes(damaged)
    if (name, damage) == ("config.toml", "digit"):  # It may be an edit, which is never passed over.
        with pytest.raises(UsageError, match="delete the file"):
            relive.resume(run, env=Cue, steps=128)
        return
    assert relive.resume(run, env=Cue, steps=128).metrics[-1]["step"] == 128
    assert [name in message for message in caplog.messages] == [True]
    assert (run / "weights.safetensors").read_bytes() == whole[1]
    assert (run / f"{name}.damaged").read_bytes() == damaged


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("best.safetensors", Weights.read),
        ("best.safetensors", lambda run: write_report([run], run / "report.html")),
        ("checkpoint/manifest.json", lambda run: list(read_checkpoint(run / "checkpoint"))),
    ],
)
def test_a_flipped_bit_anywhere_is_damage(name, read, run):
    content = (run / name).read_bytes()
    for place in range(0, len(content), len(content) // 60):
        (run / name).write_bytes(flip(content, place))
        with pytest.raises(UsageError, match="damaged"):
            read(run)


def test_altered_metrics_are_read_with_a_warning(run, caplog):
    path = run / "metrics.jsonl"
    path.write_bytes(DAMAGE["digit"](path.read_bytes()))
    assert len(relive.runs.metrics.read_metrics(path)) == 4
    assert "damaged" in caplog.text


@pytest.mark.parametrize("damage", ["empty", "digit"])
def test_a_damaged_config_is_named_by_evaluation_and_by_the_report(damage, run, caplog):
    path = run / "config.toml"
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(UsageError, match=r"config\.toml is damaged"):
        relive.evaluate(run, Cue)
    write_report([run], run / "report.html")
    assert "config.toml is damaged" in caplog.text


def test_weights_of_any_dtype_pass_their_checksum_without_torch(run):
    weights = Weights.read(run)
    policy = weights.build(weights.algorithm())
    for name in "bool", "uint8", "int64", "bfloat16", "float16", "float64":
        policy.register_buffer(f"of_{name}", torch.ones(2, 3, dtype=getattr(torch, name)))
    PolicyFactory(weights.algorithm(), weights.spaces).save(weights.path, policy, 7)
    assert read_description(weights.path) == Weights.read(run).description


def test_a_run_in_place_of_its_folder_is_told_apart(tmp_path):
    with pytest.raises(UsageError, match=r"not a Run\..*\.folder"):
        relive.evaluate(tiny(Cue, tmp_path, eval_episodes=0))


def test_a_config_is_changed_by_deleting_its_checksum(run):
    path = run / "config.toml"
    edited = path.read_text().replace("log_every = 16", "log_every = 64")
    path.write_text(edited.replace('device = "auto"', 'device = "cuda:9"'))
    with pytest.raises(UsageError, match="delete its first line"):
        relive.evaluate(run, Cue)
    path.write_text(path.read_text().partition("\n")[2])
    with pytest.raises(UsageError, match="--device cpu"):
        relive.resume(run, env=Cue)
    lines = relive.resume(run, env=Cue, steps=128, device="cpu").metrics
    assert [line["step"] for line in lines[-2:]] == [64, 128]
