"""Redshift trials: take each candidate line for each anchor transition, and look where the other lines would be."""

from typing import Any, NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks import screen
from qsoscan.networks.grid import PIXEL_KMS
from qsoscan.physics.ions import ANCHORS, IS_GALACTIC, PARTNERS, ROLE, SCREENED, Role
from qsoscan.search.config import MetalConfig
from qsoscan.search.metals.detect.candidates import Candidates
from qsoscan.search.metals.detect.matched_filter import SIGMAS_PER_HALF_WIDTH
from qsoscan.search.metals.detect.packed import PackedSpectra, lsf_sigma_at
from qsoscan.search.metals.detect.zoomed import NARROWEST_VARIANCE, ZoomedSpectra, filter_at_own_resolution
from qsoscan.search.metals.identify.line_lists import (
    DECOY,
    DECOY_FIRST_LINES,
    DECOY_SECOND_LINES,
    OFFSET_PIXELS,
    QUASAR_REDSHIFT_PIXEL,
    REAL,
)

# The Milky Way's gas moves no faster than this, and nothing else is blueshifted.
MAX_GALACTIC_KMS = 200.0
# The next three give up a little completeness to spare the screen most of its work.
# A candidate of lower log odds is taken only for a STRONG_ANCHOR.
FAINT_LOGIT = -1.3
# A trial is made only if the anchor's partner shows this S/N,
MIN_PARTNER_SNR = 1.0
# or if the candidate has these log odds and either is taken for a MAIN_ANCHOR or has no data at its partner.
CLEAR_LOGIT = -0.5
# In pixels squared: 11 km/s in sigma. The U-Net may give a line less than the instrument's own width.
MIN_INTRINSIC_VARIANCE = 0.08
# A position outside every spectrum, which marks a trial as impossible.
NOWHERE = -1e6

# These have one value for each of the ANCHORS.
IS_MAIN = ROLE[ANCHORS] >= Role.MAIN_ANCHOR
MIN_LOGIT = np.where(ROLE[ANCHORS] >= Role.STRONG_ANCHOR, -np.inf, FAINT_LOGIT)
MAX_RECESSION_KMS = np.where(IS_GALACTIC[ANCHORS], MAX_GALACTIC_KMS, np.inf)

DECOY_ANCHORS = np.flatnonzero(np.isin(ANCHORS, (DECOY_FIRST_LINES, DECOY_SECOND_LINES)))
SCREENED_OFFSET_PIXELS = np.ascontiguousarray(OFFSET_PIXELS[:, SCREENED])


class Trials(NamedTuple):
    """Redshift trials, in the order of their candidates. All but the last are (trials,)."""

    row: np.ndarray
    anchor: np.ndarray  # the transition that the candidate is taken for
    line_list: np.ndarray  # REAL or DECOY
    redshift_pixel: np.ndarray  # see line_lists.py
    intrinsic_variance: np.ndarray  # of the candidate's profile, in pixels squared, without the instrument's
    anchor_snr: np.ndarray  # of the candidate, by the matched filter
    screen_inputs: np.ndarray  # (trials, SCREEN_INPUTS)


def make_trials(
    packed: PackedSpectra, zoomed: ZoomedSpectra, candidates: Candidates, config: MetalConfig, decoys: bool = False
) -> Trials:
    """The trials that are worth showing to the screen. With `decoys`, those of the decoy line list are added."""
    lsf_sigma = lsf_sigma_at(packed, candidates.centre)
    least = np.where(zoomed.zoom[candidates.row] > 0, NARROWEST_VARIANCE, MIN_INTRINSIC_VARIANCE)
    variance = np.maximum((candidates.half_width / SIGMAS_PER_HALF_WIDTH) ** 2 - lsf_sigma**2, least)
    candidate_snr, _ = filter_at_own_resolution(
        packed, zoomed, candidates.row, candidates.centre[:, None], variance[:, None]
    )

    candidate, anchor, line_list = _promising_trials(packed, zoomed, candidates, variance, config, decoys)
    row, variance, anchor_snr = candidates.row[candidate], variance[candidate], candidate_snr.ravel()[candidate]
    redshift_pixel = candidates.centre[candidate] - OFFSET_PIXELS[line_list, ANCHORS[anchor]]
    infall_kms, recession_kms = _velocities_kms(redshift_pixel, packed.origin[row], packed.shift[row])
    anchor_lines = screen.AnchorLines(
        anchor=anchor,
        core_logit=candidates.core_logit[candidate],
        half_width_pixels=candidates.half_width[candidate],
        lsf_sigma_pixels=lsf_sigma[candidate],
        trough_logit=candidates.trough_logit[candidate],
        recession_kms=recession_kms,
        infall_kms=infall_kms,
        snr=anchor_snr,
    )
    snr, sensitivity = filter_at_own_resolution(
        packed, zoomed, row, _screened_centres(redshift_pixel, line_list), variance[:, None]
    )
    screen_inputs = screen.encode_inputs(anchor_lines, snr, sensitivity)
    return Trials(row, ANCHORS[anchor], line_list, redshift_pixel, variance, anchor_snr, screen_inputs)


