"""The examples run as scripts."""

import io
import os
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# These take their minutes as an argument.
SHORTENED = {"dispatching.py", "kuhn_poker.py", "play_tictactoe.py", "reactor.py"}
TYPED = "ten\n" + "".join(f"{cell}\n" for cell in range(1, 10)) * 10


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=os.path.basename)
def test_example(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(example), *["0.02"] * (example.name in SHORTENED)])
    monkeypatch.setattr("sys.stdin", io.StringIO(TYPED))
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out
