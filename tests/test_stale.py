"""Commands use the spectra and injections that belong to their catalog, wherever those are, and no others."""

import gzip
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_same_rows, command, edit, feed, shards_of
from hypothesis import given
from hypothesis import strategies as st

from qsoscan import api
from qsoscan.errors import Stopped
from qsoscan.mocks.continua import REST_GRID, draw_continua
from qsoscan.mocks.sightlines import Population
from qsoscan.mocks.writers import write_archive
from qsoscan.search.preprocess.fingerprints import first_difference, take_fingerprints

INJECT = "-n", 8, "--absorber", "MgII", "--jobs", 1
SEARCH = "-o", "c.h5", "--jobs", 1, "--overwrite"


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """A directory with an archive of four DESI mocks, its catalog, and that catalog's injections."""
    root = tmp_path_factory.mktemp("searched")
    write_archive(root / "archive", Population("desi", (2.2, 3.0), 10.0), 4, seed=31)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        command("run", "archive", *SEARCH)
        command("inject", "c.h5", *INJECT)
    return root.rename(root.with_name("searched, and moved"))


@pytest.fixture
def project(searched, tmp_path, monkeypatch):
    """A copy of it, as the working directory."""
    monkeypatch.chdir(shutil.copytree(searched, tmp_path / "project", copy_function=shutil.copy))
    return Path.cwd()


def injections(path):
    return api.open_catalog(path)["injections"].as_array()


def scale(image, factor, pixels=slice(None)):
    def change(hdus):
        hdus[image].data[..., pixels] *= factor

    return "coadd", change


def shift_wavelengths(hdus):
    for arm in "BRZ":
        hdus[f"{arm}_WAVELENGTH"].data += 0.05


def swap_pixels(hdus):
    for name in (f"{arm}_{image}" for arm in "BRZ" for image in ("FLUX", "IVAR")):
        hdus[name].data[:2] = hdus[name].data[[1, 0]]


def swap_targets(hdus):
    hdus["FIBERMAP"].data["TARGETID"][:2] = hdus["FIBERMAP"].data["TARGETID"][[1, 0]]


def refit_redshifts(hdus):
    hdus["REDSHIFTS"].data["Z"] += 0.001


REREDUCTIONS = {
    "differs in its flux.": scale("R_FLUX", 0.5, slice(1000, 1005)),
    "errors.": scale("Z_IVAR", 1.02),
    "differs in its wavelengths": ("coadd", shift_wavelengths),
    "differs in its flux and errors": ("coadd", swap_pixels),
    "its row 0 is": ("coadd", swap_targets),
    "the redshift of": ("redrock", refit_redshifts),
}


def rereduce(kind, change):
    size = (path := next(Path("archive").glob(f"{kind}-*"))).stat().st_size
    edit(path, change)
    assert path.stat().st_size == size


@pytest.mark.parametrize("message", REREDUCTIONS)
def test_spectra_that_were_reduced_again_are_refused(project, message):
    rereduce(*REREDUCTIONS[message])
    Path("p.csv").write_text(f"targetid,z_mgii\n{api.open_catalog('c.h5')['spectra']['targetid'][0]},1.1\n")
    for arguments in (
        ("inject", "c.h5", *INJECT),
        ("inject", "c.h5", "-o", "new.h5", *INJECT),
        ("plot", "c.h5", "--spectrum", 0, "-o", "new.png"),
        ("match", "c.h5", "p.csv", "--measure", "-o", "new.csv"),
    ):
        refusal = command(*arguments, status=2)
        assert "00000.fits is not as it was" in refusal and message in refusal
    with pytest.raises(api.SetupError, match=message):
        api.open_catalog("c.h5").spectrum(0)
    assert not list(project.glob("*new*"))


def test_a_report_refuses_changed_spectra(project):
    rereduce(*scale("B_FLUX", 1.1))
    assert "differs in its flux" in command("report", "c.h5", "-o", "a.html", status=2)


