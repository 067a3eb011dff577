"""Lines with damping wings that are too weak for `dlas`, or that its search let go.

A sliding window cannot find one: it fills the trough with ordinary lines, and the wings with broad ones. So each black
trough with room for wings is also fitted as one line, and the simpler explanation stands.
"""

import numpy as np
from scipy.ndimage import find_objects, label, uniform_filter1d

from qsoscan.physics.atomic import LYMAN_SERIES
from qsoscan.physics.components import Pixels, observed_transmission, shape_of
from qsoscan.physics.voigt import DAMPED_B_KMS
from qsoscan.search.components.decompose import decompose, unexplained
from qsoscan.search.components.model import Model
from qsoscan.search.components.region import join, other_lines

# A trough is where the lines transmit under this, if that is this wide.
BLACK_TRANSMISSION, MIN_TROUGH_KMS = 0.1, 130.0
# Its wings must fit under the flux, smoothed over this width and raised by this share for the continuum's error.
SMOOTHING_KMS, CONTINUUM_SLACK = 20.0, 0.04
# They are then tried if they would hold this column, and alone make this share of the trough,
MIN_LOG_NHI, MIN_TROUGH_SHARE = 18.2, 0.4
# and if this share of the pixels in which they transmit about a half have no more than this further optical depth.
MIN_CLEAN_SHARE, MAX_CLEAN_DEPTH = 0.25, 0.3
# The fit runs out to where the wings have this optical depth, or this far.
EDGE_DEPTH, MAX_REACH_KMS = 0.05, 2500.0
CENTRES_TRIED, MAX_LOG_NHI = 15, 22.0


def wing_strength(log_nhi: np.ndarray | float) -> np.ndarray:
    """The optical depth in Ly-alpha's damping wing, times the square of the distance in km/s."""
    unit = shape_of(LYMAN_SERIES[0], 0.0, 0.0)
    return 10.0**log_nhi * unit.depth * unit.damping / np.sqrt(np.pi)


def try_wings(model: Model) -> None:
    """Put a damped line in the model of a forest wherever that fits it better."""
    pixels = model.sightline.pixels
    troughs = find_objects(label(observed_transmission(pixels, model.tau) < BLACK_TRANSMISSION)[0])
    brightest = _brightest_flux(pixels)
    for low, high in (pixels.position[trough][[0, -1]] for trough in troughs):
        if high - low > MIN_TROUGH_KMS and (line := _widest_wings(pixels, brightest, low, high)).size:
            reach = min(np.sqrt(wing_strength(line["log_n"][0]) / EDGE_DEPTH), MAX_REACH_KMS)
            region = model.region(line["position"] + [[-reach], [reach]], [])
            before = model.lift(model.unrelated_in(region))
            before = before[np.argsort(before["position"])]
            outside = before[(before["position"] < low) | (before["position"] > high)]
            damped, plain = decompose(region, join(line, unexplained(outside, line))), decompose(region, before)
            model.place(damped.components if damped.cost < plain.cost else before)


def _brightest_flux(pixels: Pixels) -> np.ndarray:
    """The smoothed flux, less its noise."""
    size = max(round(SMOOTHING_KMS / np.median(np.diff(pixels.position))), 1)
    weight = np.maximum(uniform_filter1d(pixels.weight, size), 1e-6)
    return uniform_filter1d(pixels.weight * pixels.flux, size) / weight - 2 / np.sqrt(weight * size)


def _widest_wings(pixels: Pixels, brightest: np.ndarray, low: float, high: float) -> np.ndarray:
    """The strongest line that the flux around a trough allows, or none if the flux does not follow its wings."""
    near = slice(*np.searchsorted(pixels.position, [low - 3 * (high - low), high + 3 * (high - low)]))
    centres, flux = np.linspace(low, high, CENTRES_TRIED), brightest[near]
    squared_kms = (pixels.position[near] - centres[:, None]) ** 2
    depth = -np.log((flux / (1 + CONTINUUM_SLACK)).clip(1e-3, 1 - CONTINUUM_SLACK))
    strength = np.min(
        squared_kms * depth, axis=1, initial=float(wing_strength(MAX_LOG_NHI)), where=flux > BLACK_TRANSMISSION / 2
    )
    best = strength.argmax()
    log_nhi, trough_kms = (
        np.log10(strength[best] / wing_strength(0.0)),
        2 * np.sqrt(strength[best] / -np.log(BLACK_TRANSMISSION)),
    )
    wing = strength[best] / (squared_kms[best] + 1)
    is_half = (wing > 0.15) & (wing < 1.5) & (pixels.weight[near] > 0)
    is_clean = pixels.flux[near][is_half] > np.exp(-wing[is_half] - MAX_CLEAN_DEPTH)
    shows = (
        log_nhi > MIN_LOG_NHI
        and trough_kms > MIN_TROUGH_SHARE * (high - low)
        and is_clean.sum() > MIN_CLEAN_SHARE * is_half.sum()
    )
    return other_lines(np.array([[centres[best], log_nhi, np.log(DAMPED_B_KMS)]])[: int(shows)])
