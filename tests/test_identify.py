"""Detection and identification, a step at a time. The networks' outputs are written by hand."""

from dataclasses import replace

import numpy as np
import pytest
from metal_cases import LSF_KMS, NATIVE_KMS, Z_QSO, Line, Sightline, civ, shifted
from scipy.special import expit, logit

from qsoscan.networks import judge, screen
from qsoscan.networks.grid import FOLD, PIXEL_KMS
from qsoscan.networks.lines import encode_line_shape, split_outputs
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.ions import REST_WAVE, SCREENED, TRANSITIONS
from qsoscan.search.config import DEFAULT_CONFIG
from qsoscan.search.metals.detect.candidates import Candidates, find_candidates
from qsoscan.search.metals.detect.matched_filter import matched_filter
from qsoscan.search.metals.identify.assignments import assign_lines
from qsoscan.search.metals.identify.line_lists import DECOY, OFFSET_PIXELS, REAL
from qsoscan.search.metals.identify.systems import CandidateSystems, merge_trials
from qsoscan.search.metals.identify.trials import make_trials

CONFIG = DEFAULT_CONFIG.metals
CIV, SIIV = TRANSITIONS.index("CIV_1548"), TRANSITIONS.index("SiIV_1393")
INTRINSIC_VARIANCE = (60**2 - LSF_KMS**2) / PIXEL_KMS**2  # of a Line


def as_candidates(sightline, lines, core_logit=5.0):
    lines = sorted(lines, key=lambda line: line.wave)
    centre, half_width = sightline.position([line.wave for line in lines]), [line.half_width for line in lines]
    logits = *np.full((2, len(lines)), core_logit), np.full(len(lines), -10, "f4")
    return Candidates(np.zeros(len(lines), int), centre, np.array(half_width), *logits)


def trial_redshifts(lines, transition, core_logit=5.0, line_list=REAL, config=CONFIG):
    sightline, anchor = Sightline(lines), TRANSITIONS.index(transition)
    trials = make_trials(
        sightline.packed, sightline.zoomed, as_candidates(sightline, lines, core_logit), config, line_list == DECOY
    )
    chosen = (trials.anchor == anchor) & (trials.line_list == line_list)
    return sightline.redshift(trials.redshift_pixel[chosen] + OFFSET_PIXELS[line_list, anchor], anchor).tolist()


def merged(lines, favoured):
    """The systems, if the screen passes only the trials that take the `favoured` lines for what they are."""
    sightline = Sightline(lines)
    trials = make_trials(sightline.packed, sightline.zoomed, as_candidates(sightline, lines), CONFIG)
    centre = trials.redshift_pixel + OFFSET_PIXELS[REAL, trials.anchor]
    outputs = np.full((centre.size, screen.SCREEN_OUTPUTS), -10, "f4")
    scores = screen.split_outputs(outputs)
    for line, probability in favoured.items():
        trial = (trials.anchor == line.index) & (np.abs(centre - sightline.position(line.wave)) < 0.1)
        scores.system_logit[trial] = logit(probability)
    scores.line_logit[:, np.isin(SCREENED, [CIV, CIV + 1])] = 10
    return sightline, merge_trials(sightline.packed, sightline.zoomed, sightline.unet_outputs, trials, scores, CONFIG)


def assigned(*judged, lone=(), lone_logit=5.0):
    """Assignments, if the judge finds systems of (lines, probability, S/N of each line), beside `lone` candidates."""
    lines = [line for own, _, _ in judged for line in own]
    sightline, shape = Sightline([*lines, *lone]), (len(judged), len(TRANSITIONS))
    outputs = np.full((len(judged), judge.JUDGE_OUTPUTS), -10, "f4")
    scores, centre = judge.split_outputs(outputs), np.empty(shape)
    for system, (own, probability, snr) in enumerate(judged):
        centre[system], seen = sightline.position(REST_WAVE * (1 + own[0].z)), [line.index for line in own]
        scores.system_logit[system] = logit(probability)
        scores.line_logit[system, seen], scores.encoded_snr[system, seen] = 10, np.arcsinh(snr)
    zeros, variance = np.zeros(len(judged), int), np.full(shape, INTRINSIC_VARIANCE)
    _, sensitivity = matched_filter(sightline.packed, zeros, centre, variance)
    systems = CandidateSystems(zeros, zeros + CIV, zeros, centre, variance, sensitivity, judge_inputs=None)
    candidates = as_candidates(sightline, [*lines, *lone], lone_logit)
    return assign_lines(sightline.packed, sightline.unet_outputs, candidates, systems, scores, CONFIG)


