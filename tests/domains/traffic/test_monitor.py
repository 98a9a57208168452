import ast
import inspect
import random
from itertools import groupby

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from relive.base.errors import UsageError
from relive.domains.traffic import monitor, plans
from relive.domains.traffic.interlock import Interlock
from relive.domains.traffic.monitor import Line, Monitor, Rules
from relive.domains.traffic.signals import Control, Link, Signal
from relive.domains.traffic.timings import Stage, UnsupportedPlanError

# Two roads and a crossing: 4 s between the roads, and 3 + 2 s and 8 s around the walk.
PLAN = [
    *[("Grr", 30), ("yrr", 3), ("rrr", 1)],
    *[("rGr", 20), ("ryr", 3), ("rrr", 2)],
    *[("rrG", 10), ("rrr", 8)],
]


def findings(shown, plan=PLAN, crossings=(2,), **rules):
    lines = [Line(state, *(limits or (seconds, seconds))) for state, seconds, *limits in plan]
    watching, time = Monitor([lines], crossings, Rules(**rules), 1), 0
    for state, seconds in shown:
        watching.see(state, time)
        time += seconds
    return watching.findings(time)


def test_it_shares_no_code_with_the_interlock():
    nodes = list(ast.walk(ast.parse(inspect.getsource(monitor))))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [node.names[0].name for node in nodes if isinstance(node, ast.Import)]
    assert not [name for name in modules if name.startswith("relive")]


def test_the_plan_itself_breaks_nothing():
    assert findings(3 * PLAN) == (4, 67, {})


@pytest.mark.parametrize(
    ("line", "change", "broken"),
    [
        (2, ("rrr", 0), "short clearances"),
        (7, ("rrr", 7), "short clearances"),
        (1, ("rrr", 3), "short yellows"),
        (3, ("rGr", 4), "short greens"),
        (6, ("rrG", 9), "short walks"),
        (0, ("Grr", 84), "long reds"),
        (6, ("GrG", 10), "conflicting greens"),
    ],
)
def test_each_kind_of_breach_is_found(line, change, broken):
    found = findings([*PLAN, *PLAN[:line], change, *PLAN[line + 1 :], *PLAN]).violations
    assert found[broken] == 1
    assert len(found) == 1 or broken == "conflicting greens"


@pytest.mark.parametrize(
    ("first", "second", "broken"),
    [(20, 30, {}), (19, 9, {"short greens": 2}), (21, 31, {"long greens": 2})],
)
def test_a_phases_own_limits_are_checked(first, second, broken):
    plan = [("Gr", 20, 20, 20, True), ("yr", 3), ("rG", 20, 10, 30), ("ry", 3)]
    shown = [("ry", 3), ("Gr", first), ("yr", 3), ("rG", second), ("ry", 3)]
    assert findings(shown, plan, ()).violations == broken


def test_a_red_that_lasts_to_the_end_counts():
    assert findings([("Grr", 121)]) == (float("inf"), 121, {"long reds": 2})


def test_a_skipped_phase_still_owes_the_clearance_before_it():
    back = [("Grr", 9), ("yrr", 3), ("rrr", 1), ("rGr", 9), ("ryr", 3)]
    assert not findings([*back, ("rrr", 2), ("Grr", 9)]).violations
    assert findings([*back, ("rrr", 1), ("Grr", 9)]).violations == {"short clearances": 1}


def test_flags_move_the_limits_but_not_a_walks_clearance():
    quick = [line for line in PLAN if line[0] != "rrr"]
    assert findings(2 * quick, all_red=0).violations == {"short clearances": 1}
    assert findings(2 * PLAN, all_red=3).violations["short clearances"] == 4


