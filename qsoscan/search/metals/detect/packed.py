"""The normalised search ranges of many spectra, laid end to end so that the U-Net takes them in one call."""

from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.buffers import input_buffer
from qsoscan.networks.grid import CELLS, FIRST_SEARCHED, FOLD, LAST_SEARCHED, PIXEL_KMS, PIXELS, rest_pixel
from qsoscan.networks.lines import (
    CONTINUUM_MARGIN_CELLS,
    LINE_INPUTS,
    LINE_REACH_CELLS,
    LINE_STRIDE_CELLS,
    encode_inputs,
)
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA
from qsoscan.search.continuum.interpolation import cubic_weights
from qsoscan.search.preprocess.resample import Gridded, unshifted_pixel
from qsoscan.spectra import LSF_KNOTS

# The packed length is a multiple of this, so that the network sees few shapes.
LENGTH_STEP_CELLS = 1024
# Packing starts a little blueward of the search, to give the U-Net context there.
CONTEXT_CELLS = 5
# A sharp spectrum tells a doublet from the last lines of the forest, so it is searched from the quasar's Ly-alpha.
FIRST_SHARP_PIXEL = round(rest_pixel(LYMAN_ALPHA))
# Bounds on one pixel, so that a wrong error or a spike of emission cannot swamp its neighbours.
MAX_PIXEL_SNR = 300.0
MAX_EMISSION_SIGMA = 30.0
# The line spreads that the U-Net has seen.
MIN_LSF_SIGMA_PIXELS = 0.4
MAX_LSF_SIGMA_PIXELS = 4.0
FIRST_KNOT_PIXEL = float(unshifted_pixel(LSF_KNOTS)[0])
PIXELS_PER_KNOT = float(np.log(LSF_KNOTS[1] / LSF_KNOTS[0]) * C_KMS / PIXEL_KMS)
# The empty grid past the red end of the data is skipped this many pixels at a time.
SKIPPED_PIXELS = 128
CONTINUUM_TAPS = 2 * CONTINUUM_MARGIN_CELLS + 1


def _continuum_weights() -> np.ndarray:
    """(CONTINUUM_TAPS, FOLD): the cubic interpolation from the cells around a cell to each of its pixels."""
    weights = np.zeros((CONTINUUM_TAPS, FOLD), np.float32)
    for pixel in range(FOLD):
        place = (pixel + 0.5) / FOLD + 0.5
        weights[int(place) : int(place) + 4, pixel] = cubic_weights.__wrapped__(place % 1)  # type: ignore[attr-defined]
    return weights


CONTINUUM_WEIGHTS = _continuum_weights()


class PackedSpectra(NamedTuple):
    """Normalised spectra laid end to end on one axis of packed pixels, with FOLD pixels to a cell.

    Blank cells keep the spectra further apart than the U-Net can see, so that none depends on its neighbours.
    """

    unet_inputs: np.ndarray  # (cells, LINE_INPUTS)
    weight: np.ndarray  # (pixels,) inverse variance of the normalised flux; zero where there are no data
    weighted_depth: np.ndarray  # (pixels,) weight * (1 - normalised flux)
    lsf_sigma_pixels: np.ndarray  # (cells,) Gaussian sigma of the instrument's line spread
    origin: np.ndarray  # (spectra,) packed position of pixel zero of each spectrum's rest-frame grid
    shift: np.ndarray  # (spectra,) the quasar's redshift in whole pixels, as in Gridded
    search_start: np.ndarray  # (spectra,) the first packed pixel that is searched
    search_stop: np.ndarray  # (spectra,) one past the last


