"""Plots of fits, and files for VPFIT, from rows and a spectrum that are made here with profiles of their own."""

import re
from dataclasses import replace

import numpy as np
import pytest
from conftest import REPOSITORY, command, read_tables
from scipy.ndimage import gaussian_filter1d
from scipy.special import voigt_profile

from qsoscan.catalog.schema import SCHEMAS, TABLES, empty_tables
from qsoscan.errors import SetupError
from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA
from qsoscan.physics.species import ATOMIC_DATA, NAMES, REST_WAVE_OF
from qsoscan.products.export.vpfit import write_vpfit
from qsoscan.products.guesses import guess_components
from qsoscan.products.observed import Observed
from qsoscan.products.plots.dlas import draw_dlas
from qsoscan.products.plots.forests import draw_forest
from qsoscan.products.plots.pixels import SHADED_SIGMAS
from qsoscan.products.plots.spectra import draw_spectrum
from qsoscan.products.plots.systems import draw_system, velocity_range
from qsoscan.products.profiles import Profiles
from qsoscan.products.system import System

DATA = REPOSITORY / "tests" / "data"
Z_QSO, FWHM_KMS, NOISE = 2.6, 7.0, 0.02
WAVE = 3500 * np.exp(np.arange(60_000) * 2.5 / C_KMS)
# System 8's Mg II 2796 is 60 km/s from system 7's C IV 1548, and system 9 has a DLA.
METALS = [
    (7, "CIV", 2.5, 13.6, 9.0), (7, "CIV", 2.5006, 13.2, 14.0), (7, "CIV", 2.5011, 12.9, 8.0),
    (7, "SiIV", 2.5, 13.0, 7.0), (7, "SiIV", 2.5006, 12.7, 12.0), (7, "SiII", 2.5002, 13.0, 6.0),
    (8, "MgII", 0.93739, 12.5, 5.0), (9, "AlII", 2.2, 12.5, 6.0),
]  # fmt: skip
FOREST = [("HI", 2.21, 13.5, 25.0), ("HI", 2.4, 13.8, 22.0), ("HI", 2.5004, 14.6, 35.0), ("HI", 2.5016, 13.2, 20.0)]
DLA, UNIDENTIFIED = ("HI", 2.2, 20.4, 28.0), ("other", 3.0143, 12.7, 8.0)
STRONGEST = {
    "CIV": ("CIV_1548", "CIV_1550"), "SiIV": ("SiIV_1393", "SiIV_1402"), "SiII": ("SiII_1260", "SiII_1526"),
    "MgII": ("MgII_2796", "MgII_2803"), "AlII": ("AlII_1670", ""),
}  # fmt: skip


def optical_depth(wave, ion, z, log_n, b):
    tau = np.zeros(wave.size)
    for rest, oscillator, gamma in ATOMIC_DATA[[name.startswith(f"{ion}_") for name in NAMES]]:
        near = np.abs(wave / (rest * (1 + z)) - 1) < (0.2 if log_n > 19 else 0.01)
        profile = voigt_profile(C_KMS * (rest * (1 + z) / wave[near] - 1), b / 2**0.5, gamma * rest * 1e-13 / 4 / np.pi)
        tau[near] += 2.654e-15 * 10**log_n * oscillator * rest * profile
    return tau


def transmission(wave, components, fwhm_kms):
    sigma_pixels = np.hypot(fwhm_kms / FWHM_PER_SIGMA / (C_KMS * np.log(wave[1] / wave[0])), 12**-0.5)
    return gaussian_filter1d(np.exp(-sum(optical_depth(wave, *one) for one in components)), sigma_pixels)


def rows(table, names, values, **more):
    return SCHEMAS[table].rows(len(values), **dict(zip(names.split(), zip(*values, strict=True), strict=True)), **more)


