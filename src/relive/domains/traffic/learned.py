"""The learned controller in use: compared with the others, or filmed."""

import logging
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import islice
from pathlib import Path
from typing import Any

from relive.agents.animation import animation, require_format
from relive.base.errors import UsageError
from relive.base.files import PathLike
from relive.domains.traffic.coefficients import unadapted
from relive.domains.traffic.comparison import Act, Comparison, drive, run_controllers
from relive.domains.traffic.film import SideBySide
from relive.domains.traffic.loading import load_scenario
from relive.domains.traffic.process import Remote
from relive.domains.traffic.signals import Control
from relive.domains.traffic.verdicts import CONTROLLERS
from relive.runs.folder import RunFolder

SHIPPED = Path(__file__).with_name("weights.safetensors")
MARGIN = 0.1
"""The `Control.margin` under which a network trains. The shipped controller has 0: no network."""


def compare(
    scenario: PathLike,
    *,
    flow: PathLike | None = None,
    run: PathLike | None = None,
    seeds: int = 5,
    controllers: Sequence[str] = tuple(CONTROLLERS),
    end: float | None = None,
    **control: Any,
) -> Comparison:
    """Score the controllers on SUMO's seeds from 0 up. `control` holds settings of `Control`."""
    if not 1 <= seeds <= 1000:
        raise UsageError(f"seeds must be from 1 to 1000, not {seeds}.")
    loaded, limits = load_scenario(scenario, flow, end), Control(**control_of(run, control))
    with network_of(run, limits) if "learned" in controllers else nullcontext() as act:
        return run_controllers(loaded, controllers, range(seeds), limits, act)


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
    loaded, limits = load_scenario(scenario, flow, end), Control(**control_of(run, control))
    with (
        network_of(run, limits) as act,
        Remote(loaded, limits, seed) as simulation,
        closing(SideBySide(simulation, loaded, limits, seed, junction)) as film,
        animation(out, 10 / limits.interval) as add_frame,
    ):
        for notice in unadapted(simulation.call("signals"), limits.coefficients):
            logging.getLogger("relive").warning(notice)
        for _ in islice(drive(simulation, act), math.ceil(seconds / limits.interval)):
            add_frame(film.picture())


def network_of(run: PathLike | None, control: Control) -> AbstractContextManager[Act | None]:
    """A run's network in use, or else the shipped one. Nothing, where it would have no say."""
    if control.margin == 0 == sensing_of(run).get("margin"):
        return nullcontext()
    from relive.domains.traffic.networks import acting, policy_of

    return acting(policy_of(run or SHIPPED))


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
        return {"margin": 0}
    folder = RunFolder.around(run)
    trained = folder.read_config().env_args if folder.config.exists() else {}
    names = "interval", "reach", "routes", "holds", "margin", "coefficients"
    return {name: trained[name] for name in names if name in trained}
