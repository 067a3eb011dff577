"""Saturated lines of the forest, fitted again with their higher Lyman lines.

Those fall among Ly-alpha lines of lower redshift, which have had a fit of their own and stay free in this one.
"""

from dataclasses import replace

import numpy as np

from qsoscan.physics.components import LN_B, LOG_NHI, POSITION, make_pixels
from qsoscan.physics.species import HYDROGEN, OFFSET_KMS, OTHER, TAU_KMS, lines_of
from qsoscan.physics.voigt_fit import ForestFit, limit_snr
from qsoscan.search.components.decompose import decompose, unexplained
from qsoscan.search.components.model import Model
from qsoscan.search.components.region import (
    NO_OWNER,
    Gas,
    Region,
    Sightline,
    greatest_columns,
    join,
    other_lines,
    parameters_of,
)
from qsoscan.search.components.solution import Solution, solve
from qsoscan.search.forest.components import FittedForest

SERIES = lines_of(np.array([HYDROGEN]))[1]
# A line is fitted again if its centre has this optical depth in Ly-alpha,
MIN_DEPTH = 4.0
# with the higher lines that may have this much,
MIN_HIGHER_DEPTH = 0.25
# if they have this S/N per km/s. No more than so many are used, evenly along the series.
MIN_SNR, MAX_HIGHER_LINES = 1.5, 4
# The flanks of each, beyond the black core.
FLANK_KMS = 70.0
# The continuum is held close at Ly-alpha, where the whole forest has fixed it.
ALPHA_CONTINUUM_ERROR = 0.004
# Ly-alpha alone understates a column, so the fit starts up to this much higher if the other lines leave room.
MAX_RAISE_DEX = 0.5
# If Ly-alpha then fits this much worse, the other lines were misread, and the first fit stands.
MAX_ALPHA_LOSS_CHI2 = 40.0
# A damping wing has an optical depth of 1/3 at the root of this times the column, in km/s.
DAMPED_KMS2 = 7.8e-15


def refit_saturated(forest: FittedForest, blue: FittedForest, metals: np.ndarray) -> ForestFit:
    """The forest's fit, improved by the pixels and the lines of the `blue` forest."""
    lines = join(other_lines(blue.fit.components), other_lines(forest.fit.components))
    model = Model(_joined(blue, forest), join(metals, lines))
    first = forest.forest.position[0]
    errors = dict(zip(forest.fit.components[:, POSITION].tolist(), forest.fit.errors, strict=True))
    for low, high in _black_cores(forest.fit.components):
        if solution := _refit(model, Gas(metals["owner"].max(initial=0) + 1, np.array([HYDROGEN]), low, high), first):
            errors |= zip(solution.components["position"].tolist(), solution.errors, strict=True)
    components = model.unrelated(first - FLANK_KMS)
    components = components[np.isin(components["position"], list(errors))]
    return ForestFit(parameters_of(components), np.reshape([errors[one] for one in components["position"]], (-1, 3)))


def _joined(blue: FittedForest, forest: FittedForest) -> Sightline:
    parts = [limit_snr(one.pixels, one.max_snr) for one in (blue, forest)]
    lsf = np.repeat([blue.forest.lsf_sigma_kms, forest.forest.lsf_sigma_kms], [one.flux.size for one in parts])
    position, flux, weight = (np.concatenate([one[field] for one in parts]) for field in range(3))
    return Sightline(make_pixels(position, flux, weight, lsf), np.hypot(lsf, forest.forest.step_kms / np.sqrt(12)))


def _depth(components: np.ndarray) -> np.ndarray:
    """Of Ly-alpha, at its centre."""
    return 10 ** components[:, LOG_NHI] * TAU_KMS[SERIES[0]] / (np.sqrt(np.pi) * np.exp(components[:, LN_B]))


