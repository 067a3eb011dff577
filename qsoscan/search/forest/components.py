"""The components of one forest and their errors: from the network alone, or from a Voigt fit that it starts."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from qsoscan.networks.forest import ForestOutputs
from qsoscan.physics.components import LN_B, LOG_NHI, POSITION
from qsoscan.physics.voigt_fit import LOWER_BOUNDS, UPPER_BOUNDS, ForestFit, fit_forest
from qsoscan.search.config import ForestConfig
from qsoscan.search.forest.detections import detect_by_votes
from qsoscan.search.forest.pixels import Forest
from qsoscan.search.inference import Networks

# The network's odds add to the fit's evidence for a component, but only within these limits: 7 or so in chi-squared.
TRUSTED_PROBABILITIES = (0.03, 0.95)
# Errors from the noise leave out the unresolved clouds in a component; mocks need this much more to cover the truth.
UNRESOLVED_FACTOR = 1.35


@dataclass(frozen=True)
class ForestLines:
    components: np.ndarray  # (lines, 3), as in physics/components.py, in order of position
    errors: np.ndarray  # (lines, 3), one sigma of the same parameters
    probability: np.ndarray  # (lines,), the network's


def network_components(networks: Networks, forest: Forest, outputs: ForestOutputs, config: ForestConfig) -> ForestLines:
    """The network's own detections, with its own parameters and errors."""
    pixel = detect_by_votes(outputs, config.min_probability)
    errors = _total_errors(networks, forest, outputs, pixel, outputs.noise_errors(pixel))
    return ForestLines(outputs.components_at(pixel), errors, outputs.probability(outputs.grid[pixel]))


def refined_components(
    networks: Networks, forest: Forest, continuum: np.ndarray | float, outputs: ForestOutputs, config: ForestConfig
) -> ForestLines:
    """Fit Voigt profiles to the forest, starting from even the network's doubtful detections."""
    start = outputs.components_at(detect_by_votes(outputs, config.min_starting_probability))
    log_odds = logit(outputs.probability(forest.position).clip(*TRUSTED_PROBABILITIES))
    fit = fit_forest(forest.normalised(continuum), start.clip(LOWER_BOUNDS, UPPER_BOUNDS), config.max_fit_snr, log_odds)
    position = fit.components[:, POSITION]
    probability = outputs.probability(position)
    kept = _is_hydrogen_line(fit, probability, config) & (np.interp(position, forest.position, forest.weight, 0, 0) > 0)
    errors = _total_errors(networks, forest, outputs, outputs.pixel_at(position), fit.errors)
    return ForestLines(fit.components[kept], errors[kept], probability[kept])


def _is_hydrogen_line(fit: ForestFit, probability: np.ndarray, config: ForestConfig) -> np.ndarray:
    """False for the components that the fit needed for a metal line, or to patch the continuum or a blend."""
    b_kms = np.exp(fit.components[:, LN_B])
    is_broad = (b_kms > config.doubtful_b_kms) | (probability > config.doubtful_probability)
    is_placed = fit.errors[:, POSITION] < config.max_position_error_kms
    is_credible = (probability > config.vouching_probability) | (fit.components[:, LOG_NHI] > config.weak_log_nhi)
    return (b_kms > config.min_b_kms) & is_broad & (is_placed | is_credible)


def _total_errors(
    networks: Networks, forest: Forest, outputs: ForestOutputs, pixel: np.ndarray, noise_errors: np.ndarray
) -> np.ndarray:
    """The errors from the noise, widened for unresolved clouds, and in quadrature the network's own uncertainty."""
    rng = np.random.default_rng(forest.identity)
    dropout_errors = outputs.dropout_errors(pixel, networks.stored["forest"].weights, rng)
    return np.hypot(UNRESOLVED_FACTOR * noise_errors, dropout_errors)
