"""Rows of `coverage`: where each spectrum was searched, and how deeply."""

from typing import NamedTuple

import numpy as np

from qsoscan.catalog.schema import TABLES
from qsoscan.jit import compiled
from qsoscan.medians import row_medians
from qsoscan.networks.grid import FOLD, PIXEL_KMS
from qsoscan.physics.atomic import C_KMS
from qsoscan.search.metals.detect.packed import PackedSpectra
from qsoscan.search.preprocess.resample import Gridded

# A gap of 200 km/s can hide a metal line, and so ends an interval. Listing narrower ones would only swell the table.
MIN_GAP_PIXELS = 5
# The least that a spectrum must cover to be searched. Less would admit scraps in which no continuum can be told.
# For metals it is 2000 km/s,
MIN_METAL_PIXELS = 50
# and for DLAs 5000 km/s.
MIN_DLA_CELLS = 16
# The significance for which `ew_limit` is stated.
LIMIT_SIGMA = 3.0
# An interval's limit is the median of this many evenly spaced pixels, which is far quicker than that of all.
LIMIT_SAMPLES = 96
# Pixels are checked this many at a time, in a loop that is vectorised.
BLOCK_PIXELS = 64


class Coverage(NamedTuple):
    rows: np.ndarray  # of `coverage`
    searched: np.ndarray  # (spectra,): whether each has enough good pixels for this search


class _Intervals(NamedTuple):
    spectrum: np.ndarray
    start: np.ndarray
    stop: np.ndarray


def metal_coverage(gridded: Gridded, packed: PackedSpectra) -> Coverage:
    """The intervals in which metals can be sought, each with the equivalent width that an unresolved line needs."""
    (spectrum, start, stop), searched = _intervals(
        packed.weight, packed.search_start, packed.search_stop, MIN_GAP_PIXELS, MIN_METAL_PIXELS
    )
    rows = _rows(gridded, b"metals", spectrum, start - packed.origin[spectrum], stop - packed.origin[spectrum])
    rows["ew_limit"] = LIMIT_SIGMA * row_medians(_sample_errors(packed, start, stop)) * rows["wave_min"]
    return Coverage(rows, searched)


def dla_coverage(gridded: Gridded, cell_weight: np.ndarray) -> Coverage:
    """The intervals in which a DLA's centre can be found: the runs of (spectra, cells) cells that have weight."""
    cells = cell_weight.shape[1]
    origin = np.arange(len(gridded)) * cells
    (spectrum, start, stop), searched = _intervals(
        cell_weight.ravel(), origin, origin + cells, min_gap=1, min_covered=MIN_DLA_CELLS
    )
    first_pixel, last_pixel = FOLD * (start - origin[spectrum]), FOLD * (stop - origin[spectrum])
    return Coverage(_rows(gridded, b"dlas", spectrum, first_pixel, last_pixel), searched)


def join_coverage(*parts: np.ndarray) -> np.ndarray:
    """The rows of several searches as one table, in order of spectrum and wavelength."""
    rows = np.concatenate(parts)
    return rows.take(np.lexsort((rows["wave_min"], rows["spectrum"])))


def _intervals(
    weight: np.ndarray, start: np.ndarray, stop: np.ndarray, min_gap: int, min_covered: int
) -> tuple[_Intervals, np.ndarray]:
    """The good intervals of the spectra that cover enough, and which spectra do.

    The spectra lie end to end in `weight`, each from its `start` to its `stop`.
    """
    found = _Intervals(*np.array(_good_runs(weight, start, stop, min_gap), np.int64).reshape(-1, 3).T)
    searched = np.bincount(found.spectrum, found.stop - found.start, start.size) >= min_covered
    return _Intervals(*(column[searched[found.spectrum]] for column in found)), searched


def _rows(gridded: Gridded, search: bytes, spectrum: np.ndarray, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    wave_min, wave_max = gridded.observed_wave(spectrum, start), gridded.observed_wave(spectrum, stop)
    return TABLES["coverage"].rows(
        spectrum.size, spectrum=spectrum, search=search, wave_min=wave_min, wave_max=wave_max
    )


@compiled
def _good_runs(weights: np.ndarray, starts: np.ndarray, stops: np.ndarray, min_gap: int) -> list[tuple[int, int, int]]:
    """The spectrum, start and stop of each run of pixels that has no gap of `min_gap` or more."""
    runs = []
    for spectrum, start in enumerate(starts):
        weight, first, last = weights[start : stops[spectrum]], -1, -1
        for block in range(0, weight.size, BLOCK_PIXELS):
            good, size = np.int32(0), min(BLOCK_PIXELS, weight.size - block)
            for offset in range(size):
                good += np.int32(weight[np.uint64(block + offset)] > 0)
            if good == size and last == block:  # most blocks only carry a run on
                last += size
                continue
            for pixel in range(block, block + size * (good > 0)):
                if weight[pixel] > 0:
                    if first < 0:
                        first = pixel
                    elif pixel - last >= min_gap:
                        runs.append((spectrum, start + first, start + last))
                        first = pixel
                    last = pixel + 1
        if first >= 0:
            runs.append((spectrum, start + first, start + last))
    return runs


@compiled
def _sample_errors(packed: PackedSpectra, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The error of an unresolved line's equivalent width at places along each interval, over its first wavelength.

    For a Gaussian line spread of sigma pixels, that error is sqrt(2 sqrt(pi) sigma / weight) pixels.
    """
    weight, lsf_pixels = packed.weight, packed.lsf_sigma_pixels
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
