import dataclasses
import logging

import torch

import relive
from relive.runs.folder import RunFolder
from relive.tuning.request import Request
from relive.tuning.trainer import Api, Trainer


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
