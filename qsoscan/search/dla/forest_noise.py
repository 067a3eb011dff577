"""The forest as a kind of noise, through which a damped profile is seen.

A bin's flux is the model times the forest's transmission, plus Gaussian noise. That transmission is skewed: it is never
over 1, and often far below. It is taken to be exp(-tau) for a log-normal tau, and split into a few classes, from nearly
clear to deeply absorbed, each a Gaussian. Neighbouring bins tend to share a class, so the classes form a Markov chain.

Given a model, each bin has a probability for each class. Those give a flux and a weight with which one least-squares
fit climbs the whole likelihood (expectation-maximisation). At high S/N the clear bins then set the profile, and the
absorbed ones hardly count; at low S/N all count alike, about the mean transmission.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from qsoscan.jit import compiled
from qsoscan.physics.components import Pixels
from qsoscan.physics.mean_forest import median_optical_depth

# The share of the bins in each class, from the clearest. More classes fit no better.
CLASS_SHARES = np.array([0.3, 0.35, 0.25, 0.1])
CLASSES = CLASS_SHARES.size
QUANTILES = 100  # over which a class is averaged
# The classes are tabulated for these smoothing lengths, and for effective optical depths evenly spaced in their root.
SMOOTHING_KMS = 80.0 * 1.25 ** np.arange(10)
ROOT_DEPTH_STEP, DEPTHS = 0.015, 170
# Even redward of the forest there are metal lines.
MIN_DEPTH = 0.01
# The scatter of ln tau is this when resolved, and falls as a power of the smoothing beyond the width of a line.
# With the correlation length, these are fitted to the mocks' forest, over z = 2.3-4.5.
RESOLVED_CONTRAST, LINE_KMS, CONTRAST_POWER = 1.95, 80.0, -0.54
CORRELATION_KMS = 480.0
# Within a class, the forest still varies together over this length, so its bins count for less than independent ones.
SHARED_KMS = 200.0
# What the zero level may be wrong by in any bin, as a share of the continuum.
ZERO_ERROR = 0.007
# Huber's limit: an outlier pulls no harder than a bin this far off.
HUBER_SIGMA = 3.0


class ForestTables(NamedTuple):
    mean: np.ndarray  # (SMOOTHING_KMS, DEPTHS, CLASSES): of the transmission
    variance: np.ndarray  # likewise
    chain: np.ndarray  # (SMOOTHING_KMS, CLASSES, CLASSES): the probability of each class, after each in the last bin


class Bins(NamedTuple):
    """The data about one DLA, divided by the quasar's continuum."""

    flux: np.ndarray
    weight: np.ndarray  # its inverse variance
    continuum_variance: np.ndarray  # of its relative error, on scales too small for the fit to follow
    depth_index: np.ndarray  # among the DEPTHS
    smoothing_index: int  # among the SMOOTHING_KMS
    width_kms: float


@cache
def forest_tables() -> ForestTables:
    deviate = ndtri((np.arange(QUANTILES) + 0.5) / QUANTILES)
    member = np.searchsorted(np.cumsum(CLASS_SHARES), (np.arange(QUANTILES) + 0.5) / QUANTILES)
    averaging = (member[:, None] == np.arange(CLASSES)) / np.bincount(member)
    depth = np.maximum((ROOT_DEPTH_STEP * np.arange(DEPTHS)) ** 2, MIN_DEPTH)
    means, variances, chains = [], [], []
    for smoothing_kms in SMOOTHING_KMS:
        contrast = RESOLVED_CONTRAST * np.hypot(1, smoothing_kms / LINE_KMS) ** CONTRAST_POWER
        transmission = np.exp(-np.outer(median_optical_depth(depth, contrast), np.exp(contrast * deviate)))
        means.append(transmission @ averaging)
        variances.append(transmission**2 @ averaging - means[-1] ** 2)
        correlation = np.exp(-smoothing_kms / CORRELATION_KMS)
        # The density of the next deviate, given the last, over that of any deviate.
        ratio = np.exp(0.5 * deviate**2 - 0.5 * (deviate - correlation * deviate[:, None]) ** 2 / (1 - correlation**2))
        chain = averaging.T @ ratio @ averaging * CLASS_SHARES
        chains.append(chain / chain.sum(axis=1, keepdims=True))
    return ForestTables(np.array(means), np.array(variances), np.array(chains))


