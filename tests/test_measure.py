"""The measuring stage, on lines whose identifications are written by hand."""

import numpy as np
import pytest
from metal_cases import LSF_KMS, NATIVE_KMS, Line, Sightline, civ, shifted
from scipy.optimize import brentq

from qsoscan.catalog.schema import Flag
from qsoscan.networks.grid import PIXEL_KMS
from qsoscan.physics.atomic import C_KMS, TAU_KMS_PER_COLUMN
from qsoscan.physics.ions import OSCILLATOR, REST_WAVE
from qsoscan.search.metals.identify.assignments import ASSIGNMENT, group_into_features
from qsoscan.search.metals.measure import measure_lines


def measure(sightline, *systems, unexplained=()):
    """`lines` and `absorbers`, if each system is said to have these lines. An ion's strongest comes first."""
    lines = [(number, line) for number, own in [*enumerate(systems), (-1, unexplained)] for line in own]
    rows = np.zeros(len(lines), ASSIGNMENT)
    for rank, (row, (system, line)) in enumerate(zip(rows, lines, strict=True)):
        row["system"], row["transition"], row["named"] = system, line.index if system >= 0 else -1, system >= 0
        row["centre"], row["half_width"] = sightline.position(line.wave), line.half_width
        row["intrinsic_variance"] = (line.sigma_kms**2 - LSF_KMS**2) / PIXEL_KMS**2
        row["strength_rank"], row["expected_snr"], row["probability"], row["detected"] = rank, line.ew_kms, 0.9, True
    poor_continuum, assignments = np.zeros(1, bool), group_into_features(rows)
    return measure_lines(
        sightline.gridded,
        sightline.continuum,
        poor_continuum,
        sightline.packed,
        sightline.zoomed,
        sightline.unet_outputs,
        assignments,
    )


def log_column(line):
    return np.log10(line.tau_kms / (TAU_KMS_PER_COLUMN * OSCILLATOR[line.index] * REST_WAVE[line.index]))


def test_a_line_gives_its_equivalent_width_and_the_noise_of_its_window():
    line = Line("MgI_2852", 1.5)
    (found,), absorbers = measure(Sightline([line], snr=20), unexplained=[line])
    assert (found["system"], found["transition"], found["flags"], absorbers.size) == (-1, b"", 0, 0)
    assert found["wave"] == pytest.approx(line.wave, abs=0.01)
    assert found["ew_obs"] == pytest.approx(line.ew_rest * 2.5, rel=0.02)
    pixels = C_KMS * np.log(found["wave_max"] / found["wave_min"]) / NATIVE_KMS
    assert found["ew_obs_err"] == pytest.approx(np.sqrt(pixels) * NATIVE_KMS / 20 / C_KMS * line.wave, rel=0.03)


def test_a_doublet_gives_its_redshift_width_and_column():
    doublet = civ(2.4)
    lines, (absorber,) = measure(Sightline(doublet), doublet)
    assert lines["transition"].tolist() == [absorber["transition"], absorber["transition2"]]
    assert (absorber["ion"], absorber["transition"], absorber["flags"]) == (b"CIV", b"CIV_1548", 0)
    assert absorber["z"] == pytest.approx(2.4, abs=1e-5)
    assert [absorber["ew_rest"], absorber["ew2_rest"]] == pytest.approx([line.ew_rest for line in doublet], rel=0.02)
    assert absorber["sigma_v"] == pytest.approx(np.sqrt(60**2 - LSF_KMS**2), rel=0.08)
    assert abs(absorber["log_n"] - log_column(doublet[0])) < 1.5 * absorber["log_n_err"] < 0.12


@pytest.mark.parametrize(("snr", "z_kms", "sigma_kms"), [(300, 0, 60), (1, 30, 70)], ids=["pixels", "networks"])
def test_the_pixels_decide_centre_and_width_unless_they_are_noisy(snr, z_kms, sigma_kms):
    estimate = [line._replace(z=shifted(2.4, 30), sigma_kms=70.0) for line in civ(2.4)]
    _, (absorber,) = measure(Sightline(civ(2.4), snr), estimate)
    assert C_KMS * np.log((1 + absorber["z"]) / 3.4) == pytest.approx(z_kms, abs=2)
    assert np.hypot(absorber["sigma_v"], LSF_KMS) == pytest.approx(sigma_kms, abs=3)


