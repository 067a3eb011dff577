"""The transitions of known systems that fall in the forest, fitted among its lines with the clouds' redshifts held.

The forest has had a first fit, so the model holds its lines as unrelated ones. They stay free in every fit here.
"""

from dataclasses import replace

import numpy as np

from qsoscan.physics.species import METAL_PHASE, METALS, OFFSET_KMS, SPECIES_OF, STRONGEST, TAU_KMS
from qsoscan.search.components.decompose import LITTLE_PATIENCE, decompose, improve, unexplained
from qsoscan.search.components.region import Gas, Region, greatest_columns, join, make_components
from qsoscan.search.components.solution import OVI, OVI_EXCESS, solve
from qsoscan.search.components.systems import Metals
from qsoscan.search.config import ComponentConfig

# These ions go with either phase: with their own, or else with the one that the system has.
INTERMEDIATE = [METALS.index(ion) for ion in ("CIII", "SiIII", "NIII", "FeIII")]
# These are far weaker than the others, and are tried only if some cloud has this integrated optical depth, in km/s.
TRACE = [METALS.index(ion) for ion in ("NI", "NII", "NIII", "FeIII", "SII", "ZnII", "NiII", "MnII", "MgI")]
MIN_TRACE_HOST_KMS = 50.0
# Gas that shows one of the second ions nearly always has the first too.
EXPECTED_WITH = {
    METALS.index(ion): [METALS.index(other) for other in others]
    for ion, others in (("SiIII", ("SiII", "SiIV")), ("CIII", ("CII", "SiIV")))
}
# A transition in the forest adds to a known ion if its main cloud, taken to be this wide, would show in it.
CLOUD_KMS = 20.0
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
# It is given up if its first fit is worse than the forest's by this, times the square of its number of clouds.
MAX_FIRST_LOSS_CHI2 = 15.0
# No cloud has this much more of it, for its strength, than the middle one of so many strongest has room for. O VI does.
MAX_EXCESS_DEX, LEADING_CLOUDS, MAX_LOG_N = 0.6, 3, 20.0
# Only this many of a gas's strongest clouds can suggest it.
MAX_SUGGESTING_CLOUDS = 6


def fit_in_forest(metals: Metals, searched: tuple[float, float], config: ComponentConfig) -> None:
    """Improve the known ions, and add new ones, by the transitions that lie in this range of position."""
    for owner in metals.clouds:
        gas = _with_clouds_held(metals, owner)
        covered = np.flatnonzero(_is_covered(metals, gas, np.arange(STRONGEST[len(METALS)]), searched))
        _refit_known_ions(metals, gas, covered)
        for species in _unseen_species(metals, gas, covered):
            transitions = covered[SPECIES_OF[covered] == species]
            is_expected = np.isin(_system_species(metals, owner), EXPECTED_WITH.get(species, [])).any()
            min_gain = config.min_expected_ion_gain if is_expected else config.min_forest_ion_gain
            _try_ion(metals, gas._replace(species=np.array([species])), transitions, min_gain)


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
    """Fit again, on all their transitions, the ions that have some in the forest that could show."""
    outside, model = metals.transitions[gas.owner], metals.model
    own = model.components[model.components["owner"] == gas.owner]
    main = np.zeros(len(METALS))
    np.maximum.at(main, own["species"], 10 ** own["log_n"])
    weight = model.sightline.weight_between(gas.low + OFFSET_KMS[covered], gas.high + OFFSET_KMS[covered])
    sigma = np.minimum(main[SPECIES_OF[covered]] * TAU_KMS[covered], CLOUD_KMS) * np.sqrt(weight / CLOUD_KMS)
    inside = covered[sigma > MIN_ROOM_SIGMA]
    if not (species := np.unique(SPECIES_OF[inside])).size:
        return
    outside = outside[np.isin(SPECIES_OF[outside], species)]
    windows = np.hstack((_windows(gas, inside), metals.windows(metals.gases[gas.owner], outside)))
    region = model.region(windows, [gas._replace(species=species)])
    if not region.stretches.size:
        return
    is_own = (model.components["owner"] == gas.owner) & np.isin(model.components["species"], species)
    metals.keep(decompose(region, model.lift(is_own | model.unrelated_in(region)), LITTLE_PATIENCE))


def _system_species(metals: Metals, owner: int) -> list[int]:
    """The ions that have been fitted in a gas's system."""
    return [species for other, species in metals.solutions if metals.system[other] == metals.system[owner]]


