"""A candidate's redshift, column and probability, from the fit and the network together.

The two see the same pixels, but err differently. The network has learned the blends and troughs that mislead a fit;
the fit is not drawn towards the commoner columns, and corrects the continuum.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from qsoscan.catalog.schema import TABLES
from qsoscan.networks.dlas import MIN_LOG_NHI
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.components import redshift_of
from qsoscan.search.config import DlaConfig
from qsoscan.search.dla.bins import Sightlines
from qsoscan.search.dla.fit import Fits, Starts, fit_dlas

# The constants here give the least scatter, and errors that hold, on mocks of three surveys at S/N 2 to 30.
# The fit's share of the result. The network's error and the fit's grow together, so one share serves at every S/N.
FIT_SHARE = 0.8
# Other gas can only widen a trough. So the fit may exceed the network by only this many dex, plus these multiples of
# its own error and of the share by which it raised the continuum.
MAX_EXCESS_DEX, EXCESS_PER_ERROR, EXCESS_PER_CONTINUUM = 0.03, 2.5, 0.6
# A result's error is this share of the two errors in quadrature, with this floor for the column.
ERROR_SHARE, MIN_LOG_NHI_ERR = 0.65, 0.018
# The fit's prior on the position is this many times as wide as the network's error, and this many km/s more.
POSITION_SLACK, POSITION_SLACK_KMS = 2.0, 30.0
# How far the centre of the low ions' absorption lies from that of the hydrogen.
METAL_SCATTER_KMS = 40.0


class Candidates(NamedTuple):
    """What the network proposes, in order of spectrum and redshift."""

    spectrum: np.ndarray
    position: np.ndarray  # km/s, as in physics/components.py
    position_err: np.ndarray
    log_nhi: np.ndarray
    log_nhi_err: np.ndarray
    probability: np.ndarray


def measure_dlas(
    sightlines: Sightlines, candidates: Candidates, chosen: np.ndarray, metal_position: np.ndarray, config: DlaConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `dlas` for the candidates with the indices `chosen`, and whether each still stands.

    `metal_position` has, for every candidate, that of its low ions or else NaN.
    """
    has_metals = np.isfinite(metal_position)
    start = np.where(has_metals, metal_position, candidates.position)
    scatter = np.where(has_metals, METAL_SCATTER_KMS, POSITION_SLACK * candidates.position_err + POSITION_SLACK_KMS)
    fits = fit_dlas(sightlines, Starts(candidates.spectrum, start, scatter, candidates.log_nhi), chosen)
    rows = _combine(
        Candidates(*(column[chosen] for column in candidates)), fits, has_metals[chosen], config.low_ion_odds
    )
    is_likely = (rows["log_nhi"] >= MIN_LOG_NHI) & (rows["probability"] > config.min_candidate_probability)
    return rows, is_likely & ~_is_contradicted(fits, config)


def with_odds(probability: np.ndarray, factor: np.ndarray | float) -> np.ndarray:
    """The probability once its odds are multiplied by `factor`."""
    return factor * probability / (factor * probability + 1 - probability)


def _combine(network: Candidates, fits: Fits, has_metals: np.ndarray, low_ion_odds: float) -> np.ndarray:
    max_excess = MAX_EXCESS_DEX + EXCESS_PER_ERROR * fits.log_nhi_err
    max_excess += EXCESS_PER_CONTINUUM * np.maximum(fits.continuum_error, 0)
    log_nhi = network.log_nhi + FIT_SHARE * np.minimum(fits.log_nhi - network.log_nhi, max_excess)
    log_nhi_err = np.hypot(ERROR_SHARE * np.hypot(fits.log_nhi_err, network.log_nhi_err), MIN_LOG_NHI_ERR)

    # The network knows nothing of the metals, so a fit that does stands alone.
    z = redshift_of(network.position + np.where(has_metals, 1, FIT_SHARE) * (fits.position - network.position))
    joint_err_kms = ERROR_SHARE * np.hypot(fits.position_err, network.position_err)
    z_err = np.where(has_metals, fits.position_err, joint_err_kms) / C_KMS * (1 + z)

    # The network's probability is that something is there, times that its column is enough. The fit revises the latter.
    was_enough = ndtr((network.log_nhi - MIN_LOG_NHI) / network.log_nhi_err)
    is_there = network.probability / np.maximum(was_enough, network.probability)
    is_there = with_odds(is_there, np.where(has_metals, low_ion_odds, 1))
    probability = is_there * ndtr((log_nhi - MIN_LOG_NHI) / log_nhi_err)
    return TABLES["dlas"].rows(
        z.size, spectrum=network.spectrum, z=z, z_err=z_err, log_nhi=log_nhi, log_nhi_err=log_nhi_err,
        probability=probability,
    )  # fmt: skip


def _is_contradicted(fits: Fits, config: DlaConfig) -> np.ndarray:
    """Whether there is light in the core, or the trough is too narrow, whatever the network says."""
    has_light = fits.core_flux - config.contradiction_sigma * fits.core_flux_err > config.max_core_flux
    return has_light | (fits.log_nhi + config.contradiction_sigma * fits.log_nhi_err < MIN_LOG_NHI)
