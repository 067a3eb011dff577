"""The judge: the network that gives the probability of each candidate system, and of its lines.

It sees all the TRANSITIONS of a system that has passed the screen, and how strongly rival systems claim their pixels.
One row of its inputs holds, in order: the screen's description of the anchor of the system's best trial; the
SYSTEM_INPUTS; the TRANSITION_INPUTS of each transition, which are zero where it has no data; the SURROUNDING_INPUTS;
and the SHARP_INPUTS, which are zero in a spectrum that is not sharp. The factors and offsets in the encoding only
bring each input near the range of one.
"""

from typing import Any, NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks import screen
from qsoscan.networks.contract import Contract
from qsoscan.networks.grid import GRID_DESCRIPTION
from qsoscan.networks.reference import reference_noise
from qsoscan.networks.scaling import logistic, soft_sqrt
from qsoscan.networks.screen import ANCHOR_COLUMNS, ANCHOR_INPUTS, scale_matched_filter
from qsoscan.physics.ions import ANCHORS, PHASE, TRANSITIONS, Phase

SYSTEM_INPUTS = ("screen_logit", "rival_lead", "contested", "low_width", "high_width", "phase_offset")
TRANSITION_INPUTS = ("snr", "sensitivity", "core_logit", "rival_claim")
SURROUNDING_INPUTS = ("anchor_telluric", "partner_telluric", "anchor_excess_variance", "partner_excess_variance")
SHARP_INPUTS = (
    "sharp", "log_lsf", "near_forest", "neighbour", "profile_ratio", "profile_mismatch", "profile_shift",
    "stray_emission", "stray_absorption",
    *(f"{line}_{name}" for name in ("flanks", "emission", "crowding", "noise_scale") for line in ("anchor", "partner")),
)  # fmt: skip
SNR, SENSITIVITY, CORE_LOGIT, RIVAL_CLAIM = range(len(TRANSITION_INPUTS))
COLUMNS_PER_TRANSITION = len(TRANSITION_INPUTS)
FIRST_TRANSITION_COLUMN = ANCHOR_COLUMNS + len(SYSTEM_INPUTS)
FIRST_SURROUNDING_COLUMN = FIRST_TRANSITION_COLUMN + len(TRANSITIONS) * COLUMNS_PER_TRANSITION
FIRST_SHARP_COLUMN = FIRST_SURROUNDING_COLUMN + len(SURROUNDING_INPUTS)
JUDGE_INPUTS = FIRST_SHARP_COLUMN + len(SHARP_INPUTS)
JUDGE_OUTPUTS = 1 + 2 * len(TRANSITIONS)
LOW, HIGH = int(Phase.LOW), int(Phase.HIGH)

# Rivalry is averaged over lines by the square of their S/N up to this, so that no one line outweighs all the others.
MAX_WEIGHTING_SNR = 8.0
# Bounds on the arcsinh of an expected S/N. Blends are divided in proportion to it, so it must be positive.
MIN_ARCSINH_SNR, MAX_ARCSINH_SNR = 0.1, 8


class SystemEvidence(NamedTuple):
    """What is known of each candidate system as a whole."""

    screen_inputs: np.ndarray  # (systems, SCREEN_INPUTS) float32, of its best trial
    screen_logit: np.ndarray  # (systems,) float32, of that trial
    redshift_pixel: np.ndarray  # (systems, phases); only the difference between the phases is used
    intrinsic_variance: np.ndarray  # (systems, phases), pixels squared


class LineEvidence(NamedTuple):
    """What lies where each line of each system would be. All are float32, of shape (systems, transitions)."""

    snr: np.ndarray  # from the matched filter
    sensitivity: np.ndarray  # from the matched filter; zero where there are no data
    core_logit: np.ndarray  # the U-Net's log odds of a line
    rival_probability: np.ndarray  # by the screen, that the best other system has a line there; zero if none could
    rival_logit: np.ndarray  # the screen's log odds of that other system


class Surroundings(NamedTuple):
    """Of the anchor and of its partner, as (systems, 2). A partner with no data takes the anchor's values."""

    telluric_depth: np.ndarray  # that is typical at its wavelength
    excess_variance: np.ndarray  # of its central pixel, over that of the pixels around


