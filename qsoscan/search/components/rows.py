"""The table `components`, and what the fits add to `absorbers`."""

from typing import NamedTuple

import numpy as np

from qsoscan.catalog.schema import TABLES, UPPER_LIMIT_SIGMA, Flag
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.components import LN_B, LOG_N, POSITION, optical_depth, redshift_of
from qsoscan.physics.species import ATOMIC_DATA, METAL_PHASE, NAMES, OFFSET_KMS, SPECIES, SPECIES_OF, TAU_KMS
from qsoscan.search.components.region import parameters_of
from qsoscan.search.components.solution import TYPICAL_B_KMS, Solution
from qsoscan.search.components.systems import Metals
from qsoscan.search.flags import raise_flag

# A component is saturated if even its weakest fitted line has the first central optical depth and its column this
# error in dex, or the second depth whatever its error.
SATURATED_DEPTH, SATURATED_ERROR, BLACK_DEPTH = 2.5, 0.12, 6.0
# An ion is, if such components hold this share of its column.
SATURATED_SHARE = 0.3
# The fit's own errors leave out the clouds that it cannot tell apart, or see. These allowances are fitted to mocks.
# A component's errors are multiplied by the second of each pair, at the first of distance to its nearest fellow over
# their two widths.
CROWDING_FACTORS = ((1.0, 1.6), (1.8, 1.05))
# One that is broader than this multiple of the usual b may be several. This much is added in dex for each e-fold more,
MAX_SINGLE_B_RATIO, MULTIPLE_ERROR = 1.6, 0.3
# and this much to every ion's column, in a line spread of this sigma or more. In a narrower one both are less.
UNRESOLVED_ERROR, UNRESOLVED_SIGMA_KMS = 0.025, 14.0
# This is added in any, in dex to an ion's column and as a share to a width.
COLUMN_ERROR_FLOOR, WIDTH_ERROR_FLOOR = 0.01, 0.015
# An ion that is seen only in the forest may be shared otherwise with hydrogen, which adds this in dex.
FOREST_ERROR = 0.08
# A width comes from the fit if its sum is marked with one of these, or has this many times the fit's error.
POOR_SUM_FLAGS, POOR_SUM_ERROR_RATIO = Flag.BLEND | Flag.MASKED_PIXELS, 2.5
# Further apart than this, one of the two has misjudged what belongs to the line.
DISAGREEMENT_SIGMA = 3.0
# A component has the flags of its ion, but for these, which are its own.
OWN_FLAGS = Flag.SATURATED | Flag.UPPER_LIMIT | Flag.BLEND
WIDTH_COLUMNS = (("transition", "ew_rest", "ew_rest_err"), ("transition2", "ew2_rest", "ew2_rest_err"))


class FittedIon(NamedTuple):
    """One ion of one system."""

    components: np.ndarray
    covariance: np.ndarray  # (3 components, 3 components), of each one's position, log N and ln b in turn
    errors: np.ndarray  # (components, 3)
    transitions: np.ndarray  # those that were fitted, strongest first
    sigma_kms: float  # of the line spread

    @property
    def unresolved(self) -> float:
        """From 0 to 1, how far the line spread hides its clouds."""
        return min(self.sigma_kms / UNRESOLVED_SIGMA_KMS, 1.0)


