"""The Earth's absorption, line by line, and what a reduction leaves of it."""

from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import oaconvolve
from scipy.special import voigt_profile

from qsoscan.mocks.fields import sample_rows
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.sky import ALL_BANDS, telluric_depth
from qsoscan.spectra import pixel_edges

STEP_KMS = 1.5
GRID_KMS = np.arange(C_KMS * np.log(ALL_BANDS[0, 0] - 50), C_KMS * np.log(ALL_BANDS[-1, 1]), STEP_KMS)
# So many skies, each with other water lines, are made once and then reused.
SKIES = 6
WATER_LINE_SPACING_KMS = 45.0
WATER_STRENGTH_SCATTER = 1.7  # in the log of a line's strength
# Oxygen's A, B and gamma bands: the origin and the upper state's rotational constant in cm^-1, and the summed
# optical depth in km/s.
OXYGEN_BANDS = ((13120.9, 1.3913, 9000.0), (14525.7, 1.3547, 700.0), (15902.4, 1.3177, 35.0))
OXYGEN_ROTATION = 1.4377  # the ground state's, in cm^-1
OXYGEN_SPLITTING = 2.0  # cm^-1, by which spin parts each line into a pair
THERMAL_ENERGY = 175.0  # kT of the air, in cm^-1
MAX_BARYCENTRIC_KMS = 30.0
# Deep in the infrared bands nothing comes through. A reduction still divides by something.
MIN_TRANSMISSION = 0.01


def _oxygen_lines() -> tuple[np.ndarray, np.ndarray]:
    """The wavelength and the integrated optical depth in km/s of each line: a rigid rotor's P and R branches."""
    level = np.arange(1, 40, 2)
    population = (2 * level + 1) * np.exp(-OXYGEN_ROTATION * level * (level + 1) / THERMAL_ENERGY)
    waves, strengths = [], []
    for origin, rotation, total_kms in OXYGEN_BANDS:
        for upper in (level - 1, level + 1):
            wavenumber = origin + rotation * upper * (upper + 1) - OXYGEN_ROTATION * level * (level + 1)
            waves += [1e8 / wavenumber, 1e8 / (wavenumber + OXYGEN_SPLITTING)]
            strengths += [total_kms / 4 * population / population.sum()] * 2
    return np.concatenate(waves), np.concatenate(strengths)


@cache
def _sky(seed: int) -> np.ndarray:
    """The transmission on GRID_KMS. The water lines are made up, and as deep together as their bands."""
    rng = np.random.default_rng(seed)
    oxygen_wave, oxygen_kms = _oxygen_lines()
    water_wave = np.exp(rng.choice(GRID_KMS, int(np.ptp(GRID_KMS) / WATER_LINE_SPACING_KMS)) / C_KMS)
    water_wave = water_wave[np.abs(water_wave[:, None] - oxygen_wave[::4]).min(axis=1) > 5]
    mean_kms = -np.log1p(-telluric_depth(water_wave)) * WATER_LINE_SPACING_KMS * rng.lognormal(0, 0.5)
    water_kms = mean_kms * rng.lognormal(-(WATER_STRENGTH_SCATTER**2) / 2, WATER_STRENGTH_SCATTER, water_wave.size)
    step = np.searchsorted(GRID_KMS, C_KMS * np.log(np.concatenate((oxygen_wave, water_wave))))
    areas = np.bincount(step, np.concatenate((oxygen_kms, water_kms)), GRID_KMS.size + 1)[:-1]
    tau = oaconvolve(areas, voigt_profile(np.arange(-150, 151) * STEP_KMS, 1.2, 0.9), "same")
    return np.exp(-tau)


def draw_transmission(rng: np.random.Generator, wave: np.ndarray, lsf_sigma_kms: float) -> np.ndarray:
    """One night's sky on these pixels, seen through the line spread."""
    edges_kms = C_KMS * np.log(pixel_edges(wave)) + rng.uniform(-1, 1) * MAX_BARYCENTRIC_KMS
    absorbed_kms = np.cumsum(1 - _sky(rng.integers(SKIES))) * STEP_KMS
    depth = np.diff(np.interp(edges_kms, GRID_KMS, absorbed_kms)) / np.diff(edges_kms)
    depth = gaussian_filter1d(depth, lsf_sigma_kms / np.median(np.diff(edges_kms)))
    return np.maximum(1 - depth, MIN_TRANSMISSION).astype(np.float32)


def draw_leftovers(
    rng: np.random.Generator, transmission: np.ndarray, count: int, uncorrected_fraction: float
) -> np.ndarray:
    """(count, pixels): the flux over what a perfect correction would give.

    A correction errs in the strength of the lines, and in their place by a part of a pixel.
    """
    tau = np.broadcast_to(-np.log(transmission), (count, transmission.size))
    modelled = sample_rows(
        np.ascontiguousarray(tau), np.arange(transmission.size, dtype=float), rng.laplace(0, 0.06, count)
    )
    strength = (1 + rng.laplace(0, 0.04, count)) * (rng.random(count) > uncorrected_fraction)
    return np.exp(strength.astype(np.float32)[:, None] * modelled - tau)
