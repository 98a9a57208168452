"""Where an observation keeps its action mask. These functions serve values and spaces alike."""

from collections.abc import Mapping

from relive.base.nested import Nested

MASK = "action_mask"
WRAPPED = "unmasked_observation"
"""Holds the observation of an environment that gives its mask through `action_masks()`."""
IDENTITY, STATE = "relive.agent", "relive.state"
"""Beside a `WRAPPED` observation in a game: whose turn it is, and the state for a critic."""


def join_mask(obs: Nested, mask: Nested) -> dict[str, Nested]:
    """An observation with the mask that came beside it."""
    return {MASK: mask, WRAPPED: obs}


def extended(obs: Nested, further: Mapping[str, Nested]) -> Nested:
    """An observation with `further` entries beside it. `as_given` and `mask_of` see no change."""
    if not further:
        return obs
    mask = mask_of(obs)
    return {**({} if mask is None else {MASK: mask}), WRAPPED: as_given(obs), **further}


def mask_of(obs: Nested) -> Nested | None:
    """The observation's mask, if it has one."""
    return obs[MASK] if _has(obs, MASK) else None


def as_given(obs: Nested) -> Nested:
    """The observation as the environment gave it: the inverse of `join_mask`."""
    return obs[WRAPPED] if _has(obs, WRAPPED) else obs


def _has(obs: Nested, key: str) -> bool:
    # `in` on a Gymnasium Dict space asks about membership of the space, hence `.keys()`.
    return isinstance(obs, Mapping) and key in obs.keys()  # noqa: SIM118
