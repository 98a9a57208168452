"""Pictures of a junction under its existing plan, beside the same traffic under a controller."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from relive.base.errors import UsageError, suggest
from relive.base.nested import Array
from relive.domains.traffic.process import Remote
from relive.domains.traffic.scenario import Scenario
from relive.domains.traffic.scene import RADIUS, Junction, Shape, Snapshot
from relive.domains.traffic.signals import Control, Signal

_SIDE, _CAPTION, _GAP = 400, 48, 8
_PIXELS = _SIDE / (2 * RADIUS)  # To a metre.
_LIGHTS = {"G": "#00d26a", "g": "#1c8f55", "y": "#ffd200", "Y": "#ffd200"}
_GROUND, _ROAD, _RED, _MOVING, _STANDING = "#e9ece5", "#4a4f55", "#ff3b30", "#ffffff", "#59b8ff"


class SideBySide:
    """Runs the existing plan on the same seed as a controlled episode, and draws the two."""

    def __init__(
        self,
        controlled: Remote,
        scenario: Scenario,
        control: Control,
        seed: int,
        signal: str | None,
    ) -> None:
        """Draws `signal`, or else the one with most lanes."""
        signals: list[Signal] = controlled.call("signals")
        known = [each.id for each in sorted(signals, key=lambda each: -len(each.lanes))]
        if not known:
            raise UsageError(f"No signal can be controlled. {controlled.call('notices')[0]}")
        if signal is not None and signal not in known:
            raise UsageError(f"There is no controlled signal '{signal}'. {suggest(signal, known)}")
        self._controlled = controlled
        self._existing = Remote(scenario, control, seed, own_plans=True)
        self._junction: Junction = controlled.call("junction", signal or known[0])
        self._panels = [_Panel(self._junction, title) for title in ("Existing plan", "Learned")]
        self._seconds = 0.0

    def picture(self) -> Array:
        """`[height, width, 3]`, at the time that the controlled episode has reached."""
        now: Snapshot = self._controlled.call("snapshot", self._junction)
        self._existing.send("run_programmes", now.seconds - self._seconds)
        self._seconds = now.seconds
        snapshots = self._existing.call("snapshot", self._junction), now
        both = Image.new("RGB", (2 * _SIDE + _GAP, _SIDE + _CAPTION), "white")
        for place, (panel, snapshot) in enumerate(zip(self._panels, snapshots, strict=True)):
            both.paste(panel.draw(snapshot), (place * (_SIDE + _GAP), 0))
        return np.asarray(both)

    def close(self) -> None:
        """End the existing plan's episode."""
        self._existing.close()


class _Panel:
    def __init__(self, junction: Junction, title: str) -> None:
        self._junction, self._title = junction, title
        self._fonts = ImageFont.load_default(17), ImageFont.load_default(13)
        self._roads = Image.new("RGB", (_SIDE, _SIDE + _CAPTION), _GROUND)
        pen = ImageDraw.Draw(self._roads)
        for shape, width in junction.lanes:
            pen.line(self._on_page(shape), _ROAD, math.ceil(width * _PIXELS) + 1, "curve")
        self._seconds = self._stood = 0.0

    def draw(self, now: Snapshot) -> Image.Image:
        image = self._roads.copy()
        pen = ImageDraw.Draw(image)
        for index, shape in self._junction.links:
            if colour := _LIGHTS.get(now.state[index]):
                pen.line(self._on_page(shape), colour, 2)
        for x, y, heading, length, speed in now.vehicles:
            east, north = math.sin(math.radians(heading)), math.cos(math.radians(heading))
            body = (x, y), (x - length * east, y - length * north)
            pen.line(self._on_page(body), _STANDING if speed < 1 else _MOVING, 5)
        # A lane shows the most that any of its turns may do.
        for index, shape in sorted(self._junction.links, key=lambda k: now.state[k[0]] in _LIGHTS):
            pen.circle(self._on_page(shape)[0], 3.5, _LIGHTS.get(now.state[index], _RED))
        for centre in self._on_page(tuple(map(tuple, now.pedestrians))):
            pen.circle(centre, 2.5, "#e05cff", "white")

        standing = int((now.vehicles[:, 4] < 1).sum())
        self._stood += standing * (now.seconds - self._seconds) / 60
        self._seconds = now.seconds
        clock = "{}:{:02}".format(*divmod(int(now.seconds), 60))
        pen.rectangle((0, 0, _SIDE, _CAPTION), "white")
        pen.text((6, 4), self._title, "black", self._fonts[0])
        pen.text((_SIDE - 6, 4), clock, "black", self._fonts[0], "ra")
        figures = f"{standing} standing (blue), {self._stood:.0f} vehicle-minutes so far"
        pen.text((6, 28), figures, "#444444", self._fonts[1])
        return image

    def _on_page(self, shape: Shape) -> list[tuple[float, float]]:
        east, north = self._junction.centre
        middle = _SIDE / 2
        return [
            (middle + (x - east) * _PIXELS, _CAPTION + middle - (y - north) * _PIXELS)
            for x, y in shape
        ]
