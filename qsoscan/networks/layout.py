"""What each network reads and writes. Weights are only valid for the layout they were trained on."""

from dataclasses import dataclass

import numpy as np

from qsoscan.physics.atomic import C_KMS

SEARCH_REST_RANGE = (1230.0, 3095.0)
Z_QSO_RANGE = (0.4, 6.0)

# The lean networks share one grid, uniform in velocity in the quasar's frame.
REST_START = 912.0
PIXEL_KMS = 40.0
FOLD = 8  # pixels to a cell: the continuum's resolution, and what the U-Net folds into channels
CELLS = 1152
PIXELS = CELLS * FOLD

CONTINUUM_INPUTS = ("flux", "precision")
CONTINUUM_OUTPUTS = ("log_continuum", "absorbed_logit", "wrong_redshift_logit")

LINE_PIXEL_INPUTS = ("absorption", "snr")
LINE_CELL_INPUTS = ("lsf", "rest_wave", "blueward_of_civ", "curvature")
LINE_INPUTS = FOLD * len(LINE_PIXEL_INPUTS) + len(LINE_CELL_INPUTS)
LINE_OUTPUTS = ("core_logit", "centre_offset", "log_half_width", "trough_logit")  # each for FOLD pixels
LINE_STRIDE_CELLS = 8
LINE_REACH_CELLS = 40  # the receptive field to either side, rounded up

# The paper's networks share another, uniform in rest wavelength.
PAPER_REST_WAVE = SEARCH_REST_RANGE[0] + 0.114 * np.arange(16360)


def rest_pixel(wave_rest: float) -> float:
    """Position on the lean grid, where pixel i spans i to i + 1."""
    return float(C_KMS * np.log(wave_rest / REST_START) / PIXEL_KMS)


@dataclass(frozen=True)
class Layout:
    grid: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


_LEAN_GRID = f"{PIXELS} pixels of {PIXEL_KMS:g} km/s from rest {REST_START:g} A, in cells of {FOLD}"
_PAPER_GRID = f"{PAPER_REST_WAVE.size} pixels of 0.114 A from rest {PAPER_REST_WAVE[0]:g} A"
LAYOUTS = {
    ("continuum", "lean"): Layout(_LEAN_GRID, CONTINUUM_INPUTS, CONTINUUM_OUTPUTS),
    ("lines", "lean"): Layout(_LEAN_GRID, LINE_PIXEL_INPUTS + LINE_CELL_INPUTS, LINE_OUTPUTS),
    ("continuum", "paper"): Layout(_PAPER_GRID, ("flux",), ("continuum",)),
    ("lines", "paper"): Layout(_PAPER_GRID, ("normalised_flux",), ("continuum_logit", "line_logit")),
}
