import subprocess
import sys
from pathlib import Path

import pytest

SOAK = Path(__file__).parents[2] / "benchmarks" / "soak.py"


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has imported torch")
def test_killed_runs_resume_to_identical_weights():
    command = [sys.executable, SOAK, "--kills", "8", "--cases", "dqn", "ppo", "sac"]
    soak = subprocess.run(command, capture_output=True, text=True)
    assert soak.returncode == 0, soak.stderr
    assert soak.stdout.startswith("8 kills")
