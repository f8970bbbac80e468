"""What a method wants drawn, as plain numbers. ``runs.plots`` draws it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Curves(NamedTuple):
    """Lines over the positions 1, 2, 3 and so on."""

    title: str
    x_label: str
    lines: Mapping[str, Sequence[float]]
    logarithmic: bool = False


class Points(NamedTuple):
    title: str
    x_label: str
    y_label: str
    clouds: Mapping[str, tuple[Sequence[float], ...]]
    diagonal: bool = False
