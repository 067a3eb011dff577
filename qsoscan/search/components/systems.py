"""The metal systems of one spectrum, decomposed on their transitions redward of the forest.

Each phase of each system is a `Gas`. They are fitted one at a time, strongest first, with the lines of those before
held. Then those whose lines overlap are fitted again together.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.sparse.csgraph import connected_components

from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.components import position_of
from qsoscan.physics.species import (
    ATOMIC_DATA,
    METAL_PHASE,
    NAMES,
    OFFSET_KMS,
    SPECIES_OF,
    TAU_KMS,
    lines_of,
    species_of,
)
from qsoscan.search.components.decompose import LITTLE_PATIENCE, decompose
from qsoscan.search.components.model import Model
from qsoscan.search.components.region import NO_OWNER, Gas, Region, Sightline, join, line_centres, make_components
from qsoscan.search.components.solution import Solution, expected_ln_b

# Clouds may lie within this many `sigma_v` of an ion's redshift, or in the window of one of its lines,
CLOUD_SIGMAS = 2.0
# or this much further out.
OUTLYING_KMS = 50.0
# Beyond that the continuum is measured, on flanks this wide plus so many sigma of the line spread.
FLANK_KMS, FLANK_SIGMAS = 70.0, 18.0
# A transition is left out if it is expected to be this far below the noise,
MIN_EXPECTED_SIGMA = 1.0
# given that the ion's first has saturated if it is wider than this.
SATURATED_WIDTH_KMS = 25.0
# Lines of two gases overlap if each is this significant, and they are closer than their two widths.
MIN_OVERLAP_SIGMA = 3.0


@dataclass
class Metals:
    """All the gas along one sightline, and the fits made of it so far."""

    model: Model
    forest_end: float  # the position of the quasar's Ly-alpha
    gases: list[Gas] = field(default_factory=list)  # each at the index of its `owner`
    system: list[int] = field(default_factory=list)  # for each gas, its key in `absorbers`
    transitions: list[np.ndarray] = field(default_factory=list)  # and those that are fitted redward of the forest
    solutions: dict[tuple[int, int], Solution] = field(default_factory=dict)  # the latest, by owner and species
    clouds: dict[int, Solution] = field(default_factory=dict)  # by owner: the solution that set their positions

    def keep(self, solution: Solution) -> None:
        own = solution.components[solution.components["owner"] != NO_OWNER]
        self.solutions |= dict.fromkeys(own[["owner", "species"]].tolist(), solution)
        self.clouds |= {gas.owner: solution for gas in solution.region.gases if gas.clouds is None}
        self.model.place(solution.components)

    def windows(self, gas: Gas, transitions: np.ndarray) -> np.ndarray:
        """The (2, transitions) ranges of position that hold the gas's lines and their flanks."""
        flank = FLANK_KMS + FLANK_SIGMAS * self.model.sightline.sigma_at(gas.low + OFFSET_KMS[transitions])
        return np.array([gas.low - flank, gas.high + flank]) + OFFSET_KMS[transitions]


def fit_metals(sightline: Sightline, z_qso: float, absorbers: np.ndarray, lines: np.ndarray) -> Metals:
    """Decompose the systems in one spectrum's rows of `absorbers` and `lines`."""
    metals = Metals(model := Model(sightline), C_KMS * np.log1p(z_qso))
    for owner, ions in enumerate(_gather_gases(metals, absorbers, lines)):
        metals.transitions.append(transitions := _useful_transitions(metals, metals.gases[owner], ions))
        ions = ions[np.isin(species_of(ions["ion"]), SPECIES_OF[transitions])]
        gas = metals.gases[owner] = metals.gases[owner]._replace(species=species_of(ions["ion"]))
        if ions.size and (region := _region(metals, [owner])).stretches.size:
            # Its lines may have been unrelated to an earlier gas.
            unrelated = model.lift(model.unrelated_in(region))
            apart = unrelated["position"][:, None] - OFFSET_KMS[transitions]
            unrelated = unrelated[~((apart > gas.low) & (apart < gas.high)).any(axis=1)]
            metals.keep(decompose(region, join(_first_cloud(region, ions), unrelated)))
    for owners in _blends(metals):
        region = _region(metals, owners)
        start = model.lift(model.unrelated_in(region) | np.isin(model.components["owner"], owners))
        metals.keep(decompose(region, start, LITTLE_PATIENCE))
    return metals


def _gather_gases(metals: Metals, absorbers: np.ndarray, lines: np.ndarray) -> list[np.ndarray]:
    """Give `metals` its gases, strongest first. Return each one's rows of `absorbers`, also strongest first."""
    snr = np.nan_to_num(absorbers["ew_rest"] / absorbers["ew_rest_err"])
    absorbers = absorbers[np.lexsort((-snr, -np.nan_to_num(_width_kms(absorbers)) * (snr > 3)))]
    phase, position = METAL_PHASE[species_of(absorbers["ion"])], C_KMS * np.log1p(absorbers["z"])
    keys, groups = list(zip(absorbers["system"].tolist(), phase.tolist(), strict=True)), []
    for owner, (system, own_phase) in enumerate(dict.fromkeys(keys)):
        is_alike, is_own = phase == own_phase, (phase == own_phase) & (absorbers["system"] == system)
        ions, centre = absorbers[is_own], position[is_own][0]
        low, high = _cloud_range(ions[0], lines)
        # A cloud belongs to the nearest system that has its phase.
        between = (position[is_alike & ~is_own] + centre) / 2
        low, high = between[between < centre].max(initial=low), between[between > centre].min(initial=high)
        metals.gases.append(Gas(owner, species_of(ions["ion"]), low, high))
        metals.system.append(system)
        groups.append(ions)
    return groups


