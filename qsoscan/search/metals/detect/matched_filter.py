"""The matched filter: how significant a line of known place and width is.

With pixels of weight w and depth d = 1 - flux / continuum, and a line profile p of unit area,

    equivalent width = sum(p w d) / sum(p^2 w),   sensitivity = 1 / its error = sqrt(sum(p^2 w)),

in pixels, and the S/N is their product. The profile is a biweight, 15 / 16 (1 - (x / reach)^2)^2 / reach, which is
nearly Gaussian, but finite and cheap.
"""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.grid import FOLD
from qsoscan.search.metals.detect.packed import PackedSpectra

# A biweight's reach over its standard deviation: the square root of 7.
REACH_SIGMA = 2.65
# The 5-95% interval of a Gaussian reaches this many sigma to either side.
SIGMAS_PER_HALF_WIDTH = 1.645
# Pixels summed at a time. LLVM would unroll a shorter loop instead of vectorising it.
LANES = 32
LANE_PIXELS = np.arange(LANES, dtype=np.float32)
# Lines filtered at a time, few enough that the work arrays stay in the cache.
BATCH_LINES = 1024


@compiled
def matched_filter(
    packed: PackedSpectra, row: np.ndarray, centre: np.ndarray, intrinsic_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The S/N and sensitivity of lines at the (groups, lines) positions `centre`; zero outside the search range.

    row: (groups,) the spectrum of each group of lines.
    intrinsic_variance: (groups, lines), or (groups, 1) if a group shares it; pixels squared, without the instrument's.
    """
    snr, sensitivity = np.zeros(centre.size, np.float32), np.zeros(centre.size, np.float32)
    lines, varies = centre.shape[1], intrinsic_variance.shape[1] > 1
    # The lines in range are queued, each with the slot in which its results belong.
    slot, pixel = np.empty((2, BATCH_LINES + lines), np.uint32)
    fraction, variance = np.empty((2, BATCH_LINES + lines), np.float32)
    count = 0
    for group in range(row.size):
        start, stop = packed.search_start[row[group]], packed.search_stop[row[group]]
        for line in range(lines):  # with no branch, as half of them are out of range
            place, at = centre[group, line], np.uint64(count)
            slot[at], pixel[at], fraction[at] = group * lines + line, np.int64(place), place - np.int64(place)
            variance[at] = intrinsic_variance[group, np.uint64(line * varies)]
            count += (start <= place) & (place < stop)
        if count >= BATCH_LINES or group == row.size - 1:
            _filter_queue(packed, pixel[:count], fraction, variance, slot, snr, sensitivity)
            count = 0
    return snr.reshape(centre.shape), sensitivity.reshape(centre.shape)


@compiled
def _filter_queue(
    packed: PackedSpectra,
    pixel: np.ndarray,
    fraction: np.ndarray,
    variance: np.ndarray,
    slot: np.ndarray,
    snr: np.ndarray,
    sensitivity: np.ndarray,
) -> None:
    """Fill `snr[slot]` and `sensitivity[slot]` for lines centred at `pixel + fraction`.

    It works in float32, with unsigned indices and in passes, so that the roots and divisions are vectorised too.
    """
    weight, weighted_depth, lsf_sigma_pixels = packed.weight, packed.weighted_depth, packed.lsf_sigma_pixels
    lsf_sigma, inverse_reach, first_x, signal, noise, fetched = np.empty((6, pixel.size), np.float32)
    pixels_before, zero, one = np.empty(pixel.size, np.uint32), np.float32(0), np.float32(1)
    for line in range(pixel.size):
        lsf_sigma[line] = lsf_sigma_pixels[pixel[line] // np.uint32(FOLD)]
    # Place each profile: x runs from -1 to 1 across it.
    for line in range(pixel.size):
        reach = np.float32(REACH_SIGMA) * np.sqrt(variance[line] + lsf_sigma[line] * lsf_sigma[line])
        before = np.int32(reach + np.float32(0.5))
        pixels_before[line], inverse_reach[line] = before, one / reach
        first_x[line] = (np.float32(0.5) - np.float32(before) - fraction[line]) / reach
    # These loads overlap one another, and so bring the pixels into the cache sooner than the sums below would.
    for line in range(pixel.size):
        at = np.uint64(pixel[line]) - np.uint64(pixels_before[line])
        last = at + np.uint64(LANES - 1)
        fetched[line] = weight[at] + weighted_depth[at] + weight[last] + weighted_depth[last]
    # Sum over its pixels, with the profile's peak at one.
    for line in range(pixel.size):
        at, total_signal, total_noise = np.uint64(pixel[line]) - np.uint64(pixels_before[line]), zero, zero
        start, stride = first_x[line], inverse_reach[line]
        while True:
            for lane in range(LANES):
                x = start + LANE_PIXELS[lane] * stride
                profile = one - x * x
                profile = profile * profile if profile > zero else zero
                total_signal += profile * weighted_depth[at + np.uint64(lane)]
                total_noise += profile * profile * weight[at + np.uint64(lane)]
            at, start = at + np.uint64(LANES), start + np.float32(LANES) * stride
            if not start < one:
                break
        signal[line], noise[line] = total_signal, total_noise
    # Turn the sums into the S/N and the sensitivity, in place, and then scatter them.
    for line in range(pixel.size):
        root = np.sqrt(noise[line])
        signal[line] = signal[line] / (root + np.float32(1e-6))
        noise[line] = root * inverse_reach[line] * np.float32(15 / 16)
    for line in range(pixel.size):
        snr[slot[line]], sensitivity[slot[line]] = signal[line], noise[line]
