"""Wavelengths in standard air and in vacuum, after Ciddor (1996)."""

import numpy as np

MIN_AIR_WAVE = 2000.0  # Angstrom: shorter wavelengths are given in vacuum by convention


def _refractive_index(wave: np.ndarray) -> np.ndarray:
    squared = (1e4 / np.maximum(wave, MIN_AIR_WAVE)) ** 2
    return 1 + (wave >= MIN_AIR_WAVE) * (0.05792105 / (238.0185 - squared) + 0.00167917 / (57.362 - squared))


def air_to_vacuum(wave_air: np.ndarray) -> np.ndarray:
    return wave_air * _refractive_index(wave_air)


def vacuum_to_air(wave: np.ndarray) -> np.ndarray:
    return wave / _refractive_index(wave / _refractive_index(wave))
