"""Cutting the stretches about a DLA's Ly-beta and Ly-alpha out of the grid, in bins as wide as its noise allows."""

from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.grid import FOLD, PIXEL_KMS, REST_START
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA
from qsoscan.physics.components import Pixels, sample_pixels
from qsoscan.search.continuum.interpolation import continuum_at
from qsoscan.search.dla.forest_noise import Bins, depth_index, smoothing_index
from qsoscan.search.dla.mean_depth import LINE_PIXELS, mean_depth
from qsoscan.search.preprocess.resample import Gridded
from qsoscan.spectra import LSF_KNOTS

# The position, as in physics/components.py, at which the grid of a quasar at redshift zero starts.
GRID_START_KMS = C_KMS * np.log(REST_START / LYMAN_ALPHA)
KNOT_POSITIONS = C_KMS * np.log(LSF_KNOTS / LYMAN_ALPHA)
# At log N = 20, Ly-alpha has an optical depth of 1 this far from its centre. The distance grows as sqrt(N).
CORE_KMS_AT_20 = 507.0
# Each stretch reaches this many times as far, where 3% is absorbed, within these bounds in km/s.
ALPHA_REACH, MIN_ALPHA_KMS, MAX_ALPHA_KMS = 6.0, 3000.0, 18000.0
BETA_REACH, MIN_BETA_KMS = 1.2, 1000.0
# Bins have as many of the grid's pixels as give this S/N, below which the forest's own lines cannot be made out,
BIN_SNR = 14.0
# within these bounds. The widest is still only a third of the core of the weakest DLA.
MIN_BIN_PIXELS, MAX_BIN_PIXELS = 2, 8
# Within a bin no pixel counts for more than this S/N, as in bright spectra the black pixels have far more weight.
MAX_PIXEL_SNR = 20.0
# The continuum's relative error in a bin. It is far more within about so many km/s of the quasar's own Ly-alpha,
# whose narrow peak is the least predictable part of the spectrum.
CONTINUUM_ERROR, PEAK_ERROR, PEAK_KMS = 0.015, 0.2, 1500.0


class Sightlines(NamedTuple):
    """What the fit needs of a chunk: arrays of `Gridded`, and the (spectra, CELLS) continua."""

    weight: np.ndarray
    weighted_flux: np.ndarray
    shift: np.ndarray
    lsf_sigma_kms: np.ndarray
    continuum: np.ndarray


def sightlines_of(gridded: Gridded, continuum: np.ndarray) -> Sightlines:
    return Sightlines(gridded.weight, gridded.weighted_flux, gridded.shift, gridded.lsf_sigma_kms, continuum)


@compiled
def cut_bins(sightlines: Sightlines, row: int, position: float, log_nhi: float) -> tuple[Bins, Pixels, int]:
    """The bins about a DLA; the fitter's pixels for them, with no flux yet; and how many of them are Ly-beta's."""
    weights, fluxes, shift = sightlines.weight[row], sightlines.weighted_flux[row], sightlines.shift[row]
    continuum, centre = sightlines.continuum[row], (position - GRID_START_KMS) / PIXEL_KMS - shift
    core_kms = CORE_KMS_AT_20 * 10 ** (0.5 * (log_nhi - 20))
    alpha_pixels = min(max(ALPHA_REACH * core_kms, MIN_ALPHA_KMS), MAX_ALPHA_KMS) / PIXEL_KMS
    beta_pixels = min(max(BETA_REACH * core_kms, MIN_BETA_KMS), alpha_pixels * PIXEL_KMS) / PIXEL_KMS
    beta_centre = centre - (LINE_PIXELS[0] - LINE_PIXELS[1])

    width = _bin_pixels(weights, continuum, centre)
    alpha_start, beta_start = max(int(centre - alpha_pixels), 0), max(int(beta_centre - beta_pixels), 0)
    has_beta = beta_centre > 0 and weights[int(beta_centre)] > 0
    beta_bins = (int(beta_centre + beta_pixels) - beta_start) // width if has_beta else 0
    size = beta_bins + (int(centre + alpha_pixels) - alpha_start) // width

    positions, flux, weight, depth = np.empty(size), np.zeros(size), np.zeros(size), np.empty(size, np.int64)
    variance = np.empty(size)
    for place in range(size):
        first = beta_start + place * width if place < beta_bins else alpha_start + (place - beta_bins) * width
        middle = first + width / 2
        positions[place] = GRID_START_KMS + PIXEL_KMS * (middle + shift)
        depth[place], level = depth_index(mean_depth(middle, shift)), continuum_at(continuum, middle)
        from_peak = (middle - LINE_PIXELS[0]) * PIXEL_KMS / PEAK_KMS
        variance[place] = CONTINUUM_ERROR**2 + (PEAK_ERROR / (1 + from_peak**2)) ** 2
        # The line spread of the two bins beside the join would reach across it.
        if level > 0 and not beta_bins - 1 <= place <= beta_bins:
            flux[place], weight[place] = _average(weights, fluxes, first, first + width, level)

    knot = min(int(np.searchsorted(KNOT_POSITIONS, position)), KNOT_POSITIONS.size - 1)
    lsf_sigma_kms, width_kms = float(sightlines.lsf_sigma_kms[row, knot]), width * PIXEL_KMS
    margin = 1 + int(2 * lsf_sigma_kms / width_kms)
    pixels = sample_pixels(positions, np.empty(size), np.empty(size), np.full(size, lsf_sigma_kms), 1, margin)
    bins = Bins(flux, weight, variance, depth, smoothing_index(width_kms, lsf_sigma_kms), width_kms)
    return bins, pixels, beta_bins


@compiled
def _average(weights: np.ndarray, fluxes: np.ndarray, start: int, stop: int, continuum: float) -> tuple[float, float]:
    """The mean of some pixels over their continuum, and its inverse variance. `fluxes` are times their `weights`."""
    total_share = total_flux = total_variance = 0.0
    for pixel in range(start, stop):
        weight = weights[np.uint64(pixel)] * continuum**2
        limiting = 1 / (1 + weight / MAX_PIXEL_SNR**2)
        total_share += limiting * weight
        total_flux += limiting * fluxes[np.uint64(pixel)] * continuum
        total_variance += limiting**2 * weight
    return (total_flux / total_share, total_share**2 / total_variance) if total_variance > 0 else (0.0, 0.0)


@compiled
def _bin_pixels(weights: np.ndarray, continuum: np.ndarray, centre: float) -> int:
    first, total = max(int(centre) - FOLD, 0), 0.0
    for pixel in range(first, first + 2 * FOLD):
        total += weights[pixel]
    needed = BIN_SNR**2 / (total / (2 * FOLD) * continuum[int(centre) // FOLD] ** 2)
    return max(int(needed + 1), MIN_BIN_PIXELS) if needed < MAX_BIN_PIXELS else MAX_BIN_PIXELS
