"""What observing does to a spectrum: noise, and the artefacts that its weights do not show."""

import numpy as np
from numpy.typing import ArrayLike

from qsoscan.jit import compiled
from qsoscan.mocks.fields import smooth_noise
from qsoscan.mocks.instruments import Instrument
from qsoscan.physics.atomic import C_KMS

SPIKES_PER_SPECTRUM = 1.5
MASKED_RUNS_PER_SPECTRUM = 1.5


def draw_calibration(rng: np.random.Generator, instrument: Instrument, count: int) -> np.ndarray:
    """Flux calibration errors between arms, which become part of the continuum."""
    calibration = np.full((count, instrument.wave.size), instrument.response, np.float32)
    for low, high in instrument.joins:
        ramp = np.clip((instrument.wave - low) / (high - low), 0, 1).astype(np.float32)
        calibration *= 1 + rng.laplace(0, 0.015, (count, 1)).astype(np.float32) * ramp
    return calibration


def observe(
    rng: np.random.Generator, instrument: Instrument, continuum: np.ndarray, model: np.ndarray, snr: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Flux and inverse variance of `model`, at a median continuum S/N per pixel of `snr`."""
    count, pixels = model.shape

    def per_spectrum(values: ArrayLike) -> np.ndarray:
        return np.asarray(values, np.float32)[:, None]

    sky, owner = instrument.sky
    line_strength = rng.lognormal(0, 0.4, (count, 1)) * rng.lognormal(0, 0.4, (count, instrument.sky_lines[0].size))
    sky_lines_flux = line_strength.astype(np.float32)[:, owner] * sky
    # In bright quasars the source's own photons dominate the noise.
    per_kms = np.median(np.diff(np.log(instrument.wave))) * C_KMS
    source_share = per_spectrum(snr / (snr + 3 * np.sqrt(per_kms)))
    sky_counts = (1 - source_share) * (1 + sky_lines_flux)
    gain = source_share / np.median(continuum[:, ::64], axis=1, keepdims=True)
    counts = sky_counts + gain * model
    throughput = np.interp(instrument.wave, *np.transpose(instrument.relative_noise)) / (1 - instrument.telluric_depth)
    sigma = np.sqrt(counts) * throughput.astype(np.float32)
    sigma *= 1 + np.float32(0.08) * smooth_noise(rng, count, instrument.wave, 400.0)
    sigma *= per_spectrum(np.median(continuum[:, ::16] / sigma[:, ::16], axis=1) / snr)

    deviate = rng.standard_normal((count, pixels), np.float32)
    if instrument.max_neighbour_leak:
        leak = per_spectrum(rng.uniform(0, instrument.max_neighbour_leak, count))
        deviate[:, 1:-1] = (1 - 1.2 * leak) * deviate[:, 1:-1] + leak * (deviate[:, 2:] + deviate[:, :-2])
    deviate *= per_spectrum(rng.lognormal(0, 0.05, count))  # pipelines misjudge their errors
    residual = rng.standard_t(4, line_strength.shape) * rng.lognormal(-0.9, 0.6, (count, 1))
    deviate += residual.astype(np.float32)[:, owner] * (sky_lines_flux / (2 + sky_lines_flux))
    telluric = smooth_noise(rng, count, instrument.wave, 2.0) * instrument.telluric_depth
    flux = model * (1 + per_spectrum(rng.lognormal(-3.0, 0.6, count)) * telluric) + sigma * deviate
    # Weights from the noiseless model would give away every line. Pipelines use a smooth fit or the noisy flux:
    # here that of each pixel's neighbours, so that weighted means stay unbiased.
    estimate = np.maximum(np.roll(flux, 1, axis=1) + np.roll(flux, -1, axis=1), 0) / 2
    smooth = rng.random(count) < 0.5
    estimate[smooth] = continuum[smooth]
    ivar = counts / (sigma * sigma * (sky_counts + gain * estimate))

    rows, centres = _scatter(rng, count, pixels, SPIKES_PER_SPECTRUM)
    heights = (3 + rng.exponential(4, rows.size)) * np.where(rng.random(rows.size) < 0.8, 1, -1)
    flux[rows, centres] += heights * sigma[rows, centres]
    flux[rows, centres - 1] += heights * sigma[rows, centres] * rng.uniform(-0.5, 0.7, rows.size).clip(0)

    rows, starts = _scatter(rng, count, pixels, MASKED_RUNS_PER_SPECTRUM)
    lengths = np.ceil(rng.lognormal(np.log(250), 1.5, rows.size) / per_kms).astype(int)
    mask_runs(ivar, rows, starts, starts + lengths)
    # Most bad pixels cost one exposure of several, so they keep part of their weight.
    rows, starts = _scatter(rng, count, pixels, 25.0)
    weight_kept = rng.uniform(0.2, 0.8, rows.size).astype(np.float32)
    ivar[rows, starts] *= weight_kept
    flux[rows, starts] += sigma[rows, starts] * np.sqrt(1 / weight_kept - 1) * rng.normal(size=rows.size)
    for low, high in instrument.gaps:
        shift = rng.uniform(-30, 30, count)
        first, last = np.searchsorted(instrument.wave, [low + shift, high + shift])
        mask_runs(ivar, np.arange(count), first, last)
    flux[ivar == 0] = 0
    return flux, ivar


def _scatter(rng: np.random.Generator, count: int, pixels: int, mean: float) -> tuple[np.ndarray, np.ndarray]:
    rows = np.repeat(np.arange(count), rng.poisson(mean, count))
    return rows, rng.integers(1, pixels, rows.size)


@compiled
def mask_runs(ivar: np.ndarray, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
    for run in range(rows.size):
        ivar[rows[run], starts[run] : max(stops[run], 0)] = 0
