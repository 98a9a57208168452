import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relive.domains.rhythm import Chart, generate_chart, messages, read_chart
from relive.domains.rhythm.chart import Point
from relive.domains.rhythm.play import play
from relive.domains.rhythm.playability import survey


def tap(time, lane=0, flick=False):
    return (Point(time, lane, flick),)


def hold(start, end, lane=0):
    return (Point(start, lane), Point(end, lane))


BEND = (Point(1, 0), Point(1.5, 2), Point(2.5, 2), Point(3, 4))
SPREAD_CHORD = [tap(1 + 0.002 * lane, lane) for lane in range(7)]


@pytest.mark.parametrize(
    ("strokes", "warning"),
    [
        (
            [hold(1, 2.5), tap(1.7), hold(3, 4.5, 1), tap(3.01, 1)],
            "A tap lies inside a hold on its lane: 2 times, first on lane 0 at 1.70 s.\n"
            "  lane 0 at 1.700 s\n  lane 1 at 3.010 s",
        ),
        ([BEND, tap(2, 2)], "A tap lies inside a hold on its lane: 1 time, first on lane 2"),
        ([hold(1, 2), tap(1.5, flick=True)], "A flick lies inside a hold"),
        ([hold(1, 2, 3), hold(1.25, 2.25, 3)], "overlap on lane 3: 1 time, first at 1.25 s"),
        ([hold(1, 2), hold(1, 3)], "overlap on lane 0: 1 time, first at 1.00 s"),
        ([hold(1, 3), (Point(1, 4), Point(2, 0))], "overlap on lane 0: 1 time, first at 2.00 s"),
        (
            [tap(0.5, 1), *(tap(1 + 0.02 * index, 1) for index in range(30))],
            "lane 1 are 20 ms apart from 1.00 s, while up and down take 33 ms. At least 10 notes",
        ),
        ([tap(1 + 0.01 * i, flick=True) for i in range(20)], "flicks on lane 0 are 10 ms apart"),
        ([hold(1, 2), hold(1, 2.001)], "1 duplicate, first on lane 0 at 1.00 s"),
        ([hold(1, 2), hold(1, 2, 1), tap(1.5, 2)], "every finger is on a hold: 1 time"),
    ],
)
def test_what_is_warned_of_is_really_lost(strokes, warning):
    chart = Chart(7, tuple(strokes))
    found = survey(chart, 2)
    assert warning in "\n".join(messages.warnings(found, 2))
    assert len(play(chart, None)["not_perfect"]) >= len(found.obstacles)


@pytest.mark.parametrize(
    "strokes",
    [
        pytest.param([tap(1), tap(1.02)], id="one early, one late"),
        pytest.param([tap(1 + index / 30) for index in range(30)], id="as fast as can be"),
        pytest.param([hold(1, 2), tap(1), tap(2)], id="on the ends of a hold"),
        pytest.param([hold(1, 2), hold(2, 3)], id="holds that touch"),
        pytest.param([(Point(1, 0), Point(2, 4)), (Point(1, 4), Point(2, 0))], id="crossing"),
        pytest.param([(Point(1, 0), Point(2, 4)), tap(1.5, 2)], id="under a moving slide"),
    ],
)
def test_what_can_be_played_gets_no_warning(strokes):
    chart = Chart(7, tuple(strokes))
    assert not list(messages.warnings(survey(chart, 2), 2))
    assert not play(chart, None)["not_perfect"]


def test_a_chord_that_is_spread_over_a_step_needs_its_fingers():
    chart = Chart(7, tuple(SPREAD_CHORD))
    found = survey(chart, 2)
    assert "needs 7 fingers (first at 1.00 s)" in next(messages.warnings(found, 2))
    assert [obstacle.lane for obstacle in found.obstacles] == [2, 3, 4, 5, 6]
    assert not list(messages.warnings(survey(chart, 7), 7))


def test_more_fingers_are_not_asked_for_where_they_cannot_help():
    found = survey(Chart(4, (hold(1, 2), tap(1.5), *[tap(1.5, 1)] * 2)), 2)
    assert [obstacle.cause for obstacle in found.obstacles] == ["tap_in_hold", "duplicate"]
    assert found.fingers_needed == 2


def test_generated_charts_have_no_obstacle():
    for seed in range(8):
        fingers = 1 + seed % 4
        assert not survey(generate_chart(1, fingers=fingers, seed=seed), fingers).obstacles


@pytest.mark.parametrize("name", ["77.hard", "487.special", "689.special"])
def test_real_charts_have_no_obstacle_for_the_fingers_they_need(data, name):
    chart = read_chart(data / f"rhythm/bestdori/{name}.json")
    assert not survey(chart, chart.busiest()[0]).obstacles


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from([0, 0, 5, 30])), min_size=1))
def test_a_lane_is_cleared_only_if_nothing_is_in_the_way(notes):
    strokes = [hold(t / 100, (t + n) / 100) if n else tap(t / 100) for t, n in set(notes)]
    chart = Chart(1, tuple(strokes), holds_count_once=True)
    score = play(chart, None)
    assert len(score["not_perfect"]) == score["notes"] - score["perfect"]
    assert not (survey(chart, 1).obstacles and score["perfect"] == score["notes"])
