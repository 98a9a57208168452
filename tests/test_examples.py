"""The examples run as a user would run them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# These take their minutes as an argument.
SHORTENED = {"dispatching.py", "kuhn_poker.py", "play_tictactoe.py", "reactor.py"}
TYPED = "ten\n" + "".join(f"{cell}\n" for cell in range(1, 10)) * 10


def run(program, folder):
    words = [sys.executable, program, *["0.05"] * (Path(program).name in SHORTENED)]
    result = subprocess.run(words, cwd=folder, input=TYPED, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=os.path.basename)
def test_example(example, tmp_path):
    run(example, tmp_path)