def cloud(z, log_n, b_kms, ion=("CIV_1548", "CIV_1550")):
    """What the instrument shows of one narrow cloud: each line has its true width, and little hint of its depth."""
    velocity, lines = np.arange(-200.0, 200.0), []
    for name in ion:
        line = Line(name, z, sigma_kms=np.hypot(LSF_KMS, b_kms))
        tau_kms = 10**log_n * TAU_KMS_PER_COLUMN * OSCILLATOR[line.index] * REST_WAVE[line.index]
        ew_kms = -np.expm1(-tau_kms / np.sqrt(np.pi) / b_kms * np.exp(-((velocity / b_kms) ** 2))).sum()
        lines.append(line._replace(tau_kms=brentq(lambda tau: line._replace(tau_kms=tau).ew_kms - ew_kms, 0, 999)))  # noqa: B023
    return lines


@pytest.mark.parametrize(("log_n", "b_kms"), [(13.2, 15), (13.6, 15), (13.8, 30), (14.1, 60)])
def test_an_unsaturated_column_is_right_within_its_error(log_n, b_kms):
    doublet = cloud(2.4, log_n, b_kms)
    _, (absorber,) = measure(Sightline(doublet, snr=300), doublet)
    assert absorber["flags"] == 0 and abs(absorber["log_n"] - log_n) < 1.2 * absorber["log_n_err"] < 0.15


@pytest.mark.parametrize(("log_n", "b_kms"), [(14.4, 8), (14.5, 15), (15.5, 15), (15.0, 30)])
def test_a_doublet_ratio_near_one_makes_the_column_a_lower_limit(log_n, b_kms):
    doublet = cloud(2.4, log_n, b_kms)
    _, (absorber,) = measure(Sightline(doublet, snr=300), doublet)
    assert absorber["flags"] == Flag.SATURATED and absorber["log_n"] < log_n
    assert absorber["log_n"] == pytest.approx(log_column(doublet[1]), abs=0.06)


@pytest.mark.parametrize(("tau_kms", "flags"), [(8, 0), (150, Flag.SATURATED)])
def test_a_lone_line_is_saturated_if_it_is_too_wide_to_be_thin(tau_kms, flags):
    line = Line("AlII_1670", 2.4, tau_kms)
    _, (absorber,) = measure(Sightline([line]), [line])
    assert absorber["flags"] == flags


def test_a_column_holds_when_the_line_is_much_narrower_than_expected():
    doublet = civ(2.4, 250)
    _, (absorber,) = measure(Sightline(doublet, snr=300), [line._replace(sigma_kms=100.0) for line in doublet])
    assert absorber["log_n"] == pytest.approx(log_column(doublet[0]), abs=0.15)


@pytest.mark.parametrize(("snr", "flags"), [(3, Flag.UPPER_LIMIT), (30, 0)])
def test_a_width_under_two_sigma_is_an_upper_limit(snr, flags):
    doublet = civ(2.4, 20)
    lines, (absorber,) = measure(Sightline(doublet, snr), doublet)
    assert absorber["flags"] == flags and (lines["flags"] == flags).all()
    assert (absorber["ew_rest"] < 2 * absorber["ew_rest_err"]) == bool(flags)


def test_a_blend_is_divided_by_the_pixels_and_siblings_and_not_by_what_was_expected():
    blue, red = civ(2.4, 80), civ(shifted(2.4, 450), 20)
    expected = [blue[0], blue[1]._replace(tau_kms=15)], [red[0]._replace(tau_kms=45), red[1]]
    _, absorbers = measure(Sightline(blue + red), *expected)
    assert absorbers["ew2_rest"][0] == pytest.approx(blue[1].ew_rest, rel=0.15)
    assert abs(absorbers["ew_rest"][1] - red[0].ew_rest) < absorbers["ew_rest_err"][1] < 0.6 * red[0].ew_rest


def test_black_lines_with_light_between_them_have_small_errors_however_wide_they_were_expected():
    doublet = [Line("MgII_2796", 0.9, 3000, 80), Line("MgII_2803", 0.9, 1500, 80)]
    _, (absorber,) = measure(Sightline(doublet), [line._replace(sigma_kms=260.0) for line in doublet])
    assert [absorber["ew_rest"], absorber["ew2_rest"]] == pytest.approx([line.ew_rest for line in doublet], rel=0.03)
    assert absorber["ew_rest_err"] < 0.06 * absorber["ew_rest"]