@st.composite
def random_plans(draw):
    """Phases of any links, with all that engineers put between them."""
    rng = random.Random(draw(st.integers(0, 2**32)))
    cars, walks = rng.randint(2, 6), rng.randint(0, 2)
    count = cars + walks
    phases = [
        [rng.choice("GGgrrrr" if link < cars else "Grr") for link in range(count)]
        for _ in range(rng.randint(2, 5))
    ]
    plan = []

    def add(letters, seconds, *limits):
        if seconds:
            plan.append(("".join(letters), seconds, *limits))

    for old, new in zip(phases, phases[1:] + phases[:1], strict=True):
        seconds = rng.randint(5, 45)
        add(old, seconds, *rng.choice([(), (), (rng.randint(4, seconds), seconds + 20)]))
        pairs = list(zip(old, new, strict=True))
        ends = [a != "r" and (b == "r" or a + b == "Gg") for a, b in pairs]
        cleared = ["r" if ends[k] and k >= cars else old[k] for k in range(count)]
        add(cleared, rng.choice([0, 4, 9]) * (cleared != old))
        yellow = ["y" if ends[k] and k < cars else cleared[k] for k in range(count)]
        add(yellow, rng.choice([0, 3, 3, 4, 5]) * ("y" in yellow))
        red = ["r" if letter == "y" else letter for letter in yellow]
        for _ in range(rng.randint(0, 2) * any(ends)):
            add(red, rng.choice([1, 2, 6]))
        starts = [red[k] == "r" and new[k] != "r" for k in range(count)]
        if rng.random() < 0.3:
            add(["u" if starts[k] and k < cars else red[k] for k in range(count)], 2)
        elif rng.random() < 0.3 and any(starts[cars:]):
            add(["G" if starts[k] and k >= cars else red[k] for k in range(count)], 4)
    return plan, tuple(range(cars, count)), rng


LIMITS = st.sampled_from(
    [{}, {}, {"keep_order": True}, {"max_red": 100}, {"yellow": 4, "all_red": 1}, {"min_green": 9}]
)


def signal_of(plan, crossings, limits):
    cars = range(len(plan[0][0]) - len(crossings))
    links = [Link(index, f"in{index}_0", f"out{index}_0", "", "s") for index in cars]
    stages = [Stage(state, s, *(lengths or (s, s))) for state, s, *lengths in plan]
    try:
        return Signal.from_plan("J", links, stages, Control(**limits), crossings=crossings)
    except (UnsupportedPlanError, UsageError):
        assume(False)


def breaches(shown, plan, crossings, limits):
    rules = {name: value for name, value in limits.items() if name != "keep_order"}
    return findings(shown, plan, crossings, **rules).violations


@settings(max_examples=150)
@given(random_plans(), LIMITS, st.sampled_from(["restless", "stubborn", "two phases"]))
def test_no_controller_breaks_a_limit_of_any_plan(drawn, limits, controller):
    plan, crossings, rng = drawn
    signal = signal_of(plan, crossings, limits)
    interlock, states, order = Interlock(signal), [], [0]
    wishes = {"restless": range(-1, 7), "stubborn": [1], "two phases": [0, len(signal.phases) - 1]}
    holding = rng.choice([0, 0.5, 0.95, 1])
    for _ in range(500):
        interlock.request(rng.choice(wishes[controller]))
        if rng.random() < 0.7:
            interlock.extend()
        if rng.random() < 0.3:
            interlock.hold([link for link in range(len(plan[0][0])) if rng.random() < holding])
        states.append(interlock.tick())
        order.append(interlock.phase)
    assert not breaches([(state, 1) for state in states], plan, crossings, limits)
    if signal.keep_order:
        phases = [phase for phase, _ in groupby(order)]
        assert phases == [place % len(signal.phases) for place in range(len(phases))]


@settings(max_examples=60)
@given(random_plans(), LIMITS)
def test_the_standard_plans_keep_every_limit_too(drawn, limits):
    plan, crossings, rng = drawn
    signal = signal_of(plan, crossings, limits)
    demand = {(f"in{k}", f"out{k}"): rng.uniform(0, 0.25) for k in range(len(signal.links))}
    stages = plans.webster(signal, demand).stages, plans.actuated(signal, demand).stages
    for cycle, length in (stages[0], 1), (stages[1], 2), (stages[1], 3):
        shown = [(stage.state, stage[length]) for stage in cycle]
        assert not breaches(3 * shown, plan, crossings, limits)
