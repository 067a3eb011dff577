"""The table `absorbers`. A new column needs its entry in catalog/schema.py, and its value in `absorber_rows`."""

from typing import NamedTuple

import numpy as np

from qsoscan.catalog.schema import TABLES, Flag
from qsoscan.networks.grid import PIXEL_KMS
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.ions import ION_OF, IONS, REST_WAVE
from qsoscan.search.flags import is_associated, raise_flag
from qsoscan.search.metals.detect.matched_filter import SIGMAS_PER_HALF_WIDTH
from qsoscan.search.metals.detect.packed import PackedSpectra, lsf_sigma_at
from qsoscan.search.metals.identify.line_lists import OFFSET_PIXELS, REAL
from qsoscan.search.metals.measure.blends import OwnLines
from qsoscan.search.metals.measure.columns import column_densities
from qsoscan.search.metals.measure.features import to_angstrom
from qsoscan.search.metals.measure.flags import is_upper_limit
from qsoscan.search.metals.measure.lines import TRANSITION_NAMES
from qsoscan.search.preprocess.resample import Gridded

ION_NAMES = np.array(IONS, "S")

# These two terms of a redshift's error are fitted to validation mocks.
CENTRE_ERROR_PER_WIDTH = 0.18  # times the velocity width
CENTRE_ERROR_FLOOR_KMS = 3.0

# A blended line's centre and width are less sure than its S/N says, which is scaled by this power of its purity.
PURITY_POWER = 4
# Even a line that is not seen has this S/N for weighting its centre, so that every ion gets a redshift.
MIN_CENTRE_SNR = 0.5
# Above this S/N, the second moment of a line is a better measure of its width than the U-Net's estimate.
WIDTH_SNR = 20.0


class IonLines(NamedTuple):
    """The lines of the absorbers, each an ion of a system. They are in order of absorber, and strongest first."""

    assigned: np.ndarray  # (lines,) ASSIGNMENT rows
    own: OwnLines
    absorber: np.ndarray  # (lines,) the absorber that it belongs to
    strongest: np.ndarray  # (absorbers,) the place of each one's first line
    second: np.ndarray  # (absorbers,) and of its second, or of the first again if it has only one


def absorber_rows(
    gridded: Gridded,
    packed: PackedSpectra,
    assignments: np.ndarray,
    own: OwnLines,
    measured: np.ndarray,
    flags: np.ndarray,
    is_listed: np.ndarray,
) -> np.ndarray:
    """A row for each ion of a named system that has a detected line in `lines`, in order of spectrum and redshift.

    `measured`, `flags` and `is_listed` have a value for each feature.
    The column `system` holds the number of the candidate system.
    """
    lines = _gather_lines(assignments, own, is_listed)
    first, second = lines.assigned.take(lines.strongest), lines.assigned.take(lines.second)
    has_second = lines.second > lines.strongest
    rest_wave = REST_WAVE[lines.assigned["transition"]]
    ew_rest, ew_rest_err = to_angstrom(lines.own.ew_kms, rest_wave), to_angstrom(lines.own.ew_err_kms, rest_wave)
    sigma_v = _velocity_width_kms(lines, measured.take(first["feature"]))
    z, z_err = _redshift(gridded, lines, sigma_v)
    log_n, log_n_err, is_saturated = column_densities(
        lines.strongest, lines.assigned["transition"].copy(), lines.own.tau_kms, lines.own.tau_err_kms, sigma_v,
        lsf_sigma_at(packed, first["centre"]) * PIXEL_KMS,
    )  # fmt: skip
    absorbers = TABLES["absorbers"].rows(
        first.size,
        spectrum=first["row"],
        system=first["system"],
        ion=ION_NAMES[ION_OF[first["transition"]]],
        z=z,
        z_err=z_err,
        probability=np.maximum.reduceat(lines.assigned["probability"], lines.strongest),
        transition=TRANSITION_NAMES[first["transition"]],
        ew_rest=ew_rest[lines.strongest],
        ew_rest_err=ew_rest_err[lines.strongest],
        transition2=TRANSITION_NAMES[np.where(has_second, second["transition"], -1)],
        ew2_rest=np.where(has_second, ew_rest[lines.second], np.nan),
        ew2_rest_err=np.where(has_second, ew_rest_err[lines.second], np.nan),
        sigma_v=sigma_v,
        log_n=log_n,
        log_n_err=log_n_err,
        flags=flags[first["feature"]] | flags[second["feature"]],
    )
    raise_flag(absorbers["flags"], Flag.SATURATED, is_saturated)
    raise_flag(absorbers["flags"], Flag.UPPER_LIMIT, is_upper_limit(absorbers["ew_rest"], absorbers["ew_rest_err"]))
    raise_flag(absorbers["flags"], Flag.ASSOCIATED, is_associated(z, gridded.z_qso[first["row"]]))
    return absorbers.take(np.lexsort((absorbers["z"], absorbers["spectrum"])))


