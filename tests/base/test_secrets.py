import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.base.secrets import masked


@pytest.mark.parametrize(
    ("arguments", "secret"),
    [
        ({"api_key": "swordfish"}, "swordfish"),
        ({"plant": "hunter22"}, "hunter22"),
        ({"pin": 4711}, "4711"),
        ({"customer": 90817263545}, "90817263545"),
        ({"db": "postgres://ann:fish@db.example/x"}, "fish"),
        ({"feed": "https://example.org/a.csv?t=fish"}, "fish"),
        ({"broker": "ann:fish"}, "fish"),
        ({"remote": {"hosts": [{"Authorization": "fish"}]}}, "fish"),
        ({"credentials": {"word": "fish"}}, "fish"),
        ({"options": ["password", "fish"]}, "fish"),
        ({"options": [["token", "fish"]]}, "fish"),
        ({"owners": {"a81f3c09d7e2": "ann"}}, "a81f3c09d7e2"),
        ({"blob": b"fish"}, "fish"),
    ],
)
def test_a_secret_is_masked_wherever_it_is(arguments, secret):
    assert secret not in json.dumps(masked(arguments))


def test_ordinary_arguments_are_shown():
    arguments = {
        "map_name": "8x8",
        "is_slippery": False,
        "gravity": -9.81,
        "max_episode_steps": 10_000_000,
        "num_keys": 3,
        "render_mode": "rgb_array",
        "prices": "data/prices_2024.csv",
        "start": "2024-01-31",
        "plant": {"sizes": [3, 4], "level": "hard", "lanes": ["north", "south"]},
    }
    assert masked(arguments) == arguments


def test_calls_that_share_a_list_tell_secrets_apart():
    hidden = []
    shown = [masked({"token": token}, hidden)["token"] for token in ("a", "b", "a")]
    assert shown == ["<hidden 1>", "<hidden 2>", "<hidden 1>"]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.sampled_from(["x", "source", "level"]), st.uuids(version=4))
def test_a_token_is_masked_under_any_name(name, token):
    assert masked({name: [{name: token.hex}]}) == {name: [{name: "<hidden 1>"}]}
