"""Users' tables of objects, FITS or text, read by the names of their columns."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from qsoscan.errors import SetupError, UnreadableFile
from qsoscan.readers.fits import open_fits
from qsoscan.readers.text import MISSING, open_text

MAX_TITLE_LINES, ROWS_AT_A_TIME = 200, 50_000
YES, NO = ("1", "1.0", "true", "t", "yes", "y"), ("0", "0.0", "false", "f", "no", "n")
POSITION_COLUMNS = ("ra", "target_ra", "plug_ra", "raj2000", "dec", "dec.", "target_dec", "plug_dec", "dej2000")
IsUsable = Callable[[Collection[str]], bool]


class NamedColumns:
    """Those of the `wanted` columns that a table has, by lower-case name. `needs` says in words what is usable."""

    def __init__(self, path: Path, wanted: Collection[str], is_usable: IsUsable, needs: str) -> None:
        self._lines: np.ndarray | None = None
        with open_fits(path) as fits:
            if not fits.is_fits:
                self._columns = self._read_text(path, wanted, is_usable, needs)
            elif hdu := next((hdu for hdu in fits if is_usable(hdu.columns)), None):
                self._columns = fits.read_columns(hdu, *wanted)
            else:
                raise ValueError(f"no table in it has {needs}")
        self.size = len(next(iter(self._columns.values())))
        if not self.size:
            raise ValueError("it has no rows")

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def first_of(self, names: Iterable[str]) -> str | None:
        return next((name for name in names if name in self), None)

    def text(self, name: str) -> np.ndarray:
        """As UTF-8 bytes."""
        return self._columns[name].astype("S")

    def numbers(self, name: str, meaning: str = "") -> np.ndarray:
        """NaN where missing. None of ours is written with thousands marked, so a comma is a decimal one."""
        values = self._columns[name]
        try:
            return values.astype(np.float64)
        except ValueError:
            values = np.strings.replace(np.strings.replace(values, b",", b"."), "\N{MINUS SIGN}".encode(), b"-")
            values = np.where(np.isin(np.strings.lower(values), np.array(MISSING, "S")), b"nan", values)
        try:
            return values.astype(np.float64)
        except ValueError:
            row = next(row for row, cell in enumerate(values.tolist()) if not _is_number(cell))
            raise self._bad_cell(name, row, meaning or name, "a number") from None

    def whole_numbers(self, name: str) -> np.ndarray:
        """-1 where missing: a table may key each row in its own way."""
        values = self._columns[name]
        if values.dtype.kind in "iu":
            return values.astype(np.int64)
        is_exact = np.zeros(values.shape, bool)
        if values.dtype.kind == "S":
            is_exact = np.strings.isdigit(np.strings.lstrip(values, b"+-"))
            if (with_commas := np.strings.count(values, b",") > 0).any():
                raise self._bad_cell(name, int(with_commas.argmax()), name.upper(), "a plain whole number")
            if is_exact.all():
                return values.astype(np.int64)
        numbers = np.where(is_exact, -1, np.nan_to_num(self.numbers(name, name.upper()), nan=-1))
        intact = (np.abs(numbers) < (2**24 if values.dtype == np.float32 else 2**53)) & (numbers == np.rint(numbers))
        if not intact.all():
            cell = values[~intact][:1].astype(str)[0]
            raise ValueError(f"{name.upper()} {cell} is a float and has lost digits; write the table with integers")
        whole = numbers.astype(np.int64)
        whole[is_exact] = values[is_exact].astype(np.int64)
        return whole

    def answers(self, name: str) -> np.ndarray:
        """1 for yes, 0 for no, and -1 where missing."""
        cells = np.strings.lower(self.text(name))
        answers = np.select([np.isin(cells, np.array(words, "S")) for words in (YES, NO, MISSING)], [1, 0, -1], -2)
        if answers.min() == -2:
            raise self._bad_cell(name, int(answers.argmin()), f"`{name}` value", "true or false")
        return answers

    def _bad_cell(self, name: str, row: int, meaning: str, expected: str) -> ValueError:
        where = f"row {row + 1}" if self._lines is None else f"line {self._lines[row]}"
        return ValueError(f"{where} has the {meaning} {self.text(name)[row].decode()!r}, which is not {expected}")

    def _read_text(self, path: Path, wanted: Collection[str], is_usable: IsUsable, needs: str) -> dict[str, np.ndarray]:
        with open_text(path) as stream:
            header_line, delimiter, names = _find_header(stream, wanted, is_usable, needs)
            indices = {name: names.index(name) for name in wanted if name in names}
            rows = _rows(stream, delimiter, header_line, len(names), list(indices.values()))
            parts = [[np.zeros(0, int), *[np.zeros(0, "S1")] * len(indices)]]
            while some := list(islice(rows, ROWS_AT_A_TIME)):
                lines, *cells = zip(*some, strict=True)
                parts.append([np.array(lines), *(np.array([cell.strip().encode() for cell in one]) for one in cells)])
        self._lines, *columns = map(np.concatenate, zip(*parts, strict=True))
        return dict(zip(indices, columns, strict=True))


@contextmanager
def explaining(description: str) -> Iterator[None]:
    """Turns whatever a bad table raises into an error that names it."""
    try:
        yield
    except (OSError, EOFError, ValueError, TypeError, OverflowError, csv.Error, UnreadableFile) as cause:
        raise SetupError(f"cannot use {description}: {cause}") from cause


def _is_number(cell: bytes) -> bool:
    try:
        return float(cell) is not None
    except ValueError:
        return False


def _rows(stream: Iterable[str], delimiter: str, header_line: int, width: int, indices: list[int]) -> Iterator[tuple]:
    """Each row's line number, and then its chosen cells."""
    lines = (line.replace("\t", " ").strip() for line in stream) if delimiter == " " else stream
    reader, pick = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), itemgetter(-1, *indices)
    for fields in reader:
        if not (fields and fields[0].strip()) and not "".join(fields).strip():
            continue
        if fields[0].startswith(("#", "```", "\x1a")):
            continue
        number = header_line + reader.line_num
        if len(fields) != width and (len(fields) <= max(indices) or "".join(fields[width:]).strip()):
            raise ValueError(f"line {number} has {len(fields)} fields, and the header has {width}")
        yield pick([*fields, number])


def _find_header(
    stream: Iterable[str], wanted: Collection[str], is_usable: IsUsable, needs: str
) -> tuple[int, str, list[str]]:
    """Line number, delimiter and lower-case names of the first line that names the columns needed."""
    for number, line in enumerate(islice(stream, MAX_TITLE_LINES), start=1):
        for delimiter in ",;\t| ":
            fields = next(csv.reader([line.lstrip("# ").rstrip()], delimiter=delimiter, skipinitialspace=True), [])
            names = [field.strip().lower() for field in fields]
            # A sentence about the table may mention its columns too.
            if is_usable(names) and not (delimiter == " " and re.search(r"[,.:;]", line)):
                if repeated := [name for name in wanted if names.count(name) > 1]:
                    raise ValueError(f"line {number} names the column {repeated[0]} twice")
                return number, delimiter, names
    raise ValueError(f"it needs a header line with {needs}")
