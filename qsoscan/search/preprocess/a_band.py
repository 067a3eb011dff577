"""The depth of the oxygen A band, which tells whether a spectrum was corrected for the Earth's atmosphere."""

from collections.abc import Sequence

import numpy as np

from qsoscan.catalog.schema import DETAILS
from qsoscan.jit import compiled
from qsoscan.physics.atomic import LYMAN_ALPHA
from qsoscan.physics.sky import DEEP_BANDS
from qsoscan.search.preprocess.resample import Gridded
from qsoscan.spectra import Spectra, usable_ivar

# Vacuum Angstrom: clear sky, the band's two branches, and clear sky again.
WINDOWS = np.array([(7540.0, 7588.0), (7597.0, 7618.0), (7625.0, 7655.0), (7700.0, 7748.0)])
MIN_GOOD_SHARE = 0.7  # a band may have been masked and not corrected
MIN_LIGHT_SIGMA = 5.0
MAX_CORRECTED_DEPTH, DEPTH_SIGMA = 0.18, 2.0  # in real uncorrected spectra the depth is 0.28-0.38


def measure_a_band(batches: Sequence[Spectra]) -> np.ndarray:
    """Rows of `a_band`."""
    depth, error = np.concatenate([_depths(one.wave, one.flux, one.ivar) for one in batches]).T
    is_in_forest = np.concatenate([one.z_qso for one in batches]) > WINDOWS[0, 0] / LYMAN_ALPHA - 1
    depth[is_in_forest] = np.nan
    return DETAILS["a_band"].rows(depth.size, spectrum=np.arange(depth.size), depth=depth, depth_err=error)


def is_uncorrected(a_band: np.ndarray) -> np.ndarray:
    """Whether each row of `a_band` shows the band at its full depth."""
    return a_band["depth"] - DEPTH_SIGMA * a_band["depth_err"] > MAX_CORRECTED_DEPTH


def hide_uncorrected_bands(gridded: Gridded) -> None:
    """Zero the grid's weights in the deep telluric bands of sharp spectra that were not corrected for them.

    Resolved, their lines come in pairs of every separation, and no absorber among them could be measured.
    """
    if not gridded.is_sharp.any():
        return
    for row in np.flatnonzero(gridded.is_sharp & is_uncorrected(measure_a_band(gridded.batches))).tolist():
        for start, stop in gridded.pixel(row, DEEP_BANDS).astype(int).clip(0):
            gridded.weight[row, start:stop] = gridded.weighted_flux[row, start:stop] = 0


@compiled
def _depths(wave: np.ndarray, flux: np.ndarray, ivar: np.ndarray) -> np.ndarray:
    """Of the shallower branch, since an absorber or a trough may lie in the other; and its error."""
    depths, pixels = np.full((len(flux), 2), np.nan), np.searchsorted(wave, WINDOWS)
    mean, variance = np.empty(len(WINDOWS)), np.empty(len(WINDOWS))
    for row in range(len(flux)):
        for window in range(len(WINDOWS)):
            first, stop = pixels[window]
            mean[window], variance[window] = _mean(flux[row, first:stop], ivar[row, first:stop])
        light, light_variance = (mean[0] + mean[3]) / 2, (variance[0] + variance[3]) / 4
        if light > MIN_LIGHT_SIGMA * np.sqrt(light_variance) and np.isfinite(mean[1] + mean[2]):
            branch = 1 if mean[1] > mean[2] else 2
            depths[row, 0] = 1 - mean[branch] / light
            depths[row, 1] = np.sqrt(variance[branch] + light_variance) / light
    return depths


@compiled
def _mean(flux: np.ndarray, ivar: np.ndarray) -> tuple[float, float]:
    """And its variance. It is unweighted, because errors are smaller where the light is absorbed."""
    total = variance = count = np.float32(0)
    for pixel in range(flux.size):
        if usable_ivar(flux[pixel], ivar[pixel]) > 0:
            total += flux[pixel]
            variance += np.float32(1) / ivar[pixel]
            count += np.float32(1)
    return (
        (float(total / count), float(variance / count**2)) if count > MIN_GOOD_SHARE * flux.size else (np.nan, np.nan)
    )
