"""The learned controller in use: compared with the others, or filmed."""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from relive.agents.animation import animation, require_format
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.base.nested import Array
from relive.domains.traffic.coefficients import unadapted
from relive.domains.traffic.comparison import Act, Comparison, drive, run_controllers
from relive.domains.traffic.film import SideBySide
from relive.domains.traffic.frap import Frap, PublishedFrap
from relive.domains.traffic.loading import load_scenario
from relive.domains.traffic.process import Remote
from relive.domains.traffic.scenario import Scenario
from relive.domains.traffic.signals import Control
from relive.domains.traffic.verdicts import CONTROLLERS
from relive.policies.policy import Policy, to_arrays, to_tensors
from relive.policies.q_network import best_legal
from relive.policies.seeding import private_torch
from relive.runs.folder import RunFolder
from relive.runs.weights import Weights

SHIPPED = Path(__file__).with_name("weights.safetensors")
MARGIN = 0.1
"""The `Control.margin` of the shipped weights, and of new runs."""


def compare(
    scenario: PathLike,
    *,
    flow: PathLike | None = None,
    run: PathLike | None = None,
    seeds: int = 3,
    controllers: Sequence[str] = tuple(CONTROLLERS),
    end: float | None = None,
    **control: Any,
) -> Comparison:
    """Score the controllers on SUMO's seeds from 0 up. `control` holds settings of `Control`."""
    if not 1 <= seeds <= 1000:
        raise UsageError(f"seeds must be from 1 to 1000, not {seeds}.")
    loaded = load_scenario(scenario, flow, end)
    policy = policy_of(run) if "learned" in controllers else None
    return run_with(loaded, controllers, range(seeds), Control(**control_of(run, control)), policy)


def watch(
    scenario: PathLike,
    out: PathLike,
    *,
    flow: PathLike | None = None,
    run: PathLike | None = None,
    end: float | None = None,
    junction: str | None = None,
    seconds: int = 600,
    seed: int = 0,
    **control: Any,
) -> None:
    """Film a junction under its existing plan and the learned controller, at ten times speed."""
    require_format(out)
    if seconds < 1 or not 0 <= seed < 2**31:
        raise UsageError(
            f"seconds must be at least 1 and seed at least 0, not {seconds} and {seed}."
        )
    loaded, act = load_scenario(scenario, flow, end), acting(policy_of(run))
    limits = Control(**control_of(run, control))
    with (
        Remote(loaded, limits, seed) as simulation,
        closing(SideBySide(simulation, loaded, limits, seed, junction)) as film,
        animation(out, 10 / limits.interval) as add_frame,
    ):
        for notice in unadapted(simulation.call("signals"), limits.coefficients):
            logging.getLogger("relive").warning(notice)
        for _ in islice(drive(simulation, act), math.ceil(seconds / limits.interval)):
            add_frame(film.picture())


def run_with(
    scenario: Scenario,
    controllers: Sequence[str],
    seeds: Sequence[int],
    control: Control,
    policy: Policy | None,
) -> Comparison:
    """`run_controllers`, with this policy as the learned one."""
    with private_torch(seed=0):
        torch.set_num_threads(1)  # The episodes share out the cores.
        return run_controllers(scenario, controllers, seeds, control, policy and acting(policy))


def policy_of(run: PathLike | None) -> Frap | PublishedFrap:
    """A run's network, or else the shipped one."""
    weights = Weights.read(run or SHIPPED)
    policy = weights.build()
    if not isinstance(policy, Frap | PublishedFrap):
        raise UsageError(f"{run} is not a run of `relive traffic`: its network is not FRAP++.")
    return policy


def acting(policy: Policy) -> Act:
    """Requests the best of the phases that are open."""

    @torch.inference_mode()
    def act(seen: dict[str, Array]) -> Array:
        tensors = to_tensors(seen, policy.device)
        phases: Array = to_arrays(best_legal(policy(tensors), tensors["action_mask"]))
        return phases

    return act


def control_of(run: PathLike | None, given: dict[str, Any]) -> dict[str, Any]:
    """The settings of `Control` with which to use a run: its own, and over them those given."""
    is_own_file = run is not None and Path(run) != SHIPPED and Path(run).is_file()
    if run and is_own_file and "margin" not in given and not RunFolder.around(run).config.exists():
        raise UsageError(
            f"{run} holds only the network. The controller's sensors, margin and coefficients are "
            "in the run's config.toml: copy that beside it. To use the network with the shipped "
            f"coefficients, give --margin; new runs have {MARGIN}."
        )
    return sensing_of(run) | given


def sensing_of(run: PathLike | None) -> dict[str, Any]:
    """What a run's weights are used to seeing, how free their choice was, and its coefficients."""
    if run is None or Path(run) == SHIPPED:
        return {"margin": MARGIN}
    folder = RunFolder.around(run)
    trained = folder.read_config().env_args if folder.config.exists() else {}
    names = "interval", "reach", "routes", "holds", "margin", "coefficients"
    return {name: trained[name] for name in names if name in trained}