def lsf_sigma_at(packed: PackedSpectra, positions: np.ndarray) -> np.ndarray:
    """Sigma of the line spread, in pixels, at packed positions."""
    return packed.lsf_sigma_pixels[positions.astype(np.int64) // FOLD]


def pack_spectra(gridded: Gridded, continuum: np.ndarray) -> PackedSpectra:
    """Divide the spectra by their (spectra, CELLS) `continuum`, and pack what has data redward of the forest."""
    first_searched = np.where(gridded.is_sharp, FIRST_SHARP_PIXEL, round(FIRST_SEARCHED))
    first_pixel, stop_pixel = _range_with_data(gridded.weight, (first_searched // FOLD - CONTEXT_CELLS) * FOLD)
    first_cell, stop_cell = first_pixel // FOLD, _round_up(stop_pixel, FOLD) // FOLD
    # Each spectrum starts on a stride of the U-Net, so that its results do not depend on where it is packed.
    lengths = _round_up(stop_cell - first_cell, LINE_STRIDE_CELLS) + LINE_REACH_CELLS
    ends = LINE_REACH_CELLS + np.cumsum(lengths)
    cells = int(_round_up(ends[-1], LENGTH_STEP_CELLS))
    origin = (ends - lengths - first_cell) * FOLD
    packed = PackedSpectra(
        unet_inputs=input_buffer(cells, LINE_INPUTS, zeroed=False),
        weight=np.empty(cells * FOLD, np.float32),
        weighted_depth=np.empty(cells * FOLD, np.float32),
        lsf_sigma_pixels=np.ones(cells, np.float32),
        origin=origin,
        shift=gridded.shift,
        search_start=origin + np.maximum(first_pixel, first_searched),
        search_stop=origin + np.minimum(stop_pixel, round(LAST_SEARCHED)),
    )
    _pack(packed, gridded.weight, gridded.weighted_flux, gridded.lsf_sigma_kms, continuum, first_cell, stop_cell)
    return packed


def _round_up(counts: np.ndarray, step: int) -> np.ndarray:
    return (counts + step - 1) // step * step


@compiled
def _range_with_data(weight: np.ndarray, earliest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each spectrum, the first grid pixel with data from its `earliest` on, and one past the last."""
    first, stop = np.empty(len(weight), np.int64), np.empty(len(weight), np.int64)
    for row in range(len(weight)):
        low, high = earliest[row], (CELLS - CONTINUUM_MARGIN_CELLS) * FOLD
        while low < high and weight[row, low] == 0:
            low += 1
        while high - low > SKIPPED_PIXELS and _is_blank(weight[row, high - SKIPPED_PIXELS : high]):
            high -= SKIPPED_PIXELS
        while low < high and weight[row, high - 1] == 0:
            high -= 1
        first[row], stop[row] = low, high
    return first, stop


@compiled
def _is_blank(weight: np.ndarray) -> bool:
    total = np.float32(0)  # a sum vectorises, and a loop that leaves early does not
    for pixel in range(weight.size):
        total += weight[pixel]
    return total == 0


@compiled
def _pack(
    packed: PackedSpectra,
    weight: np.ndarray,
    weighted_flux: np.ndarray,
    lsf_sigma_kms: np.ndarray,
    continuum: np.ndarray,
    first_cell: np.ndarray,
    stop_cell: np.ndarray,
) -> None:
    """Fill the arrays of `packed` with each spectrum's grid cells from `first_cell` up to `stop_cell`."""
    # Indexed and not unpacked, or numba would not know them to be contiguous, and the loops would not vectorise.
    scratch = np.empty((4, PIXELS), np.float32)
    pixel_continuum, significance, pixel_snr, unet_lsf = scratch[0], scratch[1], scratch[2], scratch[3]
    stop = 0
    for row, first in enumerate(first_cell):
        start, cells = packed.origin[row] // FOLD + first, stop_cell[row] - first
        _blank(packed, stop, start)
        stop = start + cells
        cell_continuum, lsf = continuum[row, first - CONTINUUM_MARGIN_CELLS :], packed.lsf_sigma_pixels[start:stop]
        _interpolate_continuum(cell_continuum, cells, pixel_continuum)
        _interpolate_lsf(lsf_sigma_kms[row], (first + 0.5) * FOLD + packed.shift[row], lsf)
        for cell in range(cells):
            unet_lsf[cell] = max(lsf[cell], np.float32(MIN_LSF_SIGMA_PIXELS))

        weight_in, flux_in = weight[row, first * FOLD :], weighted_flux[row, first * FOLD :]
        weight_out, depth_out = packed.weight[start * FOLD :], packed.weighted_depth[start * FOLD :]
        for pixel in range(cells * FOLD):
            snr, sigmas = _normalise(weight_in[pixel], flux_in[pixel], pixel_continuum[pixel])
            weight_out[pixel], depth_out[pixel] = snr * snr, snr * sigmas
            pixel_snr[pixel], significance[pixel] = snr, sigmas
        encode_inputs(significance, pixel_snr, unet_lsf, cell_continuum, first, packed.unet_inputs[start:stop])
    _blank(packed, stop, len(packed.unet_inputs))


@compiled
def _normalise(weight: np.float32, weighted_flux: np.float32, continuum: np.float32) -> tuple[np.float32, np.float32]:
    """A pixel's S/N at the continuum, and its absorption in sigma. It is all float32, so that it vectorises."""
    zero, unabsorbed = np.float32(0), weight * continuum
    depth = np.float32(1) - weighted_flux / unabsorbed if unabsorbed > 0 else zero
    snr = min(np.sqrt(max(unabsorbed * continuum, zero)), np.float32(MAX_PIXEL_SNR))
    return snr, min(max(depth * snr, np.float32(-MAX_EMISSION_SIGMA)), np.float32(MAX_PIXEL_SNR))


@compiled
def _blank(packed: PackedSpectra, first_cell: int, stop_cell: int) -> None:
    pixels = slice(first_cell * FOLD, stop_cell * FOLD)
    packed.unet_inputs[first_cell:stop_cell] = packed.weight[pixels] = packed.weighted_depth[pixels] = 0


@compiled
def _interpolate_continuum(cell_continuum: np.ndarray, cells: int, pixel_continuum: np.ndarray) -> None:
    """Fill `pixel_continuum` for that many cells. `cell_continuum` starts CONTINUUM_MARGIN_CELLS before them."""
    for cell in range(cells):
        for pixel in range(FOLD):
            total = np.float32(0)
            for tap in range(CONTINUUM_TAPS):
                total += CONTINUUM_WEIGHTS[tap, pixel] * cell_continuum[cell + tap]
            pixel_continuum[cell * FOLD + pixel] = total


@compiled
def _interpolate_lsf(at_knots_kms: np.ndarray, first_pixel: float, sigma_pixels: np.ndarray) -> None:
    """Fill `sigma_pixels` for successive cells, of which the first is centred on the unshifted pixel `first_pixel`.

    It takes a stretch between two knots at a time, so that the inner loop vectorises.
    """
    start, step, cell = (first_pixel - FIRST_KNOT_PIXEL) / PIXELS_PER_KNOT, FOLD / PIXELS_PER_KNOT, 0
    while cell < sigma_pixels.size:
        knot = int(np.floor(start + step * cell))
        stop = min(max(int(np.ceil((knot + 1 - start) / step)), cell + 1), sigma_pixels.size)
        low = at_knots_kms[min(max(knot, 0), at_knots_kms.size - 1)] / PIXEL_KMS
        rise = at_knots_kms[min(max(knot + 1, 0), at_knots_kms.size - 1)] / PIXEL_KMS - low
        for inside in range(cell, stop):
            sigma = low + (start + step * inside - knot) * rise
            sigma_pixels[np.uint64(inside)] = min(sigma, MAX_LSF_SIGMA_PIXELS)
        cell = stop
