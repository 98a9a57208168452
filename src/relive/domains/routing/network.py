"""The pointer network: a small transformer over a view, which points from each row to the next."""

from typing import Any

import torch
from gymnasium import Space
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad, softplus

from relive.actions.build import Distribution, distribution
from relive.base.errors import UsageError
from relive.base.nested import Nested
from relive.domains.routing import view
from relive.domains.routing.view import CROWD, DESTINATION, FIRST_SLOT, ROWS, VEHICLE
from relive.policies.actor_critic import ActorCriticPolicy

WIDTH, LAYERS = 64, 3
FALLOFFS = (0.0, 1.0, 2.0, 4.0)  # Each head's attention falls with this power of the distance.
PULLS = (0.0, 4.0, 0.0, 2.0)  # It rises by this much along a link of the spanning trees.
INPUTS = 22
HIDDEN = 1e4  # subtracted from the scores of absent rows


class Pointer(ActorCriticPolicy):
    """Its features are the value, then a `[ROWS, ROWS]` table: how well a row is followed by each.

    The vehicle's row of that table holds the logits of the actions. With the full view, a score for
    each row follows: whether it belongs on the route under way.
    """

    falloffs: Tensor
    pulls: Tensor
    skips_absent_rows = False
    """Saves work on plain views, but a recording or an export cannot follow the data's shape."""

    def __init__(self, observation_space: Space[Any], action_space: Space[Any]) -> None:
        super().__init__()
        if "view" not in getattr(observation_space, "spaces", ()):
            raise UsageError("The network 'pointer' is for the environment relive/Route-v0.")
        self._action_space = action_space
        self.full_view = has_full_view(observation_space)
        self.embed = nn.Linear(INPUTS + view.FACTS * self.full_view, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm = nn.LayerNorm(WIDTH)
        self.point = nn.Linear(WIDTH, WIDTH)
        self.nearness = nn.Parameter(torch.ones(()))
        self.critic = nn.Linear(WIDTH, 1)
        nn.init.zeros_(self.critic.weight)
        nn.init.zeros_(self.critic.bias)
        self.register_buffer("falloffs", torch.tensor(FALLOFFS)[:, None, None], persistent=False)
        if self.full_view:
            self.trust = nn.Parameter(torch.ones(()))
            self.member = nn.Linear(WIDTH, 1)
            self.register_buffer("pulls", torch.tensor(PULLS)[:, None, None], persistent=False)

    def encode(self, obs: Nested) -> Tensor:
        """The features, in one row for each view."""
        rows = obs["view"].float()
        extras = (
            [obs["facts"].float(), obs["links"].float() / view.ALWAYS] if self.full_view else []
        )
        if not self.skips_absent_rows or self.full_view:
            features = self._encode(rows, *extras)
        else:
            # Views of like length go together, so that little work is spent on absent rows.
            lengths, order = (rows[:, :, CROWD] > 0).sum(1).sort(stable=True)
            groups = max(1, len(rows) // 64)
            parts = zip(rows[order].tensor_split(groups), lengths.tensor_split(groups), strict=True)
            encoded = [self._encode(part[:, : length[-1]]) for part, length in parts]
            features = torch.cat(encoded)[order.argsort()]
        return torch.cat([features[:, :1] * obs["scale"].reshape(-1, 1), features[:, 1:]], 1)

    def _encode(
        self, rows: Tensor, facts: Tensor | None = None, links: Tensor | None = None
    ) -> Tensor:
        count = rows.shape[1]
        x, y = rows[:, :, view.X], rows[:, :, view.Y]
        squares = (x[:, :, None] - x[:, None]).square() + (y[:, :, None] - y[:, None]).square()
        log_distance = 0.5 * (squares + 4e-4).log()
        present = rows[:, :, CROWD] > 0
        hidden = HIDDEN * (~present[:, None] | torch.eye(count, device=rows.device).bool())

        inputs = _inputs(rows, log_distance, hidden)
        bias = -self.falloffs * log_distance[:, None] - hidden[:, None]
        if facts is not None and links is not None:
            inputs, bias = torch.cat([inputs, facts], 2), bias + self.pulls * links[:, None]
        state = self.embed(inputs)
        for block in self.blocks:
            state = block(state, bias.flatten(0, 1))
        state = self.norm(state)

        query, key = self.point(state).chunk(2, -1)
        table = 0.2 * query @ key.mT - 3 * self.nearness * log_distance - hidden
        members = []
        if links is None:
            table = pad(table, (0, ROWS - count, 0, ROWS - count), value=-HIDDEN)
        else:
            table, members = table + 3 * self.trust * links, [self.member(state)[:, :, 0]]
        # Each row adds its share of the remaining length, which grows with its crowd.
        shares = (0.4 + 0.1 * self.critic(state)[:, :, 0]) * rows[:, :, CROWD].expm1().sqrt()
        return torch.cat([-shares.sum(1, keepdim=True), table.flatten(1), *members], 1)

    def value(self, features: Tensor) -> Tensor:
        """Minus the length that is left to go."""
        return features[:, 0]

    def distribution(self, features: Tensor, mask: Nested | None) -> Distribution:
        """Over the slots of the view."""
        return distribution(self._action_space, self.logits(features), mask)

    def logits(self, features: Tensor) -> Tensor:
        """`[batch, slots]`."""
        return table_of(features)[:, VEHICLE, FIRST_SLOT:]

    def hint_loss(self, features: Tensor, obs: Nested) -> Tensor:
        """The loss on the teacher's whole route through the view, forwards and backwards.

        That is some fifteen labels a step in place of one. With a capacity, the teacher also says
        which rows it puts on the route under way.
        """
        table, following = table_of(features), obs["successors"].long()
        forwards: Tensor = cross_entropy(table.flatten(0, 1), following.flatten(), ignore_index=-1)
        links = following[:, :, None] == torch.arange(ROWS, device=table.device)
        present = obs["view"][:, :, CROWD, None] > 0
        backwards: Tensor = (
            -table.where(present, -HIDDEN).log_softmax(1).where(links, 0).sum() / links.sum()
        )
        if not self.full_view:
            return forwards + backwards
        scores, members = features[:, -ROWS:], obs["members"].float()
        losses: Tensor = (softplus(scores) - members * scores).where(members >= 0, 0)
        return forwards + backwards + 2 * losses.mean()


def has_full_view(observation_space: Space[Any]) -> bool:
    """Whether the observations hold loads and spanning trees."""
    return "facts" in getattr(observation_space, "spaces", ())


def table_of(features: Tensor) -> Tensor:
    """`[batch, ROWS, ROWS]`."""
    return features[:, 1 : 1 + ROWS * ROWS].reshape(-1, ROWS, ROWS)


class Block(nn.Module):
    """Attention, then a feed-forward layer. Both add nothing at first."""

    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.feed_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.project = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.merge = nn.Linear(WIDTH, WIDTH, bias=False)
        self.expand = nn.Linear(WIDTH, 2 * WIDTH)
        self.contract = nn.Linear(2 * WIDTH, WIDTH, bias=False)
        nn.init.zeros_(self.merge.weight)
        nn.init.zeros_(self.contract.weight)

    def forward(self, state: Tensor, bias: Tensor) -> Tensor:
        """`bias` is added to the attention's scores."""
        heads = self.project(self.attention_norm(state)).unflatten(2, (3, len(FALLOFFS), -1))
        query, key, value = heads.permute(2, 0, 3, 1, 4).flatten(1, 2)
        # On so few rows, this beats torch's fused attention.
        weights = torch.baddbmm(bias, query, key.mT, alpha=query.shape[-1] ** -0.5).softmax(-1)
        mixed = (weights @ value).unflatten(0, (-1, len(FALLOFFS))).transpose(1, 2).flatten(2)
        state = state + self.merge(mixed)
        output: Tensor = state + self.contract(self.expand(self.feed_norm(state)).relu_())
        return output


def _inputs(rows: Tensor, log_distance: Tensor, hidden: Tensor) -> Tensor:
    """Bounded numbers for each row: where it lies, and where its two nearest rows do."""
    place, centre = rows[:, :, view.X : view.Y + 1], rows[:, :, view.CROWD_X : view.CROWD_Y + 1]
    from_vehicle, to_go = log_distance[:, :, VEHICLE], log_distance[:, :, DESTINATION]
    gaps, nearest = (log_distance + hidden).topk(2, largest=False)
    gaps = gaps.clamp(max=3)
    neighbors = [
        place.gather(1, index[:, :, None].expand(-1, -1, 2)) for index in nearest.unbind(2)
    ]
    lengths = [from_vehicle.exp(), to_go.exp() - to_go[:, :1].exp(), *gaps.exp().unbind(2)]
    columns = [
        rows[:, :, view.IS_VEHICLE : CROWD + 1],
        *(_compressed(offset) for offset in (place, centre - place)),
        *(_direction(offset) for offset in (place, *(other - place for other in neighbors))),
        torch.stack([from_vehicle, to_go, from_vehicle - gaps[:, :, 0]], 2).clamp(-6, 6),
        torch.stack(lengths, 2).clamp(-3, 3),
        gaps,
    ]
    return torch.cat(columns, 2)


def _norm(offset: Tensor) -> Tensor:
    return (offset[:, :, :1].square() + offset[:, :, 1:].square()).sqrt() + 1e-6


def _direction(offset: Tensor) -> Tensor:
    return offset / _norm(offset)


def _compressed(offset: Tensor) -> Tensor:
    """The same direction, and the logarithm of the length."""
    norm = _norm(offset)
    return offset * (norm.log1p().clamp(max=6) / norm)