def _black_cores(components: np.ndarray) -> np.ndarray:
    """The (cores, 2) ranges of position in which saturated lines, or runs of them, have an optical depth over 1/3."""
    saturated = components[_depth(components) > MIN_DEPTH]
    damped_kms = np.sqrt(10 ** saturated[:, LOG_NHI] * DAMPED_KMS2)
    reach = np.maximum(np.exp(saturated[:, LN_B]) * np.sqrt(np.log(3 * _depth(saturated))), damped_kms)
    low, high = np.sort(saturated[:, POSITION] - reach), np.sort(saturated[:, POSITION] + reach)
    apart = np.flatnonzero(low[1:] > high[:-1])
    return np.column_stack((low[np.append(0, apart + 1)], high[np.append(apart, -1)])) if low.size else np.zeros((0, 2))


def _refit(model: Model, gas: Gas, forest_start: float) -> Solution | None:
    """Fit one core with its higher lines, and put the result in the model. None if that could not be done."""
    is_own = (model.components["owner"] == NO_OWNER) & (
        np.abs(model.components["position"] - (gas.low + gas.high) / 2) < (gas.high - gas.low) / 2
    )
    if not is_own.any() or not (higher := _useful_lines(model, gas, model.components[is_own], forest_start)).size:
        return None
    windows = np.array([[gas.low - FLANK_KMS], [gas.high + FLANK_KMS]]) + OFFSET_KMS[np.append(SERIES[0], higher)]
    region, alpha = model.region(windows, [gas]), model.region(windows[:, :1], [])
    region.continuum_error[-1] = alpha.continuum_error[-1] = ALPHA_CONTINUUM_ERROR
    own = model.lift(is_own)
    others = model.lift(model.unrelated_in(region) & ~_on_edge(model.components, region))
    others = others[np.argsort(others["position"])]
    start = own.copy()
    start["owner"], start["species"] = gas.owner, HYDROGEN
    room = greatest_columns(replace(region, stretches=region.stretches[:-1]), start) - start["log_n"]
    start["log_n"] += np.where(
        np.isfinite(room), room.clip(max=MAX_RAISE_DEX * (_depth(parameters_of(own)) > MIN_DEPTH)), 0
    )
    is_blue = others["position"] < forest_start
    solution = decompose(region, join(start, unexplained(others[is_blue], start), others[~is_blue]))

    if _alpha_chi2(solution) > _alpha_chi2(solve(alpha, join(own, others[~is_blue]))) + MAX_ALPHA_LOSS_CHI2:
        model.place(join(own, others))
        return None
    # The blue forest keeps its own lines, which hold these higher lines already.
    found = solution.components[solution.components["position"] > alpha.edges[0] - FLANK_KMS]
    found["owner"], found["species"] = NO_OWNER, OTHER
    model.place(join(found, others[is_blue]))
    return solution


def _on_edge(components: np.ndarray, region: Region) -> np.ndarray:
    """Marks the lines that the region sees too little of."""
    b_kms = np.exp(components["ln_b"])
    return (
        np.diff(
            np.searchsorted(region.edges, [components["position"] - b_kms, components["position"] + b_kms]), axis=0
        )[0]
        > 0
    )


def _useful_lines(model: Model, gas: Gas, own: np.ndarray, forest_start: float) -> np.ndarray:
    higher = SERIES[1:]
    low, high = gas.low + OFFSET_KMS[higher], gas.high + OFFSET_KMS[higher]
    depth = _depth(parameters_of(own)).max() * 10**MAX_RAISE_DEX * TAU_KMS[higher] / TAU_KMS[SERIES[0]]
    is_covered = (low > model.sightline.pixels.position[0]) & (high + FLANK_KMS < gas.low - 2 * FLANK_KMS)
    higher = higher[is_covered & (depth > MIN_HIGHER_DEPTH) & (model.sightline.weight_between(low, high) > MIN_SNR**2)]
    return higher[np.unique(np.linspace(0, higher.size - 1, min(MAX_HIGHER_LINES, higher.size)).round().astype(int))]


def _alpha_chi2(solution: Solution) -> float:
    """Over the last stretch."""
    pixels, (start, stop) = solution.region.sightline.pixels, solution.region.stretches[-1]
    return float(pixels.weight[start:stop] @ (pixels.flux[start:stop] - solution.fit.model[start - stop :]) ** 2)
