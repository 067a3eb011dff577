"""What users make of a catalog: exports, matches, plots, the report and the Python API."""

import csv
import json
import re
import shutil
from configparser import ConfigParser
from html.parser import HTMLParser
from types import SimpleNamespace

import astropy.units as u
import fitsio
import numpy as np
import pytest
from astropy.table import Table
from conftest import REPOSITORY, assert_same_rows, command, feed, read_tables

from qsoscan import api
from qsoscan.catalog.schema import TABLES, Flag
from qsoscan.cli import export, options
from qsoscan.physics.atomic import C_KMS
from qsoscan.records import records
from qsoscan.search.continuum.fit import fit_continuum
from qsoscan.search.continuum.packing import pack_continua, unpack_continua
from qsoscan.search.prepare import prepare
from qsoscan.statistics.absorbers import ABSORBERS

HOSTILE_NAME = "=1+1 <script>é$x^$.txt"


@pytest.fixture(scope="module")
def tables(archive_catalog):
    return read_tables(archive_catalog)


@pytest.fixture(scope="module")
def text_catalog(archive, tmp_path_factory):
    """Of one spectrum, in air and cgs units, whose file has an awkward name."""
    directory, (batch,) = tmp_path_factory.mktemp("text"), feed(next(archive.glob("sdss/spec*")))[1]
    good = batch.ivar[0] > 0
    columns = batch.wave[good] / 1.000277, 1e-17 * batch.flux[0, good], 1e-17 * batch.ivar[0, good] ** -0.5
    np.savetxt(directory / HOSTILE_NAME, np.column_stack(columns))
    command("run", directory / HOSTILE_NAME, "-o", directory / "c.h5", "--z", batch.z_qso[0], "--air", "--jobs", 1)
    return directory / "c.h5"


def test_the_options_list_what_the_library_has():
    assert set(export.TABLES) == set(TABLES) and list(export.FLAGS) == [flag.name for flag in Flag]
    assert list(options.ABSORBER_NAMES) == list(ABSORBERS)


def test_exports_hold_every_row_and_cuts_apply(archive_catalog, tables, tmp_path):
    command("export", archive_catalog, "-o", tmp_path / "all.fits")
    for name, rows in tables.items():
        exported = Table.read(tmp_path / "all.fits", hdu=name.upper(), mask_invalid=False).as_array()
        exported.dtype.names = [column.lower() for column in exported.dtype.names]
        assert_same_rows(rows, exported)
    assert Table.read(tmp_path / "all.fits", hdu="LINES")["WAVE"].unit == u.Angstrom
    cuts = "--ion", "CIV", "--min-ew", 0.3, "--without", "associated"
    command("export", archive_catalog, "--format", "csv", "-o", tmp_path / "civ.csv", *cuts)
    rows, exported = tables["absorbers"], Table.read(tmp_path / "civ.csv")
    rows = rows[
        (rows["ion"] == b"CIV") & (rows["ew_rest"] >= 0.3) & (rows["flags"] & (Flag.ASSOCIATED | Flag.UPPER_LIMIT) == 0)
    ]
    assert exported["z"].tolist() == rows["z"].tolist()
    assert exported["targetid"].tolist() == tables["spectra"]["targetid"][rows["spectrum"]].tolist()
    assert "--overwrite" in command("export", archive_catalog, "-o", tmp_path / "civ.csv", status=2)
    assert "not even" in command(
        "export", archive_catalog, "--format", "csv", "-o", archive_catalog, "--overwrite", status=2
    )


def test_a_files_name_stays_text_everywhere(text_catalog, tmp_path):
    for name in ("a.csv", "a.fits"):
        command("export", text_catalog, "-o", tmp_path / name)
    assert next(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))["id"] == f"'{HOSTILE_NAME}"
    assert fitsio.read(tmp_path / "a.fits", "SPECTRA")["ID"][0] == HOSTILE_NAME.replace("é", "%C3%A9")
    command("plot", text_catalog, "-o", tmp_path / "a.svg")
    command("report", text_catalog, "-o", tmp_path / "a.html")
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes).get("src", "")[:14]))
    parser.feed((tmp_path / "a.html").read_text())
    assert tags.count(("img", "data:image/png")) > 4 and not {"script", "link"} & {tag for tag, _ in tags}


