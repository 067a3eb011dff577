"""What a decomposition works on: some stretches of pixels, and the gas that may absorb in them.

A component is one species in one cloud. The components of a cloud have exactly the same position, and that is what
ties them. Positions are in km/s, as in physics/components.py.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qsoscan.physics.components import Pixels, add_optical_depth
from qsoscan.physics.least_squares import SCATTER, Prior
from qsoscan.physics.species import (
    ATOMIC_DATA,
    HYDROGEN,
    OFFSET_KMS,
    OTHER,
    SPECIES,
    SPECIES_OF,
    STRONGEST,
    TAU_KMS,
    lines_of,
)

# `owner` is the number of its `Gas`.
COMPONENT = np.dtype([("owner", "i8"), ("species", "i8"), ("position", "f8"), ("log_n", "f8"), ("ln_b", "f8")])
NO_OWNER = -1  # of a line that has nothing to do with the gas, and is fitted only to keep it out of the gas's columns
NO_COMPONENTS = np.zeros(0, COMPONENT)
MIN_STRETCH_PIXELS = 5
# The local continuum has an offset, a slope, and a further term for each such length of its stretch.
CONTINUUM_TERM_KMS, MAX_CONTINUUM_TERMS = 600.0, 6
# The flux that limits a line is read at these multiples of its width from its centre.
PROBES = np.array([-0.9, -0.45, 0.0, 0.45, 0.9])


@dataclass(frozen=True)
class Sightline:
    """The normalised pixels of a whole spectrum."""

    pixels: Pixels
    sigma_kms: np.ndarray  # (pixels,): of the line spread and the pixel's own width together

    def sigma_at(self, position: np.ndarray) -> np.ndarray:
        return self.sigma_kms[np.searchsorted(self.pixels.position[:-1], position)]

    def weight_between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The mean weight per km/s between each two positions."""
        first, last = np.searchsorted(self.pixels.position, [low, high])
        return (self._running_weight[last] - self._running_weight[first]) / (high - low)

    def flux_between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The weighted mean flux."""
        ends = np.searchsorted(self.pixels.position, [low, high])
        return np.diff(self._running_flux[ends], axis=0)[0] / (np.diff(self._running_weight[ends], axis=0)[0] + 1e-9)

    @cached_property
    def _running_weight(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.pixels.weight))

    @cached_property
    def _running_flux(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.pixels.weight * self.pixels.flux))

    def stretches(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The (stretches, 2) start and stop of the pixels in these ranges of position, joined where they overlap."""
        start, stop = np.searchsorted(self.pixels.position, [np.sort(low), np.sort(high)])
        apart = np.flatnonzero(start[1:] > stop[:-1])
        joined = np.column_stack((start[np.append(0, apart + 1)], stop[np.append(apart, -1)]))
        return joined[joined[:, 1] - joined[:, 0] >= MIN_STRETCH_PIXELS]


class Gas(NamedTuple):
    """Species that share their clouds, such as the low ions of one system."""

    owner: int
    species: np.ndarray
    low: float  # the range of positions that its clouds may take
    high: float
    # If given, it has these clouds and no others. Their positions are held, and their b is what is expected.
    clouds: np.ndarray | None = None
    max_log_n: np.ndarray | None = None  # for each of those clouds


