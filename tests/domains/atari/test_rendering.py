import numpy as np

from relive.collect.environments import EnvFactory


def test_the_colour_screen_shows_the_game_that_the_agent_plays():
    args = {"img_height": 210, "img_width": 160, "repeat_action_probability": 0.5}
    env = EnvFactory("ALE/Pong-v5", args | {"render_mode": "rgb_array"}).build(1, training=False)
    env.reset(seed=3)
    for action in np.random.default_rng(0).integers(6, size=(120, 1)):
        grey = env.step(action)[0][0, -1]
        (screen,) = env.render()
        assert screen.shape == (210, 320, 3)
    env.close()

    def right_paddle(picture):
        column = picture[34:194, 142].reshape(160, -1)
        return np.flatnonzero((column != np.median(column, axis=0)).any(1)).tolist()

    assert right_paddle(screen[:, ::2]) == right_paddle(grey) != []
    assert screen[100, 0].tolist() == [144, 72, 17]
    assert env.metadata["render_fps"] == 15