def test_emission_beside_a_line_is_left_out_of_its_width():
    line, emission = Line("MgI_2852", 1.5), Line("MgI_2852", shifted(1.5, 150), -30, 12)
    (found,), _ = measure(Sightline([line, emission]), unexplained=[line])
    assert found["ew_obs"] == pytest.approx(line.ew_rest * 2.5, rel=0.1)


def test_lines_on_the_same_pixels_make_one_feature_and_divide_it():
    blue, red = civ(2.4, 12), civ(shifted(2.4, 505), 18)
    lines, absorbers = measure(Sightline(blue + red), blue, red)
    assert lines["transition"].tolist() == [b"CIV_1548", b"CIV_1548", b"CIV_1550"]
    assert lines["flags"].tolist() == [0, Flag.BLEND, 0]
    assert [absorbers["ew2_rest"][0], absorbers["ew_rest"][1]] == pytest.approx(
        [blue[1].ew_rest, red[0].ew_rest], rel=0.06
    )
    _, (unblended,) = measure(Sightline(red), red)
    assert absorbers["ew_rest_err"][1] > 1.5 * unblended["ew_rest_err"]
    assert absorbers["z"] == pytest.approx([2.4, red[0].z], abs=2e-5)


def test_overlapping_lines_are_cut_apart_and_given_back_their_wings():
    doublet, neighbour = civ(2.4, 20), Line("CIV_1548", shifted(2.4, -150), 60)
    lines, (absorber,) = measure(Sightline([neighbour, *doublet]), doublet, unexplained=[neighbour])
    assert lines["wave_max"][0] == lines["wave_min"][1] and (lines["flags"][:2] == Flag.BLEND).all()
    in_window = lines["ew_obs"][1] / 3.4
    assert abs(absorber["ew_rest"] - doublet[0].ew_rest) < 0.5 * abs(in_window - doublet[0].ew_rest)


def test_a_window_grows_to_hold_an_outlying_cloud():
    line, outlier = Line("MgI_2852", 1.5), Line("MgI_2852", shifted(1.5, 190), 15)
    (found,), _ = measure(Sightline([line, outlier]), unexplained=[line])
    assert found["ew_obs"] == pytest.approx((line.ew_rest + outlier.ew_rest) * 2.5, rel=0.03)


def test_masked_pixels_are_filled_in_from_the_rest_of_the_line():
    line = Line("MgI_2852", 1.5)
    (whole,), _ = measure(Sightline([line]), unexplained=[line])
    (found,), _ = measure(Sightline([line], masked=(line.wave + 0.3, line.wave + 1.5)), unexplained=[line])
    assert found["ew_obs"] == pytest.approx(whole["ew_obs"], rel=0.02)
    assert found["flags"] == Flag.MASKED_PIXELS and found["ew_obs_err"] > 1.2 * whole["ew_obs_err"]


def test_a_line_that_is_wholly_masked_is_not_listed():
    line = Line("MgI_2852", 1.5)
    lines, _ = measure(Sightline([line], masked=(line.wave - 10, line.wave + 10)), unexplained=[line])
    assert lines.size == 0


def test_the_flanks_correct_a_continuum_that_was_fitted_too_low():
    line = Line("MgI_2852", 1.5)
    (found,), _ = measure(Sightline([line], snr=20, true_continuum=1.05), unexplained=[line])
    assert found["ew_obs"] == pytest.approx(line.ew_rest * 2.5, rel=0.03)


def test_systems_are_numbered_by_redshift_and_their_ions_share_the_number():
    far, near = [*civ(2.6), Line("SiIV_1393", 2.6)], civ(2.2)
    lines, absorbers = measure(Sightline(far + near), far, near)
    assert sorted(absorbers[["system", "ion"]].tolist()) == [(0, b"CIV"), (1, b"CIV"), (1, b"SiIV")]
    assert lines["system"].tolist() == [0, 0, 1, 1, 1]
    (siiv,) = absorbers[absorbers["ion"] == b"SiIV"]
    assert siiv["transition2"] == b"" and np.isnan(siiv["ew2_rest"])


def test_nothing_to_measure_gives_empty_tables():
    lines, absorbers = measure(Sightline([]))
    assert lines.size == absorbers.size == 0
