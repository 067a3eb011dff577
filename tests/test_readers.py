import gzip
from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from conftest import edit, feed
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from qsoscan.errors import SetupError
from qsoscan.mocks.sightlines import Population, mock_batches
from qsoscan.readers.formats import open_source
from qsoscan.readers.inputs import list_inputs
from qsoscan.readers.source import InputFile, ReaderDefaults

reuses_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def read(path, rows=(0,)):
    with open_source(list_inputs([str(path)])[0], ReaderDefaults()) as source:
        return source.read(np.array(rows), source.classify()[0][list(rows)])


def assert_same_spectra(found, expected):
    first = np.searchsorted(found.wave, expected.wave[0] * (1 - 1e-6))  # SDSS spectra are padded to one grid
    own = slice(first, first + expected.wave.size)
    assert np.count_nonzero(found.ivar) == np.count_nonzero(found.ivar[:, own])
    found = replace(found, wave=found.wave[own], flux=found.flux[:, own], ivar=found.ivar[:, own])
    np.testing.assert_allclose(found.wave, expected.wave, rtol=1e-6)
    np.testing.assert_allclose(found.flux, expected.flux, rtol=1e-5)
    np.testing.assert_allclose(found.ivar, expected.ivar, rtol=1e-5)
    np.testing.assert_allclose(found.z_qso, expected.z_qso)
    ratio = found.pixel_lsf_sigma_kms() / expected.pixel_lsf_sigma_kms()
    assert np.median(np.abs(ratio - 1)) < 0.03


@pytest.fixture(scope="module")
def desi_mocks():
    return next(mock_batches(Population("desi", (1.8, 3.6), 8.0), 70, seed=11)).spectra


@given(st.sets(st.integers(0, 49), min_size=1))
def test_any_rows_of_a_coadd_come_back_as_written(archive, desi_mocks, rows):
    assert_same_spectra(read(next(archive.glob("desi/coadd-*")), sorted(rows)), desi_mocks.select(sorted(rows)))


@pytest.mark.parametrize(
    ("limit", "size", "chunks"), [("CHUNK_SPECTRA", 32, [32, 32, 6]), ("CHUNK_PIXELS", 400_000, [51, 19])]
)
def test_a_large_file_comes_in_chunks_that_lose_no_row(archive, monkeypatch, limit, size, chunks):
    monkeypatch.setattr(f"qsoscan.run.feed.{limit}", size)
    record, batches = feed(next(archive.glob("desi/coadd-*")))
    assert list(map(len, batches)) == chunks and record.searched_rows == list(range(70))


def test_sdss_files_come_back_as_written(archive):
    mocks = next(mock_batches(Population("sdss", (1.8, 3.6), 12.0), 6, seed=12)).spectra
    for row, path in enumerate(sorted(archive.glob("sdss/spec-*"))):
        assert_same_spectra(read(path), mocks.select([row]))


@pytest.mark.parametrize("name", ["a b é.fits", "x[1].fits", "x.fits+1", "$HOME.fits", "no suffix", "x.fits.gz"])
def test_a_files_name_does_not_matter(archive, tmp_path, name):
    original = next(archive.glob("sdss/spec-*"))
    (tmp_path / name).write_bytes(
        gzip.compress(original.read_bytes()) if name.endswith("gz") else original.read_bytes()
    )
    assert_same_spectra(read(tmp_path / name), read(original))


@reuses_fixtures
@given(st.sampled_from(["desi/coadd-*", "sdss/spec-*"]), st.floats(0, 0.98))
def test_a_truncated_file_is_unreadable(archive, tmp_path, pattern, kept):
    data = next(archive.glob(pattern)).read_bytes()
    (tmp_path / "cut.fits").write_bytes(data[: int(len(data) * kept)])
    record, _ = feed(tmp_path / "cut.fits", z=2.0)
    assert record.status == b"unreadable"
    assert record.message


def test_masks_in_any_encoding_remove_pixels(coadd):
    def mask(hdus):
        hdus["B_MASK"].data[3, 100] = 4
        hdus["B_MASK"] = fits.CompImageHDU(hdus["B_MASK"].data.astype(np.uint32), name="B_MASK")

    before = read(coadd, [3]).ivar
    edit(coadd, mask)
    assert np.flatnonzero(read(coadd, [3]).ivar != before).tolist() == [100]


def test_a_missing_arm_leaves_the_others(coadd):
    before = read(coadd)
    edit(coadd, lambda hdus: [hdus.pop(f"R_{name}") for name in ("WAVELENGTH", "FLUX", "IVAR", "MASK", "RESOLUTION")])
    after = read(coadd)
    assert not after.ivar[:, (after.wave > 5801) & (after.wave < 7519)].any()
    np.testing.assert_array_equal(after.flux[:, after.wave < 5750], before.flux[:, after.wave < 5750])


