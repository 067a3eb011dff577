"""Sharp spectra at their own resolution: packed a second time, on pixels that divide those of the grid."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from qsoscan.networks.grid import FOLD, PIXEL_KMS
from qsoscan.search.continuum.interpolation import continuum_on_pixels
from qsoscan.search.metals.detect.local_continuum import local_continuum
from qsoscan.search.metals.detect.matched_filter import matched_filter
from qsoscan.search.metals.detect.packed import PackedSpectra
from qsoscan.search.preprocess.resample import Gridded, unshifted_pixel
from qsoscan.spectra import Spectra, pixel_edges

# The narrowest lines have b = 4 km/s. This is their variance in pixels squared,
NARROWEST_VARIANCE = (4.0 / PIXEL_KMS) ** 2 / 2
# and they get at least this many zoomed pixels to a sigma, as observed.
PIXELS_PER_SIGMA = 1.3
# Blank cells beside each spectrum, which the widest matched filter cannot cross.
MARGIN_CELLS = 8
# The noise is measured again with the matched filter of a typical line, of b = 12 km/s,
TYPICAL_VARIANCE = (12.0 / PIXEL_KMS) ** 2 / 2
# over this many pixels (6000 km/s), in which no one peak counts for more than this S/N.
SCATTER_PIXELS = 151
MAX_SCATTER_SNR = 4.0
# Errors are lowered by no more than this, as the measure is itself uncertain by a tenth.
MIN_NOISE_SCALE = 0.85


class ZoomedSpectra(NamedTuple):
    """The sharp ones among some PackedSpectra. A packed position p lies at p * zoom + offset."""

    pixels: PackedSpectra  # as the matched filter takes them, against their local continua; with no U-Net inputs
    zoom: np.ndarray  # (spectra,) zoomed pixels to a packed pixel, or zero if the spectrum is not sharp
    offset: np.ndarray  # (spectra,)
    continuum_factor: np.ndarray  # (packed pixels,) the local continuum over the fitted one
    typical_snr: np.ndarray  # (packed pixels,) of the matched filter of a typical line, at each one's centre
    noise_scale: np.ndarray  # (packed pixels,) by how much the errors were scaled to match that filter's scatter


def zoom_sharp_spectra(gridded: Gridded, continuum: np.ndarray, packed: PackedSpectra) -> ZoomedSpectra:
    """`packed` is `gridded` divided by its (spectra, CELLS) `continuum`."""
    sharp = [row for row in np.flatnonzero(gridded.is_sharp).tolist() if _has_data(packed, row)]
    zoomed = _lay_out(packed, sharp)
    for batch, rows in gridded.batch_rows() if sharp else ():
        for row in np.flatnonzero(zoomed.zoom[rows]).tolist():
            _fill(zoomed, packed, rows.start + row, batch.select([row]), continuum[[rows.start + row]])
    return zoomed


def filter_at_own_resolution(
    packed: PackedSpectra, zoomed: ZoomedSpectra, row: np.ndarray, centre: np.ndarray, intrinsic_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The matched filter, on the zoomed pixels of the spectra that have them. All units are packed pixels."""
    if not zoomed.zoom.any():
        return matched_filter(packed, row, centre, intrinsic_variance)
    snr, sensitivity = np.empty((2, *centre.shape), np.float32)
    sharp = zoomed.zoom[row] > 0
    snr[~sharp], sensitivity[~sharp] = matched_filter(packed, row[~sharp], centre[~sharp], intrinsic_variance[~sharp])
    snr[sharp], sensitivity[sharp] = filter_zoomed(zoomed, row[sharp], centre[sharp], intrinsic_variance[sharp])
    return snr, sensitivity


