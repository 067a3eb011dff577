"""What VPFIT should be given to go on with one system: the regions to fit, and the components that absorb in them."""

from typing import NamedTuple

import numpy as np

from qsoscan.errors import SetupError
from qsoscan.physics.atomic import LYMAN_ALPHA
from qsoscan.products.observed import Span
from qsoscan.products.profiles import LY_ALPHA, core_kms
from qsoscan.products.system import System, ion_of

# A region has this many km/s and so many resolution elements on each side of the absorption.
FLANK_KMS, FLANK_FWHMS = 25.0, 2.0
# A DLA's reaches this many half-widths of its core, where it absorbs a fifth of the light.
DAMPED_CORES = 2.1
# A line of the forest, which may be saturated, reaches this many times its b.
HYDROGEN_REACH_PER_B = 3.0
MIN_REGION_PIXELS = 5


class Region(NamedTuple):
    pixels: slice
    transitions: list[str]


class StartingModel(NamedTuple):
    regions: list[Region]  # in order of wavelength; none overlap
    components: np.ndarray  # as in profiles.py: the system's metals, with the surest ion first, and then the rest
    is_free: np.ndarray  # for each component; the others are known from pixels outside the regions
    left_out: list[str]  # the system's transitions that have no region


def starting_model(system: System, ions: tuple[str, ...] = ()) -> StartingModel:
    """For these of its metal ions or, by default, for all of them and its hydrogen."""
    if ions and not (chosen := [name for name in system.transitions if ion_of(name).decode() in ions]):
        raise SetupError(f"system {system.key} has no {' or '.join(ions)}")
    wanted = {name: _usable_pixels(system, name) for name in (chosen if ions else [*system.transitions, LY_ALPHA])}
    if not (regions := _regions(wanted)):
        raise SetupError(f"system {system.key} has too few pixels, outside the unfitted forest, for VPFIT to work on")
    fitted = {name for region in regions for name in region.transitions}
    components = np.unique(np.concatenate([system.profiles.absorbing(region.pixels)[0] for region in regions]))

    # A component too weak to show is still the system's, and other ions' redshifts may be tied to it.
    is_wanted = np.isin(system.components["ion"], [ion_of(name) for name in fitted])
    own = system.components[is_wanted]
    rank = (own["ion"][:, None] == system.ions["ion"]).argmax(axis=1)
    own, others = own[np.lexsort((own["z"], rank))], components[~np.isin(components, own)]
    is_free = np.append(np.ones(own.size, bool), _is_hydrogen_inside(system, others, regions))
    left_out = [name for name in wanted if name not in fitted and name != LY_ALPHA]
    return StartingModel(regions, np.concatenate((own, others)), is_free, left_out)


def _usable_pixels(system: System, transition: str) -> np.ndarray:
    """Marks those of a transition. In a forest that was not fitted, only a damped line can be told from the rest."""
    profiles, observed = system.profiles, system.profiles.observed
    marks = np.zeros(observed.wave.size, bool)
    marks[observed.pixels_about(system.wave(transition), _span_kms(system, transition))] = True
    marks &= profiles.is_modelled(observed.wave) | (transition == LY_ALPHA and system.dlas.size > 0)
    good = np.flatnonzero(marks & np.isfinite(observed.flux))
    marks[: good.min(initial=marks.size)] = marks[good.max(initial=0) + 1 :] = False
    return marks


def _span_kms(system: System, transition: str) -> Span:
    if transition != LY_ALPHA:
        low, high = system.extent(transition)
    else:
        # Hydrogen spreads beyond the metals, so the region takes in every line of it that overlaps them.
        (low, high), lines = system.extent(), system.profiles.tables["forest"]
        centre = system.velocity(np.append(lines["z"], system.dlas["z"]))
        reach = np.append(HYDROGEN_REACH_PER_B * lines["b"], DAMPED_CORES * core_kms(system.dlas["log_nhi"]))
        overlaps = (centre + reach > low) & (centre - reach < high)
        low, high = (centre - reach)[overlaps].min(initial=low), (centre + reach)[overlaps].max(initial=high)
    flank = FLANK_KMS + FLANK_FWHMS * system.profiles.observed.fwhm_kms(system.wave(transition))
    return low - flank, high + flank


def _regions(wanted: dict[str, np.ndarray]) -> list[Region]:
    """Those that overlap are joined, or VPFIT would count their pixels twice."""
    edges = np.flatnonzero(np.diff(np.any(list(wanted.values()), axis=0), prepend=False, append=False))
    runs = [slice(first, stop) for first, stop in edges.reshape(-1, 2).tolist() if stop - first >= MIN_REGION_PIXELS]
    return [Region(run, [name for name, marks in wanted.items() if marks[run].any()]) for run in runs]


def _is_hydrogen_inside(system: System, components: np.ndarray, regions: list[Region]) -> np.ndarray:
    """Marks the lines of hydrogen, or taken for it, whose Ly-alpha is centred in a region."""
    wave, centre = system.profiles.observed.wave, LYMAN_ALPHA * (1 + components["z"][:, None])
    low, high = np.array([wave[region.pixels][[0, -1]] for region in regions]).T
    return np.isin(components["ion"], (b"HI", b"other")) & ((centre > low) & (centre < high)).any(axis=1)