def test_half_an_arm_names_what_is_missing(coadd):
    edit(coadd, lambda hdus: hdus.pop("R_IVAR"))
    assert "R_IVAR" in feed(coadd)[0].message


def test_resolution_and_redshift_options_serve_only_files_without(coadd):
    own = feed(coadd, z=1.0, defaults=ReaderDefaults(1000.0))[1][0]
    assert own.z_qso.min() > 1.7 and own.lsf_sigma_kms.max() < 80
    edit(coadd, lambda hdus: [hdus.pop(f"{arm}_RESOLUTION") for arm in "BRZ"])
    next(coadd.parent.glob("redrock-*")).unlink()
    given_values = feed(coadd, z=1.0, defaults=ReaderDefaults(1000.0))[1][0]
    assert set(given_values.z_qso) == {1.0}
    assert given_values.lsf_sigma_kms == pytest.approx(127.3, abs=0.1)
    record, batches = feed(coadd)
    assert (record.status, batches, set(record.spectra["status"])) == (b"no_redshifts", [], {b"no_redshift"})


def test_redrock_is_joined_by_targetid_and_decides_the_status(coadd):
    def classify(hdus):
        table = hdus["REDSHIFTS"].data
        table["SPECTYPE"][0], table["Z"][1], table["Z"][2] = "GAL", 8.0, np.nan
        hdus["REDSHIFTS"].data = table[::-1][1:].copy()

    def spoil(hdus):
        hdus["FIBERMAP"].data["COADD_FIBERSTATUS"][3:6] = 1 << 9, 8, 1 << 22
        hdus["FIBERMAP"].data["OBJTYPE"][6] = "SKY"

    edit(next(coadd.parent.glob("redrock-*")), classify)
    edit(coadd, spoil)
    record, _ = feed(coadd)
    expected = b"not_quasar z_out_of_range no_redshift bad_fiber ok bad_fiber sky_fiber ok no_redshift".split()
    assert record.spectra["status"][[0, 1, 2, 3, 4, 5, 6, 7, -1]].tolist() == expected


def test_a_header_that_claims_too_many_pixels_is_refused(archive, tmp_path):
    data = next(archive.glob("sdss/spec-*")).read_bytes()
    (tmp_path / "huge.fits").write_bytes(data.replace(b"NAXIS2  =%21d" % 4640, b"NAXIS2  =%21d" % 10**9))
    assert "limit" in feed(tmp_path / "huge.fits")[0].message


def test_inputs_are_listed_once_in_order(archive_copy, tmp_path):
    (archive_copy / "again").symlink_to(archive_copy)
    (archive_copy / ".hidden").touch()
    spec = sorted(archive_copy.glob("sdss/spec-*"))
    (tmp_path / "list.txt").write_text(
        f"\ufeff# mine\r\n{spec[1]}\r\n\r\n{archive_copy}/sdss/../sdss/{spec[1].name}\r\ngone\r\n"
    )
    files = list_inputs([f"@{tmp_path}/list.txt", str(archive_copy), str(spec[0])])
    expected = [*map(str, [*archive_copy.glob("desi/*"), *archive_copy.glob("sdss/*")]), "gone"]
    assert [file.path for file in files] == sorted(expected)
    with pytest.raises(SetupError, match="typo does not exist"):
        list_inputs([str(tmp_path / "typo")])


def test_every_real_sdss_file_agrees_with_astropy(real_data):
    for path in sorted((real_data / "sdss").glob("spec-*"))[::4]:
        with fits.open(path) as hdus, open_source(InputFile.at(str(path)), ReaderDefaults()) as source:
            target, pixels = hdus[2].data[0], hdus[1].data
            assert source.ids == [b"%04d-%d-%04d" % (target["PLATE"], target["MJD"], target["FIBERID"])]
            assert (source.classify()[0][0], source.ra[0]) == (target["Z"], target["PLUG_RA"])
            found = source.read(np.array([0]), np.array([2.0]))
            own = np.searchsorted(found.wave, 10 ** (pixels["loglam"].astype(float) - 2e-6))
            np.testing.assert_allclose(np.log10(found.wave[own]), pixels["loglam"], atol=1e-6)
            np.testing.assert_array_equal(found.flux[0, own], pixels["flux"])


def test_a_spec_file_without_its_target_table_needs_a_redshift(archive_copy):
    path = sorted(archive_copy.glob("sdss/spec-*"))[1]
    edit(path, lambda hdus: hdus.pop(2))
    assert feed(path)[0].status == b"no_redshifts"
    assert feed(path, z=2.0)[0].spectra[["id", "status"]].tolist() == [(b"1000-60000-0002", b"ok")]