def _unseen_species(metals: Metals, gas: Gas, covered: np.ndarray) -> list[int]:
    """The ions that the gas may have, and whose strongest transitions are in the forest."""
    is_possible = METAL_PHASE[gas.species[0]] == METAL_PHASE
    is_possible[INTERMEDIATE] |= metals.system.count(metals.system[gas.owner]) == 1
    assert gas.clouds is not None
    is_possible[TRACE] &= _strength(gas.clouds).max() > MIN_TRACE_HOST_KMS
    is_possible[_system_species(metals, gas.owner)] = False
    return np.flatnonzero(is_possible & np.isin(STRONGEST[: len(METALS)], covered)).tolist()


def _try_ion(metals: Metals, gas: Gas, transitions: np.ndarray, min_gain: float) -> None:
    """Add an ion if it explains the forest's pixels much more simply than the forest's own lines do."""
    model = metals.model
    region = model.region(_windows(gas, transitions[:3]), [gas])
    if not region.stretches.size or not (start := _likely_clouds(metals, region)).size:
        return
    if gas.species[0] != OVI:
        region = replace(region, gases=[gas._replace(max_log_n=_following_the_gas(region))])
    before = model.lift(model.unrelated_in(region))
    before = before[np.argsort(before["position"])]
    with_ion, without = solve(region, join(start, unexplained(before, start))), solve(replace(region, gases=[]), before)
    # Each step is taken only if the ion may still win.
    if with_ion.cost < without.cost + MAX_FIRST_LOSS_CHI2 * start.size**2:
        with_ion = improve(with_ion, LITTLE_PATIENCE + 1)
    if (
        with_ion.cost < without.cost - min_gain
        and with_ion.cost < improve(without, LITTLE_PATIENCE + 1).cost - min_gain
    ):
        metals.keep(with_ion)
    else:
        model.place(before)


def _following_the_gas(region: Region) -> np.ndarray:
    """The most of the ion that each cloud may have, given what the flux allows in the strongest.

    Without this, the weak clouds of a rich system could make up any line of the forest.
    """
    (gas,) = region.gases
    assert gas.clouds is not None
    ion, log_strength = gas.clouds.copy(), np.log10(_strength(gas.clouds))
    ion["species"] = gas.species[0]
    ratio = (greatest_columns(region, ion).clip(max=MAX_LOG_N) - log_strength)[np.argsort(-log_strength)]
    return log_strength + np.quantile(ratio[:LEADING_CLOUDS], 0.5, method="lower") + MAX_EXCESS_DEX


def _likely_clouds(metals: Metals, region: Region) -> np.ndarray:
    """The ion in each cloud, with the most that the flux allows; or nothing, if no line of the forest looks like it."""
    (gas,), sightline = region.gases, region.sightline
    assert gas.clouds is not None
    clouds, (species,) = gas.clouds[np.argsort(-_strength(gas.clouds))], gas.species
    ln_b, strongest = clouds["ln_b"] + OVI_EXCESS[0] * (species == OVI), STRONGEST[species]
    centre, b_kms = clouds["position"] + OFFSET_KMS[strongest], np.exp(ln_b)
    lines = metals.model.unrelated(centre.min() - b_kms.max(), centre.max() + b_kms.max())
    is_alike = np.abs(lines["position"][:, None] - centre) < MAX_OFFSET_PER_B * b_kms
    is_alike = (is_alike & (lines["ln_b"][:, None] < ln_b + np.log(MAX_B_RATIO))).any(axis=0)
    is_alike[MAX_SUGGESTING_CLOUDS:] = False
    if not is_alike.any():
        return clouds[:0]
    start = make_components(gas.owner, species, clouds["position"], clouds["log_n"], ln_b)
    black = np.log10(5 * np.sqrt(np.pi) * b_kms / TAU_KMS[strongest])
    start["log_n"] = np.minimum(greatest_columns(region, start), black)
    width = np.hypot(b_kms, np.sqrt(2) * sightline.sigma_at(centre))
    weight = sightline.weight_between(centre - width, centre + width)
    has_room = 10 ** start["log_n"] * TAU_KMS[strongest] * np.sqrt(weight / (2.5 * width)) > MIN_ROOM_SIGMA
    # Clouds that overlap must share that room.
    overlap = np.exp(-(((centre[:, None] - centre) / width) ** 2)) * has_room
    start["log_n"] -= np.log10(np.maximum(overlap.sum(axis=1), 1))
    return start[has_room] if (has_room & is_alike).any() else start[:0]