def named(assignments):
    rows = assignments[assignments["named"] & assignments["detected"]]
    return [(int(row["system"]), TRANSITIONS[row["transition"]]) for row in rows]


def test_peaks_of_the_unet_become_candidates_with_the_shape_that_training_encodes():
    sightline = Sightline([], masked=(6990, 7010))
    outputs = sightline.unet_outputs.copy()
    raw = split_outputs(outputs)
    line, faint, masked = sightline.position([5000, 6000, 7000])
    for pixel, centre, core_logit in [(line, line, 3), (line + 2, line, 1), (faint, faint, -3), (masked, masked, 3)]:
        place = divmod(int(pixel), FOLD)
        raw.core_logit[place] = core_logit
        raw.centre_offset[place], raw.log_half_width[place] = encode_line_shape(int(pixel), centre, 3.0)
    outputs.flags.writeable = False
    found = find_candidates(sightline.packed, sightline.zoomed, outputs, CONFIG)
    assert found.core_logit.tolist() == [3]
    assert (found.centre[0], found.half_width[0]) == pytest.approx((line, 3.0), abs=1e-4)


def test_the_matched_filter_gives_a_lines_equivalent_width_and_its_error():
    line = Line("CIV_1548", 2.4, tau_kms=10)
    sightline = Sightline([line], snr=50)
    centres = sightline.position([[line.wave, 7000, 1220 * (1 + Z_QSO)]])
    variance = np.array([[INTRINSIC_VARIANCE]])
    (snr,), (sensitivity,) = matched_filter(sightline.packed, np.zeros(1, int), centres, variance)
    assert snr[0] / sensitivity[0] * PIXEL_KMS == pytest.approx(line.ew_kms, rel=0.06)
    error_kms = np.sqrt(2 * np.sqrt(np.pi) * line.sigma_kms * NATIVE_KMS) / 50
    assert PIXEL_KMS / sensitivity[0] == pytest.approx(error_kms, rel=0.05)
    assert snr[1] == pytest.approx(0, abs=1e-3) and sensitivity[2] == 0  # no line; in the forest


def test_a_doublet_gives_a_trial_at_its_redshift_from_either_line():
    assert trial_redshifts(civ(2.4), "CIV_1548", core_logit=-1.0) == pytest.approx([2.4])
    assert trial_redshifts(civ(2.4), "CIV_1550", core_logit=-1.0) == pytest.approx([2.4])
    assert trial_redshifts(civ(2.4), "SiIV_1393", core_logit=-1.0) == []


def test_only_a_clear_line_is_tried_without_its_partner_and_only_as_a_main_anchor():
    lone = civ(2.4)[:1]
    assert trial_redshifts(lone, "CIV_1548") == pytest.approx([2.4])
    assert trial_redshifts(lone, "CIV_1548", core_logit=-1.0) == trial_redshifts(lone, "SiIV_1393") == []


def test_no_trial_lies_far_behind_the_quasar():
    behind = civ(z := shifted(Z_QSO, 9000))
    assert trial_redshifts(behind, "CIV_1550") == []
    assert trial_redshifts(behind, "CIV_1550", config=replace(CONFIG, max_infall_kms=10_000.0)) == pytest.approx([z])


@pytest.mark.parametrize(("z", "expected"), [(0.0002, [0.0002]), (0.1, [])])
def test_sodium_anchors_trials_only_in_the_milky_way(z, expected):
    assert trial_redshifts([Line("NaI_5891", z), Line("NaI_5897", z)], "NaI_5891") == pytest.approx(expected)


def test_decoys_are_pairs_of_the_wrong_separation():
    pair = [Line("CIV_1548", 2.4), Line("CIV_1548", shifted(2.4, 1100))]
    assert trial_redshifts(pair, "CIV_1548", core_logit=-1.0, line_list=DECOY) == pytest.approx([2.4])
    assert trial_redshifts(civ(2.4), "CIV_1548", core_logit=-1.0, line_list=DECOY) == []


@pytest.mark.parametrize(("apart_kms", "expected_kms"), [(150, [75]), (900, [0, 900])])
def test_trials_that_agree_merge_into_one_system(apart_kms, expected_kms):
    blue, red = civ(2.4), civ(shifted(2.4, apart_kms))
    sightline, systems = merged(blue + red, {blue[0]: 0.91, blue[1]: 0.9, red[0]: 0.9, red[1]: 0.9})
    z = sightline.redshift(systems.centre[:, CIV], CIV)
    assert C_KMS * np.log((1 + z) / 3.4) == pytest.approx(expected_kms, abs=3)


