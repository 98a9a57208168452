"""A run neither replaces the user's files nor goes on without its wrappers."""

from functools import partial

import pytest
from gymnasium.wrappers import ClipReward
from stranger_envs import tiny

import relive
from relive.base.errors import UsageError


def test_overwrite_spares_files_that_are_only_named_like_a_runs(tmp_path):
    (tmp_path / "checkpoint").mkdir()
    files = tmp_path / "config.toml", tmp_path / "checkpoint" / "model.pt"
    for path in files:
        path.write_text("mine = 1")
    with pytest.raises(UsageError, match="holds no run"):
        tiny("CartPole-v1", tmp_path, overwrite=True)
    assert [path.read_text() for path in files] == ["mine = 1"] * 2


def test_a_registered_id_cannot_have_the_wrappers_inside(tmp_path):
    tiny("CartPole-v1", tmp_path, wrappers=[partial(ClipReward, max_reward=0.5)], capture=False)
    with pytest.raises(UsageError, match="only with the wrappers"):
        relive.resume(tmp_path, steps=200, wrappers=[])
