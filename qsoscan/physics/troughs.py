"""C IV broad absorption troughs, and the two indices that sum them up."""

from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled

# In Angstrom: the doublet's mean, weighted by oscillator strength, from which outflow velocities are counted.
CIV_CENTRE = 1549.06
# Both indices count the normalised flux below this,
TROUGH_LEVEL = 0.9
# out to this velocity, where Si IV emission begins to interfere.
MAX_INDEX_KMS = 25000.0
# Troughs themselves are followed to here, where Ly-alpha and N V emission begin.
MAX_OUTFLOW_KMS = 60000.0
# Hall et al. (2002), in the form of Trump et al. (2006): whole troughs count, from zero velocity.
AI_MIN_WIDTH_KMS = 450.0
# Weymann et al. (1991): the first 2000 km/s of each trough, and all below 3000 km/s, do not count.
BI_MIN_WIDTH_KMS = 2000.0
BI_MIN_OUTFLOW_KMS = 3000.0


class Trough(NamedTuple):
    """All in km/s."""

    v_min: float
    v_max: float
    ai: float  # the absorption index
    bi: float  # the balnicity index


@compiled
def measure_troughs(outflow_kms: np.ndarray, transmission: np.ndarray, inside: np.ndarray) -> list[Trough]:
    """Measure each wide enough run of the pixels `inside` a trough, as far as MAX_INDEX_KMS, from the slowest on.

    Each index is the integral of 1 - transmission / TROUGH_LEVEL over the velocities that it counts.
    `outflow_kms` holds the descending edges of the pixels, one more than `transmission`.
    """
    troughs = []
    pixel = transmission.size - 1
    while pixel >= 0:
        v_min = v_max = max(outflow_kms[pixel + 1], 0.0)
        absorption = balnicity = 0.0
        while pixel >= 0 and inside[pixel]:
            low = max(outflow_kms[pixel + 1], 0.0)
            high = min(outflow_kms[pixel], MAX_INDEX_KMS)
            if high > low:
                v_max = high
                depth = 1 - transmission[pixel] / TROUGH_LEVEL
                absorption += depth * (high - low)
                counted_from = max(v_min, BI_MIN_OUTFLOW_KMS) + BI_MIN_WIDTH_KMS
                balnicity += depth * max(high - max(low, counted_from), 0.0)
            pixel -= 1
        if v_max - v_min >= AI_MIN_WIDTH_KMS and absorption > 0:
            troughs.append(Trough(v_min, v_max, absorption, max(balnicity, 0.0)))
        pixel -= 1
    return troughs
