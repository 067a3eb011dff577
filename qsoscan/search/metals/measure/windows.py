"""The window over which each feature is summed, and the local continuum that its flanks show."""

from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.grid import FOLD
from qsoscan.networks.lines import CORE_LOGIT, TROUGH_LOGIT
from qsoscan.search.metals.detect.packed import PackedSpectra
from qsoscan.search.metals.detect.zoomed import ZoomedSpectra

# A window starts this far to either side, which holds 99% of a Gaussian.
WINDOW_HALF_WIDTHS = 1.55
# Strong systems have outlying clouds, so it then grows in steps of this many pixels,
GROWTH_PIXELS = 2
# while the step absorbs this significantly. A lower bar would catch more clouds, and more noise.
GROWTH_SIGMA = 1.6
MAX_GROWTH_STEPS = 4

# The reach of a flank. Longer ones are less noisy, but follow the continuum less closely.
FLANK_PIXELS = 56
# Inside a BAL trough, the light that a line absorbs changes much faster.
TROUGH_FLANK_PIXELS = 7
# Outside troughs, a flank leaves out pixels this far from the continuum,
FLANK_CLIP_SIGMA = 3.0
# and those to which the U-Net gives these log odds of a line.
FLANK_MAX_CORE_LOGIT = -1.0
# The fitted continuum counts as a measurement of this fractional error, which the flanks must beat to overrule it.
FITTED_CONTINUUM_ERROR = 0.1
# The local continuum is kept above zero, as the flux is divided by it.
MIN_CONTINUUM_FACTOR = 0.1
# Its fractional error besides the noise of the flanks, outside and inside troughs.
ERROR_FLOOR = 0.003
TROUGH_ERROR_FLOOR = 0.06
# Flanks also hold lines too weak to see, and miss what the continuum does between them.
FLANK_ERROR_FACTOR = 2.0
# A sharp spectrum's local continuum rests on the pixels about this near, and has this error besides their noise.
LOCAL_PIXELS, LOCAL_ERROR_FLOOR = 6, 0.0015


class Flanks(NamedTuple):
    """What the pixels around each window show. All are (features,)."""

    continuum_factor: np.ndarray  # the local continuum over the fitted one
    continuum_error: np.ndarray  # its fractional error
    excess_variance: np.ndarray  # the mean weight of the window and flanks, over that of the window alone


