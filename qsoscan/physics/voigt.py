"""Voigt profiles."""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.physics.atomic import C_KMS, TAU_KMS_PER_COLUMN


@compiled
def voigt_optical_depth(
    wave_rest: float, line_wave: float, oscillator: float, gamma_per_s: float, column: float, b_kms: float
) -> float:
    """Optical depth at `wave_rest` in the absorber's frame, by Tepper-Garcia's (2006) approximation."""
    damping = gamma_per_s * line_wave * 1e-13 / (4 * np.pi * b_kms)
    x2 = max((C_KMS * (line_wave / wave_rest - 1) / b_kms) ** 2, 1e-6)
    core = np.exp(-x2) if x2 < 40 else 0.0
    ratio = 1.5 / x2
    wing = core * core * (4 * x2 * x2 + 7 * x2 + 4 + ratio) - ratio - 1
    hjerting = core - damping / np.sqrt(np.pi) / x2 * wing
    return TAU_KMS_PER_COLUMN * column * oscillator * line_wave / (np.sqrt(np.pi) * b_kms) * hjerting
