"""Random shifts of images (Kostrikov et al., 2021), against learning their pixels by heart."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from relive.base import nested
from relive.base.nested import Nested
from relive.policies.inputs import is_image
from relive.policies.small_images import has_channels_last


class Shifts(NamedTuple):
    """One for each transition of a batch, or for each of its sequences."""

    down: Any
    right: Any
    """Both are `[count]` whole numbers of pixels, from `-most` to `most`."""
    most: int

    def apply(self, spaces: Nested, inputs: Nested) -> Nested:
        """Move the images among the inputs. Zeros move in: once centred, that is no change."""
        return nested.apply(
            lambda space, part: self._moved(part, space.shape) if is_image(space) else part,
            spaces,
            inputs,
        )

    def _moved(self, images: Tensor, shape: tuple[int, ...]) -> Tensor:
        height, width, channels = shape[-3:] if has_channels_last(shape) else (*shape[-2:], 1)
        count, most = len(self.down), self.most
        planes = images.reshape(count, -1, height, width, channels).movedim(4, 2)
        windows = nn.functional.pad(planes, [most] * 4).unfold(3, height, 1).unfold(4, width, 1)
        rows = torch.arange(count, device=images.device)
        chosen = windows[rows, :, :, most - self.down, most - self.right]
        return chosen.movedim(2, 4).reshape(images.shape)
