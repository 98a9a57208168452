"""FRAP++ (Zang et al., 2020): phases compete in pairs, on the demand of the lanes they serve.

No weight depends on the number or the order of lanes or phases, so one set of weights controls
any signal. Both networks map the observation of `observation.py` to one value a phase.
"""

import torch
from gymnasium.spaces import Dict, Discrete
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from relive.domains.traffic.observation import BANDS, LANE_COLUMNS, TIMING_COLUMNS, Lane, Timing
from relive.policies.q_network import QPolicy


class Competition(nn.Module):
    """Scores each phase against each of its rivals, in the light of what the two share."""

    def __init__(self, demand: int, relation: int, width: int) -> None:
        super().__init__()
        # One layer over the joined pair, in two halves, so that each runs once a phase.
        self.own = nn.Linear(demand, width)
        self.rival = nn.Linear(demand, width, bias=False)
        self.relation = nn.Linear(relation, width)
        self.score = nn.Sequential(nn.Linear(width, width), nn.LeakyReLU(), nn.Linear(width, 1))

    def forward(self, demand: Tensor, relation: Tensor, exists: Tensor) -> Tensor:
        """From [B, P, demand], [B, P, P, relation] and [B, P] to the sum over rivals, [B, P]."""
        others = ~torch.eye(exists.shape[1], dtype=torch.bool, device=exists.device)
        pairs = self.own(demand)[:, :, None] + self.rival(demand)[:, None]
        scores: Tensor = self.score(leaky_relu(pairs) * leaky_relu(self.relation(relation)))
        return scores.squeeze(3).where(exists[:, :, None] & exists[:, None] & others, 0).sum(2)


class PublishedFrap(QPolicy):
    """The network of the MetaLight paper: 1,369 weights over each lane's count and light."""

    def __init__(self, observation_space: Dict, action_space: Discrete) -> None:
        super().__init__(action_space)
        self.count, self.light = nn.Linear(1, 4), nn.Embedding(2, 4)
        self.lane = nn.Linear(8, 16)
        self.overlap = nn.Embedding(2, 4)
        self.competition = Competition(demand=16, relation=4, width=20)

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        """`[batch, phases]` values."""
        timing = observation["phases"]
        serves = (observation["service"].sum(-1) > 0.5).float()
        green = (serves * timing[..., Timing.CURRENT, None]).sum(1).long()
        counts = observation["lanes"][..., Lane.VEHICLES : Lane.VEHICLES + BANDS].sum(-1, True)
        lanes = torch.cat([self.count(counts), self.light(green)], -1).sigmoid()
        demand = serves @ leaky_relu(self.lane(lanes)) / serves.sum(-1, True).clamp(min=1)
        overlap = self.overlap((serves @ serves.mT > 0).long())
        values: Tensor = self.competition(demand, overlap, timing[..., Timing.EXISTS] > 0)
        return values


class Frap(QPolicy):
    """FRAP++ over everything that the detectors report, with a separate value of the state.

    Demand is summed over lanes, since two queues press harder than one, and kept apart for greens
    that have the right of way, greens that yield, and lanes on which no turn is left blocking.
    """

    lane_scales: Tensor

    def __init__(self, observation_space: Dict, action_space: Discrete, width: int = 32) -> None:
        super().__init__(action_space)
        self.lane = nn.Sequential(
            nn.Linear(LANE_COLUMNS + 3 + TIMING_COLUMNS, 2 * width),
            nn.ReLU(),
            nn.Linear(2 * width, width),
            nn.LeakyReLU(),
        )
        self.phase = nn.Linear(3 * width + TIMING_COLUMNS, 2 * width)
        self.junction = nn.Linear(width + 1, 2 * width, bias=False)
        self.competition = Competition(demand=2 * width, relation=2, width=width)
        self.value = nn.Sequential(
            nn.Linear(5 * width + 1, 2 * width), nn.ReLU(), nn.Linear(2 * width, 1)
        )
        scales = torch.ones(LANE_COLUMNS)
        scales[[Lane.WAITED, Lane.FLOW, Lane.LENGTH, Lane.SPEED_LIMIT]] = torch.tensor(
            [1 / 10, 10, 1 / 100, 1 / 10]
        )
        self.register_buffer("lane_scales", scales, persistent=False)

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        """`[batch, phases]` values."""
        timing = observation["phases"]
        exists = timing[..., Timing.EXISTS]
        current = (
            torch.arange(timing.shape[0], device=timing.device),
            timing[..., Timing.CURRENT].argmax(1),
        )
        timing = torch.cat([timing[..., :2], (timing[..., 2:] / 4).log1p()], -1)
        protected, yielding = observation["service"].unbind(-1)
        served = protected + yielding
        greens = torch.stack([protected, yielding, served.square().square().square()], 2)

        demands = self._demands(observation["lanes"], greens[current].mT, timing[current])
        total, count = demands.sum(1) / 4, exists.sum(1, True)
        by_phase = (greens.flatten(1, 2) / 2 @ demands).view(*exists.shape, -1)
        junction = self.junction(torch.cat([total, count / 4], -1))
        phases = leaky_relu(self.phase(torch.cat([by_phase, timing], -1)) + junction[:, None])

        shared = served @ served.mT.contiguous() / served.sum(-1, True).clamp(min=0.1)
        wins = self.competition(phases, torch.stack([shared, shared.mT], -1), exists > 0)
        allowed = observation["action_mask"].float()
        advantages = (wins - (wins * allowed).sum(1, True) / allowed.sum(1, True)) / (count - 1)

        backlog = (observation["backlog"] / 10).log1p()
        summary = [phases[current], (phases * exists[..., None]).sum(1) / count, total, backlog]
        value = self.value(torch.cat(summary, -1))
        values: Tensor = 4 * value + advantages
        return values

    def _demands(self, lanes: Tensor, greens: Tensor, timing: Tensor) -> Tensor:
        """Each lane's readings, green and timing as [B, L, width]; zero for padding."""
        timing = timing[:, None].expand(-1, lanes.shape[1], -1)
        inputs = torch.cat([(lanes * self.lane_scales).log1p(), greens, timing], -1)
        demands: Tensor = self.lane(inputs)
        return demands.where(lanes[..., Lane.LENGTH, None] != 0, 0)
