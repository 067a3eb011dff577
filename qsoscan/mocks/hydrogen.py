"""Hydrogen absorption at survey resolution: a log-normal forest and the strong systems."""

from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter1d

from qsoscan.jit import compiled
from qsoscan.mocks import intergalactic
from qsoscan.mocks.fields import sample_rows, smooth_noise
from qsoscan.mocks.intergalactic import LIMIT_CROSS_SECTION_CM2
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA, LYMAN_LIMIT, LYMAN_SERIES
from qsoscan.physics.mean_forest import effective_optical_depth, median_optical_depth, observed_optical_depth
from qsoscan.physics.voigt import DAMPED_B_KMS, voigt_optical_depth

STEP_KMS = 25.0
FOREST_CONTRAST = 1.9  # scatter of ln optical depth
STRONG_LYMAN_LINES = LYMAN_SERIES[:4]  # those with damping wings that matter
# Damped systems closer than this make one trough, and count as one.
UNRESOLVED_KMS = 900.0
PROXIMATE_SHARE, OVERLAPPING_SHARE = 0.12, 0.15


def draw_forest(
    rng: np.random.Generator, wave: np.ndarray, z_qso: np.ndarray, lsf_sigma_kms: float, with_oddities: bool = False
) -> np.ndarray:
    """(spectra, pixels) transmission of the Lyman series forest.

    `with_oddities` adds all of mocks/intergalactic.py, without which it is right only to about z = 4.8.
    """
    transmission = np.ones((z_qso.size, wave.size), np.float32)
    last_wave = LYMAN_ALPHA * (1 + z_qso.max()) + (100 if with_oddities else 20)  # room for infalling gas
    pixels = int(np.searchsorted(wave, last_wave))
    if pixels >= 2:
        # Gas whose Ly-alpha lies past the last pixel still absorbs in its other lines.
        span_kms = C_KMS * np.log((last_wave if with_oddities else wave[pixels - 1]) / wave[0])
        velocity = np.arange(0.0, span_kms + STEP_KMS, STEP_KMS)
        z = wave[0] * np.exp(velocity / C_KMS) / LYMAN_ALPHA - 1
        field = gaussian_filter1d(rng.standard_normal((z_qso.size, z.size), np.float32), 1.3) * np.float32(1.85)
        field += np.float32(0.5) * smooth_noise(rng, z_qso.size, velocity, 250.0)
        density = np.exp(np.float32(FOREST_CONTRAST) * field)
        distance_kms = (C_KMS * np.log((1 + z_qso) / (1 + z[0]))).astype(np.float32)[:, None] - velocity.astype("f4")
        if with_oddities:
            tau = _full_optical_depth(rng, density, z, z_qso, distance_kms)
        else:
            tau = density * median_optical_depth(effective_optical_depth(z), FOREST_CONTRAST)
            # The quasar ionises its surroundings, and nothing lies behind it.
            tau = _with_higher_lines(tau * np.clip(distance_kms / np.float32(1500), 0, 1), STRONG_LYMAN_LINES)
        observed = gaussian_filter1d(np.exp(-tau), lsf_sigma_kms / STEP_KMS, truncate=3)
        index = C_KMS * np.log(wave[:pixels] / wave[0]) / STEP_KMS
        transmission[:, :pixels] = sample_rows(observed, index, np.zeros(z_qso.size))
    if with_oddities:
        intergalactic.imprint_damping_wings(rng, transmission, wave, z_qso)
    return transmission


def _full_optical_depth(
    rng: np.random.Generator, density: np.ndarray, z: np.ndarray, z_qso: np.ndarray, distance_kms: np.ndarray
) -> np.ndarray:
    """Of a forest with a patchy ionising background, near zones and Lyman limits. `density` has a median of 1."""
    patches = smooth_noise(rng, z_qso.size, C_KMS * np.log1p(z), intergalactic.PATCH_KMS)
    patches *= np.interp(z, *intergalactic.PATCH_CONTRAST).astype(np.float32)
    patches += rng.normal(0, intergalactic.SIGHTLINE_CONTRAST, (z_qso.size, 1)).astype(np.float32)
    background = np.exp(patches + np.interp(z, *_patchy_log_median()).astype(np.float32))
    # Optical depth goes inversely as the ionising flux, and the two fluxes add.
    near_zone = intergalactic.near_zone_depth(rng, z_qso, distance_kms)
    column = intergalactic.draw_clouds(rng, z, z_qso, STEP_KMS)
    tau = density * background * near_zone / (background + near_zone) + intergalactic.cloud_line_depth(column, STEP_KMS)
    tau = _with_higher_lines(tau, intergalactic.lyman_series())
    intergalactic.add_continuum_depth(tau, column, STEP_KMS)
    return tau