def filter_zoomed(
    zoomed: ZoomedSpectra, row: np.ndarray, centre: np.ndarray, intrinsic_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same, for sharp spectra alone."""
    zoom = zoomed.zoom[row, None]
    centre, intrinsic_variance = centre * zoom + zoomed.offset[row, None], intrinsic_variance * zoom**2
    snr, sensitivity = matched_filter(zoomed.pixels, row, centre, intrinsic_variance)
    return snr, sensitivity * zoom.astype(np.float32)


def scan_with_filter(zoomed: ZoomedSpectra, row: int, centres: np.ndarray, intrinsic_variance: float) -> np.ndarray:
    """The S/N of a line of one width, at many places in one sharp spectrum."""
    variance = np.full((centres.size, 1), intrinsic_variance)
    return filter_zoomed(zoomed, np.full(centres.size, row), centres[:, None], variance)[0].ravel()


def _has_data(packed: PackedSpectra, row: int) -> bool:
    return bool(np.count_nonzero(packed.weight[packed.search_start[row] : packed.search_stop[row]]) > FOLD)


def _lay_out(packed: PackedSpectra, sharp: list[int]) -> ZoomedSpectra:
    """Blank zoomed pixels for the rows that are `sharp`."""
    first_cell, stop_cell = packed.search_start // FOLD, packed.search_stop // FOLD + 1
    zoom = np.zeros(packed.origin.size, np.int64)
    for row in sharp:
        lsf_sigma = packed.lsf_sigma_pixels[first_cell[row] : stop_cell[row]].min()
        zoom[row] = np.ceil(PIXELS_PER_SIGMA / np.sqrt(lsf_sigma**2 + NARROWEST_VARIANCE))
    ends = np.cumsum((stop_cell - first_cell + 2 * MARGIN_CELLS) * zoom)
    offset = (ends - (stop_cell + MARGIN_CELLS) * zoom) * FOLD
    pixels = packed._replace(
        unet_inputs=packed.unet_inputs[:0],
        weight=np.zeros(ends[-1] * FOLD, np.float32),
        weighted_depth=np.zeros(ends[-1] * FOLD, np.float32),
        lsf_sigma_pixels=np.ones(ends[-1], np.float32),
        search_start=packed.search_start * zoom + offset,
        search_stop=packed.search_stop * zoom + offset,
    )
    for row in sharp:
        lsf_sigma = np.repeat(packed.lsf_sigma_pixels[first_cell[row] : stop_cell[row]] * zoom[row], zoom[row])
        pixels.lsf_sigma_pixels[first_cell[row] * zoom[row] + offset[row] // FOLD :][: lsf_sigma.size] = lsf_sigma
    size = packed.weight.size if sharp else 0
    return ZoomedSpectra(
        pixels, zoom, offset, np.ones(size, np.float32), np.zeros(size, np.float32), np.ones(size, np.float32)
    )


def _fill(zoomed: ZoomedSpectra, packed: PackedSpectra, row: int, spectrum: Spectra, continuum: np.ndarray) -> None:
    """Resample one spectrum, divide it by its local continuum, and scale its weights to its local noise."""
    zoom, own = int(zoomed.zoom[row]), slice(packed.search_start[row], packed.search_stop[row])
    edges = np.arange(own.start * zoom, own.stop * zoom + 1) / zoom - packed.origin[row] + packed.shift[row]
    weight, weighted_depth = _resample(
        spectrum.divided_by(continuum_on_pixels(continuum, spectrum.wave, spectrum.z_qso)), edges
    )
    is_hidden = np.repeat(packed.weight[own] == 0, zoom)
    weight[is_hidden] = weighted_depth[is_hidden] = 0

    level, pixels = local_continuum(weight, weighted_depth, zoom), zoomed.pixels
    zoomed.continuum_factor[own] = level[zoom // 2 :: zoom]
    own_zoomed = slice(pixels.search_start[row], pixels.search_stop[row])
    pixels.weight[own_zoomed] = weight * level**2
    pixels.weighted_depth[own_zoomed] = level * (weighted_depth - weight * (1 - level))

    snr = scan_with_filter(zoomed, row, np.arange(own.start, own.stop) + 0.5, TYPICAL_VARIANCE)
    zoomed.noise_scale[own] = _scatter(snr)
    zoomed.typical_snr[own] = snr / zoomed.noise_scale[own]
    for values in (pixels.weight, pixels.weighted_depth):
        values[own_zoomed] /= np.repeat(zoomed.noise_scale[own] ** 2, zoom)


def _resample(normalised: Spectra, edges: np.ndarray) -> np.ndarray:
    """The weight and weighted depth between `edges`, on the unshifted grid. As on the grid, their sums are kept."""
    (flux,), (ivar,) = normalised.flux, normalised.ivar
    is_good = (ivar > 0) & np.isfinite(ivar) & np.isfinite(flux)
    sums = np.zeros((2, flux.size + 1))
    sums[:, 1:][:, is_good] = ivar[is_good], ivar[is_good] * (1 - flux[is_good])
    native_edges = unshifted_pixel(pixel_edges(normalised.wave))
    return np.diff([np.interp(edges, native_edges, values) for values in sums.cumsum(axis=1)]).astype(np.float32)


def _scatter(snr: np.ndarray) -> np.ndarray:
    """The running root mean square of the peaks of emission, which no absorber makes."""
    squares = uniform_filter1d(snr.clip(-MAX_SCATTER_SNR, 0) ** 2, SCATTER_PIXELS)
    share = uniform_filter1d((snr < 0).astype(np.float32), SCATTER_PIXELS)
    return np.sqrt(np.maximum(squares / (share + 1 / SCATTER_PIXELS), MIN_NOISE_SCALE**2))
