"""Rounds of rollouts on one scenario, each on traffic of its own."""

from concurrent.futures import ThreadPoolExecutor

from relive.base.cores import usable_cores
from relive.base.errors import UsageError
from relive.base.nested import Array
from relive.domains.traffic.actor_critic import TEMPERATURE, Evidence, evidence_of
from relive.domains.traffic.process import Remote
from relive.domains.traffic.rollouts import Rollout
from relive.domains.traffic.scenario import Scenario
from relive.domains.traffic.signals import Control, Signal

ROLLOUTS = 4
"""Episodes in a round."""


class Rounds:
    """Gathers the evidence from which `actor_critic` learns."""

    def __init__(self, scenario: Scenario, control: Control) -> None:
        self.scenario, self.control = scenario, control
        with Remote(scenario, control, seed=0) as simulation:
            self.signals: list[Signal] = simulation.call("signals")
            self.notices: list[str] = simulation.call("notices")
            if not self.signals:
                raise UsageError(f"{scenario.name}: No signal can be controlled. {self.notices[0]}")
            self.seconds: float = simulation.call("duration")
            self._neighbours = simulation.call("neighbours")

    def play(self, table: Array, seed: int, rollouts: int = ROLLOUTS) -> Evidence:
        """The rollouts have the same traffic, and differ only in the phases that they draw."""

        def rollout(number: int) -> Rollout:
            with Remote(self.scenario, self.control, seed) as simulation:
                draws = seed * rollouts + number
                result: Rollout = simulation.call("roll_out", table, TEMPERATURE, draws)
                return result

        with ThreadPoolExecutor(usable_cores()) as pool:
            played = list(pool.map(rollout, range(rollouts)))
        return evidence_of(played, self._neighbours, self.control.interval)
