"""The forest's mocks, Voigt fitter, network and scores."""

import json
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
from conftest import assert_same_tables, qsoscan, read_tables
from scipy.ndimage import gaussian_filter1d
from scipy.special import voigt_profile

from qsoscan.catalog.schema import Flag
from qsoscan.errors import SetupError
from qsoscan.evaluation.forest_labels import label_forest
from qsoscan.evaluation.forest_matching import cddf_slope, detection_scores, match_components
from qsoscan.evaluation.forest_scores import score_real_forests
from qsoscan.evaluation.real_scores import each_quasar
from qsoscan.mocks.forest_files import read_forest_file
from qsoscan.mocks.forests import STANDARD_FORESTS, draw_components, forest_mocks
from qsoscan.mocks.skewers import with_skewers
from qsoscan.networks.forest import (
    FOLD,
    OUTPUT_COUNT,
    PARAMETERS,
    WINDOW_PIXELS,
    ForestOutputs,
    Targets,
    encode_inputs,
    encode_targets,
    grid_positions,
    split_outputs,
)
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA
from qsoscan.physics.components import make_pixels
from qsoscan.physics.mean_forest import effective_optical_depth
from qsoscan.physics.voigt import damped_transmission
from qsoscan.physics.voigt_fit import fit_forest
from qsoscan.readers.source import ReaderDefaults
from qsoscan.run.feed import ReadOptions
from qsoscan.search.forest.detections import detect_by_votes
from qsoscan.search.forest.pixels import cut_forest
from qsoscan.search.prepare import prepare
from qsoscan.search.scan import scan

# km/s, log N and b: an isolated line, a blend, a saturated line and a weak one.
LINES = np.array([(400, 13.3, 22), (1000, 13.6, 20), (1055, 13.2, 24), (1700, 14.6, 30), (2300, 12.6, 18)])


def as_components(lines):
    return np.column_stack((lines[:, :2], np.log(lines[:, 2])))


def observe(pixel_kms, snr=100, seed=0):
    """LINES by scipy's Voigt profile, at R = 45,000."""
    fine = np.arange(0, 2800, 0.25)
    tau = sum(
        1.3435e-12 * 10**log_n * voigt_profile(fine - centre, b / np.sqrt(2), 0.00606) for centre, log_n, b in LINES
    )
    flux, position = (
        values.reshape(-1, int(4 * pixel_kms)).mean(axis=1) for values in (gaussian_filter1d(np.exp(-tau), 11.3), fine)
    )
    flux += np.random.default_rng(seed).normal(0, 1 / snr, flux.size)
    return make_pixels(position, flux, np.full(flux.size, float(snr**2)), 2.83)


@pytest.fixture(scope="module")
def mock():
    return next(forest_mocks(STANDARD_FORESTS, 1, seed=5))


@pytest.mark.parametrize("pixel_kms", [4, 10])
def test_the_fitter_finds_every_component_from_nothing(pixel_kms):
    found, errors = fit_forest(observe(pixel_kms), np.zeros((0, 3)), 90.0, sweeps=3)
    assert found.shape == LINES.shape
    assert (np.abs(found - as_components(LINES)) < 4 * errors).all()
    assert errors[0, 1] < 0.02


def test_the_fitter_drops_what_the_data_do_not_need():
    spurious = np.array([(405, 12.5, 25), (2000, 12.3, 30)])
    found, _ = fit_forest(observe(4), as_components(np.concatenate((LINES, spurious))), 90.0, may_add=False)
    np.testing.assert_allclose(found[:, 0], LINES[:, 0], atol=3)


def test_the_fitters_errors_match_its_scatter():
    fits = [fit_forest(observe(4, 30, seed), as_components(LINES), 90.0, may_add=False) for seed in range(60)]
    first, errors = (np.array([part[0] for part in parts]) for parts in zip(*fits, strict=True))
    assert first.std(axis=0) == pytest.approx(np.median(errors, axis=0), rel=0.35)


