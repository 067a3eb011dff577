"""The grid that the networks share: uniform in velocity, in the quasar's frame."""

import numpy as np

from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.rest_grid import SEARCH_GRID

SEARCH_REST_RANGE = (1230.0, 3095.0)  # Angstrom, as in the paper: from just redward of the Ly-alpha forest
Z_QSO_RANGE = (0.4, 7.5)  # that of the training mocks

REST_START = SEARCH_GRID.rest_start
PIXEL_KMS = SEARCH_GRID.pixel_kms
FOLD = SEARCH_GRID.cell_pixels  # the continuum's resolution, and what the U-Net folds into channels
CELLS = SEARCH_GRID.cells
PIXELS = CELLS * FOLD
GRID_DESCRIPTION = f"{PIXELS} pixels of {PIXEL_KMS:g} km/s from rest {REST_START:g} A, in cells of {FOLD}"


def rest_pixel(wave_rest: float) -> float:
    """Position on the grid, where pixel i spans i to i + 1."""
    return float(C_KMS * np.log(wave_rest / REST_START) / PIXEL_KMS)


CELL_CENTRES = (np.arange(CELLS) + 0.5) * FOLD  # in pixels
# The ends of the metal search, in pixels. The cells blueward of its first are the forest's.
FIRST_SEARCHED, LAST_SEARCHED = (rest_pixel(wave) for wave in SEARCH_REST_RANGE)
FIRST_SEARCHED_CELL = int(FIRST_SEARCHED) // FOLD


def rest_wave_of_pixels() -> np.ndarray:
    """The rest wavelength of each pixel's centre, in Angstrom."""
    return REST_START * np.exp((np.arange(PIXELS) + 0.5) * PIXEL_KMS / C_KMS)
