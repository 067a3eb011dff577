"""One forest's rows of `forest` and `coverage`."""

import numpy as np

from qsoscan.catalog.schema import TABLES, Flag
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.components import LN_B, LOG_NHI, POSITION, redshift_of, wave_of
from qsoscan.search.flags import is_associated, raise_flag
from qsoscan.search.forest.components import ForestLines
from qsoscan.search.forest.pixels import Forest

# A gap this wide can hide a whole line, and so ends an interval of coverage.
MIN_GAP_KMS = 50.0
# Of log10(N / b), with b in km/s: a central optical depth near 4.
SATURATED_LOG_COLUMN_PER_B = 12.7


def component_rows(spectrum: int, forest: Forest, lines: ForestLines) -> np.ndarray:
    position, log_nhi = lines.components[:, POSITION], lines.components[:, LOG_NHI]
    z, b_kms = redshift_of(position), np.exp(lines.components[:, LN_B])
    rows = TABLES["forest"].rows(
        z.size,
        spectrum=spectrum,
        z=z,
        z_err=lines.errors[:, POSITION] / C_KMS * (1 + z),
        log_nhi=log_nhi,
        log_nhi_err=lines.errors[:, LOG_NHI],
        b=b_kms,
        b_err=b_kms * lines.errors[:, LN_B],
        probability=lines.probability,
    )
    overlaps_next = np.flatnonzero(np.diff(position) < b_kms[1:] + b_kms[:-1])
    raise_flag(rows["flags"], Flag.BLEND, np.concatenate((overlaps_next, overlaps_next + 1)))
    raise_flag(rows["flags"], Flag.SATURATED, log_nhi - np.log10(b_kms) > SATURATED_LOG_COLUMN_PER_B)
    raise_flag(rows["flags"], Flag.ASSOCIATED, is_associated(z, np.array(forest.z_qso)))
    masked_so_far = np.cumsum(forest.weight == 0)
    at_blue_edge, at_red_edge = np.interp([position - b_kms, position + b_kms], forest.position, masked_so_far)
    raise_flag(rows["flags"], Flag.MASKED_PIXELS, at_red_edge > at_blue_edge)
    return rows


def coverage_rows(spectrum: int, forest: Forest) -> np.ndarray:
    position = forest.position[forest.weight > 0]
    gaps = np.flatnonzero(np.diff(position) > MIN_GAP_KMS)
    low, high = wave_of(position[[np.append(0, gaps + 1), np.append(gaps, -1)]])
    return TABLES["coverage"].rows(low.size, spectrum=spectrum, search=b"forest", wave_min=low, wave_max=high)
