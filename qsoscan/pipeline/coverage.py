"""Where each spectrum was searched, and how deeply."""

import numpy as np

from qsoscan.catalog.schema import TABLES
from qsoscan.jit import compiled
from qsoscan.networks.layout import FOLD, PIXEL_KMS, SEARCH_REST_RANGE
from qsoscan.physics.atomic import C_KMS
from qsoscan.pipeline.grid import Gridded
from qsoscan.pipeline.strip import Strip
from qsoscan.spectra import usable_ivar

MIN_GAP_PIXELS = 5
MIN_COVERED_PIXELS = 50
LIMIT_SIGMA = 3.0
MEDIAN_SAMPLES = 400  # a median of every pixel would cost as much as resampling them


def find_coverage(gridded: Gridded, strip: Strip) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `coverage`, and whether each spectrum has enough good pixels to be searched."""
    row, start, stop, error = _good_runs(strip, gridded.shift).T
    row = row.astype(np.int64)
    searchable = np.bincount(row, stop - start, len(gridded)) >= MIN_COVERED_PIXELS
    origin = strip.origin[row]
    rows = TABLES["coverage"].rows(
        row.size, spectrum=row, search=b"metals", wave_min=gridded.observed_wave(row, start - origin),
        wave_max=gridded.observed_wave(row, stop - origin),
    )  # fmt: skip
    rows["ew_limit"] = LIMIT_SIGMA * error * rows["wave_min"]
    return rows, searchable


def median_snr(gridded: Gridded) -> np.ndarray:
    """Per native pixel, over the search range."""
    medians = []
    for batch, _ in gridded.batch_rows():
        first, last = np.searchsorted(batch.wave, np.outer(SEARCH_REST_RANGE, 1 + batch.z_qso))
        medians.append(_median_snr(batch.flux, batch.ivar, first, last))
    return np.concatenate(medians)


@compiled
def _good_runs(strip: Strip, shift: np.ndarray) -> np.ndarray:
    """Row, start, stop, and median error of an unresolved line's equivalent width over the starting wavelength."""
    runs = np.empty((strip.weight.size // MIN_GAP_PIXELS, 4))
    errors = np.empty(MEDIAN_SAMPLES)
    count = 0
    for row in range(shift.size):
        weight = strip.weight[strip.start[row] : max(strip.stop[row], strip.start[row])]
        pixel = 0
        while pixel < weight.size:
            first = last = pixel
            while pixel < weight.size and pixel - last < MIN_GAP_PIXELS:
                if weight[pixel] > 0:
                    last = pixel + 1
                elif last == first:
                    first = last = pixel + 1
                pixel += 1
            samples = 0
            for at in range(first, last, 4 * (last - first) // MEDIAN_SAMPLES + 1):
                if weight[at] > 0:
                    lsf = strip.lsf_pixels[(strip.start[row] + at) // FOLD]
                    stretch = np.exp((at - first) * PIXEL_KMS / C_KMS)
                    errors[samples] = np.sqrt(2 * np.sqrt(np.pi) * lsf / weight[at]) * stretch * PIXEL_KMS / C_KMS
                    samples += 1
            if samples:
                offset = float(strip.start[row])
                runs[count] = float(row), offset + first, offset + last, np.median(errors[:samples])
                count += 1
    return runs[:count]


@compiled
def _median_snr(flux: np.ndarray, ivar: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    medians, snr = np.full(len(flux), np.nan), np.empty(MEDIAN_SAMPLES)
    for row in range(len(flux)):
        samples = 0
        for pixel in range(first[row], last[row], (last[row] - first[row]) // MEDIAN_SAMPLES + 1):
            if usable_ivar(flux[row, pixel], ivar[row, pixel]) > 0:
                snr[samples] = flux[row, pixel] * np.sqrt(ivar[row, pixel])
                samples += 1
        if samples:
            medians[row] = np.median(snr[:samples])
    return medians
