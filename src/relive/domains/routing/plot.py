"""A map of the routes."""

import io
import math
import warnings

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relive.base.nested import Array
from relive.domains.routing.problem import Problem, Solution

MAX_NAMED = 60


def draw(problem: Problem, solution: Solution, picture_format: str) -> bytes:
    """The content of a picture file, in a format that matplotlib writes."""
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.add_subplot()
    points = _lay_out(problem, axes)
    dot = float(np.clip(40 / math.sqrt(len(problem)), 0.5, 5))
    for number, route in enumerate(solution.routes):
        path, color = points[problem.visits(route)], colormaps["tab10"](number % 10)
        if len(solution.routes) > 10:  # the many legs to and from the depot would hide the rest
            axes.plot(*path.T, color=color, linewidth=0.4, alpha=0.4)
            path = path[1:-1]
        axes.plot(*path.T, "o-", color=color, linewidth=max(0.4, dot / 3.5), markersize=dot)
        if len(problem) <= MAX_NAMED and len(path) > 1:
            arrow = {"arrowstyle": "-|>", "color": color, "mutation_scale": 16}
            axes.annotate("", path[:2].mean(axis=0), path[0], arrowprops=arrow)

    axes.plot(*points[problem.depot], "ks", markersize=8, label="depot")
    if problem.start is not None:
        axes.plot(*points[problem.start], "k^", markersize=9, label="start")
    if len(problem) <= MAX_NAMED:
        for stop, point in enumerate(points):
            name = problem.name(stop)[:30]
            axes.annotate(name, point, (5, 4), textcoords="offset points", size=7, parse_math=False)
    axes.margins(0.08)
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=2)
    axes.set_title(problem.describe(solution), loc="left")

    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(picture, format=picture_format, dpi=120)
    return picture.getvalue()


def _lay_out(problem: Problem, axes: Axes) -> Array:
    """Label and scale the axes, and return the stops' places on them."""
    assert problem.points is not None
    if not problem.unit:
        axes.set(xlabel="x", ylabel="y")
        axes.set_aspect("equal", adjustable="datalim")
        return problem.points
    latitude, longitude = np.degrees(problem.metric.points).T
    if np.ptp(longitude % 360) < np.ptp(longitude) - 1:  # the stops lie across the date line
        longitude = longitude % 360
    axes.set(xlabel="longitude", ylabel="latitude")
    axes.ticklabel_format(useOffset=False)
    axes.set_aspect(1 / max(0.1, math.cos(math.radians(latitude.mean()))), adjustable="datalim")
    return np.column_stack([longitude, latitude])
