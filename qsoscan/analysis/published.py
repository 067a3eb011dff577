"""Tables of published absorbers."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from qsoscan.errors import SetupError
from qsoscan.physics.atomic import IONS
from qsoscan.readers.text import open_text

Label = TypeVar("Label")
ION_SPELLINGS = {ion.upper(): ion for ion in ("HI", *IONS)}


def read_published(path: Path, columns: str, parse: Callable[[dict[str, str]], Label | None]) -> list[Label]:
    """What `parse` makes of each row that has no `doubt`, given by lower-case names; `columns` is for messages."""
    try:
        with open_text(path) as stream:
            header = stream.readline().lower()
            delimiter = max(",;\t", key=header.count)
            names, *rows = (
                [cell.strip() for cell in row] for row in csv.reader([header, *stream], delimiter=delimiter)
            )
        labels = []
        for row in (dict(zip(names, cells, strict=False)) for cells in rows if any(cells)):
            row["ion"] = ION_SPELLINGS.get("".join(filter(str.isalpha, row["ion"])).upper(), "")
            if not row.get("doubt") and (label := parse(row)) is not None:
                labels.append(label)
        if not labels:
            raise ValueError("it lists no absorber that can be scored")
    except (OSError, KeyError, ValueError, csv.Error) as cause:
        raise SetupError(f"{path} must be a table whose first line names {columns}: {cause!r}") from cause
    return labels
