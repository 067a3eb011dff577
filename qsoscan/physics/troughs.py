"""C IV broad absorption troughs, and the two indices that sum them up."""

import numpy as np

from qsoscan.jit import compiled

CIV_CENTRE = 1549.06
TROUGH_LEVEL = 0.9
MAX_OUTFLOW_KMS = 25000.0
# Hall et al. (2002), in the form of Trump et al. (2006): whole troughs count, from zero velocity.
AI_MIN_WIDTH_KMS = 450.0
# Weymann et al. (1991): the first 2000 km/s of each trough, and all below 3000 km/s, do not count.
BI_MIN_WIDTH_KMS = 2000.0
BI_MIN_OUTFLOW_KMS = 3000.0


@compiled
def measure_troughs(
    outflow_kms: np.ndarray, transmission: np.ndarray, inside: np.ndarray
) -> list[tuple[float, float, float, float]]:
    """(v_min, v_max, absorption index, balnicity index) of each run of `inside` that is wide enough.

    `outflow_kms` holds the descending edges of the pixels, one more than `transmission`.
    """
    troughs = []
    pixel = transmission.size - 1
    while pixel >= 0:
        v_min = v_max = max(outflow_kms[pixel + 1], 0.0)
        absorption = balnicity = 0.0
        while pixel >= 0 and inside[pixel]:
            low = max(outflow_kms[pixel + 1], 0.0)
            high = min(outflow_kms[pixel], MAX_OUTFLOW_KMS)
            if high > low:
                v_max = high
                depth = 1 - transmission[pixel] / TROUGH_LEVEL
                absorption += depth * (high - low)
                counted_from = max(v_min, BI_MIN_OUTFLOW_KMS) + BI_MIN_WIDTH_KMS
                balnicity += depth * max(high - max(low, counted_from), 0.0)
            pixel -= 1
        if v_max - v_min >= AI_MIN_WIDTH_KMS and absorption > 0:
            troughs.append((v_min, v_max, absorption, max(balnicity, 0.0)))
        pixel -= 1
    return troughs
