"""Quasar continua: a bent power law, broad emission lines, iron blends and random departures."""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.mocks.fields import smooth_noise
from qsoscan.physics.atomic import C_KMS

STEP_KMS = 100.0
REST_START = 480.0
REST_VELOCITY_KMS = np.arange(0.0, C_KMS * np.log(7600.0 / REST_START), STEP_KMS)
REST_GRID = REST_START * np.exp(REST_VELOCITY_KMS / C_KMS)

HIGH, MIDDLE, LOW, IRON_II, IRON_III, NARROW = range(6)
# Rest wavelength, equivalent width (Angstrom), width relative to the quasar's broad lines, and family.
# The lines follow Table 2 of Vanden Berk et al. (2001), with blends split and the iron pedestal put back.
EMISSION_LINES = np.array(
    [(940.0, 2.0, 0.9, MIDDLE), (977.0, 3.5, 1.0, HIGH), (990.7, 2.5, 1.0, HIGH), (1025.7, 3.0, 1.0, MIDDLE),
     (1033.8, 9.0, 1.0, HIGH), (1071.0, 2.5, 1.4, MIDDLE), (1122.0, 3.5, 1.5, IRON_III),
     (1175.7, 1.2, 0.7, MIDDLE), (1215.7, 72.0, 0.85, MIDDLE), (1240.1, 19.0, 1.0, HIGH),
     (1262.6, 2.6, 0.8, LOW), (1304.4, 3.0, 0.85, LOW), (1335.3, 1.2, 0.8, LOW), (1396.8, 6.0, 1.05, MIDDLE),
     (1402.1, 3.8, 1.0, MIDDLE), (1486.5, 0.5, 0.7, HIGH), (1549.1, 36.0, 1.0, HIGH), (1640.4, 4.2, 0.95, HIGH),
     (1663.5, 3.0, 0.85, HIGH), (1718.6, 0.7, 0.8, MIDDLE), (1750.3, 1.1, 0.75, MIDDLE),
     (1788.7, 0.5, 0.6, IRON_II), (1817.0, 0.9, 0.8, LOW), (1859.0, 3.0, 1.0, IRON_III),
     (1892.0, 4.6, 0.8, LOW), (1908.7, 16.0, 0.9, MIDDLE), (1926.0, 1.2, 0.8, IRON_III),
     (2326.4, 1.2, 0.6, LOW), (2423.8, 0.6, 0.4, NARROW), (2471.0, 0.3, 0.35, NARROW),
     (2670.0, 0.4, 0.5, LOW), (2798.8, 33.0, 0.8, LOW), (3133.7, 0.9, 0.6, MIDDLE),
     (3426.8, 1.3, 0.25, NARROW), (3728.5, 1.6, 0.15, NARROW), (3869.9, 1.4, 0.2, NARROW),
     (4102.9, 5.0, 0.8, LOW), (4341.7, 16.0, 0.8, LOW), (4862.7, 55.0, 0.8, LOW),
     (4960.3, 4.0, 0.15, NARROW), (5008.2, 13.0, 0.15, NARROW), (6564.6, 200.0, 0.8, LOW)]
)  # fmt: skip
# Blends: rest wavelength, height over the power law, sigma (Angstrom) before broadening, and family.
EMISSION_BLENDS = np.array(
    [(1605.0, 0.10, 22.0, HIGH), (1690.0, 0.035, 25.0, IRON_II), (1960.0, 0.025, 12.0, IRON_III),
     (1992.0, 0.025, 7.0, IRON_III), (2038.0, 0.035, 8.0, IRON_III), (2066.0, 0.06, 9.0, IRON_III),
     (2092.0, 0.06, 12.0, IRON_III), (2140.0, 0.015, 15.0, IRON_III), (2178.0, 0.02, 9.0, IRON_II),
     (2222.0, 0.02, 8.0, IRON_II), (2295.0, 0.045, 18.0, IRON_II), (2345.0, 0.09, 17.0, IRON_II),
     (2390.0, 0.09, 17.0, IRON_II), (2438.0, 0.15, 17.0, IRON_II), (2478.0, 0.12, 14.0, IRON_II),
     (2512.0, 0.14, 15.0, IRON_II), (2545.0, 0.11, 14.0, IRON_II), (2585.0, 0.12, 16.0, IRON_II),
     (2620.0, 0.12, 11.0, IRON_II), (2668.0, 0.03, 10.0, IRON_II), (2715.0, 0.05, 10.0, IRON_II),
     (2750.0, 0.17, 11.0, IRON_II), (2840.0, 0.14, 11.0, IRON_II), (2875.0, 0.07, 14.0, IRON_II),
     (2935.0, 0.13, 14.0, IRON_II), (2975.0, 0.14, 12.0, IRON_II), (3200.0, 0.12, 35.0, IRON_II),
     (3290.0, 0.08, 30.0, IRON_II), (2950.0, 0.11, 480.0, LOW), (4570.0, 0.1, 60.0, IRON_II)]
)  # fmt: skip
WIND_SHARE = np.array([1.0, 0.5, 0.08, 0.0, 0.15, 0.1])
# Line profile: share of the flux, width, and share of the wind's blueshift, from core to pedestal.
PROFILE = np.array([(0.075, 0.36, 0.15), (0.465, 0.92, 1.0), (0.46, 2.2, 0.7)])
# Random departures from the model: smoothing scale in km/s, and median amplitude.
RIPPLES = ((15000.0, 0.025), (3500.0, 0.010), (900.0, 0.003))
# The share of training continua that stand for the rarer real ones, and how much more widely they scatter.
UNUSUAL_FRACTION, UNUSUAL_SPREAD = 0.25, 1.35


