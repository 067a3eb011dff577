"""`qsoscan run` as users start it, on real files and real ranks."""

import json
import os
import shutil
import subprocess
import sys

import fitsio
import h5py
import numpy as np
import pytest
from conftest import BIN, assert_same_tables, command, qsoscan, read_tables

from qsoscan import api
from qsoscan.catalog.stored import StoredCatalog
from qsoscan.run.identity import check_same_search, search_identity, stored_config
from qsoscan.search.inference import load_networks


@pytest.fixture(scope="module")
def catalog(archive, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "one.h5"
    result = qsoscan("run", archive, "-o", path, "--jobs", 1)
    assert result.returncode == 0, result.stderr
    assert "76 ok" in result.stdout and "10 of 10 files" in result.stderr and "\r" not in result.stderr
    assert os.listdir(path.parent) == ["one.h5"]
    return path


def test_the_catalog_holds_the_true_strong_lines(archive, catalog):
    tables = read_tables(catalog)
    truth = fitsio.read(archive / "desi" / "truth.fits", "LINES")
    rest = truth["wave"] / (1 + tables["spectra"]["z_qso"][truth["spectrum"]])
    truth = truth[(truth["snr"] > 8) & (rest > 1235) & (rest < 3090)]
    lines = tables["lines"]
    near = (truth["spectrum"][:, None] == lines["spectrum"]) & (np.abs(truth["wave"][:, None] - lines["wave"]) < 3)
    assert near.any(axis=1).mean() > 0.93
    assert (near & (truth["transition"].astype("S")[:, None] == lines["transition"])).any(axis=1).mean() > 0.88
    assert (
        tables["spectra"]["targetid"][:70].tolist() == fitsio.read(archive / "desi" / "truth.fits")["targetid"].tolist()
    )
    assert (np.lexsort((lines["wave"], lines["spectrum"])) == np.arange(lines.size)).all()


def test_the_catalog_explains_itself(catalog):
    with h5py.File(catalog) as file:
        assert file.attrs["format_version"] == 4 and file.attrs["command"].startswith("qsoscan run")
        assert json.loads(file.attrs["settings"])["precision"] == ["float32"]
        assert [len(one["sha256"]) for one in json.loads(file.attrs["networks"]).values()] == [64] * 6
    assert "76 ok" in qsoscan("info", catalog).stdout


@pytest.mark.parametrize("way", [{"jobs": 2}, {"ranks": 3}], ids=str)
def test_processes_and_ranks_give_the_same_tables(archive, catalog, tmp_path, way):
    result = qsoscan("run", archive, "-o", tmp_path / "c.h5", "--jobs", way.get("jobs", 1), ranks=way.get("ranks"))
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Wrote") == 1
    assert_same_tables(read_tables(tmp_path / "c.h5"), read_tables(catalog))


def test_more_ranks_than_files(archive, catalog, tmp_path):
    assert qsoscan("run", *archive.glob("desi/coadd-*"), "-o", tmp_path / "c.h5", ranks=3).returncode == 0
    tables, whole = read_tables(tmp_path / "c.h5"), read_tables(catalog)
    expected = {name: rows[rows["spectrum"] < 70] if name != "files" else rows[:1] for name, rows in whole.items()}
    assert_same_tables(tables, expected)


def test_bad_files_cost_only_themselves(archive_copy, catalog, tmp_path):
    (archive_copy / "x-empty.fits").touch()
    (archive_copy / "x-notes.txt").write_text("not a spectrum")
    (archive_copy / "x-cut é.fits").write_bytes(next(archive_copy.glob("desi/coadd-*")).read_bytes()[:9_000_000])
    (archive_copy / "x-link.fits").symlink_to("nowhere")
    result = qsoscan("run", archive_copy, "-o", tmp_path / "c.h5", ranks=2)
    assert result.returncode == 3
    assert "x-cut é.fits: it is truncated" in result.stdout
    tables, clean = read_tables(tmp_path / "c.h5"), read_tables(catalog)
    assert tables["files"]["status"][-4:].tolist() == [b"unreadable"] * 3 + [b"skipped"]
    assert_same_tables(tables | {"files": clean["files"], "spectra": clean["spectra"]}, clean)


def test_a_redshift_table_decides_and_overrides(archive, tmp_path):
    (tmp_path / "z.csv").write_text("plate,mjd,fiberid,z\n1000,60000,2,1.234\n")
    assert (
        qsoscan("run", archive, "-o", tmp_path / "c.h5", "--redshifts", tmp_path / "z.csv", "--jobs", 1).returncode == 0
    )
    spectra = read_tables(tmp_path / "c.h5")["spectra"]
    assert spectra[spectra["status"] != b"not_quasar"][["id", "z_qso"]].tolist() == [(b"1000-60000-0002", 1.234)]


def test_a_table_that_matches_nothing_is_an_error_and_keeps_the_old_catalog(archive, catalog, tmp_path):
    (tmp_path / "z.csv").write_text("targetid,z\n5,2\n")
    (tmp_path / "c.h5").write_bytes(catalog.read_bytes())
    result = qsoscan(
        "run", archive, "-o", tmp_path / "c.h5", "--redshifts", tmp_path / "z.csv", "--overwrite", "--jobs", 1
    )
    assert result.returncode == 2 and "matches none of the 76 spectra" in result.stderr
    assert (tmp_path / "c.h5").read_bytes() == catalog.read_bytes()
    assert sorted(os.listdir(tmp_path)) == ["c.h5", "z.csv"]


@pytest.mark.parametrize("ranks", [None, 2])
def test_an_existing_catalog_is_kept(archive, catalog, ranks):
    before = catalog.read_bytes()
    result = qsoscan("run", archive / "sdss", "-o", catalog, ranks=ranks)
    assert (result.returncode, result.stderr.count("--overwrite"), catalog.read_bytes()) == (2, 1, before)


def test_overwrite_never_replaces_what_is_not_a_catalog(coadd):
    before = coadd.read_bytes()
    assert qsoscan("run", coadd.parent, "-o", coadd, "--overwrite").returncode == 2
    assert coadd.read_bytes() == before


FAULT = """
import os, qsoscan.run.work as work
from qsoscan.cli import main
def fail(job, rank_info, *others, real=work.ShardJob.__call__):
    if rank_info.rank == 1:
        raise RuntimeError("planted fault")
    real(job, rank_info, *others)
work.ShardJob.__call__ = fail
if __name__ == "__main__":
    main()
"""


@pytest.mark.parametrize("launcher", [[], [BIN / "mpiexec", "-n", "2"]], ids=["processes", "ranks"])
def test_a_failure_in_one_process_ends_the_job(archive, tmp_path, launcher):
    (tmp_path / "fault.py").write_text(FAULT)
    command = [*launcher, sys.executable, "fault.py", "run", archive, "-o", "c.h5", "--jobs", "1" if launcher else "2"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and "planted fault" in result.stderr
    assert not (tmp_path / "c.h5").exists()


def test_unconnected_tasks_are_refused(archive, tmp_path):
    result = qsoscan("run", archive, "-o", tmp_path / "c.h5", env=os.environ | {"SLURM_STEP_NUM_TASKS": "4"})
    assert result.returncode == 2 and "srun --mpi=pmi2" in result.stderr


def test_mixed_precision_finds_the_same_strong_lines(archive, catalog, tmp_path):
    assert (
        qsoscan("run", archive / "sdss", "-o", tmp_path / "c.h5", "--precision", "mixed", "--jobs", 1).returncode == 0
    )
    mixed, full = read_tables(tmp_path / "c.h5")["lines"], read_tables(catalog)["lines"]
    strong = full[(full["spectrum"] >= 70) & (full["snr"] > 6)]
    assert strong.size > 10
    assert np.mean(np.abs(strong["wave"][:, None] - mixed["wave"]).min(axis=1) < 0.3) > 0.95


def test_the_demo_runs(tmp_path):
    result = qsoscan("demo", cwd=tmp_path)
    assert result.returncode == 0 and "50 ok" in result.stdout and "CIV" in result.stdout


def test_inputs_without_any_spectra_are_an_error(archive, tmp_path):
    result = qsoscan("run", archive / "desi" / "truth.fits", "-o", tmp_path / "c.h5")
    assert result.returncode == 2 and "known format" in result.stderr and not os.listdir(tmp_path)


def test_min_probability_lengthens_the_list_and_is_kept_by_the_catalog(archive, archive_catalog, tmp_path):
    arguments = "run", archive, "-o", tmp_path / "c.h5", "--jobs", 1
    command(*arguments, "--min-probability", 0.1)
    low, usual = (read_tables(path)["absorbers"]["probability"] for path in (tmp_path / "c.h5", archive_catalog))
    assert 0.1 < low.min() < 0.2 < usual.min() and low.size > usual.size
    assert api.scan_files(archive, min_probability=0.1)["absorbers"]["probability"].tolist() == pytest.approx(low, 1e-4)
    assert "--min-probability was 0.1, and is now" in command(*arguments, status=2)
    command("inject", tmp_path / "c.h5", "-n", 150, "--absorber", "CIV", "--jobs", 1)
    with api.open_catalog(tmp_path / "c.inject.h5") as injected:
        assert 0.1 < injected["nulls"]["probability"].min() < 0.2


@pytest.mark.parametrize("probability", [0, 1, -0.1, 40, float("nan")])
def test_min_probability_must_be_between_0_and_1(archive, tmp_path, probability):
    refusal = command("run", archive, "-o", tmp_path / "c.h5", "--min-probability", probability, status=2)
    assert "--min-probability" in refusal
    with pytest.raises(api.SetupError, match="over 0 and under 1"):
        api.scan_arrays([5000, 5001], [1, 1], 0.1, 2.0, 2000, min_probability=probability)


def test_a_catalog_with_a_threshold_that_is_gone_opens_but_cannot_be_searched_again(archive_catalog, tmp_path):
    with h5py.File(path := shutil.copy(archive_catalog, tmp_path / "c.h5"), "r+") as file:
        config, identity = (json.loads(file.attrs[name]) for name in ("search_config", "identity"))
        config["metals"]["rising_bar"] = identity["config.metals.rising_bar"] = 0.9
        file.attrs.update(search_config=json.dumps(config), identity=json.dumps(identity))
    with api.open_catalog(path) as catalog:
        assert np.isfinite(catalog.spectrum(0)["continuum"]).any()
    with StoredCatalog(path) as catalog, pytest.raises(api.SetupError, match=r"no longer exist \(metals.rising_bar\)"):
        check_same_search(catalog, search_identity(load_networks(None), stored_config(catalog)))
