"""Pictures of a run. Matplotlib is imported on first use, and never through pyplot."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cllight.files import atomic_write
from cllight.pictures import Curves, Points

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def new_figure(title: str, x_label: str, y_label: str = "") -> tuple["Figure", Any]:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams["text.parse_math"] = False  # a dollar sign in a user's name is text
    matplotlib.rcParams["axes.formatter.use_mathtext"] = False
    figure = Figure(figsize=(6.4, 4.4), dpi=100)
    figure.subplots_adjust(left=0.12, right=0.96, bottom=0.12, top=0.92)
    return figure, figure.add_subplot(title=title, xlabel=x_label, ylabel=y_label)


def draw_matrix(matrix: Sequence[Sequence[float | None]]) -> "Figure":
    count = len(matrix)
    figure, axes = new_figure("Test accuracy (%)", "tested on task", "after learning task")
    grid = np.array([[*row, *[np.nan] * (count - len(row))] for row in matrix], dtype=float)
    image = axes.imshow(grid, vmin=0, vmax=100, extent=(0.5, count + 0.5, count + 0.5, 0.5), aspect="auto")
    axes.locator_params(integer=True, min_n_ticks=1)
    if count > 12:
        figure.colorbar(image)
        return figure
    for (row, column), value in np.ndenumerate(grid):
        if not np.isnan(value):
            colour = "black" if value > 55 else "white"
            axes.text(column + 1, row + 1, f"{value:.1f}", ha="center", va="center", color=colour, size=9)
    return figure


def draw(picture: Curves | Points) -> "Figure":
    return _draw_curves(picture) if isinstance(picture, Curves) else _draw_points(picture)


def _draw_points(points: Points) -> "Figure":
    figure, axes = new_figure(points.title, points.x_label, points.y_label)
    for label, (x, y) in points.clouds.items():
        axes.scatter(x, y, s=4 if len(x) > 200 else 24, alpha=0.6, label=label)
    if points.diagonal:
        axes.axline((0, 0), slope=1, color="black", linewidth=0.6)
    if any(points.clouds):
        axes.legend(fontsize=8)
    axes.grid(alpha=0.3)
    return figure


def _draw_curves(curves: Curves) -> "Figure":
    figure, axes = new_figure(curves.title, curves.x_label)
    for label, values in curves.lines.items():
        axes.plot(range(1, len(values) + 1), values, label=label, marker="o" if len(values) <= 25 else None)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    if curves.logarithmic:
        use_log_scale(axes.yaxis)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8, ncols=1 + len(curves.lines) // 11)
    return figure


def use_log_scale(axis: Any) -> None:
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _stamp(path: Path) -> str:
    return f"cllight, as {path.name}"


def is_run_picture(path: Path) -> bool:
    """Whether ``save_figure`` wrote this file under this name. A user's own picture, or renamed copy, is not."""
    from PIL import Image

    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get("Software") == _stamp(path)
    except (OSError, Image.DecompressionBombError):
        return False


def save_figure(figure: "Figure", path: Path, software: str | None = None) -> bytes:
    """Write a PNG, and return its bytes. ``software`` is a mark by which to know the file again."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a class name in a script that the font lacks
        figure.savefig(buffer, format="png", metadata={"Software": software or _stamp(path)})
    with atomic_write(path) as stream:
        stream.write(buffer.getvalue())
    return buffer.getvalue()
