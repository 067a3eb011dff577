"""The lines of a sharp spectrum: the peaks of matched filters of every width, on its zoomed pixels."""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.grid import FOLD, PIXEL_KMS
from qsoscan.search.metals.detect.matched_filter import SIGMAS_PER_HALF_WIDTH
from qsoscan.search.metals.detect.packed import PackedSpectra
from qsoscan.search.metals.detect.zoomed import NARROWEST_VARIANCE, ZoomedSpectra, scan_with_filter

# Each filter is this much wider than the last, which costs a line between two widths 1% of its S/N.
WIDTH_RATIO = 1.5
# A wider one would take both lines of C IV for one.
MAX_SIGMA_PIXELS = 110.0 / PIXEL_KMS
# Each is moved along in steps of this many of its sigma.
STEP_SIGMA = 0.8
# A peak inside one this many times wider is kept too, as the wide one may be a blend of unrelated lines.
NESTED_WIDTH_RATIO = 2.0


def find_peaks(packed: PackedSpectra, zoomed: ZoomedSpectra, row: int, min_snr: float) -> np.ndarray:
    """One spectrum's lines, strongest first, as four rows: centre, half-width, S/N, and 1 if inside another."""
    start, stop = packed.search_start[row], packed.search_stop[row]
    lsf_variance = packed.lsf_sigma_pixels[start // FOLD : (stop - 1) // FOLD + 1].min() ** 2
    narrowest = np.sqrt(lsf_variance + NARROWEST_VARIANCE)
    peaks = []
    for sigma in np.exp(np.arange(np.log(narrowest), np.log(MAX_SIGMA_PIXELS), np.log(WIDTH_RATIO))):
        centres, variance = np.arange(start, stop, STEP_SIGMA * sigma), float(sigma**2 - lsf_variance)
        place, snr = _maxima(scan_with_filter(zoomed, row, centres, variance), min_snr)
        centre = start + place * STEP_SIGMA * sigma
        lsf_sigma = packed.lsf_sigma_pixels[centre.astype(np.int64) // FOLD]
        peaks.append([centre, SIGMAS_PER_HALF_WIDTH * np.sqrt(variance + lsf_sigma**2), snr])
    found = np.hstack(peaks)
    found = found[:, packed.weight[found[0].astype(np.int64)] > 0]
    found = found.take(np.argsort(-found[2], kind="stable"), axis=1)
    zoom = zoomed.zoom[row]
    is_kept, is_nested = _select((found[0] - start) * zoom, found[1] * zoom, (stop - start) * zoom)
    return np.vstack((found, is_nested))[:, is_kept]


def _maxima(snr: np.ndarray, min_snr: float) -> tuple[np.ndarray, np.ndarray]:
    """The place and height of each local maximum, by the parabola through its three samples."""
    index = 1 + np.flatnonzero((snr[1:-1] > min_snr) & (snr[1:-1] > snr[:-2]) & (snr[1:-1] >= snr[2:]))
    fall_before, fall_after = snr[index] - snr[index - 1], snr[index] - snr[index + 1]
    shift = 0.5 * (fall_before - fall_after) / (fall_before + fall_after)
    return index + shift, snr[index] + 0.25 * (fall_before - fall_after) * shift


@compiled
def _select(centre: np.ndarray, half_width: np.ndarray, pixels: int) -> tuple[np.ndarray, np.ndarray]:
    """For peaks from the strongest down: whether each is distinct from those kept so far, and whether inside one."""
    is_kept, is_nested = np.zeros((2, centre.size), np.bool_)
    covering_half_width, has_centre = np.full(pixels + 1, np.inf), np.zeros(pixels + 1, np.bool_)
    for peak in range(centre.size):
        pixel = int(centre[peak])
        own = slice(max(int(centre[peak] - half_width[peak]), 0), int(centre[peak] + half_width[peak]) + 1)
        if covering_half_width[pixel] > NESTED_WIDTH_RATIO * half_width[peak] and not has_centre[own].any():
            is_kept[peak], is_nested[peak], has_centre[pixel] = True, covering_half_width[pixel] < np.inf, True
            covering_half_width[own] = half_width[peak]
    return is_kept, is_nested
