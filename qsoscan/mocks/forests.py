"""Echelle spectra of the Ly-alpha forest, labelled by a Voigt fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import find_peaks
from scipy.special import ndtr

from qsoscan.mocks import continua
from qsoscan.mocks.fields import log_uniform, smooth_noise
from qsoscan.mocks.metals import draw_bare_lines, imprint
from qsoscan.mocks.noise import mask_runs
from qsoscan.mocks.sightlines import Stream
from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA, LYMAN_ALPHA, LYMAN_SERIES
from qsoscan.physics.components import (
    LOG_NHI,
    POSITION,
    make_pixels,
    observed_transmission,
    optical_depth,
    position_of,
    redshift_of,
    shape_of,
    wave_of,
)
from qsoscan.physics.ions import REST_WAVE, TRANSITIONS
from qsoscan.physics.mean_forest import effective_optical_depth
from qsoscan.spectra import LSF_KNOTS, Spectra

REST_RANGE, MIDDLE_REST = (1022.0, 1226.0), 1117.0
# The column-density distribution: its slope between these log N_HI, set by real line counts and flux power.
CDDF_EDGES, CDDF_SLOPES = (11.8, 13.0, 14.3, 17.0, 19.6), (1.02, 1.52, 1.85, 1.3)
CLUSTERING = 0.42  # scatter of the log of the density of lines
MEAN_WIDTH_KMS = 19.3  # the equivalent width of the average component, net of overlaps
# Per 50,000 km/s, and observed equivalent widths in km/s. Mg I stands in for any single line.
INTERLOPERS = {"CIV_1548": (3.0, 4.0, 80.0), "MgI_2852": (14.0, 1.2, 35.0)}
# Beyond this redshift the lines are narrower, as this power of 1 + z, and too crowded for a fit to start from them all.
CROWDED_Z, NARROWING_POWER = 3.5, -1.1
# A fit then starts with a line of this b at each peak of the optical depth that is this high.
STARTING_B_KMS, MIN_PEAK_DEPTH = 22.0, 0.02
CONTINUUM_ERROR, ZERO_LEVEL_ERROR = 0.01, 0.006
# From the positions of the model's samples: their optical depth, and the components that a fit should start from.
Absorption = Callable[[np.random.Generator, np.ndarray], tuple[np.ndarray, np.ndarray]]


def draw_components(rng: np.random.Generator, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Clustered Voigt components, as many as give the observed mean flux. An `Absorption`."""
    grid = np.arange(position[0] - 200, position[-1] + 200, 20.0)
    field = 0.75 * smooth_noise(rng, 1, grid, 50.0)[0] + 0.66 * smooth_noise(rng, 1, grid, 260.0)[0]
    tau_eff = effective_optical_depth(redshift_of(grid))
    expected = 20.0 * tau_eff * (1 + 0.33 * tau_eff) / MEAN_WIDTH_KMS * np.exp(CLUSTERING * field - CLUSTERING**2 / 2)
    narrowing = np.maximum((1 + redshift_of(grid)) / (1 + CROWDED_Z), 1) ** NARROWING_POWER
    expected /= np.sqrt(narrowing)  # as a narrower line absorbs less
    cell = np.repeat(np.arange(grid.size), rng.poisson(expected * rng.lognormal(0, 0.08)))
    # Stronger lines lie in denser places.
    quantile = ndtr(0.3 * (field[cell] - CLUSTERING) + np.sqrt(1 - 0.3**2) * rng.normal(size=cell.size))
    log_nhi = np.linspace(CDDF_EDGES[0], CDDF_EDGES[-1], 400)
    slope = np.take(CDDF_SLOPES, np.searchsorted(CDDF_EDGES[1:-1], log_nhi)) + rng.normal(0, 0.02)
    cumulative = np.cumsum(10 ** np.cumsum((1 - slope) * np.diff(log_nhi)[0]))
    log_nhi = np.interp(quantile, cumulative / cumulative[-1], log_nhi)
    # Thermal widths follow the temperature-density relation, and expansion and blending add a long tail.
    thermal = 13.4 * 10 ** (0.1 * (np.minimum(log_nhi, 15) - 13)) * rng.lognormal(0, 0.24, cell.size)
    b_kms = np.hypot(thermal * rng.lognormal(0, 0.06), rng.lognormal(np.log(17.5), 0.75, cell.size)).clip(8, 130)
    b_kms = np.maximum(b_kms * narrowing[cell], 8)
    components = np.column_stack((grid[cell] + rng.uniform(-10, 10, cell.size), log_nhi, np.log(b_kms)))
    return optical_depth(position, components), components


