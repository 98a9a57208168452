import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from relive.base import nested
from relive.base.errors import UsageError
from relive.domains.rhythm import Chart, Rules, generate_chart, read_chart
from relive.domains.rhythm.chart import Point
from relive.domains.rhythm.env import RhythmEnv
from relive.domains.rhythm.judge import GRADES, POINT
from relive.domains.rhythm.rules import DOWN, FLICK, UP
from relive.domains.rhythm.scripted import ScriptedPlayer

ID = "relive/Rhythm-v0"


def at(step, lane, **more):
    """A point `step` steps after the 60th."""
    return Point((60 + step) / 60, lane, **more)


def finish(env, choose):
    """Play an episode with `choose(observation, step)`, where the first note is due at step 0."""
    (observation, _), step, total, ended = env.reset(seed=0), -30, 0.0, False
    while not ended:
        observation, reward, ended, _, score = env.step(choose(observation, step))
        step, total = step + 1, total + reward
    return score | {"return": total}


def perform(strokes, touches, *, rules=None, once=False):
    """`touches` are (lane, first step, last step, gesture)."""

    def choose(_, step):
        gestures = np.full(7, UP)
        for lane, first, last, gesture in touches:
            if first <= step <= last:
                gestures[lane] = gesture
        return {"items": np.arange(7), "sub_actions": gestures}

    chart = Chart(7, tuple(strokes), holds_count_once=once)
    return finish(RhythmEnv(chart=chart, fingers=7, rules=rules or {}), choose)


def grades(score):
    return {grade: score[grade] for grade in GRADES if score[grade]}


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize(
    ("error", "grade", "combo", "life"),
    [
        (2, "perfect", 1, 1000),
        (3, "great", 1, 1000),
        (5, "great", 1, 1000),
        (6, "good", 0, 1000),
        (7, "bad", 0, 950),
        (8, "miss", 0, 900),
    ],
)
def test_timing_decides_grade_combo_and_life(side, error, grade, combo, life):
    score = perform([(at(0, 3),)], [(3, side * error, side * error, DOWN)])
    assert (grades(score), score["combo"], score["life"]) == ({grade: 1}, combo, life)


def test_the_rules_are_settings():
    rules = Rules(perfect=0.06, life=100, miss_damage=60, can_fail=True)
    score = perform([(at(20 * i, 0),) for i in range(5)], [(0, 3, 3, DOWN)], rules=rules)
    assert (grades(score), score["life"], score["max_combo"]) == ({"perfect": 1, "miss": 2}, 0, 1)


TAP, FLICKED = (at(0, 2),), (at(0, 2, flick=True),)
HOLD, FLICK_HOLD = (at(0, 2), at(40, 2)), (at(0, 2), at(40, 2, flick=True))
SLIDE = (at(0, 0), at(20, 2), at(40, 4))
FOLLOW = [(lane, max(10 * lane - 5, 0), min(10 * lane + 4, 39), DOWN) for lane in range(5)]
BENT = (at(0, 0), at(20, 4, hidden=True), at(40, 0))


