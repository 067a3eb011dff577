"""Damped profiles, with the range that their errors allow."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qsoscan.errors import SetupError
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.species import REST_WAVE_OF
from qsoscan.plotting import MODEL, NAMED, panels
from qsoscan.products.observed import Span
from qsoscan.products.plots.labels import spaced
from qsoscan.products.plots.pixels import BLEND, UNFITTED_FOREST, VELOCITY_LABEL, FitPanel, add_key
from qsoscan.products.profiles import LY_ALPHA, LY_BETA, Origin, Profiles, core_kms

# Each line is drawn out to this many times the half-width of Ly-alpha's core, and at least this many km/s.
REACH = {LY_ALPHA: (5.0, 3500.0), LY_BETA: (1.2, 1200.0)}


def draw_dlas(profiles: Profiles, span_kms: Span | None) -> Figure:
    """Each of a spectrum's DLAs in a row: its Ly-alpha, and its Ly-beta."""
    observed, dlas = profiles.observed, profiles.tables["dlas"]
    if not dlas.size:
        raise SetupError(f"{observed.title} has no DLA in the catalog")
    has_beta = REST_WAVE_OF[LY_BETA] * (1 + dlas["z"]) > observed.wave[0]
    widths = [2.5, 1][: 1 + has_beta.any()]
    size = 12 / len(widths), 2.7 + 0.6 / dlas.size
    figure, axes = panels(dlas.size, len(widths), size, observed.title, width_ratios=widths)
    for dla, row, is_covered in zip(dlas, np.reshape(axes, (dlas.size, -1)), has_beta, strict=True):
        draw_damped(row[0], profiles, dla, LY_ALPHA, span_kms)
        if is_covered:
            draw_damped(row[1], profiles, dla, LY_BETA, span_kms)
        elif row.size > 1:
            row[1].set_visible(False)
    add_key(figure, VELOCITY_LABEL)
    return figure


def draw_damped(axis: Any, profiles: Profiles, dla: np.void, transition: str, span_kms: Span | None = None) -> None:
    """One line of a row of `dlas`. Where the forest was fitted, the model includes it."""
    observed, centre = profiles.observed, REST_WAVE_OF[transition] * (1 + dla["z"])
    cores, least_kms = REACH[transition]
    reach_kms = max(cores * core_kms(dla["log_nhi"]), least_kms)
    span_kms = span_kms or (-reach_kms, reach_kms)
    pixels = observed.pixels_about(centre, span_kms)
    panel = FitPanel(axis, observed, pixels, C_KMS * np.log(observed.wave[pixels] / centre))
    axis.set_xlim(span_kms)
    axis.locator_params("x", nbins=9 if transition == LY_ALPHA else 5)
    panel.draw_model(profiles.transmission(pixels, profiles.fitted))

    damped = profiles.fitted[profiles.fitted["origin"] == Origin.DLA]
    is_own = damped["z"] == dla["z"]
    bounds = np.repeat(damped[is_own][:1], 2)
    bounds["log_n"] += np.nan_to_num(dla["log_nhi_err"]) * np.array([-1, 1])
    weaker, stronger = profiles.transmission(pixels, bounds, separately=True)
    axis.fill_between(panel.x, weaker, stronger, color=MODEL, alpha=0.3, linewidth=0, label="Error of log N")
    alone = profiles.transmission(pixels, damped, separately=True)
    if profiles.absorbing(pixels, guesses=False)[0].size > 1:
        panel.draw_components(alone[is_own], NAMED, "Components")
    panel.draw_components(alone[~is_own], BLEND, "Blends")
    panel.draw_ticks(np.zeros(1), NAMED)
    panel.name(spaced(transition), UNFITTED_FOREST * profiles.is_unfitted_forest(centre))
    if transition == LY_ALPHA:
        title = f"DLA: z = {dla['z']:.4f}, log N(H I) = {dla['log_nhi']:.2f} ± {dla['log_nhi_err']:.2f}"
        title += f", probability {dla['probability']:.2f}" + f", system #{dla['system']}" * int(dla["system"] >= 0)
        axis.set_title(title, fontsize="medium", loc="left")