def masked_by_picca(mask_type, path, targetid, z_qso, wave):
    from picca.delta_extraction.astronomical_objects.forest import Forest
    from picca.delta_extraction.masks import bal_mask, dla_mask

    module, make = (dla_mask, dla_mask.DlaMask) if mask_type == "dla" else (bal_mask, bal_mask.BalMask)
    config = ConfigParser()
    config["mask"] = module.defaults | {"filename": str(path), "los_id name": "TARGETID"}
    Forest.mask_fields = ["log_lambda"]
    forest = SimpleNamespace(
        los_id=targetid, z=z_qso, log_lambda=np.log10(wave), transmission_correction=np.ones(wave.size)
    )
    make(config["mask"]).apply_mask(forest)
    return ~np.isin(np.log10(wave), forest.log_lambda)


def masked_by_qsonic(mask, row, wave):
    pixels = {
        "forestwave": {"B": wave},
        "forestflux": {"B": np.ones(wave.size)},
        "forestivar": {"B": np.ones(wave.size)},
    }
    mask.apply(spectrum := SimpleNamespace(targetid=row["TARGETID"], z_qso=row["Z"], catrow=row, **pixels))
    return spectrum.forestivar["B"] == 0


def test_picca_and_qsonic_mask_the_right_pixels(archive_catalog, tables, tmp_path):
    from qsonic.catalog import read_quasar_catalog
    from qsonic.masks import BALMask, DLAMask

    spectra, wave = tables["spectra"][:70], np.arange(3600, 7500, 0.8)
    # Their redshifts need not be the ones that were searched with.
    columns = {
        "TARGETID": spectra["targetid"],
        "Z": spectra["z_qso"] + 0.0005,
        "TARGET_RA": spectra["ra"],
        "TARGET_DEC": spectra["dec"],
    }
    fitsio.write(
        tmp_path / "qso.fits", records(**columns, SURVEY=["main"] * 70, LASTNIGHT=[20210101] * 70), extname="QSO_CAT"
    )
    command("export", archive_catalog, "--format", "dlacat", "-o", tmp_path / "dla.fits")
    command(
        "export", archive_catalog, "--format", "balcat", "-o", tmp_path / "bal.fits", "--quasars", tmp_path / "qso.fits"
    )
    command("export", archive_catalog, "--format", "balcat", "-o", tmp_path / "alone.fits")
    assert read_quasar_catalog(tmp_path / "alone.fits", is_mock=True).size == 76
    quasars = np.sort(read_quasar_catalog(tmp_path / "bal.fits"), order="TARGETID")
    masks = {"dla": DLAMask(tmp_path / "dla.fits", no_mask_associated_metals=True), "bal": BALMask([quasars])}
    checked = {"dla": 0, "bal": 0}
    for key, row in enumerate(quasars):
        dlas, bals = (tables[name][tables[name]["spectrum"] == key] for name in ("dlas", "bals"))
        from_dla = np.abs(wave[:, None] - 1215.67 * (1 + dlas["z"])).min(axis=1, initial=np.inf)
        outflow = C_KMS * np.log(1549.06 * (1 + spectra["z_qso"][key]) / wave[:, None])
        depth = np.minimum(outflow - bals["v_min"], bals["v_max"] - outflow).max(axis=1, initial=-np.inf)
        forest, civ = wave < 1210 * (1 + row["Z"]), wave > 1410 * (1 + row["Z"])
        expected = {
            "dla": (forest & (from_dla < 5), ~forest & (from_dla > 200)),
            "bal": (depth > 70, civ & (depth < -70)),
        }
        for kind, (inside, outside) in expected.items():
            theirs = masked_by_picca(kind, tmp_path / f"{kind}.fits", row["TARGETID"], row["Z"], wave)
            for masked in (theirs, masked_by_qsonic(masks[kind], row, wave)):
                assert masked[inside].all() and not masked[outside].any()
                assert masked.any() == bool((dlas if kind == "dla" else bals).size)
            checked[kind] += inside.any()
    assert min(checked.values()) >= 4


