"""Voigt profiles. Wavelengths are in Angstrom, columns in cm^-2, and b is the Doppler parameter."""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.physics.atomic import C_KMS, LYMAN_SERIES, TAU_KMS_PER_COLUMN

DAMPED_B_KMS = 28.0  # a damped profile hardly depends on it


@compiled
def line_shape(
    line_wave: float, oscillator: float, gamma_per_s: float, column: float, b_kms: float
) -> tuple[float, float]:
    """Return the optical depth t at the centre of the Gaussian core, and the damping parameter a.

    At x Doppler widths from the centre the optical depth is t H(a, x), where a = gamma wavelength / (4 pi b).
    """
    depth = TAU_KMS_PER_COLUMN * column * oscillator * line_wave / (np.sqrt(np.pi) * b_kms)
    return depth, gamma_per_s * line_wave * 1e-13 / (4 * np.pi * b_kms)  # 1e-13 km to an Angstrom


@compiled
def attenuation(depth: float) -> float:
    """exp(-depth), as the 256th power of a short series. Unlike a call to exp, this lets a loop be vectorised."""
    x = min(depth, 64.0) / 256
    power = 1 - x * (1 - x * (1 / 2 - x * (1 / 6 - x * (1 / 24 - x * (1 / 120 - x / 720)))))
    for _ in range(8):
        power *= power
    return power


@compiled
def core_and_wing(doppler_widths: float, damping: float) -> tuple[float, float]:
    """The Voigt-Hjerting function H(a, x) as its Gaussian core and the rest, by Tepper-Garcia's (2006) formula."""
    x2 = max(doppler_widths * doppler_widths, 1e-5)  # the formula divides by it
    core, inverse = attenuation(x2), 1 / x2
    series = 4 * x2 * x2 + 7 * x2 + 4 + 1.5 * inverse
    return core, damping / np.sqrt(np.pi) * inverse * (1.5 * inverse + 1 - core * core * series)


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
    """The transmission exp(-tau) of a DLA's Ly-alpha line, at wavelengths in the DLA's own frame."""
    line_wave, oscillator, gamma = LYMAN_SERIES[0]
    column, transmission = 10**log_nhi, np.empty(wave_rest.size)
    for pixel, wave in enumerate(wave_rest):
        transmission[pixel] = np.exp(-voigt_optical_depth(wave, line_wave, oscillator, gamma, column, DAMPED_B_KMS))
    return transmission
