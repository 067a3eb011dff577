"""The table `lines`. A new column needs its entry in catalog/schema.py, and its value in `line_rows`."""

import numpy as np

from qsoscan.catalog.schema import TABLES, Flag
from qsoscan.physics.ions import REST_WAVE, TRANSITIONS
from qsoscan.search.flags import is_associated, raise_flag
from qsoscan.search.metals.measure.features import to_angstrom
from qsoscan.search.metals.measure.flags import is_upper_limit
from qsoscan.search.preprocess.resample import Gridded

TRANSITION_NAMES = np.array([*TRANSITIONS, ""], "S")  # transition -1 has no name


def line_rows(
    gridded: Gridded, primaries: np.ndarray, measured: np.ndarray, flags: np.ndarray, system: np.ndarray
) -> np.ndarray:
    """A row for each feature, given its primary ASSIGNMENT, MEASUREMENT, flags, and system's number or -1."""
    row, wave, is_named = primaries["row"], measured["wave"], system >= 0
    lines = TABLES["lines"].rows(
        row.size,
        spectrum=row,
        wave=wave,
        wave_min=gridded.observed_wave(row, measured["window_start"]),
        wave_max=gridded.observed_wave(row, measured["window_stop"]),
        ew_obs=to_angstrom(measured["ew_kms"], wave),
        ew_obs_err=to_angstrom(measured["ew_err_kms"], wave),
        snr=measured["ew_kms"] / measured["ew_err_kms"],
        probability=primaries["probability"],
        system=system,
        transition=TRANSITION_NAMES[np.where(is_named, primaries["transition"], -1)],
        flags=flags,
    )
    z = wave / REST_WAVE[primaries["transition"]] - 1
    raise_flag(lines["flags"], Flag.ASSOCIATED, is_named & is_associated(z, gridded.z_qso[row]))
    raise_flag(lines["flags"], Flag.UPPER_LIMIT, is_upper_limit(lines["ew_obs"], lines["ew_obs_err"]))
    return lines