def _cloud_range(ion: np.void, lines: np.ndarray) -> tuple[float, float]:
    """The positions between which a gas's clouds may lie, from the row of its strongest ion."""
    windows = position_of(np.array([lines["wave_min"], lines["wave_max"]]))
    is_own = (lines["system"] == ion["system"]) & np.isin(lines["transition"], [ion["transition"], ion["transition2"]])
    own = windows[:, is_own] - OFFSET_KMS[_transitions(lines["transition"][is_own])]
    centre, reach = C_KMS * np.log1p(ion["z"]), CLOUD_SIGMAS * np.nan_to_num(ion["sigma_v"])
    low, high = own.min(initial=centre - reach) - OUTLYING_KMS, own.max(initial=centre + reach) + OUTLYING_KMS
    if (is_first := lines["transition"][is_own] == ion["transition"]).any():
        # Its strongest line stops at those of other systems.
        is_foreign = (lines["system"] >= 0) & (lines["system"] != ion["system"])
        start, stop = windows[:, is_foreign] - OFFSET_KMS[NAMES.index(ion["transition"].decode())]
        first, last = own[:, is_first].min(initial=centre - reach / 2), own[:, is_first].max(initial=centre + reach / 2)
        low, high = (
            stop[start < first].clip(max=first).max(initial=low),
            start[stop > last].clip(min=last).min(initial=high),
        )
    return low, high


def _transitions(names: np.ndarray) -> np.ndarray:
    return np.nonzero(names[:, None] == np.array(NAMES, "S"))[1]


def _width_kms(ions: np.ndarray) -> np.ndarray:
    return C_KMS * ions["ew_rest"] / ATOMIC_DATA[_transitions(ions["transition"]), 0]


def _useful_transitions(metals: Metals, gas: Gas, ions: np.ndarray) -> np.ndarray:
    """Those redward of the forest that have data, unless they must be far too weak to show."""
    ion, transition = lines_of(gas.species)
    low, high = gas.low + OFFSET_KMS[transition], gas.high + OFFSET_KMS[transition]
    weight, width_kms = metals.model.sightline.weight_between(low, high), np.nan_to_num(_width_kms(ions))[ion]
    ratio = TAU_KMS[transition] / TAU_KMS[_transitions(ions["transition"])][ion]
    expected_kms = width_kms * ratio * (1 + (width_kms / SATURATED_WIDTH_KMS) ** 2)
    may_show = (ratio > 0.3) | (expected_kms * np.sqrt(weight / (high - low)) > MIN_EXPECTED_SIGMA)
    return transition[may_show & (weight > 0) & (high > metals.forest_end)]


def _region(metals: Metals, owners: list[int]) -> Region:
    windows = np.hstack([metals.windows(metals.gases[owner], metals.transitions[owner]) for owner in owners])
    return metals.model.region(windows, [metals.gases[owner] for owner in owners])


def _first_cloud(region: Region, ions: np.ndarray) -> np.ndarray:
    """One cloud with every ion, as wide as the strongest and with the columns that they would have if thin."""
    (gas,) = region.gases
    column = np.fmax(_width_kms(ions), 0.1) / TAU_KMS[_transitions(ions["transition"])]
    ln_b = np.fmax(expected_ln_b(region, gas.species[:1]), np.log(np.fmax(ions["sigma_v"][0], _width_kms(ions)[0] / 2)))
    return make_components(gas.owner, gas.species, C_KMS * np.log1p(ions["z"][0]), np.log10(column), ln_b)


def _blends(metals: Metals) -> list[list[int]]:
    """The owners in each group of gases whose lines overlap."""
    components = metals.model.owned()
    component, transition, centre = line_centres(components)
    width = np.hypot(np.exp(components["ln_b"][component]), np.sqrt(2) * metals.model.sightline.sigma_at(centre))
    absorbed_kms = np.minimum(10 ** components["log_n"][component] * TAU_KMS[transition], 2 * width)
    sigma = absorbed_kms * np.sqrt(
        metals.model.sightline.weight_between(centre - width, centre + width) / (2.5 * width)
    )
    shows = (sigma > MIN_OVERLAP_SIGMA) & (centre > metals.forest_end)
    owner, centre, width = components["owner"][component[shows]], centre[shows], width[shows]
    one, other = np.nonzero(np.abs(centre[:, None] - centre) < width[:, None] + width)
    overlap = np.zeros((len(metals.gases), len(metals.gases)), bool)
    overlap[owner[one], owner[other]] = True
    group = connected_components(overlap, directed=False)[1]
    return [np.flatnonzero(group == number).tolist() for number in np.flatnonzero(np.bincount(group) > 1)]
