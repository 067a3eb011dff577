"""`evaluate` on spectra: the degradation test, and published tables."""

import json

import numpy as np
import pytest
from conftest import command
from hypothesis import given
from hypothesis import strategies as st

from qsoscan.catalog.schema import DETAILS, TABLES, empty_tables
from qsoscan.errors import SetupError
from qsoscan.evaluation.degradation import degrade, line_significances, lowest_pure_probability, score_degradation
from qsoscan.evaluation.published_scores import score_systems
from qsoscan.evaluation.published_systems import gather_systems
from qsoscan.mocks.sightlines import Population, mock_batches
from qsoscan.readers.lists.published import read_published
from qsoscan.search.prepare import prepare
from qsoscan.spectra import LSF_KNOTS, Spectra
from qsoscan.statistics.absorbers import ABSORBERS

WAVE = np.arange(4500, 7000, 1.0)
COMPONENTS = """quasar,component,z,species,ew_rest,ew_flag,log_n,log_n_flag,primary
A,,2.0000,CIV_1548,0.4,,14.0,,Y
A,,2.0000,CIV_1550,0.2,,,,
A,1a,1.9985,CIV,,,13.7,,Y
A,1b,2.0025,CIV,,,13.7,,Y
A,,2.0055,CIV_1548,0.1,,13.3,,N
A,2a,2.0055,CIV,,,13.3,,N
A,,2.0000,CII*_1335,0.1,,13.3,,N
A,,1.2000,MgII_2796,2.0,,14.4,S,Y
A,,1.2000,FeII_2600,0.04,U,12.5,U,N
"""


def flat(flux, error, wave=WAVE):
    flux, lsf = np.float32([flux]), np.full((1, LSF_KNOTS.size), 55, np.float32)
    return Spectra(wave, flux, np.full_like(flux, error**-2), lsf, np.array([2.1]))


def mgii(z, depths=(0.7, 0.7)):
    waves = np.multiply(ABSORBERS["MgII"].rest_waves, 1 + z)
    return 1 - np.exp(-0.5 * ((WAVE[:, None] - waves) / 1.8) ** 2) @ depths


