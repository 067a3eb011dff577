"""Line identifications: from the judge's scores to the systems that stand, and the lines that each is assigned.

An assignment says that one transition of one system lies at some place; a candidate that no system explains gets one
too. Assignments too close to tell apart make one feature, which is measured once and listed as its primary assignment.
"""

import numpy as np
from scipy.special import expit

from qsoscan.jit import compiled
from qsoscan.networks.judge import JudgeScores, expected_snr
from qsoscan.networks.lines import trough_logits
from qsoscan.physics.ions import ION_OF, IONS, NAMES_SYSTEM, OSCILLATOR, REST_WAVE, SAME_ION
from qsoscan.records import nearest
from qsoscan.search.config import MetalConfig
from qsoscan.search.metals.detect.candidates import Candidates, observed_half_width
from qsoscan.search.metals.detect.packed import PackedSpectra, lsf_sigma_at
from qsoscan.search.metals.identify.hidden import shows_itself
from qsoscan.search.metals.identify.joining import find_hosts, join_clouds
from qsoscan.search.metals.identify.systems import CandidateSystems

# Lines closer than this many of their mean half-width are too close to be measured apart.
SAME_FEATURE_HALF_WIDTHS = 0.8
# The catalog gives the widths of an ion's two strongest lines, so those are assigned even if they are not detected.
REPORTED_LINES = 2
# No judge has seen an unexplained line. This nominal S/N serves to divide a feature that it shares.
UNEXPLAINED_SNR = 3.0
# A system's log odds add only a little to its claim on a feature, and only up to a limit, so that a sure system's
# faint line does not take a feature from a less sure system's strong one.
CLAIM_PER_LOGIT = 0.05
MAX_CLAIM_LOGIT = 10

STRONGER_OF_SAME_ION = SAME_ION * np.greater.outer(OSCILLATOR * REST_WAVE, OSCILLATOR * REST_WAVE)

# Rows are picked with `take` and `compress`, which copy them whole; indexing copies field by field.
ASSIGNMENT = np.dtype(
    [
        ("row", "i8"),
        ("system", "i8"),  # its place in CandidateSystems, or -1 for an unexplained line
        ("transition", "i8"),  # -1 for an unexplained line
        ("strength_rank", "i8"),  # among its ion's lines that have data; 0 has the largest f * wavelength
        ("centre", "f8"),
        ("half_width", "f8"),
        ("intrinsic_variance", "f8"),  # pixels squared, without the instrument's
        ("system_logit", "f8"),
        ("probability", "f8"),  # that the system is real and has this line
        ("expected_snr", "f8"),
        ("feature", "i8"),  # counted from zero
        ("line_list", "i1"),  # REAL or DECOY
        ("detected", "?"),  # if not, it is assigned only to be measured
        ("named", "?"),  # whether its ion is to be in `absorbers`
        ("in_trough", "?"),
        ("primary", "?"),  # true for one assignment of each feature
    ],
    align=True,
)


def assign_lines(
    packed: PackedSpectra,
    unet_outputs: np.ndarray,
    candidates: Candidates,
    systems: CandidateSystems,
    scores: JudgeScores,
    config: MetalConfig,
) -> np.ndarray:
    """ASSIGNMENT rows in order along the packed pixels, grouped into features."""
    probability = expit(scores.system_logit)
    likely = np.flatnonzero(probability > config.lowest_probability)
    assignments = group_into_features(_system_lines(packed, unet_outputs, systems, scores, likely, config))
    host = find_hosts(assignments)
    stands = _stands(assignments, host, probability, config)[assignments["system"]]
    assignments, host = assignments.compress(stands), host[stands]
    if (host != assignments["system"]).any():
        for _ in range(2):  # joined clouds are wider, and may then touch others
            assignments = join_clouds(packed, assignments, find_hosts(assignments))
    assignments = assignments.compress(shows_itself(packed, assignments, probability.size)[assignments["system"]])
    assignments["named"] = _earn_names(assignments, probability.size, config.min_probability)
    assignments = assignments.compress(assignments["named"] | assignments["detected"])
    unexplained = _unexplained_lines(candidates, assignments.compress(assignments["detected"]), config)
    return group_into_features(np.concatenate((assignments, unexplained)))


