"""Fast troughs, those of other ions, and the atmosphere's bands; and the troughs of real quasars."""

import csv
import shutil
from dataclasses import replace

import fitsio
import h5py
import numpy as np
import pytest
from conftest import command, search_files
from test_scan import FINE_KMS, FINE_WAVE, Z_QSO, observe, search

from qsoscan.catalog.schema import Flag
from qsoscan.networks.grid import FOLD
from qsoscan.networks.lines import LINE_OUTPUTS, set_trough_logit, trough_logits
from qsoscan.physics.atomic import C_KMS
from qsoscan.readers.lists.redshifts import RedshiftTable

CIV, SI_IV = 1549.06, 1398.3


def stream(centre_kms, sigma_kms, tau, line=CIV):
    outflow_kms = C_KMS * np.log(line * (1 + Z_QSO) / FINE_WAVE)
    return tau * np.exp(-0.5 * ((outflow_kms - centre_kms) / sigma_kms) ** 2)


def test_a_trough_is_followed_past_the_indices_limit_but_counted_only_up_to_it(networks):
    tau = stream(24000, 2500, 1.0)
    tables = search(networks, observe(tau))
    (trough,) = tables["bals"]
    assert (trough["v_min"], trough["v_max"]) == pytest.approx((18700, 29300), abs=1000)
    counted = (np.exp(-tau) < 0.9) & (C_KMS * np.log(CIV * (1 + Z_QSO) / FINE_WAVE) < 25000)
    assert trough["ai"] == pytest.approx((1 - np.exp(-tau[counted]) / 0.9).sum() * FINE_KMS, rel=0.15)


@pytest.mark.parametrize("centre_kms", [38000, 50000])
def test_a_fast_trough_is_listed_and_flagged_with_no_index(networks, centre_kms):
    tables = search(networks, observe(stream(centre_kms, 1500, 0.7)))
    (trough,), (spectrum,) = tables["bals"], tables["spectra"]
    assert (trough["v_min"], trough["v_max"]) == pytest.approx((centre_kms - 2900, centre_kms + 2900), abs=1000)
    assert trough["index"] == b"HV" and spectrum["ai"] == spectrum["bi"] == 0 and spectrum["flags"] & Flag.TROUGH


def test_the_si_iv_of_a_slow_trough_is_no_fast_one(networks):
    (trough,) = search(networks, observe(stream(9000, 1800, 1.6) + stream(9000, 1800, 0.8, SI_IV)))["bals"]
    assert trough["v_max"] < 15000


def test_the_a_band_is_no_trough_unless_the_spectrum_was_corrected(networks):
    def troughs(first, last):
        spectra = observe(0 * FINE_WAVE)
        stretch = 7640 / (CIV * (1 + Z_QSO) * np.exp(-11000 / C_KMS))
        spectra = replace(spectra, wave=spectra.wave * stretch, z_qso=(1 + spectra.z_qso) * stretch - 1)
        spectra.flux[:, (spectra.wave > first) & (spectra.wave < last)] *= 0.45
        return search(networks, spectra)["bals"].size

    assert troughs(7594, 7685) == 0
    assert troughs(7622, 7700) == 1  # the band's deeper branch is missing, so this is the quasar's own


def test_the_networks_outputs_are_overruled_where_they_lie():
    outputs = np.zeros((4, FOLD * len(LINE_OUTPUTS)), "f4")
    outputs.flags.writeable = False
    set_trough_logit(outputs, 6, 11, 2.0)
    assert np.flatnonzero(trough_logits(outputs, np.arange(4 * FOLD))).tolist() == [6, 7, 8, 9, 10]
    assert outputs.sum() == 10


def test_a_fast_trough_is_masked(archive_catalog, tmp_path):
    with h5py.File(path := shutil.copy(archive_catalog, tmp_path), "r+") as file:
        rows = file["bals"][:]
        rows[0] = (key := rows["spectrum"][0], 40000, 46000, b"HV", 0, 0)
        file["bals"][:] = rows
    command("export", path, "--format", "balcat", "-o", tmp_path / "bal.fits")
    quasar = fitsio.read(tmp_path / "bal.fits")[key]
    for width in ("450", "2000"):
        assert quasar[f"VMAX_CIV_{width}"].max() == pytest.approx(C_KMS * -np.expm1(-46000 / C_KMS), abs=30)


def test_a_real_fast_trough_is_followed_through_its_deepest_part(networks, real_data):
    troughs = search_files(networks, real_data / "sdss/spec-6500-56541-0230.fits")["bals"]
    assert ((troughs["v_min"] < 24000) & (troughs["v_max"] > 28000)).any() and troughs["v_max"].max() < 35000


def test_published_bal_quasars_are_found_where_their_civ_is_covered(networks, real_data):
    with (table := real_data / "labels/quasars_redshifts.csv").open() as stream:
        files = [row["file"] for row in csv.DictReader(stream) if row["bal"] == "1"]
    redshifts = RedshiftTable(table)
    ai = np.array([search_files(networks, real_data / one, redshifts=redshifts)["spectra"]["ai"][0] for one in files])
    assert np.isfinite(ai).sum() >= 15 and (ai > 0).sum() >= 0.9 * np.isfinite(ai).sum()
