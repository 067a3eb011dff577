"""Faults of real archives that the weights and flags do not show."""

import os
from dataclasses import replace

import numpy as np
import pytest
from conftest import edit, search_files

from qsoscan.catalog.schema import Flag
from qsoscan.mocks.continua import REST_GRID, draw_continua
from qsoscan.mocks.metals import draw_bare_lines, imprint
from qsoscan.mocks.sightlines import Population, draw_mocks
from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA, LYMAN_ALPHA
from qsoscan.physics.voigt import damped_transmission
from qsoscan.readers.lists.redshifts import RedshiftTable
from qsoscan.readers.source import lsf_at_knots
from qsoscan.search.prepare import prepare
from qsoscan.search.scan import scan
from qsoscan.spectra import Spectra


def test_spoiled_rows_of_a_coadd_get_the_right_outcome(networks, coadd):
    before = search_files(networks, coadd)

    def spoil(hdus):
        for arm in "BRZ":
            hdus[f"{arm}_IVAR"].data[0] = 0
            hdus[f"{arm}_FLUX"].data[1] = np.nan
            hdus[f"{arm}_FLUX"].data[2, ::300] = np.inf
        hdus["R_FLUX"].data[3] = hdus["R_IVAR"].data[4] = 0

    edit(coadd, spoil)
    after = search_files(networks, coadd)
    assert after["spectra"]["status"][:5].tolist() == [b"no_good_pixels"] * 2 + [b"ok"] * 3
    assert np.isfinite(after["lines"]["ew_obs"]).all()
    assert abs((after["lines"]["spectrum"] == 2).sum() - (before["lines"]["spectrum"] == 2).sum()) <= 2
    for table in ("lines", "coverage"):
        rows = after[table][np.isin(after[table]["spectrum"], [3, 4])]
        assert rows.size and not ((rows["wave_max"] > 5820) & (rows["wave_min"] < 7500)).any()


def test_one_targetid_in_two_files_is_searched_in_both(networks, coadd):
    (coadd.parent / "tile").mkdir()
    os.link(coadd, coadd.parent / "tile" / coadd.name)
    spectra = search_files(networks, coadd.parent, redshifts=RedshiftTable(coadd.parent / "truth.fits"))["spectra"]
    assert spectra["targetid"][:70].tolist() == spectra["targetid"][70:].tolist() and set(spectra["status"]) == {b"ok"}


@pytest.fixture(scope="module")
def mocks():
    return draw_mocks(np.random.default_rng(4), Population("desi", (2.2, 3.0), 12.0, 0.1, 0.0), 40)


def test_a_wildly_wrong_redshift_is_flagged(networks, mocks):
    def flagged(spectra):
        return np.mean(scan(networks, prepare([spectra]))["spectra"]["flags"] & Flag.POOR_CONTINUUM > 0)

    assert flagged(mocks.spectra) < 0.05 and flagged(replace(mocks.spectra, z_qso=mocks.spectra.z_qso - 0.9)) > 0.9


def test_spikes_and_steps_at_arm_joins_make_no_absorbers(networks, mocks):
    rng, spectra = np.random.default_rng(0), mocks.spectra
    sigma = np.where(spectra.ivar > 0, spectra.ivar, np.inf) ** -0.5
    clean = mocks.continuum + sigma * rng.normal(size=sigma.shape)
    by_chance = scan(networks, prepare([replace(spectra, flux=clean.astype(np.float32), ivar=spectra.ivar.copy())]))
    flux = clean - 0.1 * mocks.continuum * (spectra.wave > 5780)
    row, pixel = np.arange(len(spectra)).repeat(6), rng.integers(spectra.wave.size, size=6 * len(spectra))
    flux[row, pixel] += sigma[row, pixel] * rng.choice([-30, -15, 8, 30, 300, 10_000], row.size)
    tables = scan(networks, prepare([replace(spectra, flux=flux.astype(np.float32))]))
    strong = tables["lines"][tables["lines"]["snr"] > 5]
    at_join = tables["absorbers"]["flags"] & Flag.ARM_JOIN > 0
    assert (~at_join).sum() <= by_chance["absorbers"].size + 2 and tables["bals"].size == 0
    assert np.unique(tables["absorbers"]["system"][at_join]).size <= 2
    assert (strong["flags"] & Flag.ARM_JOIN == 0).sum() <= 0.02 * row.size


@pytest.mark.parametrize("resolving_power", [1500, 4000, 9000, 20_000, 50_000, 150_000])
def test_every_resolution_gets_a_sound_search(networks, resolving_power):
    rng, count, z_qso, step_kms = np.random.default_rng(resolving_power), 6, 2.9, C_KMS / resolving_power / 2.5
    wave = 3700 * np.exp(np.arange(0, 0.8 * C_KMS, step_kms) / C_KMS)
    transmission = np.tile(damped_transmission(wave / 3.5, 20.8).astype(np.float32), (count, 1))
    lsf = np.full(transmission.shape, C_KMS / resolving_power / FWHM_PER_SIGMA, np.float32)
    for transition, z, ew_rest in (("CIV_1548", 2.6, 0.5), ("MgII_2796", 1.4, 0.9)):
        doublets = draw_bare_lines(rng, np.arange(count), np.full(count, z), np.full(count, ew_rest), transition)
        imprint(doublets, transmission, wave, lsf)
    continuum = np.array([np.interp(wave / (1 + z_qso), REST_GRID, row) for row in draw_continua(rng, count)])
    sigma = continuum / (4 * np.sqrt(step_kms))
    flux, ivar = (
        (continuum * transmission + sigma * rng.normal(size=sigma.shape)).astype("f4"),
        (sigma**-2).astype("f4"),
    )
    tables = scan(
        networks, prepare([Spectra(wave, flux, ivar, lsf_at_knots(resolving_power, count), np.full(count, z_qso))])
    )
    absorbers = tables["absorbers"]
    for ion, z, ew_rest in ((b"CIV", 2.6, 0.5), (b"MgII", 1.4, 0.9)):
        found = absorbers[(absorbers["ion"] == ion) & (np.abs(absorbers["z"] - z) < 0.003)]
        assert np.median(np.bincount(found["spectrum"], found["ew_rest"], count)) == pytest.approx(ew_rest, rel=0.1)
        assert np.unique(found["spectrum"]).size == count
    assert np.isin(absorbers["z"].round(1), [2.6, 1.4]).mean() > 0.85
    assert np.sum(np.abs(tables["dlas"]["z"] - 2.5) * LYMAN_ALPHA < 10) == count
    assert (b"forest" in tables["coverage"]["search"]) == (resolving_power >= 18_000)
