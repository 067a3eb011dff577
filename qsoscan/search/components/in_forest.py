"""The transitions of known systems that fall in the forest, fitted among its lines with the clouds' redshifts held.

The forest has had a first fit, so the model holds its lines as unrelated ones. They stay free in every fit here.
"""

import numpy as np

from qsoscan.physics.ions import Phase
from qsoscan.physics.species import METAL_PHASE, METALS, OFFSET_KMS, SPECIES_OF, STRONGEST, TAU_KMS
from qsoscan.search.components.decompose import decompose, unexplained
from qsoscan.search.components.region import Gas, Region, greatest_columns, join, make_components
from qsoscan.search.components.solution import OVI, OVI_EXCESS
from qsoscan.search.components.systems import Metals
from qsoscan.search.config import ComponentConfig

# These ions go with either phase: with their own, or else with the one that the system has.
INTERMEDIATE = [METALS.index(ion) for ion in ("CIII", "SiIII", "NIII", "FeIII")]
# A transition in the forest adds to a known ion if it has this share of the strength of the ion's best outside it.
MIN_USEFUL_STRENGTH = 0.7
# It must have this S/N per km/s.
MIN_SNR = 1.5
# The forest's lines lie close together, so the continuum under them is known no better on longer flanks.
FLANK_KMS = 70.0
# A new ion is tried if the forest's fit has a line within this share of its expected b from a cloud,
MAX_OFFSET_PER_B = 0.9
# which is at most this much broader,
MAX_B_RATIO = 1.9
# and the ion's transitions all leave room for a line this significant.
MIN_ROOM_SIGMA = 5.0
# Only this many of a gas's strongest clouds are looked at.
MAX_TRIED_CLOUDS = 6


def fit_in_forest(metals: Metals, searched: tuple[float, float], config: ComponentConfig) -> None:
    """Improve the known ions, and add new ones, by the transitions that lie in this range of position."""
    for owner in metals.clouds:
        gas = _with_clouds_held(metals, owner)
        covered = np.flatnonzero(_is_covered(metals, gas, np.arange(STRONGEST[len(METALS)]), searched))
        _refit_known_ions(metals, gas, covered)
        for species in _unseen_species(metals, gas, covered):
            transitions = covered[SPECIES_OF[covered] == species]
            _try_ion(metals, gas._replace(species=np.array([species])), transitions, config)


def _with_clouds_held(metals: Metals, owner: int) -> Gas:
    """The gas, narrowed to its clouds. Each is the component of it that absorbs most."""
    own = metals.clouds[owner].components
    own = own[own["owner"] == owner]
    own = own[np.argsort(-_strength(own))]
    clouds = own[np.unique(own["position"], return_index=True)[1]]
    reach = 1.5 * np.exp(clouds["ln_b"])
    low, high = (clouds["position"] - reach).min(), (clouds["position"] + reach).max()
    return metals.gases[owner]._replace(low=low, high=high, clouds=clouds)


def _strength(components: np.ndarray) -> np.ndarray:
    return 10 ** components["log_n"] * TAU_KMS[STRONGEST[components["species"]]]


def _is_covered(metals: Metals, gas: Gas, transitions: np.ndarray, searched: tuple[float, float]) -> np.ndarray:
    low, high = gas.low + OFFSET_KMS[transitions], gas.high + OFFSET_KMS[transitions]
    is_inside = (low > searched[0]) & (high < min(searched[1], metals.forest_end))
    return is_inside & (metals.model.sightline.weight_between(low, high) > MIN_SNR**2)


def _windows(gas: Gas, transitions: np.ndarray) -> np.ndarray:
    return np.array([[gas.low - FLANK_KMS], [gas.high + FLANK_KMS]]) + OFFSET_KMS[transitions]


