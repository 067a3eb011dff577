"""Choosing the components of a region: they are added and dropped for as long as that lowers the solution's cost."""

import numpy as np

from qsoscan.physics.components import LN_B, LOG_N, POSITION
from qsoscan.physics.least_squares import MEAN
from qsoscan.physics.voigt_fit import BLACK_TRANSMISSION, merge_into
from qsoscan.search.components.proposals import Proposal, lay_out_trials, propose
from qsoscan.search.components.region import NO_OWNER, Region, add_components, greatest_columns, join, parameters_of
from qsoscan.search.components.solution import COLUMN_CHI2, PRIORS, Solution, solve

# These bound the work: the rounds of additions, and the components.
MAX_ROUNDS = 30
MAX_COMPONENTS = 260
# So many additions may fail, and as many drops. Fewer may where the start is nearly right, or each fit is slow.
PATIENCE, LITTLE_PATIENCE, MANY_COMPONENTS = 3, 1, 40
# Components of one ion that are this far apart do not stand in for each other.
INDEPENDENT_KMS = 100.0
# A cloud whose columns together are more significant than this is plainly needed, and is not tried for dropping.
MAX_DOUBTFUL_SIGMA = 5.5
# This many dex below where saturation starts, a line is thin, and its significance is its column over its error.
THIN_DEX = 0.6
# Where the flux is this far above a black model, the columns start again from this much over the most that it allows.
MISSED_SIGMA, LIGHTENED_DEX = 6.0, 0.1
# An unrelated line is taken for a line of the gas if that explains this share of its central depth, up to black.
EXPLAINED_SHARE = 0.6


def decompose(region: Region, start: np.ndarray, patience: int = PATIENCE) -> Solution:
    """The components that the region's pixels need. Each gas keeps one or more of each species that it starts with."""
    return improve(solve(region, start), patience)


def improve(solution: Solution, patience: int = PATIENCE) -> Solution:
    return _prune(_grow(_without_negligible(solution), patience), patience)


def _has_patience(solution: Solution, failures: int, patience: int) -> bool:
    return failures < (patience if solution.components.size < MANY_COMPONENTS else LITTLE_PATIENCE)


def _lighten(solution: Solution) -> Solution:
    """Try less gas wherever the model is black and the flux is not, as nothing draws a black model up."""
    pixels, pixel, model = solution.region.sightline.pixels, solution.region.pixel, solution.fit.model
    excess = (pixels.flux[pixel] - model) * np.sqrt(pixels.weight[pixel])
    if not ((model < BLACK_TRANSMISSION) & (excess > MISSED_SIGMA)).any():
        return solution
    lighter = solution.components.copy()
    lighter["log_n"] = np.minimum(lighter["log_n"], greatest_columns(solution.region, lighter) + LIGHTENED_DEX)
    return min(solution, solve(solution.region, lighter, solution), key=lambda one: one.cost)


def _grow(solution: Solution, patience: int) -> Solution:
    """Add all the clear proposals at once or, when there are none, the best of the doubtful ones."""
    laid, failed, failures = lay_out_trials(solution.region), list[Proposal](), 0
    proposals = propose(solution, laid)
    for _ in range(MAX_ROUNDS):
        proposals = [one for one in proposals if not any(_is_repeat(one, other) for other in failed)]
        if (
            not proposals
            or not _has_patience(solution, failures, patience)
            or solution.components.size > MAX_COMPONENTS
        ):
            break
        chosen = [one for one in proposals if one.gain > 0] or proposals[:1]
        trial = solve(solution.region, join(solution.components, *(one.components for one in chosen)), solution)
        if trial.cost < solution.cost + COLUMN_CHI2 * (trial.components.size - solution.components.size):
            trial = _without_negligible(trial)
        if trial.cost < solution.cost - 1:
            solution = _lighten(trial)
            proposals = propose(solution, laid)
        else:
            failed, failures = failed + chosen, failures + 1
    return solution


def _is_repeat(one: Proposal, other: Proposal) -> bool:
    new, old = one.components[0], other.components[0]
    return new["owner"] == old["owner"] and abs(new["position"] - old["position"]) < other.width_kms


