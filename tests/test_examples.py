"""The examples run as scripts."""

import io
import os
import runpy
from pathlib import Path

import pytest

import relive
from relive import train

ROOT = Path(__file__).parent.parent
TYPED = "ten\n" + "".join(f"{cell}\n" for cell in range(1, 10)) * 10


def in_steps(*arguments, minutes, **options):
    """On a busy machine, a short budget by the clock may end before a rollout does."""
    return train(*arguments, steps=800, **options)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=os.path.basename)
def test_example(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    minutes = ["0.03"] if "[MINUTES" in example.read_text("utf-8") else []
    monkeypatch.setattr("sys.argv", [str(example), *minutes])
    if minutes and example.name != "reactor.py":
        monkeypatch.setattr(relive, "train", in_steps)
    monkeypatch.setattr("sys.stdin", io.StringIO(TYPED))
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out
