"""How often POOR_CONTINUUM is raised: on real quasars as given, and with one emission line taken for another."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import permutations

import numpy as np

from qsoscan.networks.grid import Z_QSO_RANGE
from qsoscan.search.continuum.fit import choose_continuum
from qsoscan.search.inference import Networks
from qsoscan.search.prepare import prepare_cleaned
from qsoscan.spectra import Spectra

EMISSION_LINES = {"Ly-alpha": 1215.67, "C IV": 1549.06, "C III]": 1908.73, "Mg II": 2798.75}
# A line can be mistaken only if the spectrum goes on past it by this factor in wavelength, to both sides.
LINE_MARGIN = 1.02
AS_GIVEN, ANY_MISTAKE = "as given", "any line taken for another"


def is_flagged_at(networks: Networks, spectrum: Spectra, z_qso: np.ndarray) -> np.ndarray:
    """Whether one cleaned spectrum is unlike a quasar at each of these redshifts."""
    copies = replace(spectrum.select(np.zeros(z_qso.size, int)), z_qso=z_qso)
    return choose_continuum(networks, prepare_cleaned([copies])).poor


def flags_by_mistake(networks: Networks, spectrum: Spectra) -> dict[str, bool]:
    """Whether one cleaned quasar is flagged as given, and after each mistake that its wavelengths allow."""
    z_qso, wave = spectrum.z_qso[0], spectrum.wave[spectrum.ivar[0] > 0]
    redshifts = {AS_GIVEN: z_qso}
    # A normalised spectrum has no emission lines to mistake.
    for true, taken in permutations(EMISSION_LINES, 2) if wave.size and not spectrum.normalised else ():
        observed = EMISSION_LINES[true] * (1 + z_qso)
        z_wrong = observed / EMISSION_LINES[taken] - 1
        if wave[0] * LINE_MARGIN < observed < wave[-1] / LINE_MARGIN and Z_QSO_RANGE[0] < z_wrong < Z_QSO_RANGE[1]:
            redshifts[f"{true} taken for {taken}"] = z_wrong
    flagged = is_flagged_at(networks, spectrum, np.array(list(redshifts.values())))
    return dict(zip(redshifts, flagged.tolist(), strict=True))


def score_flags(quasars: Iterable[dict[str, bool]]) -> dict[str, dict[str, float]]:
    """From each quasar's `flags_by_mistake`."""
    by_case: dict[str, list[bool]] = defaultdict(list)
    for flags in quasars:
        for case, is_flagged in flags.items():
            by_case[case].append(is_flagged)
            if case != AS_GIVEN:
                by_case[ANY_MISTAKE].append(is_flagged)
    cases = sorted(by_case, key=lambda case: (case != AS_GIVEN, case != ANY_MISTAKE, case))
    return {case: {"spectra": len(by_case[case]), "flagged": float(np.mean(by_case[case]))} for case in cases}
