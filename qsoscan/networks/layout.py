"""What each network reads and writes. Weights are only valid for the layout they were trained on."""

from dataclasses import dataclass

import numpy as np

from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA, TRANSITIONS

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
LINE_REACH_CELLS = 32  # the receptive field to either side, rounded up

# A system is guessed from a candidate line taken for one of these, and tested first at its partner.
SEED_PARTNERS = {
    "CIV_1548": "CIV_1550", "CIV_1550": "CIV_1548", "MgII_2796": "MgII_2803", "MgII_2803": "MgII_2796",
    "SiIV_1393": "SiIV_1402", "NV_1238": "NV_1242", "AlIII_1854": "AlIII_1862", "FeII_2382": "FeII_2600",
    "FeII_2600": "FeII_2382", "SiII_1526": "AlII_1670", "AlII_1670": "SiII_1526", "CII_1334": "SiII_1526",
    "CaII_3934": "CaII_3969", "NaI_5891": "NaI_5897",
}  # fmt: skip
SCREEN_TRANSITIONS = (
    *SEED_PARTNERS, "NV_1242", "SiII_1260", "OI_1302", "SiII_1304", "SiIV_1402", "FeII_1608", "AlIII_1862",
    "FeII_2344", "FeII_2586", "MgI_2852", "CaII_3969", "NaI_5897",
)  # fmt: skip
SEED_INPUTS = ("logit", "log_half_width", "lsf", "trough", "z", "near_quasar", "from_quasar", "snr")
SCREEN_TRANSITION_INPUTS = ("snr", "sensitivity")
SCREEN_INPUTS = len(SEED_PARTNERS) + len(SEED_INPUTS) + len(SCREEN_TRANSITIONS) * len(SCREEN_TRANSITION_INPUTS)
SCREEN_OUTPUTS = 1 + len(SCREEN_TRANSITIONS)  # logits of the system, and of each line given the system

SYSTEM_INPUTS = ("screen_logit", "rival_lead", "contested", "low_width", "high_width", "phase_offset")
JUDGE_TRANSITION_INPUTS = ("snr", "sensitivity", "core_logit", "rival_claim")
JUDGE_INPUTS = (
    len(SEED_PARTNERS) + len(SEED_INPUTS) + len(SYSTEM_INPUTS) + len(TRANSITIONS) * len(JUDGE_TRANSITION_INPUTS)
)
JUDGE_OUTPUTS = 1 + 2 * len(TRANSITIONS)  # as the screen's, then the arcsinh of each line's expected S/N

# Damped systems are sought in steps along the blue end of the same grid, each step holding a few bins.
DLA_BIN_PIXELS, DLA_STEP_PIXELS, DLA_STEPS = 4, 16, 152
DLA_BIN_INPUTS = ("flux", "flux_in_sigma", "precision", "flux_at_beta")
DLA_STEP_INPUTS = (
    "precision_at_beta", "flux_at_alpha", "precision_at_alpha", "civ_trough_if_lya", "civ_trough_if_nv",
    "civ_trough_if_ovi", "rest_wave", "z",
)  # fmt: skip
DLA_INPUTS = DLA_STEP_PIXELS // DLA_BIN_PIXELS * len(DLA_BIN_INPUTS) + len(DLA_STEP_INPUTS)
DLA_OUTPUTS = ("logit", "centre_offset", "log_nhi", "log_offset_error", "log_column_error")

# The forest network has its own grid, uniform in observed velocity, and slides a cell of pixels at a time.
FOREST_PIXEL_KMS, FOREST_FOLD, FOREST_WINDOW_PIXELS, FOREST_LATENT = 2.5, 4, 691, 32
FOREST_DILATIONS = (1, 2, 4, 1, 2, 4, 8, 16, 32, 8, 4, 2)  # cells: with the first layer's one, they span the window
FOREST_REACH_CELLS = 1 + sum(FOREST_DILATIONS)
FOREST_PIXEL_INPUTS = ("depth", "optical_depth", "depth_in_sigma", "snr")
FOREST_CELL_INPUTS = ("lsf", "z")
FOREST_INPUTS = FOREST_FOLD * len(FOREST_PIXEL_INPUTS) + len(FOREST_CELL_INPUTS)
FOREST_PIXEL_OUTPUTS = ("lyid_logit", "z_loc", "log_nhi", "log_b")
FOREST_CELL_OUTPUTS = ("log_z_loc_error", "log_nhi_error", "log_b_error", "log_continuum", "log_continuum_error")
FOREST_OUTPUTS = FOREST_FOLD * len(FOREST_PIXEL_OUTPUTS) + len(FOREST_CELL_OUTPUTS)
FOREST_DROPOUT = 0.04

# The paper's networks share another, uniform in rest wavelength.
PAPER_PIXEL = 0.114
PAPER_REST_WAVE = SEARCH_REST_RANGE[0] + PAPER_PIXEL * np.arange(16360)


def rest_pixel(wave_rest: float) -> float:
    """Position on the lean grid, where pixel i spans i to i + 1."""
    return float(C_KMS * np.log(wave_rest / REST_START) / PIXEL_KMS)


DLA_LAST_PIXEL = int(rest_pixel(LYMAN_ALPHA) + 3000 / PIXEL_KMS)  # with room for infall, and redshift errors


@dataclass(frozen=True)
class Layout:
    grid: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


_LEAN_GRID = f"{PIXELS} pixels of {PIXEL_KMS:g} km/s from rest {REST_START:g} A, in cells of {FOLD}"
_PAPER_GRID = f"{PAPER_REST_WAVE.size} pixels of {PAPER_PIXEL} A from rest {PAPER_REST_WAVE[0]:g} A"
LAYOUTS = {
    ("continuum", "lean"): Layout(_LEAN_GRID, CONTINUUM_INPUTS, CONTINUUM_OUTPUTS),
    ("lines", "lean"): Layout(_LEAN_GRID, LINE_PIXEL_INPUTS + LINE_CELL_INPUTS, LINE_OUTPUTS),
    ("screen", "lean"): Layout(_LEAN_GRID, SEED_INPUTS + SCREEN_TRANSITION_INPUTS, ("system", *SCREEN_TRANSITIONS)),
    ("judge", "lean"): Layout(
        _LEAN_GRID, SEED_INPUTS + SYSTEM_INPUTS + JUDGE_TRANSITION_INPUTS, ("system", *TRANSITIONS)
    ),
    ("dlas", "lean"): Layout(_LEAN_GRID, DLA_BIN_INPUTS + DLA_STEP_INPUTS, DLA_OUTPUTS),
    ("forest", "lean"): Layout(
        f"windows of {FOREST_WINDOW_PIXELS} pixels of {FOREST_PIXEL_KMS} km/s, in cells of {FOREST_FOLD}",
        FOREST_PIXEL_INPUTS + FOREST_CELL_INPUTS,
        FOREST_PIXEL_OUTPUTS + FOREST_CELL_OUTPUTS,
    ),
    ("continuum", "paper"): Layout(_PAPER_GRID, ("flux",), ("continuum",)),
    ("lines", "paper"): Layout(_PAPER_GRID, ("normalised_flux",), ("continuum_logit", "line_logit")),
}
