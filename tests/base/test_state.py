import json

import numpy as np
import pytest

from relive.base.errors import UsageError
from relive.base.files import atomic_write
from relive.base.state import decode, encode


def test_a_state_survives_json_with_its_types():
    state = {"a": (1, [2.5, None]), 3: {"array": "text"}, "x": np.int8([1, 2]), "y": np.float32(4)}
    arrays = []
    text = json.dumps(encode(state, lambda array: arrays.append(array) or len(arrays) - 1))
    assert repr(decode(json.loads(text), arrays.__getitem__)) == repr(state)


@pytest.mark.parametrize("value", [{1, 2}, np.array([None])])
def test_what_would_need_pickle_is_refused(value):
    with pytest.raises(UsageError, match="cannot be saved"):
        encode({"value": value}, id)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")

    def fail_halfway():
        with atomic_write(path) as file:
            file.write(b"new")
            raise OSError("full")

    with pytest.raises(OSError, match="full"):
        fail_halfway()
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("file", b"old")]