def test_each_phase_keeps_its_own_centre():
    high, low = civ(2.4), [Line("SiII_1526", z := shifted(2.4, 120)), Line("AlII_1670", z)]
    sightline, systems = merged(high + low, dict.fromkeys(high + low, 0.9))
    (z_of,) = sightline.redshift(systems.centre, np.arange(len(TRANSITIONS)))
    assert z_of[[CIV, SIIV, low[0].index]] == pytest.approx([2.4, 2.4, z], abs=2e-5)


def test_the_judge_is_told_of_a_rival_for_a_line():
    # Three lines at C IV's separation: the middle one may belong to either doublet.
    blue, red = civ(2.4), civ(3.4 * REST_WAVE[CIV + 1] / REST_WAVE[CIV] - 1)
    _, systems = merged(blue + red[1:], {blue[0]: 0.9, red[0]: 0.3})
    per_line = systems.judge_inputs[:, judge.FIRST_TRANSITION_COLUMN : judge.FIRST_SURROUNDING_COLUMN].reshape(
        2, len(TRANSITIONS), -1
    )
    (blue_1548, blue_1550), (red_1548, red_1550) = per_line[:, [CIV, CIV + 1], judge.RIVAL_CLAIM]
    assert blue_1548 == red_1550 == 0
    assert red_1548 / blue_1550 == pytest.approx(0.9 / 0.3, rel=1e-3)


def test_a_likely_doublet_is_named_and_an_unlikely_one_is_not():
    assignments = assigned((civ(2.4), 0.9, 8), (civ(2.6), 0.3, 8))
    assert named(assignments) == [(0, "CIV_1548"), (0, "CIV_1550")]
    assert assignments["system"].tolist() == [0, 0, -1, -1]
    assert assignments["probability"][:2] == pytest.approx(0.9, abs=1e-3)


def test_a_faint_pair_needs_no_higher_probability_than_a_strong_one():
    assert assigned((civ(2.4), 0.6, 3))["named"].tolist() == [True, True]


def test_a_name_needs_an_ion_that_names_systems():
    assignments = assigned(([Line("SiII_1526", 2.4), Line("AlII_1670", 2.4)], 0.99, 10))
    assert assignments["detected"].sum() == 2 and named(assignments) == []


def test_of_two_systems_that_explain_the_same_lines_the_likelier_wins():
    # O I 1302 and Si II 1304 are 507 km/s apart, and C IV's lines 498.
    z = 3.1 * REST_WAVE[CIV] / REST_WAVE[TRANSITIONS.index("OI_1302")] - 1
    low_ions = [Line("OI_1302", z), Line("SiII_1304", z), Line("FeII_1608", z)]
    assignments = assigned((civ(2.1), 0.7, 8), (low_ions, 0.95, 8))
    assert named(assignments) == [(1, "OI_1302"), (1, "SiII_1304"), (1, "FeII_1608")]
    assert 0 not in assignments["system"]


@pytest.mark.parametrize(("probability", "systems"), [(0.5, [0, 0, -1]), (0.9, [0, 0, 1, 1])])
def test_only_a_sure_system_stands_on_one_line_of_its_own(probability, systems):
    assignments = assigned((civ(2.4), 0.99, 12), (civ(shifted(2.4, 505)), probability, 10))
    assert assignments["system"].tolist() == systems
    assert assignments["system"][assignments["primary"]].tolist() == [0, 0, systems[-1]]


def test_an_ions_second_line_is_assigned_to_be_measured_even_if_unseen():
    assignments = assigned(([*civ(2.4), Line("SiIV_1393", 2.4)], 0.99, 8))
    assert [TRANSITIONS[index] for index in assignments["transition"][~assignments["detected"]]] == ["SiIV_1402"]


@pytest.mark.parametrize(("core_logit", "probabilities"), [(3.0, [expit(2.0)]), (0.5, [])])
def test_a_line_that_no_system_explains_is_kept_only_if_convincing(core_logit, probabilities):
    assignments = assigned((civ(2.4), 0.9, 8), lone=[Line("MgI_2852", 1.5)], lone_logit=core_logit)
    assert assignments["probability"][assignments["system"] < 0] == pytest.approx(probabilities)
