"""Troughs that the flux shows beyond doubt, though the U-Net missed them."""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.grid import PIXEL_KMS
from qsoscan.networks.lines import set_trough_logit
from qsoscan.physics.troughs import TROUGH_LEVEL
from qsoscan.search.bal.outflow_range import (
    OutflowRange,
    outflow_range,
    reaches_trough_logit,
    runs_of,
    smoothed_transmission,
)
from qsoscan.search.bal.tellurics import width_clear_of_bands_kms
from qsoscan.search.config import BalConfig
from qsoscan.search.metals.detect.packed import PackedSpectra
from qsoscan.search.preprocess.resample import Gridded


def mark_wide_troughs(gridded: Gridded, packed: PackedSpectra, outputs: np.ndarray, config: BalConfig) -> np.ndarray:
    """Change the U-Net's `outputs` in place to mark any unbroken absorption that is wide, deep and significant.

    The metal search then treats such a trough like any other, and does not take it for a row of doublets.
    It must reach the velocities of the indices, as the faster ones are shared with Si IV.
    """
    runs = _missed_troughs(
        packed, outputs, outflow_range(gridded, packed), config.wide_kms, config.wide_depth, config.wide_sigma,
        config.min_peak_logit,
    )  # fmt: skip
    for row, start, stop in runs:
        wave = gridded.observed_wave(np.array(row), np.array([start, stop]) - packed.origin[row])
        if width_clear_of_bands_kms(wave[:1], wave[1:], config.wide_depth / 2)[0] >= config.wide_kms:
            set_trough_logit(outputs, start, stop, 2 * config.min_peak_logit)
    return outputs


@compiled
def _missed_troughs(
    packed: PackedSpectra,
    outputs: np.ndarray,
    outflow: OutflowRange,
    min_width_kms: float,
    min_depth: float,
    min_sigma: float,
    marked_logit: float,
) -> list[tuple[int, int, int]]:
    """The spectrum, start and stop of each run below TROUGH_LEVEL that passes the limits and is not marked yet."""
    runs, min_pixels = [], int(np.ceil(min_width_kms / PIXEL_KMS))
    for spectrum, start in enumerate(outflow.start):
        stop = outflow.stop[spectrum]
        if not _may_have_trough(packed, outflow.index_start[spectrum], stop, min_pixels):
            continue
        for low, high in runs_of(smoothed_transmission(packed, start, stop) < np.float32(TROUGH_LEVEL), min_pixels):
            if start + high > outflow.index_start[spectrum]:
                first, last = start + low, start + high
                weight, depth = packed.weight[first:last].sum(), packed.weighted_depth[first:last].sum()
                is_clear = depth > max(min_depth * weight, min_sigma * np.sqrt(weight))
                if is_clear and not reaches_trough_logit(outputs, first, last, marked_logit):
                    runs.append((spectrum, first, last))
    return runs


@compiled
def _may_have_trough(packed: PackedSpectra, start: int, stop: int, width_pixels: int) -> bool:
    """A quick look: wherever it lies, a trough covers two whole blocks of a third of its width, and both absorb."""
    weights, depths, block_pixels = packed.weight, packed.weighted_depth, max(width_pixels // 3, 1)
    absorbing_blocks = 0
    for block in range(start, stop - block_pixels + 1, block_pixels):
        excess = np.float32(0)
        for offset in range(block_pixels):
            pixel = np.uint64(block + offset)  # unsigned, so that numba adds no check for a negative index
            excess += depths[pixel] - np.float32(1 - TROUGH_LEVEL) * weights[pixel]
        absorbing_blocks = absorbing_blocks + 1 if excess > 0 else 0
        if absorbing_blocks == 2:
            return True
    return False
