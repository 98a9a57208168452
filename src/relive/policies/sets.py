"""The encoder of a padded sequence of items."""

import torch
from torch import Tensor, nn


class SetEncoder(nn.Module):
    """One MLP for every item, then the mean and the maximum over the items, and their count.

    It reads `[batch, max_items, 1 + values]`, whose first column marks the rows that hold an item
    (Zaheer et al., 2017). It starts indifferent to their order, and can learn what a place means.
    """

    def __init__(self, shape: tuple[int, ...], width: int = 64) -> None:
        super().__init__()
        max_items, columns = shape
        self.first = nn.Linear(columns, width)
        self.places = nn.Parameter(torch.zeros(max_items, width))
        self.second = nn.Linear(width, width)

    def forward(self, rows: Tensor) -> Tensor:
        present = rows[:, :, :1]
        items = self.second((self.first(rows) + self.places).relu()).relu() * present
        count = present.sum(1)
        size = (1 + count).log() - 1  # Not 0 for no items, or only biases could learn that case.
        return torch.cat([items.sum(1) / count.clamp(min=1), items.amax(1), size], 1)