def test_inject_checks_every_spectrum_and_resumes_once_it_is_restored(archive_copy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("qsoscan.statistics.injection.command.FILES_CHECKED_FIRST", 1)
    command("run", "archive/sdss", *SEARCH)
    first, *_, last = sorted(archive_copy.glob("sdss/spec*"))
    whole = last.read_bytes()
    edit(last, lambda hdus: np.negative(hdus[1].data["flux"], out=hdus[1].data["flux"]))
    assert "0006.fits is not as it was" in command("inject", "c.h5", *INJECT, status=2)
    last.unlink()
    assert "0006.fits is not there" in command("inject", "c.h5", *INJECT, status=2)
    last.write_bytes(whole)
    shutil.copy(first, first.with_name("added.fits"))
    assert "files      6 ok\n" in command("inject", "c.h5", *INJECT)


def test_an_archive_may_be_moved_and_gzipped(project, tmp_path):
    moved = Path("archive").rename(tmp_path / "elsewhere")
    assert "give --archive" in command("inject", "c.h5", *INJECT, status=2)
    for path in list(moved.iterdir()):
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
        path.unlink()
    assert "unchanged" in command("inject", "c.h5", "--archive", moved, *INJECT)
    command("inject", "c.h5", "-o", "again.h5", "--archive", moved, *INJECT)
    assert_same_rows(injections("again.h5"), injections("c.inject.h5"))
    assert len(api.open_catalog("c.h5", archive=moved).spectrum(3)) > 7000


def test_inject_needs_no_redshift_table(project, tmp_path):
    spectra = api.open_catalog("c.h5")["spectra"][1:3]
    spectra["z_qso"] += 0.01
    spectra["targetid", "z_qso"].write("archive/z.csv")
    command("run", "archive", "--redshifts", "archive/z.csv", *SEARCH)
    command("inject", "c.h5", "--archive", Path("archive").rename(tmp_path / "moved"), *INJECT, "--overwrite")
    assert api.open_catalog("c.inject.h5")["spectra"]["z_qso"][1:3].tolist() == spectra["z_qso"].tolist()
    assert set(injections("c.inject.h5")["spectrum"]) == {1, 2}
    command("stats", "c.h5", "-o", "stats")


def test_a_file_is_read_with_the_companions_that_it_had(project):
    (redrock,) = Path("archive").glob("redrock-*")
    redrock.with_name(redrock.name.replace("redrock", "qso_qn")).write_text("a later fit, and damaged")
    assert api.open_catalog("c.h5").spectrum(0).meta["spectrum"] == 0


@pytest.mark.parametrize(("names", "quasar"), [(("q_UVB.txt", "q_VIS.txt"), ""), (("b.txt", "a.txt"), "Q1")])
def test_arms_in_separate_files_are_read_again_together(tmp_path, monkeypatch, names, quasar):
    def save_arm(name, first_wave, seed):
        wave = np.arange(first_wave, first_wave + 1300, 0.4)
        quasar = np.interp(wave / 3.6, REST_GRID, np.median(draw_continua(np.random.default_rng(0), 20), axis=0))
        columns = wave, np.random.default_rng(seed).normal(5 * quasar, 0.2), np.full(wave.size, 0.2)
        np.savetxt(name, np.column_stack(columns), header="wave flux error")

    monkeypatch.chdir(tmp_path)
    Path("archive").mkdir()
    save_arm(f"archive/{names[0]}", 4500, 0)
    save_arm(f"archive/{names[1]}", 5700, 1)
    rows = (f"{name},2.6,{quasar},{power}\n" for name, power in zip(names, (4000, 7000), strict=True))
    Path("z.csv").write_text("file,z,quasar,resolution\n" + "".join(rows))
    command("run", "archive", "--redshifts", "z.csv", *SEARCH)
    Path("z.csv").unlink()
    moved = Path("archive").rename("moved")
    wave = api.open_catalog("c.h5", archive=moved).spectrum(names[0])["wave"]
    assert (wave[0], wave[-1]) == pytest.approx((4500, 7000), abs=1)
    command("inject", "c.h5", "--archive", moved, *INJECT)
    command("stats", "c.h5", "-o", "stats")
    save_arm(moved / names[1], 5700, 2)
    assert "differs in its flux" in command("inject", "c.h5", "--archive", moved, *INJECT, status=2)
    (moved / names[1]).unlink()
    assert f"{names[1]} is not there" in command("inject", "c.h5", "--archive", moved, *INJECT, status=2)


def test_injections_serve_a_copy_or_a_repeat_of_their_catalog(project):
    before = command("stats", "c.h5", "-o", "a")
    command("run", Path("archive").rename("renamed").absolute(), *SEARCH)
    for suffix in (".h5", ".inject.h5"):
        Path(f"c{suffix}").rename(f"d{suffix}")
    assert command("stats", "d.h5", "-o", "b") == before


@pytest.mark.parametrize(
    ("aspect", "rereduction"), [("errors", scale("Z_IVAR", 0.5)), ("redshift", ("redrock", refit_redshifts))]
)
def test_injections_do_not_serve_another_catalog(project, monkeypatch, aspect, rereduction):
    def stop(self):
        raise Stopped

    with monkeypatch.context() as patch:
        patch.setattr("qsoscan.run.driver.Run.finish", stop)
        command("inject", "c.h5", "-o", "unfinished.h5", *INJECT, status=75)
    assert shards_of(project / "unfinished.h5")
    rereduce(*rereduction)
    command("run", "archive", *SEARCH)
    refusal = command("stats", "c.h5", "-o", "stats", status=2)
    assert "was not made from this c.h5" in refusal and f"{aspect} of" in refusal
    for output in ("c.inject.h5", "unfinished.h5"):
        assert "the catalog's spectra and redshifts was" in command("inject", "c.h5", "-o", output, *INJECT, status=2)
    command("inject", "c.h5", *INJECT, "--overwrite")
    command("stats", "c.h5", "-o", "stats")


def test_a_spectrum_with_a_spike_can_be_read_twice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wave, flux = np.arange(4500, 7000, 0.8), np.random.default_rng(0).normal(1, 0.05, 3125)
    flux[1000] = 50
    np.savetxt("a.txt", np.column_stack((wave, flux, np.full(wave.size, 0.05))))
    command("run", "a.txt", "--z", 2.6, "--resolution", 2000, *SEARCH)
    Path("p.csv").write_text("file,z_mgii\na.txt,1.1\na.txt,1.2\n")
    command("match", "c.h5", "p.csv", "--measure", "-o", "m.csv")
    assert np.isnan(api.open_catalog("c.h5").spectrum(0)["flux"][1000])


@pytest.fixture(scope="module")
def batch(searched):
    return feed(next(searched.glob("archive/coadd*")))[1][0]


@given(seed=st.integers(0, 99), bias=st.sampled_from([-1, 0, 1]))
def test_fingerprints_forgive_rounding(batch, seed, bias):
    rng = np.random.default_rng(seed)
    rounded = {
        name: values + np.spacing(values) * (values != 0) * (rng.integers(-3, 4, values.shape) + bias).astype("f4")
        for name in ("wave", "flux", "ivar", "lsf_sigma_kms")
        for values in [getattr(batch, name)]
    }
    assert first_difference(take_fingerprints([batch]), take_fingerprints([replace(batch, **rounded)])) is None


def test_fingerprints_notice_one_pixel_changing_or_a_stretch_moving(batch):
    before, good = take_fingerprints([batch]), np.flatnonzero(batch.ivar[2] * batch.flux[2] > 0)
    for stretch in np.array_split(good, 20):
        brighter, moved = batch.flux.copy(), batch.flux.copy()
        brighter[2, stretch[0]] += 0.1 * before["flux"][2]
        moved[2, stretch] = np.roll(moved[2, stretch], 1)
        for flux in (brighter, moved):
            assert first_difference(before, take_fingerprints([replace(batch, flux=flux)])) == (2, "flux")