@pytest.mark.parametrize(
    ("strokes", "touches", "expected"),
    [
        pytest.param([TAP], [(3, 0, 0, DOWN)], {"miss": 1}, id="wrong lane"),
        pytest.param([TAP], [(2, -20, 5, DOWN)], {"miss": 1}, id="staying down is no tap"),
        pytest.param([TAP], [(2, 0, 0, FLICK)], {"miss": 1}, id="a flick is no tap"),
        pytest.param([FLICKED], [(2, 0, 0, DOWN)], {"miss": 1}, id="a tap is no flick"),
        pytest.param([FLICKED], [(2, 0, 0, FLICK)], {"perfect": 1}, id="flick"),
        pytest.param(
            [TAP, (at(1, 2),)], [(2, 0, 1, DOWN)], {"perfect": 1, "miss": 1}, id="one each"
        ),
        pytest.param([HOLD], [(2, 0, 39, DOWN)], {"perfect": 2}, id="hold"),
        pytest.param([HOLD], [(2, 0, 35, DOWN)], {"perfect": 1, "great": 1}, id="early release"),
        pytest.param([HOLD], [(2, 0, 99, DOWN)], {"perfect": 1, "miss": 1}, id="no release"),
        pytest.param([HOLD], [(2, 10, 39, DOWN)], {"miss": 2}, id="no head"),
        pytest.param(
            [HOLD], [(2, 0, 19, DOWN), (2, 21, 39, DOWN)], {"perfect": 1, "miss": 1}, id="a gap"
        ),
        pytest.param(
            [HOLD], [(2, 0, 9, DOWN), (3, 10, 39, DOWN)], {"perfect": 1, "miss": 1}, id="beside it"
        ),
        pytest.param([FLICK_HOLD], [(2, 0, 39, DOWN)], {"perfect": 1, "miss": 1}, id="no flick"),
        pytest.param(
            [FLICK_HOLD], [(2, 0, 39, DOWN), (2, 40, 40, FLICK)], {"perfect": 2}, id="end flick"
        ),
        pytest.param([SLIDE], FOLLOW, {"perfect": 3}, id="slide"),
        pytest.param([SLIDE], [(0, 0, 39, DOWN)], {"perfect": 1, "miss": 2}, id="left behind"),
        pytest.param([BENT], [(0, 0, 39, DOWN)], {"perfect": 1, "miss": 1}, id="hidden bend"),
        pytest.param(
            [SLIDE, (at(42, 4),)],
            [*FOLLOW, (4, 42, 42, DOWN)],
            {"perfect": 4},
            id="sliding does not spoil a note ahead",
        ),
    ],
)
def test_gestures(strokes, touches, expected):
    assert grades(perform(strokes, touches)) == expected


def test_a_hold_that_counts_once_takes_its_worse_end():
    assert grades(perform([HOLD], [(2, 4, 39, DOWN)], once=True)) == {"great": 1}
    assert grades(perform([HOLD], [(2, 0, 9, DOWN)], once=True)) == {"miss": 1}


def test_rewards_worked_out_by_hand():
    score = perform(
        [TAP, (at(30, 4),), (at(60, 4),)], [(2, 2, 2, DOWN), (4, 30, 30, DOWN), (0, 9, 9, DOWN)]
    )
    assert score["strays"] == 1
    assert score["return"] == pytest.approx((1 - 2 / 5.5) + 1 - 0.5 - 0.1)


@pytest.mark.parametrize("cycle", [[DOWN], [FLICK], [DOWN, UP], [DOWN, FLICK], [DOWN, *[UP] * 5]])
def test_mashing_every_lane_does_not_score(cycle):
    def mash(_, step):
        return {"items": np.arange(7), "sub_actions": np.full(7, cycle[step % len(cycle)])}

    score = finish(RhythmEnv(chart=generate_chart(0.7, seconds=20, seed=0), fingers=7), mash)
    assert score["return"] < 0
    assert score["life"] == 0
    assert score["perfect"] < 0.1 * sum(grades(score).values())


def play_scripted(chart, fingers):
    player = ScriptedPlayer(fingers)
    score = finish(RhythmEnv(chart=chart, fingers=fingers), lambda seen, _: player.act(seen))
    return grades(score), score["strays"]


@pytest.mark.parametrize(("lanes", "fingers"), [(7, 2), (1, 1), (4, 4), (50, 5)])
def test_the_scripted_player_clears_generated_charts(lanes, fingers):
    for seed, difficulty in enumerate([0, 0.5, 1, 1]):
        chart = generate_chart(difficulty, seconds=8, lanes=lanes, fingers=fingers, seed=seed)
        assert chart.busiest()[0] <= fingers
        assert play_scripted(chart, fingers) == ({"perfect": len(chart.notes)}, 0)


