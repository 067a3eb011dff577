"""The metal ions that qsoscan seeks, and the part that each plays in the search.

To add an ion, give it an entry in ION_TABLE and an abundance in mocks/metals.py, and retrain the judge. The screen
needs retraining only if a transition has a role above JUDGED. Networks trained on another table refuse to load.

Vacuum wavelengths, oscillator strengths and decay rates are from Morton (2003).
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np


class Phase(IntEnum):
    """Highly ionised gas moves apart from the rest, so each phase of a system has its own centre and width."""

    LOW = 0
    HIGH = 1


class Role(IntEnum):
    """How a transition is used to identify systems. Each role includes those before it."""

    JUDGED = 0  # The judge looks at it, once other lines have suggested a system.
    SCREENED = 1  # The screen looks at it too, in every redshift trial.
    ANCHOR = 2  # It starts trials: a candidate line is taken for it, and its partner is then sought.
    STRONG_ANCHOR = 3  # It is often its system's strongest line, so even faint candidates are taken for it.
    MAIN_ANCHOR = 4  # It is so common that a clear candidate is taken for it even if its partner does not show.


class Transition(NamedTuple):
    name: str  # the ion's, and the wavelength's whole part
    rest_wave: float  # Angstrom
    oscillator: float
    decay_rate: float  # per second
    role: Role = Role.JUDGED
    partner: str = ""  # of an anchor: the transition that is likeliest to show with it


class Ion(NamedTuple):
    phase: Phase
    transitions: list[Transition]
    names_system: bool = False  # A system gets a name only if one such ion is detected.
    traces_dlas: bool = False  # A DLA is linked to a system that has such an ion, before any other.
    galactic: bool = False  # The Milky Way shows it, and it anchors trials only there.


ION_TABLE = {
    "CIV": Ion(Phase.HIGH, names_system=True, transitions=[
        Transition("CIV_1548", 1548.204, 0.1899, 2.643e8, Role.MAIN_ANCHOR, partner="CIV_1550"),
        Transition("CIV_1550", 1550.781, 0.09475, 2.628e8, Role.STRONG_ANCHOR, partner="CIV_1548"),
    ]),
    "MgII": Ion(Phase.LOW, names_system=True, traces_dlas=True, transitions=[
        Transition("MgII_2796", 2796.3543, 0.6155, 2.625e8, Role.MAIN_ANCHOR, partner="MgII_2803"),
        Transition("MgII_2803", 2803.5315, 0.3058, 2.595e8, Role.ANCHOR, partner="MgII_2796"),
    ]),
    "SiIV": Ion(Phase.HIGH, names_system=True, transitions=[
        Transition("SiIV_1393", 1393.7602, 0.513, 8.80e8, Role.STRONG_ANCHOR, partner="SiIV_1402"),
        Transition("SiIV_1402", 1402.7729, 0.254, 8.62e8, Role.SCREENED),
    ]),
    "NV": Ion(Phase.HIGH, names_system=True, transitions=[
        Transition("NV_1238", 1238.821, 0.1560, 3.391e8, Role.ANCHOR, partner="NV_1242"),
        Transition("NV_1242", 1242.804, 0.07770, 3.356e8, Role.SCREENED),
    ]),
    "AlIII": Ion(Phase.LOW, names_system=True, transitions=[
        Transition("AlIII_1854", 1854.7184, 0.559, 5.42e8, Role.ANCHOR, partner="AlIII_1862"),
        Transition("AlIII_1862", 1862.7910, 0.278, 5.34e8, Role.SCREENED),
    ]),
    "FeII": Ion(Phase.LOW, names_system=True, traces_dlas=True, transitions=[
        Transition("FeII_1608", 1608.4511, 0.0577, 2.74e8, Role.SCREENED),
        Transition("FeII_2344", 2344.2139, 0.114, 2.68e8, Role.SCREENED),
        Transition("FeII_2374", 2374.4612, 0.0313, 3.09e8),
        Transition("FeII_2382", 2382.7652, 0.320, 3.13e8, Role.STRONG_ANCHOR, partner="FeII_2600"),
        Transition("FeII_2586", 2586.6500, 0.0691, 2.72e8, Role.SCREENED),
        Transition("FeII_2600", 2600.1729, 0.239, 2.70e8, Role.ANCHOR, partner="FeII_2382"),
    ]),
    "SiII": Ion(Phase.LOW, traces_dlas=True, transitions=[
        Transition("SiII_1260", 1260.4221, 1.18, 2.95e9, Role.SCREENED),
        Transition("SiII_1304", 1304.3702, 0.0863, 1.01e9, Role.SCREENED),
        Transition("SiII_1526", 1526.7070, 0.133, 1.13e9, Role.ANCHOR, partner="AlII_1670"),
        Transition("SiII_1808", 1808.0129, 0.00208, 2.38e6),
    ]),
    "AlII": Ion(Phase.LOW, traces_dlas=True, transitions=[
        Transition("AlII_1670", 1670.7886, 1.74, 1.39e9, Role.ANCHOR, partner="SiII_1526"),
    ]),
    "CII": Ion(Phase.LOW, traces_dlas=True, transitions=[
        Transition("CII_1334", 1334.5323, 0.128, 2.88e8, Role.ANCHOR, partner="SiII_1526"),
    ]),
    "CaII": Ion(Phase.LOW, names_system=True, galactic=True, transitions=[
        Transition("CaII_3934", 3934.7750, 0.6267, 1.444e8, Role.ANCHOR, partner="CaII_3969"),
        Transition("CaII_3969", 3969.5901, 0.3116, 1.409e8, Role.SCREENED),
    ]),
    "NaI": Ion(Phase.LOW, names_system=True, galactic=True, transitions=[
        Transition("NaI_5891", 5891.5833, 0.6408, 6.157e7, Role.ANCHOR, partner="NaI_5897"),
        Transition("NaI_5897", 5897.5581, 0.3201, 6.139e7, Role.SCREENED),
    ]),
    "OI": Ion(Phase.LOW, traces_dlas=True, transitions=[
        Transition("OI_1302", 1302.1685, 0.0480, 5.65e8, Role.SCREENED),
    ]),
    "MgI": Ion(Phase.LOW, transitions=[
        Transition("MgI_2852", 2852.9631, 1.83, 5.00e8, Role.SCREENED),
    ]),
    "SiIII": Ion(Phase.LOW, transitions=[
        Transition("SiIII_1206", 1206.500, 1.63, 2.48e9),
    ]),
    "SII": Ion(Phase.LOW, transitions=[
        Transition("SII_1250", 1250.578, 0.00543, 4.63e7),
        Transition("SII_1253", 1253.805, 0.0109, 4.62e7),
        Transition("SII_1259", 1259.518, 0.0166, 4.65e7),
    ]),
    "NiII": Ion(Phase.LOW, transitions=[
        Transition("NiII_1709", 1709.6042, 0.0324, 4.35e8),
        Transition("NiII_1741", 1741.5531, 0.0427, 5.00e8),
    ]),
    "ZnII": Ion(Phase.LOW, transitions=[
        Transition("ZnII_2026", 2026.1370, 0.501, 4.07e8),
        Transition("ZnII_2062", 2062.6604, 0.246, 3.86e8),
    ]),
    "MnII": Ion(Phase.LOW, transitions=[
        Transition("MnII_2576", 2576.877, 0.361, 2.82e8),
        Transition("MnII_2594", 2594.499, 0.280, 2.78e8),
        Transition("MnII_2606", 2606.462, 0.198, 2.72e8),
    ]),
}  # fmt: skip

# The rest of this file is the same table as arrays. A transition is known by its place in order of wavelength.
_AS_LISTED = [line for ion in ION_TABLE.values() for line in ion.transitions]
_BY_WAVE = sorted(_AS_LISTED, key=lambda line: line.rest_wave)
_ION_NAME = {line.name: name for name, ion in ION_TABLE.items() for line in ion.transitions}

TRANSITIONS = tuple(line.name for line in _BY_WAVE)
IONS = tuple(dict.fromkeys(_ION_NAME[name] for name in TRANSITIONS))


def transition_indices(*names: str) -> np.ndarray:
    return np.array([TRANSITIONS.index(name) for name in names])


def ion_of(transition: str) -> Ion:
    return ION_TABLE[_ION_NAME[transition]]


# These have one value for each transition.
REST_WAVE = np.array([line.rest_wave for line in _BY_WAVE])
OSCILLATOR = np.array([line.oscillator for line in _BY_WAVE])
ROLE = np.array([line.role for line in _BY_WAVE])
ION_OF = np.array([IONS.index(_ION_NAME[name]) for name in TRANSITIONS])
PHASE = np.array([ion_of(name).phase for name in TRANSITIONS])
NAMES_SYSTEM = np.array([ion_of(name).names_system for name in TRANSITIONS])
PARTNER_OF = transition_indices(*(line.partner or line.name for line in _BY_WAVE))
IS_GALACTIC = np.array([ion_of(name).galactic for name in TRANSITIONS])

# (transitions, transitions), as numbers so that a matrix product sums over the lines of an ion.
SAME_ION = (ION_OF[:, None] == ION_OF).astype(np.float32)

# These are lists of transitions, in the order in which the screen takes them.
ANCHORS = transition_indices(*(line.name for line in _AS_LISTED if line.role >= Role.ANCHOR))
PARTNERS = PARTNER_OF[ANCHORS]
SCREENED = np.concatenate((ANCHORS, np.flatnonzero(ROLE == Role.SCREENED)))
