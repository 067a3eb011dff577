"""SDSS, BOSS and eBOSS: `spec` files, lite and full, and the older `spSpec`."""

from typing import Any

import numpy as np

from qsoscan.errors import UnreadableFile
from qsoscan.physics.atomic import C_KMS
from qsoscan.readers.fits import FitsFile, columns_of, read_columns
from qsoscan.readers.source import (
    Hints,
    NoRedshifts,
    Read,
    Source,
    check_pixel_count,
    checked_wavelengths,
    lsf_sigma_kms,
)
from qsoscan.spectra import LSF_KNOTS, Spectra

# FULLREJECT, NOSKY, NODATA, COMBINEREJ, BADSKYCHI and REDMONSTER. BRIGHTSKY pixels are sound, and many.
FATAL_PIXEL_BITS = sum(1 << bit for bit in (18, 22, 24, 25, 27, 28))
SKY_WARNING, UNPLUGGED_WARNING = 1 << 0, 1 << 7
PIXEL_KMS = C_KMS * np.log(10) * 1e-4
NOMINAL_RESOLVING_POWER = 1900.0
JOINS = ((5800.0, 6150.0),)
KEY_COLUMNS = ("plate", "mjd", "fiberid")
SPSPEC_QUASAR_CLASSES = (3, 4)


def sdss_key(plate: np.ndarray, mjd: np.ndarray, fiber: np.ndarray) -> np.ndarray:
    return plate.astype(np.int64) * 10**9 + mjd.astype(np.int64) * 10**4 + fiber


def is_spec(fits: FitsFile) -> bool:
    return {"flux", "loglam"} <= columns_of(fits.hdu(1))


def open_spec(fits: FitsFile, hints: Hints) -> Source:
    pixels = fits.hdu(1)
    check_pixel_count(pixels.get_nrows())
    if "ivar" not in columns_of(pixels):
        raise UnreadableFile("its pixel table has no IVAR column")
    target = fits.first_row(2)
    if not target:
        fits.check_whole()
    if not target.keys() >= set(KEY_COLUMNS):
        target = _from_header(fits.hdu(0).read_header(), plate="PLATEID", mjd="MJD", fiberid="FIBERID") | target
    warning = target.get("zwarning", 0)
    status = b"ok" if target.get("class", b"QSO").strip() == b"QSO" else b"not_quasar"

    def read(rows: np.ndarray, z_qso: np.ndarray) -> Spectra:
        return _to_batch(
            read_columns(pixels, "flux", "loglam", "ivar", "and_mask", "wdisp"), z_qso, hints.resolving_power
        )

    return _source(fits, target, b"sky_fiber" if warning & SKY_WARNING else status, warning & UNPLUGGED_WARNING, read)


def is_spspec(fits: FitsFile) -> bool:
    primary = fits.hdu(0)
    return len(primary.get_dims()) == 2 and "SPEC_CLN" in primary.read_header()


def open_spspec(fits: FitsFile, hints: Hints) -> Source:
    header = fits.hdu(0).read_header()
    check_pixel_count(int(np.prod(fits.hdu(0).get_dims())))
    target = _from_header(
        header, plate="PLATEID", mjd="MJD", fiberid="FIBERID", plug_ra="RAOBJ", plug_dec="DECOBJ", z="Z"
    )
    status = b"ok" if header["SPEC_CLN"] in SPSPEC_QUASAR_CLASSES else b"not_quasar"

    def read(rows: np.ndarray, z_qso: np.ndarray) -> Spectra:
        flux, _, error = fits.hdu(0).read()[:3]
        extra = read_columns(fits.hdu(6), "andmask", "dispersion")
        columns = {{"andmask": "and_mask", "dispersion": "wdisp"}[name]: values for name, values in extra.items()}
        columns["flux"], columns["ivar"] = flux, np.where(error > 0, error, np.inf) ** -2
        columns["loglam"] = header["COEFF0"] + header["COEFF1"] * np.arange(flux.size)
        return _to_batch(columns, z_qso, hints.resolving_power)

    return _source(fits, target, b"sky_fiber" if header.get("OBJTYPE", "").strip() == "SKY" else status, False, read)


def _from_header(header: Any, **keywords: str) -> dict[str, Any]:
    return {name: header[keyword] for name, keyword in keywords.items() if keyword in header}


def _source(fits: FitsFile, target: dict[str, Any], status: bytes, unplugged: bool, read: Read) -> Source:
    def classify() -> tuple[np.ndarray, np.ndarray]:
        if "z" not in target:
            raise NoRedshifts("it holds no redshift; give --redshifts or --z")
        return np.array([target["z"]], float), np.array([status], object)

    name, targetid = fits.path.name.encode(errors="backslashreplace"), np.array([-1])
    if target.keys() >= set(KEY_COLUMNS):
        key = tuple(target[column] for column in KEY_COLUMNS)
        name, targetid = b"%04d-%05d-%04d" % key, sdss_key(*np.array(key)[:, None])
    ra, dec = (np.array([target.get(column, np.nan)]) for column in ("plug_ra", "plug_dec"))
    return Source("SDSS", [name], targetid, ra, dec, np.array([unplugged], bool), classify, read)


def _to_batch(columns: dict[str, np.ndarray], z_qso: np.ndarray, resolving_power: float | None) -> Spectra:
    wave = checked_wavelengths(10 ** columns["loglam"].astype(np.float64).clip(0, 6))
    ivar = np.where(columns.get("and_mask", 0) & FATAL_PIXEL_BITS, 0, columns["ivar"])
    wdisp = columns.get("wdisp", np.zeros(wave.size))
    known = (wdisp > 0.3) & (wdisp < 4) & (ivar > 0)
    if known.any():
        lsf = np.interp(LSF_KNOTS, wave[known], wdisp[known]) * PIXEL_KMS
    else:
        lsf = np.full(LSF_KNOTS.size, lsf_sigma_kms(resolving_power or NOMINAL_RESOLVING_POWER))
    flux, ivar, lsf = (np.array([values], np.float32) for values in (columns["flux"], ivar, lsf))
    return Spectra(wave, flux, ivar, lsf, z_qso, JOINS)
