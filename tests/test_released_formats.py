"""What earlier releases wrote, kept in tests/data. All the catalogs are of three SDSS mocks."""

import gzip
import hashlib
import json
import shutil

import h5py
import numpy as np
import pytest
from astropy.table import Table
from conftest import REPOSITORY, command, edit

from qsoscan import api
from qsoscan.catalog.schema import TABLES
from qsoscan.catalog.stored import StoredCatalog
from qsoscan.networks.checks import digest
from qsoscan.networks.registry import NETWORKS
from qsoscan.networks.store import load_network
from qsoscan.run.identity import stored_config
from qsoscan.search.config import DEFAULT_CONFIG

DATA = REPOSITORY / "tests" / "data"
FORMAT_2, FORMAT_2_INJECTIONS = DATA / "format-2.h5", DATA / "format-2.inject.h5"
SPECTRUM = "spec-1000-60000-0001.fits"  # the first of format 2's, and gzipped since


@pytest.mark.parametrize(("version", "lines"), [(1, 93), (2, 54), (3, 98)])
def test_catalogs_open_whole(version, lines, tmp_path):
    path = DATA / f"format-{version}.h5"
    with api.open_catalog(path) as catalog:
        sizes = {name: len(table) for name, table in catalog.items()}
        assert sizes == {name: count for name, count in catalog.summary["rows"].items() if name in TABLES}
        mgii, ids = catalog["absorbers"][catalog["absorbers"]["ion"] == "MgII"], catalog["spectra"]["id"]
    assert "3 ok" in command("info", path) and "MgII over" in command("stats", path, "-o", tmp_path)
    command("export", path, "-o", tmp_path / "a.fits")
    assert len(Table.read(tmp_path / "a.fits", hdu="LINES")) == lines
    for kind in ("csv", "dlacat", "balcat"):
        command("export", path, "--format", kind, "-o", tmp_path / f"{kind}.out")
    command("report", path, "-o", tmp_path / "a.html", "--archive", DATA)
    assert ('alt="System' in (tmp_path / "a.html").read_text()) == (version > 1)
    Table({"ID": ids[mgii["spectrum"]], "Z_MGII": mgii["z"]}).write(tmp_path / "published.csv")
    counts = json.loads(command("match", path, tmp_path / "published.csv", "--json"))["absorbers"]["MgII"]
    assert counts["recovered"] == sum(counts.values()) == len(mgii)


def test_what_is_newer_than_a_catalog_takes_its_missing_or_default_value():
    with StoredCatalog(FORMAT_2) as catalog:
        rows = catalog.columns("spectra", "noise_scale", "spectrum", where=lambda rows: rows["spectrum"] > 0)
        assert np.isnan(rows["noise_scale"]).all() and rows["spectrum"].tolist() == [1, 2]
        assert stored_config(catalog) == DEFAULT_CONFIG


def test_a_table_that_is_newer_than_a_catalog_is_empty_to_draw_and_refused_by_name(tmp_path):
    with StoredCatalog(DATA / "format-3.h5") as catalog:
        assert catalog.tables_of(0)["components"].size == 0 < catalog.tables_of(0)["absorbers"].size
    export = "export", DATA / "format-3.h5", "--table", "components", "-o", tmp_path / "a.csv"
    assert "a release that had no `components` table" in command(*export, status=2)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_work_is_not_added_to_a_catalog_of_an_earlier_release(version, tmp_path):
    path = shutil.copy(DATA / f"format-{version}.h5", tmp_path)
    arguments = "run", DATA / f"{SPECTRUM}.gz", "-o", path, "--jobs", 1
    for message in (command(*arguments, status=2), command("inject", path, status=2)):
        assert f"an earlier release (qsoscan 0.{version}.0" in message and "--overwrite" in message
    assert "1 ok" in command(*arguments, "--overwrite")


def test_injections_of_format_2_serve_their_own_catalog_and_no_other(archive_catalog, tmp_path):
    assert "240" in command("info", FORMAT_2_INJECTIONS)
    assert len(api.open_catalog(FORMAT_2_INJECTIONS)["injections"]) == 240
    command("stats", FORMAT_2, "-o", tmp_path)
    assert 0.8 < Table.read(tmp_path / "MgII-total.ecsv")["completeness"][0] < 1.2
    options = "--injections", FORMAT_2_INJECTIONS, "-o", tmp_path / "other"
    assert "different releases" in command("stats", archive_catalog, *options, status=2)
    for column, aspect in (("snr", "S/N"), ("z_qso", "redshift")):
        with h5py.File(path := shutil.copy(FORMAT_2, tmp_path), "r+") as file:
            file["spectra"][column] *= np.array([1, 1.01, 1])
        assert f"the {aspect} of 1000-60000-0002" in command("stats", path, *options, status=2)
    with h5py.File(path := shutil.copy(FORMAT_2, tmp_path), "r+") as file:
        file.attrs["identity"] = file.attrs["identity"].replace("0862dc95", "00000000")
    assert "the hash of the lines model was 0862dc95" in command("stats", path, *options, status=2)


def test_spectra_of_format_2_are_checked_by_size_and_snr(tmp_path):
    def halve_the_errors(hdus):
        hdus[1].data["ivar"] *= 4

    whole, spectrum = gzip.decompress((DATA / f"{SPECTRUM}.gz").read_bytes()), tmp_path / SPECTRUM
    plot = "plot", FORMAT_2, SPECTRUM, "--archive", tmp_path, "-o", tmp_path / "a.png", "--overwrite"
    spectrum.write_bytes(whole)
    command(*plot)
    observed = api.open_catalog(FORMAT_2, archive=DATA).spectrum(0)
    assert np.nanmedian(observed["flux"] / observed["continuum"]) == pytest.approx(1, abs=0.05)
    edit(spectrum, halve_the_errors)
    assert "differs in its S/N" in command(*plot, status=2)
    spectrum.write_bytes(whole + bytes(2880))
    assert "another size" in command(*plot, status=2)


@pytest.mark.parametrize("version", [1, 2])
def test_models_open_whole(version, tmp_path):
    for name, stored in json.loads((DATA / f"format-{version}-models.json").read_text()).items():
        np.savez(weights := tmp_path / f"{name}-lean.npz", *(np.ones(shape, "f4") for shape in stored["shapes"]))
        card = stored["card"] | {"sha256": hashlib.sha256(weights.read_bytes()).hexdigest()}
        weights.with_suffix(".json").write_text(json.dumps(card))
        weights = load_network(tmp_path, name).build().get_weights()
        assert [one.sum() for one in weights] == [np.prod(shape) for shape in stored["shapes"]]  # added ones are zero


@pytest.mark.parametrize("name", NETWORKS)
def test_models_of_format_3_compute_what_their_cards_record(name, tmp_path):
    shutil.unpack_archive(DATA / "format-3-models.zip", tmp_path)
    network = load_network(tmp_path, name)
    outputs = np.asarray(network.build()(network.contract.reference_inputs()))
    recorded = json.loads((tmp_path / f"{name}-lean.json").read_text())["reference"]["outputs"]["digest"]
    assert digest(outputs) == pytest.approx(np.array(recorded), rel=0.01, abs=0.01)