def _system_lines(
    packed: PackedSpectra,
    unet_outputs: np.ndarray,
    systems: CandidateSystems,
    scores: JudgeScores,
    likely: np.ndarray,
    config: MetalConfig,
) -> np.ndarray:
    """Assignments for the `likely` systems: their detected lines, and the REPORTED_LINES of each ion that has one."""
    has_data = systems.sensitivity[likely] > 0
    has_data[has_data] = packed.weight[systems.centre[likely][has_data].astype(np.int64)] > 0
    given_system = expit(scores.line_logit[likely]) * has_data
    probability = expit(scores.system_logit[likely, None]) * given_system
    detected = given_system > config.min_line_probability
    ion_is_detected = (detected & (probability > config.lowest_probability)).astype(np.float32) @ SAME_ION > 0
    detected &= ion_is_detected
    strength_rank = has_data.astype(np.float32) @ STRONGER_OF_SAME_ION
    place, transition = np.nonzero(detected | (has_data & ion_is_detected & (strength_rank < REPORTED_LINES)))

    system = likely[place]
    centre, variance = systems.centre[system, transition], systems.intrinsic_variance[system, transition]
    lines = np.zeros(system.size, ASSIGNMENT)
    lines["row"], lines["line_list"] = systems.row[system], systems.line_list[system]
    lines["system"], lines["transition"] = system, transition
    lines["strength_rank"], lines["detected"] = strength_rank[place, transition], detected[place, transition]
    lines["centre"], lines["intrinsic_variance"] = centre, variance
    lines["half_width"] = observed_half_width(variance, lsf_sigma_at(packed, centre))
    lines["system_logit"] = scores.system_logit[system]
    lines["probability"] = probability[place, transition]
    lines["expected_snr"] = expected_snr(scores.encoded_snr[system, transition])
    lines["in_trough"] = trough_logits(unet_outputs, centre) > 0
    return lines


def _stands(assignments: np.ndarray, host: np.ndarray, probability: np.ndarray, config: MetalConfig) -> np.ndarray:
    """Whether each system accounts for lines that no rival does.

    Two of its detected lines must have their primaries in its own `host`, and one must lie outside BAL troughs. A sure
    system needs only one line.
    """
    system, detected = assignments["system"], assignments["detected"]
    is_own = host == host[assignments["primary"]][assignments["feature"]]
    own_lines = np.bincount(system, detected & is_own, probability.size)
    outside_troughs = np.bincount(system, detected & ~assignments["in_trough"], probability.size)
    return np.where(probability > config.sure_probability, own_lines >= 1, (own_lines >= 2) & (outside_troughs >= 1))


def _earn_names(assignments: np.ndarray, systems: int, min_probability: float) -> np.ndarray:
    """Whether each line's ion is likely enough, and its system has two detected lines of such ions.

    One of them must be of an ion that names systems.
    """
    system, transition, detected = assignments["system"], assignments["transition"], assignments["detected"]
    ion = system * len(IONS) + ION_OF[transition]
    is_likely = np.isin(ion, ion[detected & (assignments["probability"] > min_probability)])
    lines = np.bincount(system, detected & is_likely, systems)
    naming_lines = np.bincount(system, detected & is_likely & NAMES_SYSTEM[transition], systems)
    return is_likely & ((lines >= 2) & (naming_lines >= 1))[system]


def _unexplained_lines(candidates: Candidates, explained: np.ndarray, config: MetalConfig) -> np.ndarray:
    """Assignments for the convincing candidates that are over a half-width from all the `explained` lines."""
    lone_logit = candidates.lone_logit - config.min_unexplained_logit
    kept = (lone_logit > 0) & ~(candidates.trough_logit > 0)  # the clumps of a BAL trough are not narrow absorbers
    if explained.size:
        closest = explained.take(nearest(explained["centre"], candidates.centre))
        kept &= np.abs(closest["centre"] - candidates.centre) > np.maximum(closest["half_width"], candidates.half_width)
    lines = np.zeros(kept.sum(), ASSIGNMENT)
    lines["row"], lines["centre"] = candidates.row[kept], candidates.centre[kept]
    lines["half_width"], lines["probability"] = candidates.half_width[kept], expit(lone_logit[kept])
    lines["system"] = lines["transition"] = -1
    lines["detected"], lines["expected_snr"] = True, UNEXPLAINED_SNR
    return lines


def group_into_features(assignments: np.ndarray) -> np.ndarray:
    """A copy in order of position, with `feature` and `primary` filled in."""
    lines = assignments.take(np.argsort(assignments["centre"], kind="stable"))
    min_apart = SAME_FEATURE_HALF_WIDTHS * (lines["half_width"][1:] + lines["half_width"][:-1]) / 2
    lines["feature"][:1] = 0
    lines["feature"][1:] = np.cumsum(np.diff(lines["centre"]) > min_apart)
    claim = np.log(lines["expected_snr"] * lines["probability"] + 1e-30)
    claim += CLAIM_PER_LOGIT * lines["system_logit"].clip(max=MAX_CLAIM_LOGIT)
    lines["primary"] = _choose_primaries(lines["feature"].copy(), lines["detected"].copy(), claim)
    return lines


@compiled
def _choose_primaries(feature: np.ndarray, detected: np.ndarray, claim: np.ndarray) -> np.ndarray:
    """In each run of one `feature`, the detected line with the best claim, or else any line with the best."""
    is_primary, best = np.zeros(feature.size, np.bool_), 0
    for line in range(feature.size):
        if feature[line] != feature[best]:
            best = line
        elif (detected[line], claim[line]) > (detected[best], claim[best]):
            is_primary[best], best = False, line
        is_primary[best] = True
    return is_primary