class SharpEvidence(NamedTuple):
    """What only a sharp spectrum shows. The first eight are (systems,), and the rest are as in Surroundings."""

    lsf_sigma_pixels: np.ndarray
    from_forest_kms: np.ndarray  # of the bluer line, from the quasar's Ly-alpha
    neighbour_logit: np.ndarray  # the screen's log odds of the best other system at nearly its redshift, or -inf
    profile_ratio: np.ndarray  # the partner's depth over the anchor's
    profile_mismatch: np.ndarray  # the mean chi-squared between their profiles, once so scaled
    profile_shift: np.ndarray  # the significance of a shift between them
    stray_emission: np.ndarray  # the share of the pixels far and wide that stand out, upwards
    stray_absorption: np.ndarray  # and downwards
    flank_snr: np.ndarray  # of the absorption just outside the line
    emission_snr: np.ndarray  # of the highest peak beside it, such as badly subtracted sky leaves
    crowding: np.ndarray  # the share of the pixels around it that are absorbed
    noise_scale: np.ndarray  # the local scatter over that which the errors predict


class JudgeScores(NamedTuple):
    """The outputs by name, as arrays or as Keras tensors."""

    system_logit: Any  # (systems,) log odds that the system is real
    line_logit: Any  # (systems, transitions) log odds that each line is there, given the system
    encoded_snr: Any  # (systems, transitions), for `expected_snr`


@compiled
def encode_inputs(systems: SystemEvidence, lines: LineEvidence) -> np.ndarray:
    """(systems, JUDGE_INPUTS), with the last columns left to the next two functions."""
    inputs = np.zeros((systems.screen_logit.size, JUDGE_INPUTS), np.float32)
    scaled_snr, scaled_sensitivity = scale_matched_filter(lines.snr, lines.sensitivity)
    for system, logit in enumerate(systems.screen_logit):
        for column in range(ANCHOR_COLUMNS):
            inputs[system, column] = systems.screen_inputs[system, column]
        # Weighted sums over the lines: of how much likelier a rival is, and of the chance that it wins the line.
        total_weight, rival_lead, contested = 1.0, 0.0, 0.0
        for line in range(PHASE.size):
            if lines.sensitivity[system, line] == 0:
                continue
            column, rival = (
                FIRST_TRANSITION_COLUMN + COLUMNS_PER_TRANSITION * line,
                lines.rival_probability[system, line],
            )
            inputs[system, column + SNR] = scaled_snr[system, line]
            inputs[system, column + SENSITIVITY] = scaled_sensitivity[system, line]
            inputs[system, column + CORE_LOGIT] = 0.25 * soft_sqrt(max(lines.core_logit[system, line] + 7.0, 0.0))
            weight = max(min(lines.snr[system, line], MAX_WEIGHTING_SNR), 0.0) ** 2
            total_weight += weight
            if rival > 0:
                inputs[system, column + RIVAL_CLAIM] = 1.5 * rival
                lead = lines.rival_logit[system, line] - logit
                rival_lead += weight * rival * soft_sqrt(lead)
                contested += weight * rival * logistic(lead)
        system_inputs: tuple[Any, ...] = (
            0.4 * soft_sqrt(logit),  # screen_logit
            0.5 * rival_lead / total_weight,  # rival_lead
            2 * contested / total_weight,  # contested
            0.4 * np.log(systems.intrinsic_variance[system, LOW]),  # low_width
            0.4 * np.log(systems.intrinsic_variance[system, HIGH]),  # high_width
            abs(systems.redshift_pixel[system, HIGH] - systems.redshift_pixel[system, LOW]),  # phase_offset
        )
        for column, value in enumerate(system_inputs):
            inputs[system, ANCHOR_COLUMNS + column] = value
    return inputs


def encode_surroundings(inputs: np.ndarray, pairs: Surroundings) -> None:
    columns = 1.5 * np.sqrt(pairs.telluric_depth), 0.7 * np.log(pairs.excess_variance.clip(0.3, 30))
    inputs[:, FIRST_SURROUNDING_COLUMN:FIRST_SHARP_COLUMN] = np.hstack(columns)


