"""The native pixels of each feature's window, divided by its local continuum."""

from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.grid import CELLS, FOLD, PIXEL_KMS
from qsoscan.search.continuum.interpolation import continuum_at
from qsoscan.search.preprocess.resample import Gridded, unshifted_pixel
from qsoscan.spectra import pixel_edges, usable_ivar

# A pixel this far above the continuum, both as a share of it and in sigma, holds emission, and is taken as masked.
EMISSION_SHARE, EMISSION_SIGMA = 0.15, 4.0


class Windows(NamedTuple):
    """All are (features,), in order of spectrum. Positions are in pixels of the spectrum's rest-frame grid."""

    row: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    centre: np.ndarray  # as the networks expect it
    half_width: np.ndarray  # as they expect it
    continuum_factor: np.ndarray  # the local continuum over the fitted one


class WindowPixels(NamedTuple):
    """The pixels of all the windows, end to end. One that two windows divide appears in each."""

    first: np.ndarray  # (features + 1,) where each window's pixels start
    position: np.ndarray  # on the rest-frame grid
    width_kms: np.ndarray  # of the part that is inside the window
    depth: np.ndarray  # 1 - flux / continuum
    weight: np.ndarray  # the inverse variance of the depth; zero if the pixel is masked
    inside: np.ndarray  # the share of the pixel that is inside the window


PIXEL_FIELDS = len(WindowPixels._fields) - 1


def read_windows(gridded: Gridded, continuum: np.ndarray, windows: Windows) -> WindowPixels:
    """The pixels of the windows, against the (spectra, CELLS) `continuum`."""
    first, parts = np.zeros(windows.row.size + 1, np.int64), []
    for batch, rows in gridded.batch_rows():
        edges = unshifted_pixel(pixel_edges(batch.wave))
        parts.append(_read_batch(batch.flux, batch.ivar, edges, rows.start, continuum, gridded.shift, windows, first))
    return WindowPixels(first, *np.concatenate(parts, axis=1))


@compiled
def _read_batch(
    flux: np.ndarray,
    ivar: np.ndarray,
    edges: np.ndarray,
    first_row: int,
    continuum: np.ndarray,
    shift: np.ndarray,
    windows: Windows,
    first: np.ndarray,
) -> np.ndarray:
    """(PIXEL_FIELDS, pixels) for one batch, whose native pixels have these unshifted `edges`. It carries on `first`."""
    low, high = np.searchsorted(windows.row, first_row), np.searchsorted(windows.row, first_row + len(flux))
    first_native, fetched = np.empty(high - low, np.int64), np.empty(high - low, np.float32)
    for line in range(low, high):
        offset = shift[windows.row[line]]
        start = _pixel_at(edges, windows.start[line] + offset)
        stop = _pixel_at(edges, windows.stop[line] + offset) + 1
        first_native[line - low], first[line + 1] = start, first[line] + stop - start
    # These loads overlap one another, and so bring the pixels into the cache sooner than the loop below would.
    for line in range(low, high):
        spectrum, start = windows.row[line] - first_row, first_native[line - low]
        end, cell = start + first[line + 1] - first[line] - 1, min(max(int(windows.start[line]) // FOLD, 0), CELLS - 1)
        fetched[line - low] = (
            flux[spectrum, start]
            + ivar[spectrum, start]
            + flux[spectrum, end]
            + ivar[spectrum, end]
            + continuum[spectrum + first_row, cell]
        )

    fields = np.empty((PIXEL_FIELDS, first[high] - first[low]), np.float32)
    position, width_kms, depths, weights, inside = fields[0], fields[1], fields[2], fields[3], fields[4]
    for line in range(low, high):
        row, start, stop = windows.row[line], windows.start[line], windows.stop[line]
        spectrum, offset, cell_continuum = np.uint64(row - first_row), shift[row], continuum[row]
        from_native, to_pixel, factor = (
            first_native[line - low],
            first[line] - first[low],
            windows.continuum_factor[line],
        )
        for step in range(first[line + 1] - first[line]):
            native, pixel = np.uint64(from_native + step), np.uint64(to_pixel + step)
            blue, red = edges[native] - offset, edges[native + np.uint64(1)] - offset
            left, right = max(blue, start), min(red, stop)
            unabsorbed = continuum_at(cell_continuum, (blue + red) / 2) * factor
            weight = usable_ivar(flux[spectrum, native], ivar[spectrum, native]) * unabsorbed**2
            depth = 1 - flux[spectrum, native] / unabsorbed
            is_emission = (depth < -EMISSION_SHARE) & (depth * depth * weight > EMISSION_SIGMA**2)
            is_good = (weight > 0) & (unabsorbed > 0) & (right > left) & (not is_emission)
            depths[pixel], weights[pixel] = (depth, weight) if is_good else (0.0, 0.0)
            position[pixel], width_kms[pixel] = (left + right) / 2, max(right - left, 0.0) * PIXEL_KMS
            inside[pixel] = (right - left) / (red - blue)
    return fields


@compiled
def _pixel_at(edges: np.ndarray, position: float) -> int:
    """The pixel that holds a position, or the nearest. With no branch, it is quicker than searchsorted."""
    pixel, count = np.uint64(0), np.uint64(edges.size - 1)
    while count > 1:
        half = count >> np.uint64(1)
        pixel += half * np.uint64(edges[pixel + half] < position)
        count -= half
    return np.int64(pixel)  # type: ignore[return-value]
