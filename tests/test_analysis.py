import json
from dataclasses import replace

import numpy as np
import pytest
from conftest import qsoscan

from qsoscan.catalog.schema import TABLES
from qsoscan.evaluation.continuum_scores import affe
from qsoscan.evaluation.matching import Outcome, match_lines
from qsoscan.evaluation.published_scores import score_published
from qsoscan.evaluation.real_scores import score_real_spectra
from qsoscan.evaluation.scores import score_lines
from qsoscan.mocks.metals import LINE
from qsoscan.mocks.sightlines import Population, mock_batches
from qsoscan.readers.lists.published import read_published
from qsoscan.readers.lists.redshifts import RedshiftTable
from qsoscan.run.feed import ReadOptions


@pytest.fixture(scope="module")
def mocks():
    """One WEAVE sightline, whose resolution element is near 1 A, with a strong, a wide and a too-weak line."""
    lines = np.zeros(3, LINE)
    lines["wave"], lines["snr"] = [5000, 5100, 5200], [8, 4, 1]
    lines["wave_min"], lines["wave_max"] = lines["wave"] - [0.5, 3, 0.5], lines["wave"] + [0.5, 3, 0.5]
    return replace(next(mock_batches(Population(z_range=(2.5, 2.5)), 1, 0)), lines=lines)


@pytest.mark.parametrize(
    ("wave", "half_width", "rule", "found", "false"),
    [
        (5000.7, 0.1, "strict", [True, False], 0),  # within a resolution element
        (5102.5, 0.1, "strict", [False, True], 0),  # within the interval
        (5050, 60, "strict", [False, False], 1),
        (5050, 60, "paper", [True, True], 0),  # what a wide detection can exploit
        (5200, 0.5, "strict", [False, False], 0),  # neither true nor false
        (5200, 0.5, "paper", [False, False], 1),
    ],
)
def test_matching_rules(mocks, wave, half_width, rule, found, false):
    line = TABLES["lines"].rows(1, spectrum=0, wave=wave, wave_min=wave - half_width, wave_max=wave + half_width, snr=3)
    outcome = match_lines(mocks, line, rule)
    assert (outcome.found.tolist(), outcome.false_snr.size) == (found, false)


def test_scores_of_known_counts():
    found = np.array([True, True, True, False])
    scores = score_lines(
        Outcome(np.array([4.0, 4, 9, 2]), found, np.array([0.1, 0.2, 0.3, np.nan]), np.array([4.0, 0.5]))
    )
    figures = [scores[name] for name in ("completeness", "purity", "f1", "f1_at_snr_4", "centre_mae_rest")]
    assert figures == pytest.approx([3 / 4, 3 / 5, 2 / 3, 4 / 5, 0.2])


def test_published_tables_may_be_saved_in_any_usual_way(tmp_path):
    (tmp_path / "a.csv").write_text("Ion; Z ;doubt\nC IV;2.1;\n\nmgii; 1.2;\nCIV;3.0;a blend\n")
    labels = read_published(tmp_path / "a.csv", by_quasar=False)
    assert (labels.ion.tolist(), labels.z.tolist()) == (["CIV", "MgII", "CIV"], [2.1, 1.2, 3.0])
    assert labels.is_doubted.tolist() == [False, False, True]


def test_affe_counts_only_the_search_range(mocks):
    in_forest = mocks.spectra.wave < 1230 * 3.5
    assert affe(mocks, mocks.continuum * np.where(in_forest, 5, 0.98)) == pytest.approx(0.02, rel=1e-3)


def test_the_shipped_networks_beat_the_papers_on_unseen_mocks(tmp_path):
    figures = json.loads(qsoscan("evaluate", "-n", 100, "--seed", 77, "--json", "--figure", tmp_path / "a.pdf").stdout)
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    assert figures["comparison, strict rule"]["errors over the paper U-Net's"] < 0.55
    assert figures["lines, strict rule"]["lean, fitted continuum"]["f1"] > 0.83
    assert figures["lines, strict rule"]["lean, fitted continuum"]["centre_mae_rest"] < 0.11
    assert figures["median AFFE"]["lean"] < 0.018


def test_real_spectra_give_the_published_lines_and_few_false_ones(networks, real_data):
    labels = real_data / "labels"
    inputs = [str(real_data / "sdss"), str(real_data / "text")]
    options = ReadOptions(RedshiftTable(labels / "sdss_quasars.csv"))
    figures = score_real_spectra(networks, inputs, options, seed=0)
    figures |= score_published(networks, inputs, options, labels / "sdss_absorbers.csv", labels / "sdss_quasars.csv")
    published = [figures["published metals"][ion] for ion in ("CIV", "MgII")]
    counts = [one["published"] for one in published]
    assert np.average([one["in lines"] for one in published], weights=counts) >= 0.9
    assert np.average([one["ew_ratio"] for one in published], weights=counts) == pytest.approx(1, abs=0.15)
    assert figures["BAL quasars"]["published"] == 5 and figures["BAL quasars"]["found"] >= 0.8
    assert figures["null tests"]["lines above S/N 5"]["mirrored_ratio"] <= 0.1
    assert figures["null tests"]["CIV + MgII systems"]["decoy_ratio"] <= 0.05
    count, found, reported = map(figures["DLAs"].get, ("published above 20.3", "found", "rows on those spectra"))
    assert found >= 10 and reported <= 2 * count


def test_bench_times_the_serial_parts_of_a_large_run(tmp_path):
    figures = json.loads(qsoscan("bench", "--large", "-n", 40, "--json", cwd=tmp_path).stdout)["a whole survey"]
    assert {"planning 10 files", "merging 40 spectra", "info"} <= set(figures) and not list(tmp_path.iterdir())


def test_bench_reports_every_stage_beside_the_paper():
    figures = json.loads(qsoscan("bench", "-n", 20, "--rounds", 1, "--json").stdout)
    assert figures["set-up"]["quasars"] == 20
    assert {"read", "continuum", "U-Net", "systems", "write and merge"} <= set(figures["stages"])
    assert {"DESI coadd", "WEAVE L1", "text table"} <= set(figures["readers"])
    ours, paper, ratio, *_ = figures["result"].values()
    assert ratio == pytest.approx(ours / paper)
