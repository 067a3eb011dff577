"""Signs that a spectrum is not a quasar at its redshift."""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.cells import Cells
from qsoscan.networks.grid import FIRST_SEARCHED_CELL, FOLD, PIXEL_KMS, rest_pixel
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA

# Fewer cells than this, 5000 km/s, show too little of a quasar to vote on.
MIN_VOTING_CELLS = 16
# Beyond this redshift the forest leaves under 40% of the light on average,
THICK_FOREST_Z = 4.3
# and never this much of it, by this significance, over this many cells (10,000 km/s).
MAX_THICK_TRANSMISSION = 0.7
MIN_EXCESS_SIGMA = 3.0
MIN_THICK_CELLS = 32
# Redward of here the quasar itself clears the forest, or may seem to if its redshift is a little off.
LAST_FOREST_CELL = int(rest_pixel(1170.0)) // FOLD
LYMAN_ALPHA_CELL = rest_pixel(LYMAN_ALPHA) / FOLD


def mean_votes(wrong_redshift_vote: np.ndarray, cells: Cells) -> np.ndarray:
    """Each spectrum's vote for a wrong redshift, for each cell with data past Ly-alpha; NaN if there are too few."""
    voters = np.count_nonzero(cells.weight[:, FIRST_SEARCHED_CELL:] > 0, axis=1)
    return wrong_redshift_vote / np.where(voters >= MIN_VOTING_CELLS, voters, np.nan)


@compiled
def lacks_forest(cells: Cells, continuum: np.ndarray, z_qso: np.ndarray) -> np.ndarray:
    """Whether light gets through where the forest would be thick. The network cannot tell, as it is given no redshift.

    `continuum` is (spectra, CELLS), in each spectrum's own unit.
    """
    lacks = np.zeros(z_qso.size, np.bool_)
    for row in range(z_qso.size):
        thick_kms = C_KMS * np.log((1 + z_qso[row]) / (1 + THICK_FOREST_Z))
        count, excess, variance = 0, 0.0, 0.0
        for cell in range(max(int(LYMAN_ALPHA_CELL - thick_kms / (FOLD * PIXEL_KMS)), 0), LAST_FOREST_CELL):
            level, weight = continuum[row, cell] / cells.scale[row], cells.weight[row, cell]
            count += weight > 0
            excess += weight * level * (cells.flux[row, cell] - MAX_THICK_TRANSMISSION * level)
            variance += weight * level * level
        lacks[row] = count >= MIN_THICK_CELLS and excess > MIN_EXCESS_SIGMA * np.sqrt(variance)
    return lacks
