"""The continuum stage on its own, and the continua that a catalog keeps."""

import json
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
from conftest import search_files

from qsoscan import api
from qsoscan.catalog.schema import Flag
from qsoscan.evaluation.real_scores import each_quasar
from qsoscan.evaluation.redshift_scores import ANY_MISTAKE, AS_GIVEN, flags_by_mistake, is_flagged_at, score_flags
from qsoscan.mocks.forests import STANDARD_FORESTS, forest_mocks
from qsoscan.mocks.sightlines import Population, mock_batches
from qsoscan.networks.grid import CELLS, FIRST_SEARCHED_CELL
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.rest_grid import SEARCH_GRID
from qsoscan.physics.voigt import damped_transmission
from qsoscan.products.observed import stored_continua
from qsoscan.readers.lists.redshifts import RedshiftTable
from qsoscan.run.feed import ReadOptions
from qsoscan.search.continuum.doubts import lacks_forest
from qsoscan.search.continuum.fit import choose_continuum, fit_continuum
from qsoscan.search.continuum.native import native_continuum
from qsoscan.search.continuum.packing import _pack
from qsoscan.search.continuum.residual_filter import follow_residuals
from qsoscan.search.continuum.rivals import has_rival_redshift
from qsoscan.search.prepare import prepare
from qsoscan.search.preprocess.cleaning import clean
from qsoscan.search.scan import scan

Z_QSO = 3.0


def filtered(flux, snr=50.0, unabsorbed=1.0):
    """What the filter makes of a flat continuum."""
    continuum, flux, weight, unabsorbed = (np.full((1, CELLS), one, "f4") for one in (1, flux, snr**2, unabsorbed))
    follow_residuals(continuum, flux, weight, unabsorbed)
    return continuum[0]


def test_the_filter_follows_significant_emission_but_not_in_the_forest():
    emission = 1 + 0.04 * np.exp(-0.5 * ((np.arange(CELLS) % 600 - 100) / 15) ** 2)
    continuum = filtered(emission)
    assert continuum[700] == pytest.approx(1.04, abs=0.007) and (continuum[:FIRST_SEARCHED_CELL] == 1).all()
    assert (filtered(emission, snr=3.0) == 1).all()


def test_the_filter_ignores_a_narrow_line_and_a_trough_that_the_network_marked():
    line, trough = np.arange(CELLS) == 700, np.abs(np.arange(CELLS) - 700) < 20
    assert filtered(1 - 0.8 * line) == pytest.approx(1)
    assert filtered(1 - 0.5 * trough, unabsorbed=~trough) == pytest.approx(1)


def native_and_stored(networks, batch):
    prepared = prepare([batch])
    tables = scan(networks, prepared)
    stored = stored_continua(batch, tables["continua"], tables["forest_continua"], SEARCH_GRID)
    return native_continuum(networks, prepared), stored, tables


def test_the_stage_gives_the_catalogs_continuum_under_a_dla_and_nan_for_blank_sky(networks):
    mocks = next(mock_batches(Population("desi", (Z_QSO, Z_QSO), 12.0, 0.0, outflow_fraction=0), 3, seed=8))
    batch, model = mocks.spectra, mocks.continuum * mocks.transmission
    batch.flux[1] -= model[1] * (1 - damped_transmission(batch.wave / (1 + Z_QSO), 21.3))
    batch.flux[2] -= model[2]
    native, stored, tables = native_and_stored(networks, batch)
    assert 1 in tables["dlas"]["spectrum"] and np.isnan(native[2]).all() and np.isnan(stored[2]).all()
    assert np.median(np.abs(native / stored - 1)[:2], axis=1).max() < 0.003
    in_wing = np.abs(batch.wave / (1 + Z_QSO) - 1235) < 5
    assert np.median((native / stored)[1, in_wing]) == pytest.approx(1, abs=0.01)


def test_the_stage_gives_the_forest_searchs_continuum_across_an_echelle_forest(networks):
    batch = next(forest_mocks(replace(STANDARD_FORESTS, z_range=(2.4, 2.4)), 1, seed=5)).spectrum
    native, stored, tables = native_and_stored(networks, batch)
    knots = tables["forest_continua"]["wave"]
    inside = (batch.wave > knots[0]) & (batch.wave < knots[-1])
    assert inside.sum() > 1000
    np.testing.assert_allclose(native[0, inside], stored[0, inside], rtol=1e-5)


