"""The spectrographs that mocks imitate: pixels, resolution, throughput and sky."""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from qsoscan.physics.air import air_to_vacuum
from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA
from qsoscan.physics.sky import ATOMIC_SKY_LINES, STRONG_OH_LINES, TELLURIC_BANDS

Curve = tuple[tuple[float, float], ...] | np.ndarray  # (wavelength, value) points, joined by straight lines
SkyLines = tuple[np.ndarray, np.ndarray]  # wavelengths, and equivalent widths against the sky's continuum


@cache
def optical_sky_lines() -> SkyLines:
    """The bright lines and a made-up OH forest."""
    rng = np.random.default_rng(0)
    faint = np.concatenate((rng.uniform(6200, 7200, 45), rng.uniform(7200, 10400, 330)))
    faint_flux = rng.lognormal(0, 0.9, faint.size) * np.interp(faint, [6200, 7200, 9200, 9400], [1.5, 6, 14, 35])
    waves = np.concatenate((ATOMIC_SKY_LINES, STRONG_OH_LINES, faint))
    return waves, np.concatenate(([3, 8, 5, 220, 18, 12, 40, 13], np.full(STRONG_OH_LINES.size, 90), faint_flux))


@cache
def infrared_sky_lines() -> SkyLines:
    """The optical lines, and a made-up OH forest that goes on to the K band."""
    rng, (waves, fluxes) = np.random.default_rng(1), optical_sky_lines()
    more = np.exp(rng.uniform(np.log(10400), np.log(22500), 520))
    more_flux = rng.lognormal(0, 1.4, more.size) * np.interp(more, [10400, 15000, 22500], [8, 30, 10])
    return np.concatenate((waves, more)), np.concatenate((fluxes, more_flux))


@dataclass(frozen=True)
class Instrument:
    wave: np.ndarray
    resolving_power: Curve
    resolution_scatter: float  # of its logarithm, between fibres
    relative_noise: Curve
    joins: tuple[tuple[float, float], ...]
    gaps: tuple[tuple[float, float], ...] = ()
    max_neighbour_leak: float = 0.0  # share of a pixel's noise that resampling gave to each neighbour
    sky_lines: SkyLines = field(default_factory=optical_sky_lines)
    # The surveys' pipelines are good. Only other spectrographs have the next two, and the faults in spectrographs.py.
    transmission: np.ndarray | None = None  # the atmosphere's, line by line
    order_kms: float = 0.0  # the width of an order
    response: np.ndarray | float = 1.0  # of each pixel: what is left of it after any flux calibration

    @cached_property
    def lsf_sigma_kms(self) -> np.ndarray:
        return (C_KMS / FWHM_PER_SIGMA / np.interp(self.wave, *np.transpose(self.resolving_power))).astype("f4")

    @cached_property
    def sky(self) -> tuple[np.ndarray, np.ndarray]:
        """Per pixel: sky-line flux over the sky's continuum, and the index of the brightest line there."""
        waves, fluxes = self.sky_lines
        total, brightest = np.zeros((2, self.wave.size), np.float32)
        owner = np.zeros(self.wave.size, np.intp)
        sigmas = np.interp(waves, self.wave, self.lsf_sigma_kms) / C_KMS * waves
        for index in np.flatnonzero((waves > self.wave[0] - 20) & (waves < self.wave[-1] + 20)):
            wave, flux, sigma = waves[index], fluxes[index], sigmas[index]
            near = slice(*np.searchsorted(self.wave, [wave - 5 * sigma, wave + 5 * sigma]))
            profile = flux / (np.sqrt(2 * np.pi) * sigma) * np.exp(-0.5 * ((self.wave[near] - wave) / sigma) ** 2)
            owner[near] = np.where(profile > brightest[near], index, owner[near])
            brightest[near] = np.maximum(brightest[near], profile)
            total[near] += profile
        return total, owner

    @cached_property
    def telluric_depth(self) -> np.ndarray:
        if self.transmission is not None:
            return 1 - self.transmission
        depth = np.zeros(self.wave.size, np.float32)
        for low, high, deepest in TELLURIC_BANDS:
            across = np.clip((self.wave - low) / (high - low), 0, 1)
            depth += deepest * np.minimum(across / 0.08, 1) * (1 - across) ** 0.7
        return depth


INSTRUMENTS = {
    "weave": Instrument(
        wave=3660.0 * np.exp(np.arange(16040) * 18.0 / C_KMS),
        resolving_power=((3660, 3900), (5900, 6100), (5950, 3900), (9590, 6200)),
        resolution_scatter=0.05,
        relative_noise=((3660, 3.2), (4000, 1.7), (4600, 1.15), (5700, 1.0), (5920, 1.3), (6200, 0.85),
                        (8500, 0.65), (9590, 1.1)),
        joins=((5790.0, 6060.0),),
        gaps=((5491.0, 5539.0), (7590.0, 7669.0)),
    ),
    "desi": Instrument(
        wave=3600.0 + 0.8 * np.arange(7781),
        resolving_power=((3600, 2200), (5780, 3700), (7520, 4900), (7620, 4150), (9824, 5400)),
        resolution_scatter=0.07,
        relative_noise=((3600, 5.5), (3800, 2.8), (4100, 1.6), (4300, 1.4), (4370, 2.2), (4450, 1.3), (5000, 1.0),
                        (5650, 1.0), (5780, 1.5), (5900, 1.0), (7400, 0.55), (7570, 0.75), (7700, 0.5),
                        (9824, 0.5)),
        joins=((5760.0, 5800.0), (7520.0, 7620.0)),
    ),
    "sdss": Instrument(
        wave=10 ** (3.5520 + 1e-4 * np.arange(4640)),
        resolving_power=((3600, 1350), (4260, 1670), (5460, 2070), (6060, 1900), (8460, 2280), (9660, 2400),
                         (10400, 2100)),
        resolution_scatter=0.13,
        relative_noise=((3560, 10.0), (3700, 5.0), (3900, 2.2), (4500, 1.25), (5500, 0.95), (5950, 1.15),
                        (6600, 0.7), (9200, 0.6), (10000, 1.1), (10400, 5.0)),
        joins=((5650.0, 6350.0),),
        max_neighbour_leak=0.13,
    ),
}  # fmt: skip
# The same spectrograph on the pixels of its L1 files, which are linear in air.
WEAVE_L1_WAVE_AIR = 3660.0 + 0.25 * np.arange(23721)
INSTRUMENTS["weave-l1"] = replace(INSTRUMENTS["weave"], wave=air_to_vacuum(WEAVE_L1_WAVE_AIR))
