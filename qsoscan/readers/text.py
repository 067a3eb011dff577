"""Text tables of numbers, as people save them."""

import csv
import gzip
import io
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from qsoscan.errors import UnreadableFile
from qsoscan.readers.source import MAX_PIXELS

MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--")
MAX_TITLE_LINES, MAX_LINE_CHARACTERS, MAX_CHARACTERS = 2000, 4096, 400_000_000
MIN_COLUMNS, CONFIRMING_ROWS = 2, 2
# Semicolons and tabs come before commas, which may be decimal.
DELIMITERS = (";", "\t", "|", ",", " ")
_EMPTY_ROW = re.compile(r"^[ \t,;|\x1a]+(#.*)?$", re.MULTILINE)
_UNIT = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]")


def open_text(path: Path, errors: str = "strict") -> TextIO:
    if path.suffix == ".gz":
        return gzip.open(path, "rt", encoding="utf-8-sig", errors=errors)
    return path.open(encoding="utf-8-sig", errors=errors)


@dataclass(frozen=True)
class TextTable:
    """Where a table's numbers start, and the lines above them that may name its columns, nearest first."""

    path: Path
    first_line: int
    delimiter: str
    columns: int
    titles: list[str]

    def headers(self) -> list[list[tuple[str, str]]]:
        """Each title line that has a field for every column, as names and units."""
        found = []
        for line in self.titles:
            marked = _UNIT.sub(lambda unit: "\0" + re.sub(r"[\s,;|]", "", unit[1]), line.lstrip("#! \t"))
            for delimiter in (self.delimiter, " "):
                if len(fields := _split(marked, delimiter)) == self.columns:
                    found.append([field.partition("\0")[::2] for field in fields])
        return found

    def read(self, columns: list[int]) -> np.ndarray:
        """(rows, len(columns)), with NaN for missing values."""
        with open_text(self.path, errors="replace") as stream:
            text = stream.read(MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS or text.count("\n") > MAX_PIXELS + MAX_TITLE_LINES:
            raise UnreadableFile(f"it is over the limit of {MAX_PIXELS:,} rows or {MAX_CHARACTERS:,} characters")
        text = _EMPTY_ROW.sub("", text.split("\n", self.first_line)[-1])
        text = text if self.delimiter == "," else text.replace(",", ".")
        delimiter = None if self.delimiter == " " else self.delimiter
        try:
            return np.loadtxt(
                io.StringIO(text), delimiter=delimiter, usecols=columns, quotechar='"', ndmin=2, converters=_number
            )
        except ValueError as cause:
            raise UnreadableFile(f"{cause}, counting from line {self.first_line + 1}".replace(".,", ",")) from None


def find_table(path: Path) -> TextTable | None:
    with open_text(path, errors="replace") as stream:
        lines = list(islice(iter(lambda: stream.readline(MAX_LINE_CHARACTERS), ""), MAX_TITLE_LINES))
    for number, line in enumerate(lines):
        for delimiter in DELIMITERS:
            columns = _count_numbers(line, delimiter)
            following = (row for row in lines[number + 1 :] if row.strip() and not row.lstrip().startswith("#"))
            if columns and all(_count_numbers(row, delimiter) == columns for row in islice(following, CONFIRMING_ROWS)):
                titles = [title for title in reversed(lines[:number]) if title.strip()]
                return TextTable(path, number, delimiter, columns, titles)
    return None


def _split(line: str, delimiter: str) -> list[str]:
    line = line.strip().replace("\t", " ") if delimiter == " " else line.rstrip().rstrip(delimiter)
    return [field.strip() for field in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _count_numbers(line: str, delimiter: str) -> int:
    """The fields of a line that starts with numbers, or else zero."""
    try:
        fields = _split(line.partition("#")[0], delimiter)
        numbers = [_number(field.replace(",", ".")) for field in fields[:MIN_COLUMNS]]
    except (ValueError, csv.Error):
        return 0
    return len(fields) if len(numbers) == MIN_COLUMNS and np.isfinite(numbers[0]) else 0


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        if cell.strip().lower() in MISSING:
            return np.nan
        raise
