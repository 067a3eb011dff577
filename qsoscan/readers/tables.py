"""One spectrum as a plain table of wavelength, flux and error, in text or FITS."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from qsoscan.errors import UnreadableFile
from qsoscan.readers.axes import is_air
from qsoscan.readers.columns import Roles, names_a_spectrum, needed_roles, roles_of
from qsoscan.readers.fits import FitsFile
from qsoscan.readers.headers import Hdu
from qsoscan.readers.limits import check_pixel_count
from qsoscan.readers.single import Single, as_source, check_unnamed_error
from qsoscan.readers.source import Hints, NotSpectra, Source
from qsoscan.readers.text import find_table

UNNAMED_COLUMNS = ("wave", "flux", "error")


def is_table(fits: FitsFile) -> bool:
    return spectrum_hdu(fits) is not None


def spectrum_hdu(fits: FitsFile) -> Hdu | None:
    return next((hdu for hdu in fits if names_a_spectrum(roles_of(list(hdu.columns)))), None)


def open_table(fits: FitsFile, hints: Hints) -> Source:
    return as_source(read_table(fits, spectrum_hdu(fits) or fits.primary), "table", fits.path.name, hints)


def read_table(fits: FitsFile, hdu: Hdu, **chosen: str) -> Single:
    """A row for each pixel, or one row of arrays. `chosen` gives some roles to columns of other names."""
    names = list(hdu.columns)
    roles = needed_roles(roles_of(names) | {role: names.index(name) for role, name in chosen.items()})
    cell = hdu.columns[names[roles["flux"]]][2]
    per_row = cell.shape[0] if cell is not None and cell.shape else 1
    if per_row > 1 and hdu.rows > 1:
        raise UnreadableFile(f"its table has {hdu.rows:,} rows of arrays, and so is not one spectrum")
    check_pixel_count(per_row * hdu.rows)
    fits.check_whole()
    columns = fits.read_columns(hdu, *(names[index] for index in roles.values()))
    number = hdu.columns[wave_name := next(iter(columns))][0]
    unit = hdu.text(f"TUNIT{number}") or "".join(re.findall(r"[(\[](.*)[)\]]", wave_name))
    single = _single(roles, [values.astype(np.float64).ravel() for values in columns.values()], unit, names)
    single.air = is_air(hdu, fits.primary, column=number) if single.air is None else single.air
    return single.described_by(hdu, fits.primary)


def _single(roles: Roles, columns: Sequence[np.ndarray], unit: str, names: Sequence[str]) -> Single:
    (wave_role, _, noise_role, *_), (wave, flux, noise, *continuum) = roles, columns
    unit = {"loglam": "loglam", "wave_nm": "nm", "wave_angstrom": "angstrom"}.get(wave_role, unit)
    air = {"wave_air": True, "wave_vacuum": False}.get(wave_role)
    # Whether 1 is good or bad differs from one program to the next.
    notes = [f"its `{name}` column was not used" for name in names if name.lower() in ("mask", "flag", "flags", "dq")]
    return Single(wave, flux, noise, noise_role, continuum[0] if continuum else None, unit, air, notes=notes)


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
    roles = needed_roles(roles_of(names))
    unit = named[next(iter(roles.values()))][1] if named else ""
    single = _single(roles, list(table.read(list(roles.values())).T), unit, names)
    if not named and not hints.columns:
        steps = np.diff(single.wave)
        if not ((steps >= 0).all() or (steps <= 0).all()):
            raise refusal("its first column is not a wavelength in order; give --columns")
        cause = "its third column does not match the scatter of its flux as an error would; give --columns"
        check_unnamed_error(single.flux, single.noise, cause)
    return as_source(single, "table", path.name, hints)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "!", "%"))
