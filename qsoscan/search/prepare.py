"""All that is done to spectra before any network sees them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from qsoscan.jit import compiled
from qsoscan.medians import row_medians
from qsoscan.networks.cells import Cells
from qsoscan.networks.grid import SEARCH_REST_RANGE
from qsoscan.search.config import DEFAULT_CONFIG, SearchConfig
from qsoscan.search.preprocess.a_band import hide_uncorrected_bands
from qsoscan.search.preprocess.cleaning import clean
from qsoscan.search.preprocess.darkness import find_darkness, hide_from_metal_search
from qsoscan.search.preprocess.resample import Gridded, to_cells, to_grid
from qsoscan.spectra import Spectra, usable_ivar

# The median S/N is that of this many evenly spaced pixels. One of every pixel would cost more than resampling them.
SNR_SAMPLES = 512


@dataclass(frozen=True)
class Prepared:
    """A chunk of spectra, ready to be searched."""

    gridded: Gridded
    cells: Cells
    dark: np.ndarray  # (spectra, CELLS): where there is no light to absorb
    snr: np.ndarray  # (spectra,): the median per native pixel, over the metal search's range
    noise_scale: np.ndarray  # (spectra,): the measured noise over the stated one
    status: np.ndarray  # (spectra,): `ok`, or why the stated errors cannot be errors
    config: SearchConfig


def prepare(batches: Sequence[Spectra], config: SearchConfig = DEFAULT_CONFIG) -> Prepared:
    """Clean the batches, resample them to the rest-frame grid, and find where they have no light.

    The batches themselves are changed: their weights become those of the measured noise.
    """
    noise_scale, status = map(np.concatenate, zip(*(clean(batch, config.cleaning) for batch in batches), strict=True))
    return replace(prepare_cleaned(batches, config), noise_scale=noise_scale, status=status)


def prepare_cleaned(batches: Sequence[Spectra], config: SearchConfig = DEFAULT_CONFIG) -> Prepared:
    """Prepare altered copies of cleaned spectra, which must be searched with the weights of their originals."""
    gridded = to_grid(batches)
    hide_uncorrected_bands(gridded)
    cells, count = to_cells(gridded), len(gridded)
    dark = find_darkness(cells, config.cleaning.min_light_sigma)
    hide_from_metal_search(gridded, dark)
    return Prepared(gridded, cells, dark, _median_snr(batches), np.ones(count), np.full(count, b"ok"), config)


def _median_snr(batches: Sequence[Spectra]) -> np.ndarray:
    samples = []
    for batch in batches:
        first, last = np.searchsorted(batch.wave, np.outer(SEARCH_REST_RANGE, 1 + batch.z_qso))
        samples.append(_sample_snr(batch.flux, batch.ivar, first, last))
    return row_medians(np.concatenate(samples))


@compiled
def _sample_snr(flux: np.ndarray, ivar: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    snr = np.full((len(flux), SNR_SAMPLES), np.nan, np.float32)
    for row in range(len(flux)):
        for sample, pixel in enumerate(range(first[row], last[row], (last[row] - first[row]) // SNR_SAMPLES + 1)):
            if usable_ivar(flux[row, pixel], ivar[row, pixel]) > 0:
                snr[row, sample] = flux[row, pixel] * np.sqrt(ivar[row, pixel])
    return snr
