"""The pipeline on spectra built here, line by line, without the project's mock absorbers."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import assert_same_rows
from scipy.ndimage import gaussian_filter1d

from qsoscan.catalog.schema import Flag
from qsoscan.mocks.continua import REST_GRID, draw_continua
from qsoscan.mocks.sightlines import Population, mock_batches
from qsoscan.physics.atomic import C_KMS, TAU_KMS_PER_COLUMN
from qsoscan.physics.ions import OSCILLATOR, REST_WAVE, TRANSITIONS
from qsoscan.search.prepare import prepare
from qsoscan.search.scan import scan
from qsoscan.spectra import LSF_KNOTS, Spectra

Z_QSO, LSF_KMS, FINE_KMS = 2.8, 45.0, 5.0
FINE_WAVE = 4600 * np.exp(np.arange(0, 200_000, FINE_KMS) / C_KMS)
CONTINUUM = np.interp(
    FINE_WAVE / (1 + Z_QSO), REST_GRID, np.median(draw_continua(np.random.default_rng(0), 50), axis=0)
)


def optical_depth(z, b_kms=30.0, **log_columns):
    tau = np.zeros(FINE_WAVE.size)
    for name, wave, oscillator in zip(TRANSITIONS, REST_WAVE, OSCILLATOR, strict=True):
        if log_n := log_columns.get(name.partition("_")[0]):
            profile = np.exp(-((C_KMS * np.log(FINE_WAVE / wave / (1 + z)) / b_kms) ** 2)) / (np.sqrt(np.pi) * b_kms)
            tau += TAU_KMS_PER_COLUMN * 10**log_n * oscillator * wave * profile
    return tau


def true_ew_rest(tau, transition, z):
    wave = REST_WAVE[TRANSITIONS.index(transition)]
    near = np.abs(C_KMS * np.log(FINE_WAVE / wave / (1 + z))) < 240
    return -np.expm1(-tau[near]).sum() * FINE_KMS / C_KMS * wave


def observe(tau, snr=25.0, count=1, pixel_kms=50, seed=0):
    """`snr` is per 50 km/s, at unit flux."""
    every = int(pixel_kms / FINE_KMS)
    model = (CONTINUUM * gaussian_filter1d(np.exp(-tau), LSF_KMS / FINE_KMS))[::every]
    sigma = np.sqrt(50 / pixel_kms) / snr
    flux = model + np.random.default_rng(seed).normal(0, sigma, (count, model.size))
    lsf = np.full((count, LSF_KNOTS.size), LSF_KMS, "f4")
    ivar = np.full(flux.shape, sigma**-2, "f4")
    return Spectra(FINE_WAVE[::every], flux.astype("f4"), ivar, lsf, np.full(count, Z_QSO), ((6500.0, 6540.0),))


def search(networks, spectra):
    return scan(networks, prepare([spectra]))


def sure(tables, ion):
    absorbers = tables["absorbers"]
    return absorbers[(absorbers["ion"] == ion.encode()) & (absorbers["probability"] > 0.8)]


def test_a_doublet_is_named_and_measured(networks):
    tau = optical_depth(2.4, CIV=14.3, SiIV=13.3)
    tables = search(networks, observe(tau, snr=40))
    (civ,), (siiv,) = sure(tables, "CIV"), sure(tables, "SiIV")
    assert civ["system"] == siiv["system"]
    assert civ["z"] == pytest.approx(2.4, abs=3 * float(civ["z_err"]))
    assert civ["ew_rest"] == pytest.approx(true_ew_rest(tau, "CIV_1548", 2.4), rel=0.07)
    assert civ["ew2_rest"] == pytest.approx(true_ew_rest(tau, "CIV_1550", 2.4), rel=0.09)
    assert civ["flags"] in (0, Flag.SATURATED) and 13.9 < civ["log_n"] < 14.3 + civ["log_n_err"]  # it is borderline
    named = tables["lines"][tables["lines"]["system"] == civ["system"]]
    assert {b"SiIV_1393", b"SiIV_1402", b"CIV_1548", b"CIV_1550"} <= set(named["transition"])


def test_a_thin_line_gives_its_column_and_width(networks):
    civ = sure(search(networks, observe(optical_depth(2.6, 70.0, CIV=13.6), snr=130, count=9)), "CIV")
    assert civ.size == 9 and not (civ["flags"] & Flag.SATURATED).any()
    assert np.median(civ["log_n"]) == pytest.approx(13.6, abs=0.06)
    assert np.median(civ["sigma_v"]) == pytest.approx(70 / np.sqrt(2), rel=0.3)


@pytest.mark.parametrize("pixel_kms", [15, 70])
def test_errors_match_the_scatter_whatever_the_native_pixels(networks, pixel_kms):
    lines = search(networks, observe(optical_depth(1.2, MgII=13.5), 12, 150, pixel_kms))["lines"]
    lines = lines[np.abs(lines["wave"] - 2796.35 * 2.2) < 2]
    assert lines.size == 150
    assert 0.9 < lines["ew_obs"].std() / lines["ew_obs_err"].mean() < 1.3


def test_look_alike_pairs_are_not_called_civ_or_mgii(networks):
    # O I 1302 and Si II 1304 are 507 km/s apart, and C IV's lines 498.
    tau = optical_depth(2.7, 20.0, OI=14.9, SiII=14.3, CII=14.9, AlII=12.9, FeII=13.9)
    tau += optical_depth(1.3, MgII=14.0, FeII=13.9)
    tables = search(networks, observe(tau))
    assert sure(tables, "CIV").size == 0
    assert sure(tables, "MgII")["z"] == pytest.approx([1.3], abs=3e-4)
    assert {b"OI_1302", b"SiII_1304", b"FeII_2586", b"FeII_2600"} <= set(tables["lines"]["transition"])


@pytest.mark.parametrize("apart_kms", [498, 800])
def test_overlapping_systems_are_separated(networks, apart_kms):
    z = [2.4, 3.4 * np.exp(apart_kms / C_KMS) - 1]
    taus = [optical_depth(z[0], CIV=14.0), optical_depth(z[1], CIV=13.9)]
    civ = sure(search(networks, observe(sum(taus), snr=40)), "CIV")
    assert civ["z"] == pytest.approx(z, abs=3e-4)
    true = np.array([true_ew_rest(tau, "CIV_1548", at) for tau, at in zip(taus, z, strict=True)])
    assert (np.abs(civ["ew_rest"] - true) < 1.5 * civ["ew_rest_err"]).all() and (civ["ew_rest_err"] < 0.35 * true).all()
    assert bool(civ["flags"][0] & Flag.BLEND) == (apart_kms == 498)


def test_a_lone_line_stays_without_a_name(networks):
    lines = search(networks, observe(optical_depth(1.5, MgI=12.8)))["lines"]
    (line,) = lines[lines["snr"] > 6]
    assert (line["system"], line["transition"]) == (-1, b"")
    assert line["wave"] == pytest.approx(2852.96 * 2.5, abs=0.5)


def test_strong_lines_vouch_for_one_too_weak_to_stand_alone(networks):
    def times_found(tau):
        lines = search(networks, observe(tau + optical_depth(1.2, MgI=11.85), count=40))["lines"]
        return (np.abs(lines["wave"] - 2852.96 * 2.2) < 2).sum()

    assert times_found(optical_depth(1.2, MgII=13.9, FeII=13.5)) > 30
    assert times_found(0) < 15


def test_a_trough_is_measured_and_is_no_narrow_absorber(networks):
    outflow_kms = C_KMS * np.log(1549.06 * (1 + Z_QSO) / FINE_WAVE)
    tau = 1.2 * np.exp(-0.5 * ((outflow_kms - 11000) / 1800) ** 2)
    tables = search(networks, observe(tau))
    (trough,), deep = tables["bals"], np.exp(-tau) < 0.9
    assert (trough["v_min"], trough["v_max"]) == pytest.approx(
        (outflow_kms[deep].min(), outflow_kms[deep].max()), abs=500
    )
    assert tables["spectra"]["ai"] == pytest.approx((1 - np.exp(-tau[deep]) / 0.9).sum() * FINE_KMS, rel=0.1)
    assert trough["index"] == b"BI" and 0 < tables["spectra"]["bi"] < tables["spectra"]["ai"]
    assert sure(tables, "CIV").size == 0


def test_a_blended_doublet_is_no_trough(networks):
    tau = sum(optical_depth(2.6 + 3.6 * offset / C_KMS, 35.0, CIV=14.4) for offset in (-130, 0, 120))
    tables = search(networks, observe(tau))
    assert tables["bals"].size == 0 and tables["spectra"]["ai"] == 0
    assert sure(tables, "CIV").size == 1


@pytest.mark.parametrize(
    ("wave", "flag"),
    [(5578.9, Flag.SKY_LINE), (7620, Flag.TELLURIC), (6510, Flag.ARM_JOIN), (5891.6, Flag.GALACTIC | Flag.SKY_LINE)],
)
def test_places_are_flagged(networks, wave, flag):
    (mgii,) = sure(search(networks, observe(optical_depth(wave / 2796.35 - 1, MgII=13.6))), "MgII")
    assert mgii["flags"] | Flag.SATURATED == flag | Flag.SATURATED


def test_systems_near_the_quasar_are_flagged(networks):
    tau = sum(optical_depth((1 + Z_QSO) * np.exp(-kms / C_KMS) - 1, CIV=14.2) for kms in (6000, 4000))
    assert (sure(search(networks, observe(tau)), "CIV")["flags"] & Flag.ASSOCIATED).tolist() == [0, Flag.ASSOCIATED]


def test_a_wrong_quasar_redshift_is_flagged(networks):
    spectra = next(mock_batches(Population("desi", (2.1, 3.5), 6.0), 50, seed=5)).spectra

    def share_flagged(z_qso):
        return np.mean(search(networks, replace(spectra, z_qso=z_qso))["spectra"]["flags"] & Flag.POOR_CONTINUUM > 0)

    assert share_flagged(spectra.z_qso) < 0.03
    assert share_flagged((1 + spectra.z_qso) * 1216 / 1549 - 1) > 0.85


def test_bad_spectra_cost_only_themselves(networks):
    spectra = observe(optical_depth(2.4, CIV=14.3), count=8)
    alone = search(networks, spectra.select([7]))
    spectra.flux[0], spectra.ivar[1], spectra.ivar[2, 20:], spectra.flux[3] = np.nan, 0, 0, 0
    spectra.flux[4, ::3], spectra.ivar[5, 900] = 1e37, 1e38
    spectra.flux[6] *= -1
    tables = search(networks, spectra)
    assert tables["spectra"]["status"][:3].tolist() == [b"no_good_pixels", b"no_good_pixels", b"no_coverage"]
    assert np.isfinite(tables["lines"]["snr"]).all() and np.isfinite(tables["absorbers"]["ew_rest"]).all()
    assert tables["coverage"]["spectrum"].min() > 2
    columns = ["wave", "ew_obs", "probability", "transition"]
    assert_same_rows(tables["lines"][tables["lines"]["spectrum"] == 7][columns], alone["lines"][columns])


@pytest.mark.parametrize(("good_pixels", "status"), [(0, b"no_good_pixels"), (20, b"no_coverage")])
def test_a_bad_spectrum_alone_gets_its_status(networks, good_pixels, status):
    spectra = observe(0 * FINE_WAVE)
    spectra.ivar[:, good_pixels:] = 0
    tables = search(networks, spectra)
    assert tables["spectra"]["status"].tolist() == [status]
    assert tables["lines"].size == tables["coverage"].size == 0


def test_flux_units_do_not_matter(networks):
    spectra = observe(optical_depth(2.4, CIV=14.3))
    scaled = replace(spectra, flux=spectra.flux * 4096, ivar=spectra.ivar / 4096**2)
    assert_same_rows(search(networks, spectra)["lines"], search(networks, scaled)["lines"])


def test_coverage_leaves_out_gaps_and_states_the_limit(networks):
    spectra = observe(0 * FINE_WAVE)
    spectra.ivar[:, (spectra.wave > 7000) & (spectra.wave < 7100)] = 0
    spectra.ivar[:, 700] = 0
    coverage = search(networks, spectra)["coverage"]
    assert coverage["wave_min"] == pytest.approx([1230 * (1 + Z_QSO), 7100], abs=1.5)
    assert coverage["wave_max"] == pytest.approx([7000, spectra.wave[-1]], abs=2)
    red = FINE_WAVE > 7100
    limit = 3 * np.sqrt(2 * np.sqrt(np.pi) * LSF_KMS * 50) / C_KMS * FINE_WAVE[red] / (25 * CONTINUUM[red])
    assert coverage["ew_limit"][1] == pytest.approx(np.median(limit), rel=0.05)
