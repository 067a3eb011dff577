"""Finding DLAs: the network proposes the peaks of its probability, and a fit to the pixels decides."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from qsoscan.networks.dlas import LOGIT, Estimates, decode_cores, decode_dlas, encode_inputs
from qsoscan.networks.grid import FOLD, PIXEL_KMS
from qsoscan.physics.atomic import C_KMS, LYMAN_SERIES
from qsoscan.search.config import DlaConfig
from qsoscan.search.continuum.fit import Continuum
from qsoscan.search.coverage import Coverage, dla_coverage
from qsoscan.search.dla.bins import CORE_KMS_AT_20, GRID_START_KMS, Sightlines, sightlines_of
from qsoscan.search.dla.mean_depth import SEARCHED_CELLS, searchable_weight
from qsoscan.search.dla.measure import Candidates, measure_dlas
from qsoscan.search.inference import Networks
from qsoscan.search.prepare import Prepared

# A system's Ly-beta lies this far from its Ly-alpha, and has the wings of a Ly-alpha of this much less column.
BETA_KMS = C_KMS * np.log(LYMAN_SERIES[1, 0] / LYMAN_SERIES[0, 0])
BETA_DEX = 1.39  # a wing's depth goes as f gamma wavelength^2
# The forest, and the network's errors, can make it seem this much stronger.
BETA_SLACK_DEX = 0.35


class Dlas(NamedTuple):
    rows: np.ndarray  # of `dlas`, in order of spectrum and redshift: those likely enough to be divided out
    coverage: Coverage
    candidates: Candidates  # all that the network proposed,
    standing: np.ndarray  # the indices of those that the fit leaves, for dla/context.py to finish,
    standing_rows: np.ndarray  # and their rows
    sightlines: Sightlines


def find_dlas(networks: Networks, prepared: Prepared, continuum: Continuum) -> Dlas:
    """Find and measure a chunk's DLAs. This comes before the other searches, which need their wings divided out."""
    searchable = searchable_weight(prepared)
    coverage, sightlines = dla_coverage(prepared.gridded, searchable), sightlines_of(prepared.gridded, continuum.flux)
    candidates = _propose(networks, prepared, continuum, np.flatnonzero(coverage.searched), searchable)
    count = candidates.spectrum.size
    rows, kept = measure_dlas(sightlines, candidates, np.arange(count), np.full(count, np.nan), prepared.config.dlas)
    likely = rows.compress(kept & (rows["probability"] > prepared.config.dlas.min_probability))
    return Dlas(likely, coverage, candidates, np.flatnonzero(kept), rows.compress(kept), sightlines)


def _propose(
    networks: Networks, prepared: Prepared, continuum: Continuum, searched: np.ndarray, searchable: np.ndarray
) -> Candidates:
    """The peaks in the spectra `searched` that are likely and strong enough, and centred on a `searchable` cell."""
    gridded, config = prepared.gridded, prepared.config.dlas
    inputs = encode_inputs(
        gridded.weight, gridded.weighted_flux, prepared.cells, continuum.flux, gridded.shift, searched
    )
    index, peaks = _find_peaks(networks.infer("dlas", inputs)[:, 0], config.min_candidate_probability)
    spectrum, cell = searched[index], (peaks.pixel // FOLD).astype(int)

    kept = (peaks.probability > config.min_candidate_probability) & (peaks.log_nhi >= config.min_candidate_log_nhi)
    kept &= (cell >= 0) & (cell < SEARCHED_CELLS)
    kept[kept] = searchable[spectrum[kept], cell[kept]] > 0
    kept[_duplicates(spectrum, peaks, kept, config.min_separation_kms)] = False
    position = GRID_START_KMS + PIXEL_KMS * (peaks.pixel + gridded.shift[spectrum])
    columns = position, PIXEL_KMS * peaks.pixel_err, peaks.log_nhi, peaks.log_nhi_err, peaks.probability
    kept[kept] = ~_is_ly_beta(spectrum[kept], position[kept], peaks.log_nhi[kept], config.min_separation_kms)
    return _join_halves(Candidates(spectrum[kept], *(column[kept].astype(float) for column in columns)), config)


def _find_peaks(outputs: np.ndarray, min_probability: float) -> tuple[np.ndarray, Estimates]:
    """The row of `outputs` in which each local maximum lies, and the DLA that it points to."""
    # Half the limit, because a DLA's probability may be shared between two steps.
    is_high = outputs[..., LOGIT] > logit(min_probability / 2)
    rows = np.flatnonzero(is_high.any(axis=1))  # most spectra need no decoding
    outputs = outputs[rows]
    cores = decode_cores(outputs)
    index, step = np.nonzero(is_high[rows] & (cores.here > cores.before) & (cores.here >= cores.after))
    return rows[index], decode_dlas(outputs, cores, index, step)


def _duplicates(spectrum: np.ndarray, peaks: Estimates, kept: np.ndarray, min_separation_kms: float) -> np.ndarray:
    """The less likely of each two kept peaks that point to one place."""
    is_close = (np.diff(spectrum) == 0) & (np.diff(peaks.pixel) * PIXEL_KMS < min_separation_kms)
    first = np.flatnonzero(is_close & kept[1:] & kept[:-1])
    return first + (peaks.probability[first + 1] < peaks.probability[first])


def _is_ly_beta(spectrum: np.ndarray, position: np.ndarray, log_nhi: np.ndarray, reach_kms: float) -> np.ndarray:
    """Whether each candidate is no more than the Ly-beta of another."""
    is_there = (spectrum[:, None] == spectrum) & (np.abs(position[:, None] - position - BETA_KMS) < reach_kms)
    return (is_there & (log_nhi[:, None] < log_nhi - BETA_DEX + BETA_SLACK_DEX)).any(axis=1)


def _join_halves(found: Candidates, config: DlaConfig) -> Candidates:
    """Make one of neighbours that share a black core, unless both are sure. The network often splits a strong DLA."""
    column = 10 ** (found.log_nhi - 20)
    is_half = (np.diff(found.spectrum) == 0) & (
        np.diff(found.position) < CORE_KMS_AT_20 * np.sqrt(column[1:] + column[:-1])
    )
    is_half &= np.minimum(found.probability[1:], found.probability[:-1]) < config.sure_probability
    if not is_half.any():
        return found
    first = np.flatnonzero(np.append(True, ~is_half))
    total = np.add.reduceat(column, first)
    position, position_err, log_nhi_err = (
        np.add.reduceat(column * values, first) / total
        for values in (found.position, found.position_err, found.log_nhi_err)
    )
    probability = 1 - np.multiply.reduceat(1 - found.probability, first)
    joined = Candidates(found.spectrum[first], position, position_err, 20 + np.log10(total), log_nhi_err, probability)
    # The others are copied, so that their last digits do not depend on the rest of the chunk.
    is_alone = np.diff(first, append=column.size) == 1
    return Candidates(*(np.where(is_alone, old[first], new) for old, new in zip(found, joined, strict=True)))
