"""The pixels of a sharp spectrum, as the fits of its metals take them."""

from typing import NamedTuple

import numpy as np

from qsoscan.physics.components import make_pixels, pixel_widths, position_of
from qsoscan.search.components.region import Sightline
from qsoscan.spectra import LSF_KNOTS, Spectra

# Finer pixels are binned to about this width, and the model is computed at least this finely where clouds are resolved.
BIN_KMS, SAMPLE_KMS = 2.2, 2.8
# In a wider line spread a component holds several clouds, and samples this share of its sigma apart are enough.
SAMPLE_PER_SIGMA = 0.3
# Neither the line spread nor the zero level is known exactly, and clouds are not quite Gaussian. So the model is taken
# to err by this share of the absorbed light, in each MODEL_ERROR_KMS.
MODEL_ERROR, MODEL_ERROR_KMS = 0.012, 4.0
# A pixel is a sky residual if it is this many sigma above even a continuum that is too low by the second number.
SPIKE_SIGMA, SPIKE_MARGIN = 3.5, 0.15


class Binned(NamedTuple):
    """Some of one spectrum's pixels, in its own unit of flux."""

    position: np.ndarray  # km/s, as in physics/components.py
    flux: np.ndarray
    weight: np.ndarray  # the inverse variance, which is zero where masked
    lsf_sigma_kms: np.ndarray


def bin_pixels(batch: Spectra, row: int, inside: slice, bin_kms: float) -> Binned | None:
    """The pixels `inside`, from the first good one to the last, in bins of about `bin_kms`. None if too few."""
    position, flux, ivar = position_of(batch.wave[inside]), batch.flux[row, inside], batch.ivar[row, inside]
    good = np.flatnonzero((ivar > 0) & np.isfinite(ivar) & np.isfinite(flux))
    binning = max(round(bin_kms / np.median(np.diff(position))), 1) if good.size > 1 else 1
    if good.size < 3 * binning:
        return None
    weight, weighted_flux = np.zeros((2, position.size))
    weight[good], weighted_flux[good] = ivar[good], ivar[good] * flux[good]
    used = slice(good[0], good[0] + (good[-1] + 1 - good[0]) // binning * binning)
    position, weight, weighted_flux = (
        values[used].reshape(-1, binning).sum(axis=1) for values in (position, weight, weighted_flux)
    )
    lsf_sigma_kms = np.interp(position / binning, position_of(LSF_KNOTS), batch.lsf_sigma_kms[row])
    return Binned(position / binning, weighted_flux / np.where(weight > 0, weight, 1), weight, lsf_sigma_kms)


def normalise(binned: Binned, continuum: np.ndarray) -> Sightline:
    flux, weight, width_kms = binned.flux / continuum, binned.weight * continuum**2, pixel_widths(binned.position)
    weight *= (flux - 1 - SPIKE_MARGIN) * np.sqrt(weight) < SPIKE_SIGMA
    # From the neighbours, lest a pixel's own noise set its weight.
    absorbed = np.convolve((1 - flux).clip(0, 1) * (weight > 0), [0.5, 0, 0.5], "same")
    weight /= 1 + weight * (MODEL_ERROR * absorbed) ** 2 * MODEL_ERROR_KMS / width_kms
    sample_kms = max(SAMPLE_KMS, SAMPLE_PER_SIGMA * np.median(binned.lsf_sigma_kms))
    pixels = make_pixels(binned.position, flux, weight, binned.lsf_sigma_kms, sample_kms)
    return Sightline(pixels, np.sqrt(binned.lsf_sigma_kms**2 + width_kms**2 / 12))
