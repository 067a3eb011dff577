"""How the lean U-Net learns: from crops of packed mock spectra, with their true lines and troughs marked."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from qsoscan.jit import compiled
from qsoscan.mocks.sightlines import MIN_LINE_SNR, Mocks
from qsoscan.networks.grid import FOLD
from qsoscan.networks.lines import LINE_INPUTS, encode_line_shape, split_outputs
from qsoscan.physics.troughs import TROUGH_LEVEL
from qsoscan.search.inference import Networks
from qsoscan.search.metals.detect.packed import PackedSpectra
from qsoscan.search.preprocess.resample import Gridded, unshifted_pixel
from qsoscan.training import mixture
from qsoscan.training.normalised import normalised_mocks
from qsoscan.training.recipe import Recipe, cross_entropy
from qsoscan.training.supply import Examples

CROP_CELLS = 256
# A weaker line counts as background. From here to MIN_LINE_SNR, it counts as neither line nor background.
MAX_BACKGROUND_SNR = 0.7
# A line's core reaches this many half-widths from its centre, and at least a pixel.
CORE_HALF_WIDTHS = 0.45
# Noise hides the shape of a weak line, so its errors count in proportion to its S/N, up to MAX_SHAPE_WEIGHT.
UNIT_SHAPE_WEIGHT_SNR = 5
MAX_SHAPE_WEIGHT = 2.0
# The weights of the other terms of the loss, against that of finding the cores.
OFFSET_LOSS_WEIGHT = 0.4
WIDTH_LOSS_WEIGHT = 1.6
TROUGH_LOSS_WEIGHT = 0.3
# Sharp spectra have several times as many lines as a survey's, and would take up too much of so small a network.
SHARP_LINE_WEIGHT = 0.5


class Targets(NamedTuple):
    """What the U-Net should give at each pixel, and how much each pixel counts; as arrays or as Keras tensors."""

    is_core: Any
    core_weight: Any
    centre_offset: Any
    log_half_width: Any
    shape_weight: Any
    is_trough: Any
    trough_weight: Any


def recipe(networks: Networks) -> Recipe:
    return Recipe(
        "lines", "lean", mixture.DESCRIPTION, mixture.draw_mixture, partial(_examples, networks), _loss, "Muon",
        learning_rate=3e-3, batch_size=96, uses_per_example=16, pool_size=65536, validation_batches=80,
        sizes_to_tune={"filters": [16, 24, 32, 48], "deep_filters": [16, 32, 48], "fine_layers": [1, 2, 3]},
    )  # fmt: skip


def _examples(networks: Networks, rng: np.random.Generator, mocks: Mocks) -> Examples:
    """Inputs of (crops, 1, CROP_CELLS, LINE_INPUTS), and targets of (crops, fields of Targets, CROP_CELLS, FOLD)."""
    gridded, packed = normalised_mocks(networks, rng, mocks)
    stacked = np.zeros((len(Targets._fields), packed.weight.size), np.float32)
    targets = Targets(*stacked)
    for start, stop in zip(packed.search_start, packed.search_stop, strict=True):
        targets.core_weight[start:stop] = targets.trough_weight[start:stop] = 1
    _mark_troughs(targets, mocks, packed)
    _mark_lines(targets, mocks, gridded, packed)
    for start, stop in zip(packed.search_start[gridded.is_sharp], packed.search_stop[gridded.is_sharp], strict=True):
        targets.core_weight[start:stop] *= SHARP_LINE_WEIGHT
        targets.shape_weight[start:stop] *= SHARP_LINE_WEIGHT

    crops = -(-int(packed.search_stop[-1]) // (CROP_CELLS * FOLD))
    inputs = packed.unet_inputs.reshape(-1, 1, CROP_CELLS, LINE_INPUTS)
    cropped = stacked.reshape(len(stacked), -1, CROP_CELLS, FOLD).transpose(1, 0, 2, 3)
    return inputs[:crops], cropped[:crops].astype(np.float16)


def _mark_troughs(targets: Targets, mocks: Mocks, packed: PackedSpectra) -> None:
    native_pixel = unshifted_pixel(mocks.spectra.wave)
    for row, transmission in enumerate(mocks.outflow_transmission):
        if transmission.min() < TROUGH_LEVEL:
            start, stop = packed.search_start[row], packed.search_stop[row]
            pixel = np.arange(start, stop) + 0.5 - packed.origin[row] + packed.shift[row]
            targets.is_trough[start:stop] = np.interp(pixel, native_pixel, transmission) < TROUGH_LEVEL


def _mark_lines(targets: Targets, mocks: Mocks, gridded: Gridded, packed: PackedSpectra) -> None:
    lines = mocks.lines[np.argsort(mocks.lines["snr"])]  # the strongest are marked last, over the others
    row = lines["row"]
    centre, low, high = (
        gridded.pixel(row, lines[edge]) + packed.origin[row] for edge in ("wave", "wave_min", "wave_max")
    )
    marked = (centre > packed.search_start[row] - FOLD) & (centre < packed.search_stop[row] + FOLD)
    marked &= lines["snr"] >= MAX_BACKGROUND_SNR
    _mark_cores(targets, centre[marked], (high - low)[marked] / 2, lines["snr"][marked])


@compiled
def _mark_cores(targets: Targets, centre: np.ndarray, half_width: np.ndarray, snr: np.ndarray) -> None:
    for line in range(centre.size):
        radius, is_asked_for = max(1.0, CORE_HALF_WIDTHS * half_width[line]), snr[line] >= MIN_LINE_SNR
        for pixel in range(int(np.ceil(centre[line] - radius - 0.5)), int(centre[line] + radius - 0.5) + 1):
            targets.is_core[pixel] = targets.core_weight[pixel] = is_asked_for
            targets.centre_offset[pixel], targets.log_half_width[pixel] = encode_line_shape(
                pixel, centre[line], half_width[line]
            )
            targets.shape_weight[pixel] = (
                is_asked_for * min(snr[line] / UNIT_SHAPE_WEIGHT_SNR, MAX_SHAPE_WEIGHT) / radius
            )


def _loss(targets: Any, outputs: Any) -> Any:
    true, found = Targets(*ops.unstack(ops.cast(targets, "float32"), axis=1)), split_outputs(outputs[:, 0])
    return 100 * ops.mean(
        true.core_weight * cross_entropy(true.is_core, found.core_logit)
        + OFFSET_LOSS_WEIGHT * true.shape_weight * ops.abs(found.centre_offset - true.centre_offset)
        + WIDTH_LOSS_WEIGHT * true.shape_weight * ops.abs(found.log_half_width - true.log_half_width)
        + TROUGH_LOSS_WEIGHT * true.trough_weight * cross_entropy(true.is_trough, found.trough_logit)
    )
