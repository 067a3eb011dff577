"""What is given to a search as a quasar and is not one at that redshift: stars, galaxies and misidentified lines."""

import numpy as np

from qsoscan.mocks.continua import (
    REST_GRID,
    REST_START,
    STEP_KMS,
    add_gaussians,
    draw_varied_continua,
    grid_velocity_kms,
)
from qsoscan.mocks.fields import log_uniform, smooth_noise
from qsoscan.networks.grid import Z_QSO_RANGE
from qsoscan.physics.atomic import C_KMS

# The lines that fix a quasar's redshift, and how readily each is mistaken for another, or another for it:
# Ly-alpha, Si IV, C IV, C III], Mg II, H-beta and H-alpha.
QUASAR_LINES = np.array(
    [(1215.7, 1.3), (1399.0, 0.2), (1549.1, 1.2), (1908.7, 0.8), (2798.8, 1.0), (4862.7, 0.25), (6564.6, 0.25)]
)
# A pipeline puts the peak of the mistaken line only this near to where it belongs.
MISTAKEN_LINE_SCATTER_KMS = 900.0
# Some wrong redshifts match no line. They are off by this range in ln(1 + z), with the small errors the commoner.
UNMATCHED_FRACTION = 0.25
MIN_BLUNDER, BLUNDER_SPAN = 0.035, 0.7

# The grid of the quasars' continua, carried on into the infrared.
VELOCITY_KMS = np.arange(0.0, C_KMS * np.log(26000.0 / REST_START), STEP_KMS)
WAVE = REST_START * np.exp(VELOCITY_KMS / C_KMS)
SECOND_RADIATION_CONSTANT = 1.4388e8  # hc / k, in Angstrom kelvin
BALMER_LINES = 3647.05 / (1 - 4 / np.arange(3, 11) ** 2)
# Rest wavelength, and equivalent width and sigma in a K giant (Angstrom): Mg II, Mg I, Fe I, CN, Ca II H and K, Ca I,
# the G band, Fe I, Mg b, Fe I, Na D and the Ca II triplet.
METAL_LINES = np.array(
    [(2800.0, 35, 14), (2853.0, 15, 9), (3585.0, 14, 12), (3740.0, 14, 12), (3835.0, 26, 18), (3934.8, 20, 6),
     (3969.6, 16, 6), (4228.0, 3, 3), (4305.0, 9, 8), (4385.0, 5, 5), (5176.0, 9, 11), (5130.0, 12, 60),
     (5271.0, 3, 4), (5894.0, 4, 5), (8500.4, 1.5, 3), (8544.4, 4, 4), (8664.5, 3, 4)]
)  # fmt: skip
# The heads of TiO bands, which fade to the red, and their relative depths.
TIO_BANDS = ((4762, 0.4), (4956, 0.6), (5168, 0.6), (5450, 0.5), (5850, 0.7), (6160, 0.9), (6655, 0.7), (7056, 1.1),
             (7592, 0.8), (7670, 0.5), (8435, 0.5), (8862, 0.25))  # fmt: skip
# Rest wavelength, and flux relative to H-alpha: [O II], H-gamma, H-beta, [O III], H-alpha, [N II] and [S II].
NEBULAR_LINES = np.array(
    [(3728.5, 0.6), (4341.7, 0.12), (4862.7, 0.28), (4960.3, 0.12), (5008.2, 0.36), (6564.6, 1.0), (6585.3, 0.3),
     (6718.3, 0.17), (6732.7, 0.13)]
)  # fmt: skip
KINDS = {"star": 0.3, "galaxy": 0.42, "nearby active galaxy": 0.28}


def misjudge_redshifts(rng: np.random.Generator, z_true: np.ndarray, wave: np.ndarray) -> np.ndarray:
    """A wrong redshift for each quasar, mostly from taking a line within `wave` for another; NaN if none is drawn."""
    lines, readiness = QUASAR_LINES.T
    observed = np.outer(1 + z_true, lines)
    z_pairs = observed[:, :, None] / lines - 1
    in_view = (observed > wave[0]) & (observed < wave[-1])
    odds = in_view[:, :, None] * _is_searched(z_pairs) * np.outer(readiness, readiness) * (1 - np.eye(lines.size))
    z_pairs, odds = z_pairs.reshape(z_true.size, -1), odds.reshape(z_true.size, -1)
    chosen = np.argmax(odds / rng.exponential(size=odds.shape), axis=1)  # a draw in proportion to the odds
    scatter = rng.normal(0, MISTAKEN_LINE_SCATTER_KMS / C_KMS, z_true.size)
    matched = (1 + z_pairs[np.arange(z_true.size), chosen]) * np.exp(scatter)
    blunder = rng.choice([-1, 1], z_true.size) * (MIN_BLUNDER + BLUNDER_SPAN * rng.random(z_true.size) ** 1.5)
    is_matched = odds.any(axis=1) & (rng.random(z_true.size) > UNMATCHED_FRACTION)
    z_wrong = np.where(is_matched, matched, (1 + z_true) * np.exp(blunder)) - 1
    return np.where(_is_searched(z_wrong), z_wrong, np.nan)


def _is_searched(z: np.ndarray) -> np.ndarray:
    return (z > Z_QSO_RANGE[0]) & (z < Z_QSO_RANGE[1])