def test_match_sorts_published_absorbers_and_measures_them(archive_catalog, tables, tmp_path):
    rows, spectra = tables["absorbers"], tables["spectra"]
    mgii = rows[(rows["ion"] == b"MgII") & (rows["spectrum"] < 70)]
    first, second = mgii[(mgii["ew_rest"] > 10 * mgii["ew_rest_err"]) & (mgii["ew_rest"] < 1.2)][:2]
    one, other = spectra[first["spectrum"]], spectra[second["spectrum"]]
    (tmp_path / "p.csv").write_text(
        f"Targetid;RA;Dec;Ion;z_abs\n{one['targetid']};;;Mg II;{first['z'] + 0.0005}\n"
        f";{other['ra']};{other['dec'] + 0.0003};mgii;{second['z']}\n{one['targetid']};;;MgII;{first['z'] + 0.03}\n"
        f"{one['targetid']};;;MgII;0.1\n5;10;10;MgII;1\n"
    )
    counts = json.loads(
        command("match", archive_catalog, tmp_path / "p.csv", "--measure", "-o", tmp_path / "m.ecsv", "--json")
    )
    result = Table.read(tmp_path / "m.ecsv")
    assert result["status"][:5].tolist() == ["recovered", "recovered", "missed", "not_searched", "no_spectrum"]
    assert counts["absorbers"]["MgII"]["new"] == (rows["ion"] == b"MgII").sum() - 2 == len(result) - 5
    assert result["ew_rest"][1] == pytest.approx(second["ew_rest"], rel=0.2) and np.isnan(result["ew_rest_limit"][1])
    assert 3 * result["ew_rest_err"][2] <= result["ew_rest_limit"][2] < 6 * result["ew_rest_err"][2]


def test_match_gives_a_limit_in_place_of_a_width_under_two_sigma(archive_catalog, tables, tmp_path):
    rows = tables["absorbers"]
    weak = rows[(rows["transition"] == b"CIV_1548") & (rows["flags"] & Flag.UPPER_LIMIT > 0)][0]
    (tmp_path / "p.csv").write_text(f"targetid,z\n{tables['spectra']['targetid'][weak['spectrum']]},{weak['z']}\n")
    command("match", archive_catalog, tmp_path / "p.csv", "--ion", "CIV", "-o", tmp_path / "m.ecsv")
    row = Table.read(tmp_path / "m.ecsv")[0]
    assert row["status"] == "recovered" and np.isnan(row["strength"])
    assert row["strength_limit"] == pytest.approx(max(weak["ew_rest"], 0) + 2 * weak["ew_rest_err"])


def test_the_stored_continuum_is_the_searchs_to_a_small_part_of_its_error(archive, networks):
    prepared = prepare(feed(next(archive.glob("desi/coadd*")))[1])
    level = fit_continuum(networks, prepared.cells).flux
    error = np.abs(unpack_continua(pack_continua(level, np.arange(70))) / level - 1)[prepared.cells.weight > 0]
    assert np.median(error) < 0.002 and np.quantile(error, 0.99) < 0.015


def test_the_api_gives_what_the_command_does(archive, archive_catalog, tables, text_catalog):
    assert_same_rows(tables["lines"], api.scan_files(archive)["lines"].as_array())
    (batch,) = feed(next(archive.glob("desi/coadd*")))[1]
    arrays = (
        batch.wave / 10 * u.nm,
        1e-17 * batch.flux,
        1e-17 * np.ma.masked_equal(batch.ivar, 0) ** -0.5,
        batch.z_qso,
        3500,
    )
    found, strong = (
        api.scan_arrays(*arrays)["lines"],
        tables["lines"][(tables["lines"]["snr"] > 8) & (tables["lines"]["spectrum"] < 70)],
    )
    assert np.mean(np.abs(strong["wave"][:, None] - found["wave"].value).min(axis=1) < 0.3) > 0.95
    with api.open_catalog(archive_catalog) as catalog:
        assert list(catalog) == list(TABLES) and catalog["lines"]["wave"].unit == u.Angstrom
        spectrum = catalog.spectrum(str(tables["spectra"]["targetid"][3]))
    fitted = np.interp(spectrum["wave"], batch.wave, api.fit_continuum(*arrays)[3])
    assert np.median(np.abs(1e17 * fitted / spectrum["continuum"] - 1)) < 0.003
    spectrum, line = (
        api.open_catalog(text_catalog).spectrum(0),
        np.sort(read_tables(text_catalog)["lines"], order="snr")[-1],
    )
    inside = spectrum[(spectrum["wave"] > line["wave_min"]) & (spectrum["wave"] < line["wave_max"])]
    width = np.sum((1 - inside["flux"] / inside["continuum"]) * np.gradient(inside["wave"]))
    assert width == pytest.approx(line["ew_obs"], rel=0.08) and 1e-19 < np.median(spectrum["continuum"]) < 1e-15
    with pytest.raises(ValueError, match="has shape"):
        api.scan_arrays(batch.wave[1:], *arrays[1:])