def choose_windows(packed: PackedSpectra, centre: np.ndarray, half_width: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and stop of each feature's window, for features in order along the packed pixels.

    Windows that would overlap are cut at the point which is equally many half-widths from both centres.
    """
    start = _grow(packed, centre - WINDOW_HALF_WIDTHS * half_width, -1)
    stop = _grow(packed, centre + WINDOW_HALF_WIDTHS * half_width, 1)
    between = centre[:-1] + np.diff(centre) * half_width[:-1] / (half_width[:-1] + half_width[1:])
    stop[:-1], start[1:] = np.minimum(stop[:-1], between), np.maximum(start[1:], between)
    return start, stop


@compiled
def _grow(packed: PackedSpectra, edges: np.ndarray, direction: int) -> np.ndarray:
    """Move `edges`, in place, to the blue (-1) or the red (1) while the pixels beyond them absorb."""
    weights, weighted_depths = packed.weight, packed.weighted_depth
    for line in range(edges.size):
        for _ in range(MAX_GROWTH_STEPS):
            first = int(edges[line] + 0.5) + min(direction * GROWTH_PIXELS, 0)
            weight = weighted_depth = 0.0
            for step in range(GROWTH_PIXELS):
                weight += weights[first + step]
                weighted_depth += weighted_depths[first + step]
            if weighted_depth <= GROWTH_SIGMA * np.sqrt(weight):
                break
            edges[line] += direction * GROWTH_PIXELS
    return edges


@compiled
def read_flanks(
    packed: PackedSpectra, unet_outputs: np.ndarray, start: np.ndarray, stop: np.ndarray, in_trough: np.ndarray
) -> Flanks:
    """Correct the continuum at each window by the mean depth of the unabsorbed pixels around it.

    The continuum was fitted before the lines were known, and sags a little under each. Their flanks do not.
    Pixels count by their weight, times a taper that falls from one at the window to zero at the flank's end.
    """
    weights, weighted_depths = packed.weight, packed.weighted_depth
    outside_windows = np.ones(weights.size, np.bool_)
    for line in range(start.size):
        outside_windows[int(start[line]) - 1 : int(stop[line]) + 2] = False
    factor, error, excess_variance = np.empty((3, start.size))
    zero, one, prior_weight = np.float32(0), np.float32(1), np.float32(FITTED_CONTINUUM_ERROR**-2)
    for line in range(start.size):
        first, last, troughed = int(start[line]), int(stop[line]) + 1, in_trough[line]
        reach = TROUGH_FLANK_PIXELS if troughed else FLANK_PIXELS
        total_weight, total_depth, depth_variance, nearby_weight = prior_weight, zero, prior_weight, zero
        for cell in range((first - reach) // FOLD, (last + reach - 1) // FOLD + 1):
            before, after = np.float32(first - cell * FOLD), np.float32(cell * FOLD - last + 1)
            for offset in range(FOLD):  # a whole cell at a time, in float32 and with no branch, which vectorises
                pixel, place = np.uint64(cell * FOLD + offset), np.uint64(cell)
                weight, weighted_depth = weights[pixel], weighted_depths[pixel]
                unabsorbed = (
                    (unet_outputs[place, TROUGH_LOGIT + offset] <= zero)
                    & (unet_outputs[place, CORE_LOGIT + offset] <= np.float32(FLANK_MAX_CORE_LOGIT))
                    & (weighted_depth * weighted_depth <= np.float32(FLANK_CLIP_SIGMA**2) * weight)
                )
                distance = max(before - np.float32(offset), after + np.float32(offset))
                near = np.float32(distance <= np.float32(reach))
                usable = np.float32(outside_windows[pixel] & (troughed | unabsorbed))
                taper = near * usable * (one - distance / np.float32(reach))
                total_weight += taper * weight
                total_depth += taper * weighted_depth
                depth_variance += taper * taper * weight
                nearby_weight += near * weight
        factor[line] = max(float(1 - total_depth / total_weight), MIN_CONTINUUM_FACTOR)
        floor = TROUGH_ERROR_FLOOR if troughed else ERROR_FLOOR
        error[line] = FLANK_ERROR_FACTOR * np.sqrt(floor**2 + depth_variance / total_weight**2) / factor[line]
        own_weight = zero
        for inside in range(first, last):
            own_weight += weights[np.uint64(inside)]
        excess_variance[line] = nearby_weight / (last - first + 2 * reach) / (own_weight / (last - first) + 1e-9)
    return Flanks(factor, error, excess_variance)


def adopt_local_continuum(
    flanks: Flanks, packed: PackedSpectra, zoomed: ZoomedSpectra, centre: np.ndarray, is_sharp: np.ndarray
) -> None:
    """In `flanks`, give the features of sharp spectra the continuum against which they were found."""
    pixel = centre[is_sharp].astype(np.int64)
    nearby_weight = packed.weight[pixel[:, None] + np.arange(-LOCAL_PIXELS, LOCAL_PIXELS + 1)].sum(axis=1)
    error = np.sqrt(LOCAL_ERROR_FLOOR**2 + 1 / (nearby_weight + FITTED_CONTINUUM_ERROR**-2))
    flanks.continuum_factor[is_sharp] = np.maximum(zoomed.continuum_factor[pixel], MIN_CONTINUUM_FACTOR)
    flanks.continuum_error[is_sharp] = error / flanks.continuum_factor[is_sharp]
