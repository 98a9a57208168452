"""The examples and the README's Python run as a user would run them."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHORTENED = {"kuhn_poker.py", "play_tictactoe.py"}  # These take their minutes as an argument.
TYPED = "ten\n" + "".join(f"{cell}\n" for cell in range(1, 10)) * 10


def run(program, folder):
    words = [sys.executable, program, *["0.02"] * (Path(program).name in SHORTENED)]
    result = subprocess.run(words, cwd=folder, input=TYPED, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=os.path.basename)
def test_example(example, tmp_path):
    run(example, tmp_path)


def test_readme(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    assert blocks
    program = "\n".join(blocks).replace("minutes=5", "minutes=0.05")
    (tmp_path / "readme.py").write_text(program, "utf-8")
    run("readme.py", tmp_path)


def test_the_learner_in_the_docs_is_short_is_replayed_and_learns(tmp_path, monkeypatch, caplog):
    text = (ROOT / "docs/architecture.md").read_text("utf-8")
    (block,) = re.findall(r"```python\n(from dataclasses.*?)```", text, re.DOTALL)
    assert len(block.splitlines()) < 60
    monkeypatch.chdir(tmp_path)
    Path("soft_q.py").write_text(block, "utf-8")
    trained = runpy.run_path("soft_q.py")["run"]
    assert max(line.get("eval_return", 0) for line in trained.metrics) > 150  # Random: 22.
    assert "autograd" not in caplog.text


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=os.path.basename
)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
