"""The atmosphere's bands, which at a survey's resolution look just like troughs."""

import numpy as np

from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.sky import ALL_BANDS
from qsoscan.physics.troughs import CIV_CENTRE, TROUGH_LEVEL
from qsoscan.search.preprocess.a_band import is_uncorrected, measure_a_band
from qsoscan.search.preprocess.resample import Gridded

# A band's trough can overhang it by this much, through the line spread and the continuum's error.
MAX_OVERHANG_KMS = 900.0


def width_clear_of_bands_kms(wave_min: np.ndarray, wave_max: np.ndarray, min_depth: float) -> np.ndarray:
    """How much of each observed interval lies outside the bands that are typically this deep."""
    low, high, _ = ALL_BANDS[ALL_BANDS[:, 2] >= min_depth].T
    overlap = np.log(np.minimum(wave_max[:, None], high) / np.maximum(wave_min[:, None], low)).clip(0)
    return C_KMS * (np.log(wave_max / wave_min) - overlap.sum(axis=1))


def is_telluric(gridded: Gridded, bals: np.ndarray) -> np.ndarray:
    """Whether each row of `bals` is just a band, in a spectrum whose A band shows that it was not corrected."""
    at_rest = CIV_CENTRE * (1 + gridded.z_qso[bals["spectrum"]])
    wave_min, wave_max = at_rest * np.exp(-bals["v_max"] / C_KMS), at_rest * np.exp(-bals["v_min"] / C_KMS)
    clear_kms = width_clear_of_bands_kms(wave_min, wave_max, 1 - TROUGH_LEVEL)
    in_band = clear_kms < np.minimum(MAX_OVERHANG_KMS, (bals["v_max"] - bals["v_min"]) / 2)
    if not in_band.any():
        return in_band
    return in_band & is_uncorrected(measure_a_band(gridded.batches))[bals["spectrum"]]
