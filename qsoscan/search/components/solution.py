"""The best parameters of a given set of components in a region, by the fitter of physics/least_squares.py."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qsoscan.physics.components import LN_B, LOG_N, PARAMETER_COUNT, POSITION
from qsoscan.physics.ions import Phase
from qsoscan.physics.least_squares import (
    LOWER,
    MAX_ERROR,
    MAX_STEP,
    MEAN,
    RELATIVE_TO,
    SCATTER,
    UPPER,
    Fit,
    Prior,
    Profiles,
    covariance_of,
    fit_profiles,
)
from qsoscan.physics.species import ATOMIC_DATA, HYDROGEN, METAL_PHASE, METALS, STRONGEST, TAU_KMS
from qsoscan.physics.voigt_fit import HYDROGEN_PRIORS
from qsoscan.search.components.region import Region, line_centres

# The chi-squared that must be gained for a cloud's position and b, for each column, and besides if it is no metal.
CLOUD_CHI2, COLUMN_CHI2, NONMETAL_CHI2 = 7.0, 4.0, 4.0

TYPICAL_B_KMS = {Phase.LOW: 6.5, Phase.HIGH: 11.0}
METAL_B_RANGE_KMS = (2.0, 70.0)
# Where clouds are not resolved, a component holds several, which adds about this share of the line spread's sigma to b.
UNRESOLVED_B_PER_SIGMA = 0.7
# The ions of a cloud differ in ln b by this much, through their thermal motions.
THERMAL_SCATTER = 0.15
# In the forest, where most are of another stage of ionisation than the ions that gave the cloud, by this much.
HELD_SCATTER = 0.25
# O VI is in hotter gas than C IV, so its ln b is greater by this mean and scatter.
OVI, OVI_EXCESS = METALS.index("OVI"), (0.6, 0.45)
# Integrated optical depths, in km/s. The first is the least, of an ion's strongest transition. Past the second
# its weakest fitted one saturates, and the column is drawn back with this scatter in dex. It stops at the last.
MIN_TAU_KMS, SATURATED_TAU_KMS, SATURATED_SCATTER, MAX_TAU_KMS = 0.01, 40.0, 0.6, 1000.0
# A line counts in a stretch if its centre is this near. Damping wings reach further, and are in hydrogen's own stretch.
NEAR_KMS = 120.0


def _metal_priors(species: int) -> list[Prior]:
    least, saturated, most = np.log10([MIN_TAU_KMS, SATURATED_TAU_KMS, MAX_TAU_KMS] / TAU_KMS[STRONGEST[species]])
    narrowest, broadest = np.log(METAL_B_RANGE_KMS)
    return [
        Prior(max_step=8.0, max_error=30.0),
        Prior(0.6, saturated, SATURATED_SCATTER, flat_below=True, lower=least, upper=most, max_error=100.0),
        Prior(0.4, np.log(TYPICAL_B_KMS[METAL_PHASE[species]]), scatter=0.55, lower=narrowest, upper=broadest),
    ]


# (species, 3 parameters, Prior). Lines of unknown origin have hydrogen's.
PRIORS = np.array([*map(_metal_priors, range(len(METALS))), *2 * [HYDROGEN_PRIORS[:PARAMETER_COUNT]]])


@dataclass(frozen=True)
class Solution:
    region: Region
    components: np.ndarray  # in order of owner and position, with unrelated lines last
    indices: np.ndarray  # (components, 3): the places of each one's parameters in the fit
    fit: Fit
    leads_cloud: np.ndarray  # marks the first component of each cloud

    @property
    def cloud(self) -> np.ndarray:
        """For each component, the number of its cloud."""
        return np.cumsum(self.leads_cloud) - 1

    @cached_property
    def cost(self) -> float:
        """Chi-squared, and a penalty for each parameter."""
        clouds = np.count_nonzero(self.leads_cloud & ~self.is_held)
        nonmetals = np.count_nonzero(self.components["species"] >= HYDROGEN)
        return self.fit.chi2 + CLOUD_CHI2 * clouds + COLUMN_CHI2 * self.components.size + NONMETAL_CHI2 * nonmetals

    @cached_property
    def is_held(self) -> np.ndarray:
        """For each component, whether its position is."""
        held = np.array([gas.owner for gas in self.region.gases if gas.clouds is not None])
        return (self.components["owner"][:, None] == held).any(axis=1)

    @cached_property
    def covariance(self) -> np.ndarray:
        return covariance_of(self.fit)

    @cached_property
    def errors(self) -> np.ndarray:
        """(components, 3): one sigma of the position, log N and ln b, with everything else free."""
        return np.sqrt(self.covariance.diagonal()[self.indices])


def solve(region: Region, components: np.ndarray, near: Solution | None = None) -> Solution:
    """Fit these components, from where they are. The continuum starts from that of a solution `near` this one."""
    components = components[np.lexsort((components["position"], components["owner"].astype(np.uint64)))]
    leads_cloud = components["position"] != np.append(np.nan, components["position"][:-1])
    leader = np.maximum.accumulate(np.arange(components.size) * leads_cloud)
    # A cloud's parameters lie together, which keeps the curvature near its diagonal.
    last = np.cumsum(leads_cloud + 2) - 1
    indices, size = np.column_stack((last[leader] - 2, last - 1, last)), 2 * last.size + leads_cloud.sum()

    stretches, continuum_priors = region.continuum
    priors, start = np.empty((size + len(continuum_priors), len(Prior._fields))), np.zeros(size + len(continuum_priors))
    priors[indices], priors[size:] = _component_priors(region, components, indices, leader), continuum_priors
    for parameter, name in ((POSITION, "position"), (LOG_N, "log_n"), (LN_B, "ln_b")):
        start[indices[:, parameter]] = components[name]
    if near:
        start[size:] = near.fit.values[size - start.size :]

    component, transition, centre = line_centres(components)
    seen = region.reaches(centre - NEAR_KMS, centre + NEAR_KMS)
    profiles = Profiles(
        ATOMIC_DATA[transition[seen]], indices[component[seen]], np.add(stretches, (0, 0, size, 0)), priors
    )
    start = np.minimum(np.maximum(start, priors[:, LOWER]), priors[:, UPPER])
    fit = fit_profiles(region.sightline.pixels, region.fixed_tau, profiles, start)
    components["position"], components["log_n"], components["ln_b"] = fit.values[indices].T
    return Solution(region, components, indices, fit, leads_cloud)


def expected_ln_b(region: Region, species: np.ndarray) -> np.ndarray:
    """The middle of the prior on a cloud's b."""
    unresolved = UNRESOLVED_B_PER_SIGMA * region.sightline.sigma_kms[region.stretches[-1, 0]] * (species < HYDROGEN)
    return np.log(np.hypot(np.exp(PRIORS[species, LN_B, MEAN]), unresolved))


