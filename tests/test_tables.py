"""Plain tables of wavelength, flux and error."""

import gzip

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from qsoscan.errors import UnreadableFile
from qsoscan.readers.columns import parse_columns
from qsoscan.readers.formats import open_source
from qsoscan.readers.source import Hints, InputFile, NotSpectra, lsf_sigma_kms

WAVE = 4000 + 0.05 * np.arange(400)
ERROR = np.linspace(0.2, 0.3, WAVE.size)
FLUX = 5 + ERROR * np.random.default_rng(0).normal(size=WAVE.size)


def read(path, named=True, **hints):
    with open_source(InputFile.at(str(path), named), Hints(**hints)) as source:
        return source.read(np.array([0]), np.array([2.5]))


def write(path, *columns, header="", delimiter=" "):
    np.savetxt(path, np.column_stack(columns), delimiter=delimiter, header=header, comments="")
    return path


def assert_is_the_spectrum(found):
    np.testing.assert_allclose(found.wave, WAVE, rtol=1e-9)
    np.testing.assert_allclose(found.flux[0] * np.sqrt(found.ivar[0]), FLUX / ERROR, rtol=1e-5)
    np.testing.assert_allclose(found.flux[0] / found.flux[0, 0], FLUX / FLUX[0], rtol=1e-5)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    delimiter=st.sampled_from([" ", "\t", ",", ";", "|", ", "]),
    wave=st.sampled_from([("wave", WAVE), ("Wavelength [nm]", WAVE / 10), ("LOGLAM", np.log10(WAVE))]),
    noise=st.sampled_from([("ERR", 1), ("variance", 2), ("ivar", -2)]),
    order=st.permutations(range(3)),
    unit=st.sampled_from([1, 1e-17]),
    direction=st.sampled_from([1, -1]),
    title=st.sampled_from(["", "# ", "\ufeff", "A quasar, 3 exposures\n\n", "# z = 2.5\n# "]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    zipped=st.booleans(),
)
def test_a_table_reads_the_same_however_it_was_saved(
    tmp_path, delimiter, wave, noise, order, unit, direction, title, line_end, zipped
):
    columns = [wave, ("Flux", FLUX * unit), (noise[0], (ERROR * unit) ** noise[1])]
    names, values = zip(*(columns[index] for index in order), strict=True)
    path = write(
        tmp_path / "a.txt", *np.array(values)[:, ::direction], header=title + delimiter.join(names), delimiter=delimiter
    )
    saved = path.read_bytes().replace(b"\n", line_end.encode())
    path = tmp_path / ("a.txt.gz" if zipped else "a.txt")
    path.write_bytes(gzip.compress(saved) if zipped else saved)
    assert_is_the_spectrum(read(path))


def test_a_fourth_column_is_a_continuum_only_when_named(tmp_path):
    continuum = np.full(WAVE.size, 5.0)
    bare = write(tmp_path / "bare.dat", WAVE, FLUX, ERROR, continuum)
    headed = write(tmp_path / "headed.dat", WAVE, FLUX, ERROR, continuum, header="wave flux error cont")
    assert not read(bare).normalised
    for found in (read(headed), read(bare, columns=parse_columns("wave,flux,error,continuum"))):
        assert found.normalised
        np.testing.assert_allclose(found.flux[0], FLUX / 5, rtol=1e-5)
        np.testing.assert_allclose(found.ivar[0], (5 / ERROR) ** 2, rtol=1e-5)


def test_bad_errors_and_missing_rows_are_masked(tmp_path):
    error, kept = ERROR.copy(), np.r_[0:100, 200:400]
    error[:4] = -1e9, 0, np.nan, 1.6e38
    found = read(write(tmp_path / "a.csv", WAVE[kept], FLUX[kept], error[kept], delimiter=","))
    np.testing.assert_allclose(found.wave[found.ivar[0] > 0], WAVE[kept][4:])
    np.testing.assert_allclose(found.wave[100:102], WAVE[[100, 199]])


@pytest.mark.parametrize("one_row", [False, True])
def test_fits_tables_give_their_units_redshift_and_resolution(tmp_path, one_row):
    columns = {"WAVE": WAVE / 10, "FLUX": FLUX, "ERR_FLUX": ERROR}
    table = Table({name: [values] if one_row else values for name, values in columns.items()}, units={"WAVE": "nm"})
    header = fits.Header({"SPEC_RES": 41000, "Z_QSO": 2.7})
    fits.HDUList([fits.PrimaryHDU(header=header), fits.table_to_hdu(table)]).writeto(tmp_path / "a.fits")
    found = read(tmp_path / "a.fits", resolving_power=2000)
    assert_is_the_spectrum(found)
    assert found.lsf_sigma_kms[0, 0] == pytest.approx(lsf_sigma_kms(41000))
    with open_source(InputFile.at(str(tmp_path / "a.fits")), Hints(air=False)) as source:
        assert source.classify()[0] == [2.7] and not source.notes


@pytest.mark.parametrize(
    ("columns", "header", "hints", "message"),
    [
        ((WAVE, FLUX), "", {}, "2 columns, too few"),
        ((WAVE, FLUX, ERROR), "wave flux sky", {}, "no column is named as an error"),
        ((WAVE, FLUX, ERROR), "x y dy", {}, "names no wavelength and flux"),
        ((WAVE, FLUX, ERROR**-2), "", {}, "does not match the scatter"),
        ((FLUX, WAVE, ERROR), "", {}, "not a wavelength in order"),
        ((WAVE / 2, FLUX, ERROR), "", {}, "could be Angstrom or nm"),
        ((WAVE, FLUX, ERROR), "", {"normalised": True}, "typically 4.9"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, columns, header, hints, message):
    with pytest.raises(UnreadableFile, match=message):
        read(write(tmp_path / "a.txt", *columns, header=header), **hints)


def test_a_catalog_met_in_a_directory_is_passed_over(tmp_path):
    with pytest.raises(NotSpectra):
        read(write(tmp_path / "z.csv", WAVE, FLUX, ERROR, header="plate,mjd,z", delimiter=","), named=False)


@pytest.mark.parametrize("option", ["wave,flux", "wave,flux,error,sky", "wave,flux,flux,error"])
def test_columns_must_name_a_whole_spectrum(option):
    with pytest.raises(ValueError, match="must"):
        parse_columns(option)