@pytest.mark.parametrize(
    "name", ["bestdori/77.hard.json", "bestdori/689.special.json", "osu/DoppelGanger.osu"]
)
def test_the_scripted_player_clears_the_hardest_real_charts(data, name):
    chart = read_chart(data / "rhythm" / name)
    assert play_scripted(chart, chart.busiest()[0]) == ({"perfect": len(chart.notes)}, 0)


def test_difficulty_brings_more_notes_and_more_kinds():
    easy, hard = (generate_chart(level, seconds=120, seed=0).notes for level in (0, 1))
    assert len(hard) > 4 * len(easy)
    assert {note.kind for note in easy} == {"tap", "hold", "release"}
    assert {note.kind for note in hard} == {"tap", "hold", "release", "flick", "tick"}


@pytest.mark.parametrize("observation", ["notes", "pixels"])
def test_it_follows_the_gymnasium_interface(observation):
    env = gym.make(ID, observation=observation, render_mode="rgb_array").unwrapped
    check_env(env)
    assert (env.action_space.n, env.action_space.k, env.action_space.sub_action.n) == (7, 2, 3)


def test_a_note_falls_down_its_lane():
    env = RhythmEnv(chart=Chart(7, (TAP,)), observation="pixels")
    empty, _ = env.reset()
    idle = {"items": [0, 1], "sub_actions": [UP, UP]}
    changes = [np.argwhere((env.step(idle)[0] != empty).any(2)).tolist() for _ in range(30)]
    assert changes[19] == [[16, x] for x in range(13, 17)]
    assert changes[29] == [[26, x] for x in range(13, 17)]


def test_the_vector_environment_equals_single_ones_and_restores_exactly():
    native, restored = (gym.make_vec(ID, 3, seconds=1) for _ in range(2))
    options = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    singles = gym.make_vec(ID, 3, "sync", vector_kwargs=options, seconds=1)
    np.testing.assert_array_equal(native.reset(seed=5)[0], singles.reset(seed=5)[0])
    native.action_space.seed(0)
    finished = 0
    for step in range(300):
        if step == 100:
            restored.load_state_dict(native.state_dict())
        action = native.action_space.sample()
        *ours, info = native.step(action)
        for other in (singles, restored) if step >= 100 else (singles,):
            *theirs, their_info = other.step(action)
            nested.apply(np.testing.assert_array_equal, tuple(ours), tuple(theirs))
            for row in np.flatnonzero(ours[2]):
                np.testing.assert_array_equal(info["final_obs"][row], their_info["final_obs"][row])
                assert info["final_info"]["miss"][row] == their_info["final_info"]["miss"][row]
        finished += ours[2].sum()
    assert finished > 6


def test_the_points_of_an_older_checkpoint_keep_their_meaning():
    stored = np.array([(60, 2, 1), (70, 2.5, 0)], "f8,f8,i8").view(np.uint8)
    assert stored.view(POINT).tolist() == [(60, 2, 1, 0, 0), (70, 2.5, 0, 0, 0)]


@pytest.mark.parametrize(
    ("lanes", "gestures"),
    [([1, 1], [0, 0]), ([0, 7], [0, 0]), ([0, -1], [0, 0]), ([0, 1], [0, 3]), ([0], [0])],
)
def test_an_illegal_action_is_refused(lanes, gestures):
    env = RhythmEnv()
    env.reset()
    with pytest.raises(UsageError, match="2 different lanes"):
        env.step({"items": lanes, "sub_actions": gestures})


@pytest.mark.parametrize(
    "settings",
    [
        {"fingers": 0},
        {"difficulty": 2},
        {"chart": 3},
        {"rules": {"great": 0.01}},
        {"rules": {"x": 1}},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(UsageError, match=next(iter(settings.get("rules", settings)))):
        RhythmEnv(**settings)