@pytest.mark.parametrize("step", [1.0, 0.3], ids=["native", "resampled"])
def test_degraded_copies_have_the_asked_noise_on_the_scale_of_a_line(step):
    wave, flux = np.arange(4500, 6999, step), np.random.default_rng(0).normal(1, 0.04, WAVE.size)
    (snr,) = prepare([deep := flat(np.interp(wave, WAVE, flux), 0.04, wave)]).snr
    copies = degrade(deep, snr / 3.5, 0)
    assert np.array_equal(copies.flux, degrade(deep, snr / 3.5, 0).flux)
    assert not np.array_equal(copies.flux, degrade(deep, snr / 3.5, 1).flux)
    pixels = round(5 / step)
    means = copies.flux[:, : wave.size // pixels * pixels].reshape(-1, pixels).mean(axis=1)
    assert means.std() * np.sqrt(pixels) == pytest.approx(1 / 3.5, rel=0.07)
    assert prepare([copies]).snr.mean() == pytest.approx(3.5, rel=0.05)


@given(st.lists(st.tuples(st.sampled_from([0.1, 0.3, 0.5, 0.9]), st.integers(0, 12)), max_size=60))
def test_the_cut_gives_the_longest_pure_list(rows):
    probability, is_real = np.array([row[0] for row in rows]), np.array([row[1] > 0 for row in rows], bool)
    pure = [cut for cut in set(probability) if is_real[probability >= cut].mean() >= 0.95]
    assert lowest_pure_probability(probability, is_real) == pytest.approx(min(pure, default=np.nan), nan_ok=True)


def test_the_significance_of_each_line_is_that_of_a_matched_filter():
    sigma_v = np.sqrt((1.8 / 6160 * 299792) ** 2 - 55**2)
    significances = line_significances(flat(mgii(1.2, (0.2, 0)), 0.1), ABSORBERS["MgII"], 1.2, sigma_v)
    assert significances == pytest.approx([2 * np.sqrt(1.8 * np.sqrt(np.pi)), 0], abs=0.02)
    assert not line_significances(flat(mgii(1.2), 0.1), ABSORBERS["MgII"], 0.3, sigma_v).any()


def test_degradation_finds_less_at_lower_snr_whatever_the_chunks(networks):
    spectra = next(mock_batches(Population("sdss", (2.2, 3.0), 20.0), 24, 5)).spectra

    def lists(snr, *parts):
        chunks = [[spectra.select(np.arange(24)[part])] for part in parts]
        return score_degradation(networks, chunks, snr, 0)["lists"]

    usual, poor = lists(3.5, slice(None)), lists(1.5, slice(None))
    assert usual["default"] == pytest.approx(lists(3.5, slice(10, None), slice(10))["default"])
    assert usual["95% real"]["purity"] >= 0.95 and usual["default"]["purity"] > 0.85
    assert 0.45 < usual["95% real"]["completeness"] > poor["95% real"]["completeness"] + 0.15


def test_degradation_says_when_too_little_qualifies(networks, caplog):
    noise = np.random.default_rng(1).standard_normal(WAVE.size)
    with pytest.raises(SetupError, match=r"S/N over 10 .* of 1 that were searched, 0 have"):
        score_degradation(networks, [[flat(mgii(1.2) + 0.2 * noise, 0.2)]], 3.5, 0)
    with pytest.raises(SetupError, match="the 1 deep spectra have none"):
        score_degradation(networks, [[flat(1 + 0.04 * noise, 0.04)]], 3.5, 0)
    figures = score_degradation(networks, [[flat(mgii(1.2, (0.95, 0.95)) + 0.04 * noise, 0.04)]], 3.5, 0)
    assert figures["lists"]["default"]["completeness"] == 1 and "only 1 intervening" in caplog.text
    assert "no INPUT" in command("evaluate", "--degrade", 3.5, status=2)


def systems_of(text, tmp_path):
    (tmp_path / "p.csv").write_text(text)
    table = read_published(tmp_path / "p.csv", by_quasar=False)
    return gather_systems(table, [(row, 0) for row in range(table.z.size)])


def tables_with(lsf_sigma, **absorbers):
    return empty_tables() | {
        "spectra": TABLES["spectra"].rows(1, spectrum=0, status=b"ok"),
        "fingerprints": DETAILS["fingerprints"].rows(1, spectrum=0, lsf_sigma=lsf_sigma),
        "absorbers": TABLES["absorbers"].rows(len(absorbers["z"]), spectrum=0, **absorbers),
    }


def test_rows_of_transitions_and_components_make_systems(tmp_path):
    wide, weak, saturated = systems = systems_of(COMPONENTS, tmp_path)
    assert (wide.ew_rest, wide.log_n, wide.component_z) == ({"CIV_1548": 0.4, "CIV_1550": 0.2}, 14, [1.9985, 2.0025])
    assert wide.is_primary and not weak.is_primary and np.isnan(saturated.log_n)
    # Two rows make up the wide system, one is 250 km/s from the weak one, and one is too unlikely to count.
    ours = {"z": [1.9985, 2.003, 2.008, 2.0055], "probability": [0.9, 0.9, 0.9, 0.45], "ew_rest": 0.22, "log_n": 13.8}
    scores = score_systems(systems, tables_with(13, ion="CIV", transition="CIV_1548", **ours))["published metals"]
    expected = {"published": 2, "found": 0.5, "primary found": 1, "in theirs": 2 / 3, "ew_ratio": 1.1}
    assert {name: scores["CIV"][name] for name in expected} == pytest.approx(expected)
    assert scores["CIV"]["log_n_difference"] == pytest.approx(np.log10(2) - 0.2, abs=1e-5)
    assert set(scores) == {"CIV", "MgII"} and scores["MgII"]["found"] == 0
    in_survey = score_systems(systems, tables_with(60, ion="CIV", **ours))
    assert in_survey["published metals"]["CIV"]["found"] == 1


def test_a_system_in_two_catalogs_counts_once_in_each_and_once_in_all(tmp_path):
    systems = systems_of("ion,z,catalog\nCIV,2.0,A\nCIV,2.0002,A\nCIV,2.001,B\nCIV,2.2,B\n", tmp_path)
    scores = score_systems(systems, tables_with(60, ion="CIV", z=[2.0], probability=1))["published metals"]
    counts = {name: (row["published"], row["found"]) for name, row in scores.items()}
    assert counts == {"CIV": (2, 0.5), "CIV, A": (1, 1), "CIV, B": (2, 0.5)}


def test_a_table_may_name_quasars_as_the_redshift_table_does(tmp_path):
    flux = mgii(1.2) + np.random.default_rng(2).normal(0, 0.04, WAVE.size)
    for name, part in {"one": slice(1300), "two": slice(1200, None), "far": slice(None)}.items():
        columns = np.c_[WAVE, flux, np.full(WAVE.size, 0.04)][part]
        np.savetxt(tmp_path / f"{name}.txt", columns, header="wave flux error")
    (tmp_path / "z.csv").write_text("file,z,quasar,bal\none.txt,2.1,A,1\ntwo.txt,2.1,A,1\nfar.txt,8.5,B,\n")
    (tmp_path / "p.csv").write_text(COMPONENTS + "B,,1.2,MgII_2796,1,,13,,Y\nC,,1.2,MgII_2796,1,,13,,Y\n")
    arguments = "evaluate", *tmp_path.glob("*.txt"), "--published", tmp_path / "p.csv", "--json"
    figures = json.loads(command(*arguments, "--redshifts", tmp_path / "z.csv"))
    scores = figures["published metals"]["MgII"]
    assert (scores["published"], scores["found"], scores["in theirs"]) == (2, 0.5, 1)  # B is refused, and C is absent
    assert scores["ew_ratio"] == pytest.approx(0.7 * 1.8 * np.sqrt(2 * np.pi) / 2.2 / 2.0, rel=0.1)
    assert figures["BAL quasars"] == {
        "published": 1,
        "found": 0,
        "found with BI > 0": 0,
        "with C IV covered": 1,
        "found of those": 0,
    }
    assert "give --redshifts" in command(*arguments, "--z", 2.1, status=2)