def test_one_pass_equals_window_by_window(networks, mock):
    forest = cut_forest(mock.with_continuum(), 0)
    inputs = encode_inputs(forest.position, forest.flux, forest.weight, 1.0, forest.lsf_sigma_kms)
    whole, reach = networks.infer("forest", inputs), (WINDOW_PIXELS // 2 - FOLD + 1) // FOLD
    for cell in range(1000, 1600, 37):
        # The cells within the window of each of this cell's pixels, amid nonsense.
        window = np.random.default_rng(cell).normal(size=(256, inputs.shape[1])).astype("f4")
        window[128 - reach : 129 + reach] = inputs[cell - reach : cell + reach + 1]
        np.testing.assert_allclose(networks.infer("forest", window)[128], whole[cell], atol=2e-4)


def test_outputs_that_equal_the_training_targets_decode_to_the_true_components():
    position, true = np.arange(0, 2800, 4.0), as_components(LINES)
    targets = Targets(*encode_targets(position, true, np.full(position.size, 1.03)).swapaxes(0, 1))
    raw = np.zeros((len(targets.lyid), OUTPUT_COUNT), "f4")
    named = split_outputs(raw)
    named["lyid_logit"][:] = np.where(targets.lyid, 20, -20)
    named["log_continuum"][:] = targets.log_continuum[:, :1]
    for name in PARAMETERS:
        named[name][:] = getattr(targets, name)
    outputs = ForestOutputs(grid_positions(position), raw)
    np.testing.assert_allclose(outputs.components_at(detect_by_votes(outputs, 0.5)), true, rtol=1e-5)
    assert outputs.continuum_correction()[0] == pytest.approx(np.log(1.03))


@pytest.mark.parametrize("z", [2.2, 3.0, 3.8])
def test_mock_forests_have_the_observed_mean_flux_and_slope(z):
    position, rng = C_KMS * np.log1p(z) + np.arange(-8000, 8000, 5.0), np.random.default_rng(1)
    tau, components = zip(*(draw_components(rng, position) for _ in range(60)), strict=True)
    assert -np.log(np.exp(-np.array(tau)).mean()) == pytest.approx(effective_optical_depth(z), rel=0.1)
    assert cddf_slope(np.concatenate(components)[:, 1]) == pytest.approx(1.53, abs=0.08)


def test_mock_widths_follow_the_observed_distribution(real_data):
    z, low, _, log_b, density = np.loadtxt(real_data / "populations" / "b_distribution_gaikwad2021.txt").T[:5]
    position, rng = C_KMS * np.log(3.4) + np.arange(-1e4, 1e4, 20.0), np.random.default_rng(2)
    components = np.concatenate([draw_components(rng, position)[1] for _ in range(50)])
    observed = np.isclose(z, 2.4) & np.isclose(low, 13.4)
    cumulative = (np.cumsum(density[observed]) - density[observed] / 2) / density[observed].sum()
    ours = np.exp(np.quantile(components[np.abs(components[:, 1] - 13.5) < 0.2, 2], [0.1, 0.5, 0.9]))
    assert ours == pytest.approx(10 ** np.interp([0.1, 0.5, 0.9], cumulative, log_b[observed]), rel=0.17)


def test_matching_is_one_to_one_within_ten_km_s():
    true = np.array([(0, 13, 3), (8, 13, 3), (100, 13, 3), (200, 12, 3)], float)
    found = np.array([(4, 13, 3), (111, 13, 3), (200, 12, 3)], float)
    scores = detection_scores(match_components(true, found, found))
    assert (scores["completeness"], scores["purity"]) == pytest.approx((1 / 3, 1 / 2))


def test_the_shipped_network_on_unseen_forests():
    figures = json.loads(qsoscan("evaluate", "--survey", "echelle", "-n", 4, "--seed", 77, "--json").stdout)
    for scores in figures["against Voigt-fit labels"].values():
        assert scores["f1"] > 0.86 and scores["mae_log_n"] < 0.09 and scores["mae_log_b"] < 0.05
    assert 0.57 < figures["injected values within 1 sigma"]["refined"]["log_n"] < 0.8


def test_a_forest_at_z_5_is_fitted(networks):
    population = replace(STANDARD_FORESTS, z_range=(4.9, 4.9), snr_range=(18.0, 18.0))
    distant = next(forest_mocks(population, 1, seed=6))
    tables = scan(networks, prepare([distant.with_continuum()]))
    found = as_components(
        np.column_stack(
            (C_KMS * np.log1p(tables["forest"]["z"]), *(tables["forest"][name] for name in ("log_nhi", "b")))
        )
    )
    assert tables["forest"]["z"].max() > 5.35 and not tables["spectra"]["flags"] & Flag.UNFAMILIAR
    assert detection_scores(match_components(label_forest(distant), found, found))["f1"] > 0.65


def test_a_damped_system_does_not_break_up_into_components(networks, mock):
    spectrum, z = mock.spectrum, 2.5
    transmission = damped_transmission(spectrum.wave / (1 + z), 20.7)
    noise = np.random.default_rng(0).normal(size=transmission.size) / np.sqrt(np.median(spectrum.ivar))
    flux = spectrum.flux * transmission + noise * np.sqrt(1 - transmission**2)
    tables = scan(networks, prepare([replace(spectrum, flux=flux.astype("f4"))]))
    (dla,) = tables["dlas"]
    assert dla["z"] == pytest.approx(z, abs=0.004) and dla["log_nhi"] == pytest.approx(20.7, abs=0.2)
    assert np.abs(tables["forest"]["z"] - z).min() * C_KMS / (1 + z) > 900
    assert tables["forest"].size > 200


def test_a_forest_unlike_any_mock_is_flagged(networks, mock):
    spectrum = mock.with_continuum()
    teeth = 1 + 0.6 * np.sin(np.arange(spectrum.wave.size) / 4)  # any sharper, and they would be measured as noise
    comb = replace(spectrum, flux=teeth[None].astype("f4"), ivar=spectrum.ivar.copy())
    flags = scan(networks, prepare([spectrum, comb]), refine=False)["spectra"]["flags"]
    assert (flags & Flag.UNFAMILIAR).astype(bool).tolist() == [False, True]


def test_blank_sky_has_no_forest(networks, mock):
    noise = np.random.default_rng(0).normal(size=mock.spectrum.flux.shape).astype("f4")
    tables = scan(networks, prepare([replace(mock.spectrum, flux=noise, ivar=np.ones_like(noise))]))
    assert tables["forest"].size == 0 and b"forest" not in tables["coverage"]["search"]


def test_forests_do_not_depend_on_processes_or_names(tmp_path):
    assert qsoscan("mock", "-o", tmp_path / "in", "--survey", "echelle", "-n", 3, "--z-range", 2.4, 2.8).returncode == 0
    shutil.copy(tmp_path / "in" / "forest-00000.fits", tmp_path / "in" / "twin.fits")
    for jobs in (1, 2):
        assert qsoscan("run", tmp_path / "in", "-o", tmp_path / f"{jobs}.h5", "--jobs", jobs).returncode == 0
    tables = read_tables(tmp_path / "1.h5")
    assert_same_tables(tables, read_tables(tmp_path / "2.h5"))
    first, twin = (tables["forest"][tables["forest"]["spectrum"] == key] for key in (0, 3))
    np.testing.assert_array_equal(first["b_err"], twin["b_err"])
    found = np.column_stack((C_KMS * np.log1p(first["z"]), first["log_nhi"], np.log(first["b"])))
    labels = read_forest_file(tmp_path / "in" / "twin.fits")[2]
    assert detection_scores(match_components(labels, found, found))["f1"] > 0.75


def write_skewers(path, layout):
    """Skewers of 2000 km/s at z = 2.5, each with one line of log N 13.5 and b 25."""
    tau = np.tile(0.005 + 0.959 * np.exp(-((np.arange(-1000, 1000, 2.0) / 25) ** 2)), (5, 1))
    with h5py.File(path, "w") as file:
        if layout == "fake_spectra":
            file["tau/H/1/1215"] = tau
            file.create_group("Header").attrs.update(redshift=2.5, nbins=1000, hubble=0.7, box=19600.0, Hz=250.0)
        elif layout == "IllustrisTNG":
            file["tau_HI_1215"] = np.pad(tau, ((0, 0), (3000, 3000)))
            file["wave"] = LYMAN_ALPHA * 3.5 * np.exp(np.arange(-3500, 3500) * 2.0 / C_KMS)
            file.attrs["redshift"] = 2.5
        else:
            cell_kpc = 2.0 / (0.07 * np.sqrt(0.3 * 3.5**3 + 0.7))
            density = np.zeros(tau.shape)
            density[:, 500] = 10**13.5 / (cell_kpc * 3.0857e21) * 1.6735e-24 / (6.768e-32 * 0.7**2 * 3.5**3)
            file["HI_density"], file["temperature"], file["velocity"] = density, 0 * tau + 37880, 0 * tau
            file.attrs.update(Current_z=[2.5], H0=[0.07], Omega_M=[0.3], Omega_L=[0.7], density_unit=[6.768e-32])
            file.attrs["dx"] = [cell_kpc * 0.7 * 3.5] * 3
    return path


@pytest.mark.parametrize("layout", ["fake_spectra", "IllustrisTNG", "Cholla"])
def test_skewers_become_labelled_spectra(tmp_path, layout):
    skewers = write_skewers(tmp_path / "skewers.h5", layout)
    assert qsoscan("mock", "-o", tmp_path / "out", "--skewers", skewers, "-n", 1, "--snr", 60).returncode == 0
    labels = read_forest_file(tmp_path / "out" / "forest-00000.fits")[2]
    strong = labels[labels[:, 1] > 13]
    assert np.median(np.diff(strong[:, 0])) == pytest.approx(2000, rel=0.01)
    assert np.median(strong[:, 1]) == pytest.approx(13.5, abs=0.02)
    assert np.exp(np.median(strong[:, 2])) == pytest.approx(25, rel=0.04)


def test_train_learns_from_labelled_files(tmp_path):
    qsoscan("mock", "-o", tmp_path / "in", "--skewers", write_skewers(tmp_path / "s.h5", "Cholla"), "-n", 2)
    trained = qsoscan("train", "forest", "-o", tmp_path / "out", "--mocks", tmp_path / "in", "--minutes", 0.02)
    assert trained.returncode == 0, trained.stderr
    assert json.loads((tmp_path / "out" / "forest-lean.json").read_text())["recipe"]["mocks"] == "2 labelled spectra"


def test_a_file_of_no_known_layout_is_refused(tmp_path):
    h5py.File(tmp_path / "other.h5", "w").close()
    with pytest.raises(SetupError, match=r"other\.h5: it has none of the datasets"):
        with_skewers(STANDARD_FORESTS, tmp_path / "other.h5")


def real_echelle(real_data, pattern, z, **defaults):
    return each_quasar(
        [str(path) for path in real_data.glob(f"echelle/{pattern}")], ReadOptions(None, z, ReaderDefaults(**defaults))
    )


def test_real_forests_agree_with_a_published_fit_and_with_each_other(networks, real_data):
    one = real_echelle(real_data, "J0103*", 4.07, resolving_power=30000)
    published = score_real_forests(networks, one, real_data / "labels" / "J0103-1305.csv", (3.3, 3.65))
    assert published["agreement"]["refined"]["f1"] > 0.68
    two = real_echelle(real_data, "q1011*", 2.652, resolving_power=43000, normalised=True)
    assert score_real_forests(networks, two, None, (2.085, 2.619))["agreement"]["refined"]["f1"] > 0.82


def test_metals_are_named_on_a_real_echelle_spectrum(networks, real_data):
    ((_, spectrum),) = real_echelle(real_data, "q0002*", 2.76, resolving_power=50000)
    absorbers = scan(networks, prepare([spectrum]))["absorbers"]
    named = set(absorbers["ion"][np.abs(absorbers["z"] - 2.464) < 0.002])
    assert {b"CII", b"CIV", b"SiII", b"SiIV", b"AlII", b"AlIII", b"MgII"} <= named
