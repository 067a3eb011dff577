"""A metal system's transitions, one above another in velocity."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qsoscan.catalog.schema import Flag
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.species import METAL_PHASE, NAMES, SPECIES_OF
from qsoscan.plotting import NAMED, panels
from qsoscan.products.observed import Span
from qsoscan.products.plots.dlas import draw_damped
from qsoscan.products.plots.labels import draw_marks, metal_labels, spaced
from qsoscan.products.plots.pixels import BLEND, UNFITTED_FOREST, VELOCITY_LABEL, FitPanel, add_key, typical
from qsoscan.products.profiles import LY_ALPHA, NEAR_KMS, Origin
from qsoscan.products.system import System, ion_of

MAX_ROWS, MAX_COLUMNS, PANEL_INCHES = 6, 3, (4.6, 1.65)
THUMBNAIL_PANELS, THUMBNAIL_INCHES = 3, (3.9, 1.15)
# Each side of the system gets this many km/s or this share of its extent, and so many resolution elements more.
MIN_FLANK_KMS, FLANK_SHARE, FLANK_FWHMS = 50.0, 0.2, 3.5


def draw_system(system: System, span_kms: Span | None = None) -> Figure:
    """Low ions come first, then high ones. Hydrogen goes before them: right across the top, if it is damped."""
    observed = system.profiles.observed
    has_hydrogen = not system.dlas.size and bool(observed.wave[0] < system.wave(LY_ALPHA) < observed.wave[-1])
    metals = sorted(system.transitions[: MAX_ROWS * MAX_COLUMNS - has_hydrogen], key=_place_in_stack)
    names = [LY_ALPHA] * has_hydrogen + metals
    columns = max(-(-len(names) // MAX_ROWS), 1 + (len(names) > 3))
    rows, top = -(-len(names) // columns), system.dlas.size
    size = (PANEL_INCHES[0] if columns > 1 else 7.0), PANEL_INCHES[1] + (0.7 + 0.9 * top) / (rows + top)
    figure, axes = panels(rows + top, columns, size, _title(system), height_ratios=[1.4] * top + [1] * rows)
    grid = np.reshape(axes, (rows + top, columns))
    for row, dla in enumerate(system.dlas):
        axis = figure.add_subplot(axes[0].get_gridspec()[row, :])
        draw_damped(axis, system.profiles, dla, LY_ALPHA)
    stack = grid[top:].T.ravel()
    for place, (axis, name) in enumerate(zip(stack, names, strict=False)):
        _draw_transition(axis, system, name, span_kms or velocity_range(system))
        axis.tick_params(labelbottom=(place + 1) % rows == 0 or place + 1 == len(names))
    for axis in (*grid[:top].ravel(), *stack[len(names) :]):
        axis.remove()
    add_key(figure, VELOCITY_LABEL)
    return figure


def draw_thumbnail(system: System) -> Figure:
    """Only its surest few lines."""
    names = system.transitions[:THUMBNAIL_PANELS]
    figure, axes = panels(len(names), 1, THUMBNAIL_INCHES, _title(system), sharex=True)
    for axis, name in zip(axes, names, strict=True):
        _draw_transition(axis, system, name, velocity_range(system))
    axes[-1].set_xlabel(VELOCITY_LABEL)
    return figure


def velocity_range(system: System) -> Span:
    """Wide enough for all its absorption, and for some continuum on each side at the spectrum's resolution."""
    low, high = system.extent()
    fwhm_kms = system.profiles.observed.fwhm_kms(system.wave(system.transitions[0]))
    flank = max(MIN_FLANK_KMS, FLANK_SHARE * (high - low)) + FLANK_FWHMS * fwhm_kms
    return low - flank, high + flank


def _title(system: System) -> str:
    about = f"system #{system.key}: z = {system.z:.5f}, probability {system.ions['probability'].max():.2f}"
    return f"{system.profiles.observed.title}\n{about}"


def _place_in_stack(transition: str) -> tuple[int, int]:
    index = NAMES.index(transition)
    return METAL_PHASE[SPECIES_OF[index]], index


def _draw_transition(axis: Any, system: System, transition: str, span_kms: Span) -> None:
    profiles, observed, centre = system.profiles, system.profiles.observed, system.wave(transition)
    fwhm_kms = observed.fwhm_kms(centre)  # so that wide pixels reach the edges
    pixels = observed.pixels_about(centre, (span_kms[0] - fwhm_kms / 2, span_kms[1] + fwhm_kms / 2))
    wave = observed.wave[pixels]
    panel = FitPanel(axis, observed, pixels, C_KMS * np.log(wave / centre), may_zoom=True)
    axis.set_xlim(span_kms)
    axis.locator_params("x", nbins=6)
    axis.axvline(0, color=NAMED, linewidth=0.6, linestyle=":", zorder=0)

    components, alone = profiles.absorbing(pixels)
    is_modelled, is_own = profiles.is_modelled(wave), components["ion"] == ion_of(transition)
    if transition == LY_ALPHA:  # but not the higher Lyman lines of other redshifts
        is_own &= np.abs(system.velocity(components["z"])) < np.abs(span_kms).max() + NEAR_KMS
    else:
        is_own &= system.owns(components)
    if is_own.any() or is_modelled.any():
        is_guess = not system.is_fitted and transition != LY_ALPHA
        panel.draw_model(profiles.transmission(pixels, components), is_modelled, is_guess)
    if components.size > 1:
        panel.draw_components(alone[is_own], NAMED, "Components")
        panel.draw_components(alone[~is_own], BLEND, "Blends")
    panel.draw_ticks(system.velocity(components["z"][is_own]), NAMED)

    is_metal = np.isin(components["origin"], (Origin.FITTED, Origin.GUESSED))
    labels = metal_labels(wave, components[is_metal], alone[is_metal], typical(panel.error))
    others = [one for one in labels if one.text != f"{spaced(transition)} #{system.key}"]
    draw_marks(axis, [one._replace(x=C_KMS * np.log(one.x / centre)) for one in others], panel.ceiling)
    notes = _measurement(system, transition), UNFITTED_FOREST * profiles.is_unfitted_forest(centre)
    panel.name(spaced(transition), "; ".join(filter(None, notes)))


def _measurement(system: System, transition: str) -> str:
    """The ion's column under its first transition, if that was fitted; or else the transition's own width."""
    for ion in system.ions[system.ions["ion"] == ion_of(transition)]:
        if system.is_fitted and ion["transition"].decode() == transition:
            if ion["flags"] & Flag.SATURATED:
                return f"log N > {ion['log_n']:.2f}"
            if ion["flags"] & Flag.UPPER_LIMIT:
                return "undetected"
            return f"log N = {ion['log_n']:.2f} ± {ion['log_n_err']:.2f}"
        for name, width in (("transition", "ew_rest"), ("transition2", "ew2_rest")):
            if not system.is_fitted and ion[name].decode() == transition:
                digits = 3 if ion[f"{width}_err"] < 0.03 else 2
                return f"W = {ion[width]:.{digits}f} ± {ion[f'{width}_err']:.{digits}f} Å"
    return ""
