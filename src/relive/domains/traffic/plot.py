"""A picture of a comparison: delay by controller, and where the time is lost."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relive.base.files import SIGNATURE, atomic_write
from relive.domains.traffic.comparison import busiest_approaches

MAX_BYTES = 2**24
COLOURS = {
    "fixed": "#7f7f7f",
    "webster": "#cc79a7",
    "actuated": "#e69f00",
    "max_pressure": "#009e73",
    "learned": "#0072b2",
}


def plot(summary: dict[str, Any], path: Path) -> None:
    """Draw `Comparison.summary()` as the PNG, SVG or PDF that the path's suffix asks for."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    delays, approaches = figure.subplots(1, 2)
    figure.suptitle(summary["scenario"], parse_math=False, fontweight="bold")
    _draw_delays(delays, summary["controllers"])
    _draw_approaches(approaches, summary["controllers"])
    for axes in delays, approaches:
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        kind = path.suffix[1:].lower()
        figure.savefig(file, format=kind, dpi=100, metadata={"Creator": SIGNATURE})


def is_plot(path: Path) -> bool:
    """Whether relive drew this file. A PDF has its metadata at the end."""
    return path.stat().st_size <= MAX_BYTES and SIGNATURE.encode() in path.read_bytes()


def _draw_delays(axes: Axes, controllers: dict[str, Any]) -> None:
    for row, (name, figures) in enumerate(controllers.items()):
        axes.barh(row, figures["mean_delay"], 0.6, color=COLOURS[name])
        axes.plot(figures["delays"], [row] * len(figures["delays"]), "k.", markersize=5)
        axes.annotate(
            f"{figures['mean_delay']:.1f}",
            (figures["worst_delay"], row),
            xytext=(6, 0),
            textcoords="offset points",
            va="center",
        )
    axes.set_yticks(range(len(controllers)), list(controllers))
    axes.set_xlabel("Mean delay a vehicle (s); a dot for each seed")
    axes.margins(x=0.12)


def _draw_approaches(axes: Axes, controllers: dict[str, Any]) -> None:
    roads = busiest_approaches(controllers)
    rows, height = np.arange(len(roads)), 0.8 / len(controllers)
    for place, (name, figures) in enumerate(controllers.items()):
        hours = [figures["approaches"][road]["lost_hours"] for road in roads]
        axes.barh(rows - 0.4 + (place + 0.5) * height, hours, height, color=COLOURS[name])
    labels = [road if len(road) <= 24 else f"…{road[-23:]}" for road in roads]
    axes.set_yticks(rows, labels, parse_math=False)
    axes.set_xlabel("Vehicle-hours lost on the busiest approaches")