@dataclass(frozen=True)
class Region:
    sightline: Sightline
    fixed_tau: np.ndarray  # at the sightline's samples: of all the absorption that is not being fitted
    stretches: np.ndarray  # (stretches, 2), in order
    continuum_error: np.ndarray  # (stretches,): how far off, as a share, the continuum may be in each
    gases: list[Gas]

    @cached_property
    def pixel(self) -> np.ndarray:
        """The indices of all its pixels."""
        return np.concatenate([np.arange(start, stop) for start, stop in self.stretches])

    @cached_property
    def edges(self) -> np.ndarray:
        """The positions of the first and last pixels of each stretch, in one ascending row."""
        return self.sightline.pixels.position[self.stretches - [0, 1]].ravel()

    @cached_property
    def continuum(self) -> tuple[np.ndarray, np.ndarray]:
        """The stretches as the fitter takes them, if their terms were its first parameters; and those terms' priors."""
        terms = np.minimum(2 + np.diff(self.edges)[::2] // CONTINUUM_TERM_KMS, MAX_CONTINUUM_TERMS).astype(np.int64)
        first_term, priors = np.cumsum(terms) - terms, np.tile(Prior(max_step=0.1), (terms.sum(), 1))
        priors[:, SCATTER] = self.continuum_error.repeat(terms) / (
            1 + np.arange(terms.sum()) - first_term.repeat(terms)
        )
        return np.column_stack((self.stretches, first_term, terms)), priors

    @cached_property
    def weakest_line_dex(self) -> np.ndarray:
        """For each species, how much weaker than its strongest transition is the weakest here; zero but for metals."""
        dex = np.zeros(len(SPECIES))
        for gas in self.gases:
            seen = self.transitions_of(gas)
            seen = seen[SPECIES_OF[seen] < HYDROGEN]
            np.maximum.at(dex, SPECIES_OF[seen], np.log10(TAU_KMS[STRONGEST[SPECIES_OF[seen]]] / TAU_KMS[seen]))
        return dex

    def transitions_of(self, gas: Gas) -> np.ndarray:
        """Those of the gas that fall in it."""
        transitions = lines_of(gas.species)[1]
        return transitions[self.reaches(gas.low + OFFSET_KMS[transitions], gas.high + OFFSET_KMS[transitions])]

    def reaches(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Whether each range of positions has any of its pixels."""
        first = np.searchsorted(self.edges, low)
        return (first % 2 == 1) | (np.searchsorted(self.edges, high) > first)


def make_components(
    owner: np.ndarray | int, species: np.ndarray | int, position: np.ndarray, log_n: np.ndarray, ln_b: np.ndarray
) -> np.ndarray:
    components = np.empty(len(log_n), COMPONENT)
    components["owner"], components["species"] = owner, species
    components["position"], components["log_n"], components["ln_b"] = position, log_n, ln_b
    return components


def other_lines(parameters: np.ndarray) -> np.ndarray:
    """Components with no owner, from rows of (position, log N, ln b)."""
    return make_components(NO_OWNER, OTHER, *parameters.T)


def parameters_of(components: np.ndarray) -> np.ndarray:
    """Their rows of (position, log N, ln b)."""
    return np.column_stack((components["position"], components["log_n"], components["ln_b"]))


def join(*parts: np.ndarray) -> np.ndarray:
    """`np.concatenate` for components, without its slow comparison of their fields."""
    return np.concatenate([part.view(f"V{COMPONENT.itemsize}") for part in parts]).view(COMPONENT)


def line_centres(components: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For every line of these components: its component, its transition and its position."""
    component, transition = lines_of(components["species"])
    return component, transition, components["position"][component] + OFFSET_KMS[transition]


def add_components(tau: np.ndarray, position: np.ndarray, components: np.ndarray, sign: float = 1.0) -> np.ndarray:
    """Add all their lines to `tau`, at these ascending positions, or with a `sign` of -1 take them out. Return it."""
    component, transition = lines_of(components["species"])
    add_optical_depth(tau, position, parameters_of(components)[component], ATOMIC_DATA[transition], sign)
    return tau


def greatest_columns(region: Region, components: np.ndarray) -> np.ndarray:
    """The log N at which each component alone would absorb more than the flux allows; infinite if all is black."""
    pixels, (component, transition, centre) = region.sightline.pixels, line_centres(components)
    width = np.hypot(np.exp(components["ln_b"][component]), np.sqrt(2) * region.sightline.sigma_at(centre))[:, None]
    probes = centre[:, None] + width * PROBES
    pixel = np.searchsorted(pixels.position[:-1], probes)
    with np.errstate(divide="ignore"):
        flux, error = pixels.flux[pixel], pixels.weight[pixel] ** -0.5
    is_lit = (flux > 2 * error) & region.reaches(probes, probes)
    tau = np.where(is_lit, -np.log(np.where(is_lit, flux - error / 2, 1).clip(max=0.999)), np.inf)
    column = (tau * np.exp(PROBES**2) * np.sqrt(np.pi) * width).min(axis=1) / TAU_KMS[transition]
    greatest = np.full(components.size, np.inf)
    np.minimum.at(greatest, component, column)
    return np.log10(greatest)
