"""The continuum across an echelle forest: an upper envelope of the flux, which the network then corrects."""

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from qsoscan.physics.atomic import LYMAN_ALPHA
from qsoscan.physics.components import redshift_of, wave_of
from qsoscan.search.config import ForestConfig
from qsoscan.search.forest.detections import run_network
from qsoscan.search.forest.pixels import Forest
from qsoscan.search.inference import Networks
from qsoscan.whittaker import whittaker_smooth

# The log of the continuum is linear between knots this far apart, which is far finer than any emission line.
KNOT_KMS = 100.0
# The rms change of its slope from knot to knot, by rest wavelength: most on the Ly-beta and Ly-alpha emission lines.
BENDING = (
    (1005.0, 1.2e-3),
    (1026.0, 2.5e-3),
    (1040.0, 2.0e-3),
    (1052.0, 5e-4),
    (1165.0, 5e-4),
    (1195.0, 2.0e-3),
    (1215.0, 1e-2),
)
# The weight of a knot with no data, which keeps the smoother solvable.
MIN_KNOT_WEIGHT = 1e-6

# The envelope follows the peaks of the flux, once that is smoothed by a Gaussian about as wide as a line.
PEAK_SMOOTHING_KMS = 22.0
# A peak is the highest flux in a window this wide. A wider one bridges more absorption, and follows emission less well.
PEAK_WINDOW_KMS = 700.0
# Noise raises a maximum by about this many sigma, which are taken off.
PEAK_BIAS_SIGMA = 2
# Pixels with under this share of the typical weight are too noisy to make a peak, unless it is this significant.
MIN_WEIGHT_SHARE, CLEAR_PEAK_SIGMA = 0.1, 10.0
# The fractional scatter that is allowed to the peaks. A larger one gives a stiffer envelope.
PEAK_SCATTER = 0.12
# A peak that lies this share below the envelope may still be unabsorbed.
UNABSORBED_DEPTH = 0.03
# Beyond that, its weight falls by a factor e for each such depth,
ABSORBED_DEPTH_SCALE = 0.1
# but to no less than this share.
MIN_PEAK_WEIGHT = 1e-4
# The weights depend on the envelope, so the two are iterated.
ENVELOPE_PASSES = 4

# The network judges a continuum best when it is nearly right, so it is asked again after its first correction.
# A distant forest's envelope is far too low, and takes longer. These are redshifts of its middle, and the passes.
NETWORK_PASSES = ((4.0, 2), (4.7, 10))
MIDDLE_REST = 1120.0
# Its estimates are independent only this far apart.
KNOTS_PER_ESTIMATE = 8


def fit_forest_continuum(networks: Networks, forest: Forest, config: ForestConfig) -> np.ndarray:
    """The continuum on the forest's pixels, in its unit of flux.

    It starts as the upper envelope. The network says where the lines really start from, and how sure it is, and the
    continuum becomes the smooth curve through those estimates.
    """
    continuum, knots = upper_envelope(forest), knot_positions(forest)
    seen = np.interp(knots, forest.position, forest.weight > 0)
    middle_z = np.minimum(MIDDLE_REST / LYMAN_ALPHA * (1 + forest.z_qso) - 1, redshift_of(forest.position[-1]))
    for _ in range(round(np.interp(middle_z, *np.transpose(NETWORK_PASSES)))):
        outputs = run_network(networks, forest, continuum, config)
        correction, error = (np.interp(knots, outputs.cell_positions, one) for one in outputs.continuum_correction())
        estimate = np.interp(knots, forest.position, np.log(continuum)) + correction
        smoothed = _smooth(forest, estimate, seen / error**2 / KNOTS_PER_ESTIMATE + MIN_KNOT_WEIGHT)
        continuum = np.exp(np.interp(forest.position, knots, smoothed))
    return continuum


def upper_envelope(forest: Forest) -> np.ndarray:
    """A first continuum, on the forest's pixels: a smooth curve over the highest stretches of flux."""
    knots = knot_positions(forest)
    peaks = np.interp(knots, forest.position, _running_peaks(forest))
    log_peaks = np.log(np.where(peaks > 0, peaks, peaks.max()))
    weight = full_weight = (peaks > 0) / PEAK_SCATTER**2 + MIN_KNOT_WEIGHT
    for _ in range(ENVELOPE_PASSES):
        log_envelope = _smooth(forest, log_peaks, weight)
        shortfall = np.minimum(log_peaks - log_envelope + UNABSORBED_DEPTH, 0)
        weight = full_weight * np.maximum(np.exp(shortfall / ABSORBED_DEPTH_SCALE), MIN_PEAK_WEIGHT)
    return np.exp(np.interp(forest.position, knots, log_envelope))


def knot_positions(forest: Forest) -> np.ndarray:
    return np.arange(forest.position[0], forest.position[-1] + KNOT_KMS, KNOT_KMS)


def _running_peaks(forest: Forest) -> np.ndarray:
    """For each pixel, the highest smoothed flux near it; zero if there are no data near it."""
    sigma_pixels = PEAK_SMOOTHING_KMS / forest.step_kms
    weight = gaussian_filter1d(forest.weight, sigma_pixels)
    usual_weight, weight = np.median(forest.weight[forest.weight > 0]), np.where(forest.weight > 0, weight, np.inf)
    flux = gaussian_filter1d(forest.weight * forest.flux, sigma_pixels) / weight  # and so zero where masked
    error = (weight * 2 * np.sqrt(np.pi) * sigma_pixels) ** -0.5
    seen = (weight > MIN_WEIGHT_SHARE * usual_weight) | (flux > CLEAR_PEAK_SIGMA * error)
    flux, error = flux * seen, error * seen
    return maximum_filter1d(np.maximum(flux - PEAK_BIAS_SIGMA * error, error), int(PEAK_WINDOW_KMS / forest.step_kms))


def _smooth(forest: Forest, estimate: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The likeliest smooth curve through estimates of the log continuum at the knots."""
    wave_rest = wave_of(knot_positions(forest)[1:-1]) / (1 + forest.z_qso)
    stiffness = np.interp(wave_rest, *np.transpose(BENDING)) ** -2.0
    return whittaker_smooth(weight, weight * estimate, stiffness)
