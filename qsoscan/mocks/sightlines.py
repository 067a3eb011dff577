"""Whole mock sightlines, with their truth."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from qsoscan.jit import compiled
from qsoscan.mocks import continua, hydrogen, metals, noise, oddities, outflows, spectrographs
from qsoscan.mocks.fields import sample_rows
from qsoscan.mocks.instruments import INSTRUMENTS, Instrument
from qsoscan.physics.atomic import C_KMS
from qsoscan.spectra import LSF_KNOTS, SHARP_SIGMA_KMS, Spectra

BATCH_SIZE = 32
TEST_BATCH_SIZE = 50  # divides the rows of a file
MIN_LINE_SNR = 1.5  # weaker lines are not asked for, in training or in scores


class Stream(IntEnum):
    """Separate families of seeds, so that no test mock can have been trained on."""

    TEST = 0
    VALIDATION = 1
    TRAINING = 2


@dataclass(frozen=True)
class Population:
    """What to draw. The defaults are the standard test mocks."""

    survey: str = "weave"
    z_range: tuple[float, float] = (2.1, 4.8)
    median_snr: float = 4.0  # per native pixel
    snr_scatter_dex: float = 0.3
    outflow_fraction: float = 0.15
    bare_damped: float = 0.05  # mean number of damped systems with no metals
    with_oddities: bool = False
    # Makes (count, continua.REST_GRID.size) continua.
    draw_continua: Callable[[np.random.Generator, int], np.ndarray] = continua.draw_continua
    instrument: Instrument | None = None  # in place of the survey's
    observe: Callable[..., tuple[np.ndarray, np.ndarray]] = noise.observe  # adds the noise


STANDARD_TEST = Population()
STANDARD_WORKLOAD = Population("desi", z_range=(2.1, 3.5), median_snr=3.0, snr_scatter_dex=0.35)


@dataclass(frozen=True)
class Mocks:
    """Spectra and their truth. The three images have the shape of `spectra.flux`."""

    spectra: Spectra  # with redshifts as a survey would estimate them
    continuum: np.ndarray
    outflow_transmission: np.ndarray
    transmission: np.ndarray  # of everything
    z_true: np.ndarray
    systems: np.ndarray  # metals.SYSTEM
    lines: np.ndarray  # metals.LINE, ordered by row and wavelength
    troughs: np.ndarray  # outflows.TROUGH


def mock_batches(population: Population, count: int, seed: int, stream: Stream = Stream.TEST) -> Iterator[Mocks]:
    """`count` sightlines, in batches."""
    for first in range(0, count, TEST_BATCH_SIZE):
        rng = np.random.default_rng([stream, seed, first])
        yield draw_mocks(rng, population, min(TEST_BATCH_SIZE, count - first))


def draw_mocks(rng: np.random.Generator, population: Population, count: int) -> Mocks:
    instrument = population.instrument or INSTRUMENTS[population.survey]
    wave = instrument.wave
    z_qso = rng.uniform(*population.z_range, count)
    error_kms = rng.laplace(100, 300, count)
    if population.with_oddities:
        error_kms += oddities.draw_redshift_blunders(rng, count)
    z_true = (1 + z_qso) * np.exp(error_kms / C_KMS) - 1
    lsf_scale = rng.lognormal(0, instrument.resolution_scatter, (count, 1)).astype(np.float32)
    lsf_sigma_kms = lsf_scale * instrument.lsf_sigma_kms

    rest_index = C_KMS * np.log(wave / continua.REST_START) / continua.STEP_KMS
    shift = -C_KMS * np.log1p(z_true) / continua.STEP_KMS
    continuum = sample_rows(population.draw_continua(rng, count), rest_index, shift)
    continuum *= noise.draw_calibration(rng, instrument, count)
    if instrument.order_kms:
        continuum *= spectrographs.draw_order_ripples(rng, instrument, count)

    outflow = np.ones_like(continuum)
    odd = population.with_oddities
    troughs = outflows.imprint_outflows(rng, outflow, wave, z_true, z_qso, population.outflow_fraction, odd)
    systems, phases = metals.draw_metals(rng, z_true)
    systems = np.concatenate((systems, hydrogen.draw_bare_damped(rng, z_true, systems, population.bare_damped)))
    is_sharp = bool(np.median(instrument.lsf_sigma_kms) < SHARP_SIGMA_KMS)
    if population.with_oddities:
        oddities.vary_milky_way(rng, phases[-1])
        phases += oddities.draw_bare_systems(rng, z_true, wave, systems.size, is_sharp)
    if is_sharp:
        phases += metals.draw_weak_systems(rng, z_true, systems.size + sum(phase.z.size for phase in phases))
    backdrop = outflow * hydrogen.draw_forest(rng, wave, z_true, float(lsf_sigma_kms[:, wave.size // 8].mean()), odd)
    strong = systems[systems["log_nhi"] > 17]
    hydrogen.imprint_strong_systems(backdrop, wave, strong["row"], strong["z"], strong["log_nhi"])
    transmission = backdrop.copy()
    sampling = metals.FINE if is_sharp else metals.COARSE
    lines = np.concatenate([metals.imprint(phase, transmission, wave, lsf_sigma_kms, sampling) for phase in phases])
    lines = lines[np.lexsort((lines["wave"], lines["row"]))]

    if population.with_oddities:
        transmission *= 1 + oddities.draw_inverted_absorbers(rng, wave, z_true, lsf_sigma_kms)
    snr = population.median_snr * 10 ** rng.normal(0, population.snr_scatter_dex, count)
    flux, ivar = population.observe(rng, instrument, continuum, continuum * transmission, snr)
    if population.with_oddities:
        oddities.lose_coverage(rng, ivar)
        oddities.add_artefacts(rng, wave, flux, ivar, continuum)
    if instrument.order_kms:
        spectrographs.spoil_by_reduction(rng, instrument, flux, ivar)
    first, last = np.searchsorted(wave, [lines["wave_min"], lines["wave_max"]])
    errors = _interval_errors(np.gradient(wave), continuum, backdrop, ivar, lines["row"], first, last)
    lines["snr"] = lines["ew_obs_interval"] / errors

    at_knots = np.searchsorted(wave, LSF_KNOTS).clip(max=wave.size - 1)
    spectra = Spectra(wave, flux, ivar, lsf_sigma_kms[:, at_knots].copy(), z_qso, instrument.joins)
    return Mocks(spectra, continuum, outflow, transmission, z_true, systems, lines, troughs)


@compiled
def _interval_errors(
    pixel_width: np.ndarray,
    continuum: np.ndarray,
    backdrop: np.ndarray,
    ivar: np.ndarray,
    row: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
) -> np.ndarray:
    """Equivalent-width error over each run of pixels; infinite where one is masked or off the spectrum."""
    errors = np.full(row.size, np.inf)
    for line in range(row.size):
        if first[line] > 0 and last[line] < pixel_width.size:
            variance = 0.0
            for pixel in range(first[line], max(last[line], first[line] + 1)):
                level = continuum[row[line], pixel] * backdrop[row[line], pixel]
                variance += pixel_width[pixel] ** 2 / (ivar[row[line], pixel] * level * level)
            errors[line] = np.sqrt(variance)
    return errors
