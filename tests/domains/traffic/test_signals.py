from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relive.base.errors import UsageError
from relive.domains.traffic import plans
from relive.domains.traffic.interlock import Interlock
from relive.domains.traffic.signals import Control, Link, Phase, Signal
from relive.domains.traffic.timings import Stage

LINKS = [Link(index, f"in{index}_0", f"out{index}_0", "", "s") for index in range(3)]


def signal_of(*stages, **control):
    plan = [Stage(state, s, *(limits or (s, s))) for state, s, *limits in stages]
    return Signal.from_plan("J", LINKS, plan, Control(**control))


def test_phases_and_limits_come_from_the_plan():
    signal = signal_of(
        ("Ggr", 30, 8, 40), ("ygr", 4), ("rGr", 6), ("ryr", 3), ("rrr", 2), ("rru", 1), ("rrG", 20)
    )
    assert signal.phases == (Phase("Ggr", 8, 40), Phase("rGr", 5, 50), Phase("rrG", 5, 50))
    assert signal.clearance(1, 2) == [("ryr", 3), ("rrr", 2), ("rru", 1)]


def test_an_all_red_may_leave_a_turn_green():
    signal = signal_of(("GGr", 30), ("Gyr", 3), ("Grr", 1), ("GrG", 30), ("Gry", 3), ("Grr", 1))
    assert [phase.state for phase in signal.phases] == ["GGr", "GrG"]
    assert signal.clearance(0, 1) == [("Gyr", 3), ("Grr", 1)]


def test_settings_override_the_plan():
    signal = signal_of(
        ("Grr", 30, 10, 40), ("yrr", 4), ("rGG", 9), max_green=7, yellow=2, all_red=3
    )
    assert signal.phases == (Phase("Grr", 7, 7), Phase("rGG", 5, 7))
    assert signal.clearance(1, 0) == [("ryy", 2), ("rrr", 3)]
    with pytest.raises(UsageError, match="exceeds max_green"):
        Control(min_green=20, max_green=10)


def test_only_a_loss_of_right_of_way_needs_a_clearance():
    signal = signal_of(("Ggr", 30), ("GGr", 10), ("rrG", 30), ("rry", 3))
    assert signal.clearance(0, 1) == []
    assert signal.clearance(1, 0) == [("Gyr", 3)]


@given(st.lists(st.integers(0, 2), max_size=60), st.integers(1, 10))
def test_the_mask_says_which_changes_are_granted(requests, interval):
    lock = Interlock(signal_of(("Grr", 9, 4, 12), ("rGr", 9, 6, 9), ("rrG", 9), all_red=1))
    for phase in requests:
        allowed, before = lock.allowed(interval), lock.phase
        assert any(allowed)
        lock.request(phase)
        assert lock.phase == (phase if allowed[phase] else before)
        for _ in range(interval):
            lock.tick()


def test_webster_matches_a_worked_example():
    # Loads of 0.4 and 0.2 with 10 s lost: a cycle of 20 / 0.4 = 50 s, of which 40 s are green.
    assert plans.webster_greens(np.array([0.4, 0.2]), 10) == pytest.approx([80 / 3, 40 / 3])
    signal = signal_of(("GGr", 30), ("yyr", 4), ("rrG", 30), ("rry", 4))
    loads = {("in0", "out0"): 0.4, ("in1", "out1"): 0.1, ("in2", "out2"): 0.2}
    demand = {turn: load * plans.SATURATION_FLOW for turn, load in loads.items()}
    assert [stage.duration for stage in plans.webster(signal, demand).stages] == [28, 4, 14, 4]


def test_a_lane_with_two_phases_is_paid_for_once():
    serves = np.array([[1, 1, 0], [0, 1, 1]], bool)
    assert plans.phase_loads(serves, np.array([0.1, 0.25, 0.2])) == pytest.approx([0.1, 0.2])
    assert plans.phase_loads(serves, np.array([0.1, 0.5, 0.2])).sum() == pytest.approx(0.5)


def test_a_yellow_that_spans_stages_counts_in_full():
    assert signal_of(("ryr", 2), ("rrG", 30), ("rry", 3), ("GGr", 30), ("yyr", 3)).yellow == 5


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 60)), max_size=12), st.booleans())
def test_no_controller_can_keep_a_link_red_for_too_long(requests, keep_order):
    stages = ("Grr", 9), ("yrr", 3), ("rGr", 9), ("ryr", 3), ("rrG", 9), ("rry", 3)
    lock = Interlock(signal_of(*stages, max_red=30, keep_order=keep_order))
    shown = []
    for phase, seconds in requests:
        for _ in range(seconds):
            lock.request(phase)
            shown.append(lock.tick())
    for link in zip(*shown, strict=True):
        assert max(map(len, "".join(link).split("G"))) <= 30
    order = [state.index("G") for state, _ in groupby(shown) if "G" in state]
    assert not keep_order or order == [place % 3 for place in range(len(order))]


@pytest.mark.parametrize(("max_red", "seconds"), [(120, 6), (13, 2), (11, 0)])
def test_an_all_red_is_extended_only_as_far_as_the_longest_red_allows(max_red, seconds):
    interlock = Interlock(
        signal_of(("Grr", 9), ("yrr", 3), ("rGG", 9), ("ryy", 3), max_red=max_red)
    )
    shown = []
    for _ in range(5 + 3 + seconds + 1):
        interlock.request(1)
        interlock.extend()
        shown.append(interlock.tick())
    assert shown == ["Grr"] * 5 + ["yrr"] * 3 + ["rrr"] * seconds + ["rGG"]


def shown_with_holds(held, seconds, **control):
    """Under a controller that asks for the phase of links 0 and 1 whenever it may."""
    plan = ("Ggr", 20, 5, 30), ("yyr", 3), ("rrG", 9), ("rry", 3)
    interlock, shown = Interlock(signal_of(*plan, **control)), []
    for second in range(seconds):
        interlock.request(0)
        interlock.hold(held(second))
        shown.append(interlock.tick())
    return [(state, len(list(run))) for state, run in groupby(shown)]


def test_a_held_link_ends_early_unless_it_yields_and_gets_a_whole_green_when_let_go():
    shown = shown_with_holds(lambda second: [0, 1] if 8 <= second < 20 else [], 33)
    assert shown == [("Ggr", 8), ("ygr", 3), ("rgr", 9), ("Ggr", 10), ("yyr", 3)]


def test_a_held_link_skips_its_phase_only_within_the_longest_red():
    shown = shown_with_holds(lambda second: [1] * (second > 30), 400, max_red=100)
    assert ("Grr", 30) in shown
    letters = "".join(state[1] * seconds for state, seconds in shown)
    assert 70 < max(map(len, letters.replace("y", "r").split("g"))) <= 100


def test_nothing_is_held_where_no_phase_may_be_skipped():
    assert shown_with_holds(lambda _: [0, 1], 30, keep_order=True) == [("Ggr", 30)]
