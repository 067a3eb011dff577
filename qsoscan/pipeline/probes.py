"""Matched filters at chosen places along the strip."""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.layout import FOLD
from qsoscan.pipeline.strip import Strip, compress

# A biweight kernel reaching this many sigma has that variance: it is nearly Gaussian, and finite.
REACH_SIGMA = 2.65
LANES = 16  # sums run over a multiple of this many pixels, so that they are all vector instructions


@compiled
def probe(strip: Strip, row: np.ndarray, centre: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """S/N of lines at (groups, lines) `centre`, and the inverse of their equivalent widths' errors in pixels.

    `row` is each group's spectrum, and `variance` the lines' own, of the shape of `centre`.
    Both results are zero outside the search range.
    """
    weight, weighted_depth, lsf_pixels = strip.weight, strip.weighted_depth, strip.lsf_pixels
    snr, sensitivity = np.zeros(centre.shape, np.float32), np.zeros(centre.shape, np.float32)
    zero, one = np.float32(0), np.float32(1)
    for group in range(row.size):
        start, stop = strip.start[row[group]], strip.stop[row[group]]
        for line in range(centre.shape[1]):
            place = centre[group, line]
            if not start <= place < stop:
                continue
            reach = np.float32(REACH_SIGMA) * np.sqrt(
                np.float32(variance[group, line]) + lsf_pixels[int(place) // FOLD] ** 2
            )
            step, signal, noise = one / reach, zero, zero
            first = int(place - reach + 0.5)
            nearest = np.float32(first + 0.5 - place) * step
            for pixel in range(-((first - int(place + reach + 0.5)) // LANES) * LANES):
                distance = nearest + np.float32(np.int32(pixel)) * step
                kernel = one - distance * distance
                kernel = kernel * kernel if kernel > zero else zero
                signal += kernel * weighted_depth[np.uint64(first) + np.uint64(pixel)]
                noise += kernel * kernel * weight[np.uint64(first) + np.uint64(pixel)]
            snr[group, line] = signal / (np.sqrt(noise) + np.float32(1e-6))
            sensitivity[group, line] = np.sqrt(noise) * step * np.float32(15 / 16)
    return snr, sensitivity


@compiled
def scale_probes(snr: np.ndarray, sensitivity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The results of `probe` as network inputs."""
    flat, scaled = snr.ravel(), np.empty(snr.size, np.float32)
    for index in range(flat.size):
        scaled[index] = np.float32(0.5) * compress(flat[index])
    scaled_sensitivity = np.float32(0.7) * np.sqrt(np.sqrt(sensitivity.ravel()))
    return scaled.reshape(snr.shape), scaled_sensitivity.reshape(snr.shape)
