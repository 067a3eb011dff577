"""Candidate systems: merge the trials that agree on a redshift, and gather the evidence on each for the judge."""

from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks import judge
from qsoscan.networks.lines import core_logit
from qsoscan.networks.scaling import logistic
from qsoscan.networks.screen import ScreenScores
from qsoscan.physics.ions import PARTNER_OF, PHASE, Phase
from qsoscan.search.config import MetalConfig
from qsoscan.search.metals.detect.candidates import observed_half_width
from qsoscan.search.metals.detect.packed import PackedSpectra, lsf_sigma_at
from qsoscan.search.metals.detect.zoomed import ZoomedSpectra, filter_at_own_resolution
from qsoscan.search.metals.identify.grouping import SAME_SYSTEM_PIXELS, TOUCHING_PIXELS, group_by_redshift
from qsoscan.search.metals.identify.line_lists import OFFSET_PIXELS
from qsoscan.search.metals.identify.rivals import find_rivals
from qsoscan.search.metals.identify.surroundings import read_sharp_evidence, read_surroundings
from qsoscan.search.metals.identify.trials import Trials

PHASES = len(Phase)
# In a sharp spectrum, trials are one cloud if their widths are alike to this factor, and they lie this close.
CLOUD_WIDTH_RATIO, CLOUD_HALF_WIDTHS = 2.4, 0.7
# A trial's weight in its system's centre and width is its probability times its S/N to this power. The square
# would be the inverse variance of its centre; a lower power leaves weak components some say.
SNR_POWER = 1.5
# Each phase borrows up to this much weight from the other, which decides for it when it has no trial of its own.
BORROWED_WEIGHT = 1.5


class CandidateSystems(NamedTuple):
    """Possible absorption systems, by spectrum and then in order of the screen's odds."""

    row: np.ndarray  # (systems,)
    anchor: np.ndarray  # (systems,) the anchor transition of its best trial
    line_list: np.ndarray  # (systems,) REAL or DECOY
    centre: np.ndarray  # (systems, transitions) where its lines would lie
    intrinsic_variance: np.ndarray  # (systems, transitions) pixels squared, without the instrument's
    sensitivity: np.ndarray  # (systems, transitions) of the matched filter; zero where there are no data
    judge_inputs: np.ndarray  # (systems, JUDGE_INPUTS)


def merge_trials(
    packed: PackedSpectra,
    zoomed: ZoomedSpectra,
    unet_outputs: np.ndarray,
    trials: Trials,
    scores: ScreenScores,
    config: MetalConfig,
) -> CandidateSystems:
    """The systems that the trials make, of those which pass the screen."""
    min_logit = np.where(zoomed.zoom > 0, config.min_sharp_screen_logit, config.min_screen_logit)
    passed = np.flatnonzero(scores.system_logit > min_logit[trials.row])
    passed = passed[np.lexsort((-scores.system_logit[passed], trials.row[passed]))]
    system, best, family = _group_trials(packed, zoomed, trials, passed)
    redshift_pixel, phase_variance = _average_phases(trials, passed, scores.system_logit[passed], system, best)

    row, line_list = trials.row[best], trials.line_list[best]
    centre = redshift_pixel.take(PHASE, axis=1) + OFFSET_PIXELS[line_list]
    variance = phase_variance.take(PHASE, axis=1)
    snr, sensitivity = filter_at_own_resolution(packed, zoomed, row, centre, variance)
    best_scores = ScreenScores(scores.system_logit[best], scores.line_logit[best])
    rival_probability, rival_logit = find_rivals(packed, row, family, centre, variance, sensitivity, best_scores)
    judge_inputs = judge.encode_inputs(
        judge.SystemEvidence(trials.screen_inputs[best], best_scores.system_logit, redshift_pixel, phase_variance),
        judge.LineEvidence(
            snr, sensitivity, _core_logits(unet_outputs, centre, sensitivity), rival_probability, rival_logit
        ),
    )
    anchor = trials.anchor[best]
    pair = np.arange(row.size)[:, None], np.column_stack((anchor, PARTNER_OF[anchor]))
    pair_centre, has_data = centre[pair], sensitivity[pair] > 0
    judge.encode_surroundings(judge_inputs, read_surroundings(packed, row, pair_centre, has_data))
    if (sharp := np.flatnonzero(zoomed.zoom[row])).size:
        evidence = read_sharp_evidence(
            packed, zoomed, row[sharp], pair_centre[sharp], has_data[sharp], variance[sharp, anchor[sharp]],
            trials.redshift_pixel[best[sharp]], best_scores.system_logit[sharp],
        )  # fmt: skip
        judge.encode_sharp_evidence(judge_inputs, sharp, evidence)
    return CandidateSystems(row, anchor, line_list, centre, variance, sensitivity, judge_inputs)