def _without_negligible(solution: Solution) -> Solution:
    """Drop the thin components that would not be missed even if nothing took their place."""
    alone = solution.fit.curvature.diagonal()[solution.indices[:, LOG_N]] / np.log(10) ** 2
    dropped = (alone < COLUMN_CHI2) & _is_thin(solution.components) & ~_is_main(solution.components)
    return solve(solution.region, solution.components[~dropped], solution) if dropped.any() else solution


def _prune(solution: Solution, patience: int) -> Solution:
    """Try without each doubtful cloud, the most doubtful first, and then drop the doubtful ions of the others."""
    kept = np.zeros(0)
    while _has_patience(solution, kept.size, patience) and solution.components.size:
        components, cloud = solution.components, solution.cloud
        sigma = np.sqrt(np.bincount(cloud, (np.log(10) * solution.errors[:, LOG_N]) ** -2))
        was_tried = (np.abs(components["position"][:, None] - kept) < np.exp(components["ln_b"][:, None]) / 3).any(
            axis=1
        )
        sigma[cloud[was_tried | _is_main(components, only=True)]] = np.inf
        if sigma.min() > MAX_DOUBTFUL_SIGMA:
            break
        dropped = cloud == sigma.argmin()
        trial = solve(solution.region, _merged(components[~dropped], components[dropped]), solution)
        if trial.cost < solution.cost:
            solution = trial
        else:
            kept = np.append(kept, components["position"][dropped][0])
    while (dropped := _doubtful_ions(solution)).any():
        solution = solve(
            solution.region, _merged(solution.components[~dropped], solution.components[dropped]), solution
        )
    return solution


def _doubtful_ions(solution: Solution) -> np.ndarray:
    """Marks the least significant of each ion's neighbouring thin components, unless its cloud rests on it."""
    components, error = solution.components, solution.errors[:, LOG_N]
    is_doubtful = ((np.log(10) * error) ** -2 < COLUMN_CHI2) & _is_thin(components)
    is_doubtful &= solution.is_held | ~_is_greatest(-error, solution.cloud)
    part = (components["position"] - components["position"].min(initial=np.inf)) // INDEPENDENT_KMS
    is_doubtful &= ~_is_main(components)
    return is_doubtful & _is_greatest(error * is_doubtful, _ion_keys(components) + part.astype(int) * (1 << 20))


def _merged(others: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    """The others, of which the nearest that overlaps a dropped one of its own kind takes on its column."""
    for one in dropped:
        apart = np.abs(others["position"] - one["position"]) / (np.exp(others["ln_b"]) + np.exp(one["ln_b"]))
        apart[(others["owner"] != one["owner"]) | (others["species"] != one["species"])] = np.inf
        if apart.min(initial=np.inf) < 1:
            nearest = apart.argmin()
            host = parameters_of(others[[nearest]])[0]
            merge_into(host, np.array(one.tolist()[2:]))
            others["log_n"][nearest], others["ln_b"][nearest] = host[LOG_N], host[LN_B]
            if one["owner"] == NO_OWNER:  # any other may share its position
                others["position"][nearest] = host[POSITION]
    return others


def _is_thin(components: np.ndarray) -> np.ndarray:
    return components["log_n"] < PRIORS[components["species"], LOG_N, MEAN] - THIN_DEX


def _is_main(components: np.ndarray, only: bool = False) -> np.ndarray:
    """Marks the strongest component of each species in each gas or, if `only`, those that have no fellow."""
    key = _ion_keys(components)
    is_main = np.bincount(key)[key] == 1 if only else _is_greatest(components["log_n"], key)
    return is_main & (components["owner"] != NO_OWNER)


def _ion_keys(components: np.ndarray) -> np.ndarray:
    return (components["owner"] - NO_OWNER) * len(PRIORS) + components["species"]


def _is_greatest(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Marks the greatest value in each group."""
    order, marks = np.lexsort((values, group)), np.zeros(values.size, bool)
    marks[order[np.diff(group[order], append=-1) != 0]] = True
    return marks


def unexplained(unrelated: np.ndarray, components: np.ndarray) -> np.ndarray:
    """What is left of some unrelated lines, in order of position, once these components have taken their share."""
    position = unrelated["position"].copy()
    share = add_components(np.zeros(position.size), position, components)
    share /= add_components(np.full(position.size, 1e-9), position, unrelated).clip(max=-np.log(BLACK_TRANSMISSION))
    left = unrelated[share < EXPLAINED_SHARE]
    left["log_n"] += np.log10(1 - share[share < EXPLAINED_SHARE])
    return left
