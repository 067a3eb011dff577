"""Candidate lines: the peaks of the U-Net's output or, in sharp spectra, of the matched filter."""

from typing import Any, NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.grid import FOLD, rest_pixel
from qsoscan.networks.lines import CORE_LOGIT, core_logit, line_centre, line_half_width, trough_logits
from qsoscan.search.config import MetalConfig
from qsoscan.search.metals.detect.matched_filter import SIGMAS_PER_HALF_WIDTH
from qsoscan.search.metals.detect.packed import PackedSpectra
from qsoscan.search.metals.detect.peaks import find_peaks
from qsoscan.search.metals.detect.zoomed import ZoomedSpectra

# A spectrum with more is not a quasar at its stated redshift; the limit bounds the work that it costs.
MAX_PER_SPECTRUM = 400
MAX_PER_SHARP_SPECTRUM = 2500
# A peak of the matched filter has even odds of being a line at this S/N, and its log odds rise at this rate, up to
# about the most that the U-Net gives.
EVEN_ODDS_SNR, LOGIT_PER_SNR, MAX_LOGIT = 4.5, 1.5, 12.0
# The sky and bad pixels make peaks too. The U-Net knows them, so a peak that no system explains has at most this much
# over the U-Net's log odds.
MAX_LEAD_OVER_UNET = 3.0
# Blueward of here, such a peak may well be hydrogen.
FIRST_LONE_PIXEL = rest_pixel(1226.0)


class Candidates(NamedTuple):
    """Possible absorption lines, in order along the packed pixels. All are (candidates,)."""

    row: np.ndarray
    centre: np.ndarray
    half_width: np.ndarray
    core_logit: np.ndarray  # the log odds of a line, at its peak
    lone_logit: np.ndarray  # the same, for use if no system explains it
    trough_logit: np.ndarray  # the U-Net's log odds of a BAL trough, at its centre


def find_candidates(
    packed: PackedSpectra, zoomed: ZoomedSpectra, unet_outputs: np.ndarray, config: MetalConfig
) -> Candidates:
    """A candidate for each peak in the odds of a line, if its centre is on a searched, unmasked pixel."""
    unsharp = packed._replace(search_stop=np.where(zoomed.zoom > 0, packed.search_start, packed.search_stop))
    row, centre, half_width, logit = _find_lines(unsharp, unet_outputs, config.min_candidate_logit)
    columns = [row, centre, half_width, logit, logit]
    if sharp_rows := np.flatnonzero(zoomed.zoom).tolist():
        sharp = [_sharp_lines(packed, zoomed, unet_outputs, one, config) for one in sharp_rows]
        columns = [np.concatenate(parts) for parts in zip(columns, *sharp, strict=True)]
        order = np.argsort(columns[1], kind="stable")
        columns = [column[order] for column in columns]
    return Candidates._make((*columns, trough_logits(unet_outputs, columns[1])))


def _sharp_lines(
    packed: PackedSpectra, zoomed: ZoomedSpectra, unet_outputs: np.ndarray, row: int, config: MetalConfig
) -> tuple[np.ndarray, ...]:
    """The columns of Candidates but the last, for one sharp spectrum."""
    min_snr = EVEN_ODDS_SNR + config.min_candidate_logit / LOGIT_PER_SNR
    centre, half_width, snr, is_nested = find_peaks(packed, zoomed, row, min_snr)[:, :MAX_PER_SHARP_SPECTRUM]
    logit = np.minimum(LOGIT_PER_SNR * (snr - EVEN_ODDS_SNR), MAX_LOGIT)
    cell, pixel = np.divmod(centre.astype(np.int64), FOLD)
    lone_logit = np.minimum(logit, unet_outputs[cell, CORE_LOGIT + pixel] + MAX_LEAD_OVER_UNET)
    lone_logit[(is_nested > 0) | (centre - packed.origin[row] < FIRST_LONE_PIXEL)] = -np.inf
    return np.full(centre.size, row), centre, half_width, logit, lone_logit


@compiled
def _find_lines(
    packed: PackedSpectra, unet_outputs: np.ndarray, min_logit: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The row, centre, half-width and logit of the candidates of all the spectra."""
    rows = np.empty(packed.origin.size * MAX_PER_SPECTRUM, np.int64)
    centres, half_widths, logits = np.empty((3, rows.size))
    count = 0
    for row in range(packed.origin.size):
        start, stop = packed.search_start[row], packed.search_stop[row]
        peaks = _peak_pixels(unet_outputs, start, stop, min_logit)
        centre, half_width, logit = _distinct_lines(unet_outputs, peaks, packed.weight, start, stop)
        best = (
            np.sort(np.argsort(-logit)[:MAX_PER_SPECTRUM]) if logit.size > MAX_PER_SPECTRUM else np.arange(logit.size)
        )
        for line in best:
            rows[count], centres[count], half_widths[count], logits[count] = (
                row,
                centre[line],
                half_width[line],
                logit[line],
            )
            count += 1
    return rows[:count], centres[:count], half_widths[:count], logits[:count]


@compiled
def _peak_pixels(unet_outputs: np.ndarray, start: int, stop: int, min_logit: float) -> np.ndarray:
    """The local maxima of the core logit that reach `min_logit`, in the cells that overlap `start` to `stop`."""
    pixels, count = np.empty(max(stop - start, 0) + 2 * FOLD, np.int64), 0
    for cell in range(start // FOLD, (stop + FOLD - 1) // FOLD if stop > start else 0):
        above = 0
        for offset in range(FOLD):  # a whole cell at a time, which vectorises
            above += unet_outputs[np.uint64(cell), np.uint64(CORE_LOGIT + offset)] >= np.float32(min_logit)
        if above:  # most cells end here
            for pixel in range(cell * FOLD, (cell + 1) * FOLD):
                logit = core_logit(unet_outputs, pixel)
                pixels[count] = pixel
                count += (
                    (logit >= min_logit)
                    & (logit > core_logit(unet_outputs, pixel - 1))
                    & (logit >= core_logit(unet_outputs, pixel + 1))
                )
    return pixels[:count]


@compiled
def _distinct_lines(
    unet_outputs: np.ndarray, peaks: np.ndarray, weight: np.ndarray, start: int, stop: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centre, half-width and logit at each peak. Of two within a half-width, only the higher is kept."""
    centres, half_widths, logits = np.empty((3, peaks.size))
    count = 0
    for pixel in peaks:
        centre, half_width = line_centre(unet_outputs, pixel), line_half_width(unet_outputs, pixel)
        logit = core_logit(unet_outputs, pixel)
        if not start <= centre < stop or weight[int(centre)] == 0:
            continue
        if count and centre - centres[count - 1] < max(half_width, half_widths[count - 1]):
            if logit <= logits[count - 1]:
                continue
            count -= 1
        centres[count], half_widths[count], logits[count] = centre, half_width, logit
        count += 1
    return centres[:count], half_widths[:count], logits[:count]


@compiled
def observed_half_width(intrinsic_variance: Any, lsf_sigma_pixels: Any) -> Any:
    """Of Gaussian lines, in pixels, once the instrument has spread them. It takes numbers or arrays."""
    return SIGMAS_PER_HALF_WIDTH * np.sqrt(intrinsic_variance + lsf_sigma_pixels * lsf_sigma_pixels)
