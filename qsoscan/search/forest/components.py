"""The components of one forest and their errors: from the network alone, or from a Voigt fit that it starts."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logit

from qsoscan.networks.forest import ForestOutputs
from qsoscan.physics.components import LN_B, LOG_NHI, POSITION, Pixels, optical_depth
from qsoscan.physics.voigt_fit import (
    LOWER_BOUNDS,
    MODEL_SNR,
    UPPER_BOUNDS,
    ForestFit,
    limit_snr,
    recalibrate,
    sweep_forest,
)
from qsoscan.search.components.model import Model
from qsoscan.search.components.region import NO_COMPONENTS, Sightline, add_components, join, other_lines, parameters_of
from qsoscan.search.config import ForestConfig
from qsoscan.search.forest.detections import detect_by_votes
from qsoscan.search.forest.pixels import Forest
from qsoscan.search.forest.wings import try_wings
from qsoscan.search.inference import Networks

# The network's odds add to the fit's evidence for a component, but only within these limits: 7 or so in chi-squared.
TRUSTED_PROBABILITIES = (0.03, 0.95)
# Errors from the noise leave out the unresolved clouds in a component; mocks need this much more to cover the truth.
UNRESOLVED_FACTOR = 1.35
# Above this column the damping wings measure it. They, and higher Lyman lines, lie on a continuum that adds this error.
DAMPED_LOG_NHI, SATURATED_ERROR_FLOOR = 19.0, 0.04
# Below it, a black line could be one cloud or several with far less gas. These are columns, and their least errors.
FLAT_ERRORS = ((14.5, 0.0), (15.5, 0.4), (17.0, 0.8), (18.5, 0.8), (19.0, 0.4))


@dataclass(frozen=True)
class ForestLines:
    components: np.ndarray  # (lines, 3), as in physics/components.py, in order of position
    errors: np.ndarray  # (lines, 3), one sigma of the same parameters
    probability: np.ndarray  # (lines,), the network's


class FittedForest(NamedTuple):
    """A Voigt fit in progress."""

    forest: Forest
    outputs: ForestOutputs
    pixels: Pixels  # normalised
    continuum: np.ndarray  # by which they were
    fit: ForestFit
    max_snr: float  # per km/s, as in `limit_snr`
    sweeps: int = 0  # made so far
    is_measured: np.ndarray | bool = False  # for each component, whether it shows unsaturated in a higher Lyman line

    @property
    def reach(self) -> tuple[float, float]:
        """The range of position in which lines are its own."""
        return self.forest.position[0] - self.forest.step_kms / 2, self.forest.position[-1] + self.forest.step_kms / 2

    def as_model(self, metals: np.ndarray) -> Model:
        sigma_kms = np.hypot(self.forest.lsf_sigma_kms, self.forest.step_kms / np.sqrt(12))
        sightline = Sightline(limit_snr(self.pixels, self.max_snr), np.full(self.forest.flux.size, sigma_kms))
        return Model(sightline, join(metals, other_lines(self.fit.components)))

    def starting_from(self, components: np.ndarray) -> Self:
        return self._replace(fit=ForestFit(components, np.full(components.shape, np.nan)))


def network_components(networks: Networks, forest: Forest, outputs: ForestOutputs, config: ForestConfig) -> ForestLines:
    """The network's own detections, with its own parameters and errors."""
    pixel = detect_by_votes(outputs, config.min_probability)
    errors = _total_errors(networks, forest, outputs, pixel, outputs.noise_errors(pixel))
    return ForestLines(outputs.components_at(pixel), errors, outputs.probability(outputs.grid[pixel]))


def refined_components(
    networks: Networks, forest: Forest, continuum: np.ndarray | float, outputs: ForestOutputs, config: ForestConfig
) -> ForestLines:
    """The Voigt fit of a forest on its own, with no metals or higher Lyman lines."""
    fitted = sweep_again(begin_fit(forest, continuum, outputs, config, NO_COMPONENTS), NO_COMPONENTS)
    return listed_lines(networks, fitted, config)[0]


