"""What the other searches add to a DLA's row: its metal system and its flags."""

import numpy as np

from qsoscan.catalog.schema import Flag
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.ions import ION_TABLE
from qsoscan.search.config import DlaConfig
from qsoscan.search.continuum.fit import Continuum
from qsoscan.search.flags import is_associated, raise_flag
from qsoscan.search.prepare import Prepared

# The low ions, which lie in a DLA's neutral gas.
DLA_TRACERS = [name.encode() for name, ion in ION_TABLE.items() if ion.traces_dlas]


def finish_dlas(
    prepared: Prepared, continuum: Continuum, dlas: np.ndarray, absorbers: np.ndarray, spectra: np.ndarray
) -> np.ndarray:
    """The rows of `dlas` as the catalog lists them, given the chunk's `absorbers` and `spectra`."""
    link_to_metals(dlas, absorbers, prepared.config.dlas)
    flag_dlas(dlas, spectra)
    return dlas


def link_to_metals(dlas: np.ndarray, absorbers: np.ndarray, config: DlaConfig) -> None:
    """Set each DLA's `system` to the metal system at its redshift.

    Of several, it is the one with the strongest of the DLA_TRACERS.
    """
    apart = np.abs(dlas["z"][:, None] - absorbers["z"])
    reach = config.metal_link_kms / C_KMS * (1 + dlas["z"]) + 2 * dlas["z_err"]
    dla, metal = np.nonzero((dlas["spectrum"][:, None] == absorbers["spectrum"]) & (apart < reach[:, None]))
    order = np.lexsort((absorbers["ew_rest"][metal], np.isin(absorbers["ion"][metal], DLA_TRACERS)))
    dlas["system"][dla[order]] = absorbers["system"][metal[order]]  # the best is assigned last


def flag_dlas(dlas: np.ndarray, spectra: np.ndarray) -> None:
    """Flag the DLAs that lie near their quasar, on a poor continuum, or in a BAL quasar, whose troughs mimic them."""
    own = dlas["spectrum"]
    raise_flag(dlas["flags"], Flag.ASSOCIATED, is_associated(dlas["z"], spectra["z_qso"][own]))
    raise_flag(dlas["flags"], Flag.POOR_CONTINUUM, spectra["flags"][own] & Flag.POOR_CONTINUUM > 0)
    raise_flag(dlas["flags"], Flag.TROUGH, spectra["bi"][own] > 0)
