"""Which detections are true lines, by the paper's rule and by the strict one."""

from dataclasses import dataclass

import numpy as np

from qsoscan.mocks.sightlines import MIN_LINE_SNR, Mocks
from qsoscan.networks.grid import SEARCH_REST_RANGE
from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA
from qsoscan.physics.ions import ION_OF, REST_WAVE, TRANSITIONS
from qsoscan.records import records
from qsoscan.spectra import LSF_KNOTS

# A supposed system that lands on a line weaker than this is right only by luck.
MIN_REAL_SNR = 0.8


@dataclass(frozen=True)
class Outcome:
    """The fate of every true line that is asked for, and of every detection that matches no real line."""

    true_snr: np.ndarray
    found: np.ndarray
    centre_error_rest: np.ndarray  # of the nearest matching detection, NaN where there is none
    false_snr: np.ndarray


def resolution_element(mocks: Mocks, lines: np.ndarray) -> np.ndarray:
    """The FWHM of the line spread at each true line, in Angstrom."""
    knot = np.rint(np.interp(lines["wave"], LSF_KNOTS, np.arange(LSF_KNOTS.size))).astype(int)
    return FWHM_PER_SIGMA * mocks.spectra.lsf_sigma_kms[lines["row"], knot] / C_KMS * lines["wave"]


def within_strict_tolerance(mocks: Mocks, lines: np.ndarray, wave: np.ndarray) -> np.ndarray:
    """Whether `wave` lies in each line's 5-95% interval, or within a resolution element of its centre."""
    inside = (wave >= lines["wave_min"]) & (wave <= lines["wave_max"])
    return inside | (np.abs(wave - lines["wave"]) <= resolution_element(mocks, lines))


def asked_for(mocks: Mocks) -> np.ndarray:
    """The true lines that count towards completeness."""
    lines = mocks.lines
    stretch = 1 + mocks.spectra.z_qso[lines["row"]]
    inside = (lines["wave_min"] >= SEARCH_REST_RANGE[0] * stretch) & (
        lines["wave_max"] <= SEARCH_REST_RANGE[1] * stretch
    )
    return inside & (lines["snr"] >= MIN_LINE_SNR)


def match_lines(mocks: Mocks, detections: np.ndarray, rule: str) -> Outcome:
    """`detections` needs the catalog's columns spectrum, wave, wave_min, wave_max and snr.

    The paper's rule takes any overlap, and to it a line below MIN_LINE_SNR does not exist. By the strict rule,
    a detection of such a line is neither true nor false.
    """
    asked = asked_for(mocks)
    truth, detection = np.nonzero(mocks.lines["row"][:, None] == detections["spectrum"])
    lines, paired = mocks.lines[truth], detections[detection]
    if rule == "strict":
        matches = within_strict_tolerance(mocks, lines, paired["wave"])
    else:
        matches = (paired["wave_min"] <= lines["wave_max"]) & (paired["wave_max"] >= lines["wave_min"])
        matches &= lines["snr"] >= MIN_LINE_SNR
    error = np.full(mocks.lines.size, np.inf)
    distance = np.abs(paired["wave"] - lines["wave"]) / (1 + mocks.spectra.z_qso[lines["row"]])
    np.minimum.at(error, truth[matches], distance[matches])
    found = np.isfinite(error[asked])
    false = ~np.isin(np.arange(detections.size), detection[matches])
    return Outcome(mocks.lines["snr"][asked], found, np.where(found, error[asked], np.nan), detections["snr"][false])


def match_absorbers(mocks: Mocks, absorbers: np.ndarray) -> np.ndarray:
    """Each row of `absorbers` beside the truth: it is real if its transition is there, by the strict rule."""
    absorbers = absorbers[np.isin(absorbers["transition"], np.array(TRANSITIONS, "S"))]  # the mocks have no others
    transition = np.array([TRANSITIONS.index(name.decode()) for name in absorbers["transition"]], int)
    wave = REST_WAVE[transition] * (1 + absorbers["z"])
    truth, row = np.nonzero(
        (mocks.lines["row"][:, None] == absorbers["spectrum"]) & (mocks.lines["transition"][:, None] == transition)
    )
    matches = within_strict_tolerance(mocks, mocks.lines[truth], wave[row])
    order = np.argsort(mocks.lines["ew_rest"][truth[matches]])
    best = np.full(absorbers.size, -1)
    best[row[matches][order]] = truth[matches][order]  # the strongest is assigned last
    true = mocks.lines[best]
    # The ion shows if any of its lines in that system is strong enough to be asked for.
    asked = mocks.lines[asked_for(mocks)]
    shows = np.isin(
        true["system"] * ION_OF.size + ION_OF[transition], asked["system"] * ION_OF.size + ION_OF[asked["transition"]]
    )
    columns = {
        **{name: absorbers[name] for name in ("ion", "probability", "flags")},
        "real": (best >= 0) & (true["snr"] > MIN_REAL_SNR),
        "shows": (best >= 0) & shows,
        "true_snr": true["snr"],
        "ew_ratio": absorbers["ew_rest"] / true["ew_rest"],
        "ew_pull": (absorbers["ew_rest"] - true["ew_rest"]) / absorbers["ew_rest_err"],
        "z_pull": (absorbers["z"] - true["z"]) / absorbers["z_err"],
        "log_n_offset": absorbers["log_n"] - true["log_n"],
        "log_n_pull": (absorbers["log_n"] - true["log_n"]) / absorbers["log_n_err"],
    }
    return records(**columns)
