"""Made-up spectrographs of any resolution, from the ultraviolet to the infrared, and the marks of their reductions."""

import numpy as np

from qsoscan.mocks import tellurics
from qsoscan.mocks.fields import log_uniform, smooth_noise
from qsoscan.mocks.instruments import Instrument, infrared_sky_lines
from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA

WAVE_RANGE = (3100.0, 24000.0)  # from the ground
# A spectrum starts somewhere in this range of rest wavelength, and ends by the last of these.
FIRST_REST_RANGE = (860.0, 1300.0)
LAST_REST_WAVE = 3250.0
# Mocks cost time by the pixel, so the sharpest cover less.
MAX_PIXELS = 70_000
PIXELS_PER_FWHM = (2.0, 4.0)
# Resampled spectra share up to this much of a pixel's noise with each neighbour.
MAX_NEIGHBOUR_LEAK = 0.32
# The range of the width of an echelle order.
ORDER_KMS = (2500.0, 12000.0)
UNCORRECTED_FRACTION = 0.3


def draw_spectrograph(rng: np.random.Generator, resolving_power: float, z_qso: float) -> Instrument:
    """One that suits quasars near this redshift."""
    step_kms = C_KMS / resolving_power / rng.uniform(*PIXELS_PER_FWHM)
    span_kms = min(rng.uniform(110_000, 480_000), MAX_PIXELS * step_kms)
    # A short spectrum would be all forest if it started far to the blue.
    first_rest = max(rng.uniform(*FIRST_REST_RANGE), 1500 * np.exp(-0.6 * span_kms / C_KMS))
    first = max(first_rest * (1 + z_qso), WAVE_RANGE[0])
    last = min(first * np.exp(span_kms / C_KMS), LAST_REST_WAVE * (1 + z_qso), WAVE_RANGE[1])
    wave = np.exp(np.arange(np.log(first), np.log(last), step_kms / C_KMS))

    knots = np.geomspace(first, last, 8)
    noise = rng.lognormal(0, 0.25, knots.size)
    noise[[0, -1]] *= rng.uniform(1, 3, 2)
    join, order_kms = rng.uniform(first, last), log_uniform(rng, *ORDER_KMS, 1)[0]
    blaze = 1 + rng.uniform(0, 0.25) * np.cos(2 * np.pi * C_KMS * np.log(wave) / order_kms)
    poor_join = 1 + rng.exponential(1.0) * np.exp(-np.abs(wave / join - 1) / 0.015)
    return Instrument(
        wave=wave,
        resolving_power=tuple(zip(knots, resolving_power * rng.lognormal(0, 0.06, knots.size), strict=True)),
        resolution_scatter=0.1,
        relative_noise=np.column_stack((wave, np.interp(wave, knots, noise) * blaze * poor_join)),
        joins=((join, join * 1.01),),
        max_neighbour_leak=MAX_NEIGHBOUR_LEAK,
        sky_lines=infrared_sky_lines(),
        transmission=tellurics.draw_transmission(rng, wave, C_KMS / resolving_power / FWHM_PER_SIGMA),
        order_kms=order_kms,
    )


def draw_order_ripples(rng: np.random.Generator, instrument: Instrument, count: int) -> np.ndarray:
    """(count, pixels): what badly merged orders do to the continuum: a tilt in each, and bumps where they meet."""
    place = C_KMS * np.log(instrument.wave / instrument.wave[0]) / instrument.order_kms + rng.random()
    order, across = place.astype(int), (place % 1 - 0.5).astype(np.float32)
    tilt, bump = rng.standard_t(3, (2, count, order[-1] + 1)).astype(np.float32)
    amplitude = rng.lognormal(np.log(0.003), 0.9, (count, 1)).astype(np.float32)
    seam = np.exp(-((across / np.float32(rng.uniform(0.02, 0.12))) ** 4))
    ripple = np.sin(2 * np.pi * across) * (tilt[:, order] + np.float32(1)) + 2 * seam * bump[:, order]
    return np.exp((amplitude * ripple).clip(-0.15, 0.15))


def spoil_by_reduction(rng: np.random.Generator, instrument: Instrument, flux: np.ndarray, ivar: np.ndarray) -> None:
    """Add in place the faults that the weights do not show: shifted sky lines, slow noise and telluric lines."""
    count, (sky, owner) = len(flux), instrument.sky
    step_kms = C_KMS * np.median(np.diff(np.log(instrument.wave)))
    # Subtracting a sky that is slightly out of place leaves a peak beside a dip.
    slope = np.gradient(sky) / (4 + sky) * (np.median(instrument.lsf_sigma_kms) / step_kms)
    shift = rng.standard_t(4, (count, owner.max() + 1)) * rng.lognormal(-0.6, 0.8, (count, 1))
    deviate = shift.astype(np.float32)[:, owner] * slope.astype(np.float32)
    slow = smooth_noise(rng, count, np.arange(instrument.wave.size, dtype=float), log_uniform(rng, 2, 20, 1)[0])
    deviate += rng.uniform(0, 0.22, (count, 1)).astype(np.float32) * slow
    flux += deviate / np.sqrt(np.where(ivar > 0, ivar, np.inf))

    if instrument.transmission is not None:
        leftovers = tellurics.draw_leftovers(rng, instrument.transmission, count, UNCORRECTED_FRACTION)
        flux *= leftovers
        ivar /= leftovers**2
