"""One spectrum as a plain table of wavelength, flux and error, in text or FITS."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qsoscan.errors import UnreadableFile
from qsoscan.readers.columns import Roles, names_a_spectrum, needed_roles, roles_of
from qsoscan.readers.fits import FitsFile, columns_of
from qsoscan.readers.source import (
    Hints,
    NoRedshifts,
    NotSpectra,
    Source,
    check_pixel_count,
    checked_wavelengths,
    lsf_sigma_kms,
)
from qsoscan.readers.text import find_table
from qsoscan.spectra import LSF_KNOTS, Spectra

UNNAMED_COLUMNS = ("wave", "flux", "error")
ANGSTROMS_PER_UNIT = {
    "angstrom": 1,
    "angstroms": 1,
    "ang": 1,
    "aa": 1,
    "a": 1,
    "å": 1,
    "nm": 10,
    "um": 1e4,
    "micron": 1e4,
}
# With no unit, wavelengths that end below the first are taken for log10, below the second for nm, and above the
# third for Angstrom. Between the last two, ultraviolet Angstrom and infrared nm look alike.
MAX_LOGLAM, MAX_NM, MIN_ANGSTROM = 5.0, 1200.0, 2600.0
PIXELS_PER_FWHM, MAX_ASSUMED_RESOLVING_POWER = 2.5, 50_000.0
MASKING_ERROR_RATIO = 1e5  # over the smaller errors
MAX_ERROR_MISMATCH = 8.0  # between an unnamed error column and the flux's own scatter
GAP_PIXELS = 3.0
Z_KEYWORDS, RESOLUTION_KEYWORDS = ("Z_QSO", "ZQSO", "REDSHIFT"), ("SPEC_RES", "SPECRES")


def is_table(fits: FitsFile) -> bool:
    return _spectrum_hdu(fits) is not None


def _spectrum_hdu(fits: FitsFile) -> Any:
    hdus = (fits.hdu(index) for index in fits.names.values())
    return next((hdu for hdu in hdus if names_a_spectrum(roles_of(sorted(columns_of(hdu))))), None)


def open_table(fits: FitsFile, hints: Hints) -> Source:
    fits.check_whole()
    hdu = _spectrum_hdu(fits)
    # Unlike fitsio, astropy parses only the cards that are asked for; real headers have some that neither can.
    from astropy.io.fits import getheader

    names, header = hdu.get_colnames(), ChainMap(*(getheader(fits.path, index) for index in (hdu.get_extnum(), 0)))
    roles = needed_roles(roles_of(names))
    per_row = int(np.prod(hdu.get_rec_dtype()[0][names[roles["flux"]]].shape))
    if per_row > 1 and hdu.get_nrows() > 1:
        raise UnreadableFile(f"its table has {hdu.get_nrows():,} rows of arrays, and so is not one spectrum")
    check_pixel_count(per_row * hdu.get_nrows())
    columns = {role: hdu.read_column(names[index]).astype(np.float64).ravel() for role, index in roles.items()}
    unit = str(header.get(f"TUNIT{next(iter(roles.values())) + 1}", ""))
    return _source(fits.path, columns, unit, hints, header)


def open_text_table(path: Path, named_by_user: bool, hints: Hints) -> Source:
    """Archives hold logs and catalogs too: a file met in a directory is passed over unless it looks like a spectrum."""
    refusal: Callable[[str], Exception] = UnreadableFile if named_by_user else NotSpectra
    table = find_table(path)
    if table is None:
        raise refusal("it is neither FITS nor a UTF-8 table of numbers" if path.stat().st_size else "it is empty")
    headers = table.headers()
    named = next((fields for fields in headers if names_a_spectrum(roles_of([name for name, _ in fields]))), None)
    # Commented words need not be a header, but if they name any role, the order cannot be taken for granted.
    unknown = [
        fields for fields in headers if roles_of([name for name, _ in fields]) or not _is_comment(table.titles[0])
    ]
    if not named and unknown and not (hints.columns and named_by_user):
        raise refusal(f"its header, {', '.join(name for name, _ in unknown[0])}, names no wavelength and flux")
    names = hints.columns or ([name for name, _ in named] if named else UNNAMED_COLUMNS)
    if len(names) > table.columns:
        raise refusal(f"it has {table.columns} columns, too few for {', '.join(names)}")
    roles: Roles = needed_roles(roles_of(names))
    columns = dict(zip(roles, table.read(list(roles.values())).T, strict=True))
    if not named and not hints.columns:
        steps = np.diff(columns["wave"])
        if not ((steps >= 0).all() or (steps <= 0).all()):
            raise refusal("its first column is not a wavelength in order; give --columns")
        _check_unnamed_error(columns["flux"], columns["error"])
    return _source(path, columns, named[next(iter(roles.values()))][1] if named else "", hints, {})


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "!"))


def _check_unnamed_error(flux: np.ndarray, error: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        deviates = np.abs(2 * flux[2:-2] - flux[4:] - flux[:-4]) / (np.sqrt(6) * error[2:-2])
    deviates = deviates[(deviates > 0) & np.isfinite(deviates)]
    # The lower quartile, which lines hardly move; it is 0.32 for pure noise.
    if deviates.size and not 1 / MAX_ERROR_MISMATCH < np.quantile(deviates, 0.25) / 0.32 < MAX_ERROR_MISMATCH:
        raise UnreadableFile(
            "its third column does not match the scatter of its flux as an error would; give --columns"
        )


def _source(path: Path, columns: dict[str, np.ndarray], unit: str, hints: Hints, header: Mapping[str, Any]) -> Source:
    def from_header(*keywords: str) -> float:
        return next((header[key] for key in keywords if isinstance(header.get(key), int | float)), np.nan)

    wave, flux, ivar, continuum = _pixels(columns, unit)
    resolving_power, note = from_header(*RESOLUTION_KEYWORDS), ""
    if not resolving_power > 0:
        assumed = min(1 / np.median(np.diff(np.log(wave))) / PIXELS_PER_FWHM, MAX_ASSUMED_RESOLVING_POWER)
        resolving_power = hints.resolving_power or assumed
        note = (
            ""
            if hints.resolving_power
            else f"it gives no resolution, so R = {assumed:,.0f} was assumed; give --resolution"
        )
    lsf = np.full((1, LSF_KNOTS.size), lsf_sigma_kms(resolving_power), np.float32)
    if continuum is None and hints.normalised:
        continuum = np.ones(wave.size)
    if continuum is not None:
        _check_continuum(flux, ivar, continuum)
    # Fluxes of order 1e-17 would overflow a float32 weight.
    scale = np.median(ivar[ivar > 0]) ** -0.5 if ivar.any() else 1.0

    def classify() -> tuple[np.ndarray, np.ndarray]:
        if np.isnan(from_header(*Z_KEYWORDS)):
            raise NoRedshifts("it holds no redshift; give --redshifts or --z")
        return np.array([from_header(*Z_KEYWORDS)], float), np.array([b"ok"], object)

    def read(rows: np.ndarray, z_qso: np.ndarray) -> Spectra:
        with np.errstate(over="ignore"):
            batch = Spectra(wave, (flux / scale).astype("f4")[None], (ivar * scale**2).astype("f4")[None], lsf, z_qso)
        return batch if continuum is None else batch.divided_by(continuum / scale)

    name, position = path.name.encode(errors="backslashreplace"), np.array([[from_header("RA")], [from_header("DEC")]])
    return Source("table", [name], np.array([-1]), position[0], position[1], np.array([False]), classify, read, note)


def _pixels(columns: dict[str, np.ndarray], unit: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """Wavelength, flux, inverse variance and continuum, in ascending order and with gaps masked."""
    (wave_role, wave), (_, flux), (noise_role, noise), *_ = columns.items()
    order = np.flatnonzero(np.isfinite(wave))
    order = order[::-1] if order.size and wave[order[0]] > wave[order[-1]] else order
    wave = checked_wavelengths(_in_angstrom(wave[order], wave_role, unit))
    with np.errstate(all="ignore"):
        ivar = noise[order] ** {"error": -2.0, "variance": -1.0, "ivar": 1.0}[noise_role]
    good = (noise[order] > 0) & (ivar > 0) & np.isfinite(ivar) & np.isfinite(flux[order])
    if good.any():
        good &= ivar > np.quantile(ivar[good], 0.9) / MASKING_ERROR_RATIO**2
    # A pixel reaches halfway to its neighbours, so each side of a gap needs a masked one.
    steps = np.diff(wave)
    usual = np.minimum(np.append(steps[0], steps[:-1]), np.append(steps[1:], steps[-1]))
    gaps = np.flatnonzero(steps > GAP_PIXELS * usual)
    at, edges = np.repeat(gaps + 1, 2), np.column_stack((wave[gaps] + usual[gaps], wave[gaps + 1] - usual[gaps]))
    continuum = np.insert(columns["continuum"][order], at, 1) if "continuum" in columns else None
    flux, ivar = (np.insert(np.where(good, values, 0), at, 0) for values in (flux[order], ivar))
    return np.insert(wave, at, edges.ravel()), flux, ivar, continuum


def _in_angstrom(wave: np.ndarray, role: str, unit: str) -> np.ndarray:
    unit, last = role.partition("_")[2] or unit.strip().lower(), wave.max(initial=0)
    if role == "loglam" or (unit not in ANGSTROMS_PER_UNIT and last < MAX_LOGLAM and (wave > 3).all()):
        return 10 ** wave.clip(0, 6)
    if unit in ANGSTROMS_PER_UNIT:
        return wave * ANGSTROMS_PER_UNIT[unit]
    if MAX_NM < last < MIN_ANGSTROM:
        raise UnreadableFile("its wavelengths could be Angstrom or nm; name the column wave_angstrom or wave_nm")
    return wave * (10 if last <= MAX_NM else 1)


def _check_continuum(flux: np.ndarray, ivar: np.ndarray, continuum: np.ndarray) -> None:
    usable = (ivar > 0) & (continuum > 0)
    if ivar.any() and not usable.any():
        raise UnreadableFile("its continuum column has no positive value")
    if usable.any():
        typical, high = np.quantile(flux[usable] / continuum[usable], [0.5, 0.98])
        if typical > 1.5 or high < 0.6:
            raise UnreadableFile(f"it is said to have a continuum, but its flux is typically {typical:.3g} times that")
