"""The flags of a metal feature: where it lies, and what may have spoiled its measurement."""

import numpy as np

from qsoscan.catalog.schema import UPPER_LIMIT_SIGMA, Flag
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.ions import IS_GALACTIC, REST_WAVE
from qsoscan.physics.sky import ATOMIC_SKY_LINES, DEEP_BANDS, STRONG_OH_LINES
from qsoscan.search.flags import is_at_arm_join, is_inside, raise_flag
from qsoscan.search.metals.measure.features import MIN_UNBLENDED_SHARE
from qsoscan.search.preprocess.resample import Gridded

# A feature is on a sky or Galactic line if it is this near: about a resolution element of the surveys.
NEAR_KMS = 150.0
# Redward of this, in Angstrom, OH lines are too many to list, and are known by the variance that they add.
OH_FOREST_START = 6800.0
SKY_EXCESS_VARIANCE = 2.0
# A smaller masked part of a line hardly changes its equivalent width.
MIN_MASKED_SHARE = 0.05


def _around(waves: np.ndarray) -> np.ndarray:
    return np.outer(waves, [1 - NEAR_KMS / C_KMS, 1 + NEAR_KMS / C_KMS])


# (regions, 2) observed wavelengths at which each starts and ends.
REGIONS = {
    Flag.SKY_LINE: _around(np.concatenate((ATOMIC_SKY_LINES, STRONG_OH_LINES))),
    Flag.TELLURIC: DEEP_BANDS.copy(),
    Flag.GALACTIC: _around(REST_WAVE[IS_GALACTIC]),
}


def feature_flags(
    gridded: Gridded, primaries: np.ndarray, measured: np.ndarray, share: np.ndarray, poor_continuum: np.ndarray
) -> np.ndarray:
    """The flag bits of each feature, given its primary ASSIGNMENT, its MEASUREMENT and the primary's share of it."""
    row, wave = primaries["row"], measured["wave"].copy()
    flags = np.zeros(wave.size, np.uint32)
    for flag, regions in REGIONS.items():
        raise_flag(flags, flag, is_inside(wave, regions))
    raise_flag(flags, Flag.SKY_LINE, (wave > OH_FOREST_START) & (measured["excess_variance"] > SKY_EXCESS_VARIANCE))
    raise_flag(flags, Flag.ARM_JOIN, is_at_arm_join(gridded, row, wave))
    raise_flag(flags, Flag.TROUGH, primaries["in_trough"])
    raise_flag(flags, Flag.BLEND, measured["is_cut"] | (share < MIN_UNBLENDED_SHARE))
    raise_flag(flags, Flag.MASKED_PIXELS, measured["masked_share"] > MIN_MASKED_SHARE)
    raise_flag(flags, Flag.POOR_CONTINUUM, poor_continuum[row])
    return flags


def is_upper_limit(ew: np.ndarray, ew_err: np.ndarray) -> np.ndarray:
    return ew < UPPER_LIMIT_SIGMA * ew_err
