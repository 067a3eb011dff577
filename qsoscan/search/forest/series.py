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
    NO_COMPONENTS,
    NO_OWNER,
    Gas,
    Region,
    Sightline,
    greatest_columns,
    join,
    make_components,
    other_lines,
    parameters_of,
)
from qsoscan.search.components.solution import Solution, solve
from qsoscan.search.forest.components import FittedForest
from qsoscan.search.forest.wings import wing_strength

SERIES = lines_of(np.array([HYDROGEN]))[1]
# A line is fitted again if its centre has this optical depth in Ly-alpha,
MIN_DEPTH = 4.0
# with the higher lines that may have this much,
MIN_HIGHER_DEPTH = 0.25
# if they have this S/N per km/s. No more than so many are used, evenly along the series.
MIN_SNR, MAX_HIGHER_LINES = 1.5, 4
# Their continuum and their neighbours are less sure than Ly-alpha's, so they count for no more than this S/N per km/s.
MAX_BLUE_SNR = 9.0
# Where the flux is higher than this, the continuum is wrong.
MAX_MEAN_FLUX = 1.1
# The flanks of each, beyond the black core.
FLANK_KMS = 70.0
# The continuum is held close at Ly-alpha, where the whole forest has fixed it.
ALPHA_CONTINUUM_ERROR = 0.004
# Ly-alpha alone understates a column, so the fit starts up to this much higher if the other lines leave room.
MAX_RAISE_DEX = 0.5
# A core this wide may hide any number of lines, so it is also started from so many at most, of this b.
MIN_MULTIPLE_KMS, MAX_FILLING, FILLING_B_KMS = 300.0, 10, 22.0
# A higher line measures a column up to this optical depth.
MAX_MEASURING_DEPTH = 5.0
# If Ly-alpha, out to this far beyond its flanks, then fits this much worse, the first fit stands.
CHECKED_KMS, MAX_ALPHA_LOSS_CHI2 = 150.0, 40.0


def refit_saturated(forest: FittedForest, blue: FittedForest, metals: np.ndarray) -> FittedForest:
    """The forest's fit, improved by the pixels and the lines of the `blue` forest."""
    lines = join(other_lines(blue.fit.components), other_lines(forest.fit.components))
    model, owner = Model(_joined(blue, forest), join(metals, lines)), metals["owner"].max(initial=0) + 1
    # By position: each line's errors, and whether a higher line measures it.
    known = dict(zip(forest.fit.components[:, POSITION], np.insert(forest.fit.errors, 3, False, axis=1), strict=True))
    for low, high in _black_cores(forest.fit.components):
        if solution := _refit(model, Gas(owner, np.array([HYDROGEN]), low, high), forest.reach[0]):
            known |= zip(
                solution.components["position"], np.column_stack((solution.errors, _is_measured(solution))), strict=True
            )
    lines = model.unrelated(forest.reach[0] - FLANK_KMS)
    lines = lines[np.isin(lines["position"], list(known))]
    said = np.reshape([known[position] for position in lines["position"]], (-1, 4))
    return forest._replace(fit=ForestFit(parameters_of(lines), said[:, :3]), is_measured=said[:, 3] > 0)


def _joined(blue: FittedForest, forest: FittedForest) -> Sightline:
    parts = [limit_snr(blue.pixels, MAX_BLUE_SNR), limit_snr(forest.pixels, forest.max_snr)]
    lsf = np.repeat([blue.forest.lsf_sigma_kms, forest.forest.lsf_sigma_kms], [one.flux.size for one in parts])
    position, flux, weight = (np.concatenate([one[field] for one in parts]) for field in range(3))
    return Sightline(make_pixels(position, flux, weight, lsf), np.hypot(lsf, forest.forest.step_kms / np.sqrt(12)))


def _depth(components: np.ndarray) -> np.ndarray:
    """Of Ly-alpha, at its centre."""
    return 10 ** components[:, LOG_NHI] * TAU_KMS[SERIES[0]] / (np.sqrt(np.pi) * np.exp(components[:, LN_B]))