@pytest.fixture(scope="module")
def profiles():
    truth = transmission(WAVE, [*(one[1:] for one in METALS), *FOREST, DLA, UNIDENTIFIED], FWHM_KMS)
    continuum, error = 3e-17 * (WAVE / 4000) ** -1.5, np.full(WAVE.size, NOISE)
    error[np.abs(WAVE - 5427.0) < 0.06] = np.nan  # masked, beside system 7's C IV 1550
    flux = truth + error * np.random.default_rng(0).normal(size=WAVE.size)
    row = TABLES["spectra"].rows(1, id="a b\n  *\n!é$x^$".encode(), survey=b"echelle", z_qso=Z_QSO)[0]
    lsf_sigma_kms = np.full(WAVE.size, FWHM_KMS / FWHM_PER_SIGMA)
    ions = {(system, ion): z for system, ion, z, *_ in METALS[::-1]}
    absorbers = [(*key, z, *STRONGEST[key[1]], 0.3 if key[1] == "CIV" else 0.1) for key, z in ions.items()]
    lines = [(REST_WAVE_OF[one[3]] * (1 + one[2]), one[3], one[0], 20.0) for one in absorbers]
    measured = {"ew_rest_err": 0.01, "sigma_v": 20.0, "probability": 0.99, "log_n": 13.0, "log_n_err": 0.02}
    tables = empty_tables() | {
        "absorbers": rows("absorbers", "system ion z transition transition2 ew_rest", absorbers, **measured),
        "lines": rows("lines", "wave transition system snr", sorted(lines)),
        "components": rows("components", "system ion z log_n b", METALS),
        "forest": rows("forest", "z log_nhi b", [one[1:] for one in FOREST]),
        "dlas": rows("dlas", "z log_nhi", [DLA[1:3]], system=9, log_nhi_err=0.05, probability=1.0),
        "other_lines": rows("other_lines", "z log_n b", [UNIDENTIFIED[1:]]),
        "coverage": rows("coverage", "search wave_min wave_max", [("forest", 3700, 4398), ("metals", 4378, WAVE[-1])]),
    }
    return Profiles(Observed(row, WAVE, flux * continuum, error * continuum, continuum, lsf_sigma_kms), tables)


def without(profiles, *names):
    tables = profiles.tables | {name: profiles.tables[name][:0] for name in names}
    if "forest" in names:
        tables["coverage"] = tables["coverage"][1:]
    return Profiles(profiles.observed, tables)


def drawn(axis, gid):
    return next(artist for artist in axis.get_children() if artist.get_gid() == gid)


def residuals(axis):
    """In sigma, as a reader would take them from the shaded band."""
    (band,) = axis.patches
    low, high = band.get_patch_transform().transform(band.get_path().vertices)[:, 1].take([0, 2])
    return (drawn(axis, "residuals").get_ydata() - (low + high) / 2) / abs(high - low) * 2 * SHADED_SIGMAS


def panels_by_name(figure):
    return {text.get_text(): axis for axis in figure.axes for text in axis.texts if text.get_position()[0] == 0.012}


def texts(axis):
    return {text.get_text() for text in axis.texts}


def test_a_system_is_drawn_with_its_components_blends_and_residuals(profiles):
    panels = panels_by_name(draw_system(System(profiles, 7)))
    assert {"H I 1215", "C IV 1548", "C IV 1550", "Si IV 1393", "Si II 1260", "Si II 1193"} <= set(panels)
    assert "Si II 1808" not in panels  # far too weak to show
    for axis in panels.values():
        assert np.nanstd(residuals(axis)) == pytest.approx(1, abs=0.25)
    ticks = [segment[0, 0] for segment in drawn(panels["C IV 1548"], "ticks").get_segments()]
    assert ticks == pytest.approx([0, 51.4, 94.2], abs=0.1)
    curves = {one.get_label(): len(one.get_segments()) for one in panels["C IV 1548"].collections}
    assert (curves["Components"], curves["Blends"]) == (3, 1) and "Mg II 2796 #8" in texts(panels["C IV 1548"])


def test_a_wrong_column_shows_in_the_residuals(profiles):
    components = profiles.tables["components"].copy()
    components["log_n"][0] -= 0.3
    wrong = Profiles(profiles.observed, profiles.tables | {"components": components})
    panels = panels_by_name(draw_system(System(wrong, 7)))
    assert np.nanmin(residuals(panels["C IV 1548"])) < -4.9 < np.nanmin(residuals(panels["Si IV 1393"]))


def test_the_velocity_range_follows_the_system_and_the_resolution(profiles):
    (low, high), single = velocity_range(System(profiles, 7)), velocity_range(System(profiles, 8))
    assert -150 < low < -50 and 150 < high < 250 and np.ptp(single) < 200
    coarse = replace(profiles.observed, lsf_sigma_kms=np.full(WAVE.size, 64.0))
    assert 1000 < np.ptp(velocity_range(System(Profiles(coarse, profiles.tables), 8))) < 2000


