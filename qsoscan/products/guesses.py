"""One Voigt component for each ion of a system that was not decomposed, from its widths on the curve of growth."""

from functools import cache

import numpy as np

from qsoscan.catalog.schema import TABLES
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.components import as_components, optical_depth
from qsoscan.physics.species import ATOMIC_DATA, METAL_PHASE, NAMES, OFFSET_KMS, TAU_KMS, species_of

# b is tried at these multiples of what the velocity dispersion suggests, which holds to this scatter in ln b.
B_FACTORS, LN_B_SCATTER = np.geomspace(0.3, 2.0, 21), 0.35
# It suggests no less than this, nor than this share of the line's width, which would take a central depth of about 30.
MIN_B_KMS, MIN_B_PER_WIDTH = 8.0, 0.25
# The curve of growth is tabulated at these central optical depths. The last is the most that a guess is given.
DEPTHS = np.geomspace(1e-4, 300.0, 80)


def guess_components(absorbers: np.ndarray) -> np.ndarray:
    """Rows like those of `components`, for these rows of `absorbers`. The ions of a phase share its surest one's z."""
    absorbers = surest_first(absorbers[np.fmax(absorbers["ew_rest"], absorbers["ew_rest_err"]) > 0])
    phases = 2 * absorbers["system"] + METAL_PHASE[species_of(absorbers["ion"])]
    _, first, phase = np.unique(phases, return_index=True, return_inverse=True)
    surest = absorbers[first[phase]]
    guesses = [_guess(ion, np.sqrt(2) * sigma) for ion, sigma in zip(absorbers, surest["sigma_v"], strict=True)]
    log_n, b_kms = np.reshape(guesses, (-1, 2)).T
    return TABLES["components"].rows(
        absorbers.size, system=absorbers["system"], ion=absorbers["ion"], z=surest["z"], log_n=log_n, b=b_kms
    )


def surest_first(absorbers: np.ndarray) -> np.ndarray:
    return absorbers[np.argsort(-np.nan_to_num(absorbers["ew_rest"] / absorbers["ew_rest_err"]), kind="stable")]


def _guess(ion: np.void, expected_b_kms: float) -> tuple[float, float]:
    """The log N and b that give the ion's first width exactly, and best suit its second and the expected b."""
    first, growth = NAMES.index(ion["transition"].decode()), _curve_of_growth()
    # An undetected line starts at the size of its error.
    width_kms = C_KMS * np.fmax(ion["ew_rest"], ion["ew_rest_err"]) / ATOMIC_DATA[first, 0]
    b_kms = B_FACTORS * np.fmax(expected_b_kms, max(MIN_B_KMS, MIN_B_PER_WIDTH * width_kms))
    depth = np.exp(np.interp(np.log(width_kms / b_kms), np.log(growth), np.log(DEPTHS)))
    cost = (np.log(B_FACTORS) / LN_B_SCATTER) ** 2 + np.where(width_kms / b_kms < growth[-1], 0, np.inf)
    if ion["transition2"] and np.isfinite(ion["ew2_rest"]) and ion["ew2_rest_err"] > 0:
        second = NAMES.index(ion["transition2"].decode())
        second_kms = b_kms * np.interp(depth * TAU_KMS[second] / TAU_KMS[first], DEPTHS, growth)
        error = np.hypot(ion["ew_rest_err"], ion["ew2_rest_err"])
        cost += ((second_kms / C_KMS * ATOMIC_DATA[second, 0] - ion["ew2_rest"]) / error) ** 2
    best = cost.argmin()
    return np.log10(depth[best] * np.sqrt(np.pi) * b_kms[best] / TAU_KMS[first]), b_kms[best]


@cache
def _curve_of_growth() -> np.ndarray:
    """A line's equivalent width over its b, at each of DEPTHS. Any metal line serves, as the wings hardly count."""
    transition, b_kms = NAMES.index("CIV_1548"), 20.0
    x = np.linspace(-6, 6, 241)
    line = as_components(np.zeros(1), np.array([14.0]), np.array([b_kms]))
    profile = optical_depth(OFFSET_KMS[transition] + b_kms * x, line, ATOMIC_DATA[[transition]])
    return -np.expm1(-DEPTHS[:, None] * profile / profile.max()).sum(axis=1) * (x[1] - x[0])
