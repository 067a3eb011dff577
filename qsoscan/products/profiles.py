"""All the Voigt components of one spectrum, from whichever table, and the model that they make on its pixels."""

from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from qsoscan.catalog.schema import Tables
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA
from qsoscan.physics.species import ATOMIC_DATA, lines_of, species_of
from qsoscan.physics.voigt import DAMPED_B_KMS
from qsoscan.products.guesses import guess_components
from qsoscan.products.observed import Observed
from qsoscan.search.components.rebuild import model_transmission
from qsoscan.search.dla.bins import CORE_KMS_AT_20


class Origin(IntEnum):
    FITTED = 0  # a row of `components`
    GUESSED = 1  # for an ion whose system has none
    DLA = 2
    FOREST = 3
    UNIDENTIFIED = 4  # a row of `other_lines`


LY_ALPHA, LY_BETA = "HI_1215", "HI_1025"
COMPONENT = np.dtype([("origin", "i1"), ("system", "i8"), ("ion", "S8"), ("z", "f8"), ("log_n", "f8"), ("b", "f8")])
# A component is looked for in some pixels if one of its lines is centred this near, or if it has damping wings.
NEAR_KMS, WINGED_LOG_N = 600.0, 17.5
# It is there if it absorbs this share of the light.
VISIBLE_DEPTH = 0.004
# The model is computed this many sigma of the line spread past the pixels that are wanted.
MARGIN_SIGMAS = 4.0


class Profiles:
    """`tables` are the spectrum's rows."""

    def __init__(self, observed: Observed, tables: Tables) -> None:
        self.observed, self.tables = observed, tables
        self.forest_end = LYMAN_ALPHA * (1 + observed.row["z_qso"])
        metals, absorbers, dlas = tables["components"], tables["absorbers"], tables["dlas"]
        forest, others = tables["forest"], tables["other_lines"]
        self.unfitted = absorbers[~np.isin(absorbers["system"], metals["system"])]
        self.fitted = np.concatenate((
            _components(Origin.FITTED, metals["system"], metals["ion"], metals["z"], metals["log_n"], metals["b"]),
            _components(Origin.DLA, dlas["system"], "HI", dlas["z"], dlas["log_nhi"], DAMPED_B_KMS),
            _components(Origin.FOREST, -1, "HI", forest["z"], forest["log_nhi"], forest["b"]),
            _components(Origin.UNIDENTIFIED, -1, "other", others["z"], others["log_n"], others["b"]),
        ))  # fmt: skip

    @cached_property
    def guessed(self) -> np.ndarray:
        guesses = guess_components(self.unfitted)
        return _components(Origin.GUESSED, *(guesses[name] for name in ("system", "ion", "z", "log_n", "b")))

    def transmission(self, pixels: slice, components: np.ndarray, separately: bool = False) -> np.ndarray:
        """What the components leave of the continuum: (pixels,) together, or (components, pixels) `separately`."""
        wave, lsf_sigma_kms = self.observed.wave, self.observed.lsf_sigma_kms
        if pixels.start >= pixels.stop:
            return np.ones((components.size, 0) if separately else 0)
        stretch = 1 + MARGIN_SIGMAS * lsf_sigma_kms[pixels].max() / C_KMS
        first, stop = np.searchsorted(wave, [wave[pixels.start] / stretch, wave[pixels.stop - 1] * stretch])
        wide = slice(max(first - 1, 0), stop + 1)
        model = model_transmission(wave[wide], lsf_sigma_kms[wide], components, separately=separately)
        return model[..., pixels.start - wide.start : pixels.stop - wide.start]

    def absorbing(self, pixels: slice, guesses: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The components that absorb in some pixels, and the (components, pixels) transmission of each alone."""
        wave = self.observed.wave[pixels]
        # A forest that was fitted with no knowledge of a system holds its lines already, as hydrogen.
        has_guesses = guesses and not (wave < self.forest_end).any()
        components = np.concatenate((self.fitted, self.guessed)) if has_guesses else self.fitted
        owner, _, centre = line_waves(components)
        is_near = centre * (1 + NEAR_KMS / C_KMS) > wave.min(initial=np.inf)
        is_near &= centre * (1 - NEAR_KMS / C_KMS) < wave.max(initial=0)
        components = components[np.union1d(owner[is_near], np.flatnonzero(components["log_n"] > WINGED_LOG_N))]
        alone = self.transmission(pixels, components, separately=True)
        shows = alone.min(axis=1, initial=1) < 1 - VISIBLE_DEPTH
        return components[shows], alone[shows]

    def is_unfitted_forest(self, wave: float) -> bool:
        return bool(wave < self.forest_end and not self.is_modelled(np.array(wave)))

    def is_modelled(self, wave: np.ndarray) -> np.ndarray:
        """Whether the catalog accounts for the lines at each wavelength: metals were sought, or the forest fitted."""
        runs = self.tables["coverage"][self.tables["coverage"]["search"] != b"dlas"]
        return np.searchsorted(np.sort(runs["wave_min"]), wave) > np.searchsorted(np.sort(runs["wave_max"]), wave)


def line_waves(components: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every line that the components make: the index of its component and of its transition, and where it is seen."""
    owner, transition = lines_of(species_of(components["ion"]))
    return owner, transition, ATOMIC_DATA[transition, 0] * (1 + components["z"][owner])


def core_kms(log_nhi: float) -> float:
    """How far from its centre a DLA's Ly-alpha has an optical depth of 1."""
    return CORE_KMS_AT_20 * 10 ** ((log_nhi - 20) / 2)


def _components(origin: Origin, system: ArrayLike, ion: ArrayLike, z: np.ndarray, *rest: ArrayLike) -> np.ndarray:
    """The `rest` are log N and b."""
    rows = np.empty(z.size, COMPONENT)
    for name, values in zip(COMPONENT.names or (), (origin, system, ion, z, *rest), strict=True):
        rows[name] = values
    return rows