def _group_trials(
    packed: PackedSpectra, zoomed: ZoomedSpectra, trials: Trials, passed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The system of each trial in `passed`; and the best trial and the family of each system.

    Trials whose lines touch are a family, and as a rule one system. In a sharp spectrum each cloud is judged alone, as
    the noise between narrow clouds would drown them, and a wide line may be a blend.
    """
    row, line_list, redshift_pixel = trials.row[passed], trials.line_list[passed], trials.redshift_pixel[passed]
    lsf_sigma = lsf_sigma_at(packed, redshift_pixel + OFFSET_PIXELS[line_list, trials.anchor[passed]])
    half_width, is_sharp = observed_half_width(trials.intrinsic_variance[passed], lsf_sigma), zoomed.zoom[row] > 0
    touching = np.full(row.size, TOUCHING_PIXELS)
    family, best = group_by_redshift(
        row, line_list, redshift_pixel, half_width, SAME_SYSTEM_PIXELS * ~is_sharp, touching
    )
    system = family
    if is_sharp.any():
        width_class = is_sharp * np.log(half_width / lsf_sigma) // np.log(CLOUD_WIDTH_RATIO)
        kind = np.unique(np.column_stack((family, width_class)), axis=0, return_inverse=True)[1].ravel()
        min_apart = np.where(is_sharp, CLOUD_HALF_WIDTHS * half_width, np.inf)
        system, best = group_by_redshift(row, kind, redshift_pixel, np.zeros(row.size), min_apart, touching)
    return system, passed[best], family[best]


@compiled
def _average_phases(
    trials: Trials, passed: np.ndarray, screen_logit: np.ndarray, system_of: np.ndarray, best: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(systems, PHASES) redshift pixels and intrinsic variances: the moments of the trials' weighted profiles."""
    # Moments are taken about the system's best trial.
    weight, first_moment, second_moment = np.zeros((3, best.size, PHASES))
    for place, trial in enumerate(passed):
        system, phase = system_of[place], PHASE[trials.anchor[trial]]
        trial_weight = logistic(screen_logit[place]) * max(trials.anchor_snr[trial], 1.0) ** SNR_POWER
        distance = trials.redshift_pixel[trial] - trials.redshift_pixel[best[system]]
        weight[system, phase] += trial_weight
        first_moment[system, phase] += trial_weight * distance
        second_moment[system, phase] += trial_weight * (trials.intrinsic_variance[trial] + distance**2)

    redshift_pixel, variance = np.empty((2, best.size, PHASES))
    for system in range(best.size):
        for phase in range(PHASES):
            other = 1 - phase
            borrowed = min(BORROWED_WEIGHT / (weight[system, other] + 1e-9), 1.0)
            total = weight[system, phase] + borrowed * weight[system, other]
            mean = (first_moment[system, phase] + borrowed * first_moment[system, other]) / total
            mean_square = (second_moment[system, phase] + borrowed * second_moment[system, other]) / total
            redshift_pixel[system, phase] = trials.redshift_pixel[best[system]] + mean
            variance[system, phase] = mean_square - mean**2
    return redshift_pixel, variance


@compiled
def _core_logits(unet_outputs: np.ndarray, centre: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
    """The U-Net's log odds of a line at each `centre` that has data."""
    logits = np.zeros(centre.shape, np.float32)
    for system in range(len(centre)):
        for line in range(PHASE.size):
            if sensitivity[system, line] > 0:
                logits[system, line] = core_logit(unet_outputs, int(centre[system, line]))
    return logits