def _gather_lines(assignments: np.ndarray, own: OwnLines, is_listed: np.ndarray) -> IonLines:
    key = assignments["system"] * len(IONS) + ION_OF[assignments["transition"]]  # one for each absorber
    is_seen = np.zeros(key.max(initial=0) + 1, bool)
    named = np.flatnonzero(assignments["named"])
    is_seen[key[assignments["named"] & assignments["detected"] & is_listed[assignments["feature"]]]] = True
    chosen = named[is_seen[key[named]]]
    chosen = chosen[np.argsort(key[chosen] * REST_WAVE.size + assignments["strength_rank"][chosen], kind="stable")]
    is_first = np.ones(chosen.size + 1, bool)
    is_first[1:-1] = key[chosen[1:]] != key[chosen[:-1]]
    strongest, own = np.flatnonzero(is_first[:-1]), OwnLines(*(values[chosen] for values in own))
    second = strongest + ~is_first[strongest + 1]
    return IonLines(assignments.take(chosen), own, np.cumsum(is_first[:-1]) - 1, strongest, second)


def _velocity_width_kms(lines: IonLines, measured: np.ndarray) -> np.ndarray:
    """Each absorber's sigma, without the instrument's, from the MEASUREMENT of its strongest line's feature.

    The variance moves from the U-Net's estimate to the line's second moment by S/N^2 / (S/N^2 + WIDTH_SNR^2).
    A line with masked pixels keeps the estimate.
    """
    purity = lines.own.purity[lines.strongest]
    estimate = lines.assigned["intrinsic_variance"][lines.strongest] * PIXEL_KMS**2
    signal = (np.maximum(measured["ew_kms"], 0) * purity**PURITY_POWER) ** 2 * (measured["masked_share"] == 0)
    weight = signal / (signal + (WIDTH_SNR * measured["ew_err_kms"]) ** 2)
    return np.sqrt(estimate + weight * (measured["intrinsic_variance_kms2"] - estimate))


def _redshift(gridded: Gridded, lines: IonLines, sigma_v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each absorber's redshift and its error: the mean over its lines, whose centres each err by sigma / (S/N)."""
    assigned, transition = lines.assigned, lines.assigned["transition"]
    redshift_pixel = lines.own.centre - OFFSET_PIXELS[assigned["line_list"], transition]
    sigma_kms = assigned["half_width"] / SIGMAS_PER_HALF_WIDTH * PIXEL_KMS
    snr = np.maximum(lines.own.ew_kms / lines.own.ew_err_kms, MIN_CENTRE_SNR) * lines.own.purity**PURITY_POWER
    weight = (snr / sigma_kms) ** 2
    total_weight = np.bincount(lines.absorber, weight)
    mean_pixel = np.bincount(lines.absorber, weight * redshift_pixel) / total_weight
    row, strongest = assigned["row"][lines.strongest], transition[lines.strongest]
    z = gridded.observed_wave(row, mean_pixel + OFFSET_PIXELS[REAL, strongest]) / REST_WAVE[strongest] - 1
    noise_kms = np.minimum(total_weight**-0.5, sigma_kms[lines.strongest])
    error_kms = np.sqrt(noise_kms**2 + (CENTRE_ERROR_PER_WIDTH * sigma_v) ** 2 + CENTRE_ERROR_FLOOR_KMS**2)
    return z, error_kms / C_KMS * (1 + z)
