"""Resampling to the networks' rest-frame grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.cells import Cells, bin_to_cells
from qsoscan.networks.grid import PIXEL_KMS, PIXELS, REST_START
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.rest_grid import SEARCH_GRID
from qsoscan.spectra import LSF_KNOTS, SHARP_SIGMA_KMS, Spectra, pixel_edges, usable_ivar

# A grid pixel takes shares of this many native pixels in one unrolled loop, and of any more in slower ones.
MIN_TAPS = 3
# A spectrum is sharp if it is so at most of these rest wavelengths, since its arms may differ.
SHARPNESS_REST_WAVES = np.array([1300.0, 1550.0, 2000.0])


@dataclass(frozen=True)
class Gridded:
    """Spectra from one or more batches, in order, on (spectra, PIXELS) of the rest-frame grid.

    Each native pixel's inverse variance is shared among the grid pixels that it overlaps, so
    resampling adds no information. Quasar redshifts are rounded to whole pixels, `shift`,
    so that one set of overlaps serves a whole batch.
    """

    batches: Sequence[Spectra]  # on their native pixels
    weight: np.ndarray  # (spectra, PIXELS): inverse variance, which is zero where there are no data
    weighted_flux: np.ndarray  # (spectra, PIXELS): weight times flux
    shift: np.ndarray  # (spectra,)
    z_qso: np.ndarray  # (spectra,)
    lsf_sigma_kms: np.ndarray  # (spectra, LSF_KNOTS)

    def __len__(self) -> int:
        return len(self.shift)

    @cached_property
    def is_sharp(self) -> np.ndarray:
        """(spectra,): whether each resolves metal lines better than this grid does."""
        knot = np.searchsorted(LSF_KNOTS[:-1], np.outer(1 + self.z_qso, SHARPNESS_REST_WAVES))
        return (np.take_along_axis(self.lsf_sigma_kms, knot, axis=1) < SHARP_SIGMA_KMS).mean(axis=1) > 0.5

    def observed_wave(self, row: np.ndarray, pixel: np.ndarray) -> np.ndarray:
        """The wavelength, in Angstrom, of a position on the grid of each spectrum `row`."""
        return REST_START * np.exp((pixel + self.shift[row]) * (PIXEL_KMS / C_KMS))

    def pixel(self, row: np.ndarray | int, wave: np.ndarray) -> np.ndarray:
        """The position of an observed wavelength on the grid of each spectrum `row`."""
        return unshifted_pixel(wave) - self.shift[row]

    def batch_rows(self) -> list[tuple[Spectra, slice]]:
        """Each batch, with the rows that it fills."""
        stops = np.cumsum([len(batch) for batch in self.batches])
        return [(batch, slice(stop - len(batch), stop)) for batch, stop in zip(self.batches, stops, strict=True)]


def unshifted_pixel(wave: np.ndarray) -> np.ndarray:
    """Position of observed wavelengths on the grid of a quasar at redshift zero."""
    return SEARCH_GRID.unshifted_pixel(wave)


def to_grid(batches: Sequence[Spectra]) -> Gridded:
    """Resample the batches to their quasars' rest frames, conserving the sums of weight and of weighted flux."""
    z_qso = np.concatenate([batch.z_qso for batch in batches])
    shift = SEARCH_GRID.redshift_shift(z_qso)
    weight, weighted_flux = np.empty((2, z_qso.size, PIXELS), np.float32)
    lsf_sigma_kms = np.concatenate([batch.lsf_sigma_kms for batch in batches])
    gridded = Gridded(batches, weight, weighted_flux, shift, z_qso, lsf_sigma_kms)
    for batch, rows in gridded.batch_rows():
        overlaps = _overlaps(unshifted_pixel(pixel_edges(batch.wave)))
        _resample(batch.flux, batch.ivar, *overlaps, shift[rows], weight[rows], weighted_flux[rows])
    return gridded


def to_cells(gridded: Gridded) -> Cells:
    return bin_to_cells(gridded.weight, gridded.weighted_flux)


@compiled
def _overlaps(edges: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
    """How native pixels with these `edges`, on the unshifted grid, are shared among the grid's pixels.

    Returns the first grid pixel that they touch; for each grid pixel from there on, the first native pixel that it
    overlaps; and its (grid pixels, taps) shares of that native pixel and the next few.
    """
    origin = int(np.floor(edges[0]))
    count = int(np.ceil(edges[-1])) - origin
    first = np.empty(count + 1, np.uint32)
    native = 0
    for pixel in range(count + 1):
        while native < edges.size - 2 and edges[native + 1] <= origin + pixel:
            native += 1
        first[pixel] = native
    shares = np.zeros((count, max(np.max(first[1:] - first[:-1]) + 1, MIN_TAPS)), np.float32)
    for pixel in range(count):
        for native in range(first[pixel], first[pixel + 1] + 1):
            overlap = min(edges[native + 1], origin + pixel + 1) - max(edges[native], origin + pixel)
            shares[pixel, native - first[pixel]] = max(overlap, 0.0) / (edges[native + 1] - edges[native])
    return origin, first, shares


@compiled
def _resample(
    flux: np.ndarray,
    ivar: np.ndarray,
    origin: int,
    first: np.ndarray,
    shares: np.ndarray,
    shift: np.ndarray,
    weight: np.ndarray,
    weighted_flux: np.ndarray,
) -> None:
    """Fill `weight` and `weighted_flux` for one batch, given the results of `_overlaps`."""
    count, taps = shares.shape
    native_weight = np.zeros(flux.shape[1] + taps, np.float32)
    native_flux = np.zeros(flux.shape[1] + taps, np.float32)
    for row in range(len(flux)):
        for native in range(flux.shape[1]):
            usable = usable_ivar(flux[row, native], ivar[row, native])
            native_weight[native] = usable
            native_flux[native] = usable * flux[row, native] if usable > 0 else np.float32(0)
        offset = origin - shift[row]
        start = min(max(offset, 0), PIXELS)
        stop = min(max(offset + count, start), PIXELS)
        weight[row, :start] = weighted_flux[row, :start] = weight[row, stop:] = weighted_flux[row, stop:] = 0
        source, share = first[start - offset : stop - offset], shares[start - offset : stop - offset]
        weight_out, flux_out = weight[row, start:stop], weighted_flux[row, start:stop]
        for pixel in range(stop - start):
            at = np.uint64(source[pixel])  # unsigned, so that numba adds no check for a negative index
            total_weight = total_flux = np.float32(0)
            for tap in range(MIN_TAPS):
                total_weight += share[pixel, tap] * native_weight[at + np.uint64(tap)]
                total_flux += share[pixel, tap] * native_flux[at + np.uint64(tap)]
            weight_out[pixel], flux_out[pixel] = total_weight, total_flux
        for tap in range(MIN_TAPS, taps):
            for pixel in range(stop - start):
                weight_out[pixel] += share[pixel, tap] * native_weight[np.uint64(source[pixel] + tap)]
                flux_out[pixel] += share[pixel, tap] * native_flux[np.uint64(source[pixel] + tap)]