def test_dlas_and_forests_are_drawn_with_the_whole_model(profiles):
    damped = panels_by_name(draw_dlas(profiles, None))["H I 1215"]
    assert 3000 < damped.get_xlim()[1] < 6000 and np.nanstd(residuals(damped)) == pytest.approx(1, abs=0.1)
    assert "log N(H I) = 20.40 ± 0.05" in damped.get_title("left") and "#9" in damped.get_title("left")
    assert "forest not modelled" in texts(draw_dlas(without(profiles, "forest"), None).axes[0]) - texts(damped)
    (axis,) = draw_forest(profiles, (4125, 4185)).axes
    assert np.nanstd(residuals(axis)) == pytest.approx(1, abs=0.1) and "Si II 1193 #7" in texts(axis)
    with pytest.raises(SetupError, match="no DLA"):
        draw_dlas(without(profiles, "dlas"), None)


def test_labels_name_their_systems_and_keep_clear_of_each_other(profiles):
    figure = draw_spectrum(profiles, None)
    labels = {text.get_text(): text for axis in figure.axes for text in axis.texts}
    assert {"C IV 1548 #7", "Mg II 2796 #8", "DLA 20.4 #9"} <= set(labels)
    assert "#8: z = 0.9374" in {text.get_text() for text in figure.legends[0].texts}
    figure.draw_without_rendering()
    assert not labels["C IV 1548 #7"].get_window_extent().overlaps(labels["Mg II 2796 #8"].get_window_extent())


@pytest.mark.parametrize(("log_n", "b"), [(12.3, 12.0), (13.3, 25.0), (14.3, 60.0)])
def test_a_guess_recovers_a_single_cloud(log_n, b):
    wave = np.arange(2790, 2810, 0.005)
    absorbed, is_first = -np.expm1(-optical_depth(wave, "MgII", 0, log_n, b)), wave < 2800
    share = np.cumsum(absorbed[is_first]) / absorbed[is_first].sum()
    sigma_v = np.ptp(np.interp([0.05, 0.95], share, wave[is_first])) / 2796 * C_KMS / 3.29
    widths = {"ew_rest": 0.005 * absorbed[is_first].sum(), "ew2_rest": 0.005 * absorbed[~is_first].sum()}
    ion = rows(
        "absorbers", "ion transition transition2", [("MgII", *STRONGEST["MgII"])], z=1, sigma_v=sigma_v, **widths
    )
    ion["ew_rest_err"] = ion["ew2_rest_err"] = 0.01
    (guess,) = guess_components(ion)
    assert guess["log_n"] == pytest.approx(log_n, abs=0.1) and guess["b"] == pytest.approx(b, rel=0.15)


def read_vpfit(path):
    """The regions; the components' values; and the labels of their log N, z and b."""
    lines = [line.partition("!")[0].strip() for line in path.read_text("ascii").splitlines() if line[0] != "!"]
    assert lines[0] == "*" and lines.count("*") == 2
    middle, values, labels = lines.index("*", 1), [], []
    regions = [line.replace("vfwhm=", "").split() for line in lines[1:middle]]
    for line in lines[middle + 1 :]:
        ion, *fields = re.fullmatch(
            r"(\?\?|[A-Z][a-z ][IV]+)" + r" +(-?[\d.]+)([a-zA-Z]*)" * 3 + " .* 0", line
        ).groups()
        log_n, z, b = map(float, fields[::2])
        values.append((ion.replace(" ", "").replace("??", "other"), z, log_n, b))
        labels.append(tuple(fields[1::2]))
    return [(name, *map(float, numbers)) for name, _, *numbers in regions], values, labels


def reduced_chi2(path):
    """Of each region, from nothing but the two files."""
    (regions, values, _), chi2 = read_vpfit(path), []
    wave, flux, error = np.loadtxt(path.with_name(regions[0][0]), unpack=True)
    for _, low, high, fwhm_kms in regions:
        near = (wave > low - 10) & (wave < high + 10)
        sigma = (flux[near] - transmission(wave[near], values, fwhm_kms)) / error[near]
        chi2.append(np.mean(sigma[(wave[near] > low) & (wave[near] < high) & (error[near] > 0)] ** 2))
    return np.array(chi2)


