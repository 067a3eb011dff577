"""Damped systems, put into mock forests here by scipy's Voigt profile."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import voigt_profile

from qsoscan.catalog.schema import Flag
from qsoscan.evaluation.dla_scores import DampedOutcomes
from qsoscan.mocks.hydrogen import draw_forest, resolved_damped_systems
from qsoscan.mocks.metals import SYSTEM
from qsoscan.mocks.sightlines import STANDARD_WORKLOAD, Population, mock_batches
from qsoscan.networks import dlas as network
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA, LYMAN_SERIES
from qsoscan.search.config import DEFAULT_CONFIG, DlaConfig, SearchConfig
from qsoscan.search.prepare import prepare
from qsoscan.search.scan import scan
from qsoscan.spectra import LSF_KNOTS, Spectra

Z_QSO, SIGHTLINES = 3.3, 7


@pytest.fixture(scope="module")
def clean():
    """Bright DESI sightlines with no strong hydrogen system of their own."""
    mocks = next(mock_batches(Population("desi", (Z_QSO, Z_QSO), 12.0, 0.0, outflow_fraction=0), 50, seed=8))
    strong = mocks.systems[(mocks.systems["log_nhi"] > 18.5) & (mocks.systems["z"] > 2.1)]
    rows = np.setdiff1d(np.arange(50), strong["row"])[:SIGHTLINES]
    return mocks.spectra.select(rows), (mocks.continuum * mocks.transmission)[rows]


def transmission_of(observed, *systems):
    tau = np.zeros(observed.size)
    for z, log_nhi in systems:
        for wave, f, gamma in LYMAN_SERIES:
            profile = voigt_profile(C_KMS * (wave * (1 + z) / observed - 1), 20, gamma * wave * 1e-13 / 4 / np.pi)
            tau += 2.654e-15 * 10**log_nhi * f * wave * profile
    return np.exp(-tau)


def search_through(networks, clean, transmission, config=DEFAULT_CONFIG):
    spectra, model = clean
    flux = (spectra.flux + model * (transmission - 1)).astype("f4")
    return scan(networks, prepare([replace(spectra, flux=flux, ivar=spectra.ivar.copy())], config))


def search(networks, clean, *systems, config=DEFAULT_CONFIG):
    return search_through(networks, clean, transmission_of(clean[0].wave, *systems), config)


def bright_forests(networks, system, z_qso=Z_QSO, resolving_power=6000, change=lambda wave, flux: flux):
    """The tables of 12 normalised forests at S/N 30, each with this system."""
    rng, step_kms, lsf_kms = np.random.default_rng(3), C_KMS / resolving_power / 2.5, C_KMS / resolving_power / 2.355
    wave, z = 900 * (1 + z_qso) * np.exp(np.arange(0, 0.45 * C_KMS, step_kms) / C_KMS), np.full(12, z_qso)
    flux = change(wave, draw_forest(rng, wave, z, lsf_kms, z_qso > 4.8) * transmission_of(wave, system))
    flux = (flux + rng.normal(0, 1 / 30, flux.shape)).astype("f4")
    lsf = np.full((z.size, LSF_KNOTS.size), lsf_kms, "f4")
    spectra = Spectra(wave, flux, np.full_like(flux, 30**2), lsf, z, normalised=True)
    return scan(networks, prepare([spectra]), forests=False)


@pytest.mark.parametrize("resolving_power", [1000, 6000, 45_000])
@pytest.mark.parametrize("log_nhi", [20.4, 21.2, 21.9])
def test_columns_hold_at_every_resolution(networks, resolving_power, log_nhi):
    dlas = bright_forests(networks, (2.9, log_nhi), resolving_power=resolving_power)["dlas"]
    assert dlas["spectrum"].tolist() == list(range(12))
    assert abs(np.median(dlas["log_nhi"]) - log_nhi) < 0.04 and dlas["log_nhi"].std() < 0.06


def test_a_given_continuum_that_sags_into_the_wings_does_not_lower_the_column(networks):
    def sag(wave, flux):
        return flux / (1 - 0.2 * np.exp(-0.5 * ((wave - 3.9 * LYMAN_ALPHA) / 120) ** 2))

    assert np.median(bright_forests(networks, (2.9, 21.4), change=sag)["dlas"]["log_nhi"]) == pytest.approx(
        21.4, abs=0.06
    )


def test_light_in_the_core_rules_a_system_out_but_an_error_of_the_sky_does_not(networks):
    def count(light):
        return bright_forests(networks, (2.9, 20.8), change=lambda wave, flux: light + (1 - light) * flux)["dlas"].size

    assert (count(0.03), count(0.15)) == (12, 0)


def test_a_dark_forest_leaves_the_coverage_but_the_near_zone_stays(networks):
    tables = bright_forests(networks, (0.1, 10.0), z_qso=6.5)
    runs = tables["coverage"][tables["coverage"]["search"] == b"dlas"]
    assert runs["spectrum"].tolist() == list(range(12)) and tables["dlas"].size <= 1
    assert C_KMS * np.log(runs["wave_min"] / (7.5 * LYMAN_ALPHA)) == pytest.approx(-3000, abs=400)


def test_the_lyman_limit_of_gas_near_the_quasar_is_no_dla(networks):
    def limit(wave, flux):
        return flux * np.clip((wave / (1 + Z_QSO) - 916) / 4, 0, 1)

    assert bright_forests(networks, (Z_QSO, 18.5), change=limit)["dlas"].size == 0


def test_an_outflow_that_is_black_in_o_vi_is_no_dla(networks, clean):
    position = C_KMS * np.log(clean[0].wave / (1 + Z_QSO))
    depths = {1548.2: 1.0, 1550.8: 0.5, 1238.8: 1.0, 1242.8: 0.5, 1215.7: 0.3, 1031.9: 4.0, 1037.6: 2.0}
    tau = sum(d * np.exp(-0.5 * ((position - C_KMS * np.log(w) + 5000) / 800) ** 2) for w, d in depths.items())
    tables = search_through(networks, clean, np.exp(-tau))
    assert (tables["spectra"]["bi"] > 0).all() and tables["dlas"].size == 0


def test_low_ions_set_the_redshift(networks, clean):
    spectra, z = clean[0], 2.95
    transmission = transmission_of(spectra.wave, (z, 21.0))
    alone = search_through(networks, clean, transmission)["dlas"]
    for wave in (1260.42, 1302.17, 1304.37, 1334.53, 1526.71, 1608.45, 1670.79, 2344.21, 2382.76):
        transmission *= 1 - 0.7 * np.exp(-0.5 * (C_KMS * np.log(spectra.wave / (wave * (1 + z))) / 60) ** 2)
    dlas = search_through(networks, clean, transmission)["dlas"]
    assert (dlas["system"] >= 0).all() and (dlas["z_err"] < alone["z_err"]).all()
    assert np.abs(dlas["z"] - z).mean() < np.abs(alone["z"] - z).mean()


def test_a_strong_system_is_found_once_and_not_again_at_its_ly_beta(networks, clean):
    dlas = search(networks, clean, (3.1, 21.6))["dlas"]
    assert dlas["spectrum"].tolist() == list(range(SIGHTLINES))
    assert dlas["z"] == pytest.approx(3.1, abs=0.012)
    assert np.median(dlas["log_nhi"]) == pytest.approx(21.6, abs=0.06)


def test_a_very_strong_system_is_not_split_in_two_at_low_signal(networks):
    mocks = next(mock_batches(Population("sdss", (Z_QSO, Z_QSO), 6.0, 0.0, outflow_fraction=0), 50, seed=9))
    dlas = search(networks, (mocks.spectra, mocks.continuum * mocks.transmission), (3.1, 21.7))["dlas"]
    counts = np.bincount(dlas["spectrum"][np.abs(dlas["z"] - 3.1) < 0.04], minlength=50)
    assert (counts == 1).sum() >= 48


def test_overlapping_systems_are_told_apart(networks, clean):
    dlas = search(networks, clean, (2.80, 20.6), (2.85, 20.5))["dlas"]
    assert (np.abs(dlas["z"] - np.array([[2.80], [2.85]])) < 0.01).sum(axis=1).min() >= SIGHTLINES - 1


def test_the_configuration_sets_how_far_apart_systems_must_be(networks, clean):
    config = SearchConfig(dlas=DlaConfig(min_separation_kms=6000.0))
    dlas = search(networks, clean, (2.80, 20.6), (2.85, 20.5), config=config)["dlas"]
    assert dlas["spectrum"].tolist() == list(range(SIGHTLINES))


def test_outputs_that_equal_the_training_targets_decode_to_the_true_system():
    targets = network.Targets(*network.encode_targets(2, np.array([1]), np.array([1603.0]), np.array([20.7])).T)
    outputs = np.zeros((2, network.STEPS, len(network.OUTPUTS)), "f4")
    outputs[..., network.LOGIT] = np.where(targets.in_core.T, 20, -20)
    outputs[..., network.CENTRE_OFFSET], outputs[..., network.LOG_NHI] = targets.centre_offset.T, targets.log_nhi.T
    cores = network.decode_cores(outputs)
    spectrum, step = np.nonzero(cores.here > 0.5)
    found = network.decode_dlas(outputs, cores, spectrum, step)
    assert spectrum.tolist() == [1, 1]
    assert found.pixel == pytest.approx(1603) and found.log_nhi == pytest.approx(20.7)
    assert found.probability == pytest.approx(1)


def test_a_proximate_system_is_flagged_and_its_wing_makes_no_lines(networks, clean):
    before, after = (search(networks, clean, *systems) for systems in ([(0.1, 10.0)], [(Z_QSO, 21.3)]))
    assert (after["dlas"]["flags"] & Flag.ASSOCIATED).astype(bool).sum() == SIGHTLINES
    strong = after["lines"][after["lines"]["snr"] > 5]
    same_line = (strong["spectrum"][:, None] == before["lines"]["spectrum"]) & (
        np.abs(strong["wave"][:, None] - before["lines"]["wave"]) < 3
    )
    assert strong.size and same_line.any(axis=1).all()


def test_unresolved_neighbours_count_as_one():
    systems = np.zeros(3, SYSTEM)
    systems["z"], systems["log_nhi"] = [2.5, 2.504, 2.6], [19.8, 19.8, 19.8]
    assert resolved_damped_systems(systems, 20.0)[["z", "log_nhi"]].item() == pytest.approx((2.502, 20.101), abs=1e-3)


def test_the_shipped_network_on_unseen_mocks(networks):
    outcomes, linked = DampedOutcomes(), []
    for mocks in mock_batches(STANDARD_WORKLOAD, 1000, seed=77):
        tables = scan(networks, prepare([mocks.spectra]))
        outcomes.add(mocks, tables)
        for dla in tables["dlas"][tables["dlas"]["system"] >= 0]:
            metals = tables["absorbers"][tables["absorbers"]["system"] == dla["system"]]
            linked.append((metals["spectrum"] == dla["spectrum"]).all() and np.abs(metals["z"] - dla["z"]).min() < 0.02)
    scores = outcomes.scores()
    assert scores["completeness"] > 0.85 and scores["purity above 20.3"] > 0.88 and scores["scatter of log_nhi"] < 0.16
    assert 0.6 < scores["log_nhi within 1 sigma"] < 0.78
    by_column, by_snr = outcomes.column_scores().values()
    assert abs(by_column["20.5-21"]["median bias"]) < 0.06 and by_snr["4-8"]["scatter"] < by_snr["2-4"]["scatter"]
    assert scores["false among them"] == 0
    assert len(linked) > 50 and all(linked)
