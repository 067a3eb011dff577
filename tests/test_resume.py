"""Runs that are stopped, killed, changed and started again."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import assert_same_tables, command, qsoscan, read_tables, shards_of, start, wait_until

from qsoscan import api
from qsoscan.catalog.stored import StoredCatalog
from qsoscan.errors import SetupError, Stopped
from qsoscan.networks.devices import Placement
from qsoscan.networks.store import SHIPPED
from qsoscan.run.driver import search
from qsoscan.run.identity import stored_config
from qsoscan.run.settings import Settings
from qsoscan.run.workspace import Workspace
from qsoscan.search.config import DEFAULT_CONFIG, DlaConfig, MetalConfig, SearchConfig


def searched_by_attempt(catalog):
    totals = {}
    with h5py.File(catalog) as file:
        for usage in json.loads(file.attrs["ranks"]):
            totals[usage["attempt"]] = totals.get(usage["attempt"], 0) + usage["searched"]
    return list(totals.values())


def kill_tree(pid):
    children = []
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)
        children = [
            int(one) for task in Path(f"/proc/{pid}/task").iterdir() for one in (task / "children").read_text().split()
        ]
    for child in children:
        kill_tree(child)
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def test_twenty_kills_on_varying_ranks_end_in_the_same_catalog(long_archive, long_catalog, tmp_path):
    rng, output = random.Random(1), tmp_path / "c.h5"
    moments = [*rng.sample(["start"] * 8 + ["work"] * 7, 15), *["merge"] * 5]
    kills_in_merge = 0
    for moment in moments:
        before, ranks = len(shards_of(output)), rng.choice([None, 2, 3])
        job = start("run", long_archive, "-o", output, "--jobs", 1 if ranks else rng.choice([1, 2]), ranks=ranks)
        if moment == "start":
            time.sleep(rng.uniform(0.2, 2))
        elif moment == "work":
            wait_until(lambda: len(shards_of(output)) > before, job)  # noqa: B023
            time.sleep(rng.uniform(0, 0.03))
        else:
            stale = set(tmp_path.glob(".*/merged-*"))
            wait_until(lambda: set(tmp_path.glob(".*/merged-*")) - stale, job)  # noqa: B023
            time.sleep(rng.uniform(0, 0.02) if kills_in_merge else 0)
        kill_tree(job.pid)
        job.communicate()
        if moment == "merge" and set(tmp_path.glob(".*/merged-*")) - stale:
            assert job.returncode and not output.exists()
            kills_in_merge += 1
        if output.exists():  # the kill came too late, so it must be whole
            assert_same_tables(read_tables(output), long_catalog)
    assert kills_in_merge
    assert qsoscan("run", long_archive, "-o", output, ranks=2).returncode == 0
    assert_same_tables(read_tables(output), long_catalog)
    assert os.listdir(tmp_path) == ["c.h5"]


def test_signals_stop_a_run_and_nothing_is_done_twice(long_archive, long_catalog, tmp_path):
    output = tmp_path / "c.h5"
    for number, ranks, jobs in ((signal.SIGTERM, None, 2), (signal.SIGUSR1, 2, 1)):
        before = len(shards_of(output))
        job = start("run", long_archive, "-o", output, "--jobs", jobs, "--overwrite", ranks=ranks)
        wait_until(lambda: len(shards_of(output)) > before, job)  # noqa: B023
        os.killpg(job.pid, number)
        assert "run the same command again" in job.communicate()[1] and job.returncode == 75
    assert not output.exists()
    assert f" of {long_catalog['files'].size} files" in qsoscan("info", output).stdout
    shards_of(output)[0].write_bytes(b"")  # as a lost node leaves it
    assert qsoscan("run", long_archive, "-o", output, "--jobs", 1).returncode == 0
    assert_same_tables(read_tables(output), long_catalog)
    searched, total = searched_by_attempt(output), long_catalog["spectra"].size
    assert len(searched) == 3 and min(searched) > 0 and total < sum(searched) < 1.05 * total


def test_a_full_disk_gives_a_clear_error_and_a_resumable_state(long_archive, long_catalog, tmp_path):
    def limited(size):
        return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    arguments = "run", long_archive, "-o", tmp_path / "c.h5", "--jobs", 1
    for size in (60_000, 100_000, 2_000_000):  # too little for the plan, a shard, and the merge
        result = qsoscan(*arguments, preexec_fn=limited(size))
        assert result.returncode == 1 and "cannot write in" in result.stderr and "Traceback" not in result.stderr
    assert "units of work" not in qsoscan(*arguments).stderr
    assert_same_tables(read_tables(tmp_path / "c.h5"), long_catalog)


@pytest.fixture
def run(archive_copy, tmp_path):
    def run(config=DEFAULT_CONFIG, **options):
        return search(Settings(inputs=(str(archive_copy),), output=tmp_path / "c.h5", jobs=1, **options), config)

    return run


@pytest.fixture
def unfinished(run, monkeypatch):
    """All its work is done, but it was stopped before the merge."""

    def stop(self):
        raise Stopped

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr("qsoscan.run.driver.Run.finish", stop)
        run()


def change_model(archive):
    directory = Path(shutil.copytree(SHIPPED, archive.parent / "models"))
    subprocess.run(["sh", "-c", "printf x >> judge-lean.npz"], cwd=directory, check=True)
    card = json.loads((directory / "judge-lean.json").read_text())
    card["sha256"] = subprocess.check_output(["sha256sum", directory / "judge-lean.npz"], text=True).split()[0]
    (directory / "judge-lean.json").write_text(json.dumps(card))
    return {"models": directory}


def add_table(archive):
    (archive.parent / "z.csv").write_text("plate,mjd,fiberid,z\n1000,60000,2,1.234\n")
    return {"redshifts": archive.parent / "z.csv"}


CHANGES = {
    "--resolution was not given, and is now 2000": lambda archive: {"resolution": 2000.0},
    "the threshold dlas.min_probability was 0.22, and is now 0.5": lambda archive: {
        "config": SearchConfig(dlas=DlaConfig(min_probability=0.5))
    },
    "the hash of the judge model was": change_model,
    "the hash of the --redshifts table was": add_table,
    "0002.fits has changed": lambda archive: next(archive.glob("sdss/*0002.fits")).touch(),
    "coadd-main-dark-00000.fits has changed, or a companion": lambda archive: next(archive.glob("desi/red*")).touch(),
    "0002.fits is no longer among": lambda archive: next(archive.glob("sdss/*0002.fits")).unlink(),
    "new.fits was added": lambda archive: os.link(next(archive.glob("sdss/spec*")), archive / "new.fits"),
}


@pytest.mark.parametrize("message", CHANGES)
@pytest.mark.parametrize("finished", [False, True])
def test_work_is_not_reused_once_anything_differs(archive_copy, run, unfinished, finished, message):
    if finished:
        run()
    options = CHANGES[message](archive_copy) or {}
    with pytest.raises(SetupError, match=f"{message}.*--overwrite"):
        run(**options)
    assert run(**options, overwrite=True).written
    assert len(searched_by_attempt(archive_copy.parent / "c.h5")) == 1


def test_a_catalog_keeps_its_thresholds_and_inject_uses_them(run, tmp_path):
    run(config := SearchConfig(metals=MetalConfig(min_screen_logit=1e3)))  # no system is that likely
    command("inject", tmp_path / "c.h5", "--absorber", "CIV", "-n", 40, "--jobs", 1)
    with StoredCatalog(tmp_path / "c.h5") as catalog, StoredCatalog(tmp_path / "c.inject.h5") as output:
        assert stored_config(catalog) == stored_config(output) == config
        assert catalog.dataset("lines").size and not catalog.dataset("absorbers").size
        found_z = output.columns("injections", "found_z")["found_z"]
        assert found_z.size and np.isnan(found_z).all()


def test_a_finished_run_does_nothing_even_as_logs_come_and_go(archive_copy, run, unfinished, tmp_path):
    (archive_copy / "slurm-1.out").write_text("started\n")
    assert run().written
    before = (tmp_path / "c.h5").stat()
    (archive_copy / "slurm-1.out").write_text("started\nfinished\n")
    (archive_copy / "sdss" / "truth.fits").unlink()
    outcome = run()
    assert not outcome.written and outcome.summary["spectra"] == {"ok": 76}
    assert (tmp_path / "c.h5").stat().st_mtime_ns == before.st_mtime_ns
    assert sorted(os.listdir(tmp_path)) == ["archive", "c.h5"]


def test_failed_files_are_retried_and_only_they(archive_copy, run, tmp_path):
    run()
    clean = read_tables((tmp_path / "c.h5").replace(tmp_path / "clean.h5"))
    spec, redrock = next(archive_copy.glob("sdss/*0003.fits")), next(archive_copy.glob("desi/redrock*"))
    whole = spec.read_bytes()
    spec.write_bytes(whole[:9000])
    redrock.rename(tmp_path / "away")
    assert run().summary["files"] == {"ok": 5, "skipped": 2, "unreadable": 1, "no_redshifts": 1}
    assert not run().written
    spec.write_bytes(whole)
    assert run().summary["spectra"] == {"ok": 6, "no_redshift": 70}
    (tmp_path / "away").rename(redrock)
    assert run().written
    assert_same_tables(read_tables(tmp_path / "c.h5"), clean)
    with h5py.File(tmp_path / "c.h5") as file:
        assert [usage["searched"] for usage in json.loads(file.attrs["ranks"])] == [5, 1, 70]


def pretend_precision(directory, precision):
    """As if the unfinished run had been on another device."""
    state = json.loads((path := directory / ".c.h5.work" / "run.json").read_text())
    path.write_text(json.dumps(state | {"ranks": [usage | {"precision": precision} for usage in state["ranks"]]}))
    shards_of(directory / "c.h5")[0].unlink()


def test_work_begun_on_a_cpu_keeps_its_precision_on_a_gpu(run, unfinished, tmp_path, monkeypatch):
    def on_a_gpu(device, precision, local_rank, threads):
        return Placement("gpu:0", "0", "float32" if precision == "float32" else "mixed_float16", threads)

    pretend_precision(tmp_path, "float32")
    monkeypatch.setattr("qsoscan.run.work.bind_once", on_a_gpu)
    run()
    command("inject", tmp_path / "c.h5", "-n", 2, "--absorber", "DLA", "--jobs", 1)
    for name, devices in (("c.h5", ["cpu", "gpu:0"]), ("c.inject.h5", ["gpu:0"])):
        settings = api.open_catalog(tmp_path / name).settings
        assert (settings["device"], settings["precision"]) == (devices, ["float32"])


def test_work_begun_on_a_gpu_says_that_its_precision_changes(run, unfinished, tmp_path, monkeypatch):
    pretend_precision(tmp_path, "mixed_float16")
    monkeypatch.setattr("qsoscan.run.driver.log.warning", (warnings := []).append)
    run()
    assert len(warnings) == 1 and "in mixed_float16, and others now in float32" in warnings[0]
    assert "each of float32 and mixed_float16" in command("info", tmp_path / "c.h5")


def test_a_second_job_on_one_output_is_refused(run, tmp_path, monkeypatch):
    monkeypatch.setattr("qsoscan.run.workspace.LOCK_PATIENCE_SECONDS", 0)
    with Workspace(tmp_path / "c.h5").locked(), pytest.raises(SetupError, match="another job is writing"):
        run(overwrite=True)
