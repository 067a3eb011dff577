"""Setting the flags that all the searches share."""

import numpy as np

from qsoscan.catalog.schema import Flag
from qsoscan.jit import compiled
from qsoscan.physics.atomic import C_KMS
from qsoscan.search.preprocess.resample import Gridded

# The customary limit within which an absorber may belong to the quasar or its surroundings.
ASSOCIATED_KMS = 5000.0


def raise_flag(flags: np.ndarray, flag: Flag, where: np.ndarray) -> None:
    """Set a bit of `flags` in place. `where` is a mask, or indices."""
    flags[where] |= np.uint32(flag)


def is_associated(z: np.ndarray, z_qso: np.ndarray) -> np.ndarray:
    """Whether absorbers are less than ASSOCIATED_KMS blueward of their quasars, or redward of them."""
    return C_KMS * np.log((1 + z_qso) / (1 + z)) < ASSOCIATED_KMS


def is_at_arm_join(gridded: Gridded, row: np.ndarray, wave: np.ndarray) -> np.ndarray:
    """Whether each wavelength is where two arms meet in its spectrum. `row` must be in order."""
    at_join = np.zeros(row.size, bool)
    for batch, rows in gridded.batch_rows():
        if batch.joins:
            part = slice(*np.searchsorted(row, [rows.start, rows.stop]))
            at_join[part] = is_inside(wave[part], np.array(batch.joins, float))
    return at_join


@compiled
def is_inside(wave: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Whether each wavelength is in any of the (regions, 2)."""
    inside = np.zeros(wave.size, np.bool_)
    for region in range(len(regions)):
        low, high = regions[region, 0], regions[region, 1]
        for line in range(wave.size):
            inside[line] |= (low <= wave[line]) & (wave[line] <= high)
    return inside
