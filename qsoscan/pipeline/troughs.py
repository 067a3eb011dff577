"""Broad C IV troughs: the U-Net marks them, and the normalised flux gives their indices."""

import numpy as np

from qsoscan.catalog.schema import TABLES
from qsoscan.jit import compiled
from qsoscan.networks.layout import PIXEL_KMS, rest_pixel
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.troughs import CIV_CENTRE, MAX_OUTFLOW_KMS, measure_troughs
from qsoscan.pipeline.candidates import TROUGH, output_at
from qsoscan.pipeline.grid import Gridded
from qsoscan.pipeline.strip import Strip

CIV_PIXEL = rest_pixel(CIV_CENTRE)
MIN_PEAK_LOGIT = 1.5  # somewhere in a trough, the network must be this sure
SMOOTHING_PIXELS = 2  # to either side


def find_troughs(gridded: Gridded, strip: Strip, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `bals`, and for each spectrum whether any of the outflow range is covered."""
    rest_frame_error = np.log1p(gridded.z_qso) * (C_KMS / PIXEL_KMS) - gridded.shift
    at_rest = strip.origin + CIV_PIXEL + rest_frame_error
    start = np.maximum(at_rest - MAX_OUTFLOW_KMS / PIXEL_KMS, strip.start).astype(np.int64)
    stop = np.minimum(at_rest + 1, strip.stop).astype(np.int64).clip(min=start)
    row, v_min, v_max, ai, bi = _search(strip, outputs, at_rest, start, stop).T
    index = np.where(bi > 0, b"BI", b"AI")
    return TABLES["bals"].rows(
        row.size, spectrum=row, v_min=v_min, v_max=v_max, index=index, ai=ai, bi=bi
    ), stop > start


@compiled
def _search(strip: Strip, outputs: np.ndarray, at_rest: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    found = np.empty(((stop - start).sum() // 10 + 1, 5))
    count = 0
    for row in range(start.size):
        logit = np.array([output_at(outputs, TROUGH, pixel) for pixel in range(start[row], stop[row])])
        if logit.size == 0 or logit.max() < MIN_PEAK_LOGIT:
            continue
        transmission, inside = np.empty(logit.size), np.empty(logit.size, np.bool_)
        for index in range(logit.size):
            near = slice(start[row] + index - SMOOTHING_PIXELS, start[row] + index + SMOOTHING_PIXELS + 1)
            weight = strip.weight[near].sum()
            inside[index] = logit[max(index - SMOOTHING_PIXELS, 0) : index + SMOOTHING_PIXELS + 1].sum() > 0
            # A masked stretch of a trough adds nothing to its indices.
            transmission[index] = 1 - strip.weighted_depth[near].sum() / weight if weight > 0 else 0.9
        outflow_kms = (at_rest[row] - np.arange(start[row], stop[row] + 1)) * PIXEL_KMS
        for v_min, v_max, ai, bi in measure_troughs(outflow_kms, transmission, inside)[::-1]:
            if logit[(outflow_kms[1:] < v_max) & (outflow_kms[:-1] > v_min)].max() >= MIN_PEAK_LOGIT:
                found[count] = float(row), v_min, v_max, ai, bi
                count += 1
    return found[:count]