def draw_non_quasar(rng: np.random.Generator, wave: np.ndarray, z_qso: float) -> np.ndarray:
    """The flux at `wave` of a star or galaxy that is taken for a quasar at `z_qso`, with a median of one."""
    kind = rng.choice(list(KINDS), p=list(KINDS.values()))
    if kind == "star":
        flux, z = _star(rng, float(log_uniform(rng, 2700, 22000, 1)[0])), 0.0
    elif kind == "galaxy":
        flux, z = _galaxy(rng), _posing_redshift(rng, z_qso, (3728.5, 5008.2, 6564.6), 1.1)
    else:
        nucleus = np.interp(WAVE, REST_GRID, draw_varied_continua(rng, 1)[0])
        flux = _at_unit_level(nucleus) + rng.lognormal(-1, 1.2) * _galaxy(rng)
        z = _posing_redshift(rng, z_qso, (4862.7, 6564.6, 6564.6), Z_QSO_RANGE[0] - 0.05)
    flux = flux * np.exp(0.04 * smooth_noise(rng, 1, VELOCITY_KMS, 20000.0)[0])
    observed = np.interp(wave / (1 + z), WAVE, flux)
    return np.maximum(observed / np.median(observed[::16]), 0.01).astype(np.float32)


def _posing_redshift(rng: np.random.Generator, z_qso: float, own_lines: tuple[float, ...], z_max: float) -> float:
    """If there is one, a redshift that puts one of a galaxy's lines where a quasar would have a line."""
    posing = (np.outer(QUASAR_LINES[[0, 0, 2, 3, 4], 0] * (1 + z_qso), 1 / np.array(own_lines)) - 1).ravel()
    posing = posing[(posing > 0) & (posing < z_max)]
    return float(rng.choice(posing)) if posing.size and rng.random() < 0.5 else z_max * rng.random() ** 1.5


def _at_unit_level(flux: np.ndarray) -> np.ndarray:
    return flux / np.interp(5500.0, WAVE, flux)


def _star(rng: np.random.Generator, kelvin: float) -> np.ndarray:
    """A black body, with the hydrogen of a hot star, the metals of a cool one and the TiO of the coolest."""
    hydrogen = np.exp(-0.5 * (np.log(kelvin / 10000) / 0.4) ** 2) * rng.lognormal(0, 0.3)
    metals = rng.lognormal(-0.2, 0.5) / (1 + (kelvin / 6000) ** 6)
    pressure = rng.uniform(2, 5) if kelvin > 8000 and rng.random() < 0.4 else 1.0  # a white dwarf's lines are wide
    lines = np.concatenate((BALMER_LINES, METAL_LINES[:, 0]))
    widths = np.concatenate((np.full(BALMER_LINES.size, 11 * hydrogen * pressure + 1), metals * METAL_LINES[:, 1]))
    sigmas = np.concatenate((np.full(BALMER_LINES.size, 3 + 6 * hydrogen * pressure), METAL_LINES[:, 2]))
    tau = _lines(lines, C_KMS * sigmas / lines, widths * rng.lognormal(0, 0.25, lines.size))
    tau += hydrogen / pressure * _blueward_of(3740, 50) + metals * rng.uniform(0.25, 0.6) * _blueward_of(3990, 25)
    tau += 1.2 * metals * _blueward_of(2950, 120)
    # Countless weak lines, which crowd to the blue.
    weak = smooth_noise(rng, 1, VELOCITY_KMS, 250.0)[0] + 0.7 * smooth_noise(rng, 1, VELOCITY_KMS, 1200.0)[0]
    tau += 0.06 * metals * np.minimum((4300 / WAVE) ** 3, 2) * weak
    if kelvin < 4200:
        for head, depth in TIO_BANDS:
            fading = np.exp(-np.maximum(WAVE - head, 0) / rng.uniform(130, 260)) * (1 - _blueward_of(head, 12))
            tau += depth * (4200 - kelvin) / 1000 * rng.lognormal(0, 0.2) * fading
    return _at_unit_level(WAVE**-5 / np.expm1(SECOND_RADIATION_CONSTANT / (WAVE * kelvin))) * np.exp(-tau)


def _galaxy(rng: np.random.Generator) -> np.ndarray:
    """Old stars and, in most, young ones with the narrow lines of the gas that they light."""
    young = rng.lognormal(-0.7, 1.3) * (rng.random() < 0.6)
    flux = _star(rng, rng.uniform(4000, 5400)) + (0.01 + young) * _star(rng, rng.uniform(9000, 20000))
    lines, relative = NEBULAR_LINES.T
    fluxes = 50 * young * rng.lognormal(0, 0.7) * relative * rng.lognormal(0, 0.5, lines.size)
    flux += _lines(lines, np.full(lines.size, rng.uniform(90, 220)), fluxes)
    return _at_unit_level(flux * np.exp(-rng.exponential(0.35) * 5500 / WAVE))


def _lines(wave_rest: np.ndarray, sigma_kms: np.ndarray, area_angstrom: np.ndarray) -> np.ndarray:
    profile = np.zeros((1, WAVE.size), np.float32)
    add_gaussians(
        profile, grid_velocity_kms(wave_rest)[None], sigma_kms[None], (C_KMS * area_angstrom / wave_rest)[None]
    )
    return profile[0]


def _blueward_of(edge: float, softness: float) -> np.ndarray:
    """A step from one down to zero. Both numbers are in Angstrom."""
    return 0.5 - 0.5 * np.tanh((WAVE - edge) / softness)
