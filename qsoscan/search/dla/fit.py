"""Fitting a DLA's Ly-alpha and Ly-beta through the forest, with the local continuum and its neighbours."""

from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.physics.atomic import LYMAN_SERIES
from qsoscan.physics.components import Pixels, add_optical_depth
from qsoscan.physics.least_squares import HELD, MEAN, SCATTER, Fit, Prior, Profiles, covariance_of, fit_profiles
from qsoscan.physics.voigt import DAMPED_B_KMS
from qsoscan.search.dla.bins import Sightlines, cut_bins
from qsoscan.search.dla.forest_noise import Bins, ForestTables, allow_for_forest, forest_tables

# The parameters are these five, and then the position and log N of each candidate in the spectrum.
DOPPLER, BETA_OFFSET, OFFSET, SLOPE, CURVATURE, FIRST_SYSTEM = range(6)
CONTINUUM_SCATTER = 0.15
# The priors of the slope and curvature are for a stretch this long, and grow with it.
TYPICAL_STRETCH_KMS = 11000.0
PRIORS = np.array([
    HELD,
    Prior(max_step=0.3, scatter=CONTINUUM_SCATTER, lower=-0.9),
    Prior(max_step=0.3, scatter=CONTINUUM_SCATTER, lower=-0.9),
    Prior(max_step=0.2, scatter=0.08),
    Prior(max_step=0.2, scatter=0.04),
    Prior(max_step=200.0),
    # About the network's column, but so loose that it only keeps a hopeless fit from wandering.
    Prior(max_step=0.3, scatter=0.5, lower=18.5, upper=23.0),
])  # fmt: skip
TRANSITIONS = LYMAN_SERIES[:2].copy()

# The fit and the forest's classes are found in turns, until the column and the continuum move by less than this
# share of their errors with all else held,
CONVERGED_SIGMA = 0.7
# or this many times. Noise hides the classes, so each round past the first needs this much more S/N in the best bin.
MAX_ROUNDS, SNR_PER_ROUND = 12, 6.0
# Where the first model transmits under this, the flux measures the zero level,
BLACK_TRANSMISSION = 0.005
# whose error is about this share of the continuum, and no more than that.
ZERO_SCATTER, MAX_ZERO_LEVEL = 0.01, 0.04
# The core is where the fitted model transmits under this.
CORE_TRANSMISSION = 0.1


class Starts(NamedTuple):
    """What is known of some candidates before the fit. They are in order of spectrum."""

    spectrum: np.ndarray
    position: np.ndarray  # km/s, as in physics/components.py
    position_scatter: np.ndarray  # of its prior
    log_nhi: np.ndarray


class Fits(NamedTuple):
    """The errors are formal ones, with the continuum and the neighbours free."""

    position: np.ndarray
    position_err: np.ndarray
    log_nhi: np.ndarray
    log_nhi_err: np.ndarray
    continuum_error: np.ndarray  # the share by which the fit changed the continuum at the centre
    core_flux: np.ndarray  # in excess of the model, as a share of the continuum
    core_flux_err: np.ndarray


def fit_dlas(sightlines: Sightlines, starts: Starts, chosen: np.ndarray) -> Fits:
    """Fit the candidates with the indices `chosen`, one at a time. The others count only as their neighbours."""
    results = np.empty((len(Fits._fields), chosen.size))
    _fit_each(sightlines, forest_tables(), starts, chosen, results)
    return Fits(*results)


@compiled
def _fit_each(
    sightlines: Sightlines, tables: ForestTables, starts: Starts, chosen: np.ndarray, results: np.ndarray
) -> None:
    for place, one in enumerate(chosen):
        row = starts.spectrum[one]
        first, last = np.searchsorted(starts.spectrum, row), np.searchsorted(starts.spectrum, row + 1)
        bins, pixels, beta_bins = cut_bins(sightlines, row, starts.position[one], starts.log_nhi[one])
        profiles, values, model = _first_model(starts, first, last, pixels, beta_bins)
        zero, zero_err = _mean_residual(bins, model, beta_bins, BLACK_TRANSMISSION)
        zero = min(max(zero / (1 + (zero_err / ZERO_SCATTER) ** 2), -MAX_ZERO_LEVEL), MAX_ZERO_LEVEL)
        for index in range(model.size):
            bins.flux[index] -= zero

        own = FIRST_SYSTEM + 2 * (one - first)
        fit = _fit_through_forest(pixels, bins, tables, profiles, values, model, own + 1)
        covariance, result = covariance_of(fit), results[:, place]
        result[0], result[1] = fit.values[own], np.sqrt(covariance[own, own])
        result[2], result[3] = fit.values[own + 1], np.sqrt(covariance[own + 1, own + 1])
        result[4] = fit.values[OFFSET] - fit.values[CURVATURE]
        result[5], result[6] = _mean_residual(bins, fit.model, beta_bins, CORE_TRANSMISSION)


