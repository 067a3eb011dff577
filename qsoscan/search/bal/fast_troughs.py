"""Telling a fast C IV trough from the other ions' troughs of a slower outflow, which fall at the same wavelengths.

The U-Net marks the troughs of all ions alike. An outflow that shows another ion shows C IV too, at a known distance.
"""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.grid import PIXEL_KMS
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.troughs import CIV_CENTRE, TROUGH_LEVEL
from qsoscan.search.bal.outflow_range import runs_of
from qsoscan.search.metals.detect.packed import PackedSpectra

# The bluest and reddest line of each ion that can pose as fast C IV, in Angstrom: Si IV, C II, Si II and N V.
POSING_LINES = np.array([(1393.76, 1402.77), (1334.53, 1335.71), (1260.42, 1264.74), (1238.82, 1242.80)])
SI_IV = 0
# Another ion's trough may overhang that of C IV by this much, as noise moves the edges of both.
OVERHANG_KMS = 1000.0
# For each ion, the least and greatest distance in pixels from its trough to that of C IV.
PIXELS_TO_CIV = np.rint(
    (C_KMS * np.log(CIV_CENTRE / POSING_LINES[:, ::-1]) + [-OVERHANG_KMS, OVERHANG_KMS]) / PIXEL_KMS
).astype(np.int64)
# A trough can lie this far redward of C IV, when it has misled the estimate of the quasar's redshift.
INFALL_PIXELS = int(10000 / PIXEL_KMS)
# No index vouches for a fast trough, so it must be wider than a blend of narrow lines, and the flux must show it.
MIN_FAST_WIDTH_KMS = 1500.0
MIN_FAST_SIGMA = 5.0
# It is the Si IV of narrow lines if, where their C IV would be, the flux lacks this much of what the trough takes.
MAX_CIV_SHARE = 0.7


@compiled
def is_unambiguous(marked: np.ndarray, weight: np.ndarray, fast_pixels: int) -> np.ndarray:
    """The `marked` pixels that are C IV: all but those of the first `fast_pixels` that a slower trough explains.

    Nothing can be said of a pixel if, were it Si IV, its C IV would not be observed.
    """
    unambiguous = marked.copy()
    if not marked[:fast_pixels].any():
        return unambiguous
    marked_before, seen_before = np.zeros(marked.size + 1, np.int32), np.zeros(marked.size + 1, np.int32)
    for pixel in range(marked.size):
        marked_before[pixel + 1] = marked_before[pixel] + marked[pixel]
        seen_before[pixel + 1] = seen_before[pixel] + (weight[pixel] > 0)
    for pixel in range(min(fast_pixels, marked.size)):
        for ion in range(len(PIXELS_TO_CIV) if marked[pixel] else 0):
            low = min(pixel + PIXELS_TO_CIV[ion, 0], marked.size)
            high = min(pixel + PIXELS_TO_CIV[ion, 1], marked.size)
            if marked_before[high] > marked_before[low] or (ion == SI_IV and seen_before[high] == seen_before[low]):
                unambiguous[pixel] = False
    return unambiguous


@compiled
def civ_part(
    packed: PackedSpectra, start: int, run: tuple[int, int], unambiguous: np.ndarray, fast_pixels: int
) -> tuple[int, int]:
    """The part of a marked `run` from its first stretch of sure C IV to its last. Pixels count from `start`."""
    first, stop = run[1], run[0]
    for low, high in runs_of(unambiguous[run[0] : run[1]], 1):
        low, high = run[0] + low, run[0] + high
        if high > fast_pixels or _is_sure(packed, start + low, start + high, start + unambiguous.size):
            first, stop = min(first, low), high
    return min(first, stop), stop


@compiled
def _is_sure(packed: PackedSpectra, first: int, stop: int, limit: int) -> bool:
    """Whether the flux bears out a fast trough in these packed pixels. The spectrum's own end by `limit`."""
    weight, depth = packed.weight[first:stop].sum(), packed.weighted_depth[first:stop].sum()
    if (stop - first) * PIXEL_KMS < MIN_FAST_WIDTH_KMS:
        return False
    if depth <= max((1 - TROUGH_LEVEL) * weight, MIN_FAST_SIGMA * np.sqrt(weight)):
        return False
    low, high = min(first + PIXELS_TO_CIV[SI_IV, 0], limit), min(stop + PIXELS_TO_CIV[SI_IV, 1], limit)
    civ_width = (high - low) * packed.weighted_depth[low:high].sum() / (packed.weight[low:high].sum() + 1)
    return bool(civ_width <= MAX_CIV_SHARE * (stop - first) * depth / weight)
