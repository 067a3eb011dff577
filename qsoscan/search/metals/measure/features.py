"""Measuring each feature: its equivalent width, centre, width and optical depth, with their errors."""

import numpy as np

from qsoscan.networks.grid import CELLS, FOLD, PIXEL_KMS
from qsoscan.physics.atomic import C_KMS
from qsoscan.search.metals.detect.packed import PackedSpectra, lsf_sigma_at
from qsoscan.search.metals.detect.zoomed import ZoomedSpectra
from qsoscan.search.metals.measure.pixels import WindowPixels, Windows, read_windows
from qsoscan.search.metals.measure.sums import WindowSums, sum_windows
from qsoscan.search.metals.measure.windows import adopt_local_continuum, choose_windows, read_flanks
from qsoscan.search.preprocess.resample import Gridded

# Below this S/N a centroid is noisier than the networks' estimate of the centre, and gives way to it.
CENTROID_SNR = 8.0
# On an emission line the continuum errs by this share of its departure from a chord,
BEND_ERROR = 0.2
# which is drawn between the cells this far to either side.
BEND_CELLS = 4
# A line is a blend when it is expected to make less than this much of its feature.
MIN_UNBLENDED_SHARE = 0.88

# Positions are in pixels of the spectrum's own rest-frame grid. Equivalent widths are velocities, c W / wavelength.
MEASUREMENT = np.dtype(
    [
        ("window_start", "f8"),
        ("window_stop", "f8"),
        ("centre", "f8"),
        ("wave", "f8"),  # the centre in observed Angstrom
        ("ew_kms", "f8"),  # of the whole window
        ("ew_err_kms", "f8"),  # from the noise of its pixels alone
        ("continuum_err_kms", "f8"),  # the error of `ew_kms` from that of the continuum
        ("tau_kms", "f8"),  # the integral of the apparent optical depth
        ("tau_err_kms", "f8"),
        ("intrinsic_variance_kms2", "f8"),  # the second moment, without the instrument's
        ("masked_share", "f8"),  # of the line, which has been filled in
        ("excess_variance", "f8"),  # of its pixels, over that of the pixels around
        ("is_cut", "?"),  # whether a neighbour's window starts within its half-width
    ],
    align=True,
)


def measure_features(
    gridded: Gridded,
    continuum: np.ndarray,
    packed: PackedSpectra,
    zoomed: ZoomedSpectra,
    unet_outputs: np.ndarray,
    primaries: np.ndarray,
) -> tuple[np.ndarray, WindowPixels]:
    """Each feature's MEASUREMENT and pixels, from its primary ASSIGNMENT and the (spectra, CELLS) `continuum`."""
    # Copies, as the compiled loops want contiguous arrays.
    row, centre, half_width, in_trough = (
        primaries[name].copy() for name in ("row", "centre", "half_width", "in_trough")
    )
    start, stop = choose_windows(packed, centre, half_width)
    flanks = read_flanks(packed, unet_outputs, start, stop, in_trough)
    if (is_sharp := zoomed.zoom[row] > 0).any():
        adopt_local_continuum(flanks, packed, zoomed, centre, is_sharp)
    origin = packed.origin[row]
    windows = Windows(row, start - origin, stop - origin, centre - origin, half_width, flanks.continuum_factor)
    pixels = read_windows(gridded, continuum, windows)
    sums = sum_windows(pixels, windows)

    measured = np.zeros(row.size, MEASUREMENT)
    measured["window_start"], measured["window_stop"] = windows.start, windows.stop
    measured["centre"] = _best_centre(windows, sums)
    measured["wave"] = gridded.observed_wave(row, measured["centre"])
    measured["ew_kms"], measured["ew_err_kms"] = sums.ew_kms, sums.ew_err_kms
    measured["continuum_err_kms"] = _continuum_error_kms(continuum, windows, sums, flanks.continuum_error, is_sharp)
    measured["tau_kms"], measured["tau_err_kms"] = sums.tau_kms, sums.tau_err_kms
    measured["intrinsic_variance_kms2"] = (
        np.maximum(sums.variance - lsf_sigma_at(packed, centre) ** 2, 0) * PIXEL_KMS**2
    )
    measured["masked_share"], measured["excess_variance"] = sums.masked_share, flanks.excess_variance
    measured["is_cut"] = np.minimum(stop - centre, centre - start) < half_width
    return measured, pixels


def feature_shares(assignments: np.ndarray) -> np.ndarray:
    """The part of its feature that each assigned line makes, in proportion to the S/N that the judge expects."""
    feature, snr = assignments["feature"], assignments["expected_snr"]
    return snr / np.bincount(feature, snr)[feature]


def to_angstrom(width_kms: np.ndarray, wave: np.ndarray) -> np.ndarray:
    return width_kms / C_KMS * wave


def _best_centre(windows: Windows, sums: WindowSums) -> np.ndarray:
    """The networks' centre, moved towards the centroid by S/N^2 / (S/N^2 + CENTROID_SNR^2)."""
    weight = np.maximum(sums.ew_kms, 0) ** 2 / (sums.ew_kms**2 + (CENTROID_SNR * sums.ew_err_kms) ** 2)
    return windows.centre + weight * (sums.centroid.clip(windows.start, windows.stop) - windows.centre)


def _continuum_error_kms(
    continuum: np.ndarray, windows: Windows, sums: WindowSums, flank_error: np.ndarray, follows_bends: np.ndarray
) -> np.ndarray:
    """The continuum's fractional error, from the flanks and from its bend, times the light left in the window."""
    row, cell = windows.row, (windows.centre // FOLD).astype(np.int64).clip(BEND_CELLS, CELLS - 1 - BEND_CELLS)
    bend = (continuum[row, cell - BEND_CELLS] + continuum[row, cell + BEND_CELLS]) / (2 * continuum[row, cell]) - 1
    light_kms = np.maximum((windows.stop - windows.start) * PIXEL_KMS - sums.ew_kms, 0)
    return np.sqrt(flank_error**2 + (BEND_ERROR * bend * ~follows_bends) ** 2) * light_kms
