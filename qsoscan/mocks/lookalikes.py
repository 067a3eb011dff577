"""Mocks that look like one real spectrum: its pixels, resolution, redshift, noise, masks and artefacts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from qsoscan.mocks.fields import smooth_noise
from qsoscan.mocks.forests import ALL_FORESTS, MIDDLE_REST, ForestPopulation
from qsoscan.mocks.instruments import Instrument
from qsoscan.mocks.sightlines import Population
from qsoscan.networks.grid import Z_QSO_RANGE
from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA, LYMAN_ALPHA
from qsoscan.spectra import LSF_KNOTS

# The mocks differ a little from their template, as the next spectrum from that instrument would.
STRETCH_RANGE = 0.02  # of 1 + z, to either side
SNR_SCATTER_DEX = 0.12
RESOLUTION_SCATTER = 0.04  # of its logarithm
PATTERN_SCATTER = 0.35  # of the logarithm of its strength
FOREST_REST_RANGE = (1050.0, 1190.0)
MIN_FOREST_SNR = 2.0


@dataclass(frozen=True)
class Template:
    """What a real spectrum says of its instrument. The arrays from `wave` on have a value for each pixel."""

    z_qso: float
    lsf_sigma_kms: np.ndarray  # at LSF_KNOTS
    joins: tuple[tuple[float, float], ...]
    normalised: bool
    searches: frozenset[str]  # those that cover some of it: metals, dlas and forest
    noise_power: np.ndarray  # of the noise over `noise`, from zero frequency to Nyquist's; 1 if it is white
    wave: np.ndarray
    noise: np.ndarray  # as measured on the scale of a line; infinite where masked
    snr: np.ndarray  # of the continuum
    response: np.ndarray  # its continuum over the mocks' mean one, without what is peculiar to this quasar's lines
    pattern: np.ndarray  # the share of the flux that the instrument's spectra all gain here, as in a telluric line
    excess_noise: np.ndarray  # noise that they have here besides, in units of `noise`, as under a sky line

    @property
    def median_snr(self) -> float:
        return float(np.median(self.snr[np.isfinite(self.noise)]))

    @property
    def resolving_power(self) -> np.ndarray:
        return C_KMS / FWHM_PER_SIGMA / np.interp(self.wave, LSF_KNOTS, self.lsf_sigma_kms)

    @property
    def pixel_kms(self) -> np.ndarray:
        return C_KMS * np.gradient(np.log(self.wave))

    @cached_property
    def population(self) -> Population:
        instrument = Instrument(
            self.wave, np.column_stack((LSF_KNOTS, C_KMS / FWHM_PER_SIGMA / self.lsf_sigma_kms)), RESOLUTION_SCATTER,
            relative_noise=(), joins=self.joins, response=self.response,
        )  # fmt: skip
        low, high = np.clip((1 + self.z_qso) * np.array([1 - STRETCH_RANGE, 1 + STRETCH_RANGE]) - 1, *Z_QSO_RANGE)
        return Population(
            z_range=(low, high), median_snr=self.median_snr, snr_scatter_dex=SNR_SCATTER_DEX, instrument=instrument,
            observe=self.observe,
        )  # fmt: skip

    @cached_property
    def forests(self) -> ForestPopulation:
        """Echelle forests of its redshift, S/N, resolution and pixel size."""
        good = np.flatnonzero(np.isfinite(self.noise))
        start, stop = np.searchsorted(self.wave[good], np.multiply(FOREST_REST_RANGE, 1 + self.z_qso))
        start = min(start, good.size - 1)
        snr, resolving_power, pixel_kms = (
            float(np.median(values[good[start : max(stop, start + 1)]]))
            for values in (self.snr, self.resolving_power, self.pixel_kms)
        )
        z, snr = (1 + self.z_qso) * MIDDLE_REST / LYMAN_ALPHA - 1, max(snr, MIN_FOREST_SNR)
        pixel_kms = min(pixel_kms, ALL_FORESTS.pixel_kms_range[1])  # the search might refuse a mock with wider ones
        snr_range = (snr / 10**SNR_SCATTER_DEX, snr * 10**SNR_SCATTER_DEX)
        return ForestPopulation((z, z), snr_range, (resolving_power, resolving_power), (pixel_kms, pixel_kms))

    def observe(
        self,
        rng: np.random.Generator,
        instrument: Instrument,
        continuum: np.ndarray,
        model: np.ndarray,
        snr: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Flux and inverse variance of `model`, at a median continuum S/N per pixel of `snr`."""
        count, is_good = len(model), np.isfinite(self.noise)
        sigma = np.where(is_good, self.noise, 1) * (continuum if self.normalised else np.ones((count, 1), np.float32))
        sampled = np.flatnonzero(is_good)[::16]
        sigma *= (np.median(continuum[:, sampled] / sigma[:, sampled], axis=1) / snr)[:, None]
        deviate = self._draw_deviates(rng, count)
        if self.excess_noise.any():
            line_kms = max(np.median(instrument.lsf_sigma_kms), np.median(self.pixel_kms))
            deviate += self.excess_noise * smooth_noise(rng, count, C_KMS * np.log(self.wave), line_kms)
        strength = rng.lognormal(0, PATTERN_SCATTER, (count, 1)).astype(np.float32)
        flux = model * np.maximum(1 + strength * self.pattern, 0) + sigma * deviate
        return (flux * is_good).astype(np.float32), (is_good / sigma**2).astype(np.float32)

    def _draw_deviates(self, rng: np.random.Generator, count: int) -> np.ndarray:
        size = fft.next_fast_len(self.wave.size, real=True)
        white = fft.rfft(rng.standard_normal((count, size), np.float32))
        power = np.interp(np.linspace(0, 1, white.shape[1]), np.linspace(0, 1, self.noise_power.size), self.noise_power)
        return fft.irfft(white * np.sqrt(power, dtype=np.float32), size)[:, : self.wave.size]
