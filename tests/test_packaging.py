import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_file_beside_the_code_goes_into_the_wheel():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    patterns = ["*.py", "__pycache__/*", *project["tool"]["setuptools"]["package-data"]["*"]]
    files = [path for path in (ROOT / "src/relive").rglob("[!.]*") if path.is_file()]
    assert [path for path in files if not any(map(path.match, patterns))] == []