def draw_varied_continua(rng: np.random.Generator, count: int) -> np.ndarray:
    """Continua for training: mostly the standard ones, and some with weak, shifted or narrow lines."""
    unusual = rng.binomial(count, UNUSUAL_FRACTION)
    # The most luminous quasars, which are those seen at z = 6 and with echelles, have the strongest winds.
    parts = draw_continua(rng, count - unusual), draw_continua(rng, unusual, spread=UNUSUAL_SPREAD, mean_wind=0.7)
    return rng.permutation(np.concatenate(parts))


def draw_continua(rng: np.random.Generator, count: int, spread: float = 1.0, mean_wind: float = 0.0) -> np.ndarray:
    """(count, REST_GRID.size) continua, of order one at 1450 Angstrom.

    `spread` scales how much their lines and dust differ. `mean_wind` is in the standard continua's scatter.
    """

    def lognormal(sigma: float, *shape: int) -> np.ndarray:
        return rng.lognormal(0.0, spread * sigma, (count, *shape))

    # Strong winds go with weak, blueshifted high-ionisation lines, and cores with the reverse.
    wind = rng.normal(mean_wind, spread, size=(count, 1))
    strength = 0.88 * lognormal(0.25, 1) * lognormal(0.3, 6)
    strength *= np.exp(wind * np.array([-0.38, -0.18, 0.0, 0.1, 0.35, -0.5]))
    blueshift_kms = 650 * np.exp(0.7 * wind / np.sqrt(spread)) - 250 + rng.normal(0, 200, (count, 1))
    sigma_kms = np.clip(1950 * np.exp(0.1 * wind) * lognormal(0.3, 1), 550, 4200)
    share = PROFILE[:, 0] * lognormal(0.3, 3)
    share[:, :1] *= np.exp(-0.6 * wind) * lognormal(0.5, 1)
    share /= share.sum(axis=1, keepdims=True)

    wave, width, family = EMISSION_LINES[:, 0], EMISSION_LINES[:, 2], EMISSION_LINES[:, 3].astype(int)
    lines = wave.size
    flux_kms = EMISSION_LINES[:, 1] / wave * C_KMS * strength[:, family] * lognormal(0.3, lines)
    flux_kms = flux_kms[..., None] * share[:, None] * lognormal(0.25, lines, 3)
    line_sigma = (sigma_kms * width * lognormal(0.12, lines))[..., None] * PROFILE[:, 1] * lognormal(0.15, 1, 3)
    line_sigma = np.maximum(line_sigma, 220.0)
    centre = (
        grid_velocity_kms(wave)[:, None]
        - (blueshift_kms * WIND_SHARE[family])[..., None] * PROFILE[:, 2]
        + line_sigma * (rng.normal(0, 0.12, (count, lines, 3)) + rng.normal(0, 0.15, (count, 1, 3)))
    )
    emission = np.ones((count, REST_GRID.size), np.float32)
    add_gaussians(emission, *(part.reshape(count, 3 * lines) for part in (centre, line_sigma, flux_kms)))

    wave, height, family = EMISSION_BLENDS[:, 0], EMISSION_BLENDS[:, 1], EMISSION_BLENDS[:, 3].astype(int)
    own_sigma = EMISSION_BLENDS[:, 2] / wave * C_KMS
    add_gaussians(
        emission,
        grid_velocity_kms(wave) + rng.normal(0, 300, (count, wave.size)),
        np.hypot(0.8 * own_sigma, 0.55 * sigma_kms),
        height * own_sigma * np.sqrt(2 * np.pi) * strength[:, family] * lognormal(0.25, wave.size),
    )

    log_wave = np.log(REST_GRID / 1450).astype(np.float32)
    slope = rng.normal(-1.6, 0.45, (count, 1)).astype(np.float32)
    dust = (rng.exponential(0.9 * spread, (count, 1)) * (rng.random((count, 1)) < 0.2 * spread)).astype(np.float32)
    far_ultraviolet = rng.normal(0.9, 0.5, (count, 1)).astype(np.float32)
    log_flux = slope * log_wave - dust * np.expm1(-1.2 * log_wave)
    log_flux += far_ultraviolet * np.minimum(log_wave + 0.25, 0)
    for scale_kms, amplitude in RIPPLES:
        field = smooth_noise(rng, count, REST_VELOCITY_KMS, scale_kms)
        log_flux += (amplitude * lognormal(0.5, 1)).astype(np.float32) * field
    return np.exp(log_flux) * emission


def grid_velocity_kms(wave_rest: np.ndarray) -> np.ndarray:
    """Where rest wavelengths lie along REST_VELOCITY_KMS."""
    return C_KMS * np.log(wave_rest / REST_START)


@compiled
def add_gaussians(rows: np.ndarray, centre_kms: np.ndarray, sigma_kms: np.ndarray, area_kms: np.ndarray) -> None:
    """Add (rows, lines) Gaussians to rows that are sampled every STEP_KMS from zero."""
    for row in range(len(rows)):
        for line in range(centre_kms.shape[1]):
            centre, sigma = centre_kms[row, line] / STEP_KMS, sigma_kms[row, line] / STEP_KMS
            first = max(int(centre - 4.5 * sigma), 0)
            # A Gaussian's ratio between neighbours is geometric, which saves an exp per pixel.
            value = area_kms[row, line] / STEP_KMS / (np.sqrt(2 * np.pi) * sigma)
            value *= np.exp(-0.5 * ((first - centre) / sigma) ** 2)
            ratio, decay = np.exp(-(first - centre + 0.5) / sigma**2), np.exp(-1 / sigma**2)
            for pixel in range(first, min(int(centre + 4.5 * sigma), rows.shape[1])):
                rows[row, pixel] += value
                value *= ratio
                ratio *= decay
