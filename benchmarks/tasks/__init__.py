"""Small tasks of the kinds that users write, each with a rule of thumb and an expert.

An expert knows the dynamics, but sees only the observations and its own actions.
"""

import sys
from importlib import import_module
from pathlib import Path

from .task import Task

sys.path.append(str(Path(__file__).parents[2] / "examples"))  # Two tasks are examples too.

KINDS = ("hidden", "sparse", "lists", "images", "seen", "limits")
TASKS: dict[str, Task] = {
    task.name: task for kind in KINDS for task in import_module(f".{kind}", __name__).TASKS
}
