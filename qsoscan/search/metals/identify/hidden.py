"""Systems that are only parts of the resolved lines of others."""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.grid import PIXEL_KMS
from qsoscan.search.metals.detect.packed import PackedSpectra, lsf_sigma_at
from qsoscan.spectra import SHARP_SIGMA_KMS

# A resolved line hides those within this many of its half-widths, unless it is weaker than this share of them.
HIDING_HALF_WIDTHS, HIDING_SNR_RATIO = 1.1, 0.5


def shows_itself(packed: PackedSpectra, assignments: np.ndarray, systems: int) -> np.ndarray:
    """Whether each of so many systems has a detected line that is not inside a resolved line of a likelier one.

    Among the many clouds of a strong system, some pairs always have another doublet's separation.
    """
    lines = assignments.compress(assignments["detected"])
    is_resolved = lsf_sigma_at(packed, lines["centre"]) < SHARP_SIGMA_KMS / PIXEL_KMS
    is_hidden = np.zeros(lines.size, bool)
    if is_resolved.any():
        is_hidden[is_resolved] = _are_hidden(
            *(lines[name][is_resolved] for name in ("centre", "half_width", "system_logit", "expected_snr"))
        )
    return np.bincount(lines["system"], ~is_hidden, systems) > 0


@compiled
def _are_hidden(centre: np.ndarray, half_width: np.ndarray, system_logit: np.ndarray, snr: np.ndarray) -> np.ndarray:
    """For lines in order of position."""
    is_hidden = np.zeros(centre.size, np.bool_)
    for cover in range(centre.size):
        reach = HIDING_HALF_WIDTHS * half_width[cover]
        for line in range(
            np.searchsorted(centre, centre[cover] - reach), np.searchsorted(centre, centre[cover] + reach)
        ):
            is_hidden[line] |= system_logit[cover] > system_logit[line] and snr[cover] > HIDING_SNR_RATIO * snr[line]
    return is_hidden