@compiled
def _fit_through_forest(
    pixels: Pixels,
    bins: Bins,
    tables: ForestTables,
    profiles: Profiles,
    values: np.ndarray,
    model: np.ndarray,
    column: int,
) -> Fit:
    """Go on until the continuum, and the parameter with the index `column`, have settled."""
    fit, no_tau = Fit(values, np.inf, np.empty((0, 0)), model), np.zeros(pixels.sample_position.size)
    for _ in range(min(1 + int(np.sqrt(bins.weight.max()) / SNR_PER_ROUND), MAX_ROUNDS)):
        allow_for_forest(pixels, bins, fit.model, tables)
        # Heavy tails, as the continuum of an unfluxed spectrum can be out by a factor of two.
        profiles.priors[OFFSET, SCATTER] = np.hypot(CONTINUUM_SCATTER, fit.values[OFFSET] / 2)
        before, fit = fit.values, fit_profiles(pixels, no_tau, profiles, fit.values)
        moved = 0.0
        for index in (column, OFFSET):
            moved += (fit.values[index] - before[index]) ** 2 * fit.curvature[index, index]
        if moved < CONVERGED_SIGMA**2:
            break
    return fit


@compiled
def _first_model(
    starts: Starts, first: int, last: int, pixels: Pixels, beta_bins: int
) -> tuple[Profiles, np.ndarray, np.ndarray]:
    """What is to be fitted for the candidates from `first` to `last`, the starting values, and their model."""
    count, size = FIRST_SYSTEM + 2 * (last - first), pixels.position.size
    values, priors = np.zeros(count), np.empty((count, PRIORS.shape[1]))
    for index in range(count):
        kind = index if index < FIRST_SYSTEM else FIRST_SYSTEM + (index - FIRST_SYSTEM) % 2
        for field in range(PRIORS.shape[1]):
            priors[index, field] = PRIORS[kind, field]
    values[DOPPLER] = np.log(DAMPED_B_KMS)
    for term in (SLOPE, CURVATURE):
        priors[term, SCATTER] *= (pixels.position[-1] - pixels.position[beta_bins]) / TYPICAL_STRETCH_KMS

    lines = len(TRANSITIONS) * (last - first)
    transitions, indices, components = np.empty((lines, 3)), np.empty((lines, 3), np.int64), np.empty((lines, 3))
    for line in range(lines):
        system, transition = divmod(line, len(TRANSITIONS))
        own, one = FIRST_SYSTEM + 2 * system, first + system
        values[own], values[own + 1] = starts.position[one], starts.log_nhi[one]
        priors[own, MEAN], priors[own + 1, MEAN] = values[own], values[own + 1]
        priors[own, SCATTER] = starts.position_scatter[one]
        for parameter, index in enumerate((own, own + 1, DOPPLER)):
            indices[line, parameter], components[line, parameter] = index, values[index]
            transitions[line, parameter] = TRANSITIONS[transition, parameter]

    model = np.zeros(size)
    add_optical_depth(model, pixels.position, components, transitions, 1.0)
    for place in range(size):
        model[place] = np.exp(-model[place])
    stretches = np.array(((0, beta_bins, BETA_OFFSET, 1), (beta_bins, size, OFFSET, FIRST_SYSTEM - OFFSET)))
    return Profiles(transitions, indices, stretches, priors), values, model


@compiled
def _mean_residual(bins: Bins, model: np.ndarray, start: int, max_transmission: float) -> tuple[float, float]:
    """The mean of the flux less the model, and its error, in the bins from `start` on where the model is this dark."""
    total, weight = 0.0, 1e-6
    for place in range(start, model.size):
        if model[place] < max_transmission:
            share = bins.weight[place] / (1 + bins.weight[place] * ZERO_SCATTER**2)
            total += share * (bins.flux[place] - model[place])
            weight += share
    return total / weight, 1 / np.sqrt(weight)