def test_a_catalog_is_unpacked_on_its_own_grid(archive_catalog, tmp_path):
    def true_continuum(wave_rest):
        return (wave_rest / 1450) ** -1.5 * (1 + np.exp(-0.5 * ((wave_rest - 1549) / 25) ** 2))

    other = {"rest_start": 800.0, "pixel_kms": 25.0, "cell_pixels": 10, "cells": 2000}
    log_continuum = np.log(true_continuum(800 * np.exp((np.arange(2000) + 0.5) * 250 / C_KMS))).astype("f4")
    with h5py.File(path := shutil.copy(archive_catalog, tmp_path), "r+") as file:
        assert json.loads(file.attrs["continuum_grid"]) == SEARCH_GRID._asdict()
        row = file["details/continua"][0]["spectrum"], log_continuum[0], _pack(log_continuum[:, None].copy())[:, 0]
        del file["details/continua"]
        file["details/continua"] = np.array([row], [("spectrum", "i8"), ("log_start", "f4"), ("codes", "(1000,)u1")])
        file.attrs["continuum_grid"] = json.dumps(other)
    with api.open_catalog(path) as catalog:
        spectrum = catalog.spectrum(row[0])
    ratio = spectrum["continuum"] / true_continuum(spectrum["wave"].value / (1 + spectrum.meta["z_qso"]))
    assert np.asarray(ratio / np.median(ratio)) == pytest.approx(1, abs=0.01)  # the file's unit of flux is arbitrary


def mock_spectra(z_range, count=30):
    return next(mock_batches(Population("sdss", z_range, 8.0), count, seed=21)).spectra


def test_a_distant_quasar_must_have_a_forest(networks):
    def share_lacking(spectra):
        cells = prepare([spectra]).cells
        return lacks_forest(cells, fit_continuum(networks, cells).flux, spectra.z_qso).mean()

    nearby = mock_spectra((1.6, 2.0))
    assert share_lacking(mock_spectra((5.0, 6.0))) == 0
    assert share_lacking(replace(nearby, z_qso=(1 + nearby.z_qso) * 2798.75 / 1215.67 - 1)) > 0.9


def test_a_line_taken_for_mg_ii_is_told_by_the_rest_of_the_spectrum(networks):
    nearby, distant = mock_spectra((0.45, 0.8)), mock_spectra((1.7, 2.2))
    prepared = prepare([nearby, replace(distant, z_qso=(1 + distant.z_qso) * 1549.06 / 2798.75 - 1)])
    has_rival = has_rival_redshift(networks, prepared.gridded, np.arange(60) != 59, prepared.config.continuum)
    assert has_rival[:30].sum() <= 1 and has_rival[30:].sum() >= 26 and not has_rival[59]


def test_a_normalised_spectrum_is_never_flagged(networks):
    mocks = next(mock_batches(Population("sdss", (0.5, 5.5), 8.0), 10, seed=22))
    assert not choose_continuum(networks, prepare([mocks.spectra.divided_by(mocks.continuum)])).poor.any()


def cleaned_quasars(paths, redshifts):
    for _, spectrum in each_quasar(list(map(str, paths)), ReadOptions(RedshiftTable(redshifts))):
        clean(spectrum)
        yield spectrum


def test_real_quasars_are_flagged_only_with_a_misidentified_line(networks, real_data):
    flags = [
        flags_by_mistake(networks, spectrum)
        for name in ("quasars", "xqr30")
        for spectrum in cleaned_quasars([real_data / name], real_data / f"labels/{name}_redshifts.csv")
    ]
    scores = score_flags(flags)
    assert scores[AS_GIVEN]["spectra"] == 324 and scores[AS_GIVEN]["flagged"] <= 0.02
    assert scores[ANY_MISTAKE]["flagged"] >= 0.95 and scores["Ly-alpha taken for Mg II"]["flagged"] >= 0.95


def test_real_stars_and_galaxies_are_flagged_at_any_redshift(networks, real_data, tmp_path):
    names = "0266-51602-0013 0266-51602-0107 3655-55240-0660 4055-55359-0001 4055-55359-0006 4055-55359-0012"
    paths = [real_data / f"sdss/spec-{name}.fits" for name in names.split()]
    paths += [real_data / "sdss/spSpec-51699-0349-514.fit", *real_data.glob("other/spec-*")]
    (table := tmp_path / "z.csv").write_text("file,z\n" + "".join(f"{path},2.5\n" for path in paths))
    flagged = [is_flagged_at(networks, one, np.geomspace(1.5, 7.5, 20) - 1) for one in cleaned_quasars(paths, table)]
    assert len(flagged) == 9 and np.mean(flagged) >= 0.95


@pytest.mark.parametrize("name", ["10742-58198-0490", "6695-56628-0232"])
def test_a_pipelines_own_wrong_redshift_is_flagged(networks, real_data, name):
    (spectrum,) = search_files(networks, real_data / f"sdss/spec-{name}.fits")["spectra"]
    assert spectrum["flags"] & Flag.POOR_CONTINUUM