def components_at_peaks(position: np.ndarray, tau: np.ndarray) -> np.ndarray:
    """A start for a fit: one component at each peak of the optical depth."""
    peaks = find_peaks(np.log(tau + MIN_PEAK_DEPTH), height=np.log(2 * MIN_PEAK_DEPTH), prominence=0.05)[0]
    unit_line = np.array([0.0, 13.0, np.log(STARTING_B_KMS)])
    log_ratio = np.log10(tau[peaks] / shape_of(LYMAN_SERIES[0], *unit_line[1:]).depth)
    return unit_line + np.column_stack((position[peaks], log_ratio, np.zeros(peaks.size)))


@dataclass(frozen=True)
class ForestPopulation:
    """What to draw: each range is sampled uniformly in its logarithm. The defaults are the standard test forests."""

    z_range: tuple[float, float] = (2.5, 2.5)  # of the middle of the forest
    snr_range: tuple[float, float] = (30.0, 30.0)  # per pixel
    resolving_power_range: tuple[float, float] = (45_000.0, 45_000.0)
    pixel_kms_range: tuple[float, float] = (2.5, 2.5)
    absorption: Absorption = draw_components
    # Real lines are not quite Voigt profiles: the greatest fractional ripple of their optical depth, left unlabelled.
    max_roughness: float = 0.0
    # The quasar's own light thins the forest near it, and halves the optical depth up to this far away.
    max_proximity_kms: float = 0.0


STANDARD_FORESTS = ForestPopulation()
ALL_FORESTS = ForestPopulation((2.0, 4.5), (5.0, 200.0), (20_000.0, 100_000.0), (1.0, 10.0))


@dataclass(frozen=True)
class ForestMock:
    """One spectrum and its truth."""

    spectrum: Spectra
    continuum: np.ndarray
    estimated_continuum: np.ndarray  # as an astronomer might supply it
    hydrogen_only: Spectra  # normalised, with the same noise, and no metals or errors of level
    components: np.ndarray
    is_voigt: bool  # if not, `components` are only a start for a fit

    def with_continuum(self) -> Spectra:
        return self.spectrum.divided_by(self.estimated_continuum)


def forest_mocks(population: ForestPopulation, count: int, seed: int) -> Iterator[ForestMock]:
    return (draw_forest_mock(np.random.default_rng([Stream.TEST, seed, index]), population) for index in range(count))


def draw_forest_mock(rng: np.random.Generator, population: ForestPopulation) -> ForestMock:
    z, snr, resolving_power, pixel_kms = (
        float(log_uniform(rng, *bounds, 1)[0])
        for bounds in (
            population.z_range, population.snr_range, population.resolving_power_range, population.pixel_kms_range
        )
    )  # fmt: skip
    stretch, lsf_sigma_kms = (1 + z) * LYMAN_ALPHA / MIDDLE_REST, C_KMS / FWHM_PER_SIGMA / resolving_power
    first, last = position_of(np.multiply(REST_RANGE, stretch))
    position = np.arange(first, last, pixel_kms)
    wave, ones = wave_of(position), np.ones(position.size)
    pixels = make_pixels(position, ones, ones, lsf_sigma_kms)
    in_front = pixels.sample_position[pixels.sample_position < C_KMS * np.log(stretch) + 500]
    tau, components = population.absorption(rng, in_front)
    if population.max_proximity_kms:
        reach_kms = rng.uniform(0, population.max_proximity_kms)
        neutral = 1 / (1 + (reach_kms / (in_front[-1] + 300 - in_front)) ** 2)
        components[:, LOG_NHI] += np.log10(np.interp(components[:, POSITION], in_front, neutral))
        tau, components = tau * neutral, components[components[:, LOG_NHI] > CDDF_EDGES[0]]
    if z > CROWDED_Z:
        components = components_at_peaks(in_front, tau)
    tau = np.append(tau, tau[-1] * np.exp(-np.arange(pixels.sample_position.size - tau.size) * pixel_kms / 20))
    hydrogen = observed_transmission(pixels, tau)
    metals = _draw_interlopers(rng, wave, np.hypot(lsf_sigma_kms, pixel_kms / np.sqrt(12)))

    def smooth(scale_kms: float) -> np.ndarray:
        return smooth_noise(rng, 1, position, scale_kms)[0]

    ripple = smooth_noise(rng, 1, pixels.sample_position, rng.uniform(6, 20))[0]
    rough = observed_transmission(pixels, tau * np.exp(population.max_roughness * rng.random() * ripple))
    continuum = np.interp(wave / stretch, continua.REST_GRID, continua.draw_continua(rng, 1)[0])
    continuum *= 1 + rng.lognormal(np.log(0.003), 0.6) * smooth(rng.uniform(250, 900))  # badly merged orders
    deviate = _draw_deviates(rng, position.size)
    sigma, stated_sigma = _draw_sigma(rng, position, continuum, rough * metals, deviate, snr)
    zero = rng.normal(0, ZERO_LEVEL_ERROR)
    flux = continuum * (zero + (1 - zero) * rough * metals) + sigma * deviate
    ivar = stated_sigma[None] ** -2
    starts = rng.integers(position.size, size=rng.poisson(2.5))
    lengths = np.ceil(rng.lognormal(np.log(25), 1.6, starts.size) / pixel_kms).astype(int)
    mask_runs(ivar, np.zeros_like(starts), starts, starts + lengths)

    lsf = np.full((1, LSF_KNOTS.size), lsf_sigma_kms, np.float32)
    spectrum = Spectra(wave, flux[None].astype("f4"), ivar.astype("f4"), lsf, np.array([stretch - 1]))
    clean = replace(spectrum, flux=(continuum * hydrogen + sigma * deviate)[None].astype("f4"))
    estimated = continuum * (1 + CONTINUUM_ERROR * smooth(1000.0))
    return ForestMock(
        spectrum,
        continuum,
        estimated,
        clean.divided_by(continuum),
        components,
        population.absorption is draw_components and z <= CROWDED_Z,
    )