def _with_higher_lines(alpha_tau: np.ndarray, series: np.ndarray) -> np.ndarray:
    """The optical depth of all of a `series`, whose rows start with a wavelength and an oscillator strength."""
    total = alpha_tau.copy()
    for line_wave, oscillator in series[1:, :2]:
        shift = round(C_KMS * np.log(LYMAN_ALPHA / line_wave) / STEP_KMS)
        total[:, :-shift] += alpha_tau[:, shift:] * np.float32(oscillator * line_wave / np.prod(series[0, :2]))
    return total


@cache
def _patchy_log_median() -> tuple[np.ndarray, np.ndarray]:
    """Redshifts, and at each the ln of the median optical depth that gives a patchy forest the observed mean."""
    z = np.arange(0.0, 8.0, 0.1)
    contrast = np.hypot(FOREST_CONTRAST, np.interp(z, *intergalactic.PATCH_CONTRAST))
    return z, np.log(list(map(median_optical_depth, observed_optical_depth(z), contrast)))


def draw_bare_damped(rng: np.random.Generator, z_qso: np.ndarray, systems: np.ndarray, mean: float) -> np.ndarray:
    """More rows for `systems`, with no metals; some lie at the quasar, and some overlap another damped system."""
    row = np.repeat(np.arange(z_qso.size), rng.poisson(mean, z_qso.size))
    bare = np.zeros(row.size, systems.dtype)
    kind = rng.random(row.size)
    from_quasar_kms = np.where(
        kind < PROXIMATE_SHARE, rng.uniform(-1500, 4000, row.size), 86_000 * rng.random(row.size)
    )
    bare["row"], bare["z"] = row, (1 + z_qso[row]) * np.exp(-from_quasar_kms / C_KMS) - 1
    bare["log_nhi"] = np.minimum(19.7 + 0.38 * rng.gamma(1.9, size=row.size) ** 0.85, 22.5)
    hosts = np.concatenate((systems[systems["log_nhi"] > 20], bare[kind < 1 - OVERLAPPING_SHARE]))
    hosts = hosts[hosts["z"] > 0.75 * (1 + z_qso[hosts["row"]]) - 1]
    if hosts.size:
        paired = np.flatnonzero(kind >= 1 - OVERLAPPING_SHARE)
        host = hosts[rng.integers(hosts.size, size=paired.size)]
        apart_kms = rng.choice([-1, 1], paired.size) * rng.uniform(500, 6000, paired.size)
        bare["row"][paired] = host["row"]
        bare["z"][paired] = np.minimum((1 + host["z"]) * np.exp(apart_kms / C_KMS) - 1, z_qso[host["row"]] + 0.01)
    return bare


def resolved_damped_systems(systems: np.ndarray, min_log_nhi: float) -> np.ndarray:
    """Those of `systems` above `min_log_nhi`, in order, with unresolved neighbours summed."""
    strong = np.sort(systems[systems["log_nhi"] > 19], order=["row", "z"])
    position_kms = 1e7 * strong["row"] + C_KMS * np.log1p(strong["z"])
    is_first = np.diff(position_kms, prepend=-np.inf) > UNRESOLVED_KMS
    group, column = np.cumsum(is_first) - 1, 10 ** strong["log_nhi"]
    summed = strong[is_first]
    summed["z"] = np.bincount(group, column * strong["z"]) / np.bincount(group, column)
    summed["log_nhi"] = np.log10(np.bincount(group, column))
    return summed[summed["log_nhi"] >= min_log_nhi]


@compiled
def imprint_strong_systems(
    transmission: np.ndarray, wave: np.ndarray, row: np.ndarray, z: np.ndarray, log_nhi: np.ndarray
) -> None:
    """Multiply `transmission` by the Lyman lines, damping wings and Lyman limit of each system."""
    for system in range(z.size):
        column, stretch = 10 ** log_nhi[system], 1 + z[system]
        reach = 2.0 + 150 * np.sqrt(column / 1e21)  # rest Angstrom, to an optical depth near 0.002
        for line_wave, oscillator, gamma in STRONG_LYMAN_LINES:
            first = np.searchsorted(wave, (line_wave - reach) * stretch)
            for pixel in range(first, np.searchsorted(wave, (line_wave + reach) * stretch)):
                tau = voigt_optical_depth(wave[pixel] / stretch, line_wave, oscillator, gamma, column, DAMPED_B_KMS)
                transmission[row[system], pixel] *= np.exp(-tau)
            reach = max(reach / 4, 2.0)
        for pixel in range(np.searchsorted(wave, LYMAN_LIMIT * stretch)):
            tau = LIMIT_CROSS_SECTION_CM2 * column * (wave[pixel] / stretch / LYMAN_LIMIT) ** 3
            transmission[row[system], pixel] *= np.exp(-tau)
