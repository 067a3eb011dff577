"""The forest's expected absorption along the grid, and so where a DLA can be told from it."""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.dlas import LAST_DLA_PIXEL
from qsoscan.networks.grid import FOLD, PIXEL_KMS, REST_START, Z_QSO_RANGE, rest_pixel
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA, LYMAN_SERIES
from qsoscan.physics.mean_forest import observed_optical_depth
from qsoscan.physics.rest_grid import SEARCH_GRID
from qsoscan.search.prepare import Prepared

# Where the quasar's own Ly-alpha, Ly-beta and Ly-gamma lie on the grid. Each has a forest to its blue,
LINE_PIXELS = np.array([rest_pixel(wave) for wave in LYMAN_SERIES[:3, 0]])
# with this share of the effective optical depth that the same gas has in Ly-alpha.
LINE_SHARES = np.array([1.0, 0.37, 0.17])
# The quasar's light thins the forest over about this distance.
PROXIMITY_PIXELS = 1500 / PIXEL_KMS
# That of Ly-alpha, for each cell of the grid of a quasar at redshift zero, continued as far as any forest reaches.
_WAVE = np.exp(np.arange(np.log(REST_START), np.log(LYMAN_ALPHA * (2 + Z_QSO_RANGE[1])), FOLD * PIXEL_KMS / C_KMS))
ALPHA_DEPTH = observed_optical_depth(_WAVE / LYMAN_ALPHA - 1)
SEARCHED_CELLS = LAST_DLA_PIXEL // FOLD


@compiled
def mean_depth(pixel: float, shift: int) -> float:
    """The forest's effective optical depth at a position on the grid of a quasar whose redshift is `shift` pixels."""
    depth = 0.0
    for line in range(LINE_PIXELS.size):
        to_quasar = LINE_PIXELS[line] - pixel
        if to_quasar > 0:
            cell = min(int(shift + LINE_PIXELS[0] - to_quasar) // FOLD, ALPHA_DEPTH.size - 1)
            depth += LINE_SHARES[line] * ALPHA_DEPTH[cell] * min(to_quasar / PROXIMITY_PIXELS, 1.0)
    return depth


def searchable_weight(prepared: Prepared) -> np.ndarray:
    """The (spectra, SEARCHED_CELLS) weights of the cells, but zero where a DLA's centre cannot be recognised.

    That is where there is no light, at the quasar's Lyman limit, and where the forest is expected to be nearly black.
    The last goes by redshift and not by the flux, so that a DLA cannot take itself out of the path.
    """
    config = prepared.config.dlas
    weight = prepared.cells.weight[:, :SEARCHED_CELLS] * ~prepared.dark[:, :SEARCHED_CELLS]
    weight[:, : int(SEARCH_GRID.unshifted_pixel(np.array(config.min_rest_wave))) // FOLD] = 0
    near_zone_cell = int(LINE_PIXELS[0] - config.near_zone_kms / PIXEL_KMS) // FOLD
    _hide_dark_forest(weight, prepared.gridded.shift, near_zone_cell, config.max_forest_depth)
    return weight


@compiled
def _hide_dark_forest(weight: np.ndarray, shift: np.ndarray, stop_cell: int, max_depth: float) -> None:
    for row in range(len(weight)):
        if LINE_SHARES.sum() * mean_depth(LINE_PIXELS[0] - PROXIMITY_PIXELS, shift[row]) < max_depth:
            continue  # as for nearly every quasar
        for cell in range(stop_cell):
            weight[row, cell] *= mean_depth((cell + 0.5) * FOLD, shift[row]) < max_depth
