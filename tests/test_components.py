"""The Voigt fits of sharp spectra, against absorbers made with scipy's profile. Most are given, not found."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from scipy.ndimage import gaussian_filter1d
from scipy.special import voigt_profile

from qsoscan.catalog.schema import TABLES, Flag, empty_tables
from qsoscan.evaluation.real_scores import each_quasar
from qsoscan.networks.grid import CELLS
from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA, LYMAN_ALPHA, TAU_KMS_PER_COLUMN
from qsoscan.physics.species import ATOMIC_DATA, NAMES, REST_WAVE_OF
from qsoscan.readers.source import ReaderDefaults
from qsoscan.run.feed import ReadOptions
from qsoscan.search.components.rebuild import model_transmission
from qsoscan.search.prepare import prepare, prepare_cleaned
from qsoscan.search.scan import scan
from qsoscan.search.sharp.chunk import fit_sharp_spectra
from qsoscan.spectra import LSF_KNOTS, Spectra

Z_QSO = 2.6


def shifted(z, velocity_kms):
    return (1 + z) * np.exp(velocity_kms / C_KMS) - 1


def optical_depth(wave, clouds):
    """Of rows of (ion, z, log N, b), in all their transitions."""
    tau = np.zeros(wave.size)
    for ion, z, log_n, b in clouds:
        for name, (rest, f, gamma) in zip(NAMES, ATOMIC_DATA, strict=True):
            if name.startswith(f"{ion}_"):
                reach = 0.003 + 0.03 * (log_n > 18)
                near = slice(*np.searchsorted(wave, rest * (1 + z) * np.array([1 - reach, 1 + reach])))
                profile = voigt_profile(
                    C_KMS * (rest * (1 + z) / wave[near] - 1), b / 2**0.5, gamma * rest * 1e-13 / (4 * np.pi)
                )
                tau[near] += TAU_KMS_PER_COLUMN * 10**log_n * f * rest * profile
    return tau


def observe(clouds, span, resolving_power=45_000, snr=40, seed=0, tilt=0.0):
    """A normalised spectrum, with three pixels to a resolution element."""
    sigma_kms, step_kms = C_KMS / resolving_power / FWHM_PER_SIGMA, C_KMS / resolving_power / 3
    fine = np.exp(np.arange(np.log(span[0]), np.log(span[1]), step_kms / 5 / C_KMS))
    fine = fine[: fine.size // 5 * 5]
    blurred = gaussian_filter1d(np.exp(-optical_depth(fine, clouds)), 5 * sigma_kms / step_kms)
    wave, flux = (values.reshape(-1, 5).mean(axis=1) for values in (fine, blurred))
    flux = flux * (1 + tilt * np.sin(wave / 15)) + np.random.default_rng(seed).normal(0, 1 / snr, flux.size)
    lsf = np.full((1, LSF_KNOTS.size), sigma_kms, "f4")
    return Spectra(
        wave, flux[None].astype("f4"), np.full((1, wave.size), snr**2, "f4"), lsf, np.array([Z_QSO]), normalised=True
    )


def listed(*ions, sigma_v=20.0):
    """Rough rows of `absorbers`, from (system, strongest transition, z)."""
    system, transition, z = zip(*ions, strict=True)
    return TABLES["absorbers"].rows(
        len(z), spectrum=0, system=system, ion=[name.split("_")[0] for name in transition], z=z, probability=0.9,
        transition=transition, ew_rest=0.1, ew_rest_err=0.05, sigma_v=sigma_v,
    )  # fmt: skip


def fit(networks, spectrum, absorbers=None):
    found = empty_tables() | ({} if absorbers is None else {"absorbers": absorbers})
    return fit_sharp_spectra(networks, prepare_cleaned([spectrum]), np.ones((1, CELLS), "f4"), found, True, True)[0]


def of_ion(rows, ion):
    return rows[rows["ion"] == ion.encode()]


def total(clouds, ion):
    return np.log10(sum(10**log_n for name, _, log_n, _ in clouds if name == ion))


def reduced_chi2(spectrum, tables):
    rows = (tables[name] for name in ("components", "forest", "other_lines"))
    model = model_transmission(spectrum.wave, spectrum.lsf_sigma_kms[0, 0], *rows)
    model *= np.interp(spectrum.wave, tables["forest_continua"]["wave"], tables["forest_continua"]["level"])
    return np.mean(spectrum.ivar[0] * (spectrum.flux[0] - model) ** 2)


def test_a_system_is_parted_into_clouds_that_its_ions_share(networks):
    clouds = [
        (ion, shifted(2.4, velocity), log_n + less, b)
        for velocity, log_n, b in ((-45, 13.2, 8), (0, 14.2, 10), (28, 13.5, 7))
        for ion, less in (("CIV", 0), ("SiIV", -0.9))
    ]
    spectrum = observe(clouds, (4650, 5350), tilt=0.03)
    tables = fit(networks, spectrum, listed((0, "CIV_1548", 2.4), (0, "SiIV_1393", 2.4)))
    for ion in ("CIV", "SiIV"):
        rows, (absorber,) = of_ion(tables["components"], ion), of_ion(tables["absorbers"], ion)
        true = np.array([cloud[1:] for cloud in clouds if cloud[0] == ion])
        for name, values in zip(("z", "log_n", "b"), true.T, strict=True):
            assert (np.abs(rows[name] - values) < 3.5 * rows[f"{name}_err"]).all()
        assert absorber["log_n"] == pytest.approx(np.log10((10.0 ** rows["log_n"]).sum()), abs=1e-5)
        assert absorber["log_n"] == pytest.approx(total(clouds, ion), abs=0.03) and absorber["log_n_err"] < 0.03
        assert not absorber["flags"] & Flag.SATURATED
    assert of_ion(tables["components"], "CIV")["z"].tolist() == of_ion(tables["components"], "SiIV")["z"].tolist()
    each = model_transmission(spectrum.wave, 2.83, tables["components"], separately=True)
    assert each.shape == (6, spectrum.wave.size) and each.min(axis=1).argmin() == 2


def test_blended_systems_and_an_unrelated_line_each_keep_their_own_absorption(networks):
    other_z = shifted(2.4, C_KMS * np.log(1550.781 / 1548.204) + 9)
    clouds = [("CIV", 2.4, 13.7, 12), ("CIV", other_z, 13.4, 9)]
    unrelated = ("MgI", 1548.204 * (1 + shifted(2.4, -22)) / 2852.9631 - 1, 11.9, 8)
    spectrum = observe([*clouds, unrelated], (5200, 5350))
    tables = fit(networks, spectrum, listed((0, "CIV_1548", 2.4), (1, "CIV_1548", other_z)))
    assert tables["components"]["system"].tolist() == [0, 1] and tables["other_lines"].size == 1
    assert tables["absorbers"]["log_n"] == pytest.approx([13.7, 13.4], abs=0.03)
    for absorber, cloud in zip(tables["absorbers"], clouds, strict=True):
        wave = 1548.204 * (1 + cloud[1]) + np.arange(-2, 2, 0.01)
        width = (1 - np.exp(-optical_depth(wave, [cloud]))).sum() * 0.01 / (1 + cloud[1])
        assert absorber["ew_rest"] == pytest.approx(width, rel=0.05) and absorber["ew_rest_err"] < 0.04 * width
    assert reduced_chi2(spectrum, tables) < 1.1


@pytest.mark.parametrize("resolving_power", [9000, 45_000])
def test_the_errors_cover_the_truth_as_often_as_they_should(networks, resolving_power):
    rng, z = np.random.default_rng(1), shifted(2.0, 1500.0 * np.arange(150))
    log_n, b = rng.uniform(13.0, 13.7, z.size), rng.uniform(7, 16, z.size)
    spectrum = observe(list(zip(["CIV"] * z.size, z, log_n, b, strict=True)), (4600, 9900), resolving_power)
    tables = fit(networks, spectrum, listed(*((key, "CIV_1548", one) for key, one in enumerate(z)), sigma_v=10.0))
    rows = tables["components"]
    assert z.size <= rows.size < 1.04 * z.size
    assert 0.6 < np.mean(np.abs(rows["log_n"] - log_n[rows["system"]]) < rows["log_n_err"]) < 0.78


@pytest.mark.parametrize("resolving_power", [9000, 45_000])
def test_a_saturated_column_is_a_lower_limit_and_an_absent_ion_an_upper_one(networks, resolving_power):
    clouds = [("MgII", shifted(1.0, velocity), 14.8, 7) for velocity in (-20, 0, 25)]
    spectrum = observe(clouds, (5500, 5800), resolving_power)
    tables = fit(networks, spectrum, listed((0, "MgII_2796", 1.0), (0, "MgI_2852", 1.0)))
    (saturated,), (absent,) = (of_ion(tables["absorbers"], ion) for ion in ("MgII", "MgI"))
    assert saturated["flags"] & Flag.SATURATED and 13.6 < saturated["log_n"] < total(clouds, "MgII")
    assert absent["flags"] & Flag.UPPER_LIMIT and absent["log_n"] < 11.3 and absent["log_n_err"] < 0.5


def forest_lines(seed, span):
    """Ly-alpha lines about 350 km/s apart, with their higher lines."""
    rng = np.random.default_rng(seed)
    z = np.exp(np.arange(np.log(span[0]), np.log(span[1]), 350 / C_KMS)) / LYMAN_ALPHA - 1
    z = shifted(z, rng.uniform(-150, 150, z.size))
    return list(zip(["HI"] * z.size, z, rng.uniform(12.5, 13.8, z.size), rng.uniform(18, 35, z.size), strict=True))


def away_from(clouds, z, velocity_kms):
    return [cloud for cloud in clouds if abs(cloud[1] - z) > velocity_kms / C_KMS * (1 + z)]


def test_metals_in_the_forest_are_fitted_as_metals(networks):
    metals = [
        ("FeII", 0.8, 13.6, 6), ("FeII", shifted(0.8, 35), 13.3, 9), ("CIV", 2.45, 13.3, 12),
        ("CIV", 2.55, 13.6, 7), ("SiIV", 2.55, 12.8, 6), ("OVI", 2.55, 14.2, 17), ("SiIII", 2.55, 12.7, 6),
    ]  # fmt: skip
    spectrum = observe(metals + forest_lines(3, (3500, 4370)), (3500, 5550))
    tables = fit(
        networks,
        spectrum,
        listed((0, "FeII_2600", 0.8), (1, "CIV_1548", 2.45), (2, "CIV_1548", 2.55), (2, "SiIV_1393", 2.55)),
    )
    assert sorted(tables["absorbers"]["ion"]) == [b"CIV", b"CIV", b"FeII", b"OVI", b"SiIII", b"SiIV"]
    for ion in ("FeII", "OVI", "SiIII"):
        assert of_ion(tables["absorbers"], ion)["log_n"] == pytest.approx(total(metals, ion), abs=0.06)
    assert np.unique(tables["components"]["z"][tables["components"]["system"] == 2]).size == 1
    on_metals = [REST_WAVE_OF[name] * 1.8 for name in ("FeII_2344", "FeII_2382")] + [1206.5 * 3.55]
    true = LYMAN_ALPHA * (1 + np.array([line[1] for line in forest_lines(3, (3500, 4370))]))
    wave = LYMAN_ALPHA * (1 + tables["forest"]["z"])
    false = wave[np.abs(wave[:, None] - true).min(axis=1) > 0.2]
    assert not (np.abs(false[:, None] - on_metals) < 0.7).any()


def test_higher_lyman_lines_give_saturated_lines_their_columns(networks):
    saturated = [("HI", 2.45, 15.2, 26), ("HI", 2.5, 15.9, 24), ("HI", 2.55, 14.9, 30)]
    forest = forest_lines(4, (3200, 4370))
    for line in saturated:
        forest = away_from(forest, line[1], 200)
    rows = fit(networks, observe(saturated + forest, (3200, 4400), snr=25))["forest"]
    alone = fit(networks, observe(saturated + forest, (3700, 4400), snr=25))["forest"]
    for _, z, log_nhi, _ in saturated:
        line, loose = (one[np.abs(one["z"] - z).argmin()] for one in (rows, alone))
        assert line["log_nhi"] == pytest.approx(log_nhi, abs=0.1) and line["log_nhi_err"] < 0.15
        assert abs(loose["log_nhi"] - log_nhi) < 3 * loose["log_nhi_err"]


@pytest.mark.parametrize("log_nhi", [18.8, 19.4, 19.95])
def test_the_forest_holds_the_columns_up_to_those_of_dlas(networks, log_nhi):
    clouds = [("HI", 2.3, log_nhi, 25), *forest_lines(5, (3700, 4370))]
    spectrum = observe(clouds, (3700, 4400), snr=25)
    tables = fit(networks, spectrum)
    strongest = tables["forest"][tables["forest"]["log_nhi"].argmax()]
    assert strongest["log_nhi"] == pytest.approx(log_nhi, abs=0.1) and strongest["z"] == pytest.approx(2.3, abs=3e-4)
    assert reduced_chi2(spectrum, tables) < 1.15


def test_one_continuum_runs_through_a_quasar_with_no_step_at_the_forests_ends(networks):
    spectrum = observe(forest_lines(6, (3400, 4370)), (3400, 4900))
    true = (spectrum.wave / 4400) ** -1.5 * (1 + 2 / (1 + ((spectrum.wave / (1 + Z_QSO) - LYMAN_ALPHA) / 9) ** 2))
    spectrum = replace(
        spectrum,
        flux=(spectrum.flux * true).astype("f4"),
        ivar=(spectrum.ivar / true**2).astype("f4"),
        normalised=False,
    )
    knots = scan(networks, prepare([spectrum]))["forest_continua"]
    ratio = knots["level"] / np.interp(knots["wave"], spectrum.wave, true)
    assert np.abs(ratio - 1).max() < 0.04 and np.abs(np.diff(ratio)).max() < 0.01


def test_a_sharp_spectrum_with_no_good_pixels_has_no_fits(networks):
    spectrum = observe([], (3700, 4400))
    tables = scan(networks, prepare([replace(spectrum, ivar=0 * spectrum.ivar)]))
    assert tables["spectra"]["status"] == b"no_good_pixels" and tables["forest_continua"].size == 0


def test_a_real_system_has_its_published_columns_and_its_metals_are_not_hydrogen(networks, real_data):
    options = ReadOptions(None, 2.76, ReaderDefaults(50_000))
    ((_, spectrum),) = each_quasar([str(real_data / "echelle" / "q0002m422.txt.gz")], options)
    tables, published = scan(networks, prepare([spectrum])), Table.read(real_data / "labels" / "Q0002-422.csv")
    absorbers = tables["absorbers"]
    for ion in ("CIV", "SiIV", "CII", "SiII", "MgII", "AlIII"):
        ours = of_ion(absorbers[np.abs(absorbers["z"] - 2.464) < 0.004], ion)["log_n"]
        ratio = (10.0**ours).sum() / (10 ** published["log_n"][published["ion"] == ion]).sum()
        assert abs(np.log10(ratio)) < 0.1
    (strong,) = of_ion(absorbers[np.abs(absorbers["z"] - 0.8366) < 0.001], "MgII")
    assert strong["ew_rest_err"] < 0.05 * strong["ew_rest"] and (absorbers["log_n_err"] < 1).all()
    on_silicon = np.abs(LYMAN_ALPHA * (1 + tables["forest"]["z"]) - 1260.4221 * 3.3018) < 2
    assert (tables["forest"]["log_nhi"][on_silicon] < 15).all()
