"""Voigt profiles."""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.physics.atomic import C_KMS, LYMAN_SERIES, TAU_KMS_PER_COLUMN

DAMPED_B_KMS = 28.0  # a damped profile hardly depends on it


@compiled
def line_shape(
    line_wave: float, oscillator: float, gamma_per_s: float, column: float, b_kms: float
) -> tuple[float, float]:
    """Central optical depth and damping parameter."""
    depth = TAU_KMS_PER_COLUMN * column * oscillator * line_wave / (np.sqrt(np.pi) * b_kms)
    return depth, gamma_per_s * line_wave * 1e-13 / (4 * np.pi * b_kms)


@compiled
def core_and_wing(doppler_widths: float, damping: float) -> tuple[float, float]:
    """The Gaussian and the rest of the Voigt-Hjerting function, by Tepper-Garcia's (2006) approximation."""
    x2 = max(doppler_widths * doppler_widths, 1e-6)
    core, ratio = np.exp(-x2) if x2 < 40 else 0.0, 1.5 / x2
    return core, damping / np.sqrt(np.pi) / x2 * (ratio + 1 - core * core * (4 * x2 * x2 + 7 * x2 + 4 + ratio))


@compiled
def voigt_optical_depth(
    wave_rest: float, line_wave: float, oscillator: float, gamma_per_s: float, column: float, b_kms: float
) -> float:
    """Optical depth at `wave_rest` in the absorber's frame."""
    depth, damping = line_shape(line_wave, oscillator, gamma_per_s, column, b_kms)
    core, wing = core_and_wing(C_KMS * (line_wave / wave_rest - 1) / b_kms, damping)
    return depth * (core + wing)


@compiled
def damped_transmission(wave_rest: np.ndarray, log_nhi: float) -> np.ndarray:
    """Of one system's Ly-alpha, at wavelengths in its own frame."""
    line_wave, oscillator, gamma = LYMAN_SERIES[0]
    column, transmission = 10**log_nhi, np.empty(wave_rest.size)
    for pixel, wave in enumerate(wave_rest):
        transmission[pixel] = np.exp(-voigt_optical_depth(wave, line_wave, oscillator, gamma, column, DAMPED_B_KMS))
    return transmission
