"""A map of the routes."""

import io
import math
import warnings

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relive.base.nested import Array
from relive.domains.routing.formats.area import crosses_date_line
from relive.domains.routing.formats.visits import vehicle_names
from relive.domains.routing.problem import Problem, Solution

MAX_NAMED = 60


def draw(problem: Problem, solution: Solution, picture_format: str, creator: str) -> bytes:
    """The content of a picture file, in a format that matplotlib writes."""
    figure = Figure(figsize=(7, 6), layout="constrained")
    axes = figure.add_subplot()
    points = _lay_out(problem, axes)
    dot = float(np.clip(40 / math.sqrt(len(problem)), 0.5, 5))
    names = vehicle_names(problem, solution)
    for number, (route, kind) in enumerate(solution.driven()):
        path, color = points[problem.visits(route, kind)], colormaps["tab10"](number % 10)
        if len(solution.routes) > 10:  # the many legs to and from the depot would hide the rest
            axes.plot(*path.T, color=color, linewidth=0.4, alpha=0.4)
            path = path[1:-1]
        (line,) = axes.plot(*path.T, "o-", color=color, lw=max(0.4, dot / 3.5), markersize=dot)
        if 1 < len(solution.routes) <= 10:
            name = names[number][:20].replace("$", r"\$")
            line.set_label(name if problem.kinds[kind].name else f"route {name}")
        if len(problem) <= MAX_NAMED and len(path) > 1:
            arrow = {"arrowstyle": "-|>", "color": color, "mutation_scale": 16}
            axes.annotate("", path[:2].mean(axis=0), path[0], arrowprops=arrow)

    axes.plot(*points[problem.depots].T, "ks", markersize=8, label="depot")
    if problem.start is not None:
        axes.plot(*points[problem.start], "k^", markersize=9, label="start")
    if len(problem) <= MAX_NAMED:
        for stop, point in enumerate(points):
            name = problem.name(stop)[:30]
            axes.annotate(name, point, (5, 4), textcoords="offset points", size=7, parse_math=False)
    axes.margins(0.08)
    figure.legend(frameon=False, loc="outside lower center", ncols=6, fontsize=8)
    axes.set_title(problem.describe(solution), loc="left")

    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(picture, format=picture_format, dpi=120, metadata={"Creator": creator})
    return picture.getvalue()


def _lay_out(problem: Problem, axes: Axes) -> Array:
    """Label and scale the axes, and return the stops' places on them."""
    if not problem.on_globe:
        axes.set(xlabel="x", ylabel="y")
        axes.set_aspect("equal", adjustable="datalim")
        return problem.on_map
    longitude, latitude = problem.on_map.T
    if crosses_date_line(longitude):
        longitude = longitude % 360
    axes.set(xlabel="longitude", ylabel="latitude")
    axes.ticklabel_format(useOffset=False)
    axes.set_aspect(1 / max(0.1, math.cos(math.radians(latitude.mean()))), adjustable="datalim")
    return np.column_stack([longitude, latitude])