@pytest.mark.parametrize("key", [7, 9])
def test_the_files_for_vpfit_describe_their_own_pixels(profiles, key, tmp_path):
    write_vpfit(System(profiles, key), (), path := tmp_path / "fort.13", False)
    assert reduced_chi2(path) == pytest.approx(1, abs=0.5)
    regions, values, labels = read_vpfit(path)
    assert (np.diff([edge for region in regions for edge in region[1:3]]) > 0).all()
    assert any(low < 1215.67 * (1 + System(profiles, key).z) < high for _, low, high, _ in regions)
    if key == 9:
        assert labels[values.index(DLA)] == ("", "", "SF")


def test_vpfit_gets_the_fits_ties_and_fixed_blends(profiles, tmp_path):
    data = write_vpfit(System(profiles, 7), (), path := tmp_path / "fort.13", False)
    _, values, labels = read_vpfit(path)
    label = dict(zip(values, labels, strict=True))
    assert [label[one[1:]][1] for one in METALS[:6]] == ["aa", "ab", "", "AA", "AB", ""]
    assert label[METALS[6][1:]] == ("SF", "SF", "SF") and label[FOREST[2]] == label[UNIDENTIFIED] == ("", "", "")
    assert FOREST[1] not in label and (np.loadtxt(data)[:, 2] < 0).sum() == np.isnan(profiles.observed.flux).sum() > 0
    write_vpfit(System(profiles, 7), ("SiIV",), path, True)
    regions, values, labels = read_vpfit(path)
    assert len(regions) == 2 and {one[0] for one in values} == {"SiIV", "other"} and not any(map(any, labels))
    with pytest.raises(SetupError, match="has no MgII"):
        write_vpfit(System(profiles, 7), ("MgII",), path, True)


def test_vpfit_is_spared_the_unfitted_forest_and_awkward_names(profiles, tmp_path):
    tables = profiles.tables | {"absorbers": profiles.tables["absorbers"].copy()}
    tables["absorbers"]["transition2"][tables["absorbers"]["ion"] == b"SiII"] = "SiII_1193"
    system, path = System(without(Profiles(profiles.observed, tables), "forest"), 7), tmp_path / "-a, b!é.13"
    data = write_vpfit(system, (), path, False)
    assert re.fullmatch(r"\w+\.dat", data.name, re.ASCII) and set(tmp_path.iterdir()) == {path, data}
    assert read_vpfit(path)[0][0][1] > 4378 and "! SiII_1193 is left out" in path.read_text()
    path.unlink()
    with pytest.raises(SetupError, match="already exists"):
        write_vpfit(system, (), path, False)
    assert set(tmp_path.iterdir()) == {data}


@pytest.mark.parametrize("version", [2, 3])
def test_systems_of_earlier_catalogs_are_drawn_and_exported_as_guesses(version, tmp_path):
    options = DATA / f"format-{version}.h5", "--system", 2, "--archive", DATA
    command("plot", *options, "-o", tmp_path / "a.svg")
    assert "One-component guess" in (tmp_path / "a.svg").read_text()
    command("export", *options, "-o", path := tmp_path / "fort.13")
    assert "! Not fitted" in path.read_text() and np.median(reduced_chi2(path)) < 2


def test_the_commands_draw_dlas_and_refuse_options_that_do_not_apply(archive_catalog, tmp_path):
    plot, export = ("plot", archive_catalog, "-o", tmp_path / "a.png"), ("export", archive_catalog, "-o")
    for arguments, message in (
        ((*plot, "--system", 1, "--dlas"), "give one of"),
        ((*plot, "--system", 1, "--range", 4000, 5000), "--range is for"),
        ((*plot, "--spectrum", 1, "--velocity", -5, 5), "--velocity is for"),
        ((*plot, "--system", 1, "--velocity", 5, "nan"), "a lesser and then a greater"),
        ((*export, tmp_path / "a.13"), "give --system"),
        ((*export, tmp_path / "a.13", "--system", 10**6), "has no system"),
        ((*export, tmp_path / "a.13", "--system", 1, "--min-ew", 0), "only --ion"),
        ((*export, tmp_path / "a.csv", "--system", 1), "are for --format vpfit"),
    ):
        assert message in command(*arguments, status=2)
    assert not any(tmp_path.iterdir())
    command(*plot, "--spectrum", read_tables(archive_catalog)["dlas"]["spectrum"][0], "--dlas")
    assert (tmp_path / "a.png").stat().st_size > 30_000
