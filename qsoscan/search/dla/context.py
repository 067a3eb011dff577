"""What the other searches add to a DLA's row: its metal system, a better redshift, its flags, and doubt."""

import numpy as np

from qsoscan.catalog.schema import Flag
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA
from qsoscan.physics.ions import ION_TABLE
from qsoscan.search.config import DlaConfig
from qsoscan.search.dla.find import Dlas
from qsoscan.search.dla.measure import METAL_SCATTER_KMS, measure_dlas, with_odds
from qsoscan.search.flags import is_associated, raise_flag

# The low ions, which lie in a DLA's neutral gas.
DLA_TRACERS = np.array([name.encode() for name, ion in ION_TABLE.items() if ion.traces_dlas])
# An outflow's deepest troughs in the forest: C III, O VI, Ly-alpha and N V.
OUTFLOW_WAVES = np.array([977.0, 1034.8, LYMAN_ALPHA, 1240.8])
# They reach about this much further than its trough in C IV.
OUTFLOW_MARGIN_KMS = 500.0


def finish_dlas(
    found: Dlas, absorbers: np.ndarray, bals: np.ndarray, spectra: np.ndarray, config: DlaConfig
) -> np.ndarray:
    """The rows of `dlas` as the catalog lists them, given the chunk's rows of three other tables."""
    dlas = found.standing_rows.copy()
    linked, metals = _link_to_metals(dlas, absorbers, config)
    _refit_at_metals(dlas, found, linked, metals, config)
    dlas["system"][linked] = metals["system"]
    flag_dlas(dlas, spectra)

    is_doubtful = _lies_in_outflow(dlas, bals, spectra["z_qso"])
    is_doubtful[linked[_traces_dlas(metals)]] = False
    dlas["probability"][is_doubtful] = with_odds(dlas["probability"][is_doubtful], config.outflow_odds)
    return dlas.compress(dlas["probability"] > config.min_probability)


def _lies_in_outflow(dlas: np.ndarray, bals: np.ndarray, z_qso: np.ndarray) -> np.ndarray:
    """Whether each DLA lies where an outflow that is seen in C IV would have one of its OUTFLOW_WAVES."""
    dla, trough = np.nonzero(dlas["spectrum"][:, None] == bals["spectrum"])
    rest_wave = LYMAN_ALPHA * (1 + dlas["z"][dla]) / (1 + z_qso[dlas["spectrum"][dla]])
    outflow_kms = C_KMS * np.log(OUTFLOW_WAVES[:, None] / rest_wave)
    low, high = bals["v_min"][trough] - OUTFLOW_MARGIN_KMS, bals["v_max"][trough] + OUTFLOW_MARGIN_KMS
    return np.bincount(dla, ((low < outflow_kms) & (outflow_kms < high)).any(axis=0), dlas.size) > 0


def _link_to_metals(dlas: np.ndarray, absorbers: np.ndarray, config: DlaConfig) -> tuple[np.ndarray, np.ndarray]:
    """The DLAs that have metals at their redshift, and for each the strongest absorber, of DLA_TRACERS if any."""
    dla, metal = np.nonzero(dlas["spectrum"][:, None] == absorbers["spectrum"])
    reach = config.metal_link_kms / C_KMS * (1 + dlas["z"]) + 2 * dlas["z_err"]
    is_near = np.abs(dlas["z"][dla] - absorbers["z"][metal]) < reach[dla]
    dla, metals = dla[is_near], absorbers.take(metal[is_near])
    order = np.lexsort((metals["ew_rest"], _traces_dlas(metals)))
    best = np.full(dlas.size, -1)
    best[dla[order]] = order  # the best is assigned last
    linked = np.flatnonzero(best >= 0)
    return linked, metals.take(best[linked])


def _refit_at_metals(dlas: np.ndarray, found: Dlas, linked: np.ndarray, metals: np.ndarray, config: DlaConfig) -> None:
    """Measure again, in place, the DLAs whose low ions agree with their redshift.

    A row that would now fall out of the list stays as it was, lest a chance match with metals cost a DLA.
    """
    candidates, own = found.candidates, found.standing[linked]
    z, z_err = dlas["z"][linked], dlas["z_err"][linked]
    apart_sigma = np.abs(metals["z"] - z) / np.hypot(z_err, METAL_SCATTER_KMS / C_KMS * (1 + z))
    used = _traces_dlas(metals) & (apart_sigma < config.metal_redshift_sigma)
    if used.any():
        metal_position = np.full(candidates.spectrum.size, np.nan)
        metal_position[own[used]] = C_KMS * np.log1p(metals["z"][used])
        rows, kept = measure_dlas(found.sightlines, candidates, own[used], metal_position, config)
        dlas[linked[used][kept]] = rows.compress(kept)


def _traces_dlas(absorbers: np.ndarray) -> np.ndarray:
    return (absorbers["ion"][:, None] == DLA_TRACERS).any(axis=1)


def flag_dlas(dlas: np.ndarray, spectra: np.ndarray) -> None:
    """Flag the DLAs that lie near their quasar, on a poor continuum, or in a BAL quasar, whose troughs mimic them."""
    own = dlas["spectrum"]
    raise_flag(dlas["flags"], Flag.ASSOCIATED, is_associated(dlas["z"], spectra["z_qso"][own]))
    raise_flag(dlas["flags"], Flag.POOR_CONTINUUM, spectra["flags"][own] & Flag.POOR_CONTINUUM > 0)
    raise_flag(dlas["flags"], Flag.TROUGH, spectra["bi"][own] > 0)
