import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_file_beside_the_code_goes_into_the_wheel():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    patterns = ["*.py", "__pycache__/*", *project["tool"]["setuptools"]["package-data"]["*"]]
    files = [path for path in (ROOT / "src/relive").rglob("[!.]*") if path.is_file()]
    assert [path for path in files if not any(map(path.match, patterns))] == []


def test_each_extra_that_an_error_names_exists_and_each_can_be_named():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("src/relive/**/*.py"))
    named = re.findall(r'(?:import_extra\([^,()]+, |install_command\()"(\w+)"\)', source)
    assert set(named) == project["optional-dependencies"].keys() - {"bench", "dev"}