def begin_fit(
    forest: Forest, continuum: np.ndarray | float, outputs: ForestOutputs, config: ForestConfig, metals: np.ndarray
) -> FittedForest:
    """One sweep, from even the network's doubtful detections, and around these components of metals."""
    start = outputs.components_at(detect_by_votes(outputs, config.min_starting_probability))
    fit = ForestFit(start.clip(LOWER_BOUNDS, UPPER_BOUNDS), start)
    pixels = forest.normalised(continuum)
    snr = np.sqrt(np.median(pixels.weight[pixels.weight > 0]) / forest.step_kms)
    max_snr = np.clip(config.fitted_snr_share * snr, config.max_fit_snr, MODEL_SNR)
    unswept = FittedForest(forest, outputs, pixels, continuum * np.ones(forest.flux.size), fit, max_snr)
    model = (fitted := sweep_again(unswept, metals)).as_model(metals)
    try_wings(model)
    lines = model.unrelated()
    is_continuum = (np.exp(lines["ln_b"]) > config.max_shallow_b_kms) & (lines["log_n"] < config.shallow_log_nhi)
    return recalibrated(fitted.starting_from(parameters_of(lines[~is_continuum])), metals)


def sweep_again(fitted: FittedForest, metals: np.ndarray) -> FittedForest:
    pixels, samples = limit_snr(fitted.pixels, fitted.max_snr), fitted.pixels.sample_position
    log_odds = logit(fitted.outputs.probability(pixels.position).clip(*TRUSTED_PROBABILITIES))
    metal_tau = add_components(np.zeros(samples.size), samples, metals)
    fit = sweep_forest(pixels, metal_tau, fitted.fit.components, fitted.sweeps, log_odds)
    return fitted._replace(fit=fit, sweeps=fitted.sweeps + 1)


def recalibrated(fitted: FittedForest, metals: np.ndarray) -> FittedForest:
    """With the continuum, zero level and noise that the residuals show."""
    samples = fitted.pixels.sample_position
    tau = add_components(optical_depth(samples, fitted.fit.components), samples, metals)
    pixels, correction = recalibrate(fitted.pixels, tau, fitted.max_snr)
    return fitted._replace(pixels=pixels, continuum=fitted.continuum * correction)


def listed_lines(networks: Networks, fitted: FittedForest, config: ForestConfig) -> tuple[ForestLines, np.ndarray]:
    """The lines to list as hydrogen, and the fit's other components."""
    forest, outputs, fit = fitted.forest, fitted.outputs, fitted.fit
    position = fit.components[:, POSITION]
    probability = outputs.probability(position)
    kept = _is_hydrogen_line(fit, probability, config) & (np.interp(position, forest.position, forest.weight, 0, 0) > 0)
    errors = _total_errors(networks, forest, outputs, outputs.pixel_at(position), fit.errors)
    # The network's doubt is about Ly-alpha's core, and says nothing of a column that comes from elsewhere.
    log_nhi = fit.components[:, LOG_NHI]
    is_known = fitted.is_measured | (log_nhi > DAMPED_LOG_NHI)
    errors[:, LOG_NHI] = np.maximum(errors[:, LOG_NHI], np.interp(log_nhi, *np.transpose(FLAT_ERRORS)))
    errors[is_known, LOG_NHI] = np.hypot(UNRESOLVED_FACTOR * fit.errors[is_known, LOG_NHI], SATURATED_ERROR_FLOOR)
    return ForestLines(fit.components[kept], errors[kept], probability[kept]), fit.components[~kept]


def _is_hydrogen_line(fit: ForestFit, probability: np.ndarray, config: ForestConfig) -> np.ndarray:
    """False for the components that the fit needed for a metal line, or to patch the continuum or a blend."""
    b_kms = np.exp(fit.components[:, LN_B])
    is_broad = (b_kms > config.doubtful_b_kms) | (probability > config.doubtful_probability)
    is_placed = fit.errors[:, POSITION] < config.max_position_error_kms
    is_credible = probability > np.where(is_placed, config.min_weak_probability, config.vouching_probability)
    is_credible |= is_placed & (fit.components[:, LOG_NHI] < config.unseen_log_nhi)
    return (b_kms > config.min_b_kms) & is_broad & (is_credible | (fit.components[:, LOG_NHI] > config.weak_log_nhi))


def _total_errors(
    networks: Networks, forest: Forest, outputs: ForestOutputs, pixel: np.ndarray, noise_errors: np.ndarray
) -> np.ndarray:
    """The errors from the noise, widened for unresolved clouds, and in quadrature the network's own uncertainty."""
    rng = np.random.default_rng(forest.identity)
    dropout_errors = outputs.dropout_errors(pixel, networks.stored["forest"].weights, rng)
    return np.hypot(UNRESOLVED_FACTOR * noise_errors, dropout_errors)