def _black_cores(components: np.ndarray) -> np.ndarray:
    """The (cores, 2) ranges of position in which saturated lines, or runs of them, have an optical depth over 1/3."""
    saturated = components[_depth(components) > MIN_DEPTH]
    damped_kms = np.sqrt(3 * wing_strength(saturated[:, LOG_NHI]))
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
    b_kms = np.exp(model.components["ln_b"][is_own])
    windows[:, 0] = np.sort(np.append(windows[:, 0], model.components["position"][is_own] + 2 * b_kms * [[-1], [1]]))[
        [0, -1]
    ]
    region, alpha = model.region(windows, [gas]), model.region(windows[:, :1] + [[-CHECKED_KMS], [CHECKED_KMS]], [])
    if len(region.stretches) < 2 or region.edges[-1] < gas.low:  # in a gap
        return None
    region.continuum_error[-1] = alpha.continuum_error[-1] = ALPHA_CONTINUUM_ERROR
    chi2_before = solve(alpha, NO_COMPONENTS).fit.chi2
    own = model.lift(is_own)
    others = model.lift(model.unrelated_in(region) & ~_on_edge(model.components, region))
    others = others[np.argsort(others["position"])]
    is_blue = others["position"] < forest_start
    starts = [_raised(region, own), *([_filled(region)] if gas.high - gas.low > MIN_MULTIPLE_KMS else [])]
    solutions = (decompose(region, join(one, unexplained(others[is_blue], one), others[~is_blue])) for one in starts)
    solution = min(solutions, key=lambda one: one.cost)
    # The blue forest keeps its own lines, which hold these higher lines already.
    found = solution.components[solution.components["position"] > region.edges[-2] - FLANK_KMS]
    found["owner"], found["species"] = NO_OWNER, OTHER
    model.place(join(others[is_blue], found))
    if solve(alpha, NO_COMPONENTS).fit.chi2 < chi2_before + MAX_ALPHA_LOSS_CHI2:
        return solution
    model.lift(np.arange(model.components.size) >= model.components.size - found.size)
    model.place(join(own, others[~is_blue]))
    return None


def _raised(region: Region, lines: np.ndarray) -> np.ndarray:
    """Ly-alpha's own components, with the columns that the higher lines leave room for."""
    start = make_components(region.gases[0].owner, HYDROGEN, *parameters_of(lines).T)
    room = greatest_columns(replace(region, stretches=region.stretches[:-1]), start) - start["log_n"]
    most = MAX_RAISE_DEX * (_depth(parameters_of(lines)) > MIN_DEPTH)
    start["log_n"] += np.where(np.isfinite(room), np.minimum(room, most), 0)
    return start


def _filled(region: Region) -> np.ndarray:
    """Evenly spaced components with all the gas that the whole series leaves room for, whatever Ly-alpha made of it."""
    (gas,), b_kms = region.gases, FILLING_B_KMS
    position = np.linspace(
        gas.low + b_kms, gas.high - b_kms, min(round((gas.high - gas.low) / (2 * b_kms)), MAX_FILLING)
    )
    start = make_components(gas.owner, HYDROGEN, position, 0 * position, np.log(b_kms))
    black = MIN_DEPTH * np.sqrt(np.pi) * b_kms / TAU_KMS[region.transitions_of(gas)[-1]]
    start["log_n"] = np.minimum(greatest_columns(region, start), np.log10(black))
    return start


def _is_measured(solution: Solution) -> np.ndarray:
    """Marks the components of the gas whose highest fitted line is not black too."""
    (gas,), components = solution.region.gases, solution.components
    weakest = TAU_KMS[solution.region.transitions_of(gas)[-1]] / TAU_KMS[SERIES[0]]
    return (components["owner"] == gas.owner) & (_depth(parameters_of(components)) * weakest < MAX_MEASURING_DEPTH)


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
    is_covered &= model.sightline.flux_between(low, high) < MAX_MEAN_FLUX
    higher = higher[is_covered & (depth > MIN_HIGHER_DEPTH) & (model.sightline.weight_between(low, high) > MIN_SNR**2)]
    return higher[np.unique(np.linspace(0, higher.size - 1, min(MAX_HIGHER_LINES, higher.size)).round().astype(int))]
