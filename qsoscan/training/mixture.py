"""The mocks that the lean networks train on: wider than any one survey, and than the test mocks."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import TypeVar

import numpy as np

from qsoscan.mocks.fields import log_uniform
from qsoscan.mocks.sightlines import BATCH_SIZE, Mocks, Population, Stream, draw_mocks
from qsoscan.mocks.spectrographs import draw_spectrograph
from qsoscan.physics.atomic import C_KMS
from qsoscan.search.preprocess.cleaning import clean

Choice = TypeVar("Choice")

DESCRIPTION = (
    "WEAVE, DESI, SDSS, and made-up spectrographs of R = 1000-150,000; z = 0.4-7.5; S/N log-normal with 0.42 dex of "
    "scatter; oddities; measured noise"
)
SURVEY_SHARES = {"weave": 0.32, "desi": 0.3, "sdss": 0.38}  # of the surveys' batches
MEDIAN_SNR = {"weave": 3.8, "desi": 4.5, "sdss": 6.5}  # per native pixel, which gives all three the same depth
SNR_SCATTER_DEX = 0.42  # wider than the test mocks', to reach very noisy and very clean spectra
OUTFLOW_FRACTION = 0.18  # of the quasars
# The share of the batches in each range of quasar redshift. DLAs need the forest to be in view.
Z_RANGES = {(0.4, 1.6): 0.1, (1.6, 2.2): 0.14, (2.1, 3.4): 0.46, (3.4, 4.8): 0.26, (4.8, 6.0): 0.03, (5.8, 7.0): 0.01}
HYDROGEN_Z_RANGES = {(2.0, 3.5): 0.68, (3.4, 4.8): 0.27, (4.8, 6.0): 0.04, (5.8, 7.0): 0.01}
# This share of the batches is from made-up spectrographs, of which there are so many.
SPECTROGRAPH_SHARE = 0.22
SPECTROGRAPHS = 240
# Their shares in each range of resolving power, and of the redshifts of their quasars.
RESOLVING_POWERS = {(1000, 7000): 0.26, (7000, 14_000): 0.4, (14_000, 60_000): 0.26, (60_000, 150_000): 0.08}
SPECTROGRAPH_Z_RANGES = {(0.6, 2.0): 0.1, (2.0, 4.0): 0.38, (4.0, 5.7): 0.17, (5.7, 7.4): 0.35}
# Their median S/N per km/s at R = 10,000. It rises as this power of R, as sharper spectra are of brighter quasars.
SPECTROGRAPH_SNR = 5.0
SNR_POWER = 0.9
# Their batches have about this many pixels.
BATCH_PIXELS = 330_000
BARE_DAMPED = 0.6  # DLAs without metals in the mean spectrum: far too many, to give the DLA network examples


def draw_mixture(
    rng: np.random.Generator,
    for_hydrogen: bool = False,
    like: Callable[[np.random.Generator], Population] | None = None,
) -> Mocks:
    """One batch, from one instrument and one range of redshift. `for_hydrogen` suits it to the DLA network.

    like: draws the instrument, redshifts and S/N in place of the mixture, for `train --like`.
    """
    if like:
        population = like(rng)
    elif rng.random() < SPECTROGRAPH_SHARE:
        population = spectrograph_population(int(rng.integers(SPECTROGRAPHS)))
    else:
        survey = _choose(rng, SURVEY_SHARES)
        population = Population(
            survey, _choose(rng, HYDROGEN_Z_RANGES if for_hydrogen else Z_RANGES), MEDIAN_SNR[survey]
        )
    if not like:
        population = replace(population, snr_scatter_dex=SNR_SCATTER_DEX)
    population = replace(population, outflow_fraction=OUTFLOW_FRACTION, with_oddities=True)
    count = batch_size(population)
    mocks = draw_mocks(rng, replace(population, bare_damped=BARE_DAMPED) if for_hydrogen else population, count)
    clean(mocks.spectra)  # as a search does, so that the networks learn how far to trust the measured noise
    return mocks


def batch_size(population: Population) -> int:
    if not population.instrument:
        return BATCH_SIZE
    return min(max(BATCH_PIXELS // population.instrument.wave.size, 1), BATCH_SIZE)


@cache
def spectrograph_population(number: int) -> Population:
    """The quasars of one of the made-up spectrographs, which take longer to make than a batch does."""
    rng = np.random.default_rng([Stream.TRAINING, number])
    resolving_power = log_uniform(rng, *_choose(rng, RESOLVING_POWERS), 1)[0]
    z = rng.uniform(*_choose(rng, SPECTROGRAPH_Z_RANGES))
    instrument = draw_spectrograph(rng, resolving_power, z)
    step_kms = C_KMS * np.log(instrument.wave[1] / instrument.wave[0])
    snr = SPECTROGRAPH_SNR * (resolving_power / 10_000) ** SNR_POWER * np.sqrt(step_kms) * rng.lognormal(0.1, 0.45)
    return Population(z_range=(z - 0.1, z + 0.1), median_snr=snr, instrument=instrument)


def _choose(rng: np.random.Generator, shares: dict[Choice, float]) -> Choice:
    return list(shares)[rng.choice(len(shares), p=list(shares.values()))]
