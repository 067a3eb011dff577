"""A whole spectrum, with its continuum and the names of its lines."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from qsoscan.catalog.schema import Tables
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA
from qsoscan.physics.troughs import CIV_CENTRE
from qsoscan.plotting import FAINT, MODEL, NAMED, panels
from qsoscan.products.guesses import surest_first
from qsoscan.products.observed import Span
from qsoscan.products.plots.labels import Label, colour_of, draw_labels, label_of, spaced, strongest_of_each
from qsoscan.products.plots.pixels import PANEL_PIXELS, WAVE_LABEL, draw_pixels, stretches, typical
from qsoscan.products.profiles import Origin, Profiles

PANEL_KMS, MAX_PANELS = 80_000.0, 4
# The names start at this share of a panel's height, and the model is drawn where it absorbs this share of the light.
LABEL_BASE, MIN_DRAWN_DEPTH = 0.68, 0.02


def draw_spectrum(profiles: Profiles, span: Span | None) -> Figure:
    observed, tables = profiles.observed, profiles.tables
    parts = stretches(observed, span or (0, np.inf), PANEL_KMS, MAX_PANELS)
    figure, axes = panels(len(parts), 1, (13, 2.9 + 0.4 / len(parts)), observed.title)
    unnamed, labels, systems = tables["lines"]["wave"][tables["lines"]["system"] < 0], _labels(tables), set()
    for axis, pixels in zip(axes, parts, strict=True):
        wave, continuum = observed.wave[pixels], observed.continuum[pixels]
        draw_pixels(axis, wave, observed.flux[pixels], observed.error[pixels])
        axis.plot(wave, continuum, color=MODEL, linewidth=1)
        # Narrow profiles would only hide pixels that are drawn in groups.
        is_drawn = (profiles.fitted["origin"] == Origin.DLA) | (wave.size < 2 * PANEL_PIXELS)
        model = profiles.transmission(pixels, profiles.fitted[is_drawn])
        axis.plot(wave, np.where(model < 1 - MIN_DRAWN_DEPTH, continuum * model, np.nan), color=NAMED, linewidth=1)
        top = max(continuum.max(), np.median(continuum) + 2 * typical(observed.error[pixels])) / (LABEL_BASE - 0.06)
        axis.set(xlim=wave[[0, -1]], ylim=(-0.06 * top, top), ylabel="Flux")
        shown = [label for label in labels if wave[0] < label.x < wave[-1]]
        systems |= {label.system for label in shown}
        draw_labels(axis, shown, LABEL_BASE)
        ticks = unnamed[(unnamed > wave[0]) & (unnamed < wave[-1])], LABEL_BASE - 0.08, LABEL_BASE - 0.04
        axis.vlines(*ticks, transform=axis.get_xaxis_transform(), color=FAINT, linewidth=0.8)
        for trough in tables["bals"][["v_max", "v_min"]].tolist():
            edges = CIV_CENTRE * (1 + observed.row["z_qso"]) * np.exp(-np.array(trough) / C_KMS)
            axis.axvspan(*edges, color=MODEL, alpha=0.1, linewidth=0)
    axes[-1].set_xlabel(WAVE_LABEL)
    _list_systems(figure, tables["absorbers"], sorted(systems - {-1}))
    return figure


def _labels(tables: Tables) -> list[Label]:
    lines = tables["lines"][tables["lines"]["system"] >= 0][["wave", "transition", "system", "snr"]].tolist()
    dlas = tables["dlas"][["z", "log_nhi", "system"]].tolist()
    return [
        *strongest_of_each(label_of(wave, spaced(name.decode()), system, snr) for wave, name, system, snr in lines),
        *(label_of(LYMAN_ALPHA * (1 + z), f"DLA {log_nhi:.1f}", system, np.inf) for z, log_nhi, system in dlas),
    ]


def _list_systems(figure: Figure, absorbers: np.ndarray, systems: list[int]) -> None:
    """A legend of the keys that the labels give."""
    absorbers = surest_first(absorbers)
    handles = [
        Line2D([], [], color=colour_of(key), label=f"#{key}: z = {absorbers['z'][absorbers['system'] == key][0]:.4f}")
        for key in systems
    ]
    if handles:
        style = {"frameon": False, "fontsize": "small", "labelcolor": "linecolor", "handlelength": 0.8}
        figure.legend(handles=handles, loc="outside lower center", ncols=min(len(handles), 8), **style)