@compiled
def depth_index(effective_depth: float) -> int:
    return min(int(np.sqrt(effective_depth) / ROOT_DEPTH_STEP + 0.5), DEPTHS - 1)


@compiled
def smoothing_index(bin_kms: float, lsf_sigma_kms: float) -> int:
    """That of the boxcar which smooths as much as the bin and the line spread together."""
    return int(np.argmin(np.abs(SMOOTHING_KMS - np.sqrt(bin_kms**2 + 12 * lsf_sigma_kms**2))))


@compiled
def allow_for_forest(pixels: Pixels, bins: Bins, model: np.ndarray, tables: ForestTables) -> None:
    """Fill the flux and weight of `pixels`, for a least-squares fit that improves on this `model` of the bins."""
    means, variances = tables.mean[bins.smoothing_index], tables.variance[bins.smoothing_index]
    density, slope = np.ones((model.size, CLASSES)), np.zeros((model.size, CLASSES))
    information = np.zeros((model.size, CLASSES))
    for place, level in enumerate(model):
        if bins.weight[place] > 0:
            noise, depth = 1 / bins.weight[place] + ZERO_ERROR**2, bins.depth_index[place]
            for kind in range(CLASSES):
                mean, variance = means[depth, kind], variances[depth, kind] + bins.continuum_variance[place]
                precision, residual = 1 / (noise + level**2 * variance), bins.flux[place] - level * mean
                root_precision, widening = np.sqrt(precision), level * variance * precision
                sigmas = abs(residual) * root_precision
                trust = min(HUBER_SIGMA / sigmas, 1.0)
                density[place, kind] = np.exp(-(sigmas**2) * trust * (1 - trust / 2)) * root_precision + 1e-100
                # The derivative of ln density by the model, which sets both the class's mean and its width.
                slope[place, kind] = trust * (mean * residual * precision + widening * sigmas**2) - widening
                information[place, kind] = trust * mean**2 * precision + 2 * widening**2
    probability = _class_probabilities(density, tables.chain[bins.smoothing_index])
    for place, level in enumerate(model):
        total_slope = weight = 0.0
        for kind in range(CLASSES):
            total_slope += probability[place, kind] * slope[place, kind]
            weight += probability[place, kind] * information[place, kind]
        forest_share = 1 - weight / bins.weight[place] if weight < bins.weight[place] else 0.0  # of the variance
        pixels.flux[place] = level + total_slope / weight if weight > 0 else level
        pixels.weight[place] = weight / (1 + forest_share * SHARED_KMS / bins.width_kms)


@compiled
def _class_probabilities(density: np.ndarray, chain: np.ndarray) -> np.ndarray:
    """Those of each bin, given the (bins, CLASSES) densities of all the bins: the forward-backward algorithm."""
    probability, later, carried = np.empty(density.shape), np.ones(CLASSES), np.empty(CLASSES)
    for place in range(len(density)):
        for kind in range(CLASSES):
            expected = 0.0
            for last in range(CLASSES):
                expected += (probability[place - 1, last] if place else CLASS_SHARES[last]) * chain[last, kind]
            probability[place, kind] = expected * density[place, kind]
        _normalise(probability, place)
    for place in range(len(density) - 1, -1, -1):
        total = 0.0
        for kind in range(CLASSES):
            probability[place, kind] *= later[kind]
            carried[kind] = later[kind] * density[place, kind]
            total += carried[kind]
        _normalise(probability, place)
        for kind in range(CLASSES):
            expected = 0.0
            for following in range(CLASSES):
                expected += chain[kind, following] * carried[following]
            later[kind] = expected / total
    return probability


@compiled
def _normalise(probability: np.ndarray, place: int) -> None:
    total = 0.0
    for kind in range(CLASSES):
        total += probability[place, kind]
    for kind in range(CLASSES):
        probability[place, kind] /= total