def _component_priors(region: Region, components: np.ndarray, indices: np.ndarray, leader: np.ndarray) -> np.ndarray:
    priors, follows = PRIORS[components["species"]], leader < np.arange(leader.size)
    position, ln_b = priors[:, POSITION], priors[:, LN_B]
    priors[:, LOG_N, [MEAN, UPPER]] += region.weakest_line_dex[components["species"], None]
    ln_b[:, MEAN] = np.where(follows, 0, expected_ln_b(region, components["species"]))
    ln_b[follows, SCATTER], ln_b[follows, RELATIVE_TO] = THERMAL_SCATTER, indices[leader[follows], LN_B]
    for gas in region.gases:
        own = components["owner"] == gas.owner
        if gas.clouds is None:
            position[own, LOWER], position[own, UPPER] = gas.low, gas.high
            continue
        is_ovi = components["species"][own] == OVI
        cloud_ln_b = np.interp(components["position"][own], gas.clouds["position"], gas.clouds["ln_b"])
        position[own, MAX_STEP], position[own, MAX_ERROR], ln_b[own, RELATIVE_TO] = 0, 1.0, -1
        ln_b[own, MEAN] = cloud_ln_b + is_ovi * OVI_EXCESS[0]
        ln_b[own, SCATTER] = np.where(is_ovi, OVI_EXCESS[1], HELD_SCATTER)
        if gas.max_log_n is not None:
            most = np.interp(components["position"][own], gas.clouds["position"], gas.max_log_n)
            priors[own, LOG_N, UPPER] = most.clip(priors[own, LOG_N, LOWER], priors[own, LOG_N, UPPER])
    return priors