def encode_sharp_evidence(inputs: np.ndarray, systems: np.ndarray, evidence: SharpEvidence) -> None:
    """Fill the SHARP_INPUTS of these rows of `inputs`."""
    inputs[systems, FIRST_SHARP_COLUMN:] = np.column_stack(
        (
            np.ones(systems.size),
            np.log(evidence.lsf_sigma_pixels / 0.2),
            2 * np.exp(-np.maximum(evidence.from_forest_kms, 0) / 1500),
            0.2 * (evidence.neighbour_logit + 2).clip(0, 10),
            np.sqrt(evidence.profile_ratio),
            np.log1p(evidence.profile_mismatch),
            0.7 * np.arcsinh(evidence.profile_shift),
            0.7 * np.log(evidence.stray_emission / 0.005),
            0.7 * np.log(evidence.stray_absorption / 0.05),
            0.5 * np.arcsinh(evidence.flank_snr),
            0.7 * np.arcsinh(evidence.emission_snr),
            3 * np.sqrt(evidence.crowding),
            3 * np.log(evidence.noise_scale),
        )
    )


def split_outputs(outputs: Any) -> JudgeScores:
    """Name the columns of the outputs, or of the targets."""
    first_snr = 1 + len(TRANSITIONS)
    return JudgeScores(
        system_logit=outputs[:, 0], line_logit=outputs[:, 1:first_snr], encoded_snr=outputs[:, first_snr:]
    )


def expected_snr(encoded_snr: np.ndarray) -> np.ndarray:
    """The S/N that a line would have without noise or blends."""
    return np.sinh(encoded_snr.clip(MIN_ARCSINH_SNR, MAX_ARCSINH_SNR))


def encode_targets(is_real: np.ndarray, is_present: np.ndarray, true_snr: np.ndarray) -> np.ndarray:
    """Targets in the layout of the outputs. `is_real` is (systems,) and the others (systems, transitions)."""
    return np.column_stack((is_real, is_present, np.arcsinh(true_snr))).astype(np.float32)


def build(width: int = 160, depth: int = 4) -> Any:
    from qsoscan.networks.layers import perceptron

    return perceptron(JUDGE_INPUTS, width, depth, JUDGE_OUTPUTS)


def _reference_inputs() -> np.ndarray:
    """A system for each of the screen's reference trials, whose lines show in the phase of its anchor."""
    count, ramp = ANCHORS.size, np.linspace(0, 1, ANCHORS.size)
    systems = SystemEvidence(
        screen_inputs=screen.reference_inputs(),
        screen_logit=(3 - 4 * ramp).astype(np.float32),
        redshift_pixel=np.outer(ramp, [0.5, 1.5]),
        intrinsic_variance=np.outer(0.3 + ramp, [1.0, 2.0]),
    )
    noise = reference_noise(4 * count * len(TRANSITIONS)).reshape(4, count, -1).astype(np.float32)
    snr = noise[0] + np.float32(3) * (PHASE[ANCHORS, None] == PHASE)
    lines = LineEvidence(
        snr=snr,
        sensitivity=np.maximum(2 + 2 * noise[1], 0),
        core_logit=2 * snr - 6,
        rival_probability=np.maximum(noise[2] - 1, 0),
        rival_logit=2 * noise[3],
    )
    inputs, pairs = encode_inputs(systems, lines), np.abs(noise[:, :, :2])
    encode_surroundings(inputs, Surroundings(0.1 * pairs[0], 1 + pairs[1]))
    sharp = np.arange(0, count, 2)
    singles = np.outer([0.3, 4000, 5, 1, 2, 1, 0.01, 0.1], 0.1 + ramp[sharp])
    encode_sharp_evidence(inputs, sharp, SharpEvidence(*singles, *1 + pairs[:, sharp] / 4))
    return inputs


def _reference_results(outputs: np.ndarray) -> dict[str, np.ndarray]:
    scores = split_outputs(outputs)
    return {
        "system_logit": scores.system_logit,
        "line_logit": scores.line_logit[0],
        "expected_snr": expected_snr(scores.encoded_snr[0]),
    }


CONTRACT = Contract(
    "judge",
    GRID_DESCRIPTION,
    ANCHOR_INPUTS + SYSTEM_INPUTS + TRANSITION_INPUTS + SURROUNDING_INPUTS + SHARP_INPUTS,
    ("system", *TRANSITIONS),
    build=build,
    batch_multiple=64,
    added_inputs=len(SURROUNDING_INPUTS + SHARP_INPUTS),
    trained_behind=("continuum", "lines", "screen"),
    reference_inputs=_reference_inputs,
    reference_results=_reference_results,
)
