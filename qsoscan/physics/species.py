"""Everything that a Voigt component can be of, with all the transitions that a fit may use.

These are the ions of ions.py, hydrogen, and some ions and transitions that no network seeks. Most of those lie in the
forest, and are fitted only at redshifts that other lines have given. The atomic data are from Morton (2003).
"""

import numpy as np

from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA, LYMAN_SERIES, TAU_KMS_PER_COLUMN
from qsoscan.physics.ions import ION_TABLE, IONS, Phase

FOREST_IONS = {
    "OVI": Phase.HIGH, "CIII": Phase.HIGH, "NIII": Phase.HIGH, "NII": Phase.LOW, "NI": Phase.LOW, "FeIII": Phase.LOW,
}  # fmt: skip
# Wavelength, oscillator strength and decay rate per second.
FURTHER_TRANSITIONS = {
    "OVI": [(1031.9261, 0.1325, 4.149e8), (1037.6167, 0.0658, 4.076e8)],
    "CIII": [(977.0201, 0.757, 1.76e9)],
    "NIII": [(989.799, 0.123, 5.0e8)],
    "NII": [(1083.9937, 0.111, 3.74e8)],
    "NI": [(1199.5496, 0.132, 4.07e8), (1200.2233, 0.0869, 4.02e8), (1200.7098, 0.0432, 4.00e8)],
    "FeIII": [(1122.524, 0.0544, 3.7e8)],
    "CII": [(1036.3367, 0.118, 2.2e9)],
    "OI": [(1039.2304, 0.00907, 1.87e8)],
    "SiII": [(989.8731, 0.171, 7e8), (1020.6989, 0.0168, 4e8), (1190.4158, 0.292, 4.08e9), (1193.2897, 0.582, 4.07e9)],
    "FeII": [(1063.1764, 0.0547, 3e8), (1096.8769, 0.0327, 3e8), (1143.2260, 0.0192, 3e8), (1144.9379, 0.0830, 3.5e8),
             (1260.533, 0.0240, 3e8), (2249.8768, 0.00182, 3.31e8), (2260.7805, 0.00244, 2.58e8)],
    "HI": [*LYMAN_SERIES[:4].tolist(), (937.8034, 0.007799, 2.45e7), (930.7482, 0.004814, 1.2e7),
           (926.2256, 0.003183, 8.3e6), (923.1503, 0.002216, 5.8e6), (920.9630, 0.001605, 4.2e6)],
    # Absorption of unknown origin is given the shape of a Ly-alpha line, which in the forest it usually is.
    "other": [LYMAN_SERIES[0].tolist()],
}  # fmt: skip

METALS = (*IONS, *FOREST_IONS)
SPECIES = (*METALS, "HI", "other")
HYDROGEN, OTHER = SPECIES.index("HI"), SPECIES.index("other")
METAL_PHASE = np.array([*(ION_TABLE[ion].phase for ion in IONS), *FOREST_IONS.values()])


def _strongest_first(name: str) -> list[tuple[float, ...]]:
    sought = ION_TABLE[name].transitions if name in ION_TABLE else []
    lines = [(line.rest_wave, line.oscillator, line.decay_rate) for line in sought]
    return sorted([*lines, *FURTHER_TRANSITIONS.get(name, [])], key=lambda line: -line[0] * line[1])  # type: ignore[misc]


# These have one value or row for each transition. They are in order of species, and then of falling strength.
ATOMIC_DATA = np.array([line for name in SPECIES for line in _strongest_first(name)])
SPECIES_OF = np.array([index for index, name in enumerate(SPECIES) for _ in _strongest_first(name)])
NAMES = tuple(f"{SPECIES[own]}_{int(wave)}" for own, wave in zip(SPECIES_OF, ATOMIC_DATA[:, 0], strict=True))
OFFSET_KMS = C_KMS * np.log(ATOMIC_DATA[:, 0] / LYMAN_ALPHA)  # of a line from its component's position
TAU_KMS = TAU_KMS_PER_COLUMN * ATOMIC_DATA[:, 0] * ATOMIC_DATA[:, 1]  # integrated optical depth for a unit column
REST_WAVE_OF = dict(zip(NAMES, ATOMIC_DATA[:, 0].tolist(), strict=True))

STRONGEST = np.searchsorted(SPECIES_OF, np.arange(len(SPECIES)))  # each species' first transition


def lines_of(species: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every line that components of these species make: the index of its component, and of its transition."""
    component, transition = np.nonzero(species[:, None] == SPECIES_OF)
    return component, transition


def species_of(ions: np.ndarray) -> np.ndarray:
    """The indices in SPECIES of some values of a catalog's `ion`."""
    return np.nonzero(ions[:, None] == np.array(SPECIES, "S"))[1]