def _refit_known_ions(metals: Metals, gas: Gas, covered: np.ndarray) -> None:
    """Fit again, on all their transitions, the ions that have strong ones in the forest."""
    outside, model = metals.transitions[gas.owner], metals.model
    best = np.full(len(METALS), np.inf)
    best[SPECIES_OF[outside[::-1]]] = TAU_KMS[outside[::-1]]  # the strongest is assigned last
    species = np.unique(SPECIES_OF[covered[TAU_KMS[covered] > MIN_USEFUL_STRENGTH * best[SPECIES_OF[covered]]]])
    if not species.size:
        return
    inside, outside = (one[np.isin(SPECIES_OF[one], species)] for one in (covered, outside))
    inside = inside[TAU_KMS[inside] > MIN_USEFUL_STRENGTH**4 * best[SPECIES_OF[inside]]]
    windows = np.hstack((_windows(gas, inside), metals.windows(metals.gases[gas.owner], outside)))
    region = model.region(windows, [gas._replace(species=species)])
    is_own = (model.components["owner"] == gas.owner) & np.isin(model.components["species"], species)
    metals.keep(decompose(region, model.lift(is_own | model.unrelated_in(region))))


def _unseen_species(metals: Metals, gas: Gas, covered: np.ndarray) -> list[int]:
    """The ions that the gas may have, and whose strongest transitions are in the forest."""
    fellows = [
        one for one, system in zip(metals.gases, metals.system, strict=True) if system == metals.system[gas.owner]
    ]
    phase: Phase = METAL_PHASE[gas.species[0]]
    is_possible = phase == METAL_PHASE
    is_possible[INTERMEDIATE] |= len(fellows) == 1
    is_possible[np.concatenate([one.species for one in fellows])] = False
    return np.flatnonzero(is_possible & np.isin(STRONGEST[: len(METALS)], covered)).tolist()


def _try_ion(metals: Metals, gas: Gas, transitions: np.ndarray, config: ComponentConfig) -> None:
    """Add an ion if it explains the forest's pixels much more simply than the forest's own lines do."""
    model = metals.model
    region = model.region(_windows(gas, transitions[:3]), [gas])
    if not region.stretches.size or not (start := _likely_clouds(metals, region)).size:
        return
    before = model.lift(model.unrelated_in(region))
    before = before[np.argsort(before["position"])]
    with_ion = decompose(region, join(start, unexplained(before, start)))
    without = decompose(
        Region(region.sightline, region.fixed_tau, region.stretches, region.continuum_error, []), before
    )
    if with_ion.cost < without.cost - config.min_forest_ion_gain:
        metals.keep(with_ion)
    else:
        model.place(before)


def _likely_clouds(metals: Metals, region: Region) -> np.ndarray:
    """The ion in each cloud, with the most that the flux allows; or nothing, if no line of the forest looks like it."""
    (gas,), sightline = region.gases, region.sightline
    assert gas.clouds is not None
    clouds, (species,) = gas.clouds[np.argsort(-_strength(gas.clouds))[:MAX_TRIED_CLOUDS]], gas.species
    ln_b, strongest = clouds["ln_b"] + OVI_EXCESS[0] * (species == OVI), STRONGEST[species]
    centre, b_kms = clouds["position"] + OFFSET_KMS[strongest], np.exp(ln_b)
    lines = metals.model.unrelated(centre.min() - b_kms.max(), centre.max() + b_kms.max())
    is_alike = np.abs(lines["position"][:, None] - centre) < MAX_OFFSET_PER_B * b_kms
    is_alike = (is_alike & (lines["ln_b"][:, None] < ln_b + np.log(MAX_B_RATIO))).any(axis=0)
    if not is_alike.any():
        return clouds[:0]
    start = make_components(gas.owner, species, clouds["position"], clouds["log_n"], ln_b)
    black = np.log10(5 * np.sqrt(np.pi) * b_kms / TAU_KMS[strongest])
    start["log_n"] = np.minimum(greatest_columns(region, start), black)
    width = np.hypot(b_kms, np.sqrt(2) * sightline.sigma_at(centre))
    weight = sightline.weight_between(centre - width, centre + width)
    has_room = 10 ** start["log_n"] * TAU_KMS[strongest] * np.sqrt(weight / (2.5 * width)) > MIN_ROOM_SIGMA
    return start[has_room & is_alike]
