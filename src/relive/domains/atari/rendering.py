"""The colour screen, which ale-py's vector environment does not show."""

from collections.abc import Callable
from typing import Any

from gymnasium.vector import VectorWrapper

from relive.base.nested import Array
from relive.collect.vector import Vector

_WHOLE_SCREEN = {"img_height": 210, "img_width": 160, "grayscale": False, "stack_num": 1}
_FRAMES_PER_SECOND = 60


class WithScreen(VectorWrapper):
    """Plays every game twice, from the same seed: once for the agent and once for the viewer.

    The agent so gets exactly the frames that it was trained on.
    """

    def __init__(self, make: Callable[..., Vector], args: dict[str, Any]) -> None:
        super().__init__(make(**args))
        self._twin = make(**args | _WHOLE_SCREEN)
        frameskip = args.get("frameskip", 4)
        self.metadata = self.env.metadata | {"render_fps": _FRAMES_PER_SECOND / frameskip}

    @property
    def render_mode(self) -> str:  # type: ignore[override]
        return "rgb_array"

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        self._screens: Array = self._twin.reset(seed=seed, options=options)[0]
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Array) -> Any:
        self._screens = self._twin.step(actions)[0]
        return self.env.step(actions)

    def render(self) -> tuple[Any, ...]:
        # A console's pixel is about twice as wide as it is high.
        return tuple(self._screens[:, -1].repeat(2, axis=2))

    def close(self, **kwargs: Any) -> None:
        self._twin.close(**kwargs)
        self.env.close(**kwargs)
