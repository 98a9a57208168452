import os
import subprocess
import sys

CALLER = """
from relive.base.compiled import kernel
from edited import middle

@kernel
def outer():
    return middle.inner()
"""
MIDDLE = """
from relive.base.compiled import kernel
from .leaf import VALUE

@kernel
def inner():
    return VALUE
"""
PROGRAM = "from edited.caller import outer; print(outer(), sum(outer.stats.cache_hits.values()))"


def test_an_edit_recompiles_the_kernels_that_depend_on_it(tmp_path):
    (package := tmp_path / "edited").mkdir()
    for name, text in {"__init__": "", "caller": CALLER, "middle": MIDDLE}.items():
        (package / f"{name}.py").write_text(text)
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}

    def value_and_hits(value):
        (package / "leaf.py").write_text(f"VALUE = {value}")
        command = [sys.executable, "-c", PROGRAM]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert [value_and_hits(value) for value in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_a_cached_kernel_allocates_without_the_compiler_being_loaded(tmp_path):
    (tmp_path / "counting.py").write_text(
        "import sys, numpy\nfrom relive.base.compiled import kernel\n"
        "@kernel\ndef count(n):\n    return numpy.arange(n) ** 2\n"
        "print(count(4).sum(), 'numba.np.linalg' in sys.modules)"
    )
    command = [sys.executable, "-c", "import counting"]
    runs = [subprocess.check_output(command, cwd=tmp_path, text=True).split() for _ in range(2)]
    assert runs == [["14", "True"], ["14", "False"]]


def test_an_upgrade_may_move_a_class_that_the_cache_names(tmp_path):
    def run(home):
        for old in tmp_path.glob("*.py"):
            old.unlink()
        (tmp_path / f"{home}.py").write_text(
            "from typing import NamedTuple\nclass Pair(NamedTuple):\n    a: int\n    b: int"
        )
        (tmp_path / "adding.py").write_text(
            f"from relive.base.compiled import kernel\nfrom {home} import Pair\n"
            "@kernel\ndef add(pair):\n    return pair.a + pair.b\nprint(add(Pair(1, 2)))"
        )
        command = [sys.executable, "-B", "-c", "import adding"]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    assert run("before") == run("afterwards") == "3\n"
