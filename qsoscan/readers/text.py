"""Text tables of numbers, as people save them."""

import csv
import gzip
import os
import re
import warnings
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, TextIO

import numpy as np

from qsoscan.errors import UnreadableFile
from qsoscan.readers.limits import MAX_CHARACTERS, MAX_PIXELS

MISSING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--")
MAX_TITLE_LINES, MAX_LINE_CHARACTERS, READ_CHARACTERS = 2000, 4096, 1 << 22
MIN_COLUMNS, CONFIRMING_ROWS = 2, 2
# Semicolons and tabs come before commas, which may be decimal.
DELIMITERS = (";", "\t", "|", ",", " ")
_EMPTY_ROW = re.compile(r"^[ \t,;|`\x1a]+(#.*)?$", re.MULTILINE)
_UNIT = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]")


def is_gzipped(stream: IO[bytes]) -> bool:
    return os.pread(stream.fileno(), 2, 0) == b"\x1f\x8b"


def open_text(path: Path, errors: str = "strict") -> TextIO:
    with path.open("rb") as stream:
        opener = gzip.open if is_gzipped(stream) else open
    return opener(path, "rt", encoding="utf-8-sig", errors=errors)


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
            marked = _UNIT.sub(lambda unit: "\0" + re.sub(r"[\s,;|]", "", unit[1]), line.lstrip("#!%| \t"))
            for delimiter in dict.fromkeys((self.delimiter, " ", *DELIMITERS)):
                if len(fields := _split(marked, delimiter)) == self.columns:
                    found.append([field.partition("\0")[::2] for field in fields])
        return found

    def read(self, columns: list[int]) -> np.ndarray:
        """(rows, len(columns)), with NaN for missing values."""
        parts, line, characters = [np.empty((0, len(columns)))], self.first_line, 0
        with open_text(self.path, errors="replace") as stream:
            for _ in range(self.first_line):
                stream.readline(MAX_LINE_CHARACTERS)
            while text := stream.read(READ_CHARACTERS) + stream.readline(MAX_LINE_CHARACTERS):
                first, line, characters = line + 1, line + text.count("\n"), characters + len(text)
                if characters > MAX_CHARACTERS or line > MAX_PIXELS + MAX_TITLE_LINES:
                    raise UnreadableFile(
                        f"it is over the limit of {MAX_PIXELS:,} rows or {MAX_CHARACTERS:,} characters"
                    )
                try:
                    parts.append(self._parse(text, columns))
                except ValueError as cause:
                    raise UnreadableFile(f"{cause}, counting from line {first}".replace(".,", ",")) from None
        return np.concatenate(parts)

    def _parse(self, text: str, columns: list[int]) -> np.ndarray:
        text = text if self.delimiter == "," else text.replace(",", ".")
        delimiter = None if self.delimiter == " " else self.delimiter
        load = partial(np.loadtxt, delimiter=delimiter, usecols=columns, quotechar='"', ndmin=2)
        with warnings.catch_warnings(action="ignore"):  # of a stretch with no rows
            try:
                return load(text.split("\n"))
            except ValueError:  # cell by cell takes several times as long
                return load(_EMPTY_ROW.sub("", text).split("\n"), converters=parse_number)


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
        numbers = [parse_number(field.replace(",", ".")) for field in fields[:MIN_COLUMNS]]
    except (ValueError, csv.Error):
        return 0
    return len(fields) if len(numbers) == MIN_COLUMNS and np.isfinite(numbers[0]) else 0


def parse_number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        if cell.strip().lower() in MISSING:
            return np.nan
        return float(cell.lower().replace("d", "e"))  # as Fortran writes it