def metal_rows(metals: Metals, absorbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One spectrum's rows of `components`, and its `absorbers` with the fits' columns and any ions that they found."""
    components, ions = [TABLES["components"].rows(0)], [absorbers := absorbers.copy()]
    for (owner, species), solution in metals.solutions.items():
        ion, is_system = _fitted_ion(metals, solution, owner, species), absorbers["system"] == metals.system[owner]
        listed = np.flatnonzero(is_system & (absorbers["ion"] == SPECIES[species].encode()))
        if not listed.size:
            ions.append(_new_absorber(absorbers[is_system], ion))
        row = absorbers[listed[0] : listed[0] + 1] if listed.size else ions[-1]
        components.append(_component_rows(row, ion))
        _set_column(row, components[-1], ion)
        _set_widths(row, ion)
        for rows in () if listed.size else (row, components[-1]):
            rows["log_n_err"] = np.hypot(rows["log_n_err"], FOREST_ERROR)
    return _in_order(components), _in_order(ions)


def _in_order(parts: list[np.ndarray]) -> np.ndarray:
    rows = np.concatenate(parts)
    return rows[np.lexsort((rows["ion"], rows["z"]))]


def _fitted_ion(metals: Metals, solution: Solution, owner: int, species: int) -> FittedIon:
    own = (solution.components["owner"] == owner) & (solution.components["species"] == species)
    components, indices, errors = solution.components[own], solution.indices[own].ravel(), solution.errors[own]
    clouds = metals.clouds[owner]  # which knows the errors of positions that have been held since
    errors[:, POSITION] = clouds.errors[
        (components["position"][:, None] == clouds.components["position"]).argmax(1), POSITION
    ]
    transitions, main = np.flatnonzero(species == SPECIES_OF), components["position"][components["log_n"].argmax()]
    centre, sigma_kms = (
        main + OFFSET_KMS[transitions],
        solution.region.sightline.sigma_at(main + OFFSET_KMS[transitions]),
    )
    has_data = solution.region.sightline.weight_between(centre - 2 * sigma_kms, centre + 2 * sigma_kms) > 0
    is_fitted = solution.region.reaches(centre, centre) & has_data
    transitions = transitions[is_fitted] if is_fitted.any() else transitions[:1]
    return FittedIon(
        components, solution.covariance[np.ix_(indices, indices)], errors, transitions, sigma_kms[is_fitted.argmax()]
    )


def _new_absorber(system: np.ndarray, ion: FittedIon) -> np.ndarray:
    """The row of an ion that was found in the forest, given the other rows of its system."""
    position, column = ion.components["position"], 10 ** ion.components["log_n"]
    mean = np.average(position, weights=column)
    variance = np.average((position - mean) ** 2 + np.exp(2 * ion.components["ln_b"]) / 2, weights=column)
    names, z = [*(NAMES[one] for one in ion.transitions), ""], redshift_of(mean)
    return TABLES["absorbers"].rows(
        1,
        spectrum=system["spectrum"][0],
        system=system["system"][0],
        ion=SPECIES[ion.components["species"][0]],
        z=z,
        z_err=np.average(ion.errors[:, POSITION], weights=column) / C_KMS * (1 + z),
        probability=system["probability"].max(),
        transition=names[0],
        transition2=names[1],
        sigma_v=np.sqrt(variance),
        flags=system["flags"][0] & (Flag.ASSOCIATED | Flag.POOR_CONTINUUM) | Flag.BLEND,
    )


def _component_rows(absorber: np.ndarray, ion: FittedIon) -> np.ndarray:
    position, log_n, ln_b = parameters_of(ion.components).T
    z, b_kms, error = redshift_of(position), np.exp(ln_b), ion.errors[:, LOG_N]
    depth = 10**log_n * TAU_KMS[ion.transitions[-1]] / (np.sqrt(np.pi) * b_kms)
    # A thin column that the noise could hide is given as its own error, since its logarithm would mean nothing.
    noise = np.where(depth < 1, np.log(10) * error, 0)
    width = np.hypot(b_kms, np.sqrt(2) * ion.sigma_kms)
    apart = np.concatenate(([np.inf], np.diff(position) / (width[1:] + width[:-1]), [np.inf]))
    crowding = np.interp(np.minimum(apart[1:], apart[:-1]), *np.transpose(CROWDING_FACTORS))
    usual_b_kms = TYPICAL_B_KMS[METAL_PHASE[ion.components["species"][0]]]
    multiple = MULTIPLE_ERROR * ion.unresolved * np.log(b_kms / usual_b_kms / MAX_SINGLE_B_RATIO).clip(0)
    rows = TABLES["components"].rows(
        z.size,
        spectrum=absorber["spectrum"],
        system=absorber["system"],
        ion=absorber["ion"],
        z=z,
        z_err=crowding * ion.errors[:, POSITION] / C_KMS * (1 + z),
        log_n=log_n + np.log10(np.maximum(noise, 1)) * (z.size == 1),
        log_n_err=np.hypot(crowding * error / np.maximum(noise, 1), multiple),
        b=b_kms,
        b_err=crowding * b_kms * ion.errors[:, LN_B],
        flags=absorber["flags"] & ~np.uint32(OWN_FLAGS),
    )
    overlaps_next = np.flatnonzero(np.diff(position) < b_kms[1:] + b_kms[:-1])
    raise_flag(rows["flags"], Flag.BLEND, np.concatenate((overlaps_next, overlaps_next + 1)))
    raise_flag(rows["flags"], Flag.SATURATED, depth > np.where(error > SATURATED_ERROR, SATURATED_DEPTH, BLACK_DEPTH))
    raise_flag(rows["flags"], Flag.UPPER_LIMIT, (noise * UPPER_LIMIT_SIGMA > 1) & (z.size == 1))
    return rows


def _set_column(absorber: np.ndarray, components: np.ndarray, ion: FittedIon) -> None:
    """The sum of the components, whose errors are correlated and largely cancel in it."""
    column = 10 ** components["log_n"].astype(float)
    share = column / column.sum()
    variance = share @ ion.covariance[LOG_N::3, LOG_N::3] @ share
    if components["flags"][0] & Flag.UPPER_LIMIT:
        variance = min(variance, 1 / np.log(10) ** 2)
    variance += COLUMN_ERROR_FLOOR**2 + (UNRESOLVED_ERROR * ion.unresolved) ** 2
    absorber["log_n"], absorber["log_n_err"] = np.log10(column.sum()), np.sqrt(variance)
    absorber["flags"] &= ~np.uint32(Flag.SATURATED)
    raise_flag(
        absorber["flags"], Flag.SATURATED, share[None] @ (components["flags"] & Flag.SATURATED > 0) > SATURATED_SHARE
    )


def _set_widths(absorber: np.ndarray, ion: FittedIon) -> None:
    """Replace the widths whose sums are poor."""
    for name, width, error in WIDTH_COLUMNS:
        if not (transition := absorber[name][0].decode()) or NAMES.index(transition) not in ion.transitions:
            continue
        fitted, fitted_error = rest_width(ion, NAMES.index(transition))
        gap = abs(absorber[width][0] - fitted)
        disagrees = gap > DISAGREEMENT_SIGMA * np.hypot(absorber[error][0], fitted_error)
        if absorber["flags"][0] & POOR_SUM_FLAGS:
            absorber[width], absorber[error] = fitted, np.hypot(fitted_error, disagrees * gap / 2)
        elif absorber[error][0] > POOR_SUM_ERROR_RATIO * fitted_error and not disagrees:
            absorber[width], absorber[error] = fitted, fitted_error
    absorber["flags"] &= ~np.uint32(Flag.UPPER_LIMIT)
    raise_flag(absorber["flags"], Flag.UPPER_LIMIT, absorber["ew_rest"] < UPPER_LIMIT_SIGMA * absorber["ew_rest_err"])


def rest_width(ion: FittedIon, transition: int) -> tuple[float, float]:
    """The equivalent width that the ion alone has in one transition, and its error, in rest Angstrom."""
    parameters = parameters_of(ion.components)
    centre, b_kms = parameters[:, [POSITION]] + OFFSET_KMS[transition], np.exp(parameters[:, [LN_B]])
    grid = np.arange((centre - 5 * b_kms).min(), (centre + 5 * b_kms).max(), step := b_kms.min() / 2)
    transmitted = np.exp(-optical_depth(grid, parameters, ATOMIC_DATA[[transition]]))
    # For the derivatives, Gaussian cores are close enough.
    x = (grid - centre) / b_kms
    absorbing = (
        transmitted * 10 ** parameters[:, [LOG_N]] * TAU_KMS[transition] * np.exp(-x * x) / (np.sqrt(np.pi) * b_kms)
    )
    slopes = (absorbing * [2 * x / b_kms, np.log(10) + 0 * x, 2 * x * x - 1]).sum(axis=2).T.ravel()
    width, to_angstrom = (1 - transmitted).sum(), step / C_KMS * ATOMIC_DATA[transition, 0]
    return width * to_angstrom, np.sqrt(
        slopes @ ion.covariance @ slopes + (WIDTH_ERROR_FLOOR * width) ** 2
    ) * to_angstrom