def test_the_python_page_runs_as_typed(archive_catalog, archive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(archive_catalog, "catalog.h5")
    (tmp_path / "archive").symlink_to(archive)
    names = {}
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / "python.md").read_text(), re.DOTALL)), names
    )
    assert np.nanmedian(names["normalised"]) == pytest.approx(1, abs=0.1)


def test_plots_find_their_spectrum_or_say_why_not(archive_copy, tmp_path):
    command("run", archive_copy, "-o", (catalog := tmp_path / "c.h5"), "--jobs", 1)
    rows = read_tables(catalog)["absorbers"]
    assert [api.open_catalog(catalog)._stored.spectrum_of_system(one) for one in rows["system"]] == rows[
        "spectrum"
    ].tolist()
    moved, output = archive_copy.rename(tmp_path / "moved"), ("-o", tmp_path / "a.png")
    assert "give --archive" in command("plot", catalog, "--spectrum", 1, *output, status=2)
    assert "no spectrum with" in command("plot", catalog, "J0000", *output, status=2)
    command("plot", catalog, "--system", 5, "--archive", moved, *output)
    command("plot", catalog, "1000-60000-0002", "--archive", moved, "--range", 4000, 5000, *output, "--overwrite")
    assert "was not fitted" in command(
        "plot", catalog, "--spectrum", 1, "--forest", "--archive", moved, *output, "--overwrite", status=2
    )


def test_a_catalog_with_nothing_searched_gives_empty_products_or_a_cause(archive_copy, tmp_path):
    (tmp_path / "z.csv").write_text("plate,mjd,fiberid,z,ion\n1000,60000,2,0.1,CIV\n")
    command("run", archive_copy, "-o", (catalog := tmp_path / "c.h5"), "--redshifts", tmp_path / "z.csv", "--jobs", 1)
    for name in ("a.fits", "a.csv"):
        command("export", catalog, "-o", tmp_path / name)
    command("report", catalog, "-o", tmp_path / "a.html")
    assert json.loads(command("match", catalog, tmp_path / "z.csv", "--json"))["absorbers"]["CIV"]["no_spectrum"] == 1
    assert "no sightline" in command("stats", catalog, "-o", tmp_path / "stats", status=2)
    assert "no searched" in command("inject", catalog, status=2)
    assert "TARGETID" in command("export", catalog, "--format", "dlacat", "-o", tmp_path / "b.fits", status=2)
    assert "z_out_of_range" in command("plot", catalog, "1000-60000-0002", "-o", tmp_path / "a.png", status=2)


def test_sdss_masks_take_thing_ids_from_the_quasar_catalog(archive_catalog, tables, tmp_path):
    (tmp_path / "q.csv").write_text(
        "THING_ID,PLATE,MJD,FIBERID,Z\n" + "".join(f"{70 + row},1000,60000,{row + 1},2.5\n" for row in range(7))
    )
    for kind in ("dlacat", "balcat"):
        command(
            "export",
            archive_catalog,
            "--format",
            kind,
            "--quasars",
            tmp_path / "q.csv",
            "-o",
            tmp_path / f"{kind}.fits",
        )
    dlas, bals = (rows[rows["spectrum"] >= 70] for rows in (tables["dlas"], tables["bals"]))
    assert fitsio.read(tmp_path / "dlacat.fits", "DLACAT")["THING_ID"].tolist() == dlas["spectrum"].tolist()
    counts = fitsio.read(tmp_path / "balcat.fits", "BALCAT")["NCIV_450"]
    assert counts.tolist() == np.bincount(bals["spectrum"] - 70, minlength=7).tolist()
