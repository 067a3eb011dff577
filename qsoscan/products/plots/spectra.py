"""A spectrum, a system and a forest, as the search saw them."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qsoscan.catalog.schema import Tables
from qsoscan.errors import SetupError
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA
from qsoscan.physics.components import as_components, make_pixels, observed_transmission, optical_depth, position_of
from qsoscan.physics.species import REST_WAVE_OF
from qsoscan.physics.troughs import CIV_CENTRE
from qsoscan.physics.voigt import damped_transmission
from qsoscan.plotting import ACCENT, DATA, FAINT, MODEL, NAMED, panels
from qsoscan.products.observed import Observed

WAVE_LABEL = "Observed vacuum wavelength (Å)"
PANEL_PIXELS, PANEL_KMS, MAX_PANELS = 1600, 80_000.0, 4
FOREST_PANEL_KMS, MAX_FOREST_PANELS = 7000.0, 8
STACK_KMS, MAX_STACKED = 1000.0, 12
LABEL_BOX = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
Span = tuple[float, float]


def _damped(observed: Observed, dlas: np.ndarray) -> np.ndarray:
    profiles = (damped_transmission(observed.wave / (1 + z), log_nhi) for z, log_nhi in dlas[["z", "log_nhi"]].tolist())
    return np.prod([np.ones(observed.wave.size), *profiles], axis=0)


def _stretches(observed: Observed, span: Span, panel_kms: float, most: int) -> list[slice]:
    """The pixels of each panel."""
    first, stop = np.searchsorted(observed.wave, sorted(span))
    if stop - first < 2:
        raise SetupError(
            f"{observed.title} has no pixels there: it spans {observed.wave[0]:.0f}-{observed.wave[-1]:.0f} Å"
        )
    low, high = observed.wave[[first, stop - 1]]
    edges = np.geomspace(low, high, min(int(C_KMS * np.log(high / low) / panel_kms) + 1, most) + 1)
    return [slice(first, stop + 1) for first, stop in pairwise(np.searchsorted(observed.wave, edges).tolist())]


def _draw_pixels(axis: Any, x: np.ndarray, flux: np.ndarray, error: np.ndarray) -> None:
    """Averaged in groups where there are more than a panel can show."""
    factor = max(x.size // PANEL_PIXELS, 1)
    weight = np.nan_to_num((error / np.nanmedian(np.append(error, 1e-30))) ** -2.0)
    x, total, flux, variance = (
        values[: x.size // factor * factor].reshape(-1, factor).sum(axis=1)
        for values in (x / factor, weight, np.nan_to_num(weight * flux), np.nan_to_num((weight * error) ** 2))
    )
    total = np.where(total > 0, total, np.nan)
    axis.plot(x, flux / total, color=DATA, linewidth=0.5, drawstyle="steps-mid")
    axis.plot(x, np.sqrt(variance) / total, color=ACCENT, linewidth=0.6)
    axis.axhline(0, color=FAINT, linewidth=0.5)


def draw_spectrum(observed: Observed, tables: Tables, span: Span | None) -> Figure:
    stretches = _stretches(observed, span or (0, np.inf), PANEL_KMS, MAX_PANELS)
    figure, axes = panels(len(stretches), 1, (13, 2.4), observed.title)
    lines, dlas, damped = tables["lines"], tables["dlas"], _damped(observed, tables["dlas"])
    for axis, pixels in zip(axes, stretches, strict=True):
        wave, continuum = observed.wave[pixels], observed.continuum[pixels]
        _draw_pixels(axis, wave, observed.flux[pixels], observed.error[pixels])
        axis.plot(wave, continuum, color=MODEL, linewidth=1)
        axis.plot(wave, np.where(damped[pixels] < 0.98, continuum * damped[pixels], np.nan), color=NAMED, linewidth=1.2)
        noise = np.nan_to_num(np.nanmedian(np.append(observed.error[pixels], 0)))
        top = 1.45 * max(continuum.max(), np.median(continuum) + 2 * noise)
        axis.set(xlim=wave[[0, -1]], ylim=(-0.06 * top, top), ylabel="Flux")
        labels = [(one["wave"], one["transition"].decode().replace("_", " "), one["system"] >= 0) for one in lines]
        labels += [
            (LYMAN_ALPHA * (1 + z), f"DLA {log_nhi:.1f}", True) for z, log_nhi in dlas[["z", "log_nhi"]].tolist()
        ]
        _label_lines(axis, sorted(label for label in labels if wave[0] < label[0] < wave[-1]))
        for trough in tables["bals"][["v_max", "v_min"]].tolist():
            edges = CIV_CENTRE * (1 + observed.row["z_qso"]) * np.exp(-np.array(trough) / C_KMS)
            axis.axvspan(*edges, color=MODEL, alpha=0.1, linewidth=0)
    axes[-1].set_xlabel(WAVE_LABEL)
    return figure


def _label_lines(axis: Any, labels: list[tuple[float, str, bool]]) -> None:
    """Each name is moved along until it is clear of the one before."""
    (low, high), place = axis.get_xlim(), -np.inf
    for wave, name, is_named in labels:
        axis.axvline(wave, 0.7, 0.75, color=NAMED if is_named else FAINT, linewidth=0.8)
        if is_named and (place := max(wave, place + (high - low) / 140)) < high:
            axis.text(
                place, 0.76, name, transform=axis.get_xaxis_transform(), rotation=90, ha="center", size=6, color=NAMED
            )


def draw_system(
    observed: Observed, tables: Tables, system: int, most: int = MAX_STACKED, size: Span = (4.0, 1.3)
) -> Figure:
    """Draw a system's transitions one above another, in velocity about its surest ion."""
    ions = tables["absorbers"][tables["absorbers"]["system"] == system]
    ions = ions[np.argsort(-ions["ew_rest"] / ions["ew_rest_err"])]
    named = [
        *np.column_stack((ions["transition"], ions["transition2"])).ravel(),
        *tables["lines"]["transition"][tables["lines"]["system"] == system],
    ]
    names, z = [name.decode() for name in dict.fromkeys(named) if name][:most], ions["z"][0]
    columns = -(-len(names) // 6)
    title = f"{observed.title}\nsystem {system}: z = {z:.4f}, probability {ions['probability'].max():.2f}"
    figure, axes = panels(columns=columns, rows=-(-len(names) // columns), size=size, title=title, sharex=True)
    for axis, name in zip(axes, names, strict=False):
        velocity = C_KMS * np.log(observed.wave / (REST_WAVE_OF[name] * (1 + z)))
        near = np.abs(velocity) < 1.1 * STACK_KMS
        flux, error = (values[near] / observed.continuum[near] for values in (observed.flux, observed.error))
        _draw_pixels(axis, velocity[near], flux, error)
        axis.lines[0].set_linewidth(0.9)
        axis.axhline(1, color=MODEL, linewidth=0.8)
        axis.axvline(0, color=NAMED, linewidth=0.6, linestyle=":")
        axis.text(0.02, 0.12, name.replace("_", " "), transform=axis.transAxes, color=NAMED, bbox=LABEL_BOX)
        axis.locator_params("x", nbins=5)
        axis.set(xlim=(-STACK_KMS, STACK_KMS), ylim=(-0.1, 1.2 + min(2 * np.nanmedian(np.append(error, 0)), 1)))
    for axis in axes[len(names) :]:
        axis.set_visible(False)
    figure.supxlabel("Velocity (km/s)", fontsize="medium")
    return figure


def draw_forest(observed: Observed, tables: Tables, span: Span | None) -> Figure:
    runs, forest = tables["coverage"][tables["coverage"]["search"] == b"forest"], tables["forest"]
    if not runs.size:
        raise SetupError(f"the forest of {observed.title} was not fitted: that needs an echelle spectrum of it")
    stretches = _stretches(
        observed, span or (runs["wave_min"][0], runs["wave_max"][-1]), FOREST_PANEL_KMS, MAX_FOREST_PANELS
    )
    figure, axes = panels(len(stretches), 1, (13, 1.6), f"{observed.title}: {forest.size} components")
    components, damped = as_components(forest["z"], forest["log_nhi"], forest["b"]), _damped(observed, tables["dlas"])
    for axis, pixels in zip(axes, stretches, strict=True):
        wave, continuum = observed.wave[pixels], observed.continuum[pixels]
        _draw_pixels(axis, wave, observed.flux[pixels] / continuum, observed.error[pixels] / continuum)
        if wave.size > 2:
            seen = make_pixels(position_of(wave), continuum, continuum, float(observed.lsf_sigma_kms[pixels].mean()))
            model = observed_transmission(seen, optical_depth(seen.sample_position, components)) * damped[pixels]
            axis.plot(wave, model, color=MODEL, linewidth=0.8)
        axis.vlines(LYMAN_ALPHA * (1 + forest["z"]), 1.2, 1.32, color=NAMED, linewidth=0.8)
        axis.set(xlim=wave[[0, -1]], ylim=(-0.15, 1.4))
    axes[-1].set_xlabel(WAVE_LABEL)
    figure.supylabel("Normalised flux", fontsize="medium")
    return figure
