import dataclasses
import logging
from functools import partial

import pytest
import torch
from stranger_envs import Cue, tiny

import relive
from relive.base.errors import UsageError
from relive.runs.folder import RunFolder
from relive.runs.weights import Weights
from relive.tuning.request import Request
from relive.tuning.trainer import STAGES, Api, Trainer


def test_without_an_algorithm_the_default_is_what_train_chooses(tmp_path, caplog):
    caplog.set_level(logging.WARNING, "relive")  # So that it is put back: a job changes it.
    options = {"steps": 150, "eval_episodes": 1}
    trainer = Trainer(
        Api(relive.train, relive.evaluate),
        Request("toy_envs:Aim", None, options),
        tmp_path,
        torch.get_num_threads(),
    )
    pilot = trainer.pilot(0, bool)
    assert not any(tmp_path.iterdir())

    run = relive.train("toy_envs:Aim", out=tmp_path / "run", **options)
    trained = RunFolder(run.folder).read_config()
    assert pilot.config.algorithm == trained.algorithm
    assert pilot.config.run == dataclasses.replace(trained.run, threads=None)
    assert pilot.box_actions


def test_a_trial_with_limits_scores_the_weights_that_keep_them(tmp_path, caplog):
    caplog.set_level(logging.WARNING, "relive")
    env = partial(Cue, info=lambda _: {"cost": 1})
    trainer = Trainer(Api(relive.train, relive.evaluate), Request(env, None, {}), tmp_path, 1)
    run, reports = tiny(env, tmp_path / "run", eval_every=None, limits={"cost": 4}), []
    config = RunFolder(run.folder).read_config()
    trainer.trial(config, reports.append, warn=False)
    assert reports == [(STAGES, Weights.read(run.folder).score)]
    tighter = dataclasses.replace(config.run, limits={"cost": 3})
    with pytest.raises(UsageError, match="No weights kept"):
        trainer.trial(dataclasses.replace(config, run=tighter), reports.append, warn=False)
