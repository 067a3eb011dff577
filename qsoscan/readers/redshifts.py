"""The user's table of quasar redshifts."""

import csv
import re
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path, PureWindowsPath

import numpy as np

from qsoscan.errors import SetupError
from qsoscan.physics.atomic import C_KMS
from qsoscan.readers.fits import columns_of, is_fits, open_fits, read_columns
from qsoscan.readers.sdss import KEY_COLUMNS as SDSS_COLUMNS
from qsoscan.readers.sdss import sdss_key
from qsoscan.readers.source import Source
from qsoscan.readers.text import MISSING, open_text

# In order of preference. DR12Q has only Z_VI.
Z_COLUMNS = ("z", "z_qso", "zqso", "redshift", "z_vi")
KEYS = (("targetid",), SDSS_COLUMNS, ("file",))
USED_COLUMNS = (*Z_COLUMNS, *(name for key in KEYS for name in key))
WANTED = "a redshift column (Z, Z_QSO, REDSHIFT or Z_VI), and TARGETID, or PLATE, MJD and FIBERID, or FILE"
MAX_DISAGREEMENT_KMS = 3000.0
MAX_TITLE_LINES = 200


class Lookup:
    """Redshifts by key. Of several rows with one key the first counts, unless they disagree."""

    def __init__(self, keys: np.ndarray, z: np.ndarray) -> None:
        order = np.lexsort((np.isnan(z), keys))
        keys, z = keys[order], z[order]
        first = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        self.keys, self.z = keys[first], z[first]
        spread = np.fmax.reduceat(z, first) - np.fmin.reduceat(z, first)
        self.ambiguous = spread * C_KMS > MAX_DISAGREEMENT_KMS * (1 + self.z)

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        row = np.searchsorted(self.keys, keys).clip(max=self.keys.size - 1)
        listed = (self.keys[row] == keys) & (keys != -1)
        status = np.select([~listed, self.ambiguous[row]], [b"not_quasar", b"ambiguous_redshift"], b"ok")
        return np.where(status == b"ok", self.z[row], np.nan), status.astype(object)


class RedshiftTable:
    def __init__(self, path: Path) -> None:
        try:
            columns = _read_fits(path) if is_fits(path) else _read_text(path)
            z = next(columns[name] for name in Z_COLUMNS if name in columns).astype(np.float64)
            if not z.size:
                raise ValueError("it has no rows")
            keys = {}
            if "targetid" in columns:
                keys["DESI"] = _whole_numbers("TARGETID", columns["targetid"])
            if all(name in columns for name in SDSS_COLUMNS):
                keys["SDSS"] = sdss_key(*(_whole_numbers(name.upper(), columns[name]) for name in SDSS_COLUMNS))
            if "file" in columns:
                # A Windows path takes either kind of slash.
                keys["file"] = np.array([PureWindowsPath(name).name for name in columns["file"].tolist()])
        except (OSError, EOFError, ValueError, TypeError, OverflowError, csv.Error) as cause:
            raise SetupError(f"cannot use the redshift table {path}: {cause}") from cause
        self._lookups = {name: Lookup(values, z) for name, values in keys.items()}

    def classify(self, path: Path, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """Redshift and status of each spectrum in a file; those that the table lacks are not quasars."""
        count = source.targetid.size
        z, status = np.full(count, np.nan), np.full(count, b"not_quasar", object)
        if source.survey in self._lookups:
            z, status = self._lookups[source.survey].find(source.targetid)
        if "file" in self._lookups and count == 1 and status[0] == b"not_quasar":
            z, status = self._lookups["file"].find(np.array([path.name]))
        return z, status


def _is_usable(names: Collection[str]) -> bool:
    return any(name in names for name in Z_COLUMNS) and any(all(name in names for name in key) for key in KEYS)


def _read_fits(path: Path) -> dict[str, np.ndarray]:
    with open_fits(path) as fits:
        for index in fits.names.values():
            if _is_usable(columns_of(fits.hdu(index))):
                return read_columns(fits.hdu(index), *USED_COLUMNS)
    raise ValueError(f"no table in it has {WANTED}")


def _read_text(path: Path) -> dict[str, np.ndarray]:
    with open_text(path) as stream:
        header_line, delimiter, names = _find_header(stream)
        wanted = {name: names.index(name) for name in USED_COLUMNS if name in names}
        cells: dict[str, list[str | float]] = {name: [] for name in wanted}
        z_name = next(name for name in Z_COLUMNS if name in wanted)
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        for fields in reader:
            if not "".join(fields).strip() or fields[0].startswith("#"):
                continue
            where = f"line {header_line + reader.line_num}"
            if len(fields) <= max(wanted.values()) or "".join(fields[len(names) :]).strip():
                raise ValueError(f"{where} has {len(fields)} fields, and the header has {len(names)}")
            for name, index in wanted.items():
                cell = fields[index].strip()
                cells[name].append(_parse_redshift(cell, where) if name == z_name else cell)
    return {name: np.array(values) for name, values in cells.items()}


def _find_header(stream: Iterable[str]) -> tuple[int, str, list[str]]:
    """Line number, delimiter and lower-case names of the first line that names the columns needed."""
    for number, line in enumerate(islice(stream, MAX_TITLE_LINES), start=1):
        for delimiter in ",;\t| ":
            fields = next(csv.reader([line.lstrip("# ").rstrip()], delimiter=delimiter, skipinitialspace=True), [])
            names = [field.strip().lower() for field in fields]
            # A sentence about the table may mention its columns too.
            if _is_usable(names) and not (delimiter == " " and re.search(r"[,.:;]", line)):
                if repeated := [name for name in USED_COLUMNS if names.count(name) > 1]:
                    raise ValueError(f"line {number} names the column {repeated[0]} twice")
                return number, delimiter, names
    raise ValueError(f"it needs a header line with {WANTED}")


def _parse_redshift(cell: str, where: str) -> float:
    try:
        # No redshift is in the thousands, so a comma can only be a decimal one.
        return np.nan if cell.lower() in MISSING else float(cell.replace(",", "."))
    except ValueError:
        raise ValueError(f"{where} has the redshift {cell!r}, which is not a number") from None


def _whole_numbers(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "iu":
        return values.astype(np.int64)
    if values.dtype.kind == "U":
        values = np.where(values == "", "-1", values)  # a table may key each row in its own way
        if np.char.isdecimal(np.char.lstrip(values, "+-")).all():
            return values.astype(np.int64)
        if odd := next(
            (cell for cell in values.tolist() if not re.fullmatch(r"[+-]?\d+(\.\d*)?([eE][+-]?\d+)?", cell)), None
        ):
            raise ValueError(f"{name} {odd!r} is not a plain whole number")
    numbers = values.astype(np.float64)
    exact = (np.abs(numbers) < (2**24 if values.dtype == np.float32 else 2**53)) & (numbers == np.rint(numbers))
    if not exact.all():
        raise ValueError(f"{name} {values[~exact][0]} is a float and has lost digits; write the table with integers")
    return numbers.astype(np.int64)
