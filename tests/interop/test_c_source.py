"""Exported C source, compiled into a program as a user would."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from stranger_envs import tiny
from toy_games import Pennies
from untrained import saved

import relive
from relive.base.errors import UsageError
from relive.cli.main import main
from relive.interop import c_source
from relive.interop.onnx import to_onnx

COMMENT_ENDS = "*/ #error"
PROGRAM = r"""
#include <stdio.h>
#include "2-arms.h"
#include "coin.h"

int main(void) {
    float memory[4] = {0}, push[2], nothing[1] = {0};
    int64_t gear[1], side[1], heads = 0;
    uint8_t screen[12][12][1];
    for (int step = 0; step < 3; ++step) {
        const int8_t mask[3] = {step != 0, step != 1, step != 2};
        for (int i = 0; i < 144; ++i) screen[i / 12][i % 12][0] = (uint8_t)(i * (step + 3));
        agent_2_arms_act((void *)screen, mask, memory, gear, push, memory);
        printf("%d %.7f %.7f ", (int)gear[0], push[0], push[1]);
    }
    for (int seed = 0; seed < 3; ++seed, heads = 0) {
        coin_seed(seed % 2);
        for (int i = 0; i < 4000; ++i) coin_act(nothing, side), heads += side[0];
        printf("%d ", (int)heads);
    }
}
"""


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_two_agents_link_into_one_program_and_act_as_in_python(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    masks = Dict(gear=MultiBinary(3))
    seen = Dict({COMMENT_ENDS: Box(0, 255, (12, 12, 1), np.uint8), "action_mask": masks})
    actions = Dict(gear=Discrete(3), push=Box(-5, 5, (2,)))
    weights = saved(tmp_path, relive.PPO(hidden=(8,), memory=4), seen, actions)
    assert relive.export(weights, "2-arms.c")["c"]["checked"]
    game = tiny(Pennies, tmp_path / "game", num_envs=2, eval_episodes=0, competitive=True)
    assert main(["export", "game", "--agent", "left", "--out", "coin.c", "--json"]) == 0
    prototype = json.loads(capsys.readouterr().out)["c"]["prototype"]
    assert prototype == "void coin_act(const float observation[1], int64_t action[1])"

    Path("main.c").write_text(PROGRAM)
    output_of(
        "cc", "-std=c99", "-Wall", "-Werror", "main.c", "2-arms.c", "coin.c", "-lm", "-o", "x"
    )
    *found, heads, other_seed, same_seed = map(float, output_of("./x").split())
    agent, wanted = relive.load(weights), []
    for step in range(3):
        screen = (np.arange(144) * (step + 3)).astype(np.uint8).reshape(12, 12, 1)
        action = agent.act({COMMENT_ENDS: screen, "action_mask": {"gear": np.arange(3) != step}})
        wanted += [action["gear"], *action["push"]]
    assert found == pytest.approx(wanted, abs=1e-4)
    assert heads == same_seed != other_seed
    chance = game.agent.probabilities([0], agent="left")[1]
    assert heads / 4000 == pytest.approx(chance, abs=0.03)
    assert "alloc" not in Path("2-arms.c").read_text()


def test_the_check_finds_wrong_source_and_no_file_is_lost(tmp_path, monkeypatch):
    weights = saved(tmp_path, relive.SAC(hidden=(4,)), Box(-1, 1, (3,)), Box(-2, 2, (1,)))
    out, header = tmp_path / "swing.c", tmp_path / "swing.h"
    header.write_text("mine")
    with pytest.raises(UsageError, match=r"swing\.h exists"):
        relive.export(weights, out)
    description = {"algorithm": "sac", "step": 0}
    exported = to_onnx(relive.load(weights), description, [], deterministic=True)

    generated = c_source._generated
    monkeypatch.setattr(c_source, "_generated", lambda m: generated(m).replace("tanhf", "sinf"))
    with pytest.raises(UsageError, match="another 'action'"):
        c_source.write_c(exported, out)
    assert (header.read_text(), out.exists()) == ("mine", False)

    monkeypatch.setenv("PATH", str(tmp_path))
    assert not c_source.write_c(exported, out)["c"]["checked"]
    assert "void swing_act(const float observation[3], float action[1]);" in header.read_text()
    c_source.require_writable(out, overwrite=False)
