import pytest

from relive.domains.routing import read_problem


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Reads a problem from the text or the bytes of a file."""
    folder = tmp_path_factory.mktemp("inputs")

    def read(text, suffix=".csv", **options):
        path = folder / f"input{suffix}"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_problem(path, **options)

    return read
