"""The names of lines, each with the key of its system."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from qsoscan.physics.species import NAMES
from qsoscan.plotting import DATA
from qsoscan.products.plots.pixels import LABEL_BOX
from qsoscan.products.profiles import line_waves

# Neighbouring keys get colours that are far apart, and none is that of the model or of the error.
SYSTEM_COLOURS = ("#0072b2", "#a6361c", "#6a3d9a", "#1b7837", "#c51b7d", "#8c6d1f", "#00868b", "#4d4d4d")
FONT_POINTS = 6.5
# A metal line of a model is named if it absorbs this share of the light, or more in a noisy spectrum.
MIN_NAMED_DEPTH = 0.03


class Label(NamedTuple):
    x: float
    text: str
    system: int  # or -1
    strength: float  # the strongest are kept where there is no room for all


def spaced(transition: str) -> str:
    """`CIV_1548` as `C IV 1548`."""
    return re.sub(r"(?<=.)(?=[IVX]+_)", " ", transition, count=1).replace("_", " ")


def colour_of(system: int) -> str:
    return SYSTEM_COLOURS[system % len(SYSTEM_COLOURS)] if system >= 0 else DATA


def label_of(x: float, name: str, system: int, strength: float) -> Label:
    return Label(x, f"{name} #{system}" if system >= 0 else name, system, strength)


def strongest_of_each(labels: Iterable[Label]) -> list[Label]:
    """One label for each text, as a line of several features or components needs only one."""
    return list({label.text: label for label in sorted(labels, key=lambda label: label.strength)}.values())


def metal_labels(wave: np.ndarray, metals: np.ndarray, alone: np.ndarray, noise: float) -> list[Label]:
    """The lines that some components make in these pixels, given their (components, pixels) transmissions."""
    owner, transition, centre = line_waves(metals)
    inside = (centre > wave.min(initial=np.inf)) & (centre < wave.max(initial=0))
    owner, transition, centre = owner[inside], transition[inside], centre[inside]
    depth = 1 - alone[owner, np.searchsorted(wave, centre)]
    return strongest_of_each(
        label_of(centre[line], spaced(NAMES[transition[line]]), int(metals["system"][owner[line]]), depth[line])
        for line in np.flatnonzero(depth > max(MIN_NAMED_DEPTH, noise))
    )


def draw_labels(axis: Any, labels: list[Label], base: float) -> None:
    """Upright names that start at the height `base`, as a share of the panel.

    They are moved apart as little as will clear them of each other, and each is joined to its line.
    """
    low, high = axis.get_xlim()
    room = int(_width_points(axis) / (1.15 * FONT_POINTS))
    labels = sorted(sorted(labels, key=lambda label: -label.strength)[:room])
    if not labels:
        return
    gap = (high - low) / room
    offsets = gap * np.arange(len(labels))
    starts = isotonic_regression(np.array([label.x for label in labels]) - offsets).x
    places = starts.clip(low + gap / 2, high - gap / 2 - offsets[-1]) + offsets
    transform = axis.get_xaxis_transform()
    for label, place in zip(labels, places, strict=True):
        style = {"color": colour_of(label.system), "transform": transform, "in_layout": False, "zorder": 4}
        axis.plot([label.x, label.x, place], [base - 0.08, base - 0.04, base], linewidth=0.6, **style)
        axis.text(place, base + 0.01, label.text, rotation=90, ha="center", size=FONT_POINTS, **style)


def draw_marks(axis: Any, labels: list[Label], y: float) -> None:
    """Level names at the height `y`, for panels too low for upright ones. One that would cover another is left out."""
    low, high = axis.get_xlim()
    per_letter = (high - low) * 0.62 * FONT_POINTS / _width_points(axis)
    taken: list[tuple[float, float]] = []
    for label in sorted(labels, key=lambda label: -label.strength):
        half = per_letter * len(label.text) / 2
        x = min(max(label.x, low + half), high - half)
        if all(abs(x - other) > half + other_half for other, other_half in taken):
            taken.append((x, half))
            style = {"color": colour_of(label.system), "size": FONT_POINTS, "bbox": LABEL_BOX}
            axis.text(x, y, label.text, ha="center", va="bottom", zorder=4, in_layout=False, **style)


def _width_points(axis: Any) -> float:
    """Roughly, as the figure is not laid out until it is saved."""
    share = len(axis.get_subplotspec().colspan) / axis.get_gridspec().ncols
    return 0.87 * 72 * axis.figure.get_figwidth() * share
