"""Where each spectrum was searched, and how deeply."""

import numpy as np

from qsoscan.catalog.schema import TABLES
from qsoscan.jit import compiled
from qsoscan.networks.layout import FOLD, PIXEL_KMS, SEARCH_REST_RANGE
from qsoscan.physics.atomic import C_KMS
from qsoscan.pipeline.grid import Gridded
from qsoscan.pipeline.medians import row_medians
from qsoscan.pipeline.strip import Strip
from qsoscan.spectra import usable_ivar

MIN_GAP_PIXELS = 5
MIN_COVERED_PIXELS = 50
LIMIT_SIGMA = 3.0
# Medians of every pixel would cost more than resampling them.
SNR_SAMPLES, LIMIT_SAMPLES = 512, 96


def find_coverage(gridded: Gridded, strip: Strip) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `coverage`, and whether each spectrum has enough good pixels to be searched."""
    row, start, stop = np.array(_good_runs(strip), np.int64).reshape(-1, 3).T.copy()
    searchable = np.bincount(row, stop - start, len(gridded)) >= MIN_COVERED_PIXELS
    origin = strip.origin[row]
    rows = TABLES["coverage"].rows(
        row.size, spectrum=row, search=b"metals", wave_min=gridded.observed_wave(row, start - origin),
        wave_max=gridded.observed_wave(row, stop - origin),
    )  # fmt: skip
    rows["ew_limit"] = LIMIT_SIGMA * row_medians(_sample_errors(strip, start, stop)) * rows["wave_min"]
    return rows, searchable


def median_snr(gridded: Gridded) -> np.ndarray:
    """Per native pixel, over the search range."""
    samples = []
    for batch, _ in gridded.batch_rows():
        first, last = np.searchsorted(batch.wave, np.outer(SEARCH_REST_RANGE, 1 + batch.z_qso))
        samples.append(_sample_snr(batch.flux, batch.ivar, first, last))
    return row_medians(np.concatenate(samples))


@compiled
def _good_runs(strip: Strip) -> list[tuple[int, int, int]]:
    """The row, start and stop of each run of pixels with no long gap."""
    runs = []
    for row in range(strip.start.size):
        start = strip.start[row]
        weight, first, last = strip.weight[start : strip.stop[row]], -1, -1
        for pixel in range(weight.size):
            if weight[pixel] > 0:
                if first < 0:
                    first = pixel
                elif pixel - last >= MIN_GAP_PIXELS:
                    runs.append((row, start + first, start + last))
                    first = pixel
                last = pixel + 1
        if first >= 0:
            runs.append((row, start + first, start + last))
    return runs


@compiled
def _sample_errors(strip: Strip, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Errors of an unresolved line's equivalent width along each run, over the run's first wavelength."""
    weight, lsf_pixels = strip.weight, strip.lsf_pixels
    errors = np.full((start.size, LIMIT_SAMPLES), np.nan, np.float32)
    for run in range(start.size):
        step = (stop[run] - start[run]) // LIMIT_SAMPLES + 1
        pixel_width, growth = PIXEL_KMS / C_KMS, np.exp(step * PIXEL_KMS / C_KMS)
        for sample, pixel in enumerate(range(start[run], stop[run], step)):
            if weight[pixel] > 0:
                errors[run, sample] = (
                    np.sqrt(2 * np.sqrt(np.pi) * lsf_pixels[pixel // FOLD] / weight[pixel]) * pixel_width
                )
            pixel_width *= growth
    return errors


@compiled
def _sample_snr(flux: np.ndarray, ivar: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    snr = np.full((len(flux), SNR_SAMPLES), np.nan, np.float32)
    for row in range(len(flux)):
        for sample, pixel in enumerate(range(first[row], last[row], (last[row] - first[row]) // SNR_SAMPLES + 1)):
            if usable_ivar(flux[row, pixel], ivar[row, pixel]) > 0:
                snr[row, sample] = flux[row, pixel] * np.sqrt(ivar[row, pixel])
    return snr