def _draw_interlopers(rng: np.random.Generator, wave: np.ndarray, lsf_sigma_kms: float) -> np.ndarray:
    transmission, lsf = np.ones((1, wave.size), np.float32), np.full((1, wave.size), lsf_sigma_kms, np.float32)
    richness = rng.lognormal(0, 0.5)
    for transition, (mean, weakest, strongest) in INTERLOPERS.items():
        count, rest_wave = rng.poisson(mean * richness), REST_WAVE[TRANSITIONS.index(transition)]
        z = log_uniform(rng, wave[0], wave[-1], count) / rest_wave - 1
        ew_rest = log_uniform(rng, weakest, strongest, count) / C_KMS * rest_wave
        lines = draw_bare_lines(rng, np.zeros(count, np.int64), z, ew_rest, transition)
        lines.b_kms[:] *= 0.8
        imprint(lines, transmission, wave, lsf)
    return transmission[0]


def _draw_sigma(
    rng: np.random.Generator,
    position: np.ndarray,
    continuum: np.ndarray,
    transmission: np.ndarray,
    deviate: np.ndarray,
    snr: float,
) -> tuple[np.ndarray, np.ndarray]:
    """True and stated noise, which falls to the red, ripples with the orders, and is lower where flux is absorbed."""
    source_share, relative = rng.uniform(0.2, 0.9), continuum / np.median(continuum)
    orders = 1 + rng.uniform(0, 0.25) * np.cos(2 * np.pi * position / rng.uniform(1800, 3500))
    throughput = orders * np.exp(-rng.uniform(0, 0.8) * np.linspace(-0.5, 0.5, position.size))

    def noise_at(transmitted: np.ndarray | float) -> np.ndarray:
        return throughput * np.sqrt(1 - source_share + source_share * relative * transmitted)

    scale = np.median(continuum / noise_at(1.0)) / snr
    sigma = scale * noise_at(transmission)
    # Errors made from the noiseless flux would give the lines away, so they come from the noisy flux of neighbours.
    estimate = np.convolve(transmission + sigma * deviate / continuum, [0.5, 0, 0.5], "same").clip(0)
    return sigma, scale * noise_at(estimate) * rng.lognormal(0, rng.uniform(0, 0.06), position.size)


def _draw_deviates(rng: np.random.Generator, pixels: int) -> np.ndarray:
    """Noise in units of the stated error: shared between neighbours by resampling, misjudged, and with spikes."""
    leak = rng.uniform(0, 0.2)
    deviate = np.convolve(rng.normal(size=pixels), [leak, 1 - 1.6 * leak, leak], "same") * rng.lognormal(0, 0.1)
    spikes = rng.integers(pixels, size=rng.poisson(4))
    deviate[spikes] += rng.normal(2, 5, spikes.size)
    return deviate
