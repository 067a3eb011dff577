"""What the intergalactic medium adds to a plain log-normal forest, above all as reionisation is approached.

Positions are velocities, c ln(1 + z) for the Ly-alpha of gas at redshift z.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA, LYMAN_LIMIT, LYMAN_SERIES, TAU_KMS_PER_COLUMN

# Curves are (redshifts, values), joined by straight lines.
# The scatter of ln optical depth between patches, which at z = 6 leaves some with spikes and others a black trough.
PATCH_CONTRAST = ((3.0, 5.2, 6.0), (0.1, 0.3, 0.8))
PATCH_KMS = 2500.0
# Of ln optical depth between whole sightlines. It covers the doubt about the mean.
SIGHTLINE_CONTRAST = 0.12

# A quasar's light alone holds the median optical depth to NEAR_ZONE_DEPTH, which transmits a tenth, at this distance.
NEAR_ZONE_KMS = ((3.0, 6.0, 7.5), (8000.0, 2800.0, 1800.0))
NEAR_ZONE_DEPTH = 10.0
NEAR_ZONE_SCATTER = 0.55  # of its logarithm: young quasars have small zones

MEAN_NEUTRAL_FRACTION = ((5.8, 7.0, 7.5), (0.0, 0.4, 0.7))
# Neutral gas that starts v km/s to the blue has an optical depth of this over v at z = 7 (Miralda-Escude 1998),
WING_KMS = 930.0
# less that of the gas beyond this depth, which has been ionised.
NEUTRAL_DEPTH_KMS = 15000.0

# Clouds too weak for damping wings, whose Lyman limits add up to the observed mean free path. Their number per unit
# redshift is for z = 3.5, and grows as (1 + z)^2.
CLOUD_LOG_NHI_RANGE = (16.0, 18.5)
CLOUDS_PER_REDSHIFT = 5.0
CLOUD_SIGMA_KMS = 25.0
# The mean number of further clouds around the quasar, whose Lyman limits fall at the start of the searched range.
PROXIMATE_CLOUDS, PROXIMATE_SIGMA_KMS = 0.15, 1500.0
LIMIT_CROSS_SECTION_CM2 = 6.3e-18
# Past this upper level the Lyman lines are about 100 km/s apart, and merge into the continuum.
LAST_LYMAN_LEVEL = 20


def near_zone_depth(rng: np.random.Generator, z_qso: np.ndarray, distance_kms: np.ndarray) -> np.ndarray:
    """The median optical depth at (spectra, samples) distances in front of the quasars, were they the only light."""
    size_kms = np.interp(z_qso, *NEAR_ZONE_KMS) * rng.lognormal(0, NEAR_ZONE_SCATTER, z_qso.size)
    return np.float32(NEAR_ZONE_DEPTH) * np.square(np.maximum(distance_kms, 0) / size_kms.astype("f4")[:, None])


def imprint_damping_wings(
    rng: np.random.Generator, transmission: np.ndarray, wave: np.ndarray, z_qso: np.ndarray
) -> None:
    """Multiply `transmission` by the red wing of the neutral gas that lies beyond each quasar's ionised bubble."""
    neutral = np.minimum(np.interp(z_qso, *MEAN_NEUTRAL_FRACTION) * rng.uniform(0, 2, z_qso.size), 1)
    bubble_kms = np.interp(z_qso, *NEAR_ZONE_KMS) * rng.lognormal(0.2, NEAR_ZONE_SCATTER, z_qso.size)
    strength_kms = WING_KMS * neutral * ((1 + z_qso) / 8) ** 1.5
    for row in np.flatnonzero(neutral > 0):
        from_edge_kms = C_KMS * np.log(wave / (LYMAN_ALPHA * (1 + z_qso[row]))) + bubble_kms[row]
        outside_kms = np.maximum(from_edge_kms, 1.0)
        tau = strength_kms[row] * (1 / outside_kms - 1 / (outside_kms + NEUTRAL_DEPTH_KMS))
        transmission[row] *= np.exp(-tau * (from_edge_kms > -NEUTRAL_DEPTH_KMS))


def draw_clouds(rng: np.random.Generator, z: np.ndarray, z_qso: np.ndarray, step_kms: float) -> np.ndarray:
    """The (spectra, samples) H I column of Lyman-limit clouds, at redshifts `z` that are `step_kms` apart."""
    expected = np.cumsum(CLOUDS_PER_REDSHIFT * ((1 + z) / 4.5) ** 2 * (1 + z) * step_kms / C_KMS)
    at_quasar = np.searchsorted(z, z_qso).clip(max=z.size - 1)
    row = np.repeat(np.arange(z_qso.size), rng.poisson(expected[at_quasar]))
    sample = np.searchsorted(expected, rng.random(row.size) * expected[at_quasar[row]])
    near_row = np.repeat(np.arange(z_qso.size), rng.poisson(PROXIMATE_CLOUDS, z_qso.size))
    near_sample = at_quasar[near_row] + rng.normal(0, PROXIMATE_SIGMA_KMS / step_kms, near_row.size).astype(int)
    row, sample = np.append(row, near_row), np.append(sample, near_sample).clip(0, z.size - 1)
    column = np.zeros((z_qso.size, z.size), np.float32)
    column[row, sample] = 10 ** rng.uniform(*CLOUD_LOG_NHI_RANGE, row.size)
    return column


def cloud_line_depth(column: np.ndarray, step_kms: float) -> np.ndarray:
    """The Ly-alpha optical depth of the clouds."""
    per_column = TAU_KMS_PER_COLUMN * np.prod(LYMAN_SERIES[0, :2]) / step_kms
    return gaussian_filter1d(column * np.float32(per_column), CLOUD_SIGMA_KMS / step_kms, truncate=5)


def add_continuum_depth(tau: np.ndarray, column: np.ndarray, step_kms: float) -> None:
    """Add the clouds' Lyman limits to `tau`. Each one's optical depth falls as the cube of the wavelength."""
    shift = round(C_KMS * np.log(LYMAN_ALPHA / lyman_series()[-1, 0]) / step_kms)
    cubed = np.exp(3 * step_kms / C_KMS * np.arange(column[:, shift:].shape[1], dtype=np.float32))
    behind = np.cumsum((column[:, shift:] / cubed)[:, ::-1], axis=1)[:, ::-1]
    tau[:, :-shift] += np.float32(LIMIT_CROSS_SECTION_CM2) * behind * cubed


def lyman_series() -> np.ndarray:
    """The wavelength and oscillator strength of each Lyman line, from the exact formulae for hydrogen."""
    level = np.arange(2.0, LAST_LYMAN_LEVEL + 1)
    oscillator = 256 / 3 * level**5 / (level**2 - 1) ** 4 * ((level - 1) / (level + 1)) ** (2 * level)
    return np.column_stack((LYMAN_LIMIT / (1 - level**-2), oscillator))
