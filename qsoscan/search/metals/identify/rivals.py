"""Rivals: candidate systems that would put lines on the same pixels."""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.grid import FOLD, PIXELS
from qsoscan.networks.scaling import logistic
from qsoscan.networks.screen import ScreenScores
from qsoscan.physics.ions import SCREENED
from qsoscan.search.metals.detect.candidates import observed_half_width
from qsoscan.search.metals.detect.packed import PackedSpectra

# A system claims no line that the screen finds less likely than this, 18%, even if the system is real.
MIN_CLAIM_LOGIT = -1.5
# A pixel remembers two claims, so that its first claimant has a rival too.
FIRST, SECOND = range(2)


@compiled
def find_rivals(
    packed: PackedSpectra,
    row: np.ndarray,
    family: np.ndarray,
    centre: np.ndarray,
    intrinsic_variance: np.ndarray,
    sensitivity: np.ndarray,
    scores: ScreenScores,
) -> tuple[np.ndarray, np.ndarray]:
    """For each line of each system, the likeliest system of another `family` that claims the pixel at its centre.

    The arguments are as in CandidateSystems, with the screen's `scores` of each system's best trial. The results are
    (systems, transitions): the probability of the rival's line, or zero if there is none, and the rival's log odds.
    """
    rival_probability, rival_logit = np.zeros((2, *centre.shape), np.float32)
    claimant, claim = np.full((PIXELS, 2), -1, np.int32), np.empty((PIXELS, 2), np.float32)
    first = stop = 0  # the systems of one spectrum
    while stop < row.size:
        first, stop = stop, np.searchsorted(row, row[stop], side="right")
        _stake_claims(packed, row[first], first, stop, family, centre, intrinsic_variance, scores, claimant, claim)
        origin = packed.origin[row[first]]
        for system in range(first, stop):
            for line in range(centre.shape[1]):
                if sensitivity[system, line] > 0:
                    pixel = int(centre[system, line]) - origin
                    turn = SECOND if family[claimant[pixel, FIRST]] == family[system] else FIRST
                    if claimant[pixel, turn] >= first:
                        rival_probability[system, line] = claim[pixel, turn]
                        rival_logit[system, line] = scores.system_logit[claimant[pixel, turn]]
    return rival_probability, rival_logit


@compiled
def _stake_claims(
    packed: PackedSpectra,
    row: int,
    first: int,
    stop: int,
    family: np.ndarray,
    centre: np.ndarray,
    intrinsic_variance: np.ndarray,
    scores: ScreenScores,
    claimant: np.ndarray,
    claim: np.ndarray,
) -> None:
    """Record, of the systems from `first` up to `stop`, the two likeliest rivals that put a line on each pixel.

    `claimant` gets the system, and `claim` the probability of its line. They are not cleared between spectra:
    a claimant below `first` counts as none.
    """
    for system in range(first, stop):  # best first
        for screened, transition in enumerate(SCREENED):
            position, line_logit = centre[system, transition], scores.line_logit[system, screened]
            if line_logit < MIN_CLAIM_LOGIT or not packed.search_start[row] <= position < packed.search_stop[row]:
                continue
            lsf_sigma = packed.lsf_sigma_pixels[int(position) // FOLD]
            half_width = observed_half_width(intrinsic_variance[system, transition], lsf_sigma)
            probability = logistic(scores.system_logit[system]) * logistic(line_logit)
            on_grid = position - packed.origin[row]
            reach = max(half_width - 0.5, 0.0)  # the narrowest line still claims the pixel at its centre
            for pixel in range(int(on_grid - reach), min(int(on_grid + reach) + 1, PIXELS)):
                earlier = claimant[pixel, FIRST]
                turn = SECOND if earlier >= first and family[earlier] != family[system] else FIRST
                if claimant[pixel, turn] < first:
                    claimant[pixel, turn], claim[pixel, turn] = system, probability
