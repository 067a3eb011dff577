"""The stretch blueward of C IV in which BAL troughs are sought, and what the flux and the U-Net show there."""

from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.grid import FOLD, PIXEL_KMS, rest_pixel
from qsoscan.networks.lines import TROUGH_LOGIT
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.troughs import CIV_CENTRE, MAX_INDEX_KMS, MAX_OUTFLOW_KMS, TROUGH_LEVEL
from qsoscan.search.metals.detect.packed import PackedSpectra
from qsoscan.search.preprocess.resample import Gridded

# To either side, so over 200 km/s in all: one noisy pixel does not break a trough, and the narrowest is still resolved.
SMOOTHING_PIXELS = 2


class OutflowRange(NamedTuple):
    """Positions among the packed pixels, one for each spectrum. The range is empty if none of it is covered."""

    civ_at_rest: np.ndarray
    start: np.ndarray
    index_start: np.ndarray  # that of the velocities which AI and BI count
    stop: np.ndarray


def outflow_range(gridded: Gridded, packed: PackedSpectra) -> OutflowRange:
    """The searched pixels from MAX_OUTFLOW_KMS blueward of the quasar's C IV up to that line."""
    rounding_of_redshift = np.log1p(gridded.z_qso) * (C_KMS / PIXEL_KMS) - gridded.shift
    at_rest = packed.origin + rest_pixel(CIV_CENTRE) + rounding_of_redshift
    start, index_start = (
        np.maximum(at_rest - limit_kms / PIXEL_KMS, packed.search_start).astype(np.int64)
        for limit_kms in (MAX_OUTFLOW_KMS, MAX_INDEX_KMS)
    )
    stop = np.minimum(at_rest + 1, packed.search_stop).astype(np.int64).clip(min=start)
    return OutflowRange(at_rest, start, index_start, stop)


@compiled
def smoothed_transmission(packed: PackedSpectra, start: int, stop: int) -> np.ndarray:
    """The weighted running mean of the normalised flux. Where all is masked it is TROUGH_LEVEL, which adds nothing."""
    weights, depths = packed.weight[start - SMOOTHING_PIXELS :], packed.weighted_depth[start - SMOOTHING_PIXELS :]
    transmission = np.empty(stop - start, np.float32)  # all is float32, so that it vectorises
    for index in range(transmission.size):
        weight = depth = np.float32(0)
        for offset in range(2 * SMOOTHING_PIXELS + 1):
            weight += weights[index + offset]
            depth += depths[index + offset]
        transmission[index] = np.float32(1) - depth / weight if weight > 0 else np.float32(TROUGH_LEVEL)
    return transmission


@compiled
def reaches_trough_logit(outputs: np.ndarray, start: int, stop: int, logit: float) -> bool:
    """Whether the U-Net gives these log odds of a trough in any of these pixels. It takes whole cells at a time."""
    count, least = 0, np.float32(logit)
    for cell in range(start // FOLD, (stop + FOLD - 1) // FOLD):
        for offset in range(FOLD):
            pixel = cell * FOLD + offset
            count += (outputs[np.uint64(cell), TROUGH_LOGIT + offset] >= least) & (pixel >= start) & (pixel < stop)
    return count > 0


@compiled
def runs_of(marked: np.ndarray, min_length: int) -> list[tuple[int, int]]:
    """The start and stop of each run of at least so many true values."""
    runs, length = [], 0
    for index in range(marked.size + 1):
        is_marked = index < marked.size and marked[index]
        if (length >= min_length) & (not is_marked):
            runs.append((index - length, index))
        length = (length + 1) * is_marked  # no branch, as noise would make it unpredictable
    return runs