def _promising_trials(
    packed: PackedSpectra,
    zoomed: ZoomedSpectra,
    candidates: Candidates,
    variance: np.ndarray,
    config: MetalConfig,
    decoys: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The candidate, index into ANCHORS and line list of each possible trial that its partner does not rule out."""
    anchor = np.concatenate((np.arange(ANCHORS.size), DECOY_ANCHORS)) if decoys else np.arange(ANCHORS.size)
    line_list = np.where(np.arange(anchor.size) < ANCHORS.size, REAL, DECOY)
    partners = _partner_centres(packed, candidates, anchor, line_list, config.max_infall_kms)
    snr, sensitivity = filter_at_own_resolution(packed, zoomed, candidates.row, partners, variance[:, None])
    needs_no_partner = (candidates.core_logit[:, None] > CLEAR_LOGIT) & (IS_MAIN[anchor] | (sensitivity == 0))
    promising = (partners > NOWHERE) & (needs_no_partner | (snr >= MIN_PARTNER_SNR))
    candidate, column = np.divmod(np.flatnonzero(promising), anchor.size)
    return candidate, anchor[column], line_list[column]


@compiled
def _velocities_kms(redshift_pixel: Any, origin: Any, shift: Any) -> tuple[Any, Any]:
    """Infall towards the quasar, c ln((1 + z) / (1 + z_qso)), and recession, c ln(1 + z), of numbers or arrays."""
    infall_kms = (redshift_pixel - (origin + QUASAR_REDSHIFT_PIXEL)) * PIXEL_KMS
    return infall_kms, infall_kms + shift * PIXEL_KMS


@compiled
def _partner_centres(
    packed: PackedSpectra, candidates: Candidates, anchors: np.ndarray, line_lists: np.ndarray, max_infall_kms: float
) -> np.ndarray:
    """(candidates, anchors): where the partner lies if the candidate is that anchor, or NOWHERE if it cannot be."""
    centres = np.empty((candidates.row.size, anchors.size))
    for column, anchor in enumerate(anchors):
        offsets = OFFSET_PIXELS[line_lists[column]]
        anchor_offset, partner_offset = offsets[ANCHORS[anchor]], offsets[PARTNERS[anchor]]
        min_logit, max_recession_kms = MIN_LOGIT[anchor], MAX_RECESSION_KMS[anchor]
        for candidate, row in enumerate(candidates.row):
            redshift_pixel = candidates.centre[candidate] - anchor_offset
            infall_kms, recession_kms = _velocities_kms(redshift_pixel, packed.origin[row], packed.shift[row])
            is_possible = (infall_kms <= max_infall_kms) & (candidates.core_logit[candidate] > min_logit)
            is_possible &= (recession_kms >= -MAX_GALACTIC_KMS) & (recession_kms <= max_recession_kms)
            centres[candidate, column] = redshift_pixel + partner_offset if is_possible else NOWHERE
    return centres


@compiled
def _screened_centres(redshift_pixel: np.ndarray, line_list: np.ndarray) -> np.ndarray:
    """(trials, SCREENED.size) positions. numpy would make a second array of this size."""
    centres = np.empty((redshift_pixel.size, SCREENED.size))
    for trial, position in enumerate(redshift_pixel):
        for line in range(SCREENED.size):
            centres[trial, line] = position + SCREENED_OFFSET_PIXELS[line_list[trial], line]
    return centres
