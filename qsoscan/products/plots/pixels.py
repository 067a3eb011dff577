"""What the figures of spectra share: pixels, a model over them, and its residuals."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import maximum_filter1d

from qsoscan.errors import SetupError
from qsoscan.physics.atomic import C_KMS
from qsoscan.plotting import ACCENT, DATA, FAINT, MODEL, NAMED
from qsoscan.products.observed import Observed, Span
from qsoscan.products.profiles import VISIBLE_DEPTH

WAVE_LABEL, VELOCITY_LABEL, FLUX_LABEL = "Observed vacuum wavelength (Å)", "Velocity (km/s)", "Normalised flux"
UNFITTED_FOREST = "forest not modelled"
LABEL_BOX = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
BLEND, UNIDENTIFIED = "#b5569b", "0.5"
PANEL_PIXELS = 1600
# These are shares of the height that the flux has in a panel: for the ticks above it, and then the residuals.
TICK_HEIGHT, STRIP_HEIGHT = 0.12, 0.36
# The strip of residuals reaches this many sigma each way, of which so many are shaded.
STRIP_SIGMAS, SHADED_SIGMAS = 5.0, 2.0
# A panel may leave out zero if its lines and its noise are under these. It then shows at least the third depth.
MAX_ZOOMED_DEPTH, MAX_ZOOMED_NOISE, MIN_SHOWN_DEPTH = 0.3, 0.03, 0.1


def stretches(observed: Observed, span: Span, panel_kms: float, most: int) -> list[slice]:
    """The pixels of each panel."""
    first, stop = np.searchsorted(observed.wave, sorted(span))
    if stop - first < 2:
        raise SetupError(
            f"{observed.title} has no pixels there: it spans {observed.wave[0]:.0f}-{observed.wave[-1]:.0f} Å"
        )
    low, high = observed.wave[[first, stop - 1]]
    edges = np.geomspace(low, high, min(int(C_KMS * np.log(high / low) / panel_kms) + 1, most) + 1)
    ends = np.unique(np.searchsorted(observed.wave, edges)).tolist()  # a gap may hold a whole panel
    return [slice(first, stop + 1) for first, stop in pairwise(ends)]


def _grouped(x: np.ndarray, values: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same three, averaged in groups where there are more pixels than a panel can show."""
    factor = max(x.size // PANEL_PIXELS, 1)
    weight = np.nan_to_num((error / typical(error, 1.0)) ** -2.0) * np.isfinite(values)
    x, total, values, variance = (
        column[: x.size // factor * factor].reshape(-1, factor).sum(axis=1)
        for column in (x / factor, weight, np.nan_to_num(weight * values), np.nan_to_num((weight * error) ** 2))
    )
    total = np.where(total > 0, total, np.nan)
    return x, values / total, np.sqrt(variance) / total


def typical(values: np.ndarray, default: float = 0.0) -> float:
    """The median of those that are not masked."""
    values = values[np.isfinite(values)]
    return float(np.median(values)) if values.size else default


def draw_pixels(axis: Any, x: np.ndarray, flux: np.ndarray, error: np.ndarray, linewidth: float = 0.5) -> None:
    x, flux, error = _grouped(x, flux, error)
    axis.plot(x, flux, color=DATA, linewidth=linewidth, drawstyle="steps-mid", gid="flux")
    axis.plot(x, error, color=ACCENT, linewidth=0.6, gid="error")
    axis.axhline(0, color=FAINT, linewidth=0.5)


class FitPanel:
    """Normalised pixels against `x`, with ticks above them and then a strip of residuals."""

    def __init__(self, axis: Any, observed: Observed, pixels: slice, x: np.ndarray, may_zoom: bool = False) -> None:
        self.axis, self.x = axis, x
        self.flux, self.error = observed.normalised(pixels)
        noise, depth = typical(self.error), 1 - np.nanmin(self.flux, initial=1)
        is_zoomed = may_zoom and 0 < noise < MAX_ZOOMED_NOISE and depth < MAX_ZOOMED_DEPTH
        floor = 1 - max(1.5 * depth, MIN_SHOWN_DEPTH) if is_zoomed else -0.1 - min(noise, 0.3)
        self.ceiling = 1 + 0.07 * (1 - floor) + min(2.5 * noise, 1.0)
        self.height = self.ceiling - floor
        self.strip_centre = self.ceiling + self.height * (TICK_HEIGHT + STRIP_HEIGHT / 2)
        axis.set_ylim(floor, self.strip_centre + self.height * STRIP_HEIGHT / 2)
        ticks = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(floor, 1) if is_zoomed else (0, 0.5, 1)
        axis.set_yticks([tick for tick in ticks if floor <= tick < 1.001])

        draw_pixels(axis, x, self.flux, self.error, linewidth=0.9 if x.size < 500 else 0.6)
        below_strip = Rectangle((0, floor), 1, self.height * (1 + TICK_HEIGHT), transform=axis.get_yaxis_transform())
        for line in axis.lines:
            line.set_clip_path(below_strip)
        axis.axhline(1, color=FAINT, linewidth=0.6, zorder=0)

    def draw_model(self, model: np.ndarray, is_judged: np.ndarray | bool = True, is_guess: bool = False) -> None:
        """Residuals are drawn only for the pixels that `is_judged` marks."""
        style = {"label": "One-component guess", "linestyle": (0, (4, 1))} if is_guess else {"label": "Model"}
        self.axis.plot(self.x, model, color=MODEL, linewidth=1.0, zorder=3, gid="model", **style)
        x, residual, error = _grouped(self.x, np.where(is_judged, self.flux - model, np.nan), self.error)
        if np.isfinite(residual).any():
            scale = self.height * STRIP_HEIGHT / 2 / STRIP_SIGMAS
            band = self.strip_centre + scale * SHADED_SIGMAS * np.array([-1, 1])
            label = f"Residuals, ±{SHADED_SIGMAS:.0f}σ"  # noqa: RUF001
            self.axis.axhspan(*band, color=NAMED, alpha=0.15, linewidth=0, label=label)
            sigmas = (residual / error).clip(-STRIP_SIGMAS, STRIP_SIGMAS)
            self.axis.plot(
                x, self.strip_centre + scale * sigmas, color=DATA, linewidth=0.4, drawstyle="steps-mid", gid="residuals"
            )

    def draw_components(self, alone: np.ndarray, colour: str, label: str) -> None:
        """Each row of the (components, pixels) transmissions, where it absorbs."""
        absorbs = maximum_filter1d(alone < 1 - VISIBLE_DEPTH, 3, axis=1)
        curves = [
            np.column_stack((self.x, np.where(shown, one, np.nan)))[shown.argmax() : shown.size - shown[::-1].argmax()]
            for one, shown in zip(alone, absorbs, strict=True)
            if shown.any() and np.ptp(one) > VISIBLE_DEPTH  # not the far wing of a DLA
        ]
        if curves:
            self.axis.add_collection(
                LineCollection(curves, colors=colour, linewidths=0.6, zorder=2.5, label=label), autolim=False
            )

    def draw_ticks(self, x: np.ndarray, colour: str) -> None:
        x = x[(x >= self.x.min(initial=np.inf)) & (x <= self.x.max(initial=-np.inf))]
        top = self.ceiling + 0.7 * TICK_HEIGHT * self.height
        self.axis.vlines(x, self.ceiling, top, color=colour, linewidth=0.8, gid="ticks")

    def name(self, text: str, note: str = "") -> None:
        """The `text` goes in the lower left corner, and the `note` in the lower right."""
        style = {"transform": self.axis.transAxes, "bbox": LABEL_BOX, "zorder": 4, "in_layout": False}
        self.axis.text(0.012, 0.09, text, color=NAMED, **style)
        if note:
            self.axis.text(0.988, 0.09, note, color=DATA, ha="right", size="x-small", **style)


def add_key(figure: Figure, x_label: str) -> None:
    """A legend of all that the panels have labelled, with the names of the axes."""
    handles = {
        label: handle for axis in figure.axes for handle, label in zip(*axis.get_legend_handles_labels(), strict=True)
    }
    columns = min(len(handles), int(figure.get_figwidth() / 1.4))
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=columns, frameon=False, fontsize="small")
    for axis in figure.axes:
        if (place := axis.get_subplotspec()) and place.is_last_row():
            axis.set_xlabel(x_label)
    figure.supylabel(FLUX_LABEL, fontsize="medium")
