"""Finding BALs: the U-Net marks the C IV troughs, and the normalised flux gives their indices."""

from typing import NamedTuple

import numpy as np

from qsoscan.catalog.schema import TABLES
from qsoscan.jit import compiled
from qsoscan.networks.grid import PIXEL_KMS
from qsoscan.networks.lines import trough_logit
from qsoscan.physics.troughs import MAX_INDEX_KMS, MAX_OUTFLOW_KMS, Trough, measure_troughs
from qsoscan.search.bal.fast_troughs import INFALL_PIXELS, MIN_FAST_WIDTH_KMS, civ_part, is_unambiguous
from qsoscan.search.bal.outflow_range import (
    SMOOTHING_PIXELS,
    OutflowRange,
    outflow_range,
    reaches_trough_logit,
    runs_of,
    smoothed_transmission,
)
from qsoscan.search.bal.tellurics import is_telluric
from qsoscan.search.config import BalConfig
from qsoscan.search.metals.detect.packed import PackedSpectra
from qsoscan.search.preprocess.resample import Gridded


class Bals(NamedTuple):
    rows: np.ndarray  # of `bals`, one for each trough
    searched: np.ndarray  # (spectra,): whether any of the velocities that the indices count is covered

    def total(self, index: str) -> np.ndarray:
        """Each spectrum's `ai` or `bi` in km/s, summed over its troughs; NaN if it was not searched."""
        return np.where(self.searched, np.bincount(self.rows["spectrum"], self.rows[index], self.searched.size), np.nan)


def find_bals(gridded: Gridded, packed: PackedSpectra, outputs: np.ndarray, config: BalConfig) -> Bals:
    """Measure the troughs in the U-Net's `outputs`, in order of spectrum and then of wavelength.

    A trough is a run of pixels whose smoothed logit passes `config.edge_logit`, and which is likely or significant.
    One that is too fast for either index has the `index` HV, for high velocity.
    """
    outflow = outflow_range(gridded, packed)
    spectrum, troughs = _find_troughs(
        packed, outputs, outflow, config.edge_logit, config.min_peak_logit, config.clear_sigma
    )
    columns = dict(zip(Trough._fields, np.reshape(troughs, (-1, len(Trough._fields))).T, strict=True))
    index = np.select([columns["bi"] > 0, columns["ai"] > 0], [b"BI", b"AI"], b"HV")
    rows = TABLES["bals"].rows(len(troughs), spectrum=spectrum, index=index, **columns)
    return Bals(rows[~is_telluric(gridded, rows)], outflow.stop > outflow.index_start)


@compiled
def _find_troughs(
    packed: PackedSpectra,
    outputs: np.ndarray,
    outflow: OutflowRange,
    edge_logit: float,
    min_peak_logit: float,
    clear_sigma: float,
) -> tuple[list[int], list[Trough]]:
    spectra, troughs = [], []
    for spectrum, start in enumerate(outflow.start):
        if not reaches_trough_logit(outputs, start, outflow.stop[spectrum], edge_logit):
            continue
        # Redward of C IV no trough is listed, but one there has its Si IV among the fast troughs.
        stop = min(outflow.stop[spectrum] + INFALL_PIXELS, packed.search_stop[spectrum])
        marked = _marked(outputs, start, stop, edge_logit)
        at_rest, fast_pixels = outflow.civ_at_rest[spectrum] - start, outflow.index_start[spectrum] - start
        unambiguous = is_unambiguous(marked, packed.weight[start:stop], fast_pixels)
        for run in runs_of(marked[: outflow.stop[spectrum] - start], 1):
            low, high = civ_part(packed, start, run, unambiguous, fast_pixels)
            pixels = slice(start + low, start + high)
            # Only the network can tell a fast trough from the narrow lines that crowd there.
            is_clear = low >= fast_pixels and packed.weighted_depth[pixels].sum() > clear_sigma * np.sqrt(
                packed.weight[pixels].sum()
            )
            if not (is_clear or reaches_trough_logit(outputs, start + low, start + high, min_peak_logit)):
                continue
            edges_kms = (at_rest - np.arange(low, high + 1)) * PIXEL_KMS
            transmission = smoothed_transmission(packed, start + low, start + high)
            indices = measure_troughs(edges_kms, transmission, marked[low:high])
            v_min, v_max = max(edges_kms[-1], 0.0), min(edges_kms[0], MAX_OUTFLOW_KMS)
            if indices or (v_max > MAX_INDEX_KMS and v_max - v_min >= MIN_FAST_WIDTH_KMS):
                ai, bi = (indices[0].ai, indices[0].bi) if indices else (0.0, 0.0)
                spectra.append(spectrum)
                troughs.append(Trough(v_min, v_max, ai, bi))
    return spectra, troughs


@compiled
def _marked(outputs: np.ndarray, start: int, stop: int, edge_logit: float) -> np.ndarray:
    """Whether the smoothed log odds of a trough pass `edge_logit`, in each of these pixels."""
    marked = np.empty(stop - start, np.bool_)
    logit = np.zeros(marked.size + 2 * SMOOTHING_PIXELS, np.float32)
    for index in range(marked.size):
        logit[index + SMOOTHING_PIXELS] = trough_logit(outputs, start + index) - edge_logit
    for index in range(marked.size):
        total = np.float32(0)
        for offset in range(2 * SMOOTHING_PIXELS + 1):
            total += logit[index + offset]
        marked[index] = total > 0
    return marked
